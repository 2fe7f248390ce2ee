"""A classifier for the user's own classes: kernel ridge regression on an image's nearest neighbours.

    score(x) = −log max over classes c of  k(x)ᵀ (K + 0.1·I)⁻¹ y(c)

Among the 64 fitting images nearest to x, K holds their similarities to one another, k(x) those to x,
and y(c) is 1 for those of class c. A similarity is exp(−d² / s): d is the distance between embeddings at
unit length, and s the mean d² from a fitting image to the nearest one that is no near copy of it.

The best class gets about 1 amid its own images, less between classes, and 0 far from all. So it sees what
a linear probe sees and what a distance sees, and needs no training. Local learning is from Bottou and
Vapnik 1992.
"""

from typing import Self

import numpy as np

from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation, explain_parts
from malcom.scorers.knn import bank_rows, nearest_rows
from malcom.scorers.own_classes import groups_of, own_classes
from malcom.scorers.pooling import unit_length
from malcom.table import FeatureTable

WIDTH_SAMPLE = 1000
SAME_DIRECTION = 1e-8
"""A smaller d² is that between two copies of an image."""
LEAST_SUPPORT = 1e-3
"""A regression can give less than 0. The best class counts at least this share of the largest similarity."""
BLOCK_VALUES = 1 << 18
TERMS = ("Distance to the nearest image", "Disagreement among the neighbours")


class KernelProbeScorer(Scorer):
    """Flags the images that lie between the user's classes, or far from them all.

    Args:
        k: how many neighbours each image's regression takes.
        ridge: what is added to the diagonal of their similarities.
    """

    name = "kernel-probe"
    title = "Kernel probe"
    source = "this project"
    summary = "a poor fit to each of your classes"
    needs = ("embedding",)

    bank_: np.ndarray
    """(N, E) float32: the fitting images' embeddings at unit length; at most 50,000 of them."""
    classes_: np.ndarray
    """(N,): its class."""
    width_: float
    """s."""

    def __init__(self, k: int = 64, ridge: float = 0.1):
        self.k, self.ridge = k, ridge

    def fit(self, table: FeatureTable) -> Self:
        kept = bank_rows(classes := own_classes(table))
        self.bank_ = np.concatenate([_directions(chunk) for chunk in table.chunks(kept)])
        self.classes_ = classes[kept]
        self.width_ = self._width(groups_of(table)[kept])
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return self.measures(table)["shares"].sum(axis=1)

    def explain(self, row: FeatureTable) -> Explanation:
        return explain_parts(dict(zip(TERMS, self.measures(row)["shares"][0].tolist(), strict=True)))

    def measures(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Return "shares" (N, 2): d² / s to the nearest image, and the rest, which may be negative."""
        queries = _directions(table)
        rows, shares = nearest_rows(self.bank_, queries, self._count()), np.empty((len(table), len(TERMS)))
        step = max(1, BLOCK_VALUES // (self.k * max(self.k, queries.shape[1])))
        for start in range(0, len(table), step):
            block = slice(start, start + step)
            shares[block] = self._regress(queries[block], rows[block])
        return {"shares": shares}

    def _width(self, groups: np.ndarray) -> float:
        """Return s, for a bank whose near copies share their number in `groups` (N,)."""
        sample = np.random.default_rng(0).permutation(len(groups))[:WIDTH_SAMPLE]
        nearest = nearest_rows(self.bank_, self.bank_[sample], self._count(), (groups, groups[sample]))
        gaps = []
        for row, rows in zip(sample, nearest, strict=True):
            others = self.bank_[rows[groups[rows] != groups[row]]]
            squares = np.square(others - self.bank_[row]).sum(axis=1, dtype=np.float64)
            gaps += np.sort(squares[squares > SAME_DIRECTION])[:1].tolist()
        return float(np.mean(gaps)) if gaps else 1.0

    def _count(self) -> int:
        return min(self.k, len(self.bank_))

    def _regress(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the shares (n, 2) of `queries` (n, E), whose neighbours are `rows` (n, k) of the bank."""
        offsets = np.subtract(self.bank_[rows], queries[:, None], dtype=np.float64)
        products = offsets @ offsets.transpose(0, 2, 1) / self.width_
        to_query = np.diagonal(products, axis1=1, axis2=2)
        similarities = np.exp(2 * products - to_query[:, :, None] - to_query[:, None, :])
        similarities += self.ridge * np.eye(rows.shape[1])
        # The largest similarity to the query is taken out, or far images would all round to 0.
        least = to_query.min(axis=1)
        weights = np.linalg.solve(similarities, np.exp(least[:, None] - to_query)[..., None])
        classes = self.classes_[rows]
        support = (classes[:, :, None] == classes[:, None, :]) @ weights
        return np.column_stack([least, -np.log(np.maximum(support.max(axis=(1, 2)), LEAST_SUPPORT))])


def _directions(table: FeatureTable) -> np.ndarray:
    return unit_length(table.embedding.astype(np.float64)).astype(np.float32)
