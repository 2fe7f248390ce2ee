"""A CSV of scores from the visitor's own detector.

With the columns `set` and `index`, its rows are matched to the pair's images and compared image by image.
With only a column that tells in from out, it is compared unpaired.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from malcom.analysis.comparison import Contender
from malcom.pairs import Pair
from malcom.support.errors import MalcomError
from malcom.support.spreadsheet import (
    MAX_TITLE_ROWS,
    Sheet,
    column_key,
    is_number,
    parse_sheet,
    read_numbers,
    whole_numbers,
)
from malcom.support.text import decode_text

MAX_MEGABYTES = 50
MAX_ROWS = 500_000
MAX_COLUMNS = 200
ANY_OOD_SET = ""
"""The set of a row that says only that its image is OOD."""

TRUE_MEANS_OOD = ("ood", "is_ood", "out", "is_out", "outlier", "is_outlier", "anomaly", "is_anomaly")
TRUE_MEANS_IN = ("in_distribution", "is_in_distribution", "in", "is_in", "is_id", "inlier", "normal")
NEUTRAL_COLUMNS = ("dataset", "split", "in_out", "flag", "group", "truth", "y_true", "target", "label")
SIDE_COLUMNS = ("set", *TRUE_MEANS_OOD, *TRUE_MEANS_IN, *NEUTRAL_COLUMNS)
NOT_SCORES = (*SIDE_COLUMNS, "index", "id", "image", "prediction", "provenance")
HEADER = (
    "a column of scores and either 'set' and 'index', as in the template, or 'ood', holding 1 for OOD images "
    "and 0 for the others"
)

IN_WORDS = ("in", "id", "ind", "in_distribution", "in_dist", "inlier", "normal")
OUT_WORDS = ("out", "ood", "out_of_distribution", "outlier", "anomaly")
TRUTH_VALUES = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "falsch", "faux", "falso"), False),
}


@dataclass(frozen=True, eq=False)
class OutsideScores:
    """One column of the file, without its empty cells."""

    name: str
    scores: dict[str, np.ndarray]
    """By set: "test", an OOD set's name, or ANY_OOD_SET."""
    indices: dict[str, np.ndarray] | None
    """The image index of each score, in ascending order; None if the file does not say."""
    empty_cells: int

    def against(self, pair: Pair, ood: str) -> Contender | None:
        """Return the scores as a contender on `pair`'s set `ood`, or None if it has none.

        It is paired if it covers all of the pair's images.
        """
        if ood not in self.scores:
            return None
        sides, paired = [self.scores["test"], self.scores[ood]], False
        if self.indices is not None:
            ours = [(self.indices[name], pair.features(name).indices) for name in ("test", ood)]
            if paired := all(np.isin(wanted, given).all() for given, wanted in ours):
                rows = [np.searchsorted(given, wanted) for given, wanted in ours]
                sides = [side[at] for side, at in zip(sides, rows, strict=True)]
        return Contender(self.name, sides[0], sides[1], paired)


@dataclass(frozen=True, eq=False)
class ScoreFile:
    """A parsed CSV of scores, with each row's set and, if the file says, its image's index."""

    origin: str
    columns: list[str]
    """Those that hold numbers. Each is read when asked for, so a fault in one spoils no other."""
    sheet: Sheet
    sets: np.ndarray
    indices: np.ndarray | None

    def read(self, column: str) -> OutsideScores:
        """Return the scores in `column`, by set. It must have both test and OOD scores."""
        cells = self.sheet.column(column)
        filled = np.flatnonzero([bool(text) for _, text in cells])
        values = read_numbers([cells[row] for row in filled], self.origin, column, self.sheet.delimiter)
        if self.indices is not None:
            order = np.argsort(self.indices[filled], kind="stable")
            filled, values = filled[order], values[order]
        sets = self.sets[filled]
        members = {name: sets == name for name in dict.fromkeys(sets.tolist())}
        if "test" not in members or set(members) <= {"train", "calibration", "test"}:
            lacking = "OOD" if "test" in members else "in-distribution test"
            raise MalcomError(f"{self.origin} has no score under {column!r} for any {lacking} image.")
        indices = None
        if self.indices is not None:
            indices = {name: self.indices[filled[rows]] for name, rows in members.items()}
        empty = int(np.isin(self.sets, list(members)).sum()) - len(filled)
        return OutsideScores(column, {name: values[rows] for name, rows in members.items()}, indices, empty)


