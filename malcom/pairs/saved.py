"""Pairs made in the dashboard, saved in the user's data folder.

Each is a folder with an ordinary pair file and the files that were uploaded for it. A folder gets its name
only once it is whole, and loses it before anything in it is deleted, so a kill never leaves half a pair.
"""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from malcom.data import downloads, generated
from malcom.data.locations import resolve
from malcom.networks.loading import names_code
from malcom.pairs.pair_file import PairFile, read_pair_file
from malcom.support.errors import MalcomError
from malcom.support.paths import data_folder
from malcom.support.progress import Progress, silent
from malcom.support.storage import atomic_write

PAIR_FILE = "pair.toml"
ID = re.compile(r"[a-z0-9-]+-[0-9a-f]{8}")
RECORD = "fitted.json"
"""What the pair was fitted on. Pairs of the first release have none."""
UNFINISHED = ".unfinished-"
NEVER_SAVED = (".py", ".pyc", ".pyw", ".toml")
"""Uploaded code, and uploaded pair files, which could name it."""


def folder() -> Path:
    """The folder that holds the saved pairs."""
    return data_folder().absolute() / "pairs"


def ids() -> list[str]:
    """The ids of the saved pairs, which are their folders' names, in alphabetical order."""
    return sorted(
        path.parent.name for path in folder().glob(f"*/{PAIR_FILE}") if ID.fullmatch(path.parent.name)
    )


def pair_path(id_: str) -> Path:
    """Return the path of the pair file of the saved pair `id_`."""
    if not ID.fullmatch(id_):
        raise MalcomError(f"{id_!r} is not the id of a saved pair.")
    return folder() / id_ / PAIR_FILE


def read(path: Path) -> PairFile:
    """Read any pair file. That of a pair which the first release saved gets the defaults that it had then."""
    file, home = read_pair_file(path), Path(os.path.realpath(path)).parent
    is_saved = path.name == PAIR_FILE and home.parent.name == "pairs" and ID.fullmatch(home.name)
    if not is_saved or (home / RECORD).exists():
        return file
    if file.weights or file.architecture.startswith("hf:"):
        calibrates_on_train = not (file.test or file.calibration or file.network_saw_train)
        file = replace(file, network_saw_train=False) if calibrates_on_train else file
    return replace(file, preprocessing={"framing": "crop"} | file.preprocessing)


def save(file: PairFile, uploads: Path, progress: Progress = silent) -> str:
    """Save a pair file together with its uploads.

    Args:
        file: The pair. Its `folder` is `uploads`, or lies within it.
        uploads: The folder to copy. What `file` names outside it stays where it is, under its full path.
        progress: Is told of each file copied. If it raises, nothing is saved.

    Returns:
        The new pair's id.
    """
    if names_code(file.architecture):
        raise MalcomError(f"{file.architecture} is Python code, and a pair that runs code is never saved.")
    slug = re.sub(r"[^a-z0-9]+", "-", file.name.lower())[:40].strip("-") or "pair"
    id_ = f"{slug}-{secrets.token_hex(4)}"
    with _changing(f"{file.name} cannot be saved") as scratch:
        root = uploads
        # Lists of images may start from the pair file's folder, so the copy starts there too if it can.
        while root != file.folder and len(entries := list(root.iterdir())) == 1:
            root = entries[0]

        def moved(source: str) -> str:
            path = resolve(source, file.folder).absolute()
            real = Path(os.path.realpath(path))
            return (real.relative_to(root) if real.is_relative_to(root) else path).as_posix()

        copied = [
            path for path in root.rglob("*") if path.is_file() and path.suffix.lower() not in NEVER_SAVED
        ]
        scratch.mkdir(mode=0o700)
        for done, path in enumerate(copied):
            progress("Saving the uploads", done, len(copied))
            target = scratch / path.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        _write(with_paths(file, moved), scratch / PAIR_FILE)
        (scratch / RECORD).write_text("{}")
        scratch.rename(folder() / id_)
    return id_


def rename(id_: str, name: str) -> None:
    """Give the saved pair `id_` a new `name`. Its id and its path stay, so links and commands still work."""
    path = pair_path(id_)
    with _changing(f"{path} cannot be changed"):
        _write(replace(read_pair_file(path), name=name), path)


def remove(id_: str) -> None:
    """Delete the folder of the saved pair `id_`. Files that it names or links to elsewhere are left alone."""
    home = pair_path(id_).parent
    with _changing(f"{home} cannot be removed") as scratch:
        if home.is_symlink():
            home.unlink()
        elif home.exists():
            home.rename(scratch)


def is_path(source: str) -> bool:
    """Whether a source of images is a path, and not a generated or a downloaded set."""
    return not source.startswith((generated.PREFIX, downloads.PREFIX))


def with_paths(file: PairFile, change: Callable[[str], str]) -> PairFile:
    """The same pair file with `change` applied to every path, that of an `hf:` model's folder included."""
    library, _, model = file.architecture.partition(":")
    if library == "hf" and (model.startswith(("/", ".", "~")) or os.path.isdir(resolve(model, file.folder))):  # noqa: PTH112
        file = replace(file, architecture=f"hf:{change(model)}")

    def changed(source: str) -> str:
        return change(source) if is_path(source) else source

    return replace(
        file,
        weights=file.weights and change(file.weights),
        train=changed(file.train),
        test=file.test and changed(file.test),
        calibration=file.calibration and changed(file.calibration),
        near={name: changed(source) for name, source in file.near.items()},
        far={name: changed(source) for name, source in file.far.items()},
    )


def _write(file: PairFile, path: Path) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(file.to_toml(), encoding="utf-8")


@contextmanager
def _changing(failure: str) -> Iterator[Path]:
    """Lock the saved pairs and yield a scratch path. It is deleted afterwards, with any that a kill left."""
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with FileLock(folder() / ".lock"):
            try:
                yield folder() / f"{UNFINISHED}{secrets.token_hex(4)}"
            finally:
                for leftover in folder().glob(f"{UNFINISHED}*"):
                    shutil.rmtree(leftover, ignore_errors=True)
    except OSError as error:
        raise MalcomError(f"{failure}: {error.strerror or error} ({folder()}).") from error
