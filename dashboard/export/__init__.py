"""One HTML file that needs no server and no network, drawn by the dashboard's own components."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dashboard import words
from dashboard.components import slide
from dashboard.export import curves, inspect, mistakes
from dashboard.export.page import Option, Page
from dashboard.lessons import LESSONS, TITLES
from dashboard.lessons.common import Course
from dashboard.markup import Html, join, tag
from dashboard.selection import Selection
from dashboard.views.subjects import Subject
from malcom.pairs import Pair
from malcom.support.progress import Progress, silent
from malcom.support.version import __version__

IMAGES = 6


@dataclass(frozen=True)
class Exported:
    """A whole HTML file, and how many images of the user's data it shows."""

    html: str
    pictures: int


def export(
    pair: Pair,
    ood: str,
    ood_sets: Sequence[str],
    images: int = IMAGES,
    first: Subject | None = None,
    progress: Progress = silent,
) -> Exported:
    """Return the lessons, Inspect, the curves and the worst mistakes, for `pair` and its set `ood`.

    Args:
        pair: the network and its images.
        ood: the OOD set that all views are on.
        ood_sets: those that the lesson on fusion compares.
        images: how many images Inspect offers, and how many mistakes are explained.
        first: an image with which Inspect opens.
        progress: is called before each part.
    """
    shown: set[tuple[str, object]] = {("train", pair.reference_index)}
    shown |= {(first.set, first.id)} if first else set()
    picked, page = Selection(pair.name, _watched(pair, shown), ood, None), Page()
    steps = iter(range(total := len(LESSONS) + 3))

    def step(title: str) -> None:
        progress(title, next(steps), total)

    lessons = {}
    for name, lesson in LESSONS.items():
        step("Lessons")
        lessons[name] = slide.view(lesson.build(Course(picked.pair, ood, ood_sets)), name, TITLES)
    tabs = [Option("Learn", page.mount(slide.COMPONENT, {"slides": lessons}))]
    step("Inspect")
    tabs.append(Option("Inspect", inspect.section(page, picked, images, first)))
    step("Curves")
    tabs.append(Option("Curves", curves.section(page, picked)))
    step("Mistakes")
    tabs.append(Option("Mistakes", mistakes.section(page, picked, images)))

    heading = tag(
        "header.masthead",
        tag("h1", pair.name),
        tag("p", f"This file contains {words.count(len(shown), 'picture')} from the data."),
    )
    body = join(heading, page.switch("View", tabs, kind="tabs", in_link=True), _footer(pair))
    return Exported(page.html(f"{pair.name} · MALCOM Explorer", body), len(shown))


def chain(pair: Pair, subject: Subject, layer: str | None, channel: int | None) -> str:
    """Return a small page with Inspect's chain for one image, to stand in a notebook's frame."""
    page = Page(is_framed=True)
    return page.html(subject.name, inspect.image_view(page, pair, subject, None, layer, channel))


def _watched(pair: Pair, read: set[tuple[str, object]]) -> Pair:
    """A copy of `pair` that notes in `read` each image whose pixels it hands out."""

    def pixels(name: str, indices: Any) -> np.ndarray:
        read.update((name, int(index)) for index in indices)
        return pair.pixels(name, indices)

    watched = copy.copy(pair)
    watched.pixels = pixels  # type: ignore[method-assign]
    return watched


def _footer(pair: Pair) -> Html:
    made = f"Made by MALCOM Explorer {__version__}, with the seed {pair.settings.seed}."
    credits = "It includes plotly.js (MIT License) and the typeface Source Sans (SIL Open Font License)."
    return tag("footer", tag("p", pair.description), tag("p", f"{made} {credits}"))
