"""The one splitter. Near copies (bursts, video frames, augmented copies) stay on one side of every split.

A held-out image with a copy among the fitting images scores far lower than a new image would, and so sets
the threshold too low. Copies are found in the feature table, by no absolute distance and no file name:

- Sort an image's distances to its nearest others. Those before a jump are its copies, if they agree.
- Where the nearest image is usually the next in order, the images are frames of slow videos, and runs of
  them are groups too.

Parts that all look alike show neither sign, and so stay separate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from malcom.table import NO_LABEL, FeatureTable, draw_order

MAX_GROUP, SMALL_GROUP = 128, 32
JUMP, CLEAR_JUMP = 1.3, 2.0
"""Ratios of one distance to the one before. A group larger than `SMALL_GROUP` needs a clear jump."""
FLOOR = 0.05
"""Added to each cosine distance, so that the ratio of two tiny ones is no jump."""
IDENTICAL = 1e-5
CHANCE_SHARE = 0.15
"""Up to this share of distinct images show a jump by chance. Below it, only clear jumps count."""
MIN_CLASS = 5
RUN_SHARE, RUN_NEIGHBOURS, MIN_RUNS = 1 / 3, 8, 40
PROBED = 2000
BLOCK_VALUES = 1 << 23


def near_copy_groups(*tables: FeatureTable) -> np.ndarray:
    """Return a group number for each row of the `tables`, laid end to end. Near copies share a number.

    Groups are numbered in the order of their first rows. In a large table, copies are looked for only if
    a sample shows more of them than chance would.
    """
    points = _points(tables)
    everything = np.arange(len(points))
    if len(points) > 2 * PROBED:
        pieces = np.array_split(everything, 20)
        probed = np.concatenate([piece[: PROBED // len(pieces)] for piece in pieces])
        groups = _groups(points, probed)
        if np.mean(np.bincount(groups)[groups[probed]] > 1) <= CHANCE_SHARE / 3:
            return everything
    return _groups(points, everything)


def with_groups(table: FeatureTable) -> FeatureTable:
    """Return `table` with its `groups`, which are looked for only if it has none."""
    return table if table.groups is not None else replace(table, groups=near_copy_groups(table))


def independent_rows(held_out: FeatureTable, fitting: FeatureTable | None = None) -> np.ndarray:
    """Return the rows of `held_out` that may set a threshold: one of each group with no `fitting` image."""
    count = len(held_out)
    groups = _groups(_points([held_out] if fitting is None else [held_out, fitting]), np.arange(count))
    fitted = groups[count:]
    if fitting is not None:  # identical images may be of two classes, which sets their points apart
        fitted = np.concatenate([fitted, groups[:count][held_out.repeats(fitting)]])
    rows = one_of_each(groups[:count])
    return rows[~np.isin(groups[rows], fitted)]


def one_of_each(groups: np.ndarray) -> np.ndarray:
    """Return one row of each of the `groups` (N,), sorted: the middle one, furthest from a run's ends."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return np.sort(order[starts + (sizes - 1) // 2])


def hold_out(groups: np.ndarray, count: int, order: np.ndarray) -> np.ndarray:
    """Return a mask (N,) of `count` whole `groups` (N,): those whose first rows lead in `order` (N,)."""
    is_first = np.zeros(len(groups), bool)
    is_first[np.unique(groups, return_index=True)[1]] = True
    return np.isin(groups, groups[order[is_first[order]][:count]])


