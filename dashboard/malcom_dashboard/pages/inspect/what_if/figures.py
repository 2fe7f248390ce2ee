"""An image at every strength of a corruption."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from malcom.analysis.heat_maps import HeatMap
from malcom.data.corruptions import CORRUPTIONS
from malcom.detectors.calibration import lowest_rate, rate_in_words
from malcom.pairs import Pair, judging
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import declare
from malcom_dashboard.components.cells import number
from malcom_dashboard.pages.inspect.what_if.compute import MAX_STRING, Series, Track
from malcom_dashboard.shared import heat, reasons, subjects

COMPONENT = declare(str(Path(__file__).with_name("what_if.js")), "stepped.js", "heat_figure.js")


def scene(
    pair: Pair, series: Series, maps: Sequence[HeatMap], kind: str, rate: float | None
) -> dict[str, Any]:
    """Return all that the slider for the corruption `kind` shows, with verdicts if there is a `rate`."""
    table, levels, corruption = series.table, pair.settings.levels, CORRUPTIONS[kind]
    guesses = subjects.guesses(pair, table)
    steps, looks = [], reasons.sentences(pair, series.pixels)
    for place, strength in enumerate(corruption.strengths):
        label, is_sure = f"{strength:g}" if place else "untouched", guesses[place] and not table.headless
        steps.append(
            {
                "label": label,
                "tick": f"{strength:g}",
                "frame": heat.frame(maps[place], f"the image: {label}", series.warmth is not None),
                "reason": looks[place],
                "guess": guesses[place],
                "confidence": words.percent(table.probabilities[place].max()) if is_sure else None,
            }
        )
    detectors = []
    for name, p_values in series.p_values.items():
        if rate and rate < lowest_rate(judging.calibration_count(pair, name)):
            continue  # it would pass every image
        shown = map(words.p_value, p_values) if rate else map(number, series.scores[name])
        detectors.append({"name": name, **asdict(look.line(name)), "p": p_values.tolist(), "shown": [*shown]})
    normal = judging.calibration_count(pair) if rate else len(pair.features("test"))
    about = "The share of test images that score at least as high. Lower is more unusual."
    if rate:
        about = (
            f"In the tinted zone, p ≤ {rate:.3g}, the image is flagged, at a false-alarm rate of "
            f"{rate_in_words(rate, normal)}."
        )
    is_cut = any(track.maps[0].size > MAX_STRING for track in series.tracks)
    return {
        "label": f"Strength ({corruption.unit})",
        "unit": f"{corruption.title} ({corruption.unit})",
        "steps": steps,
        "detectors": detectors,
        "failures": series.failures,
        "rate": rate,
        "names": {"normal": words.say("normal"), "ood": words.say("OOD")},
        "floor": lowest_rate(normal),
        "tracks": [_track(track, levels) for track in series.tracks],
        "symbolColours": look.symbol_colours(levels),
        "stringTitle": "String, cut into LZW phrases"
        + (f" (up to {MAX_STRING:,} symbols)" if is_cut else ""),
        "captions": {
            "plot": about,
            "tracks": "GAP is a map's mean. C(x) counts its string's LZW (Lempel–Ziv–Welch) phrases, and the "
            "tNCD (translated normalized compression distance) compares it with a reference image's. "
            "Unless you pick one, each layer shows the channel whose tNCD moves most.",
        },
    }


def _track(track: Track, levels: int) -> dict[str, Any]:
    maps = pixels.colour_maps(track.maps, float(np.min(track.maps)), float(np.max(track.maps)))
    symbols = pixels.colour_symbols(track.symbols, levels)
    steps = [
        {
            "map": pixels.png_url(maps[step]),
            "symbols": pixels.png_url(symbols[step]),
            "string": track.strings[step].tolist(),
            "starts": track.phrase_starts[step],
            "numbers": [number(track.gap[step]), f"{track.length[step]:,.0f}", f"{track.tncd[step]:.3f}"],
        }
        for step in range(len(maps))
    ]
    return {"layer": track.layer, "channel": track.channel, "steps": steps}
