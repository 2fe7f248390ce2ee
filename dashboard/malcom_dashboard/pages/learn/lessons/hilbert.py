"""The Hilbert curve against a row scan."""

import numpy as np

from malcom.compression.hilbert import scan_order
from malcom_dashboard import pixels, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import Course, Needs, example_map
from malcom_dashboard.pages.learn.figures import Plot, figure, picture, prose, readout, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question

TITLE = "A path that keeps neighbours together"
NEEDS = Needs.NO_SET
LEAD = prose(
    "A compressor reads a line, not a square, so the map has to be unrolled, or scanned. The <b>Hilbert "
    "curve</b> finishes each quarter before it moves on, and does the same inside each quarter. Its order is "
    "how often it divides."
)
NAMES = {"row": "Row by row", "hilbert": "Hilbert curve"}
ORDERS = 5
# Both lie on a feature map, never on the page, so they are the same in either theme.
PATH_COLOUR, STRETCH_COLOUR = "rgba(255,255,255,0.85)", "#FF4F6D"


class Scan:
    """The way of one `kind` through a square of `side` cells, and a stretch as long as one row."""

    def __init__(self, side: int, kind: str) -> None:
        self.kind, self.stretch = kind, slice(side * side // 2, side * side // 2 + side)
        self.cells = np.column_stack(np.divmod(scan_order(side, side, kind), side))
        self.longest_step = int(np.abs(np.diff(self.cells, axis=0)).max())
        self.patch = "{} × {}".format(*np.ptp(self.cells[self.stretch], axis=0) + 1)


def build(course: Course) -> Slide:
    """Return the slide that scans the last lesson's map, with a frame for each order of the curve."""
    image, layer, channel = example_map(course.pair)
    values, frames = image.maps[course.pair.layers[layer].name][channel], []
    for order in range(1, ORDERS + 1):
        side = 2**order
        row, hilbert = scans = [Scan(side, kind) for kind in NAMES]
        finding = prose(
            "At order 1 the curve is one bend through four cells. Order 2 joins four such bends."
            if order == 1
            else f"Follow the {side} red cells. Row by row they span the whole map; on the curve they stay "
            f"in a <b>{hilbert.patch} patch</b>. What is close on the line is close in the image."
        )
        colours = pixels.colour_maps(resampled(values, side))
        slots = {scan.kind: _panel(scan, colours, is_compared=order > 1) for scan in scans}
        frames.append(Frame(f"{order} ({side} × {side} cells)", finding, slots))
    asked = question(
        f"At {side} × {side}, how long is the curve’s longest step?",
        {words.count(cells, "cell"): cells == hilbert.longest_step for cells in (1, side // 2, side - 1)},
        f"It never jumps. Row by row, each new row begins with a jump of {row.longest_step} cells.",
        ORDERS - 1,
    )
    stage = tag("div.row.scans", [tag("div.column", slot(kind)) for kind in NAMES])
    return Slide(LEAD, stage, "Order of the curve", frames, asked, pace=1400)


def resampled(values: np.ndarray, side: int) -> np.ndarray:
    """Return the map `values` (H, W) as (side, side), with the same mean."""
    for _ in range(2):
        values = np.repeat(values, side, axis=0).reshape(side, len(values), -1).mean(axis=1).T
    return values


def _panel(scan: Scan, colours: np.ndarray, is_compared: bool) -> Html:
    """The red cells and the numbers are drawn only if `is_compared`: on four cells the two scans tie."""
    side, name = len(colours), NAMES[scan.kind]
    plot, points = Plot((-0.5, side - 0.5), (side - 0.5, -0.5)), scan.cells[:, ::-1]
    board = tag(
        "div.board",
        picture(colours, f"The map under its path: {name}"),
        plot.line(points, PATH_COLOUR),
        plot.line(points[scan.stretch], STRETCH_COLOUR, "stretch") if is_compared else "",
        plot.pin(0, 0, "spot"),
        style=f"--stroke:{0.42 / side**0.6:.3f}em",
    )
    ribbon = tag(
        "div.ribbon",
        tag("img", src=pixels.png_url(colours[tuple(scan.cells.T)][None]), alt="The map as one line"),
        tag("i", style=f"left:50%;width:{100 / side}%;color:{STRETCH_COLOUR}") if is_compared else "",
    )
    numbers = tag(
        "div.column",
        readout(f"{scan.kind}-step", "Longest step", str(scan.longest_step)),
        readout(f"{scan.kind}-patch", "Red cells", scan.patch, STRETCH_COLOUR),
    )
    return join(
        tag("div.row", figure(tag("b", name), board), numbers if is_compared else ""),
        tag("div", tag("figcaption", "Unrolled, starting from the dot"), ribbon),
    )
