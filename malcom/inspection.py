"""One image under the magnifier: its maps, and each step from a map to its tNCD."""

from dataclasses import dataclass

import numpy as np

from malcom.compression.lzw import Phrase, trace
from malcom.compression.tncd import tncd_from_lengths
from malcom.features import FeatureTable
from malcom.features.extractor import capture
from malcom.features.inputs import TensorSource
from malcom.pairs import Pair


@dataclass(frozen=True)
class Inspection:
    pixels: np.ndarray
    """(H, W, C) in 0..255."""
    maps: dict[str, np.ndarray]
    """(C, H, W) for each tapped layer."""
    row: FeatureTable
    """The image's features against the pair's reference."""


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
        return float(tncd_from_lengths(self.c_x, self.c_y, self.c_xy, self.c_yx))


def features_of(pair: Pair, pixels: np.ndarray) -> FeatureTable:
    """The table for any pixels (n, H, W, C), as the pair's detectors score it."""
    return pair.extractor().table(TensorSource(pair.preprocessing.normalize(pixels)))


def inspect_image(pair: Pair, pixels: np.ndarray) -> Inspection:
    """Run the network on one image (H, W, C). With `pair.variant(reference=i)`, this previews that reference."""
    outputs, encoder = capture(pair.network, pair.preprocessing.normalize(pixels[None])), pair.encoder()
    inputs = outputs.inputs
    row = FeatureTable(
        pair.layers,
        outputs.logits,
        outputs.gap,
        inputs.labels,
        inputs.indices,
        encoder.lengths(outputs.maps),
        encoder.c_y,
    )
    maps = {layer.name: maps[0].cpu().numpy() for layer, maps in zip(pair.layers, outputs.maps, strict=True)}
    return Inspection(pixels, maps, row)


def inspect_reference(pair: Pair) -> Inspection:
    return pair.memo.get(
        "reference", lambda: inspect_image(pair, pair.pixels("train", [pair.reference_index])[0])
    )


def channel_story(pair: Pair, image: Inspection, layer: str, channel: int) -> ChannelStory:
    """Follow one channel of an image, and of the pair's reference, from the map to the tNCD."""
    column = image.row.columns(layer).start + channel
    coder = pair.encoder().coders[list(image.maps).index(layer)]

    def trail(maps: np.ndarray, symbols: np.ndarray) -> Trail:
        return Trail(maps[channel], maps[channel].ravel()[coder.order], symbols, trace(symbols, coder.levels))

    row = image.row
    return ChannelStory(
        coder.order,
        coder.thresholds[channel],
        trail(image.maps[layer], coder.symbols(image.maps[layer][None])[0, channel]),
        trail(inspect_reference(pair).maps[layer], coder.reference[channel]),
        *(
            int(length)
            for length in (row.c_x[0, column], row.c_y[column], row.c_xy[0, column], row.c_yx[0, column])
        ),
    )
