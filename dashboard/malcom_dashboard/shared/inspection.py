"""Inspect one image: its maps, and each step from a map to its tNCD."""

import math
from dataclasses import dataclass

import numpy as np

from malcom.compression.lzw import Phrase, plain_length, trace
from malcom.compression.quantizer import quantize
from malcom.compression.tncd import tncd_from_lengths
from malcom.data.originals import Original
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, lowest_rate, p_values, threshold
from malcom.features.extractor import capture_maps
from malcom.features.inputs import TensorSource
from malcom.features.peaks import Patch, patches
from malcom.networks.capture import Network
from malcom.networks.tracing import layer_maps
from malcom.pairs import Pair, judging
from malcom.support.errors import MalcomError
from malcom.support.memo import memoized
from malcom.table import FeatureTable, Layer
from malcom_dashboard.shared.samples import table_and_maps

USUAL_SHARE = 0.95


@dataclass(frozen=True)
class Inspection:
    """One image with its feature maps and its row of features."""

    pixels: np.ndarray
    """(H, W, C) in 0..255."""
    maps: dict[str, np.ndarray]
    """(C, H, W) for each tapped layer."""
    row: FeatureTable
    """The image's features against the pair's reference."""

    def tncd(self, layer: str) -> np.ndarray:
        """Return the tNCD of each channel of `layer`, (C,)."""
        return self.row.values("tncd", self.row.columns(layer))[0]


@dataclass(frozen=True)
class Trail:
    """One channel of one image, step by step."""

    map: np.ndarray
    signal: np.ndarray
    """The map's values in scan order."""
    symbols: np.ndarray
    phrases: list[Phrase]


@dataclass(frozen=True)
class ChannelStory:
    """One channel of an image and of the reference, from the maps to the four LZW lengths."""

    order: np.ndarray
    """Flat row-major indices, in scan order."""
    thresholds: np.ndarray
    image: Trail
    reference: Trail
    c_x: int
    c_y: int
    c_xy: int
    c_yx: int

    @property
    def tncd(self) -> float:
        """The tNCD between the image's string and the reference's."""
        return float(tncd_from_lengths(self.c_x, self.c_y, self.c_xy, self.c_yx))


@dataclass(frozen=True)
class UsualRange:
    """For each channel of a layer, the median tNCD and the bounds of the middle `USUAL_SHARE`."""

    low: np.ndarray
    median: np.ndarray
    high: np.ndarray

    def excludes(self, tncd: np.ndarray) -> np.ndarray:
        """Whether each of `tncd` (..., C) lies outside its channel's bounds."""
        return (tncd < self.low) | (tncd > self.high)

    def oddness(self, tncd: np.ndarray) -> np.ndarray:
        """Return how far `tncd` (..., C) lies from the median, with 1 at the bound on its side."""
        reach = np.where(tncd > self.median, self.high - self.median, self.median - self.low)
        # A channel that hardly ever varies has no reach; a tiny change there must not outrank all others.
        return (np.abs(tncd - self.median) + 0.02) / (reach + 0.02) * (tncd != self.median)


def inspect_image(
    pair: Pair, pixels: np.ndarray, row: FeatureTable | None = None, full: Original | None = None
) -> Inspection:
    """Run `pair`'s network on one image's `pixels` (H, W, C). A known `row` saves compressing the maps.

    Without one, `patch-knn` may judge the image's `full` size.
    """
    if row is None:
        row, batches = table_and_maps(pair, pixels[None], [full] if full else [])
        return Inspection(pixels, {layer: maps[0] for layer, maps in batches.items()}, row)
    maps = capture_maps(pair.network, pair.preprocessing.normalize(pixels[None]))
    return Inspection(pixels, dict(zip(row.layer_names, maps, strict=True)), row)


def inspect_row(pair: Pair, name: str, row: int) -> Inspection:
    """Return the inspection of the image in a `row` of the table of `pair`'s set `name`."""
    table = pair.features(name).take([row])
    return inspect_image(pair, pair.pixels(name, table.indices)[0], table)


@memoized
def inspect_reference(pair: Pair) -> Inspection:
    """Return the inspection of `pair`'s reference image. It is computed once."""
    is_reference = pair.features("train").indices == pair.tables.reference_index
    return inspect_row(pair, "train", int(is_reference.argmax()))


def maps_at(pair: Pair, pixels: np.ndarray, layer: str, network: Network | None = None) -> np.ndarray:
    """Return the maps (C, H, W) of `pixels` at any `layer` of `pair`'s network, or of another `network`."""
    network = network or pair.network
    return layer_maps(network, pair.preprocessing.normalize(pixels[None]), network.tap(layer))[0].numpy()


def all_layers(pair: Pair) -> dict[str, Layer]:
    """Return the layers of `pair`'s network by name, the tapped ones first."""
    return {it.name: it for it in (*pair.layers, *(tap.layer for tap in pair.network.all_taps.values()))}


def strengths(maps: np.ndarray) -> np.ndarray:
    """Return the root mean square of each of `maps` (C, H, W)."""
    return np.sqrt(np.square(maps, dtype=np.float64).mean(axis=(1, 2)))


def own_patch(pair: Pair, pixels: np.ndarray, layer: str, channel: int) -> Patch:
    """Return the patch of `pixels` (H, W, C) that excites `channel` in `layer` of `pair`'s network most."""
    source = TensorSource(pair.preprocessing.normalize(pixels[None]))
    return patches(pair.network, source, pair.network.tap(layer), channel)[0]


