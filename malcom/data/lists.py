"""Text lists of `path label`, as scripts, people and spreadsheets write them."""

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from malcom.data import limits
from malcom.data.folders import FileSet
from malcom.data.images import IMAGE_SUFFIXES, is_image_name
from malcom.data.labels import LABEL_WORDS, Labelling, labels_from_names
from malcom.data.locations import check_inside, respell
from malcom.data.splits import SPLIT_WORDS, UNNAMED, choose_split
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.text import read_text
from malcom.table import NO_LABEL

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
SEPARATORS = "\t;,|"
QUOTES = "\"'“”„‘’"
INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
NAMES_IMAGE = re.compile(rf"(?:{SUFFIX})(?=$|[\s{SEPARATORS}{QUOTES}])", re.IGNORECASE)
QUOTED = re.compile(rf"[{QUOTES}](.*?)[{QUOTES}](?=$|[\s{SEPARATORS}])")
PATH_HEADING = re.compile(r"(image|img|file|relative)?(s|path|file|name|filename|id)?")
NUMBER = re.compile(r"[-+−]?[0-9]+([.,][0-9]*)?([eE][-+][0-9]+)?")
NOT_A_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
SPLIT_HEADINGS = ("split", "subset", "partition")
MAX_PREAMBLE = 10
ROOT_SAMPLE = 50
# OpenOOD keeps its images in these, two folders above its lists.
OPENOOD_FOLDERS = ("images_classic", "images_largescale")
SEVERAL_LABELS = re.compile(r".+[|;].+|\[[^,]*,.*\]|-?\d+([\s,]+-?\d+){2,}|-?\d+,?\s+-?\d+")
TICKS = ("", "0", "1", "-1", "0.0", "1.0", "-1.0", "true", "false")


class UnclearLabel(MalcomError):
    """A line names its image clearly, but has several values that could be its label."""

    def __init__(self, message: str, entry: "ListedImage", multi_label: bool) -> None:
        super().__init__(message)
        self.entry, self.multi_label = entry, multi_label


class Columns(NamedTuple):
    """What a header says. `label` and `split` are places among the `headings`."""

    separator: str
    headings: list[str]
    label: int | None
    split: int | None


class ListedImage(NamedTuple):
    """One line's cells, as written."""

    name: str
    label: str
    split: str = ""
    multi_label: bool = False


def open_list(
    path: Path, folder: Path = Path(), confine: Path | None = None, split: str | None = None
) -> FileSet:
    """Open the images of `split` that the text file `path` lists. They must lie inside `confine`.

    Their paths start from the list's folder; failing that, from one of a few usual places such as `folder`.
    """
    entries: list[ListedImage] = []
    splits: dict[str, list[ListedImage]] = {}
    for entry in _entries(read_text(path, limits.MAX_LIST_BYTES), path, needs_labels=split != "all"):
        entries.append(entry)
        splits.setdefault(SPLIT_WORDS.get(entry.split.lower(), UNNAMED), []).append(entry)
        limits.check_file_count(len(entries), path)
    if not entries:
        raise MalcomError(f"{path} lists no image files. Each line should be a path and a label: cat/1.jpg 3")
    entries = entries if split == "all" else choose_split(splits, split, path)
    names, labels = [entry.name for entry in entries], [entry.label for entry in entries]
    root = _find_root(names, path, folder, confine)
    names = [respell(name, root) for name in names]
    for name in names if confine else ():
        check_inside(root / name, confine, f"{name} in {path}")
    multi_label = any(entry.multi_label for entry in entries) or _holds_several(set(labels))
    try:
        labelling = (None, None) if multi_label else _labelling(labels, path)
    except MalcomError:
        if split != "all":
            raise
        labelling = None, None
    images = FileSet(root, names, str(path), *labelling)
    images.multi_label = multi_label
    return images


def _holds_several(labels: set[str]) -> bool:
    """Whether a label is a list. `cat, dog` is one if both are labels too; `tench, Tinca tinca` is not."""
    return any(
        SEVERAL_LABELS.fullmatch(label)
        or (
            "," in label
            and not NUMBER.fullmatch(label)
            and {part.strip() for part in label.split(",")} <= labels
        )
        for label in labels
    )


