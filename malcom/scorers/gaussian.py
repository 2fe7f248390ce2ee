"""The Gaussian model: one mean a class, one covariance for all, and the least squared distance to a mean.

The covariance is never inverted. Features are whitened once, and distances are then plain Euclidean.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from malcom.support.errors import MalcomError
from malcom.support.notes import Detail

Chunks = Callable[[], Iterator[np.ndarray]]
"""Goes through the fitting features, (n, d) float64 at a time, as often as it is called."""

IMAGES_A_FEATURE = 2
SHRINKAGE = 0.05
SHRUNK = f"the covariance's diagonal was multiplied by {1 + SHRINKAGE} to keep it stable."
EPSILON = np.finfo(np.float64).eps
# Deviations this far below the features' size are rounding in the network, not spread.
FLOAT32_NOISE = 1e-6
SPARSE_IMAGES = 5
"""A variance that rests on fewer images than this says little of how strongly the feature can fire."""


class Shrunk(Detail):
    """The note that there were too few images for the plain covariance."""


@dataclass(frozen=True)
class FullWhitening:
    """W, where WWᵀ is the pseudo-inverse of the covariance."""

    matrix: np.ndarray
    deviations: np.ndarray

    @classmethod
    def fit(cls, covariance: np.ndarray) -> "FullWhitening":
        """Return the whitening of `covariance` (d, d). Directions without variance are dropped."""
        values, vectors = np.linalg.eigh(covariance)
        kept = values > len(values) * EPSILON * values[-1]
        return cls(
            np.ascontiguousarray(vectors[:, kept] / np.sqrt(values[kept])), np.sqrt(np.diag(covariance))
        )

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        return offsets @ self.matrix

    coordinates = __call__

    @cached_property
    def weights(self) -> np.ndarray:
        """What the square of each of `coordinates` adds to a distance."""
        return np.ones(self.matrix.shape[1])

    def transposed(self, whitened: np.ndarray) -> np.ndarray:
        """Multiply by Wᵀ."""
        return whitened @ self.matrix.T

    def by_feature(self, whitened: np.ndarray) -> np.ndarray:
        """Turn whitened offsets, keeping their length, so that each axis lies closest to one feature."""
        return whitened @ self._rotation

    @cached_property
    def _rotation(self) -> np.ndarray:
        # The corr-max transformation of Garthwaite and Koch (2016).
        u, _, qt = np.linalg.svd(self.deviations[:, None] * self.matrix, full_matrices=False)
        return (u @ qt).T


@dataclass(frozen=True)
class ShrunkWhitening:
    """For few images: the covariance with its diagonal multiplied by 1 + SHRINKAGE.

    In units of each feature's deviation that is a correlation matrix of rank at most N, plus
    SHRINKAGE·I. Its inverse square root takes d·N numbers, where a dense factor would take d².
    """

    scales: np.ndarray
    axes: np.ndarray
    gains: np.ndarray

    @classmethod
    def fit(cls, residuals: Chunks, variances: np.ndarray, count: int) -> "ShrunkWhitening":
        """Return the whitening of `count` rows of `residuals` from their class means, of `variances` (d,)."""
        scales = 1 / np.sqrt(variances)
        if count < len(variances):
            standard = np.concatenate([chunk * (scales / np.sqrt(count)) for chunk in residuals()])
            values, vectors = np.linalg.eigh(standard @ standard.T)
            kept = values > count * EPSILON * values[-1]
            values = values[kept]
            axes = standard.T @ (vectors[:, kept] / np.sqrt(values))
        else:
            values, axes = np.linalg.eigh(_covariance(residuals, count) * np.outer(scales, scales))
        gains = np.sqrt(SHRINKAGE / (values + SHRINKAGE)) - 1
        return cls(scales / np.sqrt(SHRINKAGE), np.ascontiguousarray(axes), gains)

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        return self._decorrelated(offsets * self.scales)

    def coordinates(self, offsets: np.ndarray) -> np.ndarray:
        """Return all that the distances of `offsets` need, in half the time that whitening them takes."""
        scaled = offsets * self.scales
        return np.hstack([scaled, scaled @ self.axes])

    @cached_property
    def weights(self) -> np.ndarray:
        """What the square of each of `coordinates` adds to a distance."""
        return np.concatenate([np.ones(len(self.scales)), self.gains * (self.gains + 2)])

    def transposed(self, whitened: np.ndarray) -> np.ndarray:
        """Apply the transpose of this whitening."""
        return self._decorrelated(whitened) * self.scales

    def _decorrelated(self, scaled: np.ndarray) -> np.ndarray:
        return scaled + ((scaled @ self.axes) * self.gains) @ self.axes.T

    def by_feature(self, whitened: np.ndarray) -> np.ndarray:
        """Return `whitened` as it is: the symmetric root is the corr-max transformation already."""
        return whitened


@dataclass(frozen=True)
class Gaussian:
    """A fitted model: one mean for each class, and the whitening of their shared covariance."""

    means: np.ndarray
    """(classes, d)."""
    classes: np.ndarray
    """The label of each mean."""
    whitening: FullWhitening | ShrunkWhitening

    @classmethod
    def fit(
        cls,
        chunks: Chunks,
        labels: np.ndarray,
        note: Callable[[str], None],
        blocks: np.ndarray | None = None,
        distinct: int | None = None,
        predicted: bool = False,
    ) -> "Gaussian":
        """Fit to the features in `chunks`.

        Args:
            chunks: the features.
            labels: (N,) their classes.
            note: is told of any fallback.
            blocks: (d,) numbers that features in the same unit share. By default all are in one unit.
            distinct: how many of the images are no near copies of each other. By default all.
            predicted: whether the network's predictions replace missing labels, which a note then says.
        """
        count, distinct = len(labels), distinct or len(labels)
        classes, members = np.unique(labels, return_inverse=True)
        means = _class_means(chunks, members)

        def residuals() -> Iterator[np.ndarray]:
            return (chunk - means[chunk_members] for chunk, chunk_members in _paired(chunks, members))

        needed = IMAGES_A_FEATURE * means.shape[1]
        covariance = _covariance(residuals, count) if distinct >= needed else None
        if covariance is None:
            variances = sum(np.einsum("nd,nd->d", chunk, chunk) for chunk in residuals()) / count
        else:
            variances = np.diag(covariance)
        no_spread = np.sqrt(np.max(variances)) <= FLOAT32_NOISE * np.abs(means).max()

        if len(classes) > 1 and (no_spread or distinct < 2 * len(classes)):
            source = ", as the network predicts them" if predicted else ""
            text = (
                f"The {distinct:,} different fitting images (near copies count once) fall into "
                f"{len(classes):,} classes{source}. They show too little spread within a class, so one "
                f"Gaussian serves for all. Class means need at least {2 * len(classes):,} different images."
            )
            note(Detail(text))
            return cls.fit(chunks, np.zeros_like(labels), note, blocks, distinct)
        if no_spread:
            raise MalcomError("The chosen layers give the same features for all the fitting images.")
        variances = _raise_sparse(np.asarray(variances), residuals, count, distinct, blocks)
        if covariance is not None:
            np.fill_diagonal(covariance, variances)
            return cls(means, classes, FullWhitening.fit(covariance))
        text = f"{means.shape[1]:,} features need at least {needed:,} different fitting images"
        note(Shrunk(f"{text}, and there are {distinct:,} (near copies count once): {SHRUNK}"))
        return cls(means, classes, ShrunkWhitening.fit(residuals, variances, count))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Gaussian":
        """Return the model whose `to_arrays` gave `arrays`."""
        kind = FullWhitening if "matrix" in arrays else ShrunkWhitening
        return cls(arrays["means"], arrays["classes"], kind(*(arrays[field.name] for field in fields(kind))))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the means, the classes and the whitening, by name, for storing."""
        whitening = {field.name: getattr(self.whitening, field.name) for field in fields(self.whitening)}
        return {"means": self.means, "classes": self.classes} | whitening

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Return the squared Mahalanobis distance (n,) from `features` (n, d) to the nearest class mean."""
        return self.nearest(features)[0]

    def nearest(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `distances(features)`, and the row of `means` from which each was taken, both (n,)."""
        points, weights = self.whitening.coordinates(features - self.means[0]), self.whitening.weights
        means, squares = self._mean_coordinates
        nearest = np.argmin(squares - 2 * (points * weights) @ means.T, axis=1)
        return np.square(points - means[nearest]) @ weights, nearest

    def nearest_classes(self, features: np.ndarray) -> np.ndarray:
        """Return the label (n,) of the class mean nearest to each of `features` (n, d)."""
        return self.classes[self.nearest(features)[1]]

    def contributions(self, features: np.ndarray) -> np.ndarray:
        """Split the distances of `features` (n, d) into non-negative shares (n, d) that add up to them."""
        return self.whitening.by_feature(self._offsets(features)) ** 2

    def slopes(self, features: np.ndarray) -> np.ndarray:
        """(n, d): Σ⁺δ, for the offset δ from the nearest mean. Its product with δ is the distance."""
        return self.whitening.transposed(self._offsets(features))

    def _offsets(self, features: np.ndarray) -> np.ndarray:
        return self.whitening(features - self.means[self.nearest(features)[1]])

    @cached_property
    def _mean_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        means = self.whitening.coordinates(self.means - self.means[0])
        return means, np.einsum("kd,kd,d->k", means, means, self.whitening.weights)


