"""Image files on disk, and the classes that their folders give them."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from malcom.data import limits
from malcom.data.cautions import DICOM
from malcom.data.fingerprints import check_unchanged, file_state, hash_files
from malcom.data.images import START_BYTES, is_dicom, is_image_name
from malcom.data.labels import Labelling, labels_from_names
from malcom.data.locations import check_inside, printable
from malcom.data.masks import MASKS_FOLDER, MaskFiles, masks_folder
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, EncodedSet
from malcom.data.splits import SPLIT_WORDS, check_no_demand, choose_split
from malcom.support.errors import MalcomError
from malcom.support.notes import warn

CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "lost+found"}
# Notes, annotations, code and weights: what lies beside images without being taken for one.
COMPANION_SUFFIXES = {
    *(".txt", ".md", ".rst", ".html", ".log", ".csv", ".tsv", ".lst", ".list", ".xlsx", ".json", ".jsonl"),
    *(".xml", ".xmp", ".aae", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".cache", ".md5", ".sha256"),
    *(".py", ".ipynb", ".sh", ".pt", ".pth", ".ckpt", ".safetensors", ".malcom"),
}
COMPANION_NAMES = {"readme", "license", "licence", "copying", "notice", "citation"}
UNHASHED = -1
HEAT_MAP_NAME = re.compile(r"(?P<image>.+?)(-\d+)?\.map\.png")


class Listing(NamedTuple):
    """What a folder or archive holds, as sorted relative names with `/`, clutter left out."""

    files: list[str]
    """Also the folders that cannot be read. Their names end in `/`."""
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
        self._hashed_states = np.full((len(names), 2), UNHASHED, np.int64)

    def name(self, index: int) -> str:
        return printable(self._names[index])

    def location(self, index: int) -> str:
        return printable(os.path.join(self._shown_root, self._names[index]))  # noqa: PTH118

    def path(self, index: int) -> Path:
        """Return the absolute path of the file of image `index`."""
        return Path(self._root, self._names[index])

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        batch = super()._read(indices, preprocessing)
        for index in batch.indices.tolist():  # afterwards, so that a change while reading is seen too
            if self._hashed_states[index, 0] != UNHASHED:
                check_unchanged(Path(self._root, self._names[index]), tuple(self._hashed_states[index]))
        return batch

    def _open(self, index: int) -> nullcontext[Path]:
        path = Path(self._root, self._names[index])
        if self._names[index].endswith("/"):
            raise MalcomError(
                f"The folder {self.location(index)} cannot be read, so its images are left out. "
                "Check its permissions."
            )
        if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (a pipe would wait for ever)
            raise MalcomError(f"{self.location(index)} is not a file.")
        return nullcontext(path)

    def _hash_images(self) -> str:
        return self._hash_some(np.arange(len(self)))

    def _hash_some(self, indices: np.ndarray) -> str:
        paths = [os.path.join(self._root, self._names[i]) for i in indices.tolist()]  # noqa: PTH118
        for index, path in zip(indices.tolist(), paths, strict=True):
            if self._hashed_states[index, 0] == UNHASHED:
                self._hashed_states[index] = file_state(path)[:2]
        return hash_files(paths)


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or left by an operating system or tool."""
    return name.startswith(".") or name.lower() in CLUTTER or is_heat_map(name)


def is_heat_map(name: str) -> bool:
    """Whether `malcom score --maps` gives this name to the heat map of an image."""
    found = name.endswith(".map.png") and HEAT_MAP_NAME.fullmatch(name)
    return bool(found and (found["image"].endswith("]") or is_image_name(found["image"])))


