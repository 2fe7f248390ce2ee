"""The images that are most alike, by the angle between their embeddings."""

from collections.abc import Sequence

import numpy as np

from malcom.collection.collection import Collection


def unit(embedding: np.ndarray) -> np.ndarray:
    """Return the rows of `embedding` (N, E) at unit length, as float32."""
    return (embedding / (np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-30)).astype(np.float32)


def nearest(
    collection: Collection, row: int, count: int = 8, among: Sequence[int] | None = None
) -> np.ndarray:
    """Return the rows of up to `count` other images that are most like that at `row`, nearest first."""
    table = collection.table()
    if not len(place := np.flatnonzero(table.indices == row)):
        return place
    points = table.embedding
    likeness = points @ points[place[0]] / (np.sqrt(np.einsum("ne,ne->n", points, points)) + 1e-30)
    rows = table.indices[np.argsort(-likeness, kind="stable")]
    return rows[(rows != row) & (among is None or np.isin(rows, among))][:count]
