"""What every page shows for a saved pair whose files have changed or moved since its fit."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import streamlit as st

from malcom.data.uploads import UploadFolder
from malcom.pairs import kept, saved
from malcom.support.progress import Progress
from malcom_dashboard import jobs, look, registry, server, ui, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.ledger import ledger


def draw(entry: registry.OfferedPair, error: kept.SourcesChanged) -> None:
    """Say what changed, offer to refit or to find the files, and give verdicts by the kept detector."""
    has_detector = saved.detector_path(entry.id).exists()
    remark = " The fitted detector is kept, and nothing is refitted unless you ask." * has_detector
    st.warning(words.markdown(f"{error}{remark}"), icon=":material/drive_file_move:")
    if not any(change.is_missing for change in error.changes):
        key = ("refit", entry)
        with st.container(horizontal=True, vertical_alignment="center"):
            clicked = st.button("Refit", type="primary", icon=":material/refresh:")
            st.caption("Replaces the detector with one fitted on today's files.", width="stretch")
        if clicked or jobs.find(key):
            title = f"Refitting {entry.name}"
            _attempt(lambda: jobs.run(key, title, lambda report: registry.refit(entry, report), keep=False))
    for change in error.changes:
        _offer_to_find(entry, change)
    if has_detector:
        _use_kept_detector(entry)


def _attempt(action: Callable[[], object]) -> None:
    """Run `action` and then the page again, or show its error here."""
    with ui.errors_as_sentences():
        action()
        st.rerun()


def _offer_to_find(entry: registry.OfferedPair, change: kept.Change) -> None:
    name = words.markdown(Path(change.path).name)
    question = f"Where is {name} now?" if change.is_missing else f"Or where is {name} as it was?"
    form = st.form(f"find-{change.path}", border=False, width=720)
    with form, st.container(horizontal=True, vertical_alignment="bottom"):
        typed = st.text_input(question, placeholder="A path on this machine")
        clicked = st.form_submit_button("Use this path", type="primary" if change.is_missing else "secondary")
    relocate = partial(registry.relocate, entry.id, change.path, typed)
    refusals = st.session_state.setdefault(f"refused-{entry.id}-{change.path}", {})
    if clicked:
        refusals.clear()
        with ui.errors_as_sentences():
            try:
                relocate()
                st.rerun()
            except kept.OtherFiles as error:
                refusals[typed] = str(error)
    if typed in refusals:  # A folder may have both moved and changed.
        st.error(words.markdown(refusals[typed]), icon=":material/error:", width=720)
        if st.button("Use it anyway, to refit on it", key=f"anyway-{change.path}"):
            refusals.clear()
            _attempt(lambda: relocate(even_if_changed=True))


def _use_kept_detector(entry: registry.OfferedPair) -> None:
    path = saved.detector_path(entry.id)
    files = st.file_uploader("Pictures for the kept detector to judge", accept_multiple_files=True, width=720)

    def judge(_: Progress) -> tuple[pd.DataFrame, str]:
        folder = UploadFolder()
        paths = [folder.path / folder.add(file.name, file.getvalue()) for file in files]
        with folder.unnamed_in_errors():
            detector = kept.load_detector(entry.id, server.settings.device)
            verdicts = detector.score_files(paths)
        judged = f"Judged by {look.line(detector.name).title}, {words.at_rate(detector.false_alarm_rate_)}."
        return verdicts.assign(path=verdicts["path"].map(folder.unnamed)), judged

    if files:
        with ui.errors_as_sentences():
            key = ("kept", entry, *(file.file_id for file in files))
            rows, judged = jobs.run(key, "Scoring", judge, long=False)
            verdicts = rows["ood"].map({True: "Out of distribution", False: "Looks normal"})
            lines = zip(rows["path"], verdicts, map(words.p_value, rows["p_value"]), strict=True)
            columns = [cells.Column("File"), cells.Column("Verdict"), cells.Column("p-value", right=True)]
            shown = [cells.Row([*map(cells.text, line)]) for line in lines]
            ledger(cells.Table("Verdicts", columns, shown), key="kept-verdicts")
            ui.caption(judged)
    name = f"{entry.id}.detector.safetensors"
    ui.download("Download the kept detector", name, path.read_bytes, icon=":material/download:")
