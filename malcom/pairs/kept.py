"""A saved pair's fitted detector, which is kept when the files that it was fitted on change or move."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from malcom.data.fingerprints import hash_files
from malcom.data.locations import resolve
from malcom.data.sources import open_images
from malcom.detectors import Detector
from malcom.detectors.loading import load
from malcom.networks.origin import Origin
from malcom.pairs import saved
from malcom.pairs.pair_file import PairFile
from malcom.support import notes
from malcom.support.errors import MalcomError


class Change(NamedTuple):
    """A file or folder that is not as it was at the fit."""

    path: str
    is_missing: bool


class SourcesChanged(MalcomError):
    """Opening the pair would fit it on other files, and so change its verdicts."""

    def __init__(self, changes: list[Change]) -> None:
        said = (f"{path} {'is missing' if gone else 'has changed since the fit'}." for path, gone in changes)
        super().__init__(" ".join(said))
        self.changes = changes


class OtherFiles(MalcomError):
    """A path that was given for a source does not hold what the pair was fitted on."""


def sources(file: PairFile) -> list[str]:
    """The files and folders that decide the fit and were given as paths. Uploads are copied, and stay."""
    paths = saved.paths_of(replace(file, near={}, far={}, marks=None))
    return [path for path in paths if Path(path).is_absolute()]


def fingerprints(file: PairFile) -> dict[str, str]:
    """A hash of the present content of each of `sources(file)`."""
    return {path: _fingerprint(path, file) for path in sources(file)}


def is_kept(id_: str) -> bool:
    """Whether the saved pair has a fit on record for the paths that its pair file names now."""
    return (fitted := saved.fitted_on(id_)) is not None and set(fitted) == set(sources(_file(id_)))


def check(id_: str, *, content: bool = True) -> None:
    """Raise `SourcesChanged` if a source of the saved pair is missing or, with `content`, has changed."""
    file, fitted = _file(id_), saved.fitted_on(id_) or {}
    changes = []
    for path in sources(file):
        if not os.path.exists(path):  # noqa: PTH110 (pathlib raises in a folder that is closed to us)
            changes.append(Change(path, is_missing=True))
        elif content and path in fitted and _fingerprint(path, file) != fitted[path]:
            changes.append(Change(path, is_missing=False))
    if changes:
        raise SourcesChanged(changes)


def relocate(id_: str, old: str, typed: str, *, even_if_changed: bool = False) -> None:
    """Make the saved pair look at `typed` for its source `old`, and for missing ones that moved with it.

    Raises `OtherFiles`, and changes nothing, if `typed` holds other files, unless `even_if_changed`.
    """
    file, fitted = _file(id_), saved.fitted_on(id_) or {}

    def holds_the_same(new: str, old: str) -> bool:
        moved = saved.with_paths(file, lambda path: new if path == old else path)
        return even_if_changed or old not in fitted or _fingerprint(new, moved) == fitted[old]

    if not (text := typed.strip().strip("\"'")):
        raise MalcomError("Type the path first.")
    if not os.path.exists(new := resolve(text).absolute()):  # noqa: PTH110
        raise MalcomError(f"{new} does not exist.")
    moves, paths = {old: new.as_posix()}, saved.paths_of(file)
    if moves[old] != old and moves[old] in paths:
        raise MalcomError(f"{new} is another of this pair's sources.")
    if not holds_the_same(moves[old], old):
        is_network = old == file.weights or file.architecture == f"hf:{old}"
        what = "This is not the fitted network" if is_network else "These are not the fitted images"
        raise OtherFiles(f"{what}: {new} differs from what {old} held. The old path is kept.")
    for path in paths:
        if path != old and Path(path).anchor == Path(old).anchor and not os.path.exists(path):  # noqa: PTH110
            likewise = Path(os.path.normpath(new / os.path.relpath(path, old)))
            if likewise.exists() and holds_the_same(likewise.as_posix(), path):
                moves[path] = likewise.as_posix()
    saved.move_paths(id_, moves)


def load_detector(id_: str, device: str) -> Detector:
    """Open the kept detector. It needs the checkpoint, but no images."""
    file = _file(id_)
    weights = resolve(file.weights, file.folder) if file.weights else None
    origin = Origin(file.architecture, file.folder, weights)
    if origin.model_folder and origin.model_folder.is_dir():
        return load(saved.detector_path(id_), origin.load(allow_code=False).model, device=device)
    return load(saved.detector_path(id_), weights=weights, device=device)


def _file(id_: str) -> PairFile:
    return saved.read(saved.pair_path(id_))


def _fingerprint(path: str, file: PairFile) -> str:
    if path == file.weights:
        return hash_files([path])
    if file.architecture == f"hf:{path}":
        return hash_files(sorted(str(each) for each in Path(path).glob("*") if each.is_file()))
    try:
        with notes.collecting(lambda _: None):
            return open_images(path, file.folder, split="all").fingerprint()
    except MalcomError:
        return "unreadable"
