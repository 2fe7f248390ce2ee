"""The one splitter. Near copies (bursts, video frames, augmented copies) stay on one side of every split.

A held-out image with a copy among the fitting images scores far lower than a new image would, and so sets
the threshold too low. Copies are found in the feature table, by no absolute distance and no file name:

- Sort an image's distances to its nearest others. Those before a jump are its copies, if they agree.
- Flipped and turned copies may be far apart for the network, so the same is done with the `spectrum`.
- Where the nearest image is usually the next in order, the images are frames of slow videos, and runs of
  them are groups too.

Parts that all look alike show none of these signs, and so stay separate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # its parts are imported on first use
import torch

from malcom.table import NO_LABEL, SAME_IMAGE, FeatureTable

MAX_GROUP, SMALL_GROUP = 128, 32
JUMP, CLEAR_JUMP = 1.3, 2.0
"""Ratios of one distance to the one before. A group larger than `SMALL_GROUP` needs a clear jump."""
FLOOR, NOISE = 0.05, 1e-4
"""Added to squared distances: so that a jump between two tiny ones must be clear, and float noise is none."""
SPECTRUM_NOISE, UNRELATED_SPECTRA = 0.01, 0.25
"""Squared distances between spectra."""
SURPRISE, CLEAR_SURPRISE = 5, 10
"""The least −ln of a jump's chance among unrelated images, which is high if they vary in few ways."""
CHANCE_SHARE = 0.1
"""Up to this share of distinct images show a jump by chance. Below it, only clear jumps count."""
COMMON_SHARE, MIN_COMMON = 0.4, 15
"""Where this share and number of images have copies, fainter signs count too."""
MIN_CLASS = 5
RUN_SHARE, RUN_NEIGHBOURS, MIN_RUNS = 1 / 3, 8, 40
PROBED = 2000
BLOCK_VALUES = 1 << 23


class _View(NamedTuple):
    """Images as points, in which to look for copies."""

    points: np.ndarray
    """(N, D): unrelated images are about 1 apart."""
    largest_group: np.ndarray
    """(N,): a larger cluster around an image is its class, not a burst."""
    noise: float = NOISE
    """Squared distances below this make no jump."""


