"""Deep nearest neighbours (Sun et al. 2022).

    score(x) = the distance from z(x) to the 20th nearest z among the fitting images

z is the last tapped layer's GAP, scaled to unit length. On a transformer or a network without a head it
is the embedding, scaled likewise. Beyond 50,000 fitting images a sample stands for them, which bounds
the time of a search.
"""

from numbers import Integral
from typing import Self

import numpy as np
import torch

from malcom.scorers.base import Scorer
from malcom.scorers.own_classes import own_classes
from malcom.scorers.pooling import last_features, unit_length
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail
from malcom.table import FeatureTable, draw_order

BLOCK_VALUES = 1 << 22
MAX_BANK = 50_000


class KnnScorer(Scorer):
    """Flags the images that have few close neighbours among the fitting images.

    Args:
        k: which neighbour's distance is the score.
    """

    name = "knn"
    title = "k-NN"
    source = "Sun et al. 2022"
    summary = "distance to the nearest fitting images"
    needs = ("gap", "embedding")

    bank_: np.ndarray
    """(N, channels) float32: z of each fitting image."""
    neighbour_: int
    on_embedding_ = False
    rows_: np.ndarray | None = None
    """The fitting rows in the bank, if those are a sample."""
    is_bounded = True

    def __init__(self, k: int = 20):
        self.k = k

    def fit(self, table: FeatureTable) -> Self:
        if not isinstance(self.k, Integral) or self.k < 1:
            raise MalcomError(f"k must be a whole number, 1 or more, not {self.k!r}.")
        self.on_embedding_ = last_features(table).kinds == ("embedding",)
        self.__dict__.pop("rows_", None)  # of an earlier fit
        if self.is_bounded and len(table) > MAX_BANK:
            self.rows_ = bank_rows(own_classes(table))
            self.note(
                Detail(f"knn searches a sample of {MAX_BANK:,} fitting images; knn-exact searches all.")
            )
        self.bank_ = np.concatenate([self.directions(chunk) for chunk in table.chunks(self.rows_)])
        self.neighbour_ = min(self.k, len(table))
        if len(table) < self.k:
            text = f"knn needs at least {self.k} fitting images; with {len(table)}, it takes the farthest."
            self.note(Detail(text))
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        queries = self.directions(table)
        neighbours = self.bank_[nearest_rows(self.bank_, queries, self.neighbour_)[:, -1]]
        # Taken anew from the difference: the search's float32 products blur small distances.
        return np.linalg.norm(queries.astype(np.float64) - neighbours, axis=1)

    def measures(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Return "distances": to the nearest fitting image, the second nearest, and so on to the k-th."""
        return {"distances": self.neighbours(table, self.neighbour_)[1]}

    def neighbours(self, table: FeatureTable, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the `count` fitting rows nearest to each row of `table`, and their distances: (N, count)."""
        queries = self.directions(table)
        rows = nearest_rows(self.bank_, queries, min(count, len(self.bank_)))
        distances = np.linalg.norm(queries[:, None].astype(np.float64) - self.bank_[rows], axis=2)
        return rows if self.rows_ is None else self.rows_[rows], distances

    def directions(self, table: FeatureTable) -> np.ndarray:
        """Return z for each row of `table`, (N, channels) float32."""
        values = table.embedding if self.on_embedding_ else table.gap[:, table.columns(table.layers[-1].name)]
        return unit_length(values.astype(np.float64)).astype(np.float32)


class ExactKnnScorer(KnnScorer):
    """The same among all the fitting images, however many they are."""

    name = "knn-exact"
    title = "k-NN, exact"
    is_bounded = False


def bank_rows(classes: np.ndarray) -> np.ndarray:
    """Return up to `MAX_BANK` sorted rows. The `classes` (N,) take turns, so small ones stay whole."""
    order = draw_order(len(classes), 0)
    order = order[np.argsort(classes[order], kind="stable")]
    turns = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return np.sort(order[np.argsort(turns, kind="stable")[:MAX_BANK]])


@torch.autocast("cpu", enabled=False)  # a caller's half precision would find other neighbours
def nearest_rows(
    bank: np.ndarray, queries: np.ndarray, count: int, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """Return the `count` rows of `bank` (M, d) nearest to each of `queries` (N, d), nearest first.

    Given the `groups` of both, (M,) and (N,), the rows of a query's own group come last.
    """
    points = torch.from_numpy(bank)
    offsets = torch.from_numpy(-0.5 * np.einsum("nd,nd->n", bank, bank))
    step = max(1, BLOCK_VALUES // len(bank))
    # Made once: small results kept between large passing blocks would fragment the heap.
    closeness = points.new_empty(min(step, len(queries)), len(bank))
    rows = np.empty((len(queries), count), np.int64)
    for start in range(0, len(queries), step):
        block = torch.from_numpy(queries[start : start + step])
        found = torch.addmm(offsets, block, points.T, out=closeness[: len(block)])
        if groups:
            found[torch.from_numpy(groups[1][start : start + step, None] == groups[0])] = -torch.inf
        rows[start : start + step] = found.topk(count).indices.numpy()
    return rows
