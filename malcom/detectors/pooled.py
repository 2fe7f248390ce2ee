"""Detectors that pool each feature map to a number or two, and measure a Mahalanobis distance on those."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from malcom.detectors.base import Detector
from malcom.detectors.explanation import Explanation
from malcom.detectors.gaussian import Gaussian
from malcom.errors import MalcomError
from malcom.features import FeatureTable

KINDS = ("gap", "tncd", "ncd", "length")


def unit_length(rows: np.ndarray) -> np.ndarray:
    """A row of zeros stays as it is."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


@dataclass(frozen=True)
class Pooling:
    """Which columns of the feature table a Gaussian model sees."""

    kinds: Sequence[str]
    layers: Sequence[str]
    unit_gap: bool = False
    """Scale each layer's GAP to unit length."""

    def __post_init__(self) -> None:
        if not self.layers or not self.kinds or not set(self.kinds) <= set(KINDS):
            raise MalcomError(f"Choose at least one layer, and at least one of {', '.join(KINDS)}.")

    def features(self, table: FeatureTable) -> np.ndarray:
        """(N, d) float64: the first kind for every layer, then the next kind."""
        return np.hstack([self._block(table, kind, layer) for kind in self.kinds for layer in self.layers])

    def _block(self, table: FeatureTable, kind: str, layer: str) -> np.ndarray:
        values = table.values(kind, table.columns(layer))
        return unit_length(values) if self.unit_gap and kind == "gap" else values

    def names(self, table: FeatureTable) -> list[tuple[str, int, str]]:
        """The layer, channel and kind of each feature."""
        widths = {layer.name: layer.channels for layer in table.layers}
        return [
            (layer, channel, kind)
            for kind in self.kinds
            for layer in self.layers
            for channel in range(widths[layer])
        ]


class PooledDetector(Detector):
    """The Gaussian model on the features that `_choose` picks."""

    pooling_: Pooling
    gaussian_: Gaussian

    @abstractmethod
    def _choose(self, layers: list[str]) -> Pooling: ...

    def contributions(self, table: FeatureTable) -> np.ndarray:
        """(N, d): each image's score split over the features of `pooling_.names`."""
        return self.gaussian_.contributions(self.pooling_.features(table))

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:
        self.pooling_ = self._choose([layer.name for layer in table.layers])

        def chunks() -> Iterator[np.ndarray]:
            return map(self.pooling_.features, table.chunks(rows))

        self.gaussian_ = Gaussian.fit(chunks, table.fitting_labels[rows], self._note)

    def _score(self, table: FeatureTable) -> np.ndarray:
        return self.gaussian_.distances(self.pooling_.features(table))

    def _explain(self, row: FeatureTable) -> Explanation:
        import pandas as pd

        frame = pd.DataFrame(self.pooling_.names(row), columns=["layer", "channel", "kind"])
        frame["value"] = self.contributions(row)[0]
        nearest = int(self.gaussian_.nearest_classes(self.pooling_.features(row))[0])
        return Explanation(float(self._score(row)[0]), frame, nearest_class=nearest)

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return self.gaussian_.to_arrays(), asdict(self.pooling_)

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.gaussian_, self.pooling_ = Gaussian.from_arrays(arrays), Pooling(**recipe)


class CustomPooling(PooledDetector):
    """The Gaussian model on any choice of kinds and layers, for feature tables: ablations, and fusion."""

    name = "custom-pooling"

    def __init__(self, pooling: Pooling):
        super().__init__(None)
        self.pooling = pooling

    def _choose(self, layers: list[str]) -> Pooling:
        return self.pooling
