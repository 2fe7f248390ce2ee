"""A map's mean is blind to its layout, and its LZW length is not."""

from collections.abc import Sequence

from malcom_dashboard import look, pixels
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute.maps import Example, Shuffle, example, shuffles
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Slide
from malcom_dashboard.shared.stage import Plot, figure, picture, readout, round_ticks, slot

TITLE = "Averaging forgets the layout"
NEEDS = Needs.NO_SET


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair."""
    source = example(course.pair)
    return draw(source, shuffles(source))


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
                "length": _chart(
                    "length", "Codes, compressed", f"{step.length:,}", lengths, index, look.ACCENT
                ),
            },
        )
        for index, step in enumerate(steps)
    ]
    arrow = tag("span.arrow", "→", aria_hidden="true")
    where = f"Channel {source.channel} of {source.layer}"
    first, last = steps[0], steps[-1]
    moved = (last.mean != first.mean, last.length != first.length)
    outcomes = {
        "The average": (True, False),
        "The codes": (False, True),
        "Both": (True, True),
        "Neither": moved,
    }
    asked = question(
        "Shuffle every cell. What changes?",
        {choice: moved == outcome for choice, outcome in outcomes.items()},
        f"The average stays at {last.mean:.3g}; the codes go from {first.length:,} to {last.length:,}.",
        len(steps) - 1,
    )
    return Slide(
        join(
            "A network works in ",
            strong("layers"),
            ". Each has many ",
            strong("channels"),
            ", and each channel looks for one pattern. Its ",
            strong("feature map"),
            " is bright where it finds it. Most methods keep only the map’s average: global average "
            "pooling, or ",
            strong("GAP"),
            ". MALCOM also compresses the map and counts the pieces, called ",
            strong("codes"),
            ".",
        ),
        tag(
            "div.column.shuffle",
            tag(
                "div.row",
                figure("An image", picture(source.pixels, "A normal image")),
                arrow,
                figure(
                    tag("span", "A feature map", title=where),
                    picture(pixels.colour_maps(source.map), where),
                ),
                arrow,
                figure(strong("Shuffled"), slot("map")),
            ),
            tag("div.row.grow.charts", [tag("div.column.grow", slot(name)) for name in ("mean", "length")]),
        ),
        "Shuffle",
        frames,
        asked,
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
        return join("Move the slider to make the map’s cells change places.")
    average = join("The same values in other places: the average is ", strong(f"still {step.mean:.3g}"))
    if step.length == first.length:
        return join(average, f", and it takes {step.length:,} codes, as at the start.")
    change = strong(f"from {first.length:,} to {step.length:,}")
    reason = " Disorder is hard to compress." if step.length > first.length else ""
    return join(average, ", but the codes have gone ", change, ".", reason)