def _entries(text: str, path: Path, needs_labels: bool) -> Iterator[ListedImage]:
    """Above the first image, lines are a header or a title."""
    if not NAMES_IMAGE.search(text):
        return
    columns, started = None, False
    preamble: list[str] = []
    for number, raw in enumerate(INVISIBLE.sub("", text).split("\n"), start=1):
        line = raw.strip()
        if not line.strip(SEPARATORS + QUOTES + " ") or _is_comment(line, path.parent):
            continue
        try:
            if NAMES_IMAGE.search(line):
                started = True
                yield _by_columns(raw, columns) if columns else ListedImage(*_by_suffix(line))
            elif line in preamble:  # Lists that were joined repeat their header.
                continue
            elif started or len(preamble) == MAX_PREAMBLE:
                raise MalcomError("it names no image file")
            else:
                preamble.append(line)
                if header := _header(raw):
                    columns = header
                elif not _is_plain_header(line):
                    message = f"{path}, line {number}, names no image file and is passed over: {line[:200]}"
                    warn(message)
        except (MalcomError, csv.Error) as error:
            if isinstance(error, UnclearLabel) and (error.multi_label or not needs_labels):
                yield error.entry._replace(multi_label=error.multi_label)
                continue
            raise MalcomError(f"{path}, line {number}: {error}. The line reads: {line[:200]}") from error


def _is_comment(line: str, folder: Path) -> bool:
    if not line.startswith("#"):
        return line.startswith(("```", "sep="))
    image = NAMES_IMAGE.search(line)
    return not (image and ".." not in line and os.path.isfile(folder / line[: image.end()]))  # noqa: PTH113


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.lower())


def _is_plain_header(line: str) -> bool:
    return bool(PATH_HEADING.fullmatch(_plain(_unquoted(line.split()[0]))))


def _header(line: str) -> Columns | None:
    separator = max(SEPARATORS, key=line.count)
    if separator not in line:
        return None
    headings = [_plain(cell) for cell in _cells(line, separator)]
    named = [place for place, heading in enumerate(headings) if heading]
    paths = [place for place in named if PATH_HEADING.fullmatch(headings[place])]
    labels = [headings.index(word) for word in map(_plain, LABEL_WORDS) if word in headings]
    if paths and "x" in headings:  # Then y is a coordinate.
        labels = [place for place in labels if headings[place] != "y"]
    split = next((headings.index(word) for word in SPLIT_HEADINGS if word in headings), None)
    two_words = len(named) == 2 and not re.search(r"[\d/\\]", line)  # a header in another language
    if not (paths or labels or two_words):
        return None
    return Columns(separator, headings, labels[0] if labels else None, split)


