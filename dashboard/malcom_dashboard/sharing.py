"""The sidebar's button that makes one HTML file of what is on screen."""

import re
import secrets
from functools import partial
from typing import TYPE_CHECKING

import streamlit as st

from malcom.pairs import Pair
from malcom.support.errors import MalcomError
from malcom.support.memo import memoized
from malcom_dashboard import engine, jobs, ui, uploads, url
from malcom_dashboard.pad import pad
from malcom_dashboard.pages.learn.compute import most_pictures, sets_at_hand
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import reasons

if TYPE_CHECKING:
    from malcom_dashboard.export import Exported

IMAGES = 6
ABOUT = "One HTML file that needs no server: the lessons, Inspect, the curves and the worst mistakes."
WITHOUT_PICTURES = "Without pictures, the file holds the curves, the metrics and four lessons."
WITH_NETWORK = "The file gets a pad to draw on. Whoever has the file then has the network’s weights."
SHOWN = ("rate", "detector", "set", "image", "order", "layer", "channel")
"""The parameters that the file follows."""


def offer(picked: Selection) -> None:
    """Draw how many pictures the file will hold, the button that makes it and then the one that saves it."""
    try:
        picked.pair.planned_counts()
    except MalcomError:  # too few images for a detector, which the pages that need one say
        return
    pair, sets = picked.pair, sets_at_hand(picked.pair, list(picked.ood_sets), picked.ood)
    detectors = {url.get("detector") or pair.default_detector, pair.default_detector, "malcom"}
    with st.container(key="share", gap="xxsmall"):
        button = st.container(gap="xxsmall")
        most = most_pictures(pair, len(sets)) + IMAGES * (1 + len(detectors)) * (1 + reasons.NEAREST)
        if engine.is_offline_pair(pair) or st.session_state.get(_live_key(pair)):
            most += pad.MOST_PICTURES
        label = f"With up to {most:,} pictures"
        has_pictures = st.checkbox(label, True, key="share-pictures", help=WITHOUT_PICTURES)
        live = has_pictures and _wants_network(pair)
    opening = _token(pair)  # `picked.key` stays the same when a pair is refitted
    drops = [drop.id(0) for drop in uploads.tray().drops]
    key = ("export", opening, picked.key, picked.ood, has_pictures, live, *sets, *drops, *map(url.get, SHOWN))
    asked, made = st.session_state.get("export", (None, None))
    with button:
        if asked != key:
            ask = partial(st.session_state.update, {"export": (key, None)})
            st.button("Share as one file", icon=":material/share:", help=ABOUT, on_click=ask)
            return
        if made is None:
            try:
                made = _make(picked, key, sets, IMAGES * has_pictures, live)
            except Exception:
                del st.session_state["export"]  # or each later click would start it again
                raise
            st.session_state["export"] = (key, made)
        name = re.sub(r"\W+", "-", pair.name).strip("-").lower() or "malcom"
        ui.caption(f"It contains {made.contents}.")
        label = f"Save the file ({len(made.html) / 1e6:.1f} MB)"
        ui.download(label, f"{name}.html", lambda: made.html, icon=":material/download:", type="primary")


def _wants_network(pair: Pair) -> bool:
    """Ask whether a user's weights go into the file. The answer for one pair does not hold for the next."""
    if engine.is_offline_pair(pair):
        return True
    if not engine.may_send_weights(pair):
        return False
    if not st.checkbox("With the network’s weights", key=_live_key(pair), help=WITH_NETWORK):
        return False
    try:
        engine.graph_of(pair)
    except MalcomError as error:
        ui.caption(f"{error} The file will be without it.")
        return False
    return True


def _live_key(pair: Pair) -> str:
    return f"share-live-{_token(pair)}"


@memoized
def _token(_: Pair) -> str:
    return secrets.token_hex()


def _make(picked: Selection, key: tuple, sets: list[str], images: int, live: bool) -> "Exported":
    from malcom_dashboard.export import View, export
    from malcom_dashboard.pages.inspect.pickers import shown_image
    from malcom_dashboard.shared.inspection import all_layers
    from malcom_dashboard.shared.verdicts import asked_rate

    picked.prepare(*sets)
    pair, shown = picked.pair, shown_image(picked)
    layer = all_layers(pair).get(url.get("layer"), pair.layers[0])
    channel = url.get_int("channel", 0, layer.channels - 1)
    view = View(shown.detector, asked_rate(picked), shown.subject, layer.name, channel)
    make = partial(export, pair, picked.ood, sets, images, view, live)
    return jobs.run(key, "Making the file", make, keep=False)
