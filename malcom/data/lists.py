"""Open the images that a text file lists, with their labels, splits and masks."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from malcom.data import limits
from malcom.data.folder_names import says_faulty, says_good
from malcom.data.folders import FileSet, Layout, own_masks
from malcom.data.images import is_image_name
from malcom.data.labels import Labelling, labels_from_names
from malcom.data.list_lines import NOTHING, NUMBER, ListedImage, read_lines
from malcom.data.locations import check_inside, printable, resolve, respell
from malcom.data.masks import MaskFiles
from malcom.data.sets import ImageSet, JoinedSet
from malcom.data.splits import UNNAMED, choose_split, split_of
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of, warn
from malcom.support.text import read_text
from malcom.table import NO_LABEL

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
ROOT_SAMPLE = 50
# OpenOOD keeps its images in these, two folders above its lists.
OPENOOD_FOLDERS = ("images_classic", "images_largescale")
SEVERAL_LABELS = re.compile(r".+[|;].+|\[[^,]*,.*\]|-?\d+([\s,]+-?\d+){2,}|-?\d+,?\s+-?\d+")
ODD_SHARE = 0.05
"""Labels of another form than the rest are typing errors up to this share; above it, they are meant."""
MEMBER = re.compile(r"(.+?\.(?:zip|tar|tgz|gz|bz2|xz))(/.+)|(.+)(\[\d+\])", re.IGNORECASE)
"""An image within another file, as `photos.zip/cat/1.jpg` or `train.npz[3]`."""

Opener = Callable[[str], ImageSet]


class Members:
    """Finds images by their `location`, also within archives and arrays, which `open_source` opens once."""

    def __init__(self, open_source: Opener) -> None:
        self._open = open_source
        self._sources: dict[str, tuple[ImageSet, dict[str, int]]] = {}

    def find(self, location: str) -> ImageSet:
        """Return the image at `location` as a set of one."""
        source, member = _split_member(location, Path()) or (location, "")
        if source.lower().endswith(LIST_SUFFIXES):
            raise MalcomError(f"{location} is a list, where an image is needed.")
        if source not in self._sources:
            images = self._open(source)
            places = {images.location(i).removeprefix(images.source): i for i in range(len(images))}
            self._sources[source] = images, {unicodedata.normalize("NFC", k): i for k, i in places.items()}
        images, places = self._sources[source]
        if (place := places.get(unicodedata.normalize("NFC", member))) is None:
            raise MalcomError(f"There is no image {location}.")
        return images.take([place])


def _split_member(name: str, home: Path) -> tuple[str, str] | None:
    """The source and the name within it, if `name`, from the folder `home`, is not a file of its own."""
    if not (found := MEMBER.fullmatch(name)) or os.path.lexists(home / name):
        return None
    source, member = filter(None, found.groups())
    return None if member.startswith("/") and not os.path.isfile(home / source) else (source, member)  # noqa: PTH113


def open_list(
    path: Path, open_source: Opener, folder: Path, confine: Path | None, split: str | None
) -> ImageSet:
    """Open the images of `split` that the text file `path` lists. They must lie inside `confine`.

    Their paths start from the list's folder; failing that, from one of a few usual places such as `folder`.
    `open_source` opens the archives and arrays whose images it lists.
    """
    entries: list[ListedImage] = []
    splits: dict[str, list[ListedImage]] = {}
    for entry in read_lines(read_text(path, limits.MAX_LIST_BYTES), path, needs_labels=split != "all"):
        entries.append(entry)
        splits.setdefault(_split_named(entry.split), []).append(entry)
        limits.check_file_count(len(entries), path)
    if not entries:
        raise MalcomError(f"{path} lists no image files. Each line should be a path and a label: cat/1.jpg 3")
    left_out: Counter[str] = Counter()
    if split != "all":
        if len(splits) > 1 and split != f"#{UNNAMED}":
            left_out = _note_unknown_splits(splits.get(UNNAMED, []), path)
        entries = choose_split(splits, split, path)
    entries = _with_masks_together(entries)
    try:
        labelling = _labelling(entries, path)
    except MalcomError:
        if split != "all":
            raise
        labelling = None, None
    if any(_split_member(entry.name, path.parent) for entry in entries):
        members = Members(open_source)
        listed = JoinedSet(
            [members.find(str(resolve(each.name, path.parent))) for each in entries], str(path)
        )
        listed.labels, listed.classes = labelling or (None, None)
        return listed
    root, names = _find_files([entry.name for entry in entries], path, folder, confine, entries[0].split)
    images = FileSet(root, names, str(path), *(labelling or (None, None)))
    images.multi_label = labelling is None
    masks = _listed_masks(entries, names, root, path, folder, confine) if split != "all" else None
    images.layout = Layout(len(splits) > 1, left_out, masks, _statuses(entries, names))
    images.masks = own_masks(names, images.layout)
    return images


def _statuses(entries: list[ListedImage], names: list[str]) -> dict[str, str] | None:
    """Each image's status, unless all are like "pending", which says nothing of defects."""
    words = {entry.status for entry in entries}
    if not any(says_good(word) or says_faulty(word) for word in words):
        return None
    return {printable(name): entry.status for name, entry in zip(names, entries, strict=True)}


