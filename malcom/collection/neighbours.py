"""The images that are most alike, by the angle between their features."""

from collections.abc import Sequence

import numpy as np
import torch

from malcom.collection.collection import Collection
from malcom.table import FeatureTable

SEARCHED_AXES = 96
BLOCK_VALUES = 1 << 22


def unit(rows: np.ndarray) -> np.ndarray:
    """Return `rows` (N, E) at unit length, as float32."""
    return np.asarray(rows / (_lengths(rows)[:, None] + 1e-30), np.float32)


def points_of(table: FeatureTable, places: np.ndarray) -> np.ndarray:
    """Return unit rows for the images at `places`: the embedding, beside the last layer but one.

    The embedding knows what an image shows. The earlier layer adds how it looks.
    """
    parts = [table.embedding, *(table.gap[:, table.columns(name)] for name in table.layer_names[-2:-1])]
    points = np.empty((len(places), sum(part.shape[1] for part in parts)), np.float32)
    for start in range(0, len(places), 4096):
        block = slice(start, start + 4096)
        points[block] = unit(np.hstack([unit(part[places[block]]) for part in parts]))
    return points


def nearest(
    collection: Collection,
    image: int | np.ndarray,
    count: int = 8,
    among: Sequence[int] | np.ndarray | None = None,
) -> np.ndarray:
    """Return the rows of the `count` images that are most like `image`, nearest first.

    Args:
        collection: the images to search.
        image: a row, which is left out; or the embedding (E,) of another image.
        count: how many rows to return, at most.
        among: search only these rows.
    """
    table = collection.table()
    is_wanted = np.isin(table.indices, table.indices if among is None else among)
    if np.ndim(image) == 0:
        is_own = table.indices == image
        if not is_own.any():
            return table.indices[:0]
        image, is_wanted = table.embedding[is_own][0], is_wanted & ~is_own
    likeness = table.embedding @ image / (_lengths(table.embedding) + 1e-30)
    return table.indices[is_wanted][np.argsort(-likeness[is_wanted], kind="stable")[:count]]


@torch.autocast("cpu", enabled=False)
def search(points: np.ndarray, among: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances (N, count) from `points` (N, E) to their nearest `among` them, and those places.

    A point that is `among` them finds itself. Candidates are found along the main axes, which is several
    times faster, and are then measured in full.
    """
    full = torch.from_numpy(points)
    sample = full[among[:: 1 + len(among) // 2000]]
    short = full @ torch.linalg.svd(sample - sample.mean(dim=0), full_matrices=False).Vh[:SEARCHED_AXES].T
    short -= short.mean(dim=0)
    targets, places = short[among], torch.from_numpy(among)
    squares, wanted = targets.square().sum(dim=1), min(2 * count, len(among))
    distances, found = torch.empty(len(points), count), torch.empty(len(points), count, dtype=torch.int64)
    step = max(1, BLOCK_VALUES // max(len(among), wanted * points.shape[1]))
    for start in range(0, len(points), step):
        block = slice(start, start + step)
        rough = torch.addmm(squares, short[block], targets.T, alpha=-2)
        candidates = places[rough.topk(wanted, largest=False, sorted=False).indices]
        best = full[candidates].sub_(full[block, None]).norm(dim=2).topk(count, largest=False)
        distances[block], found[block] = best.values, candidates.gather(1, best.indices)
    return distances.numpy(), found.numpy()


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ne,ne->n", rows, rows))
