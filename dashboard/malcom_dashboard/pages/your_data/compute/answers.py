"""From the answers in the form to a pair file."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from malcom.data import downloads, generated
from malcom.data.locations import resolve
from malcom.data.splits import demanded_split
from malcom.data.uploads import UploadFolder, safe_name
from malcom.networks.architectures import is_builtin
from malcom.networks.loading import library_preprocessing
from malcom.pairs.bare import DEFAULT_BACKBONE
from malcom.pairs.pair_file import PairFile, parse_pair_file, read_pair_file
from malcom.pairs.saved import is_path, with_paths
from malcom.support.errors import MalcomError

Given = str | Sequence[tuple[str, bytes]]
"""A typed path, or uploads as (name, content). Empty if nothing was given."""

PRESETS: dict[str, dict[str, Any]] = {
    "ImageNet": {"size": 224, "resize": 256, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "CIFAR-10": {"size": 32, "mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.2435, 0.2616)},
    "CIFAR-100": {"size": 32, "mean": (0.5071, 0.4865, 0.4409), "std": (0.2673, 0.2564, 0.2762)},
    "MNIST": {"size": 28, "mean": (0.1307,), "std": (0.3081,)},
    "Fashion-MNIST": {"size": 28, "mean": (0.286,), "std": (0.353,)},
}
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
NO_PATHS = "This dashboard is shared, so it reads no paths on its own machine. Upload the files instead."


@dataclass(frozen=True)
class Answers:
    """What the form says of a network and its images, as it was typed or uploaded."""

    architecture: str
    """Empty stands for `DEFAULT_BACKBONE`."""
    train: Given
    weights: Given = ""
    test: Given = ""
    ood: Given = ""
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """Empty leaves it to the pretrained weights or, with a checkpoint, to the architecture's usual one."""
    classes: str = ""
    name: str = ""
    framing: str = ""
    """Empty crops for a classifier, and shows patch-knn the whole picture."""
    white: str = ""
    unseen: str = ""
    """Class names, written like `classes`."""


def typed_preprocessing(texts: dict[str, str]) -> dict[str, Any]:
    """Parse `texts`, by setting, into numbers. People paste such things as `224x224` and `(0.5, 0.5)`."""
    settings: dict[str, Any] = {}
    for key, text in texts.items():
        whole = key in ("size", "resize")
        parts = [part for part in re.split(r"[\s,;()\[\]x×]+", text) if part]
        try:
            numbers = [int(part) if whole else float(part) for part in parts]
        except ValueError:
            kind = "whole numbers" if whole else "numbers with a decimal point"
            raise MalcomError(f"The {key} must be {kind}, not {text.strip()!r}.") from None
        if numbers:
            settings[key] = numbers[0] if len(numbers) == 1 else numbers
    return settings


def pair_file_from_answers(answers: Answers, folder: UploadFolder, paths_allowed: bool) -> PairFile:
    """Return the pair file that `answers` describe. It lies in `folder`, where the uploads go.

    Typed paths are refused unless `paths_allowed`.
    """
    weights, train, test, ood = (
        _source(role, getattr(answers, role), folder, paths_allowed)
        for role in ("weights", "train", "test", "ood")
    )
    if train is None:
        raise MalcomError("Add your normal images: the detector learns from them what is normal.")
    if weights and not answers.architecture.strip():
        raise MalcomError("Choose the architecture of your checkpoint, or type its name.")
    architecture = answers.architecture.strip() or DEFAULT_BACKBONE
    if weights is None and is_builtin(architecture):
        raise MalcomError(f"{architecture} has no pretrained weights. Add your checkpoint.")
    library, _, model = architecture.partition(":")
    if library == "hf" and paths_allowed and os.path.isdir(place := resolve(model.strip())):  # noqa: PTH112
        architecture = f"hf:{place.absolute().as_posix()}"
    preprocessing = answers.preprocessing
    if weights and not preprocessing:
        usual = library_preprocessing(architecture, folder.path / weights)
        preprocessing = usual or PRESETS["CIFAR-10" if is_builtin(architecture) else "ImageNet"]
    if answers.framing:
        is_typed = answers.preprocessing and preprocessing not in PRESETS.values()
        if answers.framing != "crop" and not is_typed:  # the usual resize would still cut off the edges
            preprocessing = {key: value for key, value in preprocessing.items() if key != "resize"}
        preprocessing = preprocessing | {"framing": answers.framing}
    file = PairFile(
        name=answers.name.strip() or f"{_title(train)} · {architecture.rpartition(':')[2]}",
        folder=folder.path,
        architecture=architecture,
        weights=weights,
        preprocessing=preprocessing | typed_preprocessing({"white": answers.white}),
        train=train,
        test=test,
        far={_ood_title(ood): ood} if ood else {},
        classes=_names(answers.classes) or None,
        unseen=_names(answers.unseen),
    )
    return parse_pair_file(file.to_toml(), folder.path, "The form")  # the same checks as for any pair file


