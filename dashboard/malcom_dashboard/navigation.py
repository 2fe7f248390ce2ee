"""The pages, and links between them."""

import importlib
import json
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlencode

import streamlit as st
from streamlit.navigation.page import Page

CARRIED = ("pair", "ood", "ref", "rate")
"""The parameters that every link takes along."""
BROWSER_PATIENCE = 5  # seconds


@dataclass(frozen=True)
class View:
    """A page: the module that draws it, and its entry in the menu."""

    module: str
    title: str
    icon: str
    group: str
    uses_pair: bool = True
    style: str = ""
    """The name of its style sheet, if that is not the module's."""


VIEWS = {
    "inspect": View("inspect.page", "Inspect", "frame_inspect", "Explore"),
    "compare": View("compare.page", "Compare", "show_chart", "Explore", style="compare.results"),
    "ablation": View("compare.ablation", "Ablation", "tune", "Explore", style="compare.results"),
    "learn": View("learn.page", "Learn", "school", "Explore"),
    "diagnose": View("compare.diagnose", "Diagnose", "troubleshoot", "Ask why"),
    "debug": View("debug.page", "Debug", "bug_report", "Ask why"),
    "layer-health": View("debug.layer_health", "Layer health", "layers", "Ask why"),
    "what-if": View("inspect.what_if", "What if", "blur_on", "Ask why"),
    "try": View("collection.page", "Try an image", "add_photo_alternate", "Bring your own"),
    "your-model": View("your_data.page", "Your model", "network_node", "Bring your own"),
    "video": View("video.page", "Video", "movie", "Bring your own", uses_pair=False),
}
HOME = "inspect"


def render(path: str) -> None:
    """Draw a page, with its style sheet if it has one. Its module is imported on the first visit."""
    view = VIEWS[path]
    if (
        style := Path(__file__).with_name("pages") / f"{(view.style or view.module).replace('.', '/')}.css"
    ).exists():
        st.html(style)
    importlib.import_module(f"malcom_dashboard.pages.{view.module}").render()


def route() -> tuple[str, Page]:
    """The path and the page that the URL asks for."""
    pages = {
        path: st.Page(partial(render, path), title=view.title, url_path=path) for path, view in VIEWS.items()
    }
    st.session_state["pages"] = pages
    # Streamlit serves its default page at "/" only, and /inspect should work too.
    home = st.Page(partial(render, HOME), title=VIEWS[HOME].title, url_path="home", default=True)
    page = st.navigation([home, *pages.values()], position="hidden")
    return page.url_path or HOME, page


def _query(params: dict[str, object]) -> dict[str, str]:
    carried = {name: value for name, value in st.query_params.to_dict().items() if name in CARRIED}
    return {name: str(value) for name, value in (carried | params).items() if value is not None}


def link(path: str, label: str, params: dict[str, object] | None = None, **more: Any) -> None:
    """A link to a page; `more` goes to `st.page_link`. A parameter of None is left out."""
    st.page_link(st.session_state["pages"][path], label=label, query_params=_query(params or {}), **more)


def go(path: str, **params: object) -> NoReturn:
    """Leave for a page now, in one step of the browser's history. Call it from a page, not a callback."""
    # `st.switch_page` takes two: it first puts the new parameters on the old page, and Back ends there.
    address = json.dumps(f"{path}?{urlencode(_query(params))}")
    script = f'history.pushState({{}}, "", {address}); dispatchEvent(new PopStateEvent("popstate"));'
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
    deadline = time.monotonic() + BROWSER_PATIENCE
    while time.monotonic() < deadline:
        st.session_state.get("pages")  # the browser's request for the new page ends this run here
        time.sleep(0.02)
    st.switch_page(st.session_state["pages"][path], query_params=_query(params))


def url_params() -> dict[str, object]:
    """The present page's own parameters, without those that every link carries."""
    return {name: value for name, value in st.query_params.to_dict().items() if name not in CARRIED}
