"""What is wrong in the collection, worst first, each finding beside its evidence."""

import math
from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from malcom.collection.findings import evidence
from malcom.pairs.marks_file import IGNORED, NORMAL
from malcom_dashboard import ui, url, words
from malcom_dashboard.pages.collection import compute, corrections, figures
from malcom_dashboard.pages.collection.compute import FINDINGS, Shown
from malcom_dashboard.pages.collection.opened import Opened, is_owner, name_unreadable, show_on_map

A_PAGE = 6
AS_IT_IS = ""


def render(opened: Opened) -> None:
    """Draw a page of the findings, of all kinds or of one."""
    found = opened.found
    counts = found["kind"].value_counts()
    kinds = {kind: f"{title} · {counts[kind]:,}" for kind, title in FINDINGS.items() if kind in counts}
    with st.container(horizontal=True, vertical_alignment="center"):
        with st.container(width="stretch"):
            offered = {"all": f"All · {len(found):,}"} | kinds
            kind = url.select(
                "Findings", "finding", offered, kind="pills", clears=("page",), label_visibility="collapsed"
            )
        if kind != "all":
            found = found[found["kind"] == kind]
            st.button(
                "Select these on the map",
                icon=corrections.LASSO,
                on_click=show_on_map,
                kwargs={"select": kind},
            )
        corrections.undo_button(opened)
        corrections.offer_report(opened)
    page = url.get_int("page", 1, pages := math.ceil(len(found) / A_PAGE)) or 1
    shown = Shown(opened.collection)
    for place, (_, each) in enumerate(found.iloc[(page - 1) * A_PAGE : page * A_PAGE].iterrows()):
        with st.container(key=f"finding-{place}", horizontal=True, vertical_alignment="center", border=True):
            _finding(opened, shown, each)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        where = f"Page {page:,} of {pages:,}, worst first. " * (pages > 1)
        st.caption(f"{where}A finding is a suspicion. A mark changes none of your files.", width="stretch")
        if pages > 1:
            ui.page_buttons("", page, pages, lambda to: url.update(page=to))
    name_unreadable(list(opened.collection.table().skipped))


def _finding(opened: Opened, shown: Shown, finding: pd.Series) -> None:
    kind, row, collection = finding["kind"], int(finding["row"]), opened.collection
    caption, others = collection.memo.get(("evidence", kind, row), lambda: evidence(collection, kind, row))
    rows, faulty = np.r_[row, others].astype(int), compute.at_fault(opened.report, kind, row)
    marks = set(opened.marks[faulty])
    mark = "" if "" in marks else " or ".join(sorted(marks)) + " (the copies)" * (kind == "copy")
    st.html(
        figures.finding(kind, finding["text"], mark, caption, shown.thumbnails(rows), shown.frame.iloc[rows])
    )
    about, suggested = shown.frame.iloc[faulty], opened.report["suggested_label"][row]
    remedies = {"copy": ("Ignore the copies", IGNORED), "mislabelled": (f"Mark as {suggested}", suggested)}
    choices = [remedies.get(kind, ("Ignore it", IGNORED)), ("Keep as it is", AS_IT_IS)]

    def answer(to: str | None) -> None:
        if to == AS_IT_IS and corrections.normal_class(opened):  # the mark "normal" would move it there
            for label, paths in about.groupby("label")["path"]:
                opened.entry.marks.set(paths, str(label) or NORMAL)
        else:
            opened.entry.marks.set(about["path"], NORMAL if to == AS_IT_IS else to)

    with st.container(key=f"answers-{kind}-{row}", width=165, gap="xxsmall"):
        for label, to in ([("Remove the mark", None)] if mark else choices) * is_owner():
            on_click = partial(corrections.attempt, answer, to)
            st.button(words.markdown(label), f"{kind}-{row}-{label}", width="stretch", on_click=on_click)
        show = partial(show_on_map, row=row)
        st.button("Show on the map", f"{kind}-{row}", type="tertiary", width="stretch", on_click=show)
