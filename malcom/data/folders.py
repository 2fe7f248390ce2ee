"""Image files on disk, and the classes that their folders give them."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from malcom.data import limits
from malcom.data.cautions import DICOM
from malcom.data.fingerprints import check_unchanged, file_state, hash_files
from malcom.data.folder_names import IMAGE_WORDS, says_faulty, says_good
from malcom.data.images import START_BYTES, is_dicom, is_image_name
from malcom.data.labels import Labelling, labels_from_names
from malcom.data.locations import check_inside, printable
from malcom.data.mask_names import OpenFiles, match_masks, names_masks_of, separate_masks
from malcom.data.masks import MaskFiles, look_like_masks
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, EncodedSet
from malcom.data.splits import check_no_demand, choose_split, split_of
from malcom.support.errors import MalcomError
from malcom.support.notes import warn

CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "lost+found"}
# Notes, annotations, code and weights. These files are ignored without a warning.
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


class Layout(NamedTuple):
    """What else the folder, archive or list that a set comes from holds."""

    has_splits: bool
    left_out: Mapping[str, int]
    """How many images are in no split, by folder or by the word for their split."""
    masks: MaskFiles | None
    """The masks of all splits."""
    statuses: Mapping[str, str] | None = None
    """What a list's column such as `defective` or `status` calls each image, by the image's name."""


class FileSet(EncodedSet):
    """Image files, named by their paths from `root`."""

    layout: Layout | None = None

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
                check_unchanged(self.path(index), tuple(self._hashed_states[index]))
        return batch

    def _open(self, index: int) -> nullcontext[Path]:
        path = self.path(index)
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
    # A heap of (is a link, name, path, real paths of its ancestors), so that links come last.
    pending: list[tuple[bool, str, str, tuple[str, ...]]] = [(False, "", str(root), ())]
    listed = set()
    while pending:
        _, prefix, folder, ancestors = heapq.heappop(pending)
        if (real := os.path.realpath(folder)) in ancestors:
            continue
        within = next(filter(split_of, prefix.split("/")), None)
        if (visit := (real, split != "all" and within)) in listed:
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
            if os.path.isdir(entry.path) if is_link else entry.is_dir():  # noqa: PTH112
                heapq.heappush(pending, (is_link, f"{prefix}{entry.name}/", entry.path, (*ancestors, real)))
            else:
                files.append(prefix + entry.name)
        limits.check_file_count(len(files) + len(empty) + len(pending), root)
    return Listing(sorted(files), sorted(empty))


def masks_nearby(folder: Path, names: Sequence[str], confine: Path | None) -> MaskFiles | None:
    """The masks of the images `names` that lie beside their `folder` or its parent, if there are any.

    So `bottle/test` and `bottle/test/crack` find `bottle/ground_truth`.
    """
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (links are not to be followed)
    for height, home in enumerate(folder.parents[:2]):
        way = folder.relative_to(home).as_posix()
        for other in _subfolders(home, confine):
            if other == way.partition("/")[0] or not names_masks_of(other, way):
                continue
            with suppress(MalcomError):
                check_inside(home / other, confine)
                listed = filter(is_image_name, list_folder(home / other, confine).files)
                # Further up, only a folder of the images' own name shows that masks are theirs.
                masks = [f"{other}/{name}" for name in listed if "/" in name or not height]
                paths = {printable(f"{way}/{name}"): printable(name) for name in names}
                faulty = [path for path in paths if not any(map(says_good, path.split("/")[:-1]))]
                places = match_masks(faulty, masks, strict=True)
                if places and look_like_masks(files := FileSet(home, masks, str(home))):
                    by_name = {paths[path]: own for path, own in places.items()}
                    return MaskFiles(files, by_name, external=True)
    return None


def _subfolders(folder: Path, confine: Path | None) -> list[str]:
    with suppress(MalcomError, OSError):
        check_inside(folder, confine)
        with os.scandir(folder) as scan:
            return sorted(entry.name for entry in scan if entry.is_dir())
    return []


def count_ignored(names: Iterable[str], used: Sequence[str], root: Path | None = None) -> Counter[str]:
    """Count by suffix the files that may be images in a format that is not read.

    Args:
        names: all the files of a folder or archive.
        used: its images that are used. Where they lie in one split, only that split's files count.
        root: the folder. With it, DICOM files are known whatever their suffix.
    """
    folders = shared_folder(used).split("/") if used else []
    ends = [place + 1 for place, folder in enumerate(folders) if split_of(folder)]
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
        with suppress(OSError):
            if not dicom and root and (first := root / found[0]).is_file():
                with first.open("rb") as file:
                    dicom = is_dicom(file.read(START_BYTES))
        counts[f"{printable(suffix)} ({DICOM})".strip() if dicom else printable(suffix)] = len(found)
    return counts


def arrange(
    listing: Listing, source: object, split: str | None, wrapped: bool, open_files: OpenFiles
) -> tuple[list[str], Labelling, Layout]:
    """Return the images of `listing` that belong to `split`, their labelling, and what else there is.

    Args:
        listing: the image files.
        source: names the set in messages.
        split: "all" keeps every file, masks too.
        wrapped: whether the outermost folder is an archive's own, and so no class.
        open_files: opens some of the files, to see whether they are masks.
    """
    names, masks = listing.files, None
    if split != "all":
        names, masks = separate_masks(names, len(shared_folder(names)), open_files)
    splits, others = _by_split(names)
    if not splits:
        check_no_demand(split, source)
        labelling = _classes(names, listing.empty_folders, wrapped, None if split == "all" else source)
        return names, labelling, Layout(False, {}, masks)
    if split == "all":
        return names, (None, None), Layout(True, {}, masks)
    if others:
        warn(
            f"{len(others):,} of the images in {source}, such as {printable(others[0])}, lie outside "
            f"its splits, and are left out."
        )
    start = len(shared_folder(names))
    left_out = Counter(printable(name[: max(start, name.find("/", start))]) for name in others)
    names = choose_split(splits, split, source)
    return names, _classes(names, listing.empty_folders, wrapped, None), Layout(True, left_out, masks)


def own_masks(names: Sequence[str], layout: Layout) -> MaskFiles | None:
    """The masks of `layout`, unless none of them belongs to the images `names`."""
    masks = layout.masks
    return masks if masks and any(printable(name) in masks.places for name in names) else None


def _by_split(names: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The files of each split and those of none; no splits unless there are several."""
    folders = {name.rpartition("/")[0] for name in names}
    top = shared_folder(names).count("/")
    for depth in (top, top + 1):  # train/cats or cats/train
        found = {folder: split_of("".join(folder.split("/")[depth : depth + 1])) for folder in folders}
        if len(set(found.values()) - {None}) > 1:  # One alone may be a class: CIFAR-100 has trains.
            splits: dict[str, list[str]] = {}
            for name in names:
                splits.setdefault(found[name.rpartition("/")[0]] or "", []).append(name)
            others = splits.pop("", [])
            if depth == top or 2 * len(others) < len(names):
                return splits, others
    return {}, []


