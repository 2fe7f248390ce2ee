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

from dashboard import look, pixels
from dashboard.components import declare
from malcom.support.memo import Memo
from malcom.video.frames import frame_rate, read_frames
from malcom.video.snippets import is_ready_made

MAX_STOPS = 300
PICTURE_SIDE = 240

_mount = declare(__file__)
_films = Memo(24)


def timeline(path: Path, scores: np.ndarray, truth: np.ndarray | None, threshold: float, *, key: str) -> None:
    """Draw the video `path` with its `scores` and `truth`, both (frames,), and its `threshold`.

    In a long video each stop shows the peak of several frames.
    """
    stride = math.ceil(len(scores) / MAX_STOPS)
    starts = np.arange(0, len(scores), stride)
    peaks = np.maximum.reduceat(scores, starts)
    data = {
        "name": str(path.name),
        "frames": len(scores),
        "stride": stride,
        "scores": peaks.round(6).tolist(),
        "flagged": (peaks > threshold).tolist(),
        "truth": None if truth is None else np.logical_or.reduceat(truth, starts).tolist(),
        "threshold": threshold,
        "film": None if is_ready_made(path) or not path.exists() else _film(path, stride),
        "colours": {"score": look.ACCENT, "anomaly": look.OOD_COLOUR},
    }
    _mount(key=key, data=data)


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
