"""Image files on disk, and the classes that their folders give them."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from malcom.data import limits
from malcom.data.fingerprints import hash_files
from malcom.data.labels import Labelling, labels_from_names
from malcom.data.locations import check_inside, printable
from malcom.data.sets import EncodedSet
from malcom.data.splits import SPLIT_WORDS, check_no_demand, choose_split
from malcom.errors import MalcomError, MalcomWarning

CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "lost+found"}


class Listing(NamedTuple):
    """What a folder or archive holds, as sorted relative names with `/`, clutter left out."""

    files: list[str]
    empty_folders: list[str]


class FileSet(EncodedSet):
    """Image files, named by their paths from `root`."""

    def __init__(
        self, root: Path, names: Sequence[str], source: str, labels: Any = None, classes: Any = None
    ):
        super().__init__(source, len(names), labels, classes)
        self._names = names
        self._shown_root = "" if root == Path() else str(root)
        self._root = str(root.absolute())

    def name(self, index: int) -> str:
        return printable(self._names[index])

    def location(self, index: int) -> str:
        return printable(os.path.join(self._shown_root, self._names[index]))  # noqa: PTH118

    def _file(self, index: int) -> Path:
        path = Path(self._root, self._names[index])
        if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (a pipe would wait for ever)
            raise MalcomError(f"{self.location(index)} is not a file.")
        return path

    def _hash_images(self) -> str:
        return self._hash_some(np.arange(len(self)))

    def _hash_some(self, indices: np.ndarray) -> str:
        return hash_files([os.path.join(self._root, self._names[i]) for i in indices.tolist()])  # noqa: PTH118


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or left by an operating system or tool."""
    return name.startswith(".") or name.lower() in CLUTTER


def list_folder(root: Path, confine: Path | None = None) -> Listing:
    """Everything below `root`. Links are followed, except back into a folder that holds them."""
    files, empty = [], []
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", str(root), (os.path.realpath(root),))]
    while pending:
        prefix, folder, ancestors = pending.pop()
        try:
            with os.scandir(folder) as scan:
                entries = [entry for entry in scan if not is_clutter(entry.name)]
        except OSError as error:
            raise MalcomError(f"{folder} cannot be read: {error.strerror}.") from error
        if prefix and not entries:
            empty.append(prefix[:-1])
        for entry in entries:
            is_link = entry.is_symlink()
            if is_link:
                check_inside(entry.path, confine)
            if not (os.path.isdir(entry.path) if is_link else entry.is_dir()):  # noqa: PTH112
                files.append(prefix + entry.name)
            elif (real := os.path.realpath(entry.path)) not in ancestors:
                pending.append((f"{prefix}{entry.name}/", entry.path, (*ancestors, real)))
        limits.check_file_count(len(files) + len(empty) + len(pending), root)
    return Listing(sorted(files), sorted(empty))


def arrange(
    listing: Listing, source: object, split: str | None, wrapped: bool
) -> tuple[list[str], Labelling]:
    """The image files to use, with the classes that their topmost differing folders name.

    Folders that wrap all the rest are seen through. Where all images share one folder, that is their
    class, unless it is the outermost of an archive (`wrapped`). `split="all"` keeps every split.
    """
    names = listing.files
    prefix = _shared_folder(names)
    tops = _next_folders(names, prefix)
    found = set(tops)
    splits = {
        SPLIT_WORDS[top.lower()]: top for top in sorted(filter(None, found)) if top.lower() in SPLIT_WORDS
    }
    if len(splits) > 1:  # One alone may be a class: CIFAR-100 has trains.
        if split == "all":
            return names, (None, None)
        chosen = f"{prefix}{choose_split(splits, split, source)}/"
        if others := [name for name, top in zip(names, tops, strict=True) if top not in splits.values()]:
            message = (
                f"{len(others):,} of the images in {source}, such as {printable(others[0])}, lie outside "
                f"{' and '.join(splits.values())}, and are left out."
            )
            warnings.warn(message, MalcomWarning, stacklevel=2)
        inside = [name for name in names if name.startswith(chosen)]
        return arrange(Listing(inside, listing.empty_folders), source, "all", wrapped)
    check_no_demand(split, source)
    if found == {None}:
        parents = prefix.split("/")[:-1]
        if len(parents) <= wrapped or parents[-1].lower() in (*SPLIT_WORDS, "images"):
            return names, (None, None)
        prefix = prefix.removesuffix(f"{parents[-1]}/")
        tops = _next_folders(names, prefix)
    elif None in found and split != "all":
        loose = tops.count(None)
        message = f"{loose:,} of the images in {source} lie beside the class folders, and so have no label."
        warnings.warn(message, MalcomWarning, stacklevel=2)
    # An empty class folder keeps its place, or the classes after it would be numbered wrongly.
    unused = [name.removeprefix(prefix) for name in listing.empty_folders if name.startswith(prefix)]
    classes = [top and printable(top) for top in tops]
    return names, labels_from_names(classes, also=[printable(name) for name in unused if "/" not in name])


def _shared_folder(names: list[str]) -> str:
    shared = os.path.commonprefix([names[0], names[-1]])  # noqa: RUF071 (cut back to a folder below)
    return shared[: shared.rfind("/") + 1]


def _next_folders(names: list[str], prefix: str) -> list[str | None]:
    start = len(prefix)
    return [name[start:end] if (end := name.find("/", start)) >= 0 else None for name in names]
