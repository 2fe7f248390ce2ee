"""Deep nearest neighbours (Sun et al. 2022).

    score(x) = the distance from z(x) to the 20th nearest z among the fitting images

z is the last tapped layer's GAP, scaled to unit length.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from malcom.detectors.base import Detector
from malcom.detectors.pooled import unit_length
from malcom.features import FeatureTable
from malcom.notes import Detail

NEIGHBOUR = 20
BLOCK_VALUES = 1 << 22


class Knn(Detector):
    """Flags the images that have few close relatives among the fitting images."""

    name = "knn"
    has_gaussian = False
    bank_: np.ndarray
    """(N, channels) float32: z of each fitting image."""
    neighbour_: int

    def neighbours(self, table: FeatureTable, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The fitting rows nearest to each image, nearest first, and their distances; both (N, count)."""
        queries = directions(table)
        rows = self._nearest(queries, min(count, len(self.bank_)))
        return rows, np.linalg.norm(queries[:, None].astype(np.float64) - self.bank_[rows], axis=2)

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:
        self.bank_ = np.empty((len(rows), table.layers[-1].channels), np.float32)
        start = 0
        for chunk in table.chunks(rows):
            self.bank_[start : start + len(chunk)] = directions(chunk)
            start += len(chunk)
        self.neighbour_ = min(NEIGHBOUR, len(rows))
        if len(rows) < NEIGHBOUR:
            text = f"knn needs at least {NEIGHBOUR} fitting images; with {len(rows)}, it takes the farthest."
            self._note(Detail(text))

    def _score(self, table: FeatureTable) -> np.ndarray:
        queries = directions(table)
        neighbours = self.bank_[self._nearest(queries, self.neighbour_)[:, -1]]
        # Taken anew from the difference: the search's float32 products blur small distances.
        return np.linalg.norm(queries.astype(np.float64) - neighbours, axis=1)

    @torch.autocast("cpu", enabled=False)  # a caller's half precision would find other neighbours
    def _nearest(self, queries: np.ndarray, count: int) -> np.ndarray:
        bank = torch.from_numpy(self.bank_)
        offsets = torch.from_numpy(-0.5 * np.einsum("nd,nd->n", self.bank_, self.bank_))
        step = max(1, BLOCK_VALUES // len(bank))
        # Made once: small results kept between large passing blocks would fragment the heap.
        closeness = bank.new_empty(min(step, len(queries)), len(bank))
        rows = np.empty((len(queries), count), np.int64)
        for start in range(0, len(queries), step):
            block = torch.from_numpy(queries[start : start + step])
            found = torch.addmm(offsets, block, bank.T, out=closeness[: len(block)])
            rows[start : start + step] = found.topk(count).indices.numpy()
        return rows

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return {"bank": self.bank_}, {"neighbour": self.neighbour_}

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.bank_, self.neighbour_ = arrays["bank"], recipe["neighbour"]


def directions(table: FeatureTable) -> np.ndarray:
    """(N, channels) float32: the last layer's GAP at unit length."""
    return unit_length(table.values("gap", table.columns(table.layers[-1].name))).astype(np.float32)
