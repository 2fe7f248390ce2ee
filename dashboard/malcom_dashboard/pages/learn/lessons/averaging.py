"""A map's mean does not depend on its layout, and its LZW length does."""

from collections.abc import Sequence

import numpy as np

from malcom.compression.kernel import lzw_length
from malcom.compression.quantizer import quantize
from malcom_dashboard import look, pixels
from malcom_dashboard.components.cells import round_ticks
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import Course, Needs, example_map
from malcom_dashboard.pages.learn.figures import Plot, figure, picture, prose, readout, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question

TITLE = "Averaging forgets the layout"
NEEDS = Needs.NO_SET
LEAD = prose(
    "A network works in <b>layers</b>. Each has many <b>channels</b>, and each channel looks for one "
    "pattern. Its <b>feature map</b> is yellow where the pattern is strong, and purple where it is weak. "
    "Most methods keep only the map’s average: global average pooling, or <b>GAP</b>. MALCOM also compresses "
    "the map and counts the pieces, called <b>codes</b>."
)
SHARES = np.linspace(0, 1, 21)
"""How many of the cells each frame has shuffled."""


def build(course: Course) -> Slide:
    """Return the slide with a frame for each of `SHARES`, on a map of a fitting image."""
    pair = course.pair
    image, layer, channel = example_map(pair)
    values = image.maps[pair.layers[layer].name][channel]
    coder, maps = pair.tables.encoder().coders[layer], shuffled(values)
    strings = quantize(maps.reshape(len(maps), 1, -1)[..., coder.order], coder.thresholds[channel, None])
    lengths = [lzw_length(string, coder.levels) for string in strings[:, 0]]
    means = [float(np.sort(each, axis=None).mean(dtype=np.float64)) for each in maps]
    frames, opening = [], prose("Press Next, or move the slider, to make the map’s cells change places.")
    for at, share in enumerate(SHARES):
        slots = {
            "map": picture(pixels.colour_maps(maps[at]), "The feature map, shuffled"),
            "mean": _chart("mean", "Average (GAP)", f"{means[at]:.3g}", means, at, look.NEUTRAL),
            "length": _chart("length", "Codes, compressed", f"{lengths[at]:,}", lengths, at, look.ACCENT),
        }
        finding = _finding(means[at], lengths[0], lengths[at]) if at else opening
        frames.append(Frame(f"{share:.0%} of the cells", finding, slots))
    average, codes = means[-1] != means[0], lengths[-1] != lengths[0]
    asked = question(
        "Shuffle every cell. What changes?",
        {"The average": average > codes, "The codes": codes > average, "Both": codes, "Neither": True},
        f"The average stays at {means[-1]:.3g}; the codes go from {lengths[0]:,} to {lengths[-1]:,}.",
        len(frames) - 1,
    )
    arrow = tag("span.arrow", "→", aria_hidden="true")
    where = f"Channel {channel} of {pair.layers[layer].name}"
    pictures = tag(
        "div.row",
        figure("An image", picture(image.pixels, "A normal image")),
        arrow,
        figure(tag("span", "A feature map", title=where), picture(pixels.colour_maps(values), where)),
        arrow,
        figure(tag("b", "Shuffled"), slot("map")),
    )
    charts = tag("div.row.grow.charts", [tag("div.column.grow", slot(name)) for name in ("mean", "length")])
    stage = tag("div.column.shuffle", pictures, charts)
    return Slide(LEAD, stage, "Shuffle", frames, asked, stops=[len(frames) // 4], pace=200)


def shuffled(values: np.ndarray) -> np.ndarray:
    """Return the map `values` (H, W) with each of `SHARES` of its cells shuffled, (S, H, W)."""
    random = np.random.default_rng(0)
    cells, values, done, maps = random.permutation(values.size), values.copy(), 0, []
    for share in SHARES:
        # Fisher and Yates's shuffle, stopped on the way, so that each frame builds on the last.
        for joining in range(done, done := round(share * values.size)):
            swapped = cells[[joining, int(random.integers(joining + 1))]]
            values.flat[swapped] = values.flat[swapped[::-1]]
        maps.append(values.copy())
    return np.stack(maps)


def _chart(name: str, label: str, value: str, values: Sequence[float], index: int, colour: str) -> Html:
    low, high = 1.15 * min(0, *values), 1.15 * max(0, *values)
    plot = Plot((-0.8, len(values) - 1), (low, high if high > low else 1))
    chart = plot.axes(
        f"{label} against the share of cells shuffled",
        ("", {1: "in order", plot.x[1] - 1: "shuffled"}),
        ("", round_ticks(*plot.y, most=3)),
        plot.line(list(enumerate(values[: index + 1])), colour),
        plot.pin(index, values[index], "spot", colour=colour),
    )
    return join(readout(name, label, value), chart)


def _finding(mean: float, before: int, after: int) -> Html:
    average = f"The same values in other places: the average is <b>still {mean:.3g}</b>"
    if after == before:
        return prose(f"{average}, and it takes {after:,} codes, as at the start.")
    reason = " Disorder is hard to compress." * (after > before)
    return prose(f"{average}, but the codes have gone <b>from {before:,} to {after:,}</b>.{reason}")