def folds(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return (N,) numbers below `count`, drawn from `seed`. Each of the `groups` (N,) lies in one fold."""
    numbers, places = np.unique(groups, return_inverse=True)
    return (draw_order(len(numbers), seed) % count)[places]


def _points(tables: Sequence[FeatureTable]) -> np.ndarray:
    """Each image's standardised means in all layers, as a unit vector (N, D)."""
    points = np.concatenate([table.gap for table in tables], dtype=np.float32)
    if not len(points):
        return points
    # A classifier draws each class into a tight cluster, which would pass for a group of copies.
    classes = _classes(tables)
    labels, sizes = np.unique(classes, return_counts=True)
    classes = np.where(np.isin(classes, labels[sizes >= MIN_CLASS]), classes, NO_LABEL)
    for label in np.unique(classes):
        points[classes == label] -= points[classes == label].mean(axis=0, dtype=np.float64)
    tiny = np.finfo(np.float32).tiny
    spread = np.sqrt(np.einsum("nd,nd->d", points, points) / len(points))
    points /= spread + 0.1 * spread.mean() + tiny
    points /= np.sqrt(np.einsum("nd,nd->n", points, points))[:, None] + tiny
    return points


def _classes(tables: Sequence[FeatureTable]) -> np.ndarray:
    """The user's classes; failing those, the network's, if the images are of most of them."""
    labels = np.concatenate([table.folder_labels for table in tables])
    if np.mean(labels == NO_LABEL) < 0.01:
        return labels
    predictions = np.concatenate([table.predictions for table in tables])
    is_own = not tables[0].headless and 2 * len(np.unique(predictions)) > tables[0].class_count
    return predictions if is_own else np.full(len(labels), NO_LABEL)


def _groups(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Group numbers for all `points`, from the links of those at the sorted `rows`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(points)
    if count < 2 or not len(rows):
        return np.arange(count)
    distances, nearest = _nearest(points, rows)
    sources, targets, jumps = _before_the_jump(rows, distances, nearest)
    others = np.setdiff1d(targets, rows)
    back_sources, back_targets, _ = _before_the_jump(others, *_nearest(points, others))
    links = np.concatenate([sources * count + targets, back_sources * count + back_targets])
    linked = np.isin(targets * count + sources, links)
    if len(np.unique(sources[linked])) <= CHANCE_SHARE * len(rows):
        linked &= jumps > CLEAR_JUMP
    same, ranks = np.nonzero(distances < IDENTICAL)
    following = _followed_in_a_run(rows, nearest)
    sources = np.concatenate([sources[linked], rows[same], following])
    targets = np.concatenate([targets[linked], nearest[same, ranks], following + 1])
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(count, count))
    return connected_components(graph.tocsr(), directed=False)[1]


def _nearest(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine distances (n, k) from the `points` at `rows` to their nearest others, and those rows."""
    import torch

    # A cluster with over a fifth of the images is a kind of image, not a burst.
    count = int(np.clip(len(points) // 5, 1, MAX_GROUP))
    distances, nearest = np.empty((len(rows), count), np.float32), np.empty((len(rows), count), np.int64)
    everything, step = torch.from_numpy(points), max(1, BLOCK_VALUES // len(points))
    for start in range(0, len(rows), step):
        block = torch.from_numpy(rows[start : start + step])
        cosines = everything[block] @ everything.T
        cosines[torch.arange(len(block)), block] = -2
        found = cosines.topk(count)
        distances[start : start + step] = 1 - found.values.numpy()
        nearest[start : start + step] = found.indices.numpy()
    return distances, nearest


def _before_the_jump(
    rows: np.ndarray, distances: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Links from each of `rows` to its `nearest` before the largest jump: from, to, and that jump."""
    padded = np.hstack([distances, distances[:, -1:]]) + FLOOR
    ratios = padded[:, 1:] / padded[:, :-1]
    ranks = np.arange(ratios.shape[1])
    ratios[ratios <= np.where(ranks < SMALL_GROUP, JUMP, CLEAR_JUMP)] = 0
    jumps = ratios.max(axis=1)
    places, before = np.nonzero((ranks <= ratios.argmax(axis=1)[:, None]) & (jumps > 0)[:, None])
    return rows[places], nearest[places, before], jumps[places]


def _followed_in_a_run(rows: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Those of `rows` whose next row is the next frame of a video. Long videos are cut into several runs."""
    if len(rows) < MIN_RUNS or np.mean(np.abs(nearest[:, 0] - rows) == 1) <= RUN_SHARE:
        return rows[:0]
    close = nearest[:, :RUN_NEIGHBOURS]
    followed = (close[:-1] == rows[1:, None]).any(axis=1) | (close[1:] == rows[:-1, None]).any(axis=1)
    followed &= np.diff(rows) == 1
    runs = []
    for video in np.split(rows, np.flatnonzero(~followed) + 1):
        pieces = len(video) * MIN_RUNS // len(rows)
        runs += np.array_split(video, pieces if pieces > 2 else 1)
    return np.concatenate([run[:-1] for run in runs])
