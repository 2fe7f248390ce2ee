"""Why an image got its score: its heat map, the score's parts, and the nearest fitting images."""

from pathlib import Path

import numpy as np
import streamlit as st

from malcom_dashboard import ui, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.inspect.pickers import Shown
from malcom_dashboard.pages.inspect.why import figures
from malcom_dashboard.pages.inspect.why.compute import Reasons, give_reasons
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import places, subjects, verdicts
from malcom_dashboard.shared.inspection import Inspection, inspect_image
from malcom_dashboard.shared.reasons import nearest

NEIGHBOURS = 6
MAX_NAMED_CHANNELS = 8


def draw(picked: Selection, shown: Shown, tools: ui.Place) -> None:
    """Draw why the `shown` image gets its score, with the URL's `part` opened. `tools` gets a picker."""
    pair, subject, detector = picked.pair, shown.subject, shown.detector
    if url.get("menu") != "detectors":  # that menu has the same picker
        with tools:
            verdicts.pick_detector(
                picked, "Detector", pins=subject.params, label_visibility="collapsed", width=240
            )

    def work(_: object) -> tuple[Inspection, Reasons, tuple[np.ndarray, np.ndarray]]:
        image = inspect_image(pair, subject.pixels, shown.row)
        return image, give_reasons(pair, detector, shown.row), nearest(pair, shown.row, NEIGHBOURS)

    key = (detector, subject.set, subject.id)
    image, whole, (rows, distances) = places.last(
        picked, "reasons", key, words.say("Measuring normal images"), work
    )
    located = places.locate(picked, subject, detector)
    by_place = whole.scorer.locates_from_table and not whole.has_channels

    st.html(Path(__file__).with_suffix(".css"))
    if not by_place:
        _warn_of_new_activity(list(whole.explanation.woken_channels))
    with st.container(key="reasons"), st.container(key="reasons-columns", horizontal=True, gap="medium"):
        with st.container(key="reasons-image", gap="xsmall"):
            st.subheader("Where in the image")
            located.draw()
        with st.container(key="reasons-sums", gap="xsmall"):
            opened = _sums(picked, whole, detector)
            if by_place and located.place:
                places.show_place(located.place, subject)
        with st.container(key="reasons-channels", gap="xsmall"):
            if not by_place:
                if located.place:
                    places.show_place(located.place, subject)
                _channels(image, opened)
        with st.container(key="reasons-neighbours", gap="xsmall"):
            _neighbours(picked, rows, distances)
    if whole.has_channels:
        ui.caption(figures.FEATURES)


def _warn_of_new_activity(channels: list[tuple[str, int]]) -> None:
    if channels:
        named = ", ".join(f"{layer} channel {channel}" for layer, channel in channels[:MAX_NAMED_CHANNELS])
        named += f" and {more:,} more" if (more := len(channels[MAX_NAMED_CHANNELS:])) else ""
        sentence = f"These channels never varied on the fitting images, but do on this one: {named}."
        st.warning(words.markdown(sentence), icon=":material/alarm:")


def _sums(picked: Selection, reasons: Reasons, detector: str) -> Reasons:
    """Return the innermost part that is open: the URL's, or else the largest that leads to channels."""
    st.subheader("The score, against the usual")
    st.html(tag("p.intro", figures.summary(reasons)))
    ledger(figures.score_table(reasons, detector), key="score")
    ui.caption(words.say("Higher is more unusual. Grey bands hold 90% of normal images and their median."))
    asked, path = url.get("part").split("/"), list[str]()
    while reasons.inside:

        def open_part(name: str, above: tuple[str, ...] = tuple(path)) -> None:
            url.update(part="/".join([*above, name]))

        ranks = {
            name: (part.has_channels, reasons.parts[name].value) for name, part in reasons.inside.items()
        }
        detector = next((name for name in asked if name in ranks), max(ranks, key=ranks.__getitem__))
        st.subheader(f"{words.markdown(figures.part_title(reasons))}, by part" if path else "By part")
        ledger(figures.parts_table(reasons), key=f"parts-{len(path)}", selected=detector, on_pick=open_part)
        reasons, path = reasons.inside[detector], [*path, detector]
    if split := figures.split(reasons, detector, subjects.shown_classes(picked.pair)):
        title, table, caption = split
        part = words.markdown(figures.part_title(reasons))
        st.subheader(f"{part}, {title}" if path else title.capitalize())
        ledger(table, key="split")
        ui.caption(caption)
    return reasons


def _channels(image: Inspection, reasons: Reasons) -> None:
    title, suspects = figures.part_title(reasons), reasons.suspects
    st.subheader(f"Top channels of {words.markdown(title)}" if suspects else "Channels")
    if not suspects:
        ui.caption(f"The score of {title} does not split by channel. Those of MALCOM and Mahalanobis do.")
        return

    def follow(place: str) -> None:
        url.update(view=None, layer=suspects[int(place)].layer, channel=suspects[int(place)].channel)

    ledger(figures.suspects_table(suspects, image.maps), key="suspects", on_pick=follow)
    share = sum(suspect.contribution.value for suspect in suspects) / (reasons.score.value or 1)
    ui.caption(
        f"Click one to follow its map. These {len(suspects)} of {len(reasons.explanation.contributions):,} "
        f"features make {share:.0%} of the sum. A usual value counts too if it does not go with the rest."
    )


def _neighbours(picked: Selection, rows: np.ndarray, distances: np.ndarray) -> None:
    table = picked.pair.features("train").take(rows)
    indices, (labels, names) = table.indices.tolist(), subjects.true_classes(picked, "train")
    known = words.class_names(names, np.asarray(labels)[indices])
    classes = [name or guess for name, guess in zip(known, subjects.guesses(picked.pair, table), strict=True)]
    st.subheader("Nearest fitting images")
    gallery(
        subjects.thumbnails(picked, "train", indices),
        indices,
        key="neighbours",
        label="The nearest fitting images",
        captions=classes if any(classes) else None,
        titles=[
            ", ".join(filter(None, [f"#{index}", name, f"at distance {distance:.3f}"]))
            for index, name, distance in zip(indices, classes, distances, strict=True)
        ],
        size=62,
        on_pick=lambda index: url.update(set="train", image=index),
    )
