"""A video's flagged moments in a sentence, and its scores over time beside the frame under the cursor."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st
from PIL import Image

from malcom.analysis.heat_maps import heat_colours
from malcom.analysis.thumbnails import data_url
from malcom.support.memo import Memo
from malcom.video.clock import rate_of
from malcom.video.evaluation import Judged, Maps
from malcom.video.flow import ODD_COLOUR
from malcom.video.frames import USUAL_RATE, read_frames
from malcom.video.motion import arrow_lines
from malcom.video.scoring import Stretch, flagged_stretches
from malcom.video.snippets import is_ready_made
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import declare
from malcom_dashboard.markup import Html, tag

MAX_STOPS = 300
PICTURE_SIDE = 240

_mount = declare(__file__)
_films = Memo(24)


def show(path: Path, judged: Judged, index: int, maps: Maps | None, times: np.ndarray | None) -> None:
    """Draw the video `path`, number `index` in `judged`, with its `maps` and its frames' `times` (frames,).

    In a long video each step of the cursor shows the highest score of several frames.
    """
    scores, truth, threshold = judged.scores[index], judged.truths[index], judged.threshold
    stride = math.ceil(len(scores) / MAX_STOPS)
    starts = np.arange(0, len(scores), stride)
    found = [] if threshold is None else flagged_stretches(scores, threshold, judged.parts[index], times)
    st.html(_finding(path.name, scores, threshold, found))
    verdicts = np.full(len(starts), "", object)
    for stretch in found:
        stops = slice((stretch.first_frame - 1) // stride, (stretch.last_frame - 1) // stride + 1)
        verdicts[stops] = f"flagged for its {stretch.reason}" if stretch.reason else "flagged"
    data = {
        "name": path.name,
        "frames": len(scores),
        "stride": stride,
        "rate": rate_of(times) or USUAL_RATE,
        "scores": np.maximum.reduceat(scores, starts).round(6).tolist(),
        "flagged": verdicts.astype(bool).tolist(),
        "verdicts": verdicts.tolist(),
        "truth": None if truth is None else np.logical_or.reduceat(truth, starts).tolist(),
        "threshold": threshold,
        "film": None if is_ready_made(path) or not path.exists() else _film(path, stride),
        "maps": maps and _overlays(maps, starts),
        "colours": {"score": look.ACCENT, "anomaly": look.OOD_COLOUR, "fast": f"rgb{ODD_COLOUR}"},
    }
    _mount(key="timeline", data=data)


def _overlays(maps: Maps, frames: np.ndarray) -> dict[str, Any]:
    """The heat and the arrows of the snippets that these `frames` belong to, and each frame's among them."""
    snippets, tiles = np.unique(maps.owners[frames], return_inverse=True)
    return {
        "heat": _sprite(heat_colours(maps.warmth[snippets]), pixels.png_url),
        "arrows": [arrow_lines(each, maps.speed_limit).round(3).tolist() for each in maps.arrows[snippets]],
        "tiles": tiles.tolist(),
    }


def _finding(name: str, scores: np.ndarray, threshold: float | None, found: Sequence[Stretch]) -> Html:
    if threshold is None:
        peak = f"frame {scores.argmax() + 1:,}"
        lacking = ". This site has too few normal clips for a threshold, so nothing is flagged."
        return tag("p.finding", f"The oddest moment of {name} is ", tag("b", peak), lacking)
    if not found:
        return tag("p.finding", tag("b", "Nothing is flagged"), f" in {name}.")
    oddest = max(found, key=lambda stretch: stretch.peak)
    when = f"frames {oddest.first_frame:,} to {oddest.last_frame:,}"
    if oddest.seconds:
        when = f"{oddest.seconds[0]:.1f} to {oddest.seconds[1]:.1f} s ({when})"
    why = [", flagged for its ", tag("b", oddest.reason)] * bool(oddest.reason)
    others = f" The timeline marks {words.count(len(found) - 1, 'more moment')}." * (len(found) > 1)
    return tag("p.finding", f"Something odd happens in {name} at ", tag("b", when), *why, f".{others}")


def _film(path: Path, stride: int) -> dict[str, Any]:
    def read() -> dict[str, Any]:
        frames = read_frames(path, colour=True, max_side=PICTURE_SIDE)
        tiles = np.stack(list(islice(frames, 0, stride * MAX_STOPS, stride)))
        return _sprite(tiles, _jpeg_url)

    with st.spinner("Reading the frames…"):
        return _films.get((path, path.stat().st_mtime_ns, stride), read)


def _sprite(tiles: np.ndarray, as_url: Callable[[np.ndarray], str]) -> dict[str, Any]:
    sheet, columns, _ = pixels.sprite(pixels.as_bytes(tiles))
    return {"sheet": as_url(sheet), "columns": columns, "height": tiles.shape[1], "width": tiles.shape[2]}


def _jpeg_url(sheet: np.ndarray) -> str:
    """Footage as PNG takes five times the bytes."""
    return data_url(Image.fromarray(sheet), "jpeg", quality=85)