def _paired(chunks: Chunks, members: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    start = 0
    for chunk in chunks():
        yield chunk, members[start : start + len(chunk)]
        start += len(chunk)


def _class_means(chunks: Chunks, members: np.ndarray) -> np.ndarray:
    sizes = np.bincount(members)
    sums = np.zeros((len(sizes), next(chunks()).shape[1]))
    for chunk, chunk_members in _paired(chunks, members):
        for member in np.unique(chunk_members):
            sums[member] += chunk[chunk_members == member].sum(axis=0)
    return sums / sizes[:, None]


def _covariance(residuals: Chunks, count: int) -> np.ndarray:
    products = (chunk.T @ chunk for chunk in residuals())
    total = next(products)
    for product in products:
        total += product
    total /= count
    return total


def _raise_sparse(
    variances: np.ndarray, residuals: Chunks, count: int, distinct: int, blocks: np.ndarray | None
) -> np.ndarray:
    """Return `variances` (d,), raised for the features that varied on few of the `distinct` images, or none.

    The pseudo-inverse would ignore a dead feature when it fires. One that fired faintly on an image or two
    would give its next ordinary firing a distance beyond that of any OOD image.
    """
    blocks = np.zeros(len(variances), int) if blocks is None else blocks

    def block_means(values: np.ndarray) -> np.ndarray:
        return (np.bincount(blocks, values) / np.bincount(blocks))[blocks]

    least = len(variances) * EPSILON * variances.max()
    alive, usual = variances > least, block_means(variances)
    usual = np.where(usual > least, usual, variances.mean())
    # (Σr²)² / Σr⁴ is k for a feature that fires alike on k images, and N / 3 for a Gaussian one.
    fourths = sum(np.einsum("nd,nd->d", squares, squares) for squares in map(np.square, residuals()))
    images = count * distinct * variances**2 / np.where(alive, fourths, np.inf)
    sparseness = alive * np.clip(1 - images / min(SPARSE_IMAGES, distinct / 6), 0, 1)
    if distinct >= IMAGES_A_FEATURE * len(variances):
        sparseness /= distinct
    # Where many features barely fired, one that never did is probably just another of them.
    shares = np.where(alive, sparseness, np.maximum(block_means(sparseness), 1 / distinct))
    return np.maximum(variances, shares * usual)
