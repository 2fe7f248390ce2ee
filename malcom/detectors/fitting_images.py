"""A small record of the fitting images, to keep them and their near copies out of thresholds and drift."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from malcom.table import SAME_IMAGE, FeatureTable

MEANS_WIDTH = 8
SAVED_EMBEDDING_WIDTH = 64


@dataclass(frozen=True, eq=False)
class FittingImages:
    """It goes by features, so an image is known under any name and in any batch."""

    means: np.ndarray
    """(N, 8): a random projection of each image's maps' means."""
    embedding: np.ndarray
    """(N, E): their embeddings; from a saved file, a random projection of those."""

    @classmethod
    def of(cls, table: FeatureTable) -> "FittingImages":
        """Return the record of the images in `table`."""
        return cls(_means(table).astype(np.float32), np.ascontiguousarray(table.embedding))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields for a saved file, in at most 160 bytes an image."""
        narrow = _narrowed(self.embedding, SAVED_EMBEDDING_WIDTH).astype(np.float32)
        lengths = np.maximum(np.linalg.norm(narrow, axis=1, keepdims=True), 1e-30)
        return {"means": self.means, "embedding": (narrow / lengths).astype(np.float16)}

    def include(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) bools: whether each row of `table` is of a fitting image, up to float noise."""
        noise = SAME_IMAGE * np.maximum(table.gap.max(axis=1), -table.gap.min(axis=1))
        distances, _ = self._tree.query(
            _means(table), p=np.inf, distance_upper_bound=noise.max(initial=0) + 1e-30
        )
        return distances <= noise

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.means)


def _means(table: FeatureTable) -> np.ndarray:
    directions = _directions(table.gap.shape[1], MEANS_WIDTH)
    return np.concatenate([np.zeros((0, MEANS_WIDTH)), *(chunk.gap @ directions for chunk in table.chunks())])


def _narrowed(embedding: np.ndarray, width: int) -> np.ndarray:
    if embedding.shape[1] <= width:
        return embedding
    return embedding @ _directions(embedding.shape[1], width).astype(np.float32)


def _directions(dimensions: int, count: int) -> np.ndarray:
    """Saved records depend on these, and numpy keeps the stream of RandomState the same for ever."""
    directions = np.random.RandomState(0).standard_normal((dimensions, count))
    return directions / np.linalg.norm(directions, axis=0)