def near_copy_groups(table: FeatureTable, suspects: np.ndarray | None = None) -> np.ndarray:
    """Return a group number for each row of `table`. Near copies share a number.

    Args:
        table: the images, in the order of their names.
        suspects: a mask of the rows among which many are known to have copies. Without it, a large table
            is searched only if a sample shows more copies than chance would.
    """
    everything = np.arange(len(table))
    if suspects is None and len(table) > 2 * PROBED:
        pieces = np.array_split(everything, 20)
        probed = np.concatenate([piece[: PROBED // len(pieces)] for piece in pieces])
        groups = _groups([table], probed)
        if np.mean(np.bincount(groups)[groups[probed]] > 1) <= CHANCE_SHARE / 2:
            return everything
    groups = _groups([table], everything, suspects)
    if _are_common(np.bincount(groups)[groups] > 1):
        return _completed(groups, _standardised(table.gap.astype(np.float32)))
    return groups


def with_groups(table: FeatureTable) -> FeatureTable:
    """Return `table` with its `groups`, which are looked for only if it has none."""
    return table if table.groups is not None else replace(table, groups=near_copy_groups(table))


def independent_rows(held_out: FeatureTable, fitting: FeatureTable | None = None) -> np.ndarray:
    """Return the rows of `held_out` that may set a threshold: one of each group with no `fitting` image."""
    groups, *others = groups_beside(held_out, [] if fitting is None else [fitting])
    rows = one_of_each(groups)
    return rows[~np.isin(groups[rows], others)]


def groups_beside(table: FeatureTable, others: Sequence[FeatureTable]) -> list[np.ndarray]:
    """Return group numbers for `table` and each of `others`. Only copies of rows of `table` are sought."""
    tables = [table, *others]
    return np.split(_groups(tables, np.arange(len(table))), np.cumsum([len(each) for each in tables])[:-1])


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


def _standardised(points: np.ndarray) -> np.ndarray:
    """Return the float32 `points` (N, D), changed in place."""
    tiny = np.finfo(np.float32).tiny
    points -= points.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(np.einsum("nd,nd->d", points, points) / len(points))
    points /= spread + 0.1 * spread.mean() + tiny
    points /= np.sqrt(2 * np.einsum("nd,nd->n", points, points).mean()) + tiny
    return points


def identical_pairs(gap: np.ndarray) -> np.ndarray:
    """Pairs of rows (2, n) that chain the images whose means `gap` (N, D) differ only by float noise."""
    order = np.argsort(gap.sum(axis=1, dtype=np.float64), kind="stable")
    same = np.zeros(max(0, len(gap) - 1), bool)
    for start in range(0, len(same), 1024):
        rows = gap[order[start : start + 1025]]
        steps = np.abs(np.diff(rows, axis=0)).max(axis=1)
        same[start : start + 1024] = steps <= SAME_IMAGE * np.abs(rows[1:]).max(axis=1)
    return np.stack([order[:-1][same], order[1:][same]])


def _largest_groups(tables: Sequence[FeatureTable]) -> np.ndarray:
    """(N,): half of each image's class. A classifier draws a class into a cluster that passes for a burst.

    The user's classes count, and the network's too if the images are of most of them.
    """
    labels = np.concatenate([table.folder_labels for table in tables])
    predictions = np.concatenate([table.predictions for table in tables])
    largest = np.full(len(labels), len(labels))
    is_own = not tables[0].headless and 2 * len(np.unique(predictions)) > tables[0].class_count
    for classes in (labels, predictions) if is_own else (labels,):
        _, places, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        is_class = (sizes[places] >= MIN_CLASS) & (classes != NO_LABEL)
        largest = np.where(is_class, np.minimum(largest, sizes[places] // 2), largest)
    return largest


def _groups(
    tables: Sequence[FeatureTable], rows: np.ndarray, suspects: np.ndarray | None = None
) -> np.ndarray:
    """Group numbers for all rows of `tables`, from identical images and the links of the sorted `rows`."""
    count = sum(map(len, tables))
    if count < 2 or not len(rows):
        return np.arange(count)
    gap = np.concatenate([table.gap for table in tables], dtype=np.float32)
    links, points = [identical_pairs(gap)], _standardised(gap)
    links.append(_links(_View(points, _largest_groups(tables)), rows, suspects))
    if len(spectra := [table.spectrum for table in tables if table.spectrum is not None]) == len(tables):
        view = _View(np.concatenate(spectra), np.full(count, count), SPECTRUM_NOISE)
        # Pictures that are all but equal to the network, yet have unrelated spectra, only look alike.
        alike = (_lengths(points, links[1]) < FLOOR) & (_lengths(view.points, links[1]) > UNRELATED_SPECTRA)
        links[1] = links[1][:, ~alike]
        sources, targets, is_clear = _mutual_jumps(view, rows, *_nearest(view.points, rows))
        # Augmentation turns every image. A few plain patterns may share a spectrum by chance.
        has_copy = np.isin(rows, sources[is_clear])
        if _are_common(has_copy) or (suspects is not None and _are_common(has_copy[suspects])):
            links.append(np.stack([sources, targets])[:, is_clear])
    return linked_groups(np.hstack(links), count)


def linked_groups(links: np.ndarray, count: int) -> np.ndarray:
    """Return (count,) group numbers, shared by the rows that the pairs in `links` (2, n) connect."""
    sources, targets = links.astype(np.int32)  # SciPy 1.11's graphs take no other indices
    graph = scipy.sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(count, count))
    return scipy.sparse.csgraph.connected_components(graph.tocsr(), directed=False)[1]


def _lengths(points: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The squared distance (n,) between the ends of each of the `links` (2, n)."""
    pieces = np.array_split(links, 1 + links.size * points.shape[1] // BLOCK_VALUES, axis=1)
    return np.concatenate([np.square(points[first] - points[second]).sum(axis=1) for first, second in pieces])


def _links(images: _View, rows: np.ndarray, suspects: np.ndarray | None) -> np.ndarray:
    """Pairs (2, n) that join the `images` at `rows` to their copies."""
    distances, nearest = _nearest(images.points, rows)
    sources, targets, is_clear = _mutual_jumps(images, rows, distances, nearest)
    has_copy = np.isin(rows, sources)
    if not (_beyond_chance(has_copy) or (suspects is not None and _beyond_chance(has_copy[suspects]))):
        sources, targets = sources[is_clear], targets[is_clear]
    links = [(sources, targets)]
    if _are_common(has_copy):
        # Strong augmentation leaves no jump. Where copies are common, neighbours as close as they are count.
        places, ranks = np.nonzero(distances[:, :2] <= np.quantile(distances[has_copy, 0], 0.95))
        close = rows[places], nearest[places, ranks]
        mutual = _is_mutual(*close, *close)
        links.append((close[0][mutual], close[1][mutual]))
    following = _followed_in_a_run(rows, nearest)
    return np.hstack([*map(np.stack, links), np.stack([following, following + 1])])


def _mutual_jumps(
    images: _View, rows: np.ndarray, distances: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The links of `_before_the_jump` on which both ends agree."""
    dimension = _dimension(distances)
    sources, targets, is_clear = _before_the_jump(images, rows, distances, nearest, dimension)
    others = np.setdiff1d(targets, rows)
    distances, nearest = _nearest(images.points, others)
    back_sources, back_targets, _ = _before_the_jump(images, others, distances, nearest, dimension)
    mutual = _is_mutual(sources, targets, back_sources, back_targets)
    return sources[mutual], targets[mutual], is_clear[mutual]


def _completed(groups: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Join the fragments into which strong augmentation breaks `groups`, up to the size of the larger ones.

    A fragment joins the group with the nearest centre, if that is no further than copies are from each other.
    """
    own = np.bincount(groups)[groups]
    offsets = np.square(points - _centres(groups, points)[groups]).sum(axis=1)
    whole, reach = np.quantile(own, 0.9), np.quantile((2 * offsets * own)[own > 1] / (own[own > 1] - 1), 0.95)
    while len(sizes := np.bincount(groups)) > 1:
        fragments, joins = np.flatnonzero(sizes < whole), np.arange(len(sizes))
        distances, nearest = (each[:, 0] for each in _nearest(_centres(groups, points), fragments))
        is_free = np.ones(len(sizes), bool)
        for place in np.argsort(distances)[: np.sum(distances <= reach)]:
            both = [fragments[place], nearest[place]]
            if is_free[both].all() and sizes[both].sum() <= whole:
                joins[both], is_free[both] = min(both), False
        if is_free.all():
            break
        groups = np.unique(joins, return_inverse=True)[1][groups]
    return groups


def _centres(groups: np.ndarray, points: np.ndarray) -> np.ndarray:
    sizes = np.bincount(groups)
    sums = np.add.reduceat(points[np.argsort(groups)], np.cumsum(sizes) - sizes)
    return sums / sizes[:, None].astype(np.float32)


def _are_common(signs: np.ndarray) -> np.ndarray:
    """Whether many of n images show a sign, for each column of `signs` (n, ...)."""
    return signs.sum(axis=0) > max(COMMON_SHARE * len(signs), MIN_COMMON)


def _beyond_chance(has_copy: np.ndarray) -> bool:
    """Whether more images have a copy than `CHANCE_SHARE` and two of its standard errors allow."""
    expected = CHANCE_SHARE * len(has_copy)
    return bool(has_copy.sum() > expected + 2 * np.sqrt(expected))


def _is_mutual(
    sources: np.ndarray, targets: np.ndarray, more_sources: np.ndarray, more_targets: np.ndarray
) -> np.ndarray:
    """Whether each link from `sources` to `targets` has its reverse among these links or the further ones."""
    links = np.concatenate([sources << 32 | targets, more_sources << 32 | more_targets])
    return np.isin(targets << 32 | sources, links)


@torch.autocast("cpu", enabled=False)  # a caller's half precision would find other neighbours
def _nearest(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared distances (n, k) from the `points` at `rows` to their nearest others, and those rows."""
    # A cluster with over a fifth of the images is a kind of image, not a burst.
    count = int(np.clip(len(points) // 5, 1, MAX_GROUP))
    distances, nearest = np.empty((len(rows), count), np.float32), np.empty((len(rows), count), np.int64)
    everything, step = torch.from_numpy(points), max(1, BLOCK_VALUES // len(points))
    squares = torch.einsum("nd,nd->n", everything, everything)
    for start in range(0, len(rows), step):
        block = torch.from_numpy(rows[start : start + step])
        partial = torch.addmm(squares, everything[block], everything.T, alpha=-2)
        partial[torch.arange(len(block)), block] = torch.inf
        found = partial.topk(count, largest=False)
        distances[start : start + step] = (found.values + squares[block, None]).clamp(min=0).numpy()
        nearest[start : start + step] = found.indices.numpy()
    return distances, nearest


def _steps(distances: np.ndarray) -> np.ndarray:
    """k · ln(r[k+1] / r[k]) for the radii r of sorted squared `distances` (n, k); 0 after the last.

    Among unrelated points in m dimensions, each is exponential with mean 1/m (Levina and Bickel 2004).
    """
    logs = np.log(distances + NOISE) / 2
    return np.diff(logs, append=logs[:, -1:]) * np.arange(1, logs.shape[1] + 1, dtype=np.float32)


def _dimension(distances: np.ndarray) -> float:
    """In how many ways neighbouring images differ, by the median of their steps."""
    steps = _steps(distances[:, :SMALL_GROUP])
    return float(np.log(2) / np.median(steps[steps > 0])) if (steps > 0).any() else 1.0


def _before_the_jump(
    images: _View, rows: np.ndarray, distances: np.ndarray, nearest: np.ndarray, dimension: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Links from `rows` to their `nearest` before the largest jump: from, to, and whether it is clear."""
    following = np.hstack([distances[:, 1:], distances[:, -1:]])
    ratios, surprises = (following + FLOOR) / (distances + FLOOR), dimension * _steps(distances)
    ranks = np.arange(ratios.shape[1])
    clear = (following + images.noise > CLEAR_JUMP * (distances + images.noise)) & (
        surprises > CLEAR_SURPRISE
    )
    jumps = clear | ((ratios > JUMP) & (surprises > SURPRISE) & (ranks < SMALL_GROUP))
    # A jump that is too small to tell by itself counts if many images have it at the same rank.
    faint = (surprises > SURPRISE / 2) & (following + NOISE > JUMP * (distances + NOISE))
    jumps |= faint & _are_common(faint)
    jumps &= ranks + 2 <= images.largest_group[rows, None]
    last = np.where(jumps, ratios, 0).argmax(axis=1)
    places, before = np.nonzero((ranks <= last[:, None]) & jumps.any(axis=1)[:, None])
    return rows[places], nearest[places, before], clear[places, last[places]]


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