def _classes(names: list[str], empty_folders: list[str], wrapped: bool, source: object) -> Labelling:
    """The topmost folders that differ name the classes. Where all images share one, that is their class.

    With a `source`, images that lie beside the class folders are warned of.
    """
    prefix = shared_folder(names)
    tops = _next_folders(names, prefix)
    found = set(tops)
    if found == {None}:
        parents = prefix.split("/")[:-1]
        if len(parents) <= wrapped or split_of(parents[-1]) or parents[-1].lower() in IMAGE_WORDS:
            return None, None
        prefix = prefix.removesuffix(f"{parents[-1]}/")
        tops = _next_folders(names, prefix)
    elif len(found) > 1 and all(top and split_of(top) for top in found):  # val/ and valid/, or train1/ ...
        return labels_from_names(
            [_next_folders([name], f"{prefix}{top}/")[0] for name, top in zip(names, tops, strict=True)]
        )
    elif None in found and source and not all(says_faulty(top) for top in found if top):
        loose = tops.count(None)
        warn(f"{loose:,} of the images in {source} lie beside the class folders, and so have no label.")
    # An empty class folder keeps its place, or the classes after it would be numbered wrongly.
    unused = [name.removeprefix(prefix) for name in empty_folders if name.startswith(prefix)]
    classes = [top and printable(top) for top in tops]
    return labels_from_names(classes, also=[printable(name) for name in unused if "/" not in name])


def shared_folder(names: Sequence[str]) -> str:
    """The path, ending in `/` or empty, of the deepest folder that holds all the files `names`."""
    pairs = zip(min(names).split("/")[:-1], max(names).split("/")[:-1], strict=False)
    return "".join(f"{first}/" for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _next_folders(names: list[str], prefix: str) -> list[str | None]:
    start = len(prefix)
    return [name[start:end] if (end := name.find("/", start)) >= 0 else None for name in names]
