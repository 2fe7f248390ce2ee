"""The feature table: all that the detectors need to know of a set of images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from malcom.compression.tncd import ncd_from_lengths, tncd_from_lengths
from malcom.data.labels import NO_LABEL
from malcom.errors import MalcomError
from malcom.networks.taps import Layer

Rows = Sequence[int] | np.ndarray | slice
CHUNK_VALUES = 1 << 19
SAME_IMAGE = 1e-5
"""An image's means move by less than this share of the largest from one batch to another."""


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """One row an image (N) and one column a channel (D), the tapped layers side by side."""

    layers: tuple[Layer, ...]
    logits: np.ndarray
    """(N, classes) float32."""
    gap: np.ndarray
    """(N, D) float32: the mean of each map."""
    labels: np.ndarray
    """(N,): the true class, or -1 where none is known."""
    indices: np.ndarray
    """(N,): where each row's image is in its set. Unreadable images leave gaps."""
    lengths: np.ndarray | None = None
    """(N, 3, D) unsigned: C(x), C(xy), C(yx). None when the maps were not compressed."""
    reference_lengths: np.ndarray | None = None
    """(D,): C(y)."""
    skipped: tuple[str, ...] = ()
    """A message for each image that could not be read."""

    def __len__(self) -> int:
        return len(self.logits)

    @property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @property
    def probabilities(self) -> np.ndarray:
        """(N, classes) float64: the softmax."""
        shares = np.exp(self.logits.astype(np.float64) - self.logits.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    @property
    def fitting_labels(self) -> np.ndarray:
        """The labels, with the network's prediction wherever there is none."""
        return np.where(self.labels == NO_LABEL, self.predictions, self.labels)

    @property
    def c_x(self) -> np.ndarray:
        return self._length(0)

    @property
    def c_xy(self) -> np.ndarray:
        return self._length(1)

    @property
    def c_yx(self) -> np.ndarray:
        return self._length(2)

    @property
    def c_y(self) -> np.ndarray:
        return _compressed(self.reference_lengths)

    @property
    def tncd(self) -> np.ndarray:
        """(N, D) float64, computed anew at each use; `values` gives a part of it."""
        return self.values("tncd")

    def values(self, kind: str, columns: Rows = slice(None)) -> np.ndarray:
        """Some columns of "gap", "tncd", "ncd" (the textbook NCD) or "length" (C(x)), as float64."""
        if kind == "gap":
            return self.gap[:, columns].astype(np.float64)
        lengths = _compressed(self.lengths)[:, :, columns]
        if kind == "length":
            return lengths[:, 0].astype(np.float64)
        formula = {"tncd": tncd_from_lengths, "ncd": ncd_from_lengths}[kind]
        return formula(lengths[:, 0], self.c_y[columns], lengths[:, 1], lengths[:, 2])

    def columns(self, layer: str) -> slice:
        """Where a layer's channels lie."""
        start = 0
        for candidate in self.layers:
            if candidate.name == layer:
                return slice(start, start + candidate.channels)
            start += candidate.channels
        names = ", ".join(candidate.name for candidate in self.layers)
        raise MalcomError(f"{layer!r} is not a tapped layer. These are: {names}.")

    def channels(self) -> list[tuple[str, int]]:
        """The layer and channel of each column."""
        return [(layer.name, channel) for layer in self.layers for channel in range(layer.channels)]

    def take(self, rows: Rows) -> "FeatureTable":
        return replace(
            self,
            logits=self.logits[rows],
            gap=self.gap[rows],
            labels=self.labels[rows],
            indices=self.indices[rows],
            lengths=None if self.lengths is None else self.lengths[rows],
        )

    def repeats(self, other: "FeatureTable") -> np.ndarray:
        """(N,): whether a row's image is also in `other`, going by its maps' means, up to float noise."""
        sums = other.gap.sum(axis=1, dtype=np.float64)
        order = np.argsort(sums)
        found = [np.zeros(0, bool)]
        for chunk in self.chunks():
            places = np.searchsorted(sums[order], chunk.gap.sum(axis=1, dtype=np.float64))
            nearest = (other.gap[order.take(places + step, mode="clip")] for step in range(-2, 2))
            distance = np.min([np.abs(chunk.gap - rows).max(axis=1) for rows in nearest], axis=0)
            found.append(distance <= SAME_IMAGE * np.abs(chunk.gap).max(axis=1))
        return np.concatenate(found)

    def with_labels(self, labels: np.ndarray) -> "FeatureTable":
        return replace(self, labels=labels)

    def chunks(self, rows: np.ndarray | None = None) -> Iterator["FeatureTable"]:
        """The table, or some of its rows, in pieces that are small even as float64."""
        step = max(256, CHUNK_VALUES // self.gap.shape[1])
        for start in range(0, len(self if rows is None else rows), step):
            piece = slice(start, start + step)
            yield self.take(piece if rows is None else rows[piece])

    def _length(self, which: int) -> np.ndarray:
        # Signed, so that differences of lengths do not wrap around.
        return _compressed(self.lengths)[:, which].astype(np.int32)


def _compressed(lengths: np.ndarray | None) -> np.ndarray:
    if lengths is None:
        raise MalcomError("This feature table has no LZW lengths: its detector did not need any.")
    return lengths
