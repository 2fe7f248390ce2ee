"""Why a pair's network answers as it does: what excites a channel, and which channels decide a class."""

from numbers import Integral

import numpy as np

from malcom.features import evidence, peaks
from malcom.pairs.tables import Tables
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest

KEPT = 16
"""The search keeps this many images for each channel, unless more are asked for."""


def has_searched_patches(tables: Tables) -> bool:
    """Return whether `top_patches` can do without a pass over the fitting images of `tables`."""
    return (key := _key(tables, KEPT)) in tables.memo or cache.has(key)


def search_patches(tables: Tables, progress: Progress = silent, count: int = KEPT) -> dict[str, np.ndarray]:
    """Return each channel's `count` highest peaks among the fitting images of `tables`.

    One pass, which reports its `progress`, serves all layers. Its result is cached.
    """
    key = _key(tables, count)

    def run() -> dict[str, np.ndarray]:
        tables.keyed.check_weights()
        return peaks.highest_peaks(tables.network, tables.source("train"), count, progress)

    return tables.memo.get(key, lambda: cache.arrays(key, run))


def top_patches(tables: Tables, layer: str, channel: int, count: int) -> list[peaks.Patch]:
    """Return the `count` top patches of `channel` in `layer`, among the fitting images of `tables`."""
    network = tables.network
    tap = network.tap(layer)
    if not isinstance(channel, Integral) or not 0 <= channel < tap.layer.channels:
        raise MalcomError(f"{layer} has channels 0 to {tap.layer.channels - 1}, not {channel!r}.")
    if not isinstance(count, Integral) or count < 1:
        raise MalcomError(f"count must be a whole number, 1 or more, not {count!r}.")
    found = search_patches(tables, count=max(int(count), KEPT))
    best = found["indices"][:count, peaks.peak_column(network, tap, channel)].astype(np.int64)
    patches = peaks.patches(network, tables.source("train", best), tap, channel)
    return sorted(patches, key=lambda patch: -patch.value)


def weigh(
    tables: Tables, pixels: np.ndarray, label: int = -1, against: int | str | None = None
) -> evidence.Evidence:
    """Return `Pair.evidence` cell by cell, for `pixels` (H, W, C) of class `label`, `against` another."""
    sets, classes = tables.sets, list(tables.sets.classes())
    other = classes.index(against) if isinstance(against, str) and against in classes else against
    if other is not None and not (isinstance(other, Integral) and other in range(len(classes))):
        raise MalcomError(f"{against!r} is neither the name nor the number of one of {len(classes)} classes.")
    image, other = sets.preprocessing().normalize(pixels[None]), None if other is None else int(other)
    return evidence.weigh(tables.network, image, tables.class_means(), label, other)


def _key(tables: Tables, count: int) -> str:
    fitting = tables.sets.images("train").fingerprint()
    return digest("peaks", tables.network_key, list(tables.network.all_taps), fitting, count)
