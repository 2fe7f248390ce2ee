"""How far from a bank good pictures usually lie, place by place.

Some places vary more than others in good parts, such as a rim or a picture's corner. Taking off what is
usual there keeps them from setting the threshold for all.
"""

from typing import NamedTuple

import numpy as np
import scipy  # its parts are imported on first use
import torch

from malcom.features.bank import Bank, Spares, nearest

SIDE = 32
"""Of a map, which is stretched over a picture of any size."""
BLUR_CELLS, LEAST_BLUR = 2.5, 0.7
"""The deviation of a map's blur, in a picture's cells, and at least in its own."""
PRIOR_CELLS = 2
"""A place with few sampled cells is drawn towards the mean of all, with the weight of so many."""


class Usual(NamedTuple):
    """The mean distance of good pictures' cells, each measured without its picture's group."""

    of_all: np.ndarray
    """(SIDE, SIDE) float32"""
    groups: np.ndarray
    """(G,) sorted. A saved detector has none."""
    of_others: np.ndarray
    """(G, SIDE, SIDE): the same map without each of `groups`."""

    @classmethod
    def of(
        cls,
        bank: Bank,
        spares: Spares,
        sample: np.ndarray,
        where: np.ndarray,
        groups: np.ndarray,
        grid: np.ndarray,
    ) -> "Usual":
        """Return the maps of a `bank` and its `spares`.

        Args:
            sample: (m, d) cells of good pictures.
            where: (m, 2) their places, with a picture from 0 to 1 on both axes.
            groups: (m,) their pictures' groups.
            grid: (2,) the cells along each side of a typical picture.
        """
        named, bins = np.unique(groups), (where * SIDE).astype(int)
        totals = np.zeros((len(named), 2, SIDE, SIDE))
        for group, (sums, counts) in zip(named, totals, strict=True):
            own = groups == group
            kept, cells = map(torch.from_numpy, (spares.without(bank, group), sample[own] * bank.scales))
            np.add.at(sums, tuple(bins[own].T), nearest(kept, cells)[0].numpy())
            np.add.at(counts, tuple(bins[own].T), 1)
        blur = np.maximum(BLUR_CELLS * SIDE / grid, LEAST_BLUR)
        totals = scipy.ndimage.gaussian_filter(totals, (0, 0, *blur)) * 2 * np.pi * blur.prod()
        everything = totals.sum(axis=0)
        return cls(_mean(everything), named, np.stack([_mean(everything - own) for own in totals]))

    def without(self, group: int | None) -> np.ndarray:
        """Return the map (SIDE, SIDE) for when `group`, if any, is left out."""
        return next(iter(self.of_others[self.groups == group]), self.of_all)


def _mean(totals: np.ndarray) -> np.ndarray:
    sums, counts = totals
    return ((sums + PRIOR_CELLS * sums.sum() / counts.sum()) / (counts + PRIOR_CELLS)).astype(np.float32)
