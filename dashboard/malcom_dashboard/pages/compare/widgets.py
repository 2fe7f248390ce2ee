"""What the ranking and the ablation both draw: SVG buttons, and the offer to score the other OOD sets."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import streamlit as st

from malcom.analysis.tables import fact_lines, provenance
from malcom.pairs import builtin_pairs, judging
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom_dashboard import jobs, server, ui, words
from malcom_dashboard.components import declare
from malcom_dashboard.selection import Selection

_save_svg = declare(str(Path(__file__).with_name("save_svg.js")))


def svg_buttons(picked: Selection, charts: Mapping[str, str], detectors: Sequence[str] = ()) -> None:
    """Draw a button that saves each of `charts` (titles by key), with the seed, sizes and versions.

    Plotly's own button records none of these, so such charts are drawn with `can_save=False`.
    """
    ood = picked.ood
    facts = picked.remember(("facts", ood, *detectors), partial(provenance, picked.pair, [ood], detectors))
    listed = [{"key": key, "label": it, "title": words.plotly(f"{it} · {ood}")} for key, it in charts.items()]
    _save_svg(key="save-svg", data={"charts": listed, "footer": fact_lines(facts), "facts": facts})


def attack_note(picked: Selection, detectors: Sequence[str], sets: Sequence[str]) -> None:
    """Under figures of `detectors` on `sets` of the `picked` pair, say if one has learned from attacks."""
    if note := judging.attack_note(picked.pair, detectors, sets):
        ui.caption(note)


def scored_sets(picked: Selection) -> list[str]:
    """Return the OOD sets that have been through the network."""
    failures = _failures(picked)
    ready: set[str] = picked.remember(("ready sets", picked.key), set)
    for name in set(picked.ood_sets) - ready - set(failures):
        try:
            if picked.pair.is_ready(name):
                ready.add(name)
        except MalcomError as error:
            failures[name] = str(error)
    return [name for name in picked.ood_sets if name in ready or name == picked.ood]


def score_other_sets(picked: Selection, scored: list[str]) -> None:
    """Run the network on the other OOD sets, then redraw the page. Call it last, since it waits.

    The built-in pairs are small, so they need no click. An unreadable set does not stop the others.
    """
    failures = _failures(picked)
    for name, message in list(failures.items()):
        if name not in scored:
            st.warning(words.markdown(f"{name} could not be scored. {message}"), icon=":material/warning:")
    waiting = [name for name in picked.ood_sets if name not in scored and name not in failures]
    if not waiting or server.settings.read_only:
        return

    def work(report: Progress) -> None:
        for name in waiting:
            try:
                picked.pair.prepare([name], report)
            except MalcomError as error:
                failures[name] = str(error)

    key = ("other sets", picked.key)
    label = words.say(f"Score {words.count(len(waiting), 'more OOD set')}")
    if picked.id in builtin_pairs() or jobs.find(key) or st.button(label, icon=":material/play_arrow:"):
        jobs.run(key, words.say("Scoring the other OOD sets"), work, keep=False)
        st.rerun()


def _failures(picked: Selection) -> dict[str, str]:
    """Why each OOD set could not be read. It is kept in the session, so that a reload tries again."""
    return st.session_state.setdefault("unscored sets", {}).setdefault(picked.key, {})