def channel_story(
    pair: Pair, image: Inspection, layer: str, channel: int, reference: Inspection | None = None
) -> ChannelStory:
    """Follow `channel` of `layer` from the map to the tNCD, for `image` and `pair`'s reference.

    Another `reference` gives what `pair.variant` would: the quantizers do not depend on it.
    """
    if not 0 <= channel < len(image.maps[layer]):
        raise MalcomError(f"{layer} has channels 0 to {len(image.maps[layer]) - 1}, not {channel}.")
    coder = pair.tables.encoder().coders[list(image.maps).index(layer)]
    thresholds = coder.thresholds[channel]

    def trail(source: Inspection, symbols: np.ndarray | None = None) -> Trail:
        values = source.maps[layer][channel]
        signal = values.ravel()[coder.order]
        symbols = quantize(signal[None], thresholds[None])[0] if symbols is None else symbols
        return Trail(values, signal, symbols, trace(symbols, coder.levels))

    x = trail(image)
    y = trail(reference) if reference else trail(inspect_reference(pair), coder.reference[channel])
    # In plain Python: for one channel, that is faster than starting the compiled kernel.
    joined = (plain_length(np.r_[a.symbols, b.symbols], coder.levels) for a, b in ((x, y), (y, x)))
    return ChannelStory(coder.order, thresholds, x, y, len(x.phrases), len(y.phrases), *joined)


@memoized
def usual_range(pair: Pair, layer: str) -> UsualRange:
    """Return the range of each channel's tNCD in `layer` over `pair`'s test images."""
    table, tail = pair.features("test"), (1 - USUAL_SHARE) / 2
    columns = table.columns(layer)
    firsts = range(columns.start, columns.stop, 128)  # in pieces, to save memory
    pieces = (table.values("tncd", slice(first, min(first + 128, columns.stop))) for first in firsts)
    return UsualRange(*np.hstack([np.quantile(it, [tail, 0.5, 1 - tail], axis=0) for it in pieces]))


def blank_length(layer: Layer) -> int:
    """Return the LZW length of a map of `layer` that is all one symbol: its phrases are 1, 2, 3… long."""
    return math.ceil((math.sqrt(8 * layer.height * layer.width + 1) - 1) / 2)


def telling_ranks(pair: Pair, layer: str, row: FeatureTable, *beside: FeatureTable) -> np.ndarray:
    """Return how odd each channel's tNCD is in `layer` for `row`, (C,); below 0 if it has little to show.

    A map has enough to show if its LZW length lies a third of the way or more from a blank map's to the
    layer's longest. With other images `beside` it, each channel counts by its shortest length.
    """
    columns = row.columns(layer)
    lengths = np.min([each.values("length", columns)[0] for each in (row, *beside)], axis=0)
    enough = (2 * blank_length(next(it for it in pair.layers if it.name == layer)) + lengths.max()) / 3
    oddness = usual_range(pair, layer).oddness(row.values("tncd", columns)[0])
    return np.where(lengths >= enough, oddness, -1 / (1 + oddness))


def telling_channel(pair: Pair, row: FeatureTable, layer: str) -> int:
    """Return the channel of `layer` to open on for `row`: the oddest that has something to show."""
    return int(telling_ranks(pair, layer, row).argmax())


def clearest_rows(pair: Pair, name: str, detector: str = "malcom") -> np.ndarray:
    """Return the rows of `pair`'s set `name`, first those that `detector` flags while the network is sure."""
    shares = tail_shares(pair, detector, pair.scores(detector, name))
    band = np.digitize(shares, [0.01, DEFAULT_FALSE_ALARM_RATE], right=True)
    rows = np.lexsort((pair.scores("baseline", name) if has_confidence(pair) else shares, band))
    # Among the first few, lead with one that shows it in the first layer, whose maps are the largest.
    few, layer = rows[:24][band[rows[:24]] == band[rows[0]]], pair.layers[0].name
    table = pair.features(name).take(few)
    oddness = usual_range(pair, layer).oddness(table.values("tncd", table.columns(layer))).max(axis=1)
    rows[: len(few)] = few[np.argsort(-oddness, kind="stable")]
    return rows


def has_confidence(pair: Pair) -> bool:
    """Whether the softmax of `pair`'s network says anything about its images."""
    return judging.predictions_matter(pair) and not pair.headless


def normal_scores(pair: Pair, detector: str) -> np.ndarray:
    """Return `detector`'s sorted scores of `pair`'s held-out images or, without a threshold, test images."""
    if pair.has_threshold:
        return judging.calibrated(pair, detector).held_out
    return np.sort(pair.scores(detector, "test"))


def tail_shares(pair: Pair, detector: str, scores: np.ndarray) -> np.ndarray:
    """Return the p-values of `detector`'s `scores` (N,) among its `normal_scores`."""
    return p_values(scores, normal_scores(pair, detector))


def threshold_at(pair: Pair, detector: str, rate: float) -> float:
    """Return the score above which `pair`'s `detector` flags an image, at the false-alarm `rate`."""
    return threshold(judging.calibrated(pair, detector).held_out, rate)


def rate_or_usual(pair: Pair, rate: float | None, detector: str | None = None) -> float | None:
    """Return the false-alarm `rate`, or else the usual one of `pair`; None if it has no threshold.

    It is raised to the lowest that `detector` can promise: `patch-knn` may have more calibration images.
    """
    if not pair.has_threshold:
        return None
    return max(rate or judging.usual_rate(pair), lowest_rate(judging.calibration_count(pair, detector)))
