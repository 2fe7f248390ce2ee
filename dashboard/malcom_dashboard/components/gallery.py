"""Thumbnails to click, or to walk with the arrow keys."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from malcom_dashboard import pixels
from malcom_dashboard.components import declare

Id = TypeVar("Id", int, str)

MAX_SPRITE_PIXELS = 400_000

_mount = declare(__file__)


def gallery(
    images: np.ndarray,
    ids: Sequence[Id],
    *,
    key: str,
    label: str,
    selected: Id | None = None,
    titles: Sequence[str] | None = None,
    captions: Sequence[str] | None = None,
    marked: Sequence[bool] | np.ndarray | None = None,
    size: int = 56,
    max_height: int | None = None,
    on_pick: Callable[[Id], None] | None = None,
) -> Id | None:
    """Show images (n, H, W, C) as one sprite, and return the id of the one just clicked, if any.

    `titles` are tooltips and what a screen reader says, `captions` a few short lines each, and `marked`
    ones get a corner in the OOD colour; all are plain text. `on_pick` runs before the page does.
    """
    if len(ids) == 0:
        return None
    short, long = sorted(images.shape[1:3])
    side = min(2 * size, max(4, math.isqrt(MAX_SPRITE_PIXELS * long // short // len(ids))))
    tiles = pixels.shrink(images, side)
    # A rim of one pixel, or a tile scaled by a fraction would show a sliver of its neighbour.
    sheet, columns, rows = pixels.sprite(np.pad(tiles, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="edge"))
    by_text = {str(id_): id_.item() if isinstance(id_, np.generic) else id_ for id_ in ids}

    def picked(text: object) -> None:
        if on_pick and str(text) in by_text:
            on_pick(by_text[str(text)])

    data = {
        "sprite": pixels.png_url(sheet),
        "columns": columns,
        "rows": rows,
        "tile": {"width": tiles.shape[2], "height": tiles.shape[1]},
        "ids": [str(id_) for id_ in ids],
        "label": label,
        "selected": None if selected is None else str(selected),
        "titles": None if titles is None else list(titles),
        "captions": None if captions is None else list(captions),
        "marked": [] if marked is None else np.flatnonzero(marked).tolist(),
        "size": size,
        "maxHeight": max_height,
    }
    return by_text.get(str(_mount(key, data, pick=picked).pick))
