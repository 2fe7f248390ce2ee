"""MALCOM in two dimensions: the Gaussian model on one channel's GAP and tNCD."""

from dataclasses import dataclass

import numpy as np

from malcom.pairs import Pair
from malcom.scorers.gaussian import Gaussian
from malcom.scorers.metrics import evaluate
from malcom.support.errors import MalcomError
from malcom.table import FeatureTable
from malcom_dashboard.pages.learn.compute.confidence import evenly_ranked

RANKING_IMAGES = 2000
CANDIDATES = 128
FINALISTS = 4
CLEAR_GAP = 2.0
"""Ellipses at distance 1 do not overlap when their means are this far apart."""
MAX_COMPARED_CLASSES = 100
DOTS = 200
VISITS = 12


@dataclass(frozen=True)
class Visit:
    """One image, measured against the nearest class."""

    pixels: np.ndarray
    is_ood: bool
    point: np.ndarray
    nearest: int
    """A row of the model's means."""
    distance: float
    """The root of the model's score."""


@dataclass(frozen=True)
class Plane:
    """The Gaussian model on one channel's GAP and tNCD, with test (`normal`) and OOD (`strange`) points."""

    layer: str
    channel: int
    model: Gaussian
    normal: np.ndarray
    """(n, 2): some test images."""
    strange: np.ndarray
    visits: list[Visit]
    """From the nearest to the farthest."""

    def ellipse(self, row: int, distance: float) -> np.ndarray:
        """Return a closed line (n, 2) at the Mahalanobis `distance` from the class mean in `row`."""
        angles = np.linspace(0, 2 * np.pi, 73)
        circle = distance * np.column_stack([np.cos(angles), np.sin(angles)])
        whitening = self.model.whitening(np.eye(2))  # one column only, if a feature never varies
        return self.model.means[row] + circle[:, : whitening.shape[1]] @ np.linalg.pinv(whitening)


def points(table: FeatureTable, column: int) -> np.ndarray:
    """Return the GAP and tNCD, (N, 2), of the channel in `column` of `table`."""
    return np.hstack([table.values(kind, [column]) for kind in ("gap", "tncd")])


def plane(pair: Pair, ood: str) -> Plane:
    """Of the channels that best separate `pair`'s classes, return the one where `ood` stands out most."""
    train, test, strange = (pair.features(name) for name in ("train", "test", ood))
    sample = _thinned(train, RANKING_IMAGES)
    clearest = sorted(_candidates(sample), key=lambda column: -_clearance(_fit(sample, column)))
    models = {column: _fit(train, column) for column in clearest[:FINALISTS]}

    def auroc(column: int) -> float:
        return evaluate(*(models[column].distances(points(table, column)) for table in (test, strange))).auroc

    column = max(models, key=auroc)
    model, visits = models[column], []
    for name, table in (("test", test), (ood, strange)):
        places = points(table, column)
        distances = np.sqrt(model.distances(places))
        # Without the two extremes: one stray image would squeeze the rest of the plot.
        rows = evenly_ranked(distances, VISITS + 2)[slice(1, -1) if len(table) > 2 else slice(None)]
        nearest = np.searchsorted(model.classes, model.nearest_classes(places[rows]))
        for row, pixels, mean in zip(rows, pair.pixels(name, table.indices[rows]), nearest, strict=True):
            visits.append(Visit(pixels, name == ood, places[row], int(mean), float(distances[row])))
    normal, others = (points(_thinned(table, DOTS), column) for table in (test, strange))
    visits.sort(key=lambda visit: visit.distance)
    return Plane(*train.channels()[column], model, normal, others, visits)


def _fit(table: FeatureTable, column: int) -> Gaussian:
    features = points(table, column)
    return Gaussian.fit(lambda: iter([features]), table.fitting_labels, note=lambda _: None)


def _thinned(table: FeatureTable, count: int) -> FeatureTable:
    return table.take(np.random.default_rng(0).permutation(len(table))[:count])


def _clearance(model: Gaussian) -> float:
    """How far a class mean lies from its nearest neighbour, on average."""
    means = model.whitening(model.means[:MAX_COMPARED_CLASSES])
    gaps = np.linalg.norm(means[:, None] - means, axis=2) + np.diag(np.full(len(means), np.inf))
    return float(gaps.min(axis=1).clip(max=CLEAR_GAP).mean())


def _candidates(table: FeatureTable) -> list[int]:
    """Columns that vary, first those in which the class explains most of both features' variance."""
    labels, explained = table.fitting_labels, []
    for values in (table.values("gap"), table.tncd):
        values -= values.mean(axis=0)
        classes = (values[labels == label] for label in np.unique(labels))
        between = sum(len(members) * members.mean(axis=0) ** 2 for members in classes)
        varies = np.ptp(values, axis=0) > 0
        explained.append(np.where(varies, between / np.where(varies, (values**2).sum(axis=0), 1), -1))
    ranked = np.argsort(-np.minimum(*explained), kind="stable")
    if not (columns := ranked[explained[0][ranked] >= 0][:CANDIDATES].tolist()):
        raise MalcomError("No channel's mean varies among the fitting images, so there is nothing to draw.")
    return columns
