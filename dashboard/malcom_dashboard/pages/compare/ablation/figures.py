"""Charts of MALCOM's AUROC by layer, and by the value of one setting."""

from collections.abc import Mapping, Sequence
from typing import Any

from malcom.analysis.ablation import Outcome, Variation
from malcom.analysis.bootstrap import Interval
from malcom.compression.compressors import COMPRESSORS
from malcom_dashboard import look, words
from malcom_dashboard.look import Figure, LineStyle
from malcom_dashboard.pages.compare.figures import GUIDE, ends, percent

MEASURE_TITLES = {"tncd": "tNCD", "length": "LZW length", "ncd": "Textbook NCD"}
POOLING_STYLES: dict[tuple[str, ...], LineStyle] = {
    ("gap",): LineStyle("GAP", look.line("mahalanobis-assemble").colour),
    ("tncd",): LineStyle("tNCD", "#9B59B6"),
    ("gap", "tncd"): LineStyle("GAP + tNCD", look.line("malcom").colour),
}
SYMBOLS = {("gap",): "square", ("tncd",): "diamond", ("gap", "tncd"): "circle"}
STUDY_AXES = {
    "reference": "Reference image",
    "levels": "Quantizer levels",
    "scan": "Scan order",
    "compressor": "Compressor",
    "measure": "Compression feature",
}


def layers_figure(layers: Sequence[str], aurocs: Mapping[tuple[str, ...], Sequence[float]]) -> Figure:
    """Return a chart with a line for each pooling's `aurocs` on each of `layers` alone."""
    names = [words.plotly(layer) for layer in layers]
    traces = [
        {
            "y": [100 * value for value in values],
            "text": names,
            "name": POOLING_STYLES[kinds].title,
            "mode": "lines+markers",
            "line": {"color": POOLING_STYLES[kinds].colour, "width": 2},
            "marker": {"symbol": SYMBOLS[kinds], "size": 9},
            "hovertemplate": "%{fullData.name} on %{text}: %{y:.1f}<extra></extra>",
        }
        for kinds, values in aurocs.items()
    ]
    return _by_category(traces, names, "Layer, from input to output", 310)


def study_figure(outcomes: Sequence[Outcome], gap_alone: float) -> Figure:
    """Return a chart of one study's `outcomes` against the AUROC `gap_alone`, the current one shaded."""
    names = [_setting_title(each.variation) for each in outcomes]
    both = _intervals("With GAP", ("gap", "tncd"), -0.1, [each.with_gap.auroc for each in outcomes], names)
    alone = _intervals("Without GAP", ("tncd",), 0.1, [each.alone.auroc for each in outcomes], names)
    level = {
        "x": [-0.5, len(names) - 0.5],
        "y": [100 * gap_alone] * 2,
        "name": "GAP alone",
        "mode": "lines",
        "line": GUIDE | {"color": POOLING_STYLES["gap",].colour, "width": 2},
        "hovertemplate": "GAP alone: %{y:.1f}<extra></extra>",
    }
    shade = {"fillcolor": look.translucent(look.NEUTRAL, 0.14), "line": {"width": 0}, "layer": "below"}
    shapes = [
        {"type": "rect", "x0": at - 0.4, "x1": at + 0.4, "y0": 0, "y1": 1, "yref": "paper"} | shade
        for at, each in enumerate(outcomes)
        if each.variation.is_current
    ]
    title = STUDY_AXES[outcomes[0].variation.study]
    return _by_category([both, alone, level], names, title, 270, shapes=shapes)


def _setting_title(variation: Variation) -> str:
    if variation.study == "measure":
        return MEASURE_TITLES[variation.measure]
    if variation.study == "compressor":
        return COMPRESSORS[str(variation.value)]
    return f"#{variation.value}" if variation.study == "reference" else str(variation.value).capitalize()


def _intervals(
    name: str, kinds: tuple[str, ...], shift: float, intervals: Sequence[Interval], names: Sequence[str]
) -> dict[str, Any]:
    colour = POOLING_STYLES[kinds].colour
    whiskers = {
        "array": [100 * (each.high - each.value) for each in intervals],
        "arrayminus": [100 * (each.value - each.low) for each in intervals],
        "color": colour,
        "width": 0,
    }
    return {
        "x": [at + shift for at in range(len(intervals))],
        "y": [100 * each.value for each in intervals],
        "error_y": whiskers,
        "text": [f"{at}: {percent(it.value)} ({ends(it)})" for at, it in zip(names, intervals, strict=True)],
        "name": name,
        "mode": "markers",
        "marker": {"color": colour, "symbol": SYMBOLS[kinds], "size": 9},
        "hovertemplate": "%{fullData.name}, %{text}<extra></extra>",
    }


def _by_category(
    traces: Sequence[dict[str, Any]], names: Sequence[str], title: str, height: int, **layout: Any
) -> Figure:
    ticks = {"tickvals": list(range(len(names))), "ticktext": names, "range": [-0.5, len(names) - 0.5]}
    return look.figure(traces, height=height, x=title, y="AUROC (%)", xaxis=ticks, **layout)
