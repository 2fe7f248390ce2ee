"""What if: spoil an image by degrees, and watch its maps, strings and verdicts follow."""

from typing import Any

import streamlit as st

from dashboard import navigation, selection, ui, url, words
from dashboard.charts import what_if as charts
from dashboard.components.gallery import gallery
from dashboard.components.stepped import stepped
from dashboard.selection import Selection
from dashboard.views import subjects
from dashboard.views.subjects import Subject
from malcom.analysis.what_if import spoil, typical_rows
from malcom.data.corruptions import CORRUPTIONS
from malcom.support.storage import digest

OFFERED = 16


def render() -> None:
    """Draw the What if page."""
    ui.title("What if", "Spoil an image by degrees, and see which detector notices first.")
    picked = selection.current()
    picked.prepare()
    subject = _pick_image(picked)
    titles = {name: corruption.title for name, corruption in CORRUPTIONS.items()}
    kind = url.select("Corruption", "corruption", titles, kind="pills", label_visibility="collapsed")
    corruption, pair, follow = CORRUPTIONS[kind], picked.pair, _followed(picked)
    rate = picked.rate

    def work(_: object) -> dict[str, Any]:
        return charts.scene(spoil(pair, subject.pixels, kind, follow), corruption, pair, rate)

    key = ("what if", digest(subject.pixels), kind, rate, *follow.items())
    scene = picked.computed(key, "Scoring the image at every strength", work)
    step = url.get_int("step", 0, len(corruption.strengths) - 1) or 0
    stepped(scene, step, key="spoilt", on_release=lambda step: url.update(step=step))
    ui.failures(scene["failures"])
    _pick_channel(picked, subject, scene["tracks"])


def _pick_image(picked: Selection) -> Subject:
    """Among test images that look normal as they are, unless a link brought another."""
    pair = picked.pair
    rows = picked.remember("typical rows", lambda: typical_rows(pair, OFFERED))
    table = pair.features("test").take(rows)
    indices = table.indices.tolist()
    subject = subjects.asked_subject(picked) or subjects.from_set(picked, "test", indices[0])
    with st.container(gap="xxsmall"):
        ui.caption(f"Pick an image, then a way to spoil it. On show: {subject.name}.")
        gallery(
            subjects.thumbnails(picked, "test", indices),
            indices,
            key="images",
            label="Images to spoil",
            selected=int(subject.id) if subject.set == "test" else -1,
            titles=list(map(words.taken_for, indices, words.class_names(pair.classes, table.predictions))),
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
        params = subject.params | {"layer": layer, "channel": channel}
        navigation.link("inspect", "Inspect it, unspoilt", params, icon=":material/frame_inspect:")
