"""Debug: five ways to look for a fault in the network itself."""

import streamlit as st

from malcom_dashboard import selection, ui
from malcom_dashboard.pages.debug import changes
from malcom_dashboard.pages.debug.classes import page as classes
from malcom_dashboard.pages.debug.health import page as health
from malcom_dashboard.pages.debug.network import page as network
from malcom_dashboard.pages.debug.preprocessing import page as preprocessing

VIEWS = {
    "network": ("Whole network", network.show),
    "health": ("Layer health", health.show),
    "classes": ("Why this class", classes.show),
    "changes": ("What changed", changes.show),
    "input": ("Is the input right?", preprocessing.show),
}


def render() -> None:
    """Draw the Debug page."""
    ui.header("debug")
    picked = selection.current()
    picked.prepare()
    view = ui.view_picker({name: title for name, (title, _) in VIEWS.items()}, clears=("layer", "channel"))
    with st.container(key=f"debug-{view}", gap="xsmall"):
        VIEWS[view][1](picked)
