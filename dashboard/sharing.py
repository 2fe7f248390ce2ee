"""The sidebar's button that makes one HTML file of the picked pair."""

import re

import streamlit as st

from dashboard import jobs, ui, url, words
from dashboard.selection import Selection
from malcom.support.progress import Progress

ABOUT = "One HTML file that needs no server: the lessons, Inspect, the curves and the worst mistakes."


def offer(picked: Selection) -> None:
    """Draw the button and, once it is pressed, the way to the file. That opens Inspect on the URL's image."""
    key = ("export", picked.key, picked.ood, url.get("set"), url.get("image"))
    asked, made = st.session_state.get("export", (None, None))
    if asked != key:
        ask = {"export": (key, None)}
        st.button(
            "Share as one file",
            icon=":material/share:",
            help=ABOUT,
            on_click=st.session_state.update,
            args=(ask,),
        )
        return
    if made is None:
        from dashboard.export import export
        from dashboard.views.subjects import asked_subject

        pair, subject = picked.pair, asked_subject(picked)

        def work(report: Progress) -> object:
            pair.prepare(["train", "calibration", "test", picked.ood], report)
            ready = [name for name in picked.ood_sets if pair.is_ready(name)]
            return export(pair, picked.ood, ready, first=subject, progress=report)

        try:
            made = jobs.run(key, "Making the file", work, keep=False)
        except Exception:
            del st.session_state["export"]  # or each later click would start it again
            raise
        st.session_state["export"] = (key, made)
    name = re.sub(r"\W+", "-", picked.pair.name).strip("-").lower() or "malcom"
    label = f"Save the file ({len(made.html) / 1e6:.1f} MB)"
    ui.download(label, f"{name}.html", lambda: made.html, icon=":material/download:", type="primary")
    ui.caption(f"It contains {words.count(made.pictures, 'picture')} from the data.")
