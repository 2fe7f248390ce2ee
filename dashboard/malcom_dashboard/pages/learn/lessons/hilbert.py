"""The Hilbert curve against a row scan."""

import numpy as np

from malcom_dashboard import pixels, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute.maps import HILBERT_ORDERS, Scan, example, scan
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Slide
from malcom_dashboard.shared.stage import Plot, figure, picture, readout, slot

TITLE = "A path that keeps neighbours together"
NEEDS = Needs.NO_SET
NAMES = {"row": "Row by row", "hilbert": "Hilbert curve"}
# Both lie on a feature map, never on the page, so they are the same in either theme.
PATH_COLOUR, STRETCH_COLOUR = "rgba(255,255,255,0.85)", "#FF4F6D"


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair."""
    return draw(example(course.pair).map)


def draw(values: np.ndarray) -> Slide:
    """Return the slide that scans the map `values` (H, W), with a frame for each order of the curve."""
    frames = []
    for order in range(1, HILBERT_ORDERS + 1):
        scans = {kind: scan(values, order, kind) for kind in NAMES}
        frames.append(
            Frame(
                f"{order} ({2**order} × {2**order} cells)",
                _finding(scans["row"], scans["hilbert"]),
                {kind: _panel(kind, way, values.min(), values.max()) for kind, way in scans.items()},
            )
        )
    side, steps = 2**HILBERT_ORDERS, {kind: way.longest_step for kind, way in scans.items()}
    asked = question(
        f"At {side} × {side}, how long is the curve’s longest step?",
        {words.count(cells, "cell"): cells == steps["hilbert"] for cells in (1, side // 2, side - 1)},
        f"It never jumps. Row by row, each new row begins with a jump of {steps['row']} cells.",
        HILBERT_ORDERS - 1,
    )
    return Slide(
        join(
            "A compressor reads a line, not a square, so the map has to be unrolled, or scanned. The ",
            strong("Hilbert curve"),
            " finishes each quarter before it moves on, and does the same inside each quarter. Its order is "
            "how often it divides.",
        ),
        tag("div.row.scans", [tag("div.column", slot(kind)) for kind in NAMES]),
        "Order of the curve",
        frames,
        asked,
        start=1,
        pace=1400,
    )


def _panel(kind: str, way: Scan, low: float, high: float) -> Html:
    side = len(way.map)
    plot, points = Plot((-0.5, side - 0.5), (side - 0.5, -0.5)), way.cells[:, ::-1]
    board = tag(
        "div.board",
        picture(pixels.colour_maps(way.map, low, high), f"The map under its path: {NAMES[kind]}"),
        plot.line(points, PATH_COLOUR),
        plot.line(points[way.stretch], STRETCH_COLOUR, "stretch"),
        plot.pin(0, 0, "spot"),
        style=f"--stroke:{0.42 / side**0.6:.3f}em",
    )
    left, right = 100 * way.stretch.start / side**2, 100 - 100 * way.stretch.stop / side**2
    ribbon = tag(
        "div.ribbon",
        tag(
            "img",
            src=pixels.png_url(pixels.colour_maps(way.signal[None], low, high)),
            alt="The map as one line",
        ),
        tag("i", style=f"left:{left}%;right:{right}%;color:{STRETCH_COLOUR}"),
    )
    numbers = tag(
        "div.column",
        readout(f"{kind}-step", "Longest step", str(way.longest_step)),
        readout(f"{kind}-patch", "Red cells", "{} × {}".format(*way.patch), STRETCH_COLOUR),
    )
    return join(
        tag("div.row", figure(strong(NAMES[kind]), board), numbers),
        tag("div", tag("figcaption", "Unrolled, starting from the dot"), ribbon),
    )


def _finding(row: Scan, hilbert: Scan) -> Html:
    side = len(row.map)
    if hilbert.patch == row.patch:
        return join(
            "At the first order the curve is one simple bend. The next order joins four copies of it."
        )
    return join(
        f"Follow the {side} red cells. Row by row they span the whole map; on the curve they stay in a ",
        strong("{} × {} patch".format(*hilbert.patch)),
        ". What is close on the line is close in the image.",
    )
