"""Compare: which detector is best, and where does it fail? Each part is computed only while it is open."""

import streamlit as st

from malcom_dashboard import selection, ui, url
from malcom_dashboard.pages.compare.ablation import page as ablation
from malcom_dashboard.pages.compare.mistakes import page as mistakes
from malcom_dashboard.pages.compare.network_errors import page as network_errors
from malcom_dashboard.pages.compare.ranking import page as ranking

VIEWS = ("ranking", *mistakes.VIEWS, "network-errors", "ablation")
SIDE_BY_SIDE = {"ranking": ranking, "network-errors": network_errors}
"""The views of several detectors. They share one choice of those."""


def render() -> None:
    """Draw the Compare page."""
    ui.header("compare")
    view = _pick_view()
    picked = selection.current()
    picked.prepare(picked.ood)
    with st.container(key=f"compare-{view}"):
        if view in mistakes.VIEWS:
            mistakes.show(picked, view)
        else:
            SIDE_BY_SIDE.get(view, ablation).show(picked)


def _pick_view() -> str:
    view = st.session_state["url-view"] = url.get_choice("view", VIEWS, VIEWS[0])

    def switch() -> None:
        chosen = st.session_state["url-view"]
        if view in SIDE_BY_SIDE and chosen not in SIDE_BY_SIDE:
            ranking.leave_for(chosen)
        elif view not in SIDE_BY_SIDE and chosen in SIDE_BY_SIDE:
            ranking.reopen(chosen)
        else:
            url.update(view=chosen)

    st.segmented_control(
        "Show",
        VIEWS,
        format_func=lambda name: name.replace("-", " ").capitalize(),
        key="url-view",
        on_change=switch,
        required=True,
        wrap=True,
        label_visibility="collapsed",
    )
    return view
