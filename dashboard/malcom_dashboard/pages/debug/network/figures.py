"""The tiles of Whole network."""

from collections.abc import Sequence

import numpy as np

from malcom_dashboard.pages.debug.figures import coloured
from malcom_dashboard.pages.debug.network.compute import STRONGEST, LayerGlance
from malcom_dashboard.shared.patches import resized

NO_BREAK = "\N{NO-BREAK SPACE}"


def layer_tiles(layers: Sequence[LayerGlance], side: int) -> np.ndarray:
    """Return each of `layers` as its strongest maps in a row, (n, side, about 3 × side, 3)."""
    tiles = np.full((len(layers), side, STRONGEST * (side + 1) - 1, 3), 255, np.uint8)
    for tile, layer in zip(tiles, layers, strict=True):
        for place, picture in enumerate(coloured(layer.maps)):
            tile[:, place * (side + 1) :][:, :side] = resized(picture, side, side)
    return tiles


def layer_caption(glance: LayerGlance) -> str:
    """Return two lines on a layer: its name, which may break after a dot, then its shape and health."""
    layer = glance.layer
    name = layer.name.replace(".", ".\N{ZERO WIDTH SPACE}")
    health = glance.fault or (f"{glance.flat:,} flat" if glance.flat else "sound")
    return f"{name}\n{layer.channels}×{layer.height}×{layer.width}{NO_BREAK}· {health.replace(' ', NO_BREAK)}"
