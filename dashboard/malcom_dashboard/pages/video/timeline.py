"""A video's flagged moments in a sentence, and its scores over time beside the frame under the cursor."""

import math
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st
from PIL import Image

from malcom.analysis.heat_maps import heat_colours
from malcom.analysis.thumbnails import data_url
from malcom.support.memo import Memo
from malcom.video.evaluation import Judged
from malcom.video.frames import frame_rate, read_frames
from malcom.video.scoring import stretches
from malcom.video.snippets import is_ready_made
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import declare
from malcom_dashboard.markup import Html, tag

MAX_STOPS = 300
PICTURE_SIDE = 240

_mount = declare(__file__)
_films = Memo(24)


def show(path: Path, judged: Judged, index: int, heat: np.ndarray | None, snippet_frames: int) -> None:
    """Draw the video `path`, number `index` in `judged`, with the `heat` (T, h, w) of its snippets.

    In a long video each step of the cursor shows the highest score of several frames.
    """
    scores, truth, threshold = judged.scores[index], judged.truths[index], judged.threshold
    stride = math.ceil(len(scores) / MAX_STOPS)
    starts = np.arange(0, len(scores), stride)
    peaks = np.maximum.reduceat(scores, starts)
    film = None if is_ready_made(path) or not path.exists() else _film(path, stride)
    st.html(_finding(path.name, scores, threshold, film["rate"] if film else None))
    warmth = None if heat is None else _sprite(heat_colours(heat[starts // snippet_frames]), pixels.png_url)
    data = {
        "name": path.name,
        "frames": len(scores),
        "stride": stride,
        "scores": peaks.round(6).tolist(),
        "flagged": (peaks > (np.inf if threshold is None else threshold)).tolist(),
        "truth": None if truth is None else np.logical_or.reduceat(truth, starts).tolist(),
        "threshold": threshold,
        "film": film,
        "heat": warmth,
        "colours": {"score": look.ACCENT, "anomaly": look.OOD_COLOUR},
    }
    _mount(key="timeline", data=data)


def _finding(name: str, scores: np.ndarray, threshold: float | None, frames_a_second: float | None) -> Html:
    if threshold is None:
        peak = f"frame {scores.argmax() + 1:,}"
        lacking = ". This site has too few normal clips for a threshold, so nothing is flagged."
        return tag("p.finding", f"The oddest moment of {name} is ", tag("b", peak), lacking)
    if not (found := stretches(scores > threshold)):
        return tag("p.finding", tag("b", "Nothing is flagged"), f" in {name}.")
    first, last = max(found, key=lambda ends: scores[ends[0] - 1 : ends[1]].max())
    when = f"frames {first:,} to {last:,}"
    if frames_a_second:
        when = f"{(first - 1) / frames_a_second:.1f} to {last / frames_a_second:.1f} s ({when})"
    others = f" The timeline marks {words.count(len(found) - 1, 'more moment')}." * (len(found) > 1)
    return tag("p.finding", f"Something odd happens in {name} at ", tag("b", when), f".{others}")


def _film(path: Path, stride: int) -> dict[str, Any]:
    def read() -> dict[str, Any]:
        frames = read_frames(path, colour=True, max_side=PICTURE_SIDE)
        tiles = np.stack(list(islice(frames, 0, stride * MAX_STOPS, stride)))
        return _sprite(tiles, _jpeg_url) | {"rate": frame_rate(path)}

    with st.spinner("Reading the frames…"):
        return _films.get((path, path.stat().st_mtime_ns, stride), read)


def _sprite(tiles: np.ndarray, as_url: Callable[[np.ndarray], str]) -> dict[str, Any]:
    sheet, columns, _ = pixels.sprite(pixels.as_bytes(tiles))
    return {"sheet": as_url(sheet), "columns": columns, "height": tiles.shape[1], "width": tiles.shape[2]}


def _jpeg_url(sheet: np.ndarray) -> str:
    """Footage as PNG takes five times the bytes."""
    return data_url(Image.fromarray(sheet), "jpeg", quality=85)
