"""Which detectors Compare ranks, and which few of those it draws."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import streamlit as st

from malcom.pairs import judging
from malcom.scorers import registry
from malcom.scorers.registry import DEFAULT_DETECTOR, DEFECT_DETECTOR, PAPER_DETECTORS
from malcom.support.errors import NotApplicableError
from malcom_dashboard import ui, url, words
from malcom_dashboard.pages.compare.widgets import scored_sets
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared.verdicts import note_missing

EVERY = "all"
MAX_DRAWN = 8
LEADERS_DRAWN = 4
MAX_NAMED = 4
IN_THE_ROW = (*PAPER_DETECTORS, "knn", DEFAULT_DETECTOR, DEFECT_DETECTOR)
"""One of each family. The others are in a menu, so that the row does not wrap."""


def pick_detectors(picked: Selection) -> list[str]:
    """Draw the picker, and return the URL's detectors: by default the paper's three, and the pair's own.

    One that runs the network starts only when it is chosen by name.
    """
    titles, asked = picked.detectors, st.query_params.get_all("detector")
    note_missing(name for name in asked if name not in [*titles, EVERY, *registry.names()])
    slow = picked.remember(("run the network", *titles), lambda: list(filter(registry.runs_network, titles)))
    # As on the command line, "all" starts no pass through the network.
    costly = [*slow, *[DEFECT_DETECTOR] * (not picked.pair.tables.has_patches)]
    every = [name for name in titles if name not in costly]
    own = [name for name in titles if name in (*registry.registered, picked.pair.default_detector)]
    wanted = {*asked, *every * (EVERY in asked)}.intersection([*every, *slow])
    chosen = [name for name in titles if name in wanted]
    if not chosen and asked != [""]:
        usual = [*PAPER_DETECTORS, *(name for name in own if name not in slow or _has_run(picked, name))]
        chosen = [name for name in titles if name in usual]
    row = {name: title for name, title in titles.items() if name in IN_THE_ROW or name in own}
    rest = {name: title for name, title in titles.items() if name not in row}
    adapted = {name: registry.ADAPTED[name] for name in rest if name in registry.ADAPTED and name not in slow}
    groups = {
        "More detectors": {name: rest[name] for name in rest if name not in (*adapted, *slow)},
        "Slower: these run the network again": {name: rest[name] for name in rest if name in slow},
        "The detectors of pytorch-ood": adapted,
    }
    _pills("Detectors", row, chosen, label_visibility="collapsed")
    count = len(set(chosen) - set(row))
    with st.popover(f"More ({count} chosen)" if count else "More"):
        is_full = set(every) <= set(chosen)
        kept = [name for name in chosen if name in (*slow, DEFECT_DETECTOR)]
        choose = partial(url.update, detector=None if is_full else [*kept, EVERY], drawn=None)
        label = f"Add all {len(every)}" + " quick ones" * bool(slow)
        st.button("Back to a few" if is_full else label, "every-detector", on_click=choose)
        for label, group in groups.items():
            if group:
                _pills(label, group, chosen)
    return chosen


def _has_run(picked: Selection, detector: str) -> bool:
    return judging.is_stored(picked.pair, detector, ["test", *scored_sets(picked)])


def _pills(label: str, titles: Mapping[str, str], chosen: Sequence[str], **more: Any) -> None:
    """Draw one of the groups of pills that together edit the URL's `detector`."""
    key, labels = f"pills-{label}", dict(zip(titles, words.told_apart(list(titles.values())), strict=True))
    repeated = [each for each in labels.values() if list(labels.values()).count(each) > 1]
    others = [name for name in chosen if name not in titles]
    st.session_state[key] = [name for name in chosen if name in titles]
    st.pills(
        label,
        list(titles),
        selection_mode="multi",
        wrap=True,
        format_func=lambda name: words.markdown(labels[name] + f" ({name})" * (labels[name] in repeated)),
        key=key,
        on_change=lambda: url.update(detector=[*others, *st.session_state[key]]),
        **more,
    )


def usable(picked: Selection, chosen: Sequence[str], sets: Sequence[str]) -> list[str]:
    """Fit `chosen` and score `sets`, say which failed or do not apply, and return the rest."""
    offered = picked.detectors
    absent = [name for name in registry.detector_names(everything=True) if name not in offered]
    waiting = [name for name in registry.registered if name in offered and name not in chosen]
    waiting = [name for name in waiting if registry.runs_network(name) and not _has_run(picked, name)]
    failed = picked.fit([*absent, *chosen], *sets)
    unsuited = [name for name, error in failed.items() if isinstance(error, NotApplicableError)]
    with st.container(key="left-out", gap="xsmall"):
        ui.failures(error for name, error in failed.items() if name not in unsuited)
        if titles := ", ".join(offered[name] for name in waiting):
            ui.caption(f"Not started, since it runs the network again: {titles}. Choose it above to rank it.")
        if unsuited:
            named = ", ".join(map(registry.title_of, unsuited[:MAX_NAMED]))
            more = f" and {len(unsuited) - MAX_NAMED} more" if len(unsuited) > MAX_NAMED else ""
            ui.caption(f"Left out: {named}{more} ({str(failed[unsuited[0]]).removesuffix('.')}).")
    return [name for name in chosen if name not in failed]


def pick_drawn(picked: Selection, chosen: Sequence[str], ranked: Sequence[str]) -> list[str]:
    """Return all of `chosen` if one chart can hold them, or else the few that the visitor picks."""
    if len(chosen) <= MAX_DRAWN:
        return list(chosen)
    ranked = [name for name in ranked if name in chosen]
    wanted = [name for name in ranked if name in registry.registered or name == "malcom"]
    default = list(dict.fromkeys([*ranked[:LEADERS_DRAWN], *wanted]))[:MAX_DRAWN]
    titles = {name: picked.detectors[name] for name in ranked}
    label = f"Detectors to draw, up to {MAX_DRAWN}"
    drawn = url.multiselect(label, "drawn", titles, default, kind="multiselect")
    if len(drawn) > MAX_DRAWN:
        ui.caption(f"Of these {len(drawn)}, the {MAX_DRAWN} that rank highest are drawn.")
    return drawn[:MAX_DRAWN]