def _split_named(word: str) -> str:
    word = unicodedata.normalize("NFKC", word)
    return "validation" if word.lower() == "dev" else split_of(word) or UNNAMED


def _note_unknown_splits(entries: list[ListedImage], path: Path) -> Counter[str]:
    words = Counter(repr(entry.split) for entry in entries)
    if words:
        warn(
            f"{len(entries):,} rows of {path} are left out, as their split is not train, val or test: "
            f"{some_of([f'{word} ({count:,})' for word, count in words.most_common()])}."
        )
    return Counter({f" (split {some_of(list(words))})": len(entries)} if words else {})


def _with_masks_together(entries: list[ListedImage]) -> list[ListedImage]:
    """One entry for an image that has a row for each of its masks."""
    merged: dict[str | int, ListedImage] = {}
    for place, entry in enumerate(entries):
        first = merged.get(key := entry.name if entry.masks else place)
        merged[key] = first._replace(masks=first.masks + entry.masks) if first else entry
    return list(merged.values())


def _listed_masks(
    entries: list[ListedImage], names: list[str], root: Path, path: Path, folder: Path, confine: Path | None
) -> MaskFiles | None:
    if not (written := [mask for entry in entries for mask in entry.masks]):
        return None
    homes = [root, path.parent, path.parent / "masks", root.absolute().parent / "masks", folder]
    home = next((home for home in homes if _holds_any(home, written, confine)), root)
    files = _checked(written, home, path, confine)
    ends = np.cumsum([len(entry.masks) for entry in entries]).tolist()
    places = {
        printable(name): range(end - len(entry.masks), end)
        for name, entry, end in zip(names, entries, ends, strict=True)
        if entry.masks
    }
    return MaskFiles(FileSet(home, files, str(path)), places)


def _labelling(entries: list[ListedImage], path: Path) -> Labelling | None:
    """None for a multi-label list. A few labels of another form than the rest are dropped, with a warning."""
    labels = [None if entry.multi_label else _with_plain_digits(entry.label) for entry in entries]
    counts = Counter(labels)
    given = {label for label in counts if label is not None}
    several = {None, *(label for label in given if _holds_several(label, given))}
    numbers = {label: _number(label) for label in given - several if NUMBER.fullmatch(label)}
    fractions = {label for label, number in numbers.items() if number is None}
    names = {label for label in given - several - set(numbers) if label.lower() not in NOTHING}

    def are_rare(some: set) -> bool:
        count = sum(counts[label] for label in some)
        return count <= max(ODD_SHARE * len(labels), len(labels) > 3)

    if not are_rare(several):
        return None
    if not are_rare(fractions):
        raise MalcomError(
            f"{path} has the label {min(fractions)}. A label is a plain whole number or a name."
        )
    numbered = {label for label, number in numbers.items() if number is not None and number >= 0}
    odd = (several & set(counts)) | fractions
    if numbered and are_rare(names):
        odd, names = odd | names, set()
    elif numbered and names:
        warn(f"The labels of {path} mix numbers and names, such as {min(names)!r}. All are taken as names.")
    if mistyped := [entry for entry, label in zip(entries, labels, strict=True) if label in odd]:
        shown = some_of([f"{entry.name} ({entry.label or 'several'})" for entry in mistyped])
        warn(f"These images of {path} have a label unlike the others, and so get none: {shown}.")
    if not names:
        values = [numbers[label] if label in numbered else NO_LABEL for label in labels]
        return np.array(values, np.int64), None
    unlabelled = odd | (set(numbers) - numbered)
    return labels_from_names(
        [" ".join(label.split()) if label and label not in unlabelled else None for label in labels]
    )


