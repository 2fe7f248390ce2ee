"""The charts of Inspect: the four lengths, and where a tNCD falls."""

import numpy as np
import plotly.graph_objects as go

from dashboard import look, words
from malcom.inspection import ChannelStory, UsualRange

HEIGHT = 215
BINS = 36
MAX_WHISKERS = 128
"""With more channels than this, the usual range is drawn as a band."""


def lengths_figure(story: ChannelStory) -> go.Figure:
    """Bars of C(x), C(y), C(xy) and C(yx); in the last two, what the second string adds is pale."""
    names = ["C(x)", "C(y)", "C(xy)", "C(yx)"]
    totals = [story.c_x, story.c_y, story.c_xy, story.c_yx]
    first = [story.c_x, story.c_y] * 2
    added = [total - part for total, part in zip(totals, first, strict=True)]
    shared = {"y": names, "orientation": "h", "hoverinfo": "skip", "showlegend": False}
    bars = [
        go.Bar(x=first, marker_color=[look.ACCENT, look.NEUTRAL] * 2, **shared),
        go.Bar(
            x=added,
            marker_color=[look.translucent(colour, 0.35) for colour in [look.NEUTRAL, look.ACCENT] * 2],
            **shared,
        ),
        go.Scatter(
            x=[part + more / 2 for part, more in zip(first, added, strict=True)],
            text=["", "", f"+{added[2]:,}", f"+{added[3]:,}"],
            mode="text",
            **shared,
        ),
        go.Scatter(
            x=totals,
            text=[f" <b>{total:,}</b>" for total in totals],
            mode="text",
            textposition="middle right",
            cliponaxis=False,
            **shared,
        ),
    ]
    return look.styled(
        go.Figure(bars),
        height=HEIGHT,
        x="LZW codes",
        barmode="stack",
        bargap=0.3,
        margin_t=8,
        xaxis_range=[0, max(totals) * 1.2],
        yaxis={"autorange": "reversed", "showgrid": False},
    )


def placement_figure(story: ChannelStory, normal: np.ndarray, ood: np.ndarray, ood_name: str) -> go.Figure:
    """Histograms of one channel's tNCD in two sets, with a line at the story's."""
    value = story.tncd
    low, high = min(normal.min(), ood.min(), value), max(normal.max(), ood.max(), value)
    # Many tNCDs are a whole number over C(y). Bins that ignore this look like a comb.
    step = np.ceil(max(1, (high - low) * story.c_y / BINS))
    edges = np.arange(np.floor(low * story.c_y) - 0.5, high * story.c_y + step + 0.5, step) / story.c_y
    bars = [
        go.Bar(
            x=((edges[1:] + edges[:-1]) / 2).astype(np.float32),
            y=(np.histogram(values, edges)[0] / len(values)).astype(np.float32),
            name=name,
            marker={"color": look.translucent(colour, 0.62), "line_width": 0},
            hovertemplate="%{y:.1%} near %{x:.2f}",
        )
        for name, values, colour in [
            ("Normal", normal, look.IN_COLOUR),
            (words.plotly(ood_name), ood, look.OOD_COLOUR),
        ]
    ]
    line = {"color": look.ACCENT, "width": 2.5}
    on_right = value > (low + high) / 2
    label = {"text": "<b>this image</b>", "showarrow": False, "font_color": look.ACCENT, "yanchor": "top"}
    return look.styled(
        go.Figure(bars),
        height=HEIGHT,
        x="tNCD of this channel",
        y="Share of images",
        barmode="overlay",
        bargap=0,
        yaxis_tickformat=".0%",
        shapes=[{"type": "line", "x0": value, "x1": value, "y0": 0, "y1": 1, "yref": "paper", "line": line}],
        annotations=[
            label | {"x": value, "y": 1, "yref": "paper", "xanchor": "right" if on_right else "left"}
        ],
    )


def channels_figure(tncd: np.ndarray, usual: UsualRange, selected: int) -> go.Figure:
    """One image's tNCD (C,) in each channel of a layer, against the range of normal images."""
    count, outside = len(tncd), usual.excludes(tncd)
    channels = np.arange(count, dtype=np.int32)
    dot = 9 if count <= MAX_WHISKERS else 5
    traces = [
        go.Bar(
            x=channels,
            base=usual.low.astype(np.float32),
            y=np.maximum(usual.high - usual.low, 0.004).astype(np.float32),
            width=0.5 if count <= MAX_WHISKERS else 1,
            marker={"color": look.translucent(look.IN_COLOUR, 0.38), "line_width": 0},
            name="Usual range",
            hoverinfo="skip",
        )
    ]
    for name, chosen, colour, symbol in [
        ("This image, within it", ~outside, look.ACCENT, "circle"),
        ("This image, outside it", outside, look.OOD_COLOUR, "diamond"),
    ]:
        traces.append(
            go.Scatter(
                x=channels[chosen],
                y=tncd[chosen].astype(np.float32),
                name=name,
                mode="markers",
                marker={"color": colour, "size": dot, "symbol": symbol},
                hovertemplate="Channel %{x}: tNCD %{y:.3f}<extra></extra>",
            )
        )
    ring = {"symbol": "circle-open", "size": 20, "color": look.ACCENT, "line_width": 2}
    traces.append(
        go.Scatter(
            x=[selected],
            y=[tncd[selected]],
            mode="markers",
            marker=ring,
            name="Shown above",
            hoverinfo="skip",
        )
    )
    figure = go.Figure(traces).update_traces(unselected_marker_opacity=1)
    return look.styled(
        figure,
        height=270,
        x="Channel",
        y="tNCD",
        xaxis={"range": [-0.8, count - 0.2], "dtick": 1 if count <= 32 else None},
        yaxis_range=[min(tncd.min(), usual.low.min()) - 0.08, max(tncd.max(), usual.high.max()) + 0.08],
    )
