"""Pixels for a page: thumbnails, feature maps and symbols in colour, and sprites."""

import math

import numpy as np
from PIL import Image

from malcom.analysis.thumbnails import as_bytes, is_photograph, picture_url, png_url, shrink  # noqa: F401
from malcom_dashboard import look

MAP_SHADES = [look.blend(look.MAP_COLOURS, step / 63) for step in range(64)]
"""For the scripts that paint feature maps."""
_MAP_PALETTE = np.array([look.rgb(look.blend(look.MAP_COLOURS, i / 255)) for i in range(256)], np.uint8)


def colour_maps(maps: np.ndarray, low: float | None = None, high: float | None = None) -> np.ndarray:
    """Feature maps (..., H, W) as RGB (..., H, W, 3); by default each spans the whole colour scale."""
    least = maps.min(axis=(-2, -1), keepdims=True) if low is None else low
    span = (maps.max(axis=(-2, -1), keepdims=True) if high is None else high) - least
    return _MAP_PALETTE[as_bytes((maps - least) / np.where(span > 0, span, 1) * 255)]


def colour_symbols(symbols: np.ndarray, levels: int) -> np.ndarray:
    """Symbols of any shape as RGB (..., 3)."""
    return np.array([look.rgb(colour) for colour in look.symbol_colours(levels)], np.uint8)[symbols]


def stretch(images: np.ndarray, aspect: float) -> np.ndarray:
    """Return `images` (n, H, W, C) as uint8, `aspect` times as wide as high, with the same longest side."""
    side = max(images.shape[1:3])
    width, height = (max(1, round(side * min(share, 1))) for share in (aspect, 1 / aspect))
    planes = as_bytes(images).transpose(0, 3, 1, 2)
    stretched = [[np.asarray(Image.fromarray(it).resize((width, height))) for it in own] for own in planes]
    return np.array(stretched).transpose(0, 2, 3, 1)


def sprite(tiles: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Tiles (n, h, w, C) in one near-square picture, row by row, and its columns and rows."""
    count, height, width, channels = tiles.shape
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    padded = np.concatenate([tiles, np.repeat(tiles[-1:], rows * columns - count, axis=0)])
    sheet = padded.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return sheet.reshape(rows * height, columns * width, channels), columns, rows
