"""A video's scores over its true anomalies, with the frame under the cursor. The browser scrubs."""

import base64
import io
import math
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st
from PIL import Image

from malcom.analysis.heat_maps import heat_colours
from malcom.support.memo import Memo
from malcom.video.evaluation import Judged
from malcom.video.frames import frame_rate, read_frames
from malcom.video.snippets import is_ready_made
from malcom_dashboard import look, pixels
from malcom_dashboard.components import declare

MAX_STOPS = 300
PICTURE_SIDE = 240

_mount = declare(__file__)
_films = Memo(24)


def timeline(
    path: Path, judged: Judged, index: int, warmth: np.ndarray | None, snippet_frames: int, *, key: str
) -> None:
    """Draw the video `path`, number `index` in `judged`, with the `warmth` (T, h, w) of its snippets.

    In a long video each stop shows the peak of several frames.
    """
    scores, truth, threshold = judged.scores[index], judged.truths[index], judged.threshold
    stride = math.ceil(len(scores) / MAX_STOPS)
    starts = np.arange(0, len(scores), stride)
    peaks = np.maximum.reduceat(scores, starts)
    data = {
        "name": str(path.name),
        "frames": len(scores),
        "stride": stride,
        "scores": peaks.round(6).tolist(),
        "flagged": (peaks > (np.inf if threshold is None else threshold)).tolist(),
        "truth": None if truth is None else np.logical_or.reduceat(truth, starts).tolist(),
        "threshold": threshold,
        "film": None if is_ready_made(path) or not path.exists() else _film(path, stride),
        "heat": None if warmth is None else _heat(warmth[starts // snippet_frames]),
        "colours": {"score": look.ACCENT, "anomaly": look.OOD_COLOUR},
    }
    _mount(key=key, data=data)


def _heat(warmth: np.ndarray) -> dict[str, Any]:
    sheet, columns, _ = pixels.sprite(pixels.as_bytes(heat_colours(warmth)))
    return {
        "sheet": pixels.png_url(sheet),
        "columns": columns,
        "height": warmth.shape[1],
        "width": warmth.shape[2],
    }


def _film(path: Path, stride: int) -> dict[str, Any]:
    with st.spinner("Reading the frames…"):
        return _films.get((path, path.stat().st_mtime_ns, stride), lambda: _read_film(path, stride))


def _read_film(path: Path, stride: int) -> dict[str, Any]:
    frames = read_frames(path, colour=True, max_side=PICTURE_SIDE)
    tiles = np.stack(list(islice(frames, 0, stride * MAX_STOPS, stride)))
    sheet, columns, _ = pixels.sprite(tiles)
    encoded = io.BytesIO()
    Image.fromarray(sheet).save(encoded, "JPEG", quality=85)  # footage as PNG takes five times the bytes
    return {
        "sheet": "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode(),
        "columns": columns,
        "height": tiles.shape[1],
        "width": tiles.shape[2],
        "rate": frame_rate(path),
    }
