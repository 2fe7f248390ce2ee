"""What the browser's worker computes for one picture, from PyTorch."""

import math
from typing import Any

import numpy as np

from malcom.pairs import Pair, judging
from malcom_dashboard.shared.inspection import inspect_image, tail_shares, usual_range

DETECTORS = ("baseline", "mahalanobis", "malcom")
SENT_CELLS = 1 << 16
"""A layer's maps are sent whole up to this many values. Of a larger layer, all but the oddest are thinned."""


def detectors(pair: Pair) -> list[str]:
    """Return those of `DETECTORS` that apply to `pair`."""
    return [name for name in DETECTORS if judging.applies(pair, name)]


def run(
    pair: Pair, pixels: np.ndarray, rate: float | None, wanted: tuple[int, int] | None = None
) -> dict[str, Any]:
    """Return the prediction, the verdicts and every tapped layer's way to its tNCDs, as worker.js does.

    Args:
        pair: the network and its detectors.
        pixels: (H, W, C) in 0..255, at the network's size.
        rate: the false-alarm rate; None flags nothing.
        wanted: the numbers of a layer and a channel that must not be thinned.
    """
    seen = inspect_image(pair, pixels)
    row, coders = seen.row, pair.tables.encoder().coders

    def verdict(name: str) -> dict[str, Any]:
        scores = judging.calibrated(pair, name).score(row)
        p = float(tail_shares(pair, name, scores)[0])
        return {"score": float(scores[0]), "p": p, "flagged": rate is not None and p <= rate}

    def layer(number: int, name: str) -> dict[str, Any]:
        coder, maps, own, tncd = coders[number], seen.maps[name], row.columns(name), seen.tncd(name)
        oddest = np.argsort(-usual_range(pair, name).oddness(tncd), kind="stable")
        sent = set(oddest[: max(1, SENT_CELLS // coder.order.size)].tolist())
        step = math.ceil(math.sqrt(maps.size / SENT_CELLS))
        parts = zip(maps, coder.symbols(maps[None])[0], coder.reference, coder.thresholds, strict=True)
        channels = [
            dict(zip(("map", "symbols", "reference", "thresholds"), arrays, strict=True))
            if channel in sent or (number, channel) == tuple(wanted or ())
            else {"map": maps[channel, ::step, ::step], "thresholds": coder.thresholds[channel], "step": step}
            for channel, arrays in enumerate(parts)
        ]
        lengths = {
            "cx": row.c_x[0, own],
            "cy": row.c_y[own],
            "cxy": row.c_xy[0, own],
            "cyx": row.c_yx[0, own],
        }
        place = {"name": name, "height": coder.height, "width": coder.width, "order": coder.order}
        return place | lengths | {"tncd": tncd, "gap": row.gap[0, own], "channels": channels}

    return {
        "logits": None if row.headless else row.logits[0],
        "probabilities": None if row.headless else row.probabilities[0],
        "prediction": int(row.predictions[0]),
        "levels": coders[0].levels,
        "verdicts": {name: verdict(name) for name in detectors(pair)},
        "layers": [layer(*each) for each in enumerate(row.layer_names)],
    }
