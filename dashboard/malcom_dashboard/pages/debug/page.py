"""Debug: four ways to look for a fault in the network itself."""

import streamlit as st

from malcom_dashboard import selection, ui, url
from malcom_dashboard.pages.debug import changes as debug_changes
from malcom_dashboard.pages.debug import classes as debug_classes
from malcom_dashboard.pages.debug import layer_health
from malcom_dashboard.pages.debug import network as debug_network
from malcom_dashboard.pages.debug import preprocessing as debug_input

VIEWS = {
    "network": ("Whole network", debug_network.show),
    "health": ("Layer health", layer_health.show),
    "classes": ("Why this class", debug_classes.show),
    "changes": ("What changed", debug_changes.show),
    "input": ("Is the input right?", debug_input.show),
}


def render() -> None:
    """Draw the Debug page."""
    ui.title(
        "Debug", "Look for a fault in the network: in its layers, its mistakes, its weights or its input."
    )
    picked = selection.current()
    picked.prepare()
    titles = {name: title for name, (title, _) in VIEWS.items()}
    view = url.select(
        "Show",
        "view",
        titles,
        kind="segmented_control",
        clears=("layer", "channel"),
        label_visibility="collapsed",
    )
    with st.container(key=f"debug-{view}", gap="xsmall"):
        VIEWS[view][1](picked)
