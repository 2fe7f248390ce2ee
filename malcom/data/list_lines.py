"""Read the lines of a list of `path label`, as scripts, people and spreadsheets write them."""

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from malcom.data.folder_names import ANSWERS, says_faulty, says_good
from malcom.data.images import IMAGE_SUFFIXES, is_image_name
from malcom.data.labels import LABEL_WORDS
from malcom.data.splits import SPLIT_WORDS
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.text import undefused

SEPARATORS = "\t;,|"
QUOTES = "\"'“”„‘’"
INVISIBLE = re.compile("[\ufeff\u200b\x1a]")
SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
NAMES_IMAGE = re.compile(rf"(?:{SUFFIX})(?=$|[\s{SEPARATORS}{QUOTES}])", re.IGNORECASE)
MASK_FILE = re.compile(
    rf"[^\s{SEPARATORS}{QUOTES}\[].*?(?:{SUFFIX})(?=$|[\s{SEPARATORS}{QUOTES}])", re.IGNORECASE
)
ID_LINE = re.compile(rf"([^\s{SEPARATORS}]+)(?:[\s{SEPARATORS}]+([^\s{SEPARATORS}]*))?")
NOTHING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
QUOTED = re.compile(rf"[{QUOTES}](.*?)[{QUOTES}](?=$|[\s{SEPARATORS}])")
PATH_HEADING = re.compile(r"(image|img|file|relative)?(s|path|file|name|filename|id)?")
ID_HEADING = re.compile(r"(image|img|file|photo)?(s|path|file|name|filename|id|idcode)?")
MASK_HEADING = re.compile(r"(masks?|gt|groundtruth|segmentation|annotation)(path|file|name|filename)?s?\d*")
NUMBER = re.compile(r"[-+−]?[0-9]+([.,][0-9]*)?([eE][-+][0-9]+)?")
SPLIT_HEADINGS = ("split", "subset", "partition")
STATUS_HEADING = re.compile(r"(qc|qa|inspection)?(status|result|verdict|quality|condition)|qc|okng|passfail")
NUMBERED = re.compile(rf"\[\d+\](?=$|[{SEPARATORS}{QUOTES}])")
"""The end of the name of an array's image or a file's page."""
MAX_PREAMBLE = 10
TICKS = ("", "0", "1", "-1", "0.0", "1.0", "-1.0", "true", "false")


class Columns(NamedTuple):
    """What a header says. `label`, `split`, `masks` and `status` are places among the `headings`."""

    separator: str
    headings: list[str]
    label: int | None
    split: int | None
    masks: list[int]
    flags: dict[int, bool]
    """For each column with a heading like `is_ok` or `defective`, whether a yes in it means good."""
    status: int | None


class ListedImage(NamedTuple):
    """One line's cells, as written."""

    name: str
    label: str = ""
    split: str = ""
    multi_label: bool = False
    masks: tuple[str, ...] = ()
    status: str = ""
    unclear: str = ""
    """If the line has several values that could be its label, a message that says so."""


def read_lines(text: str, path: Path, needs_labels: bool) -> Iterator[ListedImage]:
    """The images that `text`, from the file `path`, lists. Above the first, lines are a header or a title."""
    by_id = not NAMES_IMAGE.search(text)
    first_lines = text.split("\n", MAX_PREAMBLE)[:MAX_PREAMBLE]
    is_bare = by_id and not any(_header(line, by_id) for line in first_lines)
    columns, started = None, False
    preamble: list[str] = []
    for number, raw in enumerate(INVISIBLE.sub("", text).split("\n"), start=1):
        line = raw.strip()
        if not line.strip(SEPARATORS + QUOTES + " ") or _is_comment(line, path.parent):
            continue
        try:
            if NAMES_IMAGE.search(line):
                entry = _by_columns(raw, columns) if columns else _by_suffix(line)
            elif columns and line not in preamble and (by_id or NUMBERED.search(line)):
                entry = _by_columns(raw, columns, by_id=True)
            elif is_bare and not _is_plain_header(line) and (bare := ID_LINE.fullmatch(line)):
                entry = ListedImage(_unquoted(bare[1]), _unquoted(bare[2] or ""))
            elif line in preamble:  # Lists that were joined repeat their header.
                continue
            elif started or len(preamble) == MAX_PREAMBLE:
                raise MalcomError("it names no image file")
            else:
                preamble.append(line)
                if header := _header(raw, by_id):
                    columns = header
                elif not _is_plain_header(line):
                    warn(f"{path}, line {number}, names no image file and is passed over: {line[:200]}")
                continue
            if entry.unclear and needs_labels and not entry.multi_label:
                raise MalcomError(entry.unclear)
        except (MalcomError, csv.Error) as error:
            raise MalcomError(f"{path}, line {number}: {error}. The line reads: {line[:200]}") from error
        started = True
        if entry.name:
            yield entry


def written_path(path: str) -> str:
    """Return `path` in a form that neither a spreadsheet nor `read_lines` takes for anything else."""
    return path if path[:1].isalnum() or path.startswith(("/", "./", "../", "\\")) else f"./{path}"


