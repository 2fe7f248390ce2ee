"""Pairs made in the dashboard, saved in the user's data folder.

Each is a folder with an ordinary pair file, the files that were uploaded for it, and its fitted detector. A
folder gets its name only once it is whole, and loses it before anything in it is deleted, so a kill never
leaves half a pair.
"""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from malcom.data import downloads, generated
from malcom.data.locations import resolve
from malcom.data.splits import demanded_split
from malcom.networks.loading import names_code, with_guesses_stated
from malcom.pairs.pair_file import PairFile, read_pair_file
from malcom.support.errors import MalcomError
from malcom.support.paths import data_folder
from malcom.support.progress import Progress, silent
from malcom.support.storage import atomic_write

PAIR_FILE = "pair.toml"
ID = re.compile(r"[a-z0-9-]+-[0-9a-f]{8}")
RECORD, DETECTOR, MARKS = ".fitted.json", ".detector.safetensors", ".marks.csv"
"""Hidden, so that a pair whose images lie in its own folder does not list them."""
FORMAT = 2
"""Pairs of format 1 were saved without a record."""
UNFINISHED = ".unfinished-"
NEVER_SAVED = (".py", ".pyc", ".pyw", ".toml")
"""Uploaded code, and uploaded pair files, which could name it."""


class Fit(NamedTuple):
    """A pair's detector as a file, or None without a threshold, and a hash of each path it was fitted on."""

    detector: bytes | None
    fingerprints: dict[str, str]


class Record(BaseModel):
    """What a saved pair keeps beside its pair file."""

    format: int = FORMAT
    fingerprints: dict[str, str] | None = None
    """A hash of each path that the pair was fitted on; None if it has not been fitted."""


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


def detector_path(id_: str) -> Path:
    """Return where the detector of the saved pair `id_` is kept."""
    return pair_path(id_).with_name(DETECTOR)


def fitted_on(id_: str) -> dict[str, str] | None:
    """Return the `Fit.fingerprints` of the saved pair `id_`; None if no fit of it is on record."""
    return _record(pair_path(id_).parent).fingerprints


def read(path: Path) -> PairFile:
    """Read any pair file. That of a saved pair is migrated, in memory only, so that it keeps its verdicts."""
    file, home = read_pair_file(path), Path(os.path.realpath(path)).parent
    is_saved = path.name == PAIR_FILE and home.parent.name == "pairs" and ID.fullmatch(home.name)
    if is_saved and not file.marks and (home / MARKS).exists():
        file = replace(file, marks=MARKS)
    return migrate(file, _record(home).format) if is_saved else file


def migrate(file: PairFile, format_: int) -> PairFile:
    """Return what `file`, saved in `format_`, means today: it states the defaults that have since changed."""
    if format_ == FORMAT:
        return file
    if not (file.test or file.calibration or file.network_saw_train):
        file = replace(file, network_saw_train=False)
    if file.weights:
        file = replace(file, architecture=with_guesses_stated(file.architecture))
    if file.test in (f"{file.train}#test", f"{file.train}#val"):  # and no third split calibrated
        file = replace(file, train=f"{file.train}#train")
    preprocessing = {"framing": "crop"} | file.preprocessing | {"legacy": True}
    return replace(file, preprocessing=preprocessing, normal=file.normal or ("*",))


def save(file: PairFile, uploads: Path, progress: Progress = silent, fit: Fit | None = None) -> str:
    """Save a pair file together with its uploads.

    Args:
        file: The pair. Its `folder` is `uploads`, or lies within it.
        uploads: The folder to copy. What `file` names outside it stays where it is, under its full path.
        progress: Is told of each file copied. If it raises, nothing is saved.
        fit: Its fitted detector, to keep.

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
        _write_fit(scratch, FORMAT, fit)
        scratch.rename(folder() / id_)
    return id_


def rename(id_: str, name: str) -> None:
    """Give the saved pair `id_` a new `name`. Its id and its path stay, so links and commands still work."""
    path = pair_path(id_)
    with _changing(f"{path} cannot be changed"):
        _write(replace(read_pair_file(path), name=name), path)


def keep(id_: str, fit: Fit) -> None:
    """Keep `fit` in place of any earlier fit of the saved pair `id_`."""
    home = pair_path(id_).parent
    with _changing(f"{home} cannot be changed"):
        if home.exists():  # It may have been removed during the fit.
            _write_fit(home, _record(home).format, fit)


def move_paths(id_: str, moves: dict[str, str]) -> None:
    """Replace paths of the saved pair `id_` as `moves` says, in its pair file and in its record."""
    path = pair_path(id_)

    def moved(source: str) -> str:
        whole = demanded_split(source)[0]
        return moves.get(whole, whole) + source[len(whole) :]

    with _changing(f"{path} cannot be changed"):
        record = _record(path.parent)
        if record.fingerprints:
            record.fingerprints = {moved(source): value for source, value in record.fingerprints.items()}
            _write_bytes(record.model_dump_json().encode(), path.with_name(RECORD))
        _write(with_paths(read_pair_file(path), moved), path)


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
        marks=file.marks and change(file.marks),
        train=changed(file.train),
        test=file.test and changed(file.test),
        calibration=file.calibration and changed(file.calibration),
        near={name: changed(source) for name, source in file.near.items()},
        far={name: changed(source) for name, source in file.far.items()},
    )


def paths_of(file: PairFile) -> list[str]:
    """Every path that `file` names, once, and without a choice of split."""
    paths: list[str] = []
    with_paths(file, lambda path: paths.append(path) or path)  # type: ignore[func-returns-value]
    return list(dict.fromkeys(demanded_split(path)[0] for path in paths))


def _record(home: Path) -> Record:
    try:
        record = Record.model_validate_json((home / RECORD).read_bytes())
    except FileNotFoundError:
        return Record(format=1)
    except (OSError, ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.errors()[0]["msg"]
        raise MalcomError(f"{home / RECORD} cannot be read: {cause}.") from error
    if record.format > FORMAT:
        raise MalcomError(f"{home} was saved by a later version of malcom. Upgrade to open it.")
    return record


def _write_fit(home: Path, format_: int, fit: Fit | None) -> None:
    if fit and fit.detector:
        _write_bytes(fit.detector, home / DETECTOR)
    record = Record(format=format_, fingerprints=fit.fingerprints if fit else None)
    _write_bytes(record.model_dump_json().encode(), home / RECORD)


def _write(file: PairFile, path: Path) -> None:
    _write_bytes(file.to_toml().encode(), path)


def _write_bytes(content: bytes, path: Path) -> None:
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)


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