def read_score_file(content: bytes, origin: str, pair: Pair) -> ScoreFile:
    """Parse the CSV `content`, and match its rows to `pair`'s sets. Errors call the file `origin`."""
    if len(content) > MAX_MEGABYTES << 20:
        raise MalcomError(f"{origin} is larger than the limit of {MAX_MEGABYTES} MB for a file of scores.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise MalcomError(f"{origin} is a workbook or an archive, not text. Save the sheet as CSV.")
    text = decode_text(content, origin)
    if text.count("\n") > MAX_ROWS + MAX_TITLE_ROWS:
        raise MalcomError(f"{origin} has more than the limit of {MAX_ROWS:,} rows.")

    def is_header(cells: list[str]) -> bool:
        if len(cells) > MAX_COLUMNS:
            raise MalcomError(f"{origin} has more than the limit of {MAX_COLUMNS} columns.")
        has_side = not set(cells).isdisjoint(SIDE_COLUMNS)
        return has_side and sum(map(bool, cells)) > 1 and not any(map(is_number, cells))

    known_columns = {name: name for name in (*SIDE_COLUMNS, "index", "image")}
    sheet = parse_sheet(text, origin, is_header, known_columns, HEADER)
    side_column = next(name for name in SIDE_COLUMNS if name in sheet.header)
    if not sheet.rows:
        raise MalcomError(f"{origin} has no rows under its header.")
    if side_column == "ood" and {"path", "p_value"} <= set(sheet.header):
        raise MalcomError(
            f"In {origin}, 'ood' is a detector's own verdict, as `malcom score` writes it. Add a column "
            "'set' that says which images truly are 'in' and 'out'."
        )
    sets = _read_each(sheet, side_column, origin, _set_reader(side_column, pair))
    indices = None
    if "index" in sheet.header and ANY_OOD_SET not in sets:
        indices = np.array(_read_each(sheet, "index", origin, _read_index))
        _check_images(sheet, sets, indices.tolist(), origin, pair)
    candidates = [name for name in sheet.header if _may_hold_scores(name)]
    columns = [name for name in candidates if _holds_numbers(sheet, name)]
    if not columns:
        if empty := [name for name in candidates if not any(text for _, text in sheet.column(name))]:
            raise MalcomError(
                f"In {origin}, the column {empty[0]!r} is empty. Fill in a score for each image."
            )
        raise MalcomError(f"{origin} has no column of scores. Add one, under your detector's name.")
    return ScoreFile(origin, columns, sheet, np.array(sets, dtype=object), indices)


def _set_reader(column: str, pair: Pair) -> Callable[[str], str]:
    names = ["test", *pair.ood_sets, "train", "calibration"]
    known = dict.fromkeys(IN_WORDS, "test") | dict.fromkeys(OUT_WORDS, ANY_OOD_SET)
    known |= {_set_key(name): name for name in names}
    if column in TRUE_MEANS_OOD + TRUE_MEANS_IN:
        means_ood = column in TRUE_MEANS_OOD
        known |= {word: ANY_OOD_SET if truth == means_ood else "test" for word, truth in TRUTH_VALUES.items()}

    def read(text: str) -> str:
        if text in names:
            return text
        if (key := _set_key(text)) in known:
            return known[key]
        if key in TRUTH_VALUES:
            raise MalcomError(
                "could mean in or out. Name the column 'ood' if 1 means OOD, or 'in_distribution' if not."
            )
        raise MalcomError(f"is neither 'in' nor 'out', nor a set of {pair.name}: {', '.join(names[:-2])}.")

    return read


def _set_key(name: str) -> str:
    return column_key(unicodedata.normalize("NFKC", name).removeprefix("'"))


def _read_index(text: str) -> int:
    if len(whole := whole_numbers(text)) != 1 or whole[0] < 0:
        raise MalcomError("is not a plain whole number, counted from 0.")
    return whole[0]


def _read_each(sheet: Sheet, column: str, origin: str, read: Callable[[str], object]) -> list:
    cells, values = sheet.column(column), {}
    for line, text in cells:
        if text not in values:
            try:
                values[text] = read(text)
            except MalcomError as error:
                raise MalcomError(f"{origin}, line {line}: {text[:40]!r} under {column!r} {error}") from None
    return [values[text] for _, text in cells]


def _check_images(sheet: Sheet, sets: list[str], indices: list[int], origin: str, pair: Pair) -> None:
    """Rows numbered for other images would be paired with the wrong ones."""
    images = {name: pair.images(name) for name in set(sets)}
    named = sheet.header.index("image") if "image" in sheet.header else None
    seen: dict[tuple[str, int], int] = {}
    for (line, cells), name, index in zip(sheet.rows, sets, indices, strict=True):
        if index >= len(images[name]):
            raise MalcomError(
                f"{origin}, line {line}: {name} has no image {index}; here they run from 0 to "
                f"{len(images[name]) - 1}. Start from the template, or drop the 'index' column to compare "
                "unpaired."
            )
        if (first := seen.setdefault((name, index), line)) != line:
            raise MalcomError(f"{origin}, line {line}, repeats image {index} of {name}, from line {first}.")
        if named is not None and cells[named]:
            ours = images[name].name(index)
            if _comparable(cells[named]) != _comparable(ours):
                raise MalcomError(
                    f"{origin}, line {line}: image {index} of {name} is {ours!r} here, not "
                    f"{cells[named][:80]!r}. Start from this pair's template, or drop the 'image' column if "
                    "the rows do match."
                )


def _comparable(name: str) -> str:
    """The letters and digits of a name, which no encoding or spreadsheet alters."""
    return re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", name).lower())


def _may_hold_scores(column: str) -> bool:
    return bool(column) and column_key(column) not in NOT_SCORES and not column.startswith("Unnamed: ")


def _holds_numbers(sheet: Sheet, column: str) -> bool:
    at = sheet.header.index(column)
    return any(map(is_number, islice((cells[at] for _, cells in sheet.rows if cells[at]), 50)))
