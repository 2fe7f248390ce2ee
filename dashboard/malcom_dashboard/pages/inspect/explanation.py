"""Why an image got its score. Any page can show this for any image."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import streamlit as st

from malcom.analysis.inspection import Inspection, inspect_image
from malcom.support.storage import digest
from malcom_dashboard import navigation, ui, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.markup import join
from malcom_dashboard.pages.inspect import reason_figures as charts
from malcom_dashboard.pages.inspect import reasons as analysis
from malcom_dashboard.pages.inspect.reasons import Reasons
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import places, verdicts
from malcom_dashboard.shared.subjects import Subject, answer, guesses, shown_classes, thumbnails, true_classes

NEIGHBOURS = 6
MAX_WOKEN = 8
LOGIT_CAPTIONS = {
    "baseline": "It reads only the logits, and grows wary when the first is not far ahead of the rest.",
    "energy": "It reads only the logits, and grows wary when even the highest are low.",
}


def explain(picked: Selection, subject: Subject, detector: str, with_map: bool = True) -> None:
    """Draw why the `picked` pair's `detector` scores `subject` as it does, once on a page.

    The URL's `part` is used here. A page that shows the heat map itself turns `with_map` off.
    """
    pair, pixels, name, link = picked.pair, subject.pixels, subject.name, subject.params
    link |= {"detector": url.get("detector") or None}

    def work(_: object) -> tuple[Inspection, Reasons, tuple[np.ndarray, np.ndarray]]:
        image = inspect_image(pair, pixels)
        nearest = analysis.nearest_fitting_images(pair, image.row, NEIGHBOURS)
        return image, analysis.give_reasons(pair, detector, image.row), nearest

    key = ("explain", detector, digest(pixels))
    image, whole, nearest = picked.computed(key, "Learning what is usual", work, keep=False)
    located = places.locate(picked, subject, detector) if with_map else None
    by_place = whole.scorer.locates_from_table and not whole.has_channels
    path = _opened_parts(whole)
    inner = whole
    for part in path:
        inner = inner.inside[part]
    title = charts.part_title(inner)

    st.html(Path(__file__).with_suffix(".css"))
    with st.container(key="reasons", gap="xsmall"):
        details = join(answer(pair, image.row), " ", charts.summary(whole))
        scores, rate = np.array([whole.score.value]), verdicts.asked_rate(picked)
        st.html(verdicts.headline(verdicts.judge(pair, detector, scores, rate)[0], name, details))
        if (woken := whole.explanation.woken_channels) and not by_place:
            _warn_of(list(woken))
        with st.container(key="reasons-columns", horizontal=True, gap="medium"):
            with st.container(key="reasons-image", gap="xsmall"):
                if located:
                    st.subheader("The image")
                    located.draw()
            with st.container(key="reasons-sums", gap="xsmall"):
                _sums(picked, whole, detector, path)
                if by_place:
                    _places(whole, located, link)
            with st.container(key="reasons-channels", gap="xsmall"):
                if not by_place:
                    if located and located.place:
                        places.show_place(located.place, subject)
                    _channels(image, inner, title, link)
            with st.container(key="reasons-neighbours", gap="xsmall"):
                _neighbours(picked, *nearest)
                spoilt = {**link, "detector": detector}
                navigation.link("what-if", "What if it were blurred?", spoilt, icon=":material/blur_on:")


def _opened_parts(reasons: Reasons) -> list[str]:
    """The parts that the URL opens, outermost first; by default, the largest that leads to channels."""
    asked, path = url.get("part").split("/"), []
    while reasons.inside:
        ranks = {
            name: (part.has_channels, reasons.parts[name].value) for name, part in reasons.inside.items()
        }
        path.append(next((name for name in asked if name in ranks), max(ranks, key=ranks.__getitem__)))
        reasons = reasons.inside[path[-1]]
    return path


def _warn_of(woken: list[tuple[str, int]]) -> None:
    named = ", ".join(f"{layer} channel {channel}" for layer, channel in woken[:MAX_WOKEN])
    more = f" and {len(woken) - MAX_WOKEN:,} more" if len(woken) > MAX_WOKEN else ""
    sentence = f"These channels never varied on the fitting images, but do on this one: {named}{more}."
    st.warning(words.markdown(sentence), icon=":material/alarm:")


def _neighbours(picked: Selection, rows: np.ndarray, distances: np.ndarray) -> None:
    table = picked.pair.features("train").take(rows)
    indices = table.indices.tolist()
    labels, names = true_classes(picked, "train")
    known = words.class_names(names, np.asarray(labels)[indices])
    classes = [name or guess for name, guess in zip(known, guesses(picked.pair, table), strict=True)]
    st.subheader("Nearest fitting images")
    clicked = gallery(
        thumbnails(picked, "train", indices),
        indices,
        key="neighbours",
        label="The nearest fitting images",
        captions=classes if any(classes) else None,
        titles=[
            ", ".join(filter(None, [f"#{i}", c, f"at distance {d:.3f}"]))
            for i, c, d in zip(indices, classes, distances, strict=True)
        ],
        size=62,
    )
    if clicked is not None:
        navigation.go("inspect", set="train", image=clicked)


def _sums(picked: Selection, reasons: Reasons, detector: str, path: list[str]) -> None:
    st.subheader("The score, against the usual")
    ledger(charts.score_table(reasons, detector), key="score")
    ui.caption("Higher is odder. Grey bands hold 90% of normal images and their median.")
    for depth, part in enumerate(path):

        def open_part(name: str, above: tuple[str, ...] = tuple(path[:depth])) -> None:
            url.update(part="/".join([*above, name]))

        st.subheader(f"{words.markdown(charts.part_title(reasons))}, by part" if depth else "By part")
        ledger(charts.parts_table(reasons), key=f"parts-{depth}", selected=part, on_pick=open_part)
        reasons, detector = reasons.inside[part], part
    inside = f"Inside {words.markdown(charts.part_title(reasons))}: " if path else ""
    if reasons.blocks:
        st.subheader(f"{inside}by layer" if inside else "By layer")
        ledger(charts.blocks_table(reasons), key="blocks")
        ui.caption(charts.about_blocks(reasons, shown_classes(picked.pair)))
    elif reasons.logits:
        st.subheader(f"{inside}the logits" if inside else "The highest logits")
        ledger(charts.logits_table(reasons, shown_classes(picked.pair), detector), key="logits")
        ui.caption(LOGIT_CAPTIONS.get(detector, "It reads only the logits."))
    elif reasons.distances:
        st.subheader(f"{inside}the distances" if inside else "Distances to fitting images")
        ledger(charts.distances_table(reasons), key="distances")
        ui.caption(f"Its score is the distance to number {max(reasons.distances)}.")
    elif reasons.parts:
        st.subheader(f"{inside}its terms" if inside else "By term")
        ledger(charts.terms_table(reasons, detector), key="terms")
        ui.caption("These add up to its score. A term below zero lowers it.")


def _places(reasons: Reasons, located: places.Located | None, link: Mapping[str, object]) -> None:
    """In place of the channels, for a score that is made of places."""
    if summary := reasons.scorer.summary:
        ui.caption(f"{charts.part_title(reasons)} judges an image by {summary}.")
    if located and located.place:
        places.show_place(located.place, located.subject)
    navigation.link("inspect", "See this image's maps", dict(link), icon=":material/frame_inspect:")


def _channels(image: Inspection, reasons: Reasons, title: str, link: Mapping[str, object]) -> None:
    st.subheader(f"Top channels of {words.markdown(title)}" if reasons.suspects else "Channels")
    if not reasons.suspects:
        ui.caption(f"The score of {title} does not split by channel. Those of MALCOM and Mahalanobis do.")
        navigation.link("inspect", "See this image's maps", dict(link), icon=":material/frame_inspect:")
        return
    place = ledger(charts.suspects_table(reasons.suspects, image.maps), key="suspects")
    share = sum(suspect.contribution.value for suspect in reasons.suspects) / (reasons.score.value or 1)
    ui.caption(
        f"Click one to follow it in Inspect. These {len(reasons.suspects)} of "
        f"{len(reasons.explanation.contributions):,} features make {share:.0%} of the sum. A usual value can "
        "count too, when it does not go with the rest."
    )
    if place is not None:
        suspect = reasons.suspects[int(place)]
        navigation.go("inspect", **link, layer=suspect.layer, channel=suspect.channel)
