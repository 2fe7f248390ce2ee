"""The figures that the parts of Debug share, and those of What changed."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from malcom.analysis.checkpoint_diff import change_text
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.markup import Content, Html, tag

NOT_FINITE = (208, 52, 44)


def headline(*content: Content, is_fault: bool | None = None) -> Html:
    """Return the sentence that answers a part's question, tinted by whether it names a fault."""
    return tag("p.headline" + {None: "", False: ".sound", True: ".fault"}[is_fault], *content)


def pictures(by_caption: Mapping[str, np.ndarray]) -> Html:
    """Return a row of pictures (H, W, C), each over its caption."""
    shown = (
        tag("figure", tag("img.crisp", alt=text, src=pixels.picture_url(image)), tag("figcaption", text))
        for text, image in by_caption.items()
    )
    return tag("div.figures", shown)


def coloured(maps: np.ndarray, low: float | None = None, high: float | None = None) -> np.ndarray:
    """`pixels.colour_maps`, with NaN and infinity in red."""
    is_finite = np.isfinite(maps)
    colours = pixels.colour_maps(np.where(is_finite, maps, 0).astype(np.float64), low, high)
    return np.where(is_finite[..., None], colours, np.array(NOT_FINITE, np.uint8))


def profile_figure(
    names: Sequence[str], values: np.ndarray, is_marked: np.ndarray, y: str, selected: str | None = None
) -> look.Figure:
    """A dot for each layer of `names`, at `values` on a log scale. A dot's `customdata` is its place.

    Zeros and infinities have a line each, below and above the scale. Those that `is_marked` are red.
    """
    is_plain = np.isfinite(values) & (values > 0)
    logs = np.log10(np.where(is_plain, values, values[is_plain].min() if is_plain.any() else 1))
    low, high = math.floor(logs.min()), math.ceil(logs.max())
    step = (high - low) // 4 + 1
    ticks = {power: f"{10.0**power:g}" for power in range(low, high + 1, step)}
    ticks |= {low - step: "0"} if (values == 0).any() else {}
    ticks |= {high + step: "NaN, ∞"} if np.isinf(values).any() else {}
    heights = np.where(is_plain, logs, np.where(values == 0, low - step, high + step))
    colours = np.where(is_marked, look.OOD_COLOUR, np.where(values == 0, look.NEUTRAL, look.ACCENT))
    dots = {
        "type": "scatter",
        "x": list(range(1, len(names) + 1)),
        "y": heights.round(3).tolist(),
        "customdata": list(range(len(names))),
        "text": [
            f"{words.plotly(name)}: {change_text(value)}" for name, value in zip(names, values, strict=True)
        ],
        "mode": "lines+markers",
        "line": {"color": look.GRID},
        "marker": {
            "color": colours.tolist(),
            "size": [13 if name == selected else 7 for name in names],
            "opacity": 1,
            "line": {"width": 0},
        },
        "hovertemplate": "%{text}<extra></extra>",
    }
    span = [min(ticks) - 0.4 * step, max(*ticks, high) + 0.4 * step]
    axes = {
        "xaxis": {"range": [0, len(names) + 1]},
        "yaxis": {"tickvals": list(ticks), "ticktext": list(ticks.values()), "range": span},
    }
    margin = {"l": 8, "r": 8, "t": 4, "b": 8}
    return look.figure([dots], height=180, x="Layers, in running order", y=y, margin=margin, **axes)


def changes_table(channels: pd.DataFrame) -> Table:
    """Return a bar for each row of `channels`, from `compare_networks`. A row's id is its channel."""
    sizes = channels["change"].clip(upper=2)
    rows = [
        Row(
            [
                cells.text(f"Channel {channel}"),
                cells.bar(0, size / sizes.max(), look.ACCENT, change_text(change)),
            ],
            str(channel),
            "Show its maps",
        )
        for channel, change, size in zip(channels["channel"], channels["change"], sizes, strict=True)
    ]
    return Table("The channels that changed most", [Column(width="7rem"), Column()], rows)
