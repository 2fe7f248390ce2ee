"""A confusion matrix that stays small, and the images in each of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from malcom.table import NO_LABEL, FeatureTable

OTHERS = "(others)"
MAX_CLASSES = 12
MORE_GUESSES = 4
"""How many predicted classes get a column without having a row."""


@dataclass(frozen=True)
class Confusion:
    """True classes as rows and predicted ones as columns. The rest share a last row or column."""

    rows: list[str]
    columns: list[str]
    cells: np.ndarray
    """(N, 2): the row and column of each image of the table."""
    is_wrong: np.ndarray
    """(N,): whether the network knows the image's class and predicts another."""
    is_right: np.ndarray

    def count(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return how many images lie in each cell, (rows, columns): of all, or of those `among`."""
        counts = np.zeros((len(self.rows), len(self.columns)), int)
        np.add.at(counts, tuple(self.cells[among].T), 1)
        return counts

    @property
    def worst_cell(self) -> tuple[int, int]:
        """The cell with the most mistakes between two named classes; else with any, or the most images."""
        wrong = self.count(self.is_wrong)
        named = wrong * np.outer(*(np.not_equal(names, OTHERS) for names in (self.rows, self.columns)))
        counts = next(each for each in (named, wrong, self.count()) if each.any())
        return divmod(int(counts.argmax()), len(self.columns))

    def view(self, selected: tuple[int, ...]) -> dict[str, Any]:
        """Return what matrix.js draws. A cell's id there is "row-column"."""
        counts = {
            "counts": self.count(),
            "right": self.count(self.is_right),
            "wrong": self.count(self.is_wrong),
        }
        names = {"rows": self.rows, "columns": self.columns, "selected": "{}-{}".format(*selected)}
        return names | {name: each.tolist() for name, each in counts.items()}

    def members(self, cell: tuple[int, int]) -> np.ndarray:
        """Return the table's rows that lie in `cell`, mistakes first."""
        rows = np.flatnonzero((self.cells == cell).all(axis=1))
        return rows[np.argsort(~self.is_wrong[rows], kind="stable")]


def confusion(
    table: FeatureTable, classes: Sequence[str], truth: np.ndarray, names: Sequence[str]
) -> Confusion:
    """Cross a table's true classes with its predictions. Of many classes, the most mistaken are kept.

    Args:
        table: the images' features.
        classes: a name for each prediction.
        truth: (N,) each row's class among `names`, or -1. The network need not know these classes.
        names: the true classes' names.
    """
    guesses, is_known = table.predictions, table.labels != NO_LABEL
    is_right = is_known & (guesses == table.labels)
    by_mistakes = _commonest(truth[~is_right]) + _commonest(truth)
    rows = sorted([each for each in dict.fromkeys(by_mistakes) if each != NO_LABEL][:MAX_CLASSES])
    own = [int(label) for row in rows for label in np.unique(table.labels[(truth == row) & is_known])]
    others = [each for each in _commonest(guesses[~is_right]) if each not in own]
    columns = list(dict.fromkeys(own)) + others[: MORE_GUESSES if own else MAX_CLASSES]
    rest = OTHERS if (truth[~np.isin(truth, rows)] != NO_LABEL).any() else "(no label)"
    row_of, row_names = _places(truth, rows, names, rest)
    column_of, column_names = _places(guesses, columns, classes, OTHERS)
    cells = np.stack([row_of, column_of], 1)
    return Confusion(row_names, column_names, cells, is_known & ~is_right, is_right)


def _commonest(labels: np.ndarray) -> list[int]:
    values, counts = np.unique(labels, return_counts=True)
    return values[np.argsort(-counts, kind="stable")].tolist()


def _places(
    labels: np.ndarray, kept: list[int], names: Sequence[str], rest: str
) -> tuple[np.ndarray, list[str]]:
    place_of = {label: place for place, label in enumerate(kept)}
    places = np.array([place_of.get(label, len(kept)) for label in labels.tolist()])
    return places, [names[label] for label in kept] + [rest] * bool((places == len(kept)).any())
