"""The charts of Inspect: the four lengths, their formula, and where a tNCD falls."""

from typing import Any

import numpy as np

from malcom.analysis.inspection import USUAL_SHARE, ChannelStory, UsualRange
from malcom.analysis.outlines import evenly
from malcom_dashboard import look, words
from malcom_dashboard.markup import Content, Html, join, tag

HEIGHT = 215
# Margins that fit themselves make the browser draw a chart several times.
MARGIN = {"l": 62, "b": 46, "autoexpand": False}
BINS = 36
MAX_BARS = 128
"""With more channels than this, the usual range is drawn as a band."""
MAX_DOTS = 350


def arithmetic(story: ChannelStory) -> list[tuple[str, Html, str]]:
    """Return the title, picture and caption of the two steps from the strings of `story` to its tNCD."""
    return [
        (
            "Compress alone, then joined",
            lengths_html(story),
            "LZW codes. The pale part is what the second string costs after LZW has learned the first.",
        ),
        (
            "Take the ratio",
            formula_html(story),
            "Low when each string helps to compress the other. With LZW it can pass 1, and is above 0 even "
            "for equal strings.",
        ),
    ]


def lengths_html(story: ChannelStory) -> Html:
    """Bars of C(x), C(y), C(xy) and C(yx). A third Plotly chart would slow each click for four bars."""
    longest = max(story.c_xy, story.c_yx)

    def part(kind: str, length: int, text: str = "") -> Html:
        return tag(f"span.{kind}", text, style=f"width:{84 * length / longest:.1f}%")

    x, y = part("x", story.c_x), part("y", story.c_y)
    y_added, x_added = story.c_xy - story.c_x, story.c_yx - story.c_y
    bars = [
        ("C(x)", x, story.c_x),
        ("C(y)", y, story.c_y),
        ("C(xy)", join(x, part("y.added", y_added, f"+{y_added}")), story.c_xy),
        ("C(yx)", join(y, part("x.added", x_added, f"+{x_added}")), story.c_yx),
    ]
    return tag(
        "div.lengths", ([tag("span", name), tag("p", bar, tag("b", str(total)))] for name, bar, total in bars)
    )


def formula_html(story: ChannelStory) -> Html:
    """The tNCD in letters, in this channel's numbers, and worked out."""

    def line(left: str, numerator: object, denominator: object, *result: Content) -> Html:
        fraction = tag("span.fraction", tag("span", str(numerator)), tag("span", str(denominator)))
        return join(tag("b", left), tag("span", "="), tag("p", fraction, result))

    x, y, xy, yx = story.c_x, story.c_y, story.c_xy, story.c_yx
    lines = [
        line("tNCD", "max(C(yx) − C(y), C(xy) − C(x))", "max(C(x), C(y))"),
        line("", f"max({yx} − {y}, {xy} − {x})", f"max({x}, {y})"),
        line("", max(yx - y, xy - x), max(x, y), "= ", tag("b.result", f"{story.tncd:.3f}")),
    ]
    return tag("div.formula-box", tag("div.formula", lines))


def placement_sentence(tncd: float, normal: np.ndarray, against: str = "") -> str:
    """Return where `tncd` falls among those of the `normal` images. `against` may name the reference."""
    above, below = float(np.mean(normal < tncd)), float(np.mean(normal > tncd))
    side = f"above {words.percent(above)}" if above >= below else f"below {words.percent(below)}"
    side = side if above or below else "the same as in all"
    return f"This image's {tncd:.3f}{against} is {side} of normal test images."


def channels_sentence(tncd: np.ndarray, usual: UsualRange) -> str:
    """Return the caption of `channels_figure`, for the same `tncd` (C,) and `usual` range."""
    outside = usual.excludes(tncd)
    thinned = f" Up to {MAX_DOTS} of each kind are drawn." if np.bincount(outside).max() > MAX_DOTS else ""
    return (
        f"The usual range holds {USUAL_SHARE:.0%} of normal test images; this one leaves it in "
        f"{outside.sum():,} of {words.count(len(tncd), 'channel')}.{thinned}"
    )


