"""Which columns of the feature table a Gaussian model sees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from malcom.support.errors import MalcomError
from malcom.table import FeatureTable

KINDS = ("gap", "tncd", "ncd", "length", "embedding")


@dataclass(frozen=True)
class Pooling:
    """A choice of features.

    Args:
        kinds: of "gap", "tncd", "ncd" (the textbook NCD) and "length" (C(x)); or "embedding".
        layers: the names of tapped layers. The embedding has none, and goes with the name "embedding".
        unit_gap: scale each layer's GAP to unit length.
    """

    kinds: Sequence[str]
    layers: Sequence[str]
    unit_gap: bool = False

    def __post_init__(self) -> None:
        if not self.layers or not self.kinds or not set(self.kinds) <= set(KINDS):
            raise MalcomError(f"Choose at least one layer, and at least one of {', '.join(KINDS)}.")

    def features(self, table: FeatureTable) -> np.ndarray:
        """Return the features of `table`, (N, d) float64: the first kind for every layer, then the next."""
        return np.hstack([self._block(table, kind, layer) for kind in self.kinds for layer in self.layers])

    def names(self, table: FeatureTable) -> list[tuple[str, int, str]]:
        """Return the layer, channel and kind of each of the d features of `table`."""
        no_rows = table.take(slice(0))
        return [
            (layer, channel, kind)
            for kind in self.kinds
            for layer in self.layers
            for channel in range(self._block(no_rows, kind, layer).shape[1])
        ]

    def blocks(self, table: FeatureTable) -> np.ndarray:
        """Return a number for each of the d features of `table`. Those of one layer and kind share it."""
        no_rows = table.take(slice(0))
        widths = [self._block(no_rows, kind, layer).shape[1] for kind in self.kinds for layer in self.layers]
        return np.repeat(np.arange(len(widths)), widths)

    def _block(self, table: FeatureTable, kind: str, layer: str) -> np.ndarray:
        if kind == "embedding":
            return table.embedding.astype(np.float64)
        values = table.values(kind, table.columns(layer))
        return unit_length(values) if self.unit_gap and kind == "gap" else values


def last_features(table: FeatureTable) -> Pooling:
    """Choose the last tap's GAP in `table`, or the embedding of a transformer or a headless network."""
    if (table.headless or table.has_tokens) and table.has_own_embedding:
        return Pooling(("embedding",), ("embedding",))
    return Pooling(("gap",), (table.layers[-1].name,))


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Return `rows` (N, d), each scaled to length 1. A row of zeros stays as it is."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
