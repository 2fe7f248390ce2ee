"""Near copies, odd images and suspect labels, from unit `points` (N, E) and `labels` (N,), with -1 for none.

No image is scored against itself or its copies.
"""

import numpy as np
import scipy
from pandas import Series

from malcom.collection.neighbours import search
from malcom.splitting import linked_groups, one_of_each
from malcom.table import NO_LABEL, draw_order

NEIGHBOURS = (3, 20)
"""An image is compared with a quarter as many neighbours as its class has images, within these bounds."""
CLEAR_COPY, LIKELY_COPY = 0.3, 0.6
"""Shares of the distance to the last of those neighbours. A likely copy needs a like spectrum too."""
CHANCE = 0.01
"""The share of distinct images that may come as close to another as a likely copy."""
LIKE_SPECTRA, SAME_POINT = 0.3, 0.01
MIN_IMAGES, MAX_REFERENCES = 8, 5000
TYPICAL_SHARE = 0.9
RIDGE, MIN_CLASS = 2.0, 5
BLOCK_ROWS = 2048


def copy_groups(points: np.ndarray, spectrum: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (N,) numbers that near copies share. `spectrum` is the feature table's.

    `splitting` asks whether copies are common enough to spoil a threshold. This finds the single ones too.
    """
    places = np.arange(len(points))
    if len(points) < 2:
        return places
    distances, found = search(points, places, min(NEIGHBOURS[1] + 1, len(points)))
    ranks = _neighbour_counts(labels).clip(max=len(points) - 1)
    usual, halves = distances[places, ranks], (ranks + 1) // 2
    # Where images differ in few ways, as digits do, unrelated ones come close. With m such dimensions, the
    # distance to the k-th neighbour grows as k^(1/m).
    growth = np.log((usual + 1e-6) / (distances[places, halves] + 1e-6)) / np.log(2)
    likely = np.clip((CHANCE / ranks) ** np.median(growth), CLEAR_COPY, LIKELY_COPY)[:, None]
    usual = np.minimum(usual[:, None], usual[found])
    first, rank = np.nonzero(distances <= np.maximum(likely * usual, SAME_POINT))
    second = found[first, rank]
    is_copy = distances[first, rank] <= np.maximum(CLEAR_COPY * usual[first, rank], SAME_POINT)
    unsure = ~is_copy
    is_copy[unsure] = np.square(spectrum[first[unsure]] - spectrum[second[unsure]]).sum(axis=1) < LIKE_SPECTRA
    return linked_groups(np.stack([first, second])[:, is_copy], len(points))


def oddness(points: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (N,): the log distance to the nearest typical images, in standard deviations above the median.

    The oddest tenth of each class is not typical, so that odd images of one kind cannot hide each other.
    All are NaN with fewer than `MIN_IMAGES` different images.
    """
    distinct = one_of_each(groups)
    if len(distinct) < MIN_IMAGES:
        return np.full(len(points), np.nan)
    drawn = distinct[draw_order(len(distinct), 0)[:MAX_REFERENCES]]
    counts = _neighbour_counts(labels, drawn)
    first = Series(_distance_to(points[drawn], groups[drawn], np.arange(len(drawn)), counts[drawn]))
    bounds = first.groupby(labels[drawn]).transform("quantile", TYPICAL_SHARE, interpolation="higher")
    distances = _distance_to(points, groups, drawn[(first <= bounds).to_numpy()], counts)
    logs = np.log(distances + 1e-6)
    median, upper = np.quantile(logs[distinct], [0.5, 0.84])  # the upper half alone, since it is the wider
    return (logs - median) / (upper - median + 1e-6)


def _neighbour_counts(labels: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
    """(N,). Fewer for a rare class, whose further neighbours are of other classes."""
    sizes = np.bincount(labels[among] + 1, minlength=labels.max() + 2)
    return np.clip(sizes[labels + 1] // 4, *NEIGHBOURS)


def _distance_to(
    points: np.ndarray, groups: np.ndarray, references: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """(N,): the mean distance to the `counts` (N,) nearest `references` outside an image's own group."""
    distances, found = search(points, references, min(counts.max() + 1, len(references)))
    is_other = groups[found] != groups[:, None]
    return distances.mean(axis=1, where=is_other & (is_other.cumsum(axis=1) <= counts[:, None]), dtype=float)


def label_scores(points: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (N,) the log odds of the likeliest other class against the label, and (N,) that class.

    The class is -1 unless its chance is above a half. Images of a class too small to learn get odds of 0.
    """
    scores, others = np.full(len(points), -np.inf), np.full(len(points), NO_LABEL)
    labelled = np.flatnonzero(labels != NO_LABEL)
    distinct = labelled[one_of_each(groups[labelled])]
    classes, sizes = np.unique(labels[distinct], return_counts=True)
    classes = classes[sizes >= MIN_CLASS]
    if len(classes) < 2:
        return scores, others
    judged = np.flatnonzero(np.isin(labels, classes))
    given = np.searchsorted(classes, labels)
    fitted = np.intersect1d(distinct, judged)
    outputs = _left_out_outputs(points, groups, fitted, given[fitted])
    drawn = fitted[draw_order(len(fitted), 0)[:MAX_REFERENCES]]

    def loss(scale: float) -> float:
        return -scipy.special.log_softmax(scale * outputs[drawn], axis=1)[
            np.arange(len(drawn)), given[drawn]
        ].mean()

    # Where the classes cannot be told apart, the scale is near 0, and no label is suspect.
    scale = scipy.optimize.minimize_scalar(loss, bounds=(0, 100), method="bounded").x
    for block in np.array_split(judged, 1 + len(judged) // BLOCK_ROWS):
        logs, own = (
            scipy.special.log_softmax(scale * outputs[block], axis=1),
            (np.arange(len(block)), given[block]),
        )
        scores[block], logs[own] = -logs[own], -np.inf
        scores[block] += logs.max(axis=1)
        others[block] = np.where(logs.max(axis=1) > np.log(0.5), classes[logs.argmax(axis=1)], NO_LABEL)
    return scores, others


def _left_out_outputs(
    points: np.ndarray, groups: np.ndarray, fitted: np.ndarray, given: np.ndarray
) -> np.ndarray:
    """(N, classes): what a ridge classifier says of each image when fitted without the image's group.

    It is fitted once, on the classes `given` to one image of each group. Taking one image out again has a
    closed form (Sherman and Morrison).
    """
    sizes = np.bincount(given)
    weights = np.zeros(len(points))
    weights[fitted] = np.sqrt(sizes.mean() / sizes)[given]  # or a rare class would seem mislabelled
    targets = scipy.sparse.csr_array((np.ones(len(fitted)), (fitted, given)), (len(points), len(sizes)))
    members = np.full(len(points), -1)  # each group's fitted image
    members[groups[fitted]] = fitted
    members = np.where(members[groups] < 0, np.arange(len(points)), members[groups])

    def rows(places: np.ndarray) -> np.ndarray:
        return np.pad(points[places].astype(np.float64), ((0, 0), (0, 1)), constant_values=1)

    blocks = np.array_split(np.arange(len(points)), 1 + len(points) // BLOCK_ROWS)
    gram, moments = RIDGE * np.eye(points.shape[1] + 1), np.zeros((points.shape[1] + 1, len(sizes)))
    for block in blocks:
        weighted = rows(block) * weights[block, None]
        gram += weighted.T @ rows(block)
        moments += weighted.T @ targets[block]
    inverse = np.linalg.inv(gram)
    solution, outputs = inverse @ moments, np.empty(targets.shape, np.float32)
    for block in blocks:
        own, member = rows(block), rows(members[block])
        leverage = member @ inverse * weights[members[block], None]
        influence = (leverage * own).sum(axis=1) / (1 - (leverage * member).sum(axis=1))
        outputs[block] = own @ solution - influence[:, None] * (
            targets[members[block]].toarray() - member @ solution
        )
    return outputs
