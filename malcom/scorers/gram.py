"""Gram matrices (Sastry and Oore 2020): how far the channels' correlations lie outside their usual range.

For a layer's maps F (channels × places) and each order p from 1 to 10:

    g = (row sums of Fᵖ Fᵖᵀ)^(1/p), with the power and the root taken value by value
    δ(layer) = Σ over p and channels of relu(low − g) / |low| + relu(g − high) / |high|
    score(x) = Σ over layers of δ(layer) / its mean on held-out images

low and high are the extremes of g on the fitting images of the predicted class. The layers are every
convolution and the taps.
"""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation, explain_parts
from malcom.scorers.own_classes import split_off
from malcom.table import FeatureTable

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 1000
"""Of the fitting images, for the layers' means. The calibration images set only the threshold."""
LEAST_OF_A_CLASS = 10
"""A class with fewer fitting images takes the range of all: nearly any image would lie outside its own."""
TINY = 1e-6


class GramScorer(Scorer):
    """Flags the images whose channels fire together more, or less, than in any fitting image of their class.

    Args:
        orders: the highest order p.
        seed: draws the held-out images.
    """

    name = "gram"
    title = "Gram"
    source = "Sastry and Oore 2020"
    summary = "correlations of channels outside their usual range"
    needs = ("network",)

    def __init__(self, orders: int = 10, seed: int | None = None):
        self.orders, self.seed = orders, seed

    def fit(self, table: FeatureTable) -> Self:
        self.layers_ = list(dict.fromkeys([*table.network.convolutions, *table.layer_names]))
        fitting, held_out = split_off(table, HELD_OUT_SHARE, MOST_HELD_OUT, self.seed or 0)
        predicted = fitting.fitting_labels if table.headless else fitting.predictions
        classes, counts = np.unique(predicted, return_counts=True)
        self.classes_ = classes[counts >= LEAST_OF_A_CLASS]
        rows = iter(self._range_of(predicted))
        for number, layers in enumerate(self._row_sums(fitting)):
            values = np.hstack(layers)
            if not number:
                self.starts_ = np.cumsum([0, *(layer.shape[1] for layer in layers[:-1])])
                self.low_ = np.full((len(self.classes_) + 1, values.shape[1]), np.inf, np.float32)
                self.high_ = -self.low_
            for image, row in zip(values, rows, strict=False):
                self.low_[row] = np.minimum(self.low_[row], image)
                self.high_[row] = np.maximum(self.high_[row], image)
        self.low_[-1], self.high_[-1] = self.low_.min(axis=0), self.high_.max(axis=0)
        usual = self._deviations(held_out).mean(axis=0)
        # With few images, none may lie outside a layer's range.
        self.usual_ = np.where(usual > 0, usual, usual.mean() or 1)
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return (self._deviations(table) / self.usual_).sum(axis=1)

    def explain(self, row: FeatureTable) -> Explanation:
        """Return one contribution for each layer."""
        return explain_parts(dict(zip(self.layers_, self._deviations(row)[0] / self.usual_, strict=True)))

    def _range_of(self, predicted: np.ndarray) -> np.ndarray:
        """The row of `low_` and `high_` for each of the `predicted` classes. The last is that of all."""
        return np.where(np.isin(predicted, self.classes_), np.searchsorted(self.classes_, predicted), -1)

    def _row_sums(self, table: FeatureTable) -> Iterator[list[np.ndarray]]:
        for batch in table.batches():
            with torch.no_grad():
                layers = table.network.maps(batch, self.layers_, partial(row_sums, orders=self.orders))
            yield [layer.cpu().numpy() for layer in layers]

    def _deviations(self, table: FeatureTable) -> np.ndarray:
        """(N, layers): δ."""
        ranges, found = self._range_of(table.predictions), []
        for values in map(np.hstack, self._row_sums(table)):
            rows, ranges = np.split(ranges, [len(values)])
            low, high = self.low_[rows], self.high_[rows]
            outside = np.maximum(low - values, 0) / (np.abs(low) + TINY)
            outside += np.maximum(values - high, 0) / (np.abs(high) + TINY)
            found.append(np.add.reduceat(outside, self.starts_, axis=1, dtype=np.float64))
        return np.concatenate(found)


def row_sums(maps: Tensor, orders: int) -> Tensor:
    """Return g (n, orders × C) for `maps` (n, C, H, W).

    A row's sum is its product with the sum of all rows, so no matrix is formed. Each channel is scaled to a
    peak of 1 first, since a 20th power would leave the range of float32.
    """
    values = maps.flatten(2).contiguous()
    peaks = values.abs().amax(2, keepdim=True).clamp_min(1e-20)
    highest = peaks.amax(1, keepdim=True)
    scaled, shares = values / peaks, (peaks / highest).mT
    powers, sums = scaled.clone(), []
    for order in range(1, orders + 1):
        if order > 1:
            powers *= scaled
        sums.append(shares**order @ powers @ powers.mT)
    stacked = torch.cat(sums, 1)
    roots = 1 / torch.arange(1, orders + 1, device=maps.device)[:, None]
    return (stacked.sign() * stacked.abs() ** roots * peaks.mT * highest).flatten(1)