def list_folder(root: Path, confine: Path | None = None, split: str | None = None) -> Listing:
    """List everything below `root`, and refuse links that lead out of `confine`.

    A folder is listed once, by its own name before that of a link to it. Unless `split` is "all", that is
    once for each split: `train/` may consist of links into another folder.
    """
    files, empty = [], []
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", str(root), ())]
    linked: list[tuple[str, str, tuple[str, ...]]] = []
    listed = set()
    while pending or linked:
        prefix, folder, ancestors = pending.pop() if pending else heapq.heappop(linked)
        real = os.path.realpath(folder)
        within = next((part for part in prefix.lower().split("/") if part in SPLIT_WORDS), None)
        if (visit := (real, split != "all" and within)) in listed or real in ancestors:
            if real not in ancestors:
                empty.append(prefix[:-1])  # If it is a class, it keeps its number.
            continue
        listed.add(visit)
        try:
            with os.scandir(folder) as scan:
                everything = list(scan)
        except OSError as error:
            if not prefix:
                raise MalcomError(f"{folder} cannot be read: {error.strerror}.") from error
            files.append(prefix)
            continue
        entries = [entry for entry in everything if not is_clutter(entry.name)]
        if prefix and not entries and not any(is_heat_map(entry.name) for entry in everything):
            empty.append(prefix[:-1])
        for entry in entries:
            is_link = entry.is_symlink()
            if is_link:
                check_inside(entry.path, confine)
            if not (os.path.isdir(entry.path) if is_link else entry.is_dir()):  # noqa: PTH112
                files.append(prefix + entry.name)
            elif is_link:
                heapq.heappush(linked, (f"{prefix}{entry.name}/", entry.path, (*ancestors, real)))
            else:
                pending.append((f"{prefix}{entry.name}/", entry.path, (*ancestors, real)))
        limits.check_file_count(len(files) + len(empty) + len(pending) + len(linked), root)
    return Listing(sorted(files), sorted(empty))


def find_masks(image: Path, confine: Path | None) -> MaskFiles | None:
    """The masks that go with an `image` in MVTec's layout and with its fellows, if there are any."""
    if folder := masks_folder(Path(os.path.abspath(image))):  # noqa: PTH100 (links are not to be followed)
        with suppress(MalcomError):  # there is no such folder, or none that may be read
            check_inside(str(folder), confine)
            names = list(filter(is_image_name, list_folder(Path(folder), confine).files))
            return MaskFiles(FileSet(Path(folder), names, str(folder)))
    return None


def count_ignored(names: Iterable[str], used: Sequence[str], root: Path | None = None) -> Counter[str]:
    """Count by suffix the files that may be images in a format that is not read.

    Args:
        names: all the files of a folder or archive.
        used: its images that are used. Where they lie in one split, only that split's files count.
        root: the folder. With it, DICOM files are known whatever their suffix.
    """
    folders = _shared_folder(used).split("/") if used else []
    ends = [place + 1 for place, folder in enumerate(folders) if folder.lower() in SPLIT_WORDS]
    prefix = "/".join([*folders[: ends[0]], ""]) if ends else ""
    kinds: dict[str, list[str]] = {}
    for name in names:
        if name.startswith(prefix) and not name.endswith("/") and not is_image_name(name):
            path = PurePosixPath(name.lower())
            if path.suffix not in COMPANION_SUFFIXES and path.stem not in COMPANION_NAMES:
                # Scanners name their files 1.2.840.113619.
                kinds.setdefault("" if path.suffix[1:].isdigit() else path.suffix, []).append(name)
    counts: Counter[str] = Counter()
    for suffix, found in kinds.items():
        dicom = suffix in (".dcm", ".dicom")
        if root is not None and not dicom:
            with suppress(OSError):
                if (root / found[0]).is_file():
                    with (root / found[0]).open("rb") as file:
                        dicom = is_dicom(file.read(START_BYTES))
        counts[f"{printable(suffix)} ({DICOM})".strip() if dicom else printable(suffix)] = len(found)
    return counts


def arrange(
    listing: Listing, source: object, split: str | None, wrapped: bool
) -> tuple[list[str], Labelling]:
    """Return the files of `listing` that belong to `split`, with their labels and classes.

    The topmost folders that differ name the classes, and folders that wrap all the rest are skipped. Where
    all images share one folder, that is their class, unless it is the outermost of an archive (`wrapped`).
    `split="all"` keeps every split. `source` names the set in messages.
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
        expected = {*splits.values(), MASKS_FOLDER}
        if others := [name for name, top in zip(names, tops, strict=True) if top not in expected]:
            message = (
                f"{len(others):,} of the images in {source}, such as {printable(others[0])}, lie outside "
                f"{' and '.join(splits.values())}, and are left out."
            )
            warn(message)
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
        warn(message)
    # An empty class folder keeps its place, or the classes after it would be numbered wrongly.
    unused = [name.removeprefix(prefix) for name in listing.empty_folders if name.startswith(prefix)]
    classes = [top and printable(top) for top in tops]
    return names, labels_from_names(classes, also=[printable(name) for name in unused if "/" not in name])


def _shared_folder(names: Sequence[str]) -> str:
    pairs = zip(names[0].split("/")[:-1], names[-1].split("/")[:-1], strict=False)
    return "".join(f"{first}/" for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _next_folders(names: list[str], prefix: str) -> list[str | None]:
    start = len(prefix)
    return [name[start:end] if (end := name.find("/", start)) >= 0 else None for name in names]
