"""Lesson 2: a map's mean is blind to its layout, and its LZW length is not."""

from collections.abc import Sequence

from dashboard import look, pixels
from dashboard.charts.stage import Plot, figure, picture, readout, round_ticks, slot
from dashboard.components.slide import Frame, Slide
from dashboard.lessons.common import prepared, strong
from dashboard.markup import Html, join, tag
from dashboard.selection import Selection
from malcom.lessons.maps import Example, Shuffle, example, shuffles

TITLE = "Averaging forgets the layout"


def build(picked: Selection) -> Slide:
    """Return this lesson's slide for the `picked` pair."""

    def compute() -> Slide:
        source = example(picked.pair)
        return draw(source, shuffles(source))

    return prepared(picked, TITLE, [], compute)


def draw(source: Example, steps: Sequence[Shuffle]) -> Slide:
    """Return the slide for the map of `source`, with a frame for each of the shuffled `steps`."""
    means, lengths = [step.mean for step in steps], [step.length for step in steps]
    frames = [
        Frame(
            f"{step.share:.0%} of the cells",
            _finding(steps[0], step),
            {
                "map": picture(pixels.colour_maps(step.map), "The feature map, shuffled"),
                "mean": _chart("mean", "Average (GAP)", f"{step.mean:.3g}", means, index, look.NEUTRAL),
                "length": _chart("length", "LZW length", f"{step.length:,}", lengths, index, look.ACCENT),
            },
        )
        for index, step in enumerate(steps)
    ]
    arrow = tag("span.arrow", "→", aria_hidden="true")
    where = f"Channel {source.channel} of {source.layer}"
    return Slide(
        join(
            "Inside the network, each channel turns the image into a ",
            strong("feature map"),
            ", bright where it responds. The usual detectors keep only a map’s average, its GAP. "
            "MALCOM also asks how well the map compresses: its ",
            strong("LZW length"),
            ".",
        ),
        tag(
            "div.column.shuffle",
            tag(
                "div.row",
                figure("A normal image", picture(source.pixels, "A fitting image")),
                arrow,
                figure(
                    tag("span", "One feature map", title=where),
                    picture(pixels.colour_maps(source.map), where),
                ),
                arrow,
                figure(strong("A copy to shuffle"), slot("map")),
            ),
            tag("div.row.grow.charts", [tag("div.column.grow", slot(name)) for name in ("mean", "length")]),
        ),
        "Shuffle",
        frames,
        pace=200,
    )


def _chart(name: str, label: str, value: str, values: Sequence[float], index: int, colour: str) -> Html:
    low, high = 1.15 * min(0, *values), 1.15 * max(0, *values)
    plot = Plot((-0.8, len(values) - 1), (low, high if high > low else 1))
    x_ticks: dict[float, str] = {1: "in order", plot.x[1] - 1: "shuffled"}
    return join(
        readout(name, label, value),
        plot.axes(
            f"{label} against the share of cells shuffled",
            ("", x_ticks),
            ("", round_ticks(*plot.y, most=3)),
            plot.line(list(enumerate(values[: index + 1])), colour),
            plot.pin(index, values[index], "spot", colour=colour),
        ),
    )


def _finding(first: Shuffle, step: Shuffle) -> Html:
    if not step.share:
        return join("Move the slider to make the map’s cells change places. Which number will notice?")
    average = join("The same values in other places: the average is ", strong(f"still {step.mean:.3g}"))
    if step.length == first.length:
        return join(average, f", and the LZW length is {step.length:,}, as at the start.")
    change = strong(f"from {first.length:,} to {step.length:,}")
    reason = " Disorder is hard to compress." if step.length > first.length else ""
    return join(average, ", but the LZW length has gone ", change, ".", reason)