def placement_figure(story: ChannelStory, normal: np.ndarray, ood: np.ndarray, ood_name: str) -> look.Figure:
    """Histograms of one channel's tNCD in two sets, with a line at the story's."""
    value = story.tncd
    low, high = min(normal.min(), ood.min(), value), max(normal.max(), ood.max(), value)
    # Many tNCDs are a whole number over C(y). Bins that ignore this look like a comb.
    step = np.ceil(max(1, (high - low) * story.c_y / BINS))
    edges = np.arange(np.floor(low * story.c_y) - 0.5, high * story.c_y + step + 0.5, step) / story.c_y
    bars = [
        {
            "type": "bar",
            "x": (edges[1:] + edges[:-1]) / 2,
            "y": np.histogram(values, edges)[0] / len(values),
            "name": name,
            "marker": {"color": look.translucent(colour, 0.62)},
            "hovertemplate": "%{y:.1%} near %{x:.2f}",
        }
        for name, values, colour in [
            ("Normal", normal, look.IN_COLOUR),
            (words.plotly(ood_name), ood, look.OOD_COLOUR),
        ]
    ]
    line = {"color": look.ACCENT, "width": 2.5}
    on_right = value > (low + high) / 2
    label = {
        "text": "<b>this image</b>",
        "showarrow": False,
        "font": {"color": look.ACCENT},
        "yanchor": "top",
    }
    return look.figure(
        bars,
        height=HEIGHT,
        x="tNCD of this channel",
        y="Share of images",
        barmode="overlay",
        bargap=0,
        margin=MARGIN,
        yaxis={"tickformat": ".0%"},
        shapes=[{"type": "line", "x0": value, "x1": value, "y0": 0, "y1": 1, "yref": "paper", "line": line}],
        annotations=[
            label | {"x": value, "y": 1, "yref": "paper", "xanchor": "right" if on_right else "left"}
        ],
    )


def channels_figure(tncd: np.ndarray, usual: UsualRange, selected: int) -> look.Figure:
    """One image's tNCD (C,) in a layer against normal images'. A dot's `customdata` is its channel."""
    count, outside = len(tncd), usual.excludes(tncd)
    few = count <= MAX_BARS
    channels = np.arange(count) if few else np.argsort(usual.low + usual.high, kind="stable")
    places = np.argsort(channels)
    low, high = usual.low[channels], usual.high[channels]
    fill = look.translucent(look.IN_COLOUR, 0.38)
    band: dict[str, Any] = {"name": "Usual range", "hoverinfo": "skip"}
    if few:
        bars = {"type": "bar", "base": low.tolist(), "y": np.maximum(high - low, 0.004), "width": 0.5}
        traces = [band | bars | {"marker": {"color": fill}}]
    else:
        edge = band | {"mode": "lines", "line": {"width": 0, "shape": "hvh"}}
        traces = [
            edge | {"y": low, "showlegend": False},
            edge | {"y": high, "fill": "tonexty", "fillcolor": fill},
        ]
    for name, chosen, marker in [
        ("This image, within it", ~outside, {"color": look.ACCENT, "size": 9 if few else 3}),
        ("Outside it", outside, {"color": look.OOD_COLOUR, "size": 10 if few else 6, "symbol": "diamond"}),
    ]:
        drawn = evenly(np.flatnonzero(chosen), MAX_DOTS)
        traces.append(
            {
                "x": places[drawn],
                "y": tncd[drawn],
                "customdata": drawn.tolist(),
                "name": name,
                "mode": "markers",
                "marker": marker,
                "hovertemplate": "Channel %{customdata}: tNCD %{y:.3f}<extra></extra>",
            }
        )
    ring = {"symbol": "circle-open", "size": 20, "color": look.ACCENT, "line": {"width": 2}}
    shown = {"x": places[[selected]], "y": tncd[[selected]], "name": "Shown above", "hoverinfo": "skip"}
    ticks = {"showticklabels": few} | ({"dtick": 1} if count <= 16 else {})
    return look.figure(
        [*traces, shown | {"mode": "markers", "marker": ring}],
        height=270,
        x="Channel" if few else "Channels, in the order of their usual tNCD",
        y="tNCD",
        margin=MARGIN,
        legend={"traceorder": "normal"},
        xaxis={"range": [-0.8, count - 0.2]} | ticks,
        yaxis={"range": [min(tncd.min(), low.min()) - 0.03, max(tncd.max(), high.max()) + 0.03]},
    )
