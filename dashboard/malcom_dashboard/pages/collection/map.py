"""The map: a point for each image, which becomes its thumbnail as one zooms in.

A rerun sends only the digests of the arrays. The browser fetches those that changed, and the thumbnails in
view, from the routes here.
"""

import colorsys
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
import streamlit as st
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from malcom.support.errors import MalcomError
from malcom.support.storage import digest
from malcom_dashboard import look, pixels, visitor
from malcom_dashboard.components import declare

if TYPE_CHECKING:
    import pandas as pd

Rows = Sequence[int] | np.ndarray
Pictures = Callable[[np.ndarray], Sequence[np.ndarray] | np.ndarray]

STATE = "served-map"
THUMBNAIL_SIDE = 160
MAX_THUMBNAILS = 64
CATEGORY_COLOURS = (
    *("#2F7FD1", "#E69F00", "#009E73", "#CC79A7", "#7B4FD0"),
    *("#56B4E9", "#D1453B", "#8DB52A", "#8C6D31", "#1CC4B4"),
)
SCALE_COLOURS = ("#2C6FB3", look.IN_COLOUR, "#7CCBA2", "#F5C542", look.OOD_COLOUR, "#C2185B")
PRIVATE = {"Cache-Control": "no-store"}

_mount = declare(__file__, "map_painter.js")


@dataclass(eq=False)
class _Served:
    """What one tab's map may fetch. Its session holds it, so it ends with the session."""

    cookie: str | None
    token: str = field(default_factory=secrets.token_hex)
    arrays: dict[str, bytes] = field(default_factory=dict)
    images: dict[str, tuple[Pictures, Sequence[str]]] = field(default_factory=dict)
    """By the digest of their points, so that a late request gets no pictures of another map."""


_served: "WeakValueDictionary[str, _Served]" = WeakValueDictionary()


def image_map(
    points: np.ndarray,
    pictures: Pictures,
    *,
    key: str,
    colour: "pd.Series[Any]",
    names: Sequence[str],
    palette: Mapping[str, str] | None = None,
    selected: Rows = (),
    current: int | None = None,
    marked: Rows = (),
    height: int = 560,
    on_lasso: Callable[[np.ndarray, np.ndarray], None],
    on_pick: Callable[[int], None],
) -> None:
    """Draw `points` (N, 2). `pictures` gives the pixels of some rows, and is called outside the page's run.

    A `colour` of floats gets a scale, and any other a legend, in the colours of `palette` where it has them.
    `selected` rows stand out, and `marked` ones get a ring. `on_lasso` gets the rows and the outline around
    them, both empty when the selection is cleared. It and `on_pick` run before the page does.
    """
    values, legend = _scale(colour) if colour.dtype.kind == "f" else _categories(colour, palette or {})
    every = np.arange(len(points))
    arrays = {
        "points": points.astype("<f4"),
        "values": values.astype("<f4"),
        "selected": np.isin(every, selected),
        "marked": np.isin(every, marked),
    }
    digests = {name: digest(array) for name, array in arrays.items()}
    served = st.session_state.setdefault(STATE, _Served(st.context.cookies.get(visitor.COOKIE)))
    served.arrays = {digests[name]: array.tobytes() for name, array in arrays.items()}
    served.images = {digests["points"]: (pictures, names)}
    _served[served.token] = served

    def lassoed(corners: list[list[float]]) -> None:
        outline = np.array(corners, float).reshape(-1, 2)
        on_lasso(inside(points, outline), outline)

    def picked(row: int) -> None:
        if row in range(len(points)):
            on_pick(row)

    data = {
        "url": f"./map/{served.token}",
        "digests": digests,
        "legend": {"title": str(colour.name or ""), **legend},
        "current": None if current is None else int(current),
        "height": height,
        "colours": {"none": look.NEUTRAL, "marked": look.OOD_COLOUR},
    }
    _mount(key, data, lasso=lassoed, pick=picked)


def inside(points: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Return the rows of `points` within the polygon `outline` (k, 2), by the same rule as map.js."""
    x, y = points.astype(float).T
    winding = np.zeros(len(points), int)  # counting crossings would drop what a lasso circles twice
    for (x0, y0), (x1, y1) in zip(outline, np.roll(outline, -1, axis=0), strict=True):
        side = (x1 - x0) * (y - y0) - (x - x0) * (y1 - y0)
        winding += (y0 <= y) & (y < y1) & (side > 0)
        winding -= (y1 <= y) & (y < y0) & (side < 0)
    return np.flatnonzero(winding)


def _categories(colour: "pd.Series[Any]", palette: Mapping[str, str]) -> tuple[np.ndarray, dict[str, Any]]:
    column = colour.astype("category").cat
    column = column.set_categories([each for each in column.categories if each != ""]).cat
    codes, names = column.codes.to_numpy(), list(map(str, column.categories))
    colours = [palette.get(name) or _category_colour(place) for place, name in enumerate(names)]
    counts = np.bincount(codes[codes >= 0], minlength=len(names)).tolist()
    return np.where(codes < 0, np.nan, codes), {"names": names, "colours": colours, "counts": counts}


def _category_colour(place: int) -> str:
    if place < len(CATEGORY_COLOURS):
        return CATEGORY_COLOURS[place]
    shares = colorsys.hls_to_rgb(place * 0.381966 % 1, (0.42, 0.54, 0.66)[place % 3], 0.62)  # golden angle
    return "#" + bytes(round(255 * share) for share in shares).hex()


def _scale(colour: "pd.Series[Any]") -> tuple[np.ndarray, dict[str, Any]]:
    values = colour.to_numpy(float, na_value=np.nan)
    known = values[np.isfinite(values)]
    # A few extreme scores would leave one colour for all the rest.
    ends = np.quantile(known, [0.02, 0.98]).tolist() if len(known) else [0, 0]
    return values, {"ends": ends, "colours": [look.blend(SCALE_COLOURS, step / 31) for step in range(32)]}


def _own_map(request: Request) -> _Served:
    served = _served.get(request.path_params["token"])
    if served is None or served.cookie not in (None, request.cookies.get(visitor.COOKIE)):
        raise HTTPException(404)
    return served


def _array(request: Request) -> Response:
    if (content := _own_map(request).arrays.get(request.path_params["digest"])) is None:
        raise HTTPException(404)
    return Response(content, media_type="application/octet-stream", headers=PRIVATE)


def _thumbnails(request: Request) -> Response:
    try:
        pictures, names = _own_map(request).images[request.path_params["digest"]]
        rows = np.array(request.query_params["rows"].split(",")[:MAX_THUMBNAILS], np.uint32).astype(int)
        found = [
            {"name": str(name), "url": pixels.picture_url(pixels.shrink(picture[None], THUMBNAIL_SIDE)[0])}
            for name, picture in zip([names[row] for row in rows], pictures(rows), strict=True)
        ]
    except (LookupError, ValueError, OverflowError, MalcomError) as error:  # no such row, or its file is gone
        raise HTTPException(404) from error
    return JSONResponse(found, headers=PRIVATE)


ROUTES = [Route("/map/{token}/{digest}", _array), Route("/map/{token}/{digest}/thumbnails", _thumbnails)]
