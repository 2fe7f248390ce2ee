"""One channel of an image and of the reference, in two aligned rows that share a cursor."""

import base64
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from malcom.analysis.inspection import ChannelStory, Trail
from malcom_dashboard import look, pixels
from malcom_dashboard.components import declare

LEGIBLE_SYMBOLS = 1024
"""A longer string opens zoomed in."""
FEWEST_SYMBOLS = 12

COMPONENT = declare(__file__, "story_panels.js")
_MAP_COLOURS = [look.blend(look.MAP_COLOURS, step / 63) for step in range(64)]
_COLUMNS = [
    ("picture", "Picture", "What the network is given."),
    ("map", "Feature map", "Bright where the channel responds; the line scans it."),
    ("signal", "Signal", "The map unrolled along that line. Dashed thresholds cut it into bands."),
    ("symbols", "Quantized map", "Each cell keeps only its band: one symbol."),
    (
        "string",
        "String, in LZW phrases",
        "Each tile is a phrase and costs one code. Repetition makes long tiles.",
    ),
]


def deepest_zoom(length: int) -> int:
    """Return the highest zoom for a string of `length` symbols. Each step keeps a quarter of it."""
    return int(math.log(max(1, length / FEWEST_SYMBOLS), 4))


def opening_view(story: ChannelStory) -> tuple[int, int]:
    """The zoom at which the string can be read, and a position in the part where most happens."""
    length = len(story.order)
    zoom = next(zoom for zoom in range(32) if length <= LEGIBLE_SYMBOLS * 4**zoom)
    changes = np.flatnonzero(np.diff(story.image.symbols, prepend=-1))
    parts = changes * 4**zoom // length
    return zoom, int(changes[parts == np.bincount(parts).argmax()][0])


def story_rows(drawn: dict[str, Any], on_zoom: Callable[[int, int], None]) -> None:
    """Draw a `view`. `on_zoom` gets the zoom and the position when the visitor changes them."""
    COMPONENT("story", drawn, zoom=lambda reported: on_zoom(*reported))


def view(
    story: ChannelStory,
    pictures: tuple[np.ndarray, np.ndarray],
    heading: str,
    reference_name: str,
    opening: tuple[int, int],
) -> dict[str, Any]:
    """Return `story` as two rows under `heading`, with the `pictures` of the image and the reference.

    `opening` is the zoom and the position to show.
    """

    def row(trail: Trail, picture: np.ndarray, letter: str, name: str, colour: str, length: int) -> dict:
        return {
            "letter": letter,
            "name": f"{name}, {letter}",
            "colour": colour,
            "summary": f"C({letter}) = {length:,} codes",
            "picture": pixels.picture_url(pixels.shrink(picture[None], 256)[0]),
            "signal": _packed(trail.signal, "<f4"),
            "symbols": _packed(trail.symbols, "u1"),
            "starts": _packed([phrase.start for phrase in trail.phrases], "<u4"),
        }

    values = np.concatenate([story.image.signal, story.reference.signal, story.thresholds])
    low, high = float(values.min()), float(values.max())
    height, width = story.image.map.shape
    return {
        "heading": heading,
        "columns": [dict(zip(("kind", "title", "caption"), column, strict=True)) for column in _COLUMNS],
        "rows": [
            row(story.image, pictures[0], "x", "This image", look.ACCENT, story.c_x),
            row(story.reference, pictures[1], "y", reference_name, look.NEUTRAL, story.c_y),
        ],
        "height": height,
        "width": width,
        "order": _packed(story.order, "<u4"),
        "thresholds": story.thresholds.tolist(),
        "low": low,
        "high": high if high > low else low + 1,
        "mapColours": _MAP_COLOURS,
        "symbolColours": look.symbol_colours(len(story.thresholds) + 1),
        "maxZoom": deepest_zoom(len(story.order)),
        "zoom": opening[0],
        "at": opening[1],
    }


def _packed(values: np.ndarray | list[int], dtype: str) -> str:
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()
