"""MALCOM in two dimensions: the Mahalanobis distance on one channel's GAP and tNCD."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from malcom.pairs import Pair, judging
from malcom.scorers.gaussian import Gaussian
from malcom.scorers.metrics import evaluate
from malcom.support.errors import MalcomError
from malcom.table import FeatureTable
from malcom_dashboard import look, words
from malcom_dashboard.components.cells import round_ticks
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import MEASURED_IMAGES, Course, Needs, evenly_ranked
from malcom_dashboard.pages.learn.figures import Plot, figure, key, padded, picture, prose, readout, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question

TITLE = "How far from every class?"
NEEDS = Needs.ONE_SET
RANKING_IMAGES = 2000
CANDIDATES = 128
FINALISTS = 4
CLEAR_GAP = 2.0
"""Ellipses at distance 1 do not overlap when their means are this far apart."""
MAX_COMPARED_CLASSES = 100
DOTS = 200
MAX_ELLIPSES = 10
LABEL_ROOM = (0.17, 0.08)
"""A class name’s width and height, as shares of the plot."""


@dataclass(frozen=True)
class Measured:
    """One image as a point, with its distance from the nearest class."""

    pixels: np.ndarray
    is_ood: bool
    point: np.ndarray
    nearest: int
    """A row of the model's means."""
    distance: float


def build(course: Course) -> Slide:
    """Return the slide with a frame for each of some images, from the nearest to the farthest."""
    pair, ood = course.pair, course.ood
    column, model = clearest_channel(pair, ood)
    layer, channel = pair.features("train").channels()[column]
    images, names = measure(pair, ood, column, model), _class_names(pair, model)
    # Classes whose names would mean nothing are called groups.
    one, many = ("class", "classes") if judging.predictions_matter(pair) else ("group", "groups")
    rows = list(dict.fromkeys([*(image.nearest for image in images), *range(len(names))]))[:MAX_ELLIPSES]
    ellipses = [ellipse(model, row, 1) for row in rows]
    dots = [_points(_thinned(pair.features(name), DOTS), column) for name in ("test", ood)]
    reached = [[image.point, model.means[image.nearest]] for image in images]
    shown = np.vstack([np.quantile(np.vstack(dots), [0.005, 0.995], axis=0), *reached, *ellipses])
    plot = Plot(padded(shown[:, 0]), padded(shown[:, 1], 0.08))
    marks = (
        map(plot.dots, dots, (look.IN_COLOUR, look.OOD_COLOUR)),
        (plot.line(each, "inherit", "thin") for each in ellipses),
    )
    chart = plot.axes(
        f"Images as points, with an ellipse for each {one}",
        (f"GAP of channel {channel}, layer “{layer}”", round_ticks(*plot.x, most=7)),
        ("tNCD of the same channel", round_ticks(*plot.y)),
        tag("div.clipped", marks, slot("reach")),
        slot("ends"),
    )
    ring = key(f"A {one}" if len(rows) == len(names) else f"{len(rows)} of the {many}", "inherit", "ring")
    legend = tag("p.legend", key("Normal", look.IN_COLOUR), key(ood, look.OOD_COLOUR), ring)

    ood_places = [place for place, image in enumerate(images) if image.is_ood]
    usual_for_ood = np.median([images[place].distance for place in ood_places])
    features, frames = 2 * sum(layer.channels for layer in pair.layers), []
    for place, image in enumerate(images):
        finding = prose(
            "The ellipse of <b>“{}”</b> reaches this image at <b>{} times its size</b>. {}",
            names[image.nearest],
            f"{image.distance:.2f}",
            f"Though normal, it lies beyond most OOD images: 2 numbers are too few. MALCOM uses {features:,}."
            if not image.is_ood and image.distance > usual_for_ood
            else f"This plot uses 2 numbers; MALCOM does the same with all {features:,} at once.",
        )
        slots = _slots(model, plot, image, names, rows)
        frames.append(Frame(f"{place + 1} of {len(images)}", finding, slots))
    half = len(images) // 2
    near = sum(place < half for place in ood_places)
    asked = question(
        f"How many of the {half} nearest are OOD?",
        {"None": not near, "Under half": 2 * near < half, "Half or more": True},
        f"OOD images make up {near} of them. " + "One channel cannot tell them all apart." * bool(near),
        ood_places[0],
    )
    lead = prose(
        "One channel gives an image two numbers, its GAP and its tNCD, so the image is a point. Each "
        f"{one.replace('group', 'group of like images')} gets an ellipse of its usual spread. The "
        "<b>Mahalanobis distance</b> is how much the nearest ellipse must grow to reach the point."
    )
    beside = tag("div.column.centred", slot("image"))
    stage = tag("div.row.plane", tag("div.column.grow", legend, chart), beside)
    start, stops = ood_places[-1], [half, 0]
    return Slide(lead, stage, "Images, nearest first", frames, asked, start=start, stops=stops, pace=1000)


def clearest_channel(pair: Pair, ood: str) -> tuple[int, Gaussian]:
    """Of the channels that best separate `pair`'s classes, find the one where `ood` stands out most.

    Returns:
        Its column in the tables, and the Gaussian model of its GAP and tNCD.
    """
    sample = _thinned(train := pair.features("train"), RANKING_IMAGES)
    clearest = sorted(_candidates(sample), key=lambda column: -_clearance(_fit(sample, column)))

    def auroc(finalist: tuple[int, Gaussian]) -> float:
        column, model = finalist
        return evaluate(*(model.distances(_points(pair.features(it), column)) for it in ("test", ood))).auroc

    return max(((column, _fit(train, column)) for column in clearest[:FINALISTS]), key=auroc)


