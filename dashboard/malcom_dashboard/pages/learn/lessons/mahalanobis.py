"""The Mahalanobis distance, on one channel's GAP and tNCD."""

from collections.abc import Sequence

import numpy as np

from malcom_dashboard import look, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute.plane import Plane, Visit, plane
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Slide
from malcom_dashboard.shared.stage import Plot, figure, key, padded, picture, readout, round_ticks, slot

TITLE = "How far from every class?"
NEEDS = Needs.ONE_SET
MAX_ELLIPSES = 10
LABEL_ROOM = (0.17, 0.08)
"""A class name’s width and height, as shares of the plot."""


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair and OOD set."""
    pair, ood = course.pair, course.ood
    features = 2 * sum(layer.channels for layer in pair.layers)
    return draw(plane(pair, ood), pair.classes if pair.predictions_matter else [], ood, features)


def draw(result: Plane, classes: Sequence[str], ood: str, features: int) -> Slide:
    """Return the slide with a frame for each image that `result` visits.

    `classes` and `ood` are names for the text, and `features` counts those of the whole MALCOM model.
    Without `classes`, whose names would mean nothing, the slide speaks of groups.
    """
    every_class = range(len(result.model.means))
    one, many = ("class", "classes") if classes else ("group", "groups")
    rows = list(dict.fromkeys([*(visit.nearest for visit in result.visits), *every_class]))[:MAX_ELLIPSES]
    ellipses = [result.ellipse(row, 1) for row in rows]
    dots = np.vstack([result.normal, result.strange])
    visited = [[visit.point, result.model.means[visit.nearest]] for visit in result.visits]
    shown = np.vstack([np.quantile(dots, [0.005, 0.995], axis=0), *visited, *ellipses])
    plot = Plot(padded(shown[:, 0]), padded(shown[:, 1], 0.08))
    chart = plot.axes(
        f"Images as points, with an ellipse for each {one}",
        (f"GAP of channel {result.channel}, layer “{result.layer}”", round_ticks(*plot.x, most=7)),
        ("tNCD of the same channel", round_ticks(*plot.y)),
        tag(
            "div.clipped",
            plot.dots(result.normal, look.IN_COLOUR),
            plot.dots(result.strange, look.OOD_COLOUR),
            [plot.line(ellipse, "inherit", "thin") for ellipse in ellipses],
            slot("reach"),
        ),
        slot("ends"),
    )
    legend = tag(
        "p.legend",
        key("Normal", look.IN_COLOUR),
        key(ood, look.OOD_COLOUR),
        key(f"A {one}" if len(rows) == len(every_class) else f"{len(rows)} of the {many}", "inherit", "ring"),
    )
    frames = [_frame(result, plot, rows, place, classes, features) for place in range(len(result.visits))]
    half = len(result.visits) // 2
    near = sum(visit.is_ood for visit in result.visits[:half])
    asked = question(
        f"How many of the {half} nearest are strangers?",
        {"None": not near, "Under half": 2 * near < half, "Half or more": True},
        f"Strangers make up {near} of them. " + ("One channel cannot tell them all apart." if near else ""),
        next((place for place, visit in enumerate(result.visits) if visit.is_ood), 0),
    )
    return Slide(
        join(
            "One channel gives an image two numbers, its GAP and its tNCD, so the image is a point. Each "
            f"{'class' if classes else 'group of like images'} gets an ellipse of its usual spread. The ",
            strong("Mahalanobis distance"),
            " is how much the nearest ellipse must grow to reach the point.",
        ),
        tag("div.row.plane", tag("div.column.grow", legend, chart), tag("div.column.centred", slot("image"))),
        "Images, nearest first",
        frames,
        asked,
        start=max(index for index, visit in enumerate(result.visits) if visit.is_ood),
        pace=1000,
    )


def _frame(
    result: Plane, plot: Plot, rows: list[int], place: int, classes: Sequence[str], features: int
) -> Frame:
    visit = result.visits[place]
    mean, name = result.model.means[visit.nearest], _name(result, visit.nearest, classes)
    colour = look.OOD_COLOUR if visit.is_ood else look.IN_COLOUR
    slots = {
        "reach": join(
            plot.line(result.ellipse(visit.nearest, visit.distance), look.ACCENT, "wash.pale"),
            plot.line(result.ellipse(visit.nearest, 1), look.ACCENT),
            plot.line([mean, visit.point], "inherit", "dashed"),
        ),
        "ends": join(
            plot.pin(mean[0], mean[1], "spot.small"),
            _names(result, plot, rows, visit, classes),
            plot.pin(visit.point[0], visit.point[1], "spot", colour=colour),
        ),
        "image": join(
            figure(
                tag("b", "A stranger" if visit.is_ood else "A normal image", style=f"color:{colour}"),
                picture(visit.pixels, "The image at the marked point"),
            ),
            readout("distance", "Distance", f"{visit.distance:.2f}"),
            readout("score", "Squared: its score", f"{visit.distance**2:.2f}"),
        ),
    }
    finding = join(
        "The ellipse of ",
        strong(f"“{name}”"),
        " reaches this image at ",
        strong(f"{visit.distance:.2f} times its size"),
        ". Though normal, it lies beyond most strangers: two numbers are too few, so MALCOM uses "
        f"{features:,}."
        if not visit.is_ood and visit.distance > np.median([it.distance for it in result.visits if it.is_ood])
        else f". This plot uses 2 numbers; MALCOM does the same with all {features:,} at once.",
    )
    return Frame(f"{place + 1} of {len(result.visits)}", finding, slots)


def _name(result: Plane, row: int, classes: Sequence[str]) -> str:
    labels = result.model.classes
    if not classes:
        return f"group {row + 1}" if len(labels) > 1 else "all images"
    return words.class_name(classes, labels[row]) if len(labels) > 1 else "all classes"


def _names(result: Plane, plot: Plot, rows: list[int], visit: Visit, classes: Sequence[str]) -> Html:
    """The nearest class's name, on the side away from the image, and as many others as have room."""
    means, room = result.model.means, np.ptp([plot.x, plot.y], axis=1) * LABEL_ROOM
    kinds = {visit.nearest: "tag.chosen.under" if visit.point[1] > means[visit.nearest, 1] else "tag.chosen"}
    for row in rows:
        if all((np.abs(means[row] - means[other]) > room).any() for other in kinds):
            kinds[row] = "tag"
    return join(
        plot.pin(means[row, 0], means[row, 1], kind, _name(result, row, classes))
        for row, kind in kinds.items()
    )
