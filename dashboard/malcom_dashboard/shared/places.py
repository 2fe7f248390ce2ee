"""Where an image is unusual: its heat map, and what the URL's `place` in it resembles."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import streamlit as st

from malcom.analysis.heat_maps import HeatMap, Picture, heat_map
from malcom.pairs import judging
from malcom.support.errors import CannotLocateError, ScorerError
from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom_dashboard import jobs, navigation, ui, url, words
from malcom_dashboard.components import heat_map as heat_component
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import heat as heat_figures
from malcom_dashboard.shared import subjects, verdicts
from malcom_dashboard.shared.heat import Match, similar_place
from malcom_dashboard.shared.subjects import Subject

T = TypeVar("T")

PICTURE_SIDE = 640
# The place is part of the script, so that each click runs it again.
INTO_VIEW = """<script>/* {} */ setTimeout(() => document.querySelector(".st-key-place")
  ?.scrollIntoView({{block: "nearest", behavior: "smooth"}}), 200)</script>"""


@dataclass(frozen=True)
class Place:
    """A place in a picture, and its match: None where the crop cut it off."""

    picture: Picture
    at: tuple[float, float]
    match: Match | None
    is_asked: bool
    """Whether the visitor picked it. If not, it is the hottest."""

    @property
    def box(self) -> tuple[float, ...] | None:
        """What to mark on the picture."""
        return self.match.box if self.match else None


@dataclass(frozen=True)
class Located:
    """An image's heat map, ready to draw."""

    subject: Subject
    frame: dict[str, Any]
    legend: dict[str, Any]
    place: Place | None
    failures: list[ScorerError]

    def draw(self) -> None:
        """Draw the picture under its heat, with the legend."""
        shown = {"frame": self.frame, "legend": self.legend, "box": self.place.box if self.place else None}
        heat_component.COMPONENT("heat-map", shown, place=picker(self.subject))
        ui.failures(self.failures, "The verdict does not depend on the heat map.")


def locate(picked: Selection, subject: Subject, detector: str) -> Located:
    """Return the heat map of `subject` under the `picked` pair's `detector`, with the URL's place."""
    rate = verdicts.asked_rate(picked)

    def work(_: Progress) -> tuple[HeatMap, dict[str, Any], list[ScorerError]]:
        picture, failures = subjects.picture(picked, subject, PICTURE_SIDE), []
        try:
            heat = heat_map(judging.fitted(picked.pair, detector), picture, rate)
            return heat, heat_figures.frame(heat, subject.name, is_located=True), []
        except CannotLocateError:
            pass
        except ScorerError as error:
            failures.append(ScorerError(str(error)))
        heat = HeatMap.blank(picture)
        return heat, heat_figures.frame(heat, subject.name, is_located=False), failures

    key = (detector, rate, subject.set, subject.id)
    heat, frame, failures = last(picked, "heat map", key, "Drawing the heat map", work)
    is_located = frame["heated"] is not None
    # If the normal places are known already, the hottest place is matched without a click.
    has_default = heat.judges_places and picked.pair.tables.has_patches and heat.hot_share
    hottest = heat.hottest if has_default else None
    place = find_place(picked, subject, heat.picture, hottest) if is_located else None
    legend = heat_figures.legend(detector, is_located, picked.has_bank_on_offer, heat.judges_places)
    return Located(subject, frame, {} if failures else legend, place, failures)


def last(picked: Selection, role: str, key: Hashable, title: str, work: Callable[[Progress], T]) -> T:
    """Run `work` as a short job called `title`, unless the tab's last result in `role` has this `key`."""
    key = (picked.key, role, key)
    held_key, held = st.session_state.get(f"last {role}", (None, None))
    result = jobs.run_unless(held if held_key == key else None, key, title, work)
    st.session_state[f"last {role}"] = (key, result)
    return result


def picker(subject: Subject) -> Callable[[object], None]:
    """Return what puts a place in the URL, with the id of `subject`, so that no other image takes it."""
    return lambda place: url.update(place=f"{subject.id}:{place}")


def find_place(
    picked: Selection, subject: Subject, picture: Picture, default: tuple[float, float] | None = None
) -> Place | None:
    """Match the URL's place in the `picture` of `subject`, or the `default`. It may start a job."""
    asked = _asked_place(subject)
    if not picked.has_bank_on_offer or (at := asked or default) is None:
        return None
    pair = picked.pair

    def learn(report: Progress) -> None:
        pair.tables.bank(report)

    if not pair.tables.has_patches:
        jobs.run(("bank", picked.id), words.say("Learning what normal places look like, once"), learn)

    def work(_: Progress) -> Place:
        return Place(picture, at, similar_place(pair, picture, *at), asked is not None)

    key = (subject.set, subject.id, digest(picture.pixels), at, asked)
    return last(picked, "place", key, "Finding the most similar place", work)


def _asked_place(subject: Subject) -> tuple[float, float] | None:
    image, _, place = url.get("place").rpartition(":")
    try:
        y, x = map(float, place.split(","))
    except ValueError:
        return None
    return (y, x) if image == str(subject.id) and 0 <= y <= 1 and 0 <= x <= 1 else None


def show_place(place: Place, subject: Subject, remark: str = "") -> None:
    """Draw a `place` of `subject` beside its match, and the channels that differ, with a `remark`."""
    with st.container(key="place", gap="xsmall"):
        st.html(Path(__file__).with_suffix(".css"))
        with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
            which = "marked" if place.is_asked else "hottest"
            st.subheader(words.say(f"The {which} place, against normal images"), width="stretch")
            if place.is_asked:
                close = partial(url.update, place=None)
                st.button("Unmark", icon=":material/close:", type="tertiary", on_click=close)
        if place.match is None:
            ui.caption("The crop cut this place off, so the network never saw it. Click another.")
        else:
            differences = place.match.differences
            with st.container(key="place-halves", horizontal=True, gap="small"):
                st.html(heat_figures.match_pictures(place.picture, place.match))
                row = ledger(heat_figures.differences_table(differences), key="differing")
            ui.caption(
                "These channels differ most between the two places, in standard deviations. Click one to "
                f"follow its map. {remark}"
            )
            if row is not None:
                chosen = differences[int(row)]
                link = subject.params | {"detector": url.get("detector") or None}
                navigation.go("inspect", **link, layer=chosen.layer, channel=chosen.channel)
        if place.is_asked:
            st.html(INTO_VIEW.format(place.at), unsafe_allow_javascript=True)
