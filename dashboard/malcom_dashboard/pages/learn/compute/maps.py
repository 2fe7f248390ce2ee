"""What happens to one real feature map: shuffled, scanned and quantized."""

from dataclasses import dataclass

import numpy as np

from malcom.analysis.inspection import inspect_reference
from malcom.compression.hilbert import scan_order
from malcom.compression.kernel import lzw_length
from malcom.compression.quantizer import Step, lloyd_max_steps, quantize
from malcom.features.encoder import SAMPLE_IMAGES, FirstPass
from malcom.features.inputs import SetSource
from malcom.pairs import Pair

SHUFFLE_STEPS = 20
HILBERT_ORDERS = 5
HISTOGRAM_BINS = 64


@dataclass(frozen=True)
class Example:
    """One channel of the pair's reference image."""

    pixels: np.ndarray
    layer: str
    channel: int
    map: np.ndarray
    thresholds: np.ndarray
    order: np.ndarray

    def symbols(self, thresholds: np.ndarray) -> np.ndarray:
        """Return the map (H, W), quantized by `thresholds` (levels − 1,)."""
        return quantize(self.map.reshape(1, -1), thresholds[None]).reshape(self.map.shape)

    def length(self, values: np.ndarray) -> int:
        """Return the LZW length of any map `values` (H, W), under this channel's scan and quantizer."""
        string = quantize(values.reshape(1, -1)[:, self.order], self.thresholds[None])[0]
        return lzw_length(string, len(self.thresholds) + 1)


def _example(pair: Pair, layer: int, channel: int) -> Example:
    image, name, coder = inspect_reference(pair), pair.layers[layer].name, pair.encoder().coders[layer]
    return Example(
        image.pixels, name, channel, image.maps[name][channel], coder.thresholds[channel], coder.order
    )


def example(pair: Pair) -> Example:
    """Of the largest maps of `pair`'s reference, return the one to which shuffling adds most codes."""
    layer = int(np.argmax([layer.height * layer.width for layer in pair.layers]))
    maps, coder = inspect_reference(pair).maps[pair.layers[layer].name], pair.encoder().coders[layer]
    mixed = maps.reshape(len(maps), -1)[:, np.random.default_rng(0).permutation(coder.order.size)]
    before, after = coder.lengths(np.stack([maps, mixed.reshape(maps.shape)]))[0]
    return _example(pair, layer, int(np.argmax(after - before)))


@dataclass(frozen=True)
class Shuffle:
    """A partly shuffled map (H, W), with its mean and its LZW length."""

    share: float
    """Of the cells that took part."""
    map: np.ndarray
    mean: float
    length: int


def shuffles(source: Example) -> list[Shuffle]:
    """Return the map of `source` with more and more of its cells shuffled, from none to all."""
    random = np.random.default_rng(0)
    cells = random.permutation(source.map.size)
    values, done, frames = source.map.copy(), 0, []
    for share in np.linspace(0, 1, SHUFFLE_STEPS + 1):
        # Fisher and Yates's shuffle, stopped on the way, so that each frame builds on the last.
        for joining in range(done, done := round(share * values.size)):
            swapped = cells[[joining, int(random.integers(joining + 1))]]
            values.flat[swapped] = values.flat[swapped[::-1]]
        mean = float(np.sort(values, axis=None).mean(dtype=np.float64))
        frames.append(Shuffle(float(share), values.copy(), mean, source.length(values)))
    return frames


@dataclass(frozen=True)
class Scan:
    """One way through a square map."""

    map: np.ndarray
    cells: np.ndarray
    """(side², 2): the row and column of each step."""
    stretch: slice
    """As many steps as a row has cells, from the middle of the way."""

    @property
    def signal(self) -> np.ndarray:
        """The map's values (side²,) in scan order."""
        return self.map[tuple(self.cells.T)]

    @property
    def longest_step(self) -> int:
        """In cells, across or down."""
        return int(np.abs(np.diff(self.cells, axis=0)).max())

    @property
    def patch(self) -> tuple[int, int]:
        """The height and width that the stretch covers."""
        height, width = np.ptp(self.cells[self.stretch], axis=0) + 1
        return int(height), int(width)


def scan(values: np.ndarray, order: int, kind: str) -> Scan:
    """Resample the map `values` (H, W) to 2**order cells a side, and scan it by `kind`, one of `SCANS`."""
    side = 2**order
    for axis in (0, 1):
        size = values.shape[axis]
        parts = np.moveaxis(np.repeat(values, side, axis=axis), axis, 0)
        values = np.moveaxis(parts.reshape(side, size, -1).mean(axis=1), 0, axis)
    cells = np.column_stack(np.divmod(scan_order(side, side, kind), side))
    return Scan(values, cells, slice(side * side // 2, side * side // 2 + side))


@dataclass(frozen=True)
class Settling:
    """Lloyd-Max on the very sample that the pair's quantizer was fitted on."""

    source: Example
    edges: np.ndarray
    counts: np.ndarray
    steps: list[Step]


def settling(pair: Pair) -> Settling:
    """Return the Lloyd-Max rounds on one channel of `pair`: of its larger maps, the fullest histogram's."""
    seed = pair.settings.seed
    drawn = SetSource(pair.images("train"), pair.preprocessing).draw(SAMPLE_IMAGES, seed)
    samples = FirstPass.over(pair.network, drawn, seed).values()
    areas = [layer.height * layer.width for layer in pair.layers]
    histograms = {
        (layer, channel): np.histogram(values.astype(np.float64), HISTOGRAM_BINS)
        for layer, area in enumerate(areas)
        if 4 * area >= max(areas)
        for channel, values in enumerate(samples[layer])
    }
    layer, channel = max(histograms, key=lambda place: np.log1p(histograms[place][0]).sum())
    counts, edges = histograms[layer, channel]
    steps = lloyd_max_steps(samples[layer][channel], pair.settings.levels)
    return Settling(_example(pair, layer, channel), edges, counts, steps)
