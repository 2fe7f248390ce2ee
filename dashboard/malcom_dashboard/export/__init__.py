"""One HTML file that needs no server and no network, drawn by the dashboard's own components."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from malcom.pairs import Pair
from malcom.support.progress import Progress, silent
from malcom.support.version import __version__
from malcom_dashboard import engine, words
from malcom_dashboard.attempts import failures
from malcom_dashboard.export import curves, inspect, mistakes
from malcom_dashboard.export.inspect import View
from malcom_dashboard.export.page import Option, Page
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pad import pad
from malcom_dashboard.pages.inspect.chain import figures
from malcom_dashboard.pages.learn import slide
from malcom_dashboard.pages.learn.compute import Course
from malcom_dashboard.pages.learn.lessons import LESSONS, TITLES
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared.inspection import rate_or_usual
from malcom_dashboard.shared.subjects import Subject

LESSONS_WITHOUT_PICTURES = ("lzw", "tncd", "roc", "fusion")
NO_THRESHOLD = (
    "This file gives scores and curves, but no verdicts: a threshold needs normal images that the network "
    "was not trained on."
)


@dataclass(frozen=True)
class Exported:
    """A whole HTML file, how many images of the user's data it shows, and all that it gives away in words."""

    html: str
    pictures: int
    contents: str


def export(
    pair: Pair,
    ood: str,
    ood_sets: Sequence[str],
    images: int,
    view: View = View(),  # noqa: B008
    live: bool = False,
    progress: Progress = silent,
) -> Exported:
    """Return the lessons, Inspect, the curves and the worst mistakes, for `pair` and its set `ood`.

    Args:
        pair: the network and its images.
        ood: the OOD set that all views are on.
        ood_sets: those that the lesson on fusion compares.
        images: how many images Inspect offers, and how many mistakes are explained. With 0 the file holds
            no picture and no feature map, and so only the curves and the lessons that need neither.
        view: the detector and rate of its verdicts, and where Inspect opens.
        live: whether it holds the network and a pad to draw on. That needs `images`.
        progress: is called before each part.
    """
    with words.saying(pair.sets.finds_defects):
        return _export(pair, ood, ood_sets, images, view, live, progress)


def _export(
    pair: Pair, ood: str, ood_sets: Sequence[str], images: int, view: View, live: bool, progress: Progress
) -> Exported:
    shown: set[tuple[str, object]] = {("train", pair.tables.reference_index)} if images else set()
    shown |= {(view.subject.set, view.subject.id)} if images and view.subject else set()
    picked, page = Selection(pair.name, _watched(pair, shown), ood, None), Page()
    names = LESSONS if images else LESSONS_WITHOUT_PICTURES
    titles = {name: TITLES[name] for name in names if live or name != "draw"}
    steps = iter(range(total := len(titles) + 3))

    def step(title: str) -> None:
        progress(title, next(steps), total)

    rate, taught_rate = (rate_or_usual(pair, view.rate, name) for name in (view.detector, "malcom"))
    wanted = list(dict.fromkeys([view.detector or pair.default_detector, pair.default_detector, "malcom"]))
    failed = failures(pair, wanted, ["test", ood])
    detectors = [name for name in wanted if name not in failed] or wanted
    place = {"engine": engine.embedded(pair)} if live else None
    course, lessons = Course(picked.pair, ood, ood_sets, taught_rate, has_pictures=images > 0), {}
    for name in titles:
        step("Lessons")
        lessons[name] = slide.view(LESSONS[name].build(course), name, titles)
    if live:
        lessons["draw"]["place"] = place
    tabs = [Option("Learn", page.mount(slide.COMPONENT, {"slides": lessons}))]
    if live:
        drawing = pad.view(picked.pair, ood, taught_rate) | {"place": place}
        tabs.append(Option("Draw", page.mount(pad.COMPONENT, drawing)))
    step("Inspect")
    if images:
        inspected = inspect.section(page, picked, images, replace(view, detector=detectors[0]))
        tabs.append(Option("Inspect", inspected))
    step("Curves")
    tabs.append(Option("Curves", curves.section(page, picked, detectors[0], rate)))
    step("Mistakes")
    if images:
        worst = mistakes.section(page, picked, images, detectors, rate)
        tabs.append(Option("Mistakes" if rate else "Hardest", worst))

    contents = f"{words.count(len(shown), 'picture')} from the data"
    contents += ", and the network’s weights" if live else ""
    heading = tag("header.masthead", tag("h1", pair.name), tag("p", f"This file contains {contents}."))
    body = join(heading, _notice(pair), page.switch("View", tabs, kind="tabs"), _footer(pair))
    return Exported(page.html(f"{pair.name} · MALCOM Explorer", body), len(shown), contents)


def chain(pair: Pair, subject: Subject, layer: str | None, channel: int | None) -> str:
    """Return a small page with Inspect's chain for one image, to stand in a notebook's frame."""
    page = Page()
    with words.saying(pair.sets.finds_defects):
        shown = inspect.image_view(page, pair, subject, None, View(layer=layer, channel=channel))
    return page.html(subject.name, join(_notice(pair), figures.INTRO, shown), with_font=False)


def _notice(pair: Pair) -> Html:
    """The pair's own message is not used, since it names the user's files."""
    return join() if pair.has_threshold else tag("p.notice", NO_THRESHOLD)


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