def measure(pair: Pair, ood: str, column: int, model: Gaussian) -> list[Measured]:
    """Return some of `pair`'s test images and of its set `ood` under `model`, the nearest first."""
    images = []
    for name in ("test", ood):
        points = _points(table := pair.features(name), column)
        distances = np.sqrt(model.distances(points))
        # Without the two extremes: one stray image would squeeze the rest of the plot.
        rows = evenly_ranked(distances, MEASURED_IMAGES + 2)[slice(1, -1) if len(table) > 2 else slice(None)]
        nearest = np.searchsorted(model.classes, model.nearest_classes(points[rows]))
        for row, pixels, mean in zip(rows, pair.pixels(name, table.indices[rows]), nearest, strict=True):
            images.append(Measured(pixels, name == ood, points[row], int(mean), float(distances[row])))
    return sorted(images, key=lambda image: image.distance)


def ellipse(model: Gaussian, row: int, distance: float) -> np.ndarray:
    """Return a closed line (n, 2) at the Mahalanobis `distance` from the class mean in `row` of `model`."""
    angles = np.linspace(0, 2 * np.pi, 73)
    circle = distance * np.column_stack([np.cos(angles), np.sin(angles)])
    whitening = model.whitening(np.eye(2))  # one column only, if a feature never varies
    return model.means[row] + circle[:, : whitening.shape[1]] @ np.linalg.pinv(whitening)


def _slots(
    model: Gaussian, plot: Plot, image: Measured, names: Sequence[str], rows: list[int]
) -> dict[str, Html]:
    means, mean = model.means, model.means[image.nearest]
    # The nearest class's name, on the side away from the image, and as many others as have room.
    labels = {image.nearest: "tag.chosen.under" if image.point[1] > mean[1] else "tag.chosen"}
    room = np.ptp([plot.x, plot.y], axis=1) * LABEL_ROOM
    for row in rows:
        if all((np.abs(means[row] - means[other]) > room).any() for other in labels):
            labels[row] = "tag"
    kind, colour = ("An OOD image", look.OOD_COLOUR) if image.is_ood else ("A normal image", look.IN_COLOUR)
    return {
        "reach": join(
            plot.line(ellipse(model, image.nearest, image.distance), look.ACCENT, "wash.pale"),
            plot.line(ellipse(model, image.nearest, 1), look.ACCENT),
            plot.line([mean, image.point], "inherit", "dashed"),
        ),
        "ends": join(
            plot.pin(mean[0], mean[1], "spot.small"),
            (plot.pin(means[row, 0], means[row, 1], label, names[row]) for row, label in labels.items()),
            plot.pin(image.point[0], image.point[1], "spot", colour=colour),
        ),
        "image": join(
            figure(tag("b", kind, style=f"color:{colour}"), picture(image.pixels, "The marked image")),
            readout("distance", "Distance", f"{image.distance:.2f}"),
            readout("score", "Squared: its score", f"{image.distance**2:.2f}"),
        ),
    }


def _class_names(pair: Pair, model: Gaussian) -> list[str]:
    if len(model.classes) == 1:
        return ["all images"]
    if judging.predictions_matter(pair):
        return [words.class_name(pair.classes, label) for label in model.classes]
    return [f"group {row + 1}" for row in range(len(model.classes))]


def _points(table: FeatureTable, column: int) -> np.ndarray:
    """The GAP and tNCD, (N, 2), of one channel."""
    return np.hstack([table.values(kind, [column]) for kind in ("gap", "tncd")])


def _fit(table: FeatureTable, column: int) -> Gaussian:
    features = _points(table, column)
    return Gaussian.fit(lambda: iter([features]), table.fitting_labels, note=lambda _: None)


def _thinned(table: FeatureTable, count: int) -> FeatureTable:
    return table.take(np.random.default_rng(0).permutation(len(table))[:count])


def _clearance(model: Gaussian) -> float:
    """How far a class mean lies from its nearest neighbour, on average."""
    means = model.whitening(model.means[:MAX_COMPARED_CLASSES])
    gaps = np.linalg.norm(means[:, None] - means, axis=2) + np.diag(np.full(len(means), np.inf))
    return float(gaps.min(axis=1).clip(max=CLEAR_GAP).mean())


def _candidates(table: FeatureTable) -> list[int]:
    """Columns that vary, first those in which the class explains most of both features' variance."""
    labels, explained = table.fitting_labels, []
    for values in (table.values("gap"), table.tncd):
        values -= values.mean(axis=0)
        classes = (values[labels == label] for label in np.unique(labels))
        between = sum(len(members) * members.mean(axis=0) ** 2 for members in classes)
        varies = np.ptp(values, axis=0) > 0
        explained.append(np.where(varies, between / np.where(varies, (values**2).sum(axis=0), 1), -1))
    ranked = np.argsort(-np.minimum(*explained), kind="stable")
    if not (columns := ranked[explained[0][ranked] >= 0][:CANDIDATES].tolist()):
        raise MalcomError("No channel's mean varies among the fitting images, so there is nothing to draw.")
    return columns