def _is_comment(line: str, folder: Path) -> bool:
    if not line.startswith("#"):
        return line.startswith(("```", "sep="))
    image = NAMES_IMAGE.search(line)
    return not (image and ".." not in line and os.path.isfile(folder / line[: image.end()]))  # noqa: PTH113


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.lower())


def _is_plain_header(line: str) -> bool:
    return bool(PATH_HEADING.fullmatch(_plain(_unquoted(line.split()[0]))))


def _header(line: str, by_id: bool) -> Columns | None:
    separator = max(SEPARATORS, key=line.count)
    if separator not in line:
        return None
    headings = [_plain(cell) for cell in _cells(line, separator)]
    named = [place for place, heading in enumerate(headings) if heading]
    paths = [place for place in named if (ID_HEADING if by_id else PATH_HEADING).fullmatch(headings[place])]
    labels = [headings.index(word) for word in map(_plain, LABEL_WORDS) if word in headings]
    if paths and "x" in headings:  # Then y is a coordinate.
        labels = [place for place in labels if headings[place] != "y"]
    split = next((headings.index(word) for word in SPLIT_HEADINGS if word in headings), None)
    two_words = len(named) == 2 and not re.search(r"[\d/\\]", line)  # a header in another language
    if not (paths or labels or (two_words and not by_id)):
        return None
    masks = [place for place in named if MASK_HEADING.fullmatch(headings[place])]
    asked = {place: re.sub("^(is|has)|(flag|label)$", "", headings[place]) for place in named}
    flags = {
        place: says_good(word, two_words)
        for place, word in asked.items()
        if says_good(word, two_words) or says_faulty(word, two_words)
    }
    status = next((place for place in named if STATUS_HEADING.fullmatch(headings[place])), None)
    return Columns(separator, headings, labels[0] if labels else None, split, masks, flags, status)


def _cells(line: str, separator: str) -> list[str]:
    return [_unquoted(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _by_columns(line: str, columns: Columns, by_id: bool = False) -> ListedImage:
    cells = _cells(line, columns.separator)
    named = [place for place, heading in enumerate(columns.headings) if heading]
    # Beside a column of numbers or words, "mask" heads a label.
    masks = [place for place in columns.masks if place >= len(cells) or _names_masks(cells[place])]
    images = [place for place, cell in enumerate(cells) if is_image_name(cell) and place not in masks]
    if by_id:
        free = [
            place for place in named if place not in (columns.label, columns.split) and place < len(cells)
        ]
        images = [place for place in free if ID_HEADING.fullmatch(columns.headings[place])] or free[:1]
    if any(cells[len(columns.headings) :]) or not images:
        if named == [0, 1] and 0 not in (columns.label, columns.split):
            entry = _by_suffix(line.strip())  # a separator within a path that is not in quotes
            return entry._replace(label="", split=entry.label) if columns.split else entry
        raise MalcomError("its cells do not fit the header")
    label = columns.label
    filled: dict[int | None, str] = dict(enumerate(cells))
    status = _status(filled, columns)
    entry = ListedImage(cells[images[0]], split=filled.get(columns.split, ""), status=status)
    if label is None:
        others = [place for place in named if not PATH_HEADING.fullmatch(columns.headings[place])]
        others = [place for place in others if place not in (images[0], columns.split, *masks)]
        if len(others) > 1:
            return entry._replace(
                unclear="which column holds the label is not clear; head it label",
                multi_label=all(filled.get(place, "").lower() in TICKS for place in others),
            )
        label = others[0] if others else None
    files = [_unquoted(name) for place in masks for name in MASK_FILE.findall(filled.get(place, ""))]
    return entry._replace(label=undefused(filled.get(label, "")), masks=tuple(files))


def _status(cells: dict[int | None, str], columns: Columns) -> str:
    """The status that a line's yes/no columns give, or else its cell under a heading like `status`."""
    answers = ((ANSWERS.get(cells.get(place, "").lower()), good) for place, good in columns.flags.items())
    if said := [answer == good for answer, good in answers if answer is not None]:
        return "good" if all(said) else "defective"
    return cells.get(columns.status, "")


def _names_masks(cell: str) -> bool:
    return cell.lower() in NOTHING or bool(MASK_FILE.search(cell))


def _by_suffix(line: str) -> ListedImage:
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
        return ListedImage(name, quoted[1].strip())
    label = re.split(r"(?:^|\s)#\s|\s#", rest, maxsplit=1)[0].strip() if "#" in rest else rest
    separator = separator if separator and separator in label else None
    if not separator and not re.fullmatch(r"[-\d.]+(\s+[-\d.]+)+", label):
        return ListedImage(name, label)
    values = [value.strip().lower() for value in label.split(separator)]
    alike = len({bool(NUMBER.fullmatch(value)) for value in values if value}) == 1
    return ListedImage(
        name,
        unclear="there is more than one value after the path; add a header that names the label column",
        multi_label=alike and not any(value in SPLIT_WORDS for value in values),
    )


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] in QUOTES and cell[-1] in QUOTES else cell
