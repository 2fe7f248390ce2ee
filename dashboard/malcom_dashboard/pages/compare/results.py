"""What Compare and Ablation share: charts, tables, and the OOD sets still to score."""

import streamlit as st

from malcom.pairs import builtin_pairs
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom_dashboard import jobs, server, ui, words
from malcom_dashboard.look import Figure
from malcom_dashboard.markup import tag
from malcom_dashboard.selection import Selection


def chart(figure: Figure, sentence: str, *, key: str, title: str = "") -> None:
    """Plotly's own save button is left out: its file would not say how the chart was made."""
    with st.container(gap="xxsmall"):
        if title:
            st.html(tag("p.chart-title", title))
        ui.chart(figure, sentence, key=key, can_save=False)


def table(markup: str, sentence: str) -> None:
    """Draw the HTML table `markup`, with `sentence` as its caption."""
    with st.container(gap="xsmall"):
        st.html(markup)
        ui.caption(sentence)


def scored_sets(picked: Selection) -> list[str]:
    """The OOD sets that have been through the network."""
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
    """Run the network on the other OOD sets, then the page again. Call it last: it waits for that.

    The built-in pairs are small, and start unasked. One unreadable set holds up no other.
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
    unasked = picked.id in builtin_pairs() or jobs.find(key) is not None
    if unasked or st.button(
        f"Score {words.count(len(waiting), 'more OOD set')}", icon=":material/play_arrow:"
    ):
        jobs.run(key, "Filling in the other OOD sets", work, keep=False)
        st.rerun()


def _failures(picked: Selection) -> dict[str, str]:
    """This visitor's alone, so that a reload tries again."""
    return st.session_state.setdefault("unscored sets", {}).setdefault(picked.key, {})