def _cells(line: str, separator: str) -> list[str]:
    return [_unquoted(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _by_columns(line: str, columns: Columns) -> ListedImage:
    cells = _cells(line, columns.separator)
    named = [place for place, heading in enumerate(columns.headings) if heading]
    images = [place for place, cell in enumerate(cells) if is_image_name(cell)]
    if any(cells[len(columns.headings) :]) or not images:
        if named == [0, 1] and 0 not in (columns.label, columns.split):
            name, value = _by_suffix(line.strip())  # a separator within a path that is not in quotes
            return ListedImage(name, "", value) if columns.split else ListedImage(name, value)
        raise MalcomError("its cells do not fit the header")
    label = columns.label
    filled: dict[int | None, str] = dict(enumerate(cells))
    if label is None:
        others = [place for place in named if not PATH_HEADING.fullmatch(columns.headings[place])]
        others = [place for place in others if place not in (images[0], columns.split)]
        if len(others) > 1:
            raise UnclearLabel(
                "which column holds the label is not clear; head it label",
                ListedImage(cells[images[0]], "", filled.get(columns.split, "")),
                multi_label=all(filled.get(place, "").lower() in TICKS for place in others),
            )
        label = others[0] if others else None
    return ListedImage(cells[images[0]], filled.get(label, ""), filled.get(columns.split, ""))


def _by_suffix(line: str) -> tuple[str, str]:
    """The path is in quotes, or ends with its image suffix; so it may hold spaces and separators."""
    line = line.lstrip(SEPARATORS + " ")
    quoted = QUOTED.match(line)
    if quoted and quoted.end() == len(line.rstrip(SEPARATORS)) and not is_image_name(quoted[1].strip()):
        line = quoted[1].replace('""', '"')  # A spreadsheet put the whole line in quotes.
        quoted = QUOTED.match(line)
    if quoted and is_image_name(quoted[1].strip()):
        name, rest = quoted[1].strip().replace('""', '"'), line[quoted.end() :]
    else:
        ends = [image.end() for image in NAMES_IMAGE.finditer(line)]
        if not ends:
            raise MalcomError("it names no image file")
        remark = line.find(" # ", ends[0])
        end = max(end for end in ends if remark < 0 or end <= remark)
        name, rest = line[:end], line[end:]
    rest = rest.lstrip(" \xa0")
    separator = rest[0] if rest and rest[0] in SEPARATORS else None
    rest = rest.strip(SEPARATORS + " \xa0")
    if (quoted := QUOTED.match(rest)) and re.fullmatch(r"(\s+#.*)?", rest[quoted.end() :]):
        return name, quoted[1].strip()
    label = re.split(r"(?:^|\s)#\s|\s#", rest, maxsplit=1)[0].strip() if "#" in rest else rest
    if (separator and separator in label) or re.fullmatch(r"[-\d.]+(\s+[-\d.]+)+", label):
        values = [
            value.strip().lower()
            for value in label.split(separator if separator and separator in label else None)
        ]
        alike = len({bool(NUMBER.fullmatch(value)) for value in values if value}) == 1
        raise UnclearLabel(
            "there is more than one value after the path; add a header that names the label column",
            ListedImage(name, ""),
            multi_label=alike and not any(value in SPLIT_WORDS for value in values),
        )
    return name, label


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] in QUOTES and cell[-1] in QUOTES else cell


def _labelling(labels: list[str], path: Path) -> Labelling:
    distinct = set(labels)
    numbers = {label: _number(label, path) for label in distinct if NUMBER.fullmatch(label)}
    names = sorted(label for label in distinct - set(numbers) if label.lower() not in NOT_A_NUMBER)
    if not names:
        return np.array([numbers.get(label, NO_LABEL) for label in labels], np.int64), None
    if max(numbers.values(), default=NO_LABEL) >= 0:
        message = f"The labels of {path} mix numbers and names, such as {names[0]!r}. All are taken as names."
        warn(message)
    return labels_from_names(
        [None if numbers.get(label, 0) < 0 else " ".join(label.split()) for label in labels]
    )


def _number(label: str, path: Path) -> int:
    value = float(label.replace("−", "-").replace(",", "."))
    # 1,000 is a thousand to some and one to others.
    if not value.is_integer() or abs(value) > 2**53 or re.fullmatch(r"[1-9]\d{0,2},\d{3}", label):
        raise MalcomError(f"{path} has the label {label}. A label is a plain whole number or a name.")
    return int(value)


def _find_root(names: list[str], path: Path, folder: Path, confine: Path | None) -> Path:
    home = path.parent
    sample = names[:: max(1, len(names) // ROOT_SAMPLE)]
    for name in sample:  # first, so that the answer does not tell what exists outside
        check_inside(home / respell(name, home), confine, f"{name} in {path}")
    above = Path(os.path.abspath(home)).parents  # noqa: PTH100 (it also folds ..)
    roots = [home, folder, home / path.stem, home / "images", home.absolute().parent]
    roots += [base / name for base in (home, folder, *above[:2]) for name in OPENOOD_FOLDERS]
    for root in (*roots, *above[1:2]):
        if confine and not root.resolve().is_relative_to(confine.resolve()):
            continue
        if any(os.path.isfile(root / respell(name, root)) for name in sample):  # noqa: PTH113
            return root
    raise MalcomError(
        f"The images that {path} lists were not found: there is no {home / names[0]}. "
        "Paths start from the list's folder."
    )
