"""Step 2 of *Your data*: the role of each folder, and what the network makes of a sample."""

import streamlit as st

from malcom.pairs.roles import UnclearRoles
from malcom_dashboard import ui, words
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.your_data import figures
from malcom_dashboard.pages.your_data.compute.drafts import Draft
from malcom_dashboard.pages.your_data.compute.preview import classifies


def ask_for_normal_classes(unclear: UnclearRoles) -> list[str]:
    """Ask which folders are normal. Return the answer as a pair file's `normal`; empty until it is given."""
    with st.container(key="own-question-roles", gap="xsmall"):
        st.markdown(words.markdown(unclear.reason))
        chosen: list[str] = []
        if unclear.classes:
            label = "Normal folders. The others count as faulty, and are not fitted on."
            chosen = st.multiselect(label, unclear.classes, unclear.likely, width=720)
        with st.container(horizontal=True):
            if unclear.classes and st.button("Only these are normal", type="primary", disabled=not chosen):
                return chosen
            return ["*"] if st.button("All are normal") else []


def draw(draft: Draft) -> None:
    """Draw a few images as the network sees them, the table of roles, the accuracy and any notes."""
    pair = draft.pair
    with st.container(gap="xxsmall"):
        st.html(figures.sample_pictures(draft))
        shown = f"Some {'test' if 'test' in pair.roles.normal else 'normal'} images"
        if classifies(pair):
            nearest = "their nearest classes, since the network has no head"
            shown += ", over " + (nearest if pair.headless else "the network's predictions")
        ui.caption(f"{shown}. {figures.describe(pair.preprocessing.to_dict())}")
    with st.container(width=640):
        ledger(figures.counts_table(pair), key="counts")
    if planned := figures.planned_facts(draft):
        st.html(figures.facts(planned))
    if pair.has_threshold:
        ui.caption("These counts may change in the fit, which keeps near copies of an image together.")
    for fault in draft.preview.faults:
        st.warning(words.markdown(fault), icon=":material/warning:")
    if remarks := list(dict.fromkeys([*draft.warnings, *pair.notes()])):
        st.html(tag("ul.own-notes", (tag("li", note) for note in remarks)))
