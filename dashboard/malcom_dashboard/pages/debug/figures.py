"""The pictures and tables of Debug. Those of Layer health lie in its folder."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from PIL import Image

from malcom.analysis.checkpoint_diff import change_text
from malcom.features.evidence import Evidence
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.markup import Content, Html, tag
from malcom_dashboard.pages.debug.network.compute import STRONGEST, LayerGlance
from malcom_dashboard.pages.debug.preprocessing.compute import Trial, settings
from malcom_dashboard.shared.patches import enlarged, resized

FOR_COLOUR, AGAINST_COLOUR = look.OOD_COLOUR, "#2B86C5"
NOT_FINITE = (208, 52, 44)
NO_BREAK = "\N{NO-BREAK SPACE}"
BARS_FOR, BARS_AGAINST = 6, 2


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


def layer_tiles(layers: Sequence[LayerGlance], side: int) -> np.ndarray:
    """Return each of `layers` as its strongest maps in a row, (n, side, about 3 × side, 3)."""
    tiles = np.full((len(layers), side, STRONGEST * (side + 1) - 1, 3), 255, np.uint8)
    for tile, layer in zip(tiles, layers, strict=True):
        for place, picture in enumerate(coloured(layer.maps)):
            tile[:, place * (side + 1) :][:, :side] = resized(picture, side, side)
    return tiles


def layer_caption(glance: LayerGlance) -> str:
    """Return two lines on a layer: its name, which may break after a dot, then its shape and health."""
    layer = glance.layer
    name = layer.name.replace(".", ".\N{ZERO WIDTH SPACE}")
    health = glance.fault or (f"{glance.flat:,} flat" if glance.flat else "sound")
    return f"{name}\n{layer.channels}×{layer.height}×{layer.width}{NO_BREAK}· {health.replace(' ', NO_BREAK)}"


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


def evidence_picture(image: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `image` (H, W, C) in grey, tinted by the sign and size of `values` (h, w)."""
    grey = 40 + 0.75 * enlarged(image).mean(axis=2, keepdims=True)
    shares = Image.fromarray((values / (np.abs(values).max() or 1)).astype(np.float32))
    smooth = np.array(shares.resize(grey.shape[1::-1], Image.Resampling.BILINEAR))[..., None]
    tint, opacity = np.where(smooth > 0, look.rgb(FOR_COLOUR), look.rgb(AGAINST_COLOUR)), 0.8 * np.abs(smooth)
    return (1 - opacity) * grey + opacity * tint


def evidence_table(evidence: Evidence, layer: str) -> Table:
    """Return the channels of `layer` that speak most for and against. A row's id is its channel."""
    values = evidence.by_channel(layer)
    order = np.argsort(-values, kind="stable").tolist()
    shown = [each for each in order[:BARS_FOR] if values[each] > 0]
    shown += [each for each in order[-BARS_AGAINST:] if values[each] < 0]
    low, span = min(values.min(), 0), np.ptp([*values, 0]) or 1
    rows = []
    for channel in shown:
        value, picture = values[channel], pixels.png_url(coloured(np.abs(evidence.cells[layer][channel])))
        colour = FOR_COLOUR if value > 0 else AGAINST_COLOUR
        bar = cells.bar(-low / span, (value - low) / span, colour, cells.number(value))
        rows.append(
            Row([cells.text(f"Channel {channel}", None, picture), bar], str(channel), "Show what it sees")
        )
    return Table("The evidence, by channel", [Column(width="9rem"), Column()], rows)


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


def trials_table(trials: Sequence[Trial]) -> Table:
    """Return a bar for each of `trials`, best first: to the right if it fits better than the present way."""
    rows = []
    for trial in sorted(trials, key=lambda trial: -trial.times_better):
        times = trial.times_better
        end = 0.5 + np.clip(np.log10(times), -1, 1) / 2
        colour = look.OOD_COLOUR if trial.is_much_better else look.NEUTRAL
        verdict = f"{max(times, 1 / times):,.1f}× {'better' if times > 1 else 'worse'}"
        note = settings(trial.preprocessing) if trial.kind == "scaling" else None
        rows.append(Row([cells.text(trial.title, note), cells.bar(0.5, end, colour, verdict)]))
    return Table("Other preprocessings", [Column("If it were", "54%"), Column("It would fit")], rows)
