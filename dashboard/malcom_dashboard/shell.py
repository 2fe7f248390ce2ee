"""The frame around every page.

This module does not import torch, so the server is up and the menu is drawn while torch loads.
"""

import gc
import importlib
import json
import sys
import threading
from pathlib import Path

import streamlit as st
from starlette.middleware import Middleware

from malcom.support import notes
from malcom_dashboard import guard, internals, job_list, jobs, navigation, server, ui, url, visitor, words
from malcom_dashboard.components import chart, engine
from malcom_dashboard.pad import served
from malcom_dashboard.pages.collection import map as collection_map

FOLDER = Path(__file__).parent
LOGO, WORDMARK, SCRIPT = (
    (FOLDER / name).read_text(encoding="utf-8") for name in ("logo.svg", "wordmark.svg", "shell.js")
)
ROUTES = [*chart.ROUTES, *engine.ROUTES, *job_list.ROUTES, *served.ROUTES, *collection_map.ROUTES]
MIDDLEWARE = [Middleware(guard.Guard)]

_MAIN = sys.modules["__main__"]
_importing = threading.Lock()


def import_core() -> None:
    """Import torch, and the dashboard's modules that need it. One thread does so, and the others wait."""
    with _importing:
        # The import makes a million lasting objects, which the garbage collector would search many times.
        if pause := "torch" not in sys.modules and gc.isenabled():
            gc.disable()
        try:
            importlib.import_module("malcom_dashboard.sidebar")
        finally:
            if pause:
                gc.freeze()
                gc.enable()


def main() -> None:
    """Draw the sidebar, the page that the URL names, and the running jobs."""
    sys.modules["__main__"] = _MAIN  # Streamlit has put its script in the place of a notebook's own module
    path, page = navigation.route()
    url.follow_browser()
    title = f"{navigation.PAGES[path].title} · MALCOM Explorer"
    st.set_page_config(page_title=title, page_icon=LOGO, layout="wide", initial_sidebar_state=272)
    st.html(FOLDER / "style.css")
    st.html(FOLDER / "components/reasons.css")
    st.html(internals.STYLE)
    st.logo(WORDMARK, icon_image=LOGO)
    with st.sidebar.container(key="menu", gap=None):
        navigation.draw_menu(path)
        script = f"{{ const STREAMLIT = {json.dumps(internals.SELECTORS)};\n{SCRIPT} }}"
        st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
    visitor.allow_large_uploads(path == "your-data" and not server.settings.read_only)
    if path != "collection":  # the map's thumbnails would keep its pair in memory
        st.session_state.pop(collection_map.STATE, None)

    above_page = st.empty()
    if _importing.locked() or "torch" not in sys.modules:
        above_page.caption("Starting PyTorch…")
    import_core()
    above_page.empty()
    from malcom_dashboard import sidebar

    warnings: list[str] = []
    body, pickers, corner = st.container(key="page"), sidebar.Pickers(), job_list.JobList()
    jobs.while_waiting.set(corner.refresh)
    with notes.collecting(warnings.append):
        with body, ui.errors_as_sentences():
            if path != "video":  # the one page without a pair
                pickers.begin()
            page.run()
        with ui.errors_as_sentences():
            if shown := pickers.finish(warnings):
                above_page.warning("\n\n".join(map(words.markdown, shown)), icon=":material/warning:")
    corner.finish()
