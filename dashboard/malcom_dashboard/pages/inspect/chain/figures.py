"""The figures around the chain: the four lengths, their formula, and where a tNCD falls."""

from typing import Any

import numpy as np

from malcom.analysis.outlines import evenly
from malcom.pairs import Pair
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components.cells import number
from malcom_dashboard.markup import Content, Html, join, tag
from malcom_dashboard.shared.inspection import USUAL_SHARE, ChannelStory, Inspection, usual_range

INTRO = Html(
    '<p class="intro">MALCOM turns each of the network’s feature maps into a string, and compresses it with '
    "<b>LZW</b> (Lempel–Ziv–Welch, as in GIF files). The <b>tNCD</b> (translated normalized compression "
    "distance) says how unlike that string is to the one of a fixed normal image, the reference.</p>"
)
PHOTOGRAPH_SIDE = 512
HEIGHT = 250
# Margins that fit themselves make the browser draw a chart several times.
MARGIN = {"l": 62, "b": 46, "t": 48, "autoexpand": False}
BINS = 36
MAX_BARS = 128
"""With more channels than this, the usual range is drawn as a band."""
MAX_DOTS = 350


def photographs(story: ChannelStory, image: np.ndarray, reference: np.ndarray) -> Html:
    """Return the `image` and the `reference` under their maps in `story`, on one colour scale."""
    maps = np.stack([story.image.map, story.reference.map])
    shares = (maps - maps.min()) / (np.ptp(maps) or 1)
    # The lower a value, the more of the photograph shows through.
    washes = np.concatenate([pixels.colour_maps(shares, 0, 1), 110 + 110 * shares[..., None]], axis=-1)
    captions = "This image under the channel's map. Yellow is high.", "The reference, likewise."
    return tag("div.photographs", map(_photograph, (image, reference), captions, washes))


def untapped(image: np.ndarray, layer: str, channel: int, values: np.ndarray) -> Html:
    """Return `image` beside its map `values` (H, W) in a layer that has no quantizer, and so no string."""
    span = f"Its map, from {number(values.min())} to {number(values.max())}. Yellow is high."
    pictures = _photograph(image, "This image"), _photograph(pixels.colour_maps(values), span)
    return join(
        tag("h3", f"Layer {layer}, channel {channel}"),
        tag("p", "This layer is not tapped: no detector reads it, so it has no tNCD."),
        tag("div.photographs", pictures),
    )


def _photograph(image: np.ndarray, caption: str, wash: np.ndarray | None = None) -> Html:
    shown = tag("img.crisp", src=pixels.picture_url(pixels.shrink(image[None], PHOTOGRAPH_SIDE)[0]), alt="")
    over = "" if wash is None else tag("img.wash", src=pixels.png_url(wash), alt="")
    return tag("figure", tag("div", shown, over), tag("figcaption", caption))


def arithmetic(story: ChannelStory) -> Html:
    """Return the two steps from the strings of `story` to its tNCD."""
    codes = "LZW codes. The pale part is what the second string costs after LZW has learned the first."
    ratio = (
        "Low when each string helps to compress the other. It can pass 1, and equal strings do not give 0."
    )
    return tag(
        "div.arithmetic",
        tag("figure", tag("h3", "Compress alone, then joined"), _lengths(story), tag("figcaption", codes)),
        tag("figure", tag("h3", "Take the ratio"), _formula(story), tag("figcaption", ratio)),
    )


def _lengths(story: ChannelStory) -> Html:
    """Bars of C(x), C(y), C(xy) and C(yx)."""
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
    rows = ([tag("span", name), tag("p", bar, tag("b", str(total)))] for name, bar, total in bars)
    return tag("div.lengths", rows)


def _formula(story: ChannelStory) -> Html:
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
    return tag("div.formula", lines)


def placement_chart(
    pair: Pair, story: ChannelStory, layer: str, channel: int, ood_name: str, against: str = ""
) -> tuple[look.Figure, str]:
    """Return histograms of one channel's tNCD in the test set and an OOD set, and their caption.

    A line marks the tNCD of `story`. `against` may name the reference.
    """
    column, value = pair.features("test").columns(layer).start + channel, story.tncd
    normal, ood = (pair.features(name).values("tncd", [column])[:, 0] for name in ("test", ood_name))
    above, below = float(np.mean(normal < value)), float(np.mean(normal > value))
    side = f"above {words.percent(above)}" if above >= below else f"below {words.percent(below)}"
    side = side if above or below else "the same as in all"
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
            (words.say("Normal"), normal, look.IN_COLOUR),
            (words.plotly(ood_name), ood, look.OOD_COLOUR),
        ]
    ]
    line = {"color": look.ACCENT, "width": 2.5}
    label = {
        "text": "<b>this image</b>",
        "showarrow": False,
        "font": {"color": look.ACCENT},
        "yanchor": "top",
    }
    label |= {"x": value, "y": 1, "yref": "paper", "xanchor": "right" if 2 * value > low + high else "left"}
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
        annotations=[label],
    ), words.say(f"This image's {value:.3f}{against} is {side} of normal test images.")


def channels_chart(pair: Pair, image: Inspection, layer: str, selected: int) -> tuple[look.Figure, str]:
    """Return `image`'s tNCDs in `layer` against the usual, and a caption. A dot's data is its channel."""
    tncd, usual = image.tncd(layer), usual_range(pair, layer)
    count, outside = len(tncd), usual.excludes(tncd)
    sentence = (
        words.say(
            f"The usual range holds {USUAL_SHARE:.0%} of normal test images; this one leaves it in "
            f"{outside.sum():,} of {words.count(count, 'channel')}."
        )
    ) + f" Up to {MAX_DOTS} of each kind are drawn." * int(np.bincount(outside).max() > MAX_DOTS)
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
        ("Within it", ~outside, {"color": look.ACCENT, "size": 9 if few else 3}),
        ("Outside it", outside, {"color": look.OOD_COLOUR, "size": 10 if few else 6, "symbol": "diamond"}),
    ]:
        drawn = evenly(np.flatnonzero(chosen), MAX_DOTS)
        dots = {"x": places[drawn], "y": tncd[drawn], "customdata": drawn.tolist(), "mode": "markers"}
        hover = "Channel %{customdata}: tNCD %{y:.3f}<extra></extra>"
        traces.append(dots | {"name": name, "marker": marker, "hovertemplate": hover})
    ring = {"symbol": "circle-open", "size": 20, "color": look.ACCENT, "line": {"width": 2}}
    shown = {"x": places[[selected]], "y": tncd[[selected]], "name": "Shown above", "hoverinfo": "skip"}
    ticks = {"showticklabels": few} | ({"dtick": 1 + count // 11} if count <= 16 else {})
    return look.figure(
        [*traces, shown | {"mode": "markers", "marker": ring}],
        height=HEIGHT,
        x="Channel" if few else "Channels, in the order of their usual tNCD",
        y="tNCD",
        margin=MARGIN,
        legend={"traceorder": "normal"},
        xaxis={"range": [-0.8, count - 0.2]} | ticks,
        yaxis={"range": [min(tncd.min(), low.min()) - 0.03, max(tncd.max(), high.max()) + 0.03]},
    ), sentence
