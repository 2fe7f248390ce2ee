"""The patches of a pair's fitting images that excite a channel most."""

from numbers import Integral

import numpy as np

from malcom.features import peaks
from malcom.features.peaks import Patch
from malcom.networks.capture import Network
from malcom.networks.taps import Tap
from malcom.pairs.tables import Tables
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest

KEPT = 16
"""The search keeps this many images for each channel, unless more are asked for."""


def is_searched(tables: Tables) -> bool:
    """Whether `top_patches` can do without a pass over the fitting images of `tables`."""
    return ("peaks", KEPT) in tables.memo or cache.has(_key(tables, KEPT))


def search(tables: Tables, progress: Progress = silent, count: int = KEPT) -> dict[str, np.ndarray]:
    """Return each channel's `count` highest peaks among the fitting images of `tables`.

    One pass serves all layers, and its result is cached.
    """

    def run() -> dict[str, np.ndarray]:
        tables.check_weights()
        return peaks.highest_peaks(tables.network, tables.source("train"), count, progress)

    return tables.memo.get(("peaks", count), lambda: cache.arrays(_key(tables, count), run))


def find(tables: Tables, layer: str, channel: int, count: int) -> list[Patch]:
    """Return the `count` top patches of `channel` in `layer`, among the fitting images of `tables`."""
    network = tables.network
    tap = checked_tap(network, layer, channel)
    if not isinstance(count, Integral) or count < 1:
        raise MalcomError(f"count must be a whole number, 1 or more, not {count!r}.")
    found, column = search(tables, count=max(int(count), KEPT)), peaks.peak_column(network, tap, channel)
    best = found["indices"][:count, column].astype(np.int64)
    return sorted(
        peaks.patches(network, tables.source("train", best), tap, channel), key=lambda each: -each.value
    )


def checked_tap(network: Network, layer: str, channel: int) -> Tap:
    """Return the tap of any `layer` of `network`, if that has this `channel`."""
    tap = network.tap(layer)
    if not isinstance(channel, Integral) or not 0 <= channel < tap.layer.channels:
        raise MalcomError(f"{layer} has channels 0 to {tap.layer.channels - 1}, not {channel!r}.")
    return tap


def _key(tables: Tables, count: int) -> str:
    fitting = tables.sets.images("train").fingerprint()
    layers = list(tables.network.all_taps)
    return digest("peaks", tables.network_key, layers, fitting, count)