def _with_plain_digits(label: str) -> str:
    return str(int(label)) if label.isdecimal() and not label.isascii() else label


def _holds_several(label: str, labels: set[str]) -> bool:
    """Whether `label` is a list. `cat, dog` is one if both are `labels` too; `tench, Tinca tinca` is not."""
    parts = {part.strip() for part in label.split(",")}
    return bool(SEVERAL_LABELS.fullmatch(label)) or (
        "," in label and not NUMBER.fullmatch(label) and parts <= labels
    )


def _number(label: str) -> int | None:
    value = float(label.replace("−", "-").replace(",", "."))
    # 1,000 is a thousand to some and one to others.
    if not value.is_integer() or abs(value) > 2**53 or re.fullmatch(r"[1-9]\d{0,2},\d{3}", label):
        return None
    return int(value)


def _find_files(
    written: list[str], path: Path, folder: Path, confine: Path | None, split: str
) -> tuple[Path, list[str]]:
    """The folder that the paths `written` start from, and their files' names there."""
    home, are_ids = path.parent, not is_image_name(written[0])
    sample = written[:: max(1, len(written) // ROOT_SAMPLE)]
    _checked(sample, home, path, confine)  # first, so that no message tells which files exist outside
    for root in _roots(path, folder, split):
        if _holds_any(root, _with_suffixes(sample, root, confine) if are_ids else sample, confine):
            names = _with_suffixes(written, root, confine) if are_ids else written
            return root, _checked(names, root, path, confine)
    if are_ids:
        raise MalcomError(
            f"{path} lists no image files: there is none named {written[0][:200]} in its folder, or in "
            "train/ or images/ there. Each line should be a path and a label: cat/1.jpg 3"
        )
    raise MalcomError(
        f"The images that {path} lists were not found: there is no {home / written[0]}. "
        "Paths start from the list's folder."
    )


def _roots(path: Path, folder: Path, split: str) -> Iterator[Path]:
    home = path.parent
    above = Path(os.path.abspath(home)).parents  # noqa: PTH100 (it also folds ..)
    yield from (home, folder, home / path.stem, home / "images", home.absolute().parent)
    yield from (base / name for base in (home, folder, *above[:2]) for name in OPENOOD_FOLDERS)
    yield from above[1:2]
    # Kaggle has train_images/ for train.csv, and train/ for trainLabels.csv or labels.csv.
    named = split_of(split) or split_of(re.sub("labels?", "", path.stem, flags=re.IGNORECASE)) or "train"
    with suppress(OSError):
        for other in sorted(each for each in home.iterdir() if split_of(each.name) == named):
            yield from (other, other / other.name, other / "images")


def _holds_any(root: Path, names: list[str], confine: Path | None) -> bool:
    if confine and not root.resolve().is_relative_to(confine.resolve()):
        return False
    sample = filter(is_image_name, names[: 2 * ROOT_SAMPLE])
    return any(os.path.isfile(root / respell(name, root)) for name in sample)  # noqa: PTH113


def _with_suffixes(ids: list[str], root: Path, confine: Path | None) -> list[str]:
    """Each id with the suffix of the image file that has it for a name. One that has none stays."""

    @cache
    def suffixes(folder: str) -> dict[str, str]:
        with suppress(OSError, ValueError):
            check_inside(root / folder, confine)
            files = filter(is_image_name, sorted(os.listdir(root / folder), reverse=True))  # noqa: PTH208
            return dict(map(os.path.splitext, files))
        return {}

    paths = [name.replace("\\", "/") for name in ids]
    return [path + suffixes(os.path.dirname(path)).get(os.path.basename(path), "") for path in paths]  # noqa: PTH119, PTH120


def _checked(names: list[str], root: Path, path: Path, confine: Path | None) -> list[str]:
    """Return `names` as they are spelt in `root`. Refuse any that leads out of `confine`."""
    names = [respell(name, root) for name in names]
    for name in names if confine else ():
        check_inside(root / name, confine, f"{name} in {path}")
    return names