def pair_file_from_given(given: Given, folder: UploadFolder, paths_allowed: bool) -> PairFile:
    """Read the pair file that is `given` by its path, if `paths_allowed`, or among uploads.

    Uploads are written to `folder`.
    """
    if isinstance(given, str) and (path := _source("pair", given, folder, paths_allowed)):
        return read_pair_file(path)
    names = [] if isinstance(given, str) else [folder.add(*upload) for upload in given]
    found = [name for name in names if name.lower().endswith(".toml") and Path(name).name != "pyproject.toml"]
    if len(found) != 1:
        seen = f" There are {len(found)}: {', '.join(found[:5])}." if found else ""
        raise MalcomError(f"Add one pair file, ending in .toml.{seen}")
    file = read_pair_file(folder.path / found[0])
    taken: dict[str, str] = {}

    def among_uploads(source: str) -> str:
        wanted = demanded_split(source)[0]
        path = resolve(wanted, file.folder)
        if (paths_allowed or folder.holds(path)) and os.path.exists(path):  # noqa: PTH110
            return source
        upload_name = _find_upload(PurePosixPath(wanted).name, names)
        if upload_name is None or taken.setdefault(upload_name, wanted) != wanted:
            raise MalcomError(f"{found[0]} names {wanted}, which is not among the uploads.")
        relative = os.path.relpath(folder.path / upload_name, file.folder)
        return Path(relative).as_posix() + source[len(wanted) :]

    return with_paths(file, among_uploads)


def _names(text: str) -> tuple[str, ...]:
    """One a line, or separated by commas."""
    return tuple(filter(None, map(str.strip, text.split("\n" if "\n" in text.strip() else ","))))


def _source(role: str, given: Given, folder: UploadFolder, paths_allowed: bool) -> str | None:
    if isinstance(given, str):
        text = given.strip().strip("\"'")  # as "Copy as path" gives it
        if text and not paths_allowed:
            raise MalcomError(NO_PATHS)
        return (resolve(text).absolute().as_posix() if is_path(text) else text) if text else None
    if not given:
        return None
    tops = {safe_name(name).parts[0] for name, _ in given}
    top = tops.pop()
    # Several files, or a name that an earlier answer has taken, get a folder of their own.
    home = f"{role}-files" if tops or (folder.path / top).exists() else ""
    for name, content in given:
        folder.add(f"{home}/{name}", content)
    return home if tops else str(PurePosixPath(home, top))


def _find_upload(name: str, uploads: list[str]) -> str | None:
    """Return the only upload called `name`, or an archive of it. A browser sends no parent folders."""
    wanted = {name, *(name + suffix for suffix in ARCHIVE_SUFFIXES)}
    places = {place for upload in map(PurePosixPath, uploads) for place in (upload, *upload.parents[:-1])}
    found = [str(place) for place in places if place.name in wanted]
    return found[0] if len(found) == 1 else None


def _title(source: str) -> str:
    if source == "train-files":  # loose uploads
        return "Your images"
    name = PurePosixPath(source.removeprefix(downloads.PREFIX).removeprefix(generated.PREFIX)).name
    return re.sub(r"(\.tar)?\.[A-Za-z]\w{0,6}$", "", name) or name or "Images"


def _ood_title(source: str) -> str:
    title = _title(source)
    return f"OOD {title}" if title.lower() in ("train", "test", "calibration") else title
