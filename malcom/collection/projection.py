"""A map of any features: t-SNE of their principal components, on which new images can be placed."""

from dataclasses import dataclass

import numpy as np
from openTSNE import TSNE, TSNEEmbedding
from openTSNE.affinity import PerplexityBasedNN
from sklearn.utils.extmath import randomized_svd

from malcom.support import cache
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest

PROJECTION_VERSION = 2
MAX_ANCHORS = 6000
"""t-SNE lays out a random sample of so many images. The others are placed among them."""
COMPONENTS = 50
PERPLEXITY = 30
EARLY_STEPS, STEPS, PLACING_STEPS = 125, 275, 60
BATCH = 10_000
THETA = 0.8  # Barnes-Hut's accuracy: twice as fast as openTSNE's 0.5


@dataclass(frozen=True)
class Projection:
    """Where each image lies on a map, and what is needed to place further ones."""

    points: np.ndarray
    """(N, 2), float32."""
    mean: np.ndarray
    axes: np.ndarray
    anchors: np.ndarray
    """The principal components of the images that t-SNE laid out."""
    anchor_points: np.ndarray

    def place(self, features: np.ndarray, progress: Progress = silent) -> np.ndarray:
        """Return points (M, 2) for new `features` (M, D), each among the images that are most like it."""
        points = np.zeros((len(features), 2), np.float32)
        if len(self.anchors) < 2 or not len(features):
            return points
        # Placing uses only the index of neighbours, so the anchors' own affinities are kept cheap.
        index = PerplexityBasedNN(self.anchors, perplexity=1, method="exact")
        layout = TSNEEmbedding(self.anchor_points, index, theta=THETA)
        for start in range(0, len(features), BATCH):
            progress("Placing images on the map", start, len(features))
            batch = (_finite(features[start : start + BATCH]) - self.mean) @ self.axes
            perplexity = min(5, _perplexity(len(self.anchors)))
            placed = layout.transform(batch, perplexity=perplexity, k=3, n_iter=PLACING_STEPS)
            points[start : start + BATCH] = placed
        return points


def project(features: np.ndarray, progress: Progress | None = None) -> Projection:
    """Return the map of `features` (N, D). The same features give the same map, which is cached on disk."""
    key = digest("projection", PROJECTION_VERSION, features)
    return Projection(**cache.arrays(key, lambda: vars(_fit(features, progress or silent))))


def _fit(features: np.ndarray, progress: Progress) -> Projection:
    chosen, others = np.split(np.random.default_rng(0).permutation(len(features)), [MAX_ANCHORS])
    sample = _finite(features[chosen])
    mean = sample.mean(axis=0)
    sample -= mean
    axes = randomized_svd(sample, min(COMPONENTS, *sample.shape), random_state=0)[2].T
    axes /= (sample @ axes[:, 0]).std() or 1  # openTSNE's search for bandwidths expects distances near 1
    anchors = sample @ axes
    points = np.zeros((len(features), 2), np.float32)
    if len(anchors) > 1:
        points[chosen] = _lay_out(anchors, progress)
    projection = Projection(points, mean, axes, anchors, points[chosen])
    points[others] = projection.place(features[others], progress)
    return projection


def _lay_out(anchors: np.ndarray, progress: Progress) -> np.ndarray:
    # The two largest components keep the map's large shape. The noise parts identical rows.
    start = np.random.default_rng(0).normal(0, 1e-6, (len(anchors), 2))
    start[:, : anchors.shape[1]] += 1e-4 * anchors[:, :2]
    done = iter(range(25, EARLY_STEPS + STEPS + 1, 25))
    layout = TSNE(
        early_exaggeration_iter=EARLY_STEPS,
        n_iter=STEPS,
        theta=THETA,
        callbacks=lambda *_: progress("Drawing the map", next(done), EARLY_STEPS + STEPS),
        callbacks_every_iters=25,
    ).fit(
        affinities=PerplexityBasedNN(anchors, _perplexity(len(anchors)), method="exact"), initialization=start
    )
    points = np.asarray(layout - layout.mean(axis=0))
    points = points @ np.linalg.eigh(points.T @ points)[1][:, ::-1]  # the long way across, as a screen is
    return points - (points.min(axis=0) + points.max(axis=0)) / 2  # where `transform` would move it


def _perplexity(count: int) -> float:
    return min(PERPLEXITY, (count - 1) / 3)


def _finite(features: np.ndarray) -> np.ndarray:
    return np.nan_to_num(features.astype(np.float32), copy=False, posinf=0, neginf=0)
