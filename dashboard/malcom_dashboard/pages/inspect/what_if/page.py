"""Corrupt the image by degrees, and watch its maps, strings and verdicts follow."""

from functools import partial
from typing import Any

import streamlit as st

from malcom.analysis.heat_maps import Picture
from malcom.data.corruptions import CORRUPTIONS
from malcom.pairs import judging
from malcom_dashboard import ui, url, words
from malcom_dashboard.pages.inspect.pickers import Shown
from malcom_dashboard.pages.inspect.what_if import figures
from malcom_dashboard.pages.inspect.what_if.compute import corrupted_series, heat_maps, outlined
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import heat, places, subjects, verdicts
from malcom_dashboard.shared.inspection import rate_or_usual

PICTURE_SIDE = 400


def draw(picked: Selection, shown: Shown, tools: ui.Place) -> None:
    """Draw the `shown` image at every strength of the URL's corruption, with a button in `tools`."""
    pair, subject, detector, rate = picked.pair, shown.subject, shown.detector, verdicts.asked_rate(picked)
    rate = None if shown.is_fitted_on(pair) else rate
    if subject.set != "test":
        typical = partial(url.update, set="test", order="typical", image=None, page=None)
        tools.button(words.say("Start from a normal image"), icon=":material/restart_alt:", on_click=typical)
    titles = {name: corruption.title for name, corruption in CORRUPTIONS.items()}
    kind = url.select("Corruption", "corruption", titles, kind="pills", label_visibility="collapsed")
    widths = {layer.name: layer.channels for layer in pair.layers}
    channel = url.get_int("channel", 0, widths.get(layer := url.get("layer", next(iter(widths))), 0) - 1)
    follow = {} if channel is None else {layer: channel}

    def work(_: object) -> tuple[dict[str, Any], list[Picture]]:
        series = corrupted_series(pair, subject.pixels, kind, follow, detector, subject.full)
        maps = heat_maps(series, subjects.picture(picked, subject, PICTURE_SIDE), kind)
        fitted = judging.calibrated(pair, detector)
        maps = outlined(maps, series, fitted, rate and rate_or_usual(pair, rate, detector))
        is_located = series.warmth is not None
        legend = heat.legend(detector, is_located, picked.has_bank_on_offer, series.judges_places)
        return figures.scene(pair, series, maps, kind, rate) | {"legend": legend}, [it.picture for it in maps]

    key = (subject.set, subject.id, kind, detector, rate, *follow.items())
    scene, pictures = places.last(picked, "what if", key, "Scoring the image at every strength", work)
    step, slider = url.get_int("step", 0, len(pictures) - 1) or 0, st.container()
    with st.container(gap=None):
        place = places.find_place(picked, subject, pictures[step]) if "ramp" in scene["legend"] else None
        if place:
            places.show_place(place, subject, "That shows the image uncorrupted." if step else "")
    with slider:
        data = scene | {"step": step, "box": (box := place.box if place else None)}
        figures.COMPONENT("what-if", data, step=lambda to: url.update(step=to), place=places.picker(subject))
    ui.failures(scene["failures"])
    if not box:
        _pick_channel(widths, {track["layer"]: track["channel"] for track in scene["tracks"]})


def _pick_channel(widths: dict[str, int], followed: dict[str, int]) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        label = "Follow another channel, in layer"
        layer = url.select(label, "layer", list(widths), clears=("channel",), width=230)
        st.session_state["followed"] = channel = followed.get(layer, 0)

        def follow() -> None:
            url.update(layer=layer, channel=st.session_state["followed"])

        st.number_input("Channel", 0, widths[layer] - 1, key="followed", width=130, on_change=follow)
        chain = partial(url.update, view=None, layer=layer, channel=channel)
        st.button("Follow it in the uncorrupted image", type="tertiary", on_click=chain)
