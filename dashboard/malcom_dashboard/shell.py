"""The frame around every page."""

from pathlib import Path

import streamlit as st

from malcom.support import notes
from malcom_dashboard import job_list, jobs, navigation, registry, selection, server, sidebar, ui, url, words
from malcom_dashboard.components import chart

FOLDER = Path(__file__).parent
LOGO = (FOLDER / "logo.svg").read_text(encoding="utf-8")
ROUTES = [*chart.ROUTES, *job_list.ROUTES]
# A browser can fetch Plotly's 5 MB while torch is imported. components/chart.js waits for the same promise.
PRELOAD = """window.plotlyLoaded ??= new Promise((onload, onerror) => document.head.append(
    Object.assign(document.createElement("script"), { src: "./plotly.min.js", onload, onerror })));
window.plotlyLoaded.catch(() => {});"""


def main() -> None:
    """Draw the sidebar, the page that the URL names, and the running jobs."""
    path, page = navigation.route()
    url.follow_browser()
    title = f"{navigation.PAGES[path].title} · MALCOM Explorer"
    st.set_page_config(page_title=title, page_icon=LOGO, layout="wide", initial_sidebar_state=264)
    st.html(FOLDER / "style.css")
    st.logo(LOGO, size="medium")
    sidebar.draw_menu(path)
    server.allow_large_uploads(path == "your-data" and not server.settings.read_only)

    warnings: list[str] = []
    pickers = None
    selection.on_open.set(None)
    above_page = st.empty()
    body = st.container(key="page")
    corner = job_list.JobList()
    corner.refresh()
    with notes.collecting(warnings.append), jobs.while_waiting(corner.refresh):
        with body, ui.errors_as_sentences():
            if path != "video":
                if not registry.is_listed():
                    waiting = f"<small>Starting PyTorch…</small><script>{PRELOAD}</script>"
                    above_page.html(waiting, unsafe_allow_javascript=True)
                pickers = sidebar.Pickers()
                above_page.empty()
                selection.on_open.set(pickers.show)
                if picked := selection.peek():
                    pickers.show(picked)
            page.run()
        with ui.errors_as_sentences():
            in_sidebar = pickers.finish() if pickers else []
            warnings += pickers.urgent_notes() if pickers else []
            if fresh := [text for text in dict.fromkeys(warnings) if text not in in_sidebar]:
                above_page.warning("\n\n".join(map(words.markdown, fresh)), icon=":material/warning:")
    corner.finish()
