"""One channel of an image and of the reference, in two aligned rows that share a cursor."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from malcom_dashboard import look, pixels
from malcom_dashboard.components import declare
from malcom_dashboard.shared.inspection import ChannelStory, Trail

LEGIBLE_SYMBOLS = 1024
"""A longer string opens zoomed in."""
FEWEST_SYMBOLS = 12

COMPONENT = declare(__file__, "story_panels.js")


def view(
    story: ChannelStory, pictures: Sequence[np.ndarray], layer: str, channel: int, is_preview: bool = False
) -> dict[str, Any]:
    """Return `story` as two rows, with the `pictures` of the image and the reference.

    It opens at the zoom at which the string can be read, on the part where the symbols change most. Each step
    of zoom keeps a quarter of the string.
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
    (height, width), length = story.image.map.shape, len(story.order)
    zoom = next(zoom for zoom in range(32) if length <= LEGIBLE_SYMBOLS * 4**zoom)
    changes = np.flatnonzero(np.diff(story.image.symbols, prepend=-1))
    parts = changes * 4**zoom // length
    other = "Preview" if is_preview else "Reference"
    return {
        "heading": f"Layer {layer}, channel {channel}: tNCD {story.tncd:.3f}",
        "rows": [
            row(story.image, pictures[0], "x", "This image", look.ACCENT, story.c_x),
            row(story.reference, pictures[1], "y", other, look.NEUTRAL, story.c_y),
        ],
        "height": height,
        "width": width,
        "order": _packed(story.order, "<u4"),
        "thresholds": story.thresholds.tolist(),
        "low": low,
        "high": high if high > low else low + 1,
        "mapColours": pixels.MAP_SHADES,
        "symbolColours": look.symbol_colours(len(story.thresholds) + 1),
        "maxZoom": int(math.log(max(1, length / FEWEST_SYMBOLS), 4)),
        "zoom": zoom,
        "at": int(changes[parts == np.bincount(parts).argmax()][0]),
    }


def _packed(values: np.ndarray | list[int], dtype: str) -> str:
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()
