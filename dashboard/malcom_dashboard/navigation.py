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

from malcom_dashboard import visitor

CARRIED = ("pair", "ood", "ref", "rate")
"""The parameters that every link takes along."""
SAME_DETECTOR = ("inspect", "collection")
"""The pages between which the menu also takes `detector` along, so that their verdicts agree."""
BROWSER_PATIENCE = 5  # seconds


@dataclass(frozen=True)
class MenuEntry:
    """A page's name, the question that it answers, and its Material icon."""

    title: str
    question: str
    icon: str


PAGES = {
    "learn": MenuEntry("Learn", "How does it work?", "school"),
    "inspect": MenuEntry("Inspect", "Why does this image get its verdict?", "frame_inspect"),
    "collection": MenuEntry("Collection", "What is in these images?", "photo_library"),
    "compare": MenuEntry("Compare", "Which detector is best, and where does it fail?", "show_chart"),
    "debug": MenuEntry("Debug", "Is my network sound?", "bug_report"),
    "your-data": MenuEntry("Your data", "How do I bring mine?", "drive_folder_upload"),
    "video": MenuEntry("Video", "When did something odd happen?", "movie"),
}
"""By URL path, in the menu's order."""
HOME = "inspect"


def render(path: str) -> None:
    """Draw `pages/<path>/page.py`, with the `page.css` beside it. It is imported on the first visit."""
    folder = path.replace("-", "_")
    if (style := Path(__file__).parent / "pages" / folder / "page.css").exists():
        st.html(style)
    importlib.import_module(f"malcom_dashboard.pages.{folder}.page").render()


def route() -> tuple[str, st.Page]:
    """The path and the page that the URL asks for. An unknown path gives the home page."""
    pages = {path: st.Page(partial(render, path), title=PAGES[path].title, url_path=path) for path in PAGES}
    st.session_state["pages"] = pages
    # Streamlit serves its default page at "/" only, and /inspect should work too.
    home = st.Page(partial(render, HOME), title=PAGES[HOME].title, url_path="home", default=True)
    page = st.navigation([home, *pages.values()], position="hidden")
    return page.url_path or HOME, page


def draw_menu(here: str) -> None:
    """Draw the links to all pages, with the path `here` marked."""
    # Video keeps its whole form in the URL, so the menu reopens that page as it was left.
    left_with = visitor.current().state.setdefault("left-with", {})
    if here == "video" and (params := url_params()):
        left_with[here] = params
    detector = st.query_params.get("detector") if here in SAME_DETECTOR else None
    for path, page in PAGES.items():
        with st.container(key=f"menu-{'here' if path == here else path}"):
            label, icon = f"{page.title} *{page.question}*", f":material/{page.icon}:"
            kept = {"detector": detector} if path in SAME_DETECTOR else left_with.get(path)
            link(path, label, kept, icon=icon, width="stretch")


def _query(params: dict[str, object]) -> dict[str, str]:
    carried = {name: value for name, value in st.query_params.to_dict().items() if name in CARRIED}
    return {name: str(value) for name, value in (carried | params).items() if value is not None}


def link(path: str, label: str, params: dict[str, object] | None = None, **more: Any) -> None:
    """A link to a page; `more` goes to `st.page_link`. A parameter of None is left out."""
    st.page_link(st.session_state["pages"][path], label=label, query_params=_query(params or {}), **more)


def go(path: str, **params: object) -> NoReturn:
    """Leave for a page now, in one step of the browser's history. Call it from a page, not a callback."""
    # `st.switch_page` takes two steps: it first puts the new parameters on the old page, where Back would
    # end. So the browser is asked to go, and `st.switch_page` serves only if it does not.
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
