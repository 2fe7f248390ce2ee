"""Collection: a map of all images, what is wrong in them, what is new, and the user's corrections."""

import importlib
from types import ModuleType

import streamlit as st

from malcom.support.errors import MalcomError
from malcom_dashboard import registry, selection, server, ui, uploads, url, words
from malcom_dashboard.dropped_images import Files
from malcom_dashboard.pages.collection import opened
from malcom_dashboard.pages.collection.folder_drop import folder_drop

VIEWS = {"map": "Map", "findings": "Findings", "new": "What is new", "marks": "Corrections"}
PARTS = {"map": "browse", "findings": "findings", "new": "new.page", "marks": "corrections"}


def render() -> None:
    """Draw the Collection page."""
    ui.header("collection")
    with st.container(
        key="views", horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"
    ):
        view = ui.view_picker(VIEWS, clears=("page",))
        if view == "new":
            folder_drop("inbox", "New images? Drop or choose")
        elif not server.settings.read_only:
            folder_drop("own-images", "Your own? Drop or choose")
    if view == "new":
        _part(view).render()
        return
    if not server.settings.read_only:
        with st.container(key="own-images"):  # hidden until it sends
            uploads.emptying_box("Sending your images", "images", _open)
    if refusal := st.session_state.pop("refused-images", ""):
        st.error(words.markdown(refusal), icon=":material/error:")
    collection = opened.current()
    _part(view).render(collection)


def _part(view: str) -> ModuleType:
    """Imported late, so that the first thumbnails do not wait for the projection's libraries."""
    return importlib.import_module(f"{__package__}.{PARTS[view]}")


def _open(files: Files) -> None:
    try:
        url.update(**dict.fromkeys([*selection.OF_A_PAIR, "ood", "view"]), pair=registry.add_images(files))
    except MalcomError as error:
        st.session_state["refused-images"] = str(error)
