"""What if: spoil an image by degrees, and watch its maps, strings and verdicts follow."""

from typing import Any

import streamlit as st

from malcom.analysis.heat_maps import Picture
from malcom.data.corruptions import CORRUPTIONS
from malcom_dashboard import navigation, selection, ui, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.stepped import stepped
from malcom_dashboard.pages.inspect import what_if_figures as charts
from malcom_dashboard.pages.inspect.changes import heat_maps, spoil, typical_rows
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import heat, places, subjects, verdicts
from malcom_dashboard.shared.subjects import Subject

OFFERED = 16
PICTURE_SIDE = 400


def render() -> None:
    """Draw the What if page."""
    ui.title("What if", "Spoil an image by degrees, and see which detector notices first.")
    picked = selection.current()
    picked.prepare()
    picked.check_threshold()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        subject = _pick_image(picked)
        detector = verdicts.pick_detector(picked, "Detector", width=206)
    titles = {name: corruption.title for name, corruption in CORRUPTIONS.items()}
    kind = url.select("Corruption", "corruption", titles, kind="pills", label_visibility="collapsed")
    corruption, pair, follow = CORRUPTIONS[kind], picked.pair, _followed(picked)
    rate = verdicts.asked_rate(picked)

    def work(_: object) -> tuple[dict[str, Any], list[Picture]]:
        series = spoil(pair, subject.pixels, kind, follow, detector)
        maps = heat_maps(series, subjects.picture(picked, subject, PICTURE_SIDE), kind)
        scene = charts.scene(series, maps, subjects.guesses(pair, series.table), corruption, pair, rate)
        legend = heat.legend(
            detector, series.warmth is not None, picked.has_bank_on_offer, series.judges_places
        )
        return scene | {"legend": legend}, [each.picture for each in maps]

    key = (subject.set, subject.id, kind, detector, rate, *follow.items())
    scene, pictures = places.last(picked, "what if", key, "Scoring the image at every strength", work)
    step = url.get_int("step", 0, len(corruption.strengths) - 1) or 0
    slider = st.container()
    with st.container(gap=None):
        place = places.find_place(picked, subject, pictures[step]) if "ramp" in scene["legend"] else None
        if place:
            places.show_place(place, subject, "That shows the image unspoilt." if step else "")
    with slider:
        stepped(
            scene,
            step,
            key="spoilt",
            on_release=lambda step: url.update(step=step),
            box=place.box if place else None,
            on_place=places.picker(subject),
        )
    ui.failures(scene["failures"])
    if not (place and place.box):
        _pick_channel(picked, subject, scene["tracks"])


def _pick_image(picked: Selection) -> Subject:
    """Among test images that look normal as they are, unless a link brought another."""
    pair = picked.pair
    rows = picked.computed("typical rows", "Fitting the detectors", lambda _: typical_rows(pair, OFFERED))
    table = pair.features("test").take(rows)
    indices = table.indices.tolist()
    subject = subjects.asked_subject(picked) or subjects.from_set(picked, "test", indices[0])
    with st.container(key="wrapping-images", gap="xxsmall"):
        ui.caption(f"Pick an image, then a way to spoil it. On show: {subject.name}.")
        gallery(
            subjects.thumbnails(picked, "test", indices),
            indices,
            key="images",
            label="Images to spoil",
            selected=int(subject.id) if subject.set == "test" else -1,
            titles=list(map(words.taken_for, indices, subjects.guesses(pair, table))),
            size=38,
            on_pick=lambda index: url.update(set="test", image=index),
        )
    return subject


def _followed(picked: Selection) -> dict[str, int]:
    widths, layer = {layer.name: layer.channels for layer in picked.pair.layers}, url.get("layer")
    channel = url.get_int("channel", 0, widths.get(layer, 0) - 1)
    return {} if channel is None else {layer: channel}


def _pick_channel(picked: Selection, subject: Subject, tracks: list[dict[str, Any]]) -> None:
    widths = {layer.name: layer.channels for layer in picked.pair.layers}
    shown = {track["layer"]: track["channel"] for track in tracks}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        layer = url.select(
            "Follow a channel of your own in", "layer", list(widths), clears=("channel",), width=230
        )
        st.session_state["followed"] = channel = shown.get(layer, 0)
        st.number_input(
            "Channel",
            0,
            widths[layer] - 1,
            key="followed",
            width=130,
            on_change=lambda: url.update(layer=layer, channel=st.session_state["followed"]),
        )
        params = subject.params | {
            "layer": layer,
            "channel": channel,
            "detector": url.get("detector") or None,
        }
        navigation.link("inspect", "Inspect it, unspoilt", params, icon=":material/frame_inspect:")
