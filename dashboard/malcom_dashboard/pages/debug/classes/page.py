"""Why this class: from a confusion matrix to an image, to its channels, to what they see."""

from functools import partial
from pathlib import Path

import numpy as np
import streamlit as st
from PIL import Image

from malcom.features.evidence import Evidence
from malcom.pairs import debugging, judging
from malcom.support.storage import digest
from malcom_dashboard import look, navigation, pixels, ui, url, words
from malcom_dashboard.components import cells, declare
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.debug import pickers
from malcom_dashboard.pages.debug.classes.compute import OTHERS, Confusion, confusion
from malcom_dashboard.pages.debug.figures import coloured, headline, pictures
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import patches, subjects
from malcom_dashboard.shared.subjects import Subject

IMAGES = 24
FOR_COLOUR, AGAINST_COLOUR = look.OOD_COLOUR, "#2B86C5"
BARS_FOR, BARS_AGAINST = 6, 2
MATRIX = declare(str(Path(__file__).with_name("matrix")))


def show(picked: Selection) -> None:
    """Draw the confusion matrix of `picked`'s test images, and the evidence for one image."""
    if len(picked.pair.classes) < 2:
        st.info("This network has no head, and its images have one class, so there is no class to explain.")
        return
    if not judging.predictions_matter(picked.pair):
        st.info("This network's classes say nothing about these images, so there is no class to explain.")
        return
    left, right = pickers.side_by_side()
    with left:
        subject = _pick_image(picked)
    with right:
        _explain(picked, subject)


def _pick_image(picked: Selection) -> Subject:
    pair, subject = picked.pair, subjects.asked_subject(picked)
    table = pair.features("test")

    def cross() -> Confusion:
        truth, names = subjects.true_classes(picked, "test")
        return confusion(table, pair.classes, np.asarray(truth)[table.indices], names or [])

    found = picked.remember("confusion", cross)
    filled = {f"{row}-{column}": (row, column) for row, column in np.argwhere(found.count()).tolist()}
    cell = filled.get(url.get("cell"), found.worst_cell)
    shown = np.flatnonzero(table.indices == (subject.id if subject and subject.set == "test" else -1))
    if len(shown):
        cell = tuple(found.cells[shown[0]].tolist())
    cleared = dict.fromkeys(["set", "image", "channel"])
    MATRIX("confusion", found.view(cell), pick=lambda id_: url.update(cell=str(id_), **cleared))
    ui.caption("The test images by class. Orange cells are mistakes. Click a cell, then an image.")

    members = found.members(cell)
    rows = np.concatenate([np.setdiff1d(shown, members[:IMAGES]), members])[:IMAGES]
    indices = table.indices[rows].tolist()
    subject = subject or subjects.from_set(picked, "test", indices[0])
    guess = "other classes" if found.columns[cell[1]] == OTHERS else found.columns[cell[1]]
    outcome = "classified correctly" if found.is_right[members].all() else f"taken for {guess}"
    title = f"{found.rows[cell[0]]}, {outcome}"
    part = f", of which {IMAGES} are shown" * (len(members) > IMAGES)
    st.markdown(f"**{words.markdown(title)}**: {words.count(len(members), 'image')}{part}")
    guesses = words.class_names(pair.classes, table.predictions[rows])
    gallery(
        picked.remember(("cell", *indices), partial(subjects.thumbnails, picked, "test", indices)),
        indices,
        key="cell",
        label=title,
        selected=int(subject.id) if subject.set == "test" else None,
        titles=list(map(words.taken_for, indices, guesses)),
        size=50,
        on_pick=lambda index: url.update(set="test", image=index, channel=None),
    )
    return subject


def _explain(picked: Selection, subject: Subject) -> None:
    pair = picked.pair
    label = int(pair.labels(subject.set)[int(subject.id)]) if subject.set in words.SET_TITLES else -1
    last = st.session_state.get("evidence", (None, None))
    if last[0] != (key := (picked.id, label, digest(subject.pixels))):  # only the last is kept: it is large
        last = st.session_state["evidence"] = key, debugging.weigh(pair.tables, subject.pixels, label)
    evidence: Evidence = last[1]
    predicted, other = words.class_names(pair.classes, [evidence.predicted, evidence.against])
    says = "Its nearest class is " if pair.headless else "The network says "
    role = "the true class" if evidence.against == label else "the runner-up"
    lead = f", with a lead of {cells.number(evidence.lead)} over {role}, "
    st.html(headline(f"{subject.name}. {says}", tag("b", predicted), lead, tag("b", other), "."))

    # A transformer's head may read only its class token, and then the last maps count for nothing.
    layers = {
        name: f"{name} · {'exact' if name == evidence.exact_layer else 'estimate'}"
        for name, values in evidence.cells.items()
        if values.any()
    }
    if not layers:
        st.info("No tapped channel moves that lead for this image.")
        return
    left, right = st.columns([2, 3])
    with left, st.container(gap="xsmall"):
        layer = url.select(
            "Layer", "layer", layers, [*layers][-1], clears=("channel",), label_visibility="collapsed"
        )
        values = evidence.by_channel(layer)
        channel = url.get_int("channel", 0, len(values) - 1)
        drawn = evidence.cells[layer].sum(axis=0) if channel is None else evidence.cells[layer][channel]
        whose = "All channels" if channel is None else f"Channel {channel}"
        caption = f"{whose}: orange speaks for {predicted}, blue for {other}."
        st.html(pictures({caption: _evidence_picture(subject.pixels, drawn)}))
    with right, st.container(gap="xxsmall"):
        ledger(
            _evidence_table(evidence, layer),
            key="evidence-bars",
            selected=str(channel),
            on_pick=lambda id_: url.update(channel=None if id_ == str(channel) else id_, layer=layer),
        )
    ui.caption(f"{_arithmetic(evidence, layer, pair.headless)} Click a channel for its patches.")
    if channel is None:
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader(f"What channel {channel} sees")
        place = subject.params | {"layer": layer, "channel": channel, "patches": 1}
        navigation.link("inspect", "Open it in Inspect", place, icon=":material/frame_inspect:")
    patches.show(picked, subject, layer, channel)


def _arithmetic(evidence: Evidence, layer: str, headless: bool) -> str:
    values = evidence.by_channel(layer)
    if layer != evidence.exact_layer:
        lead = "cosine similarities" if headless else "logits"
        return f"An estimate: each map times the gradient of the lead, which is a difference of {lead}."
    total, bias = cells.number(values.sum()), cells.number(evidence.bias)
    return (
        f"Exact: the {len(values):,} channels add up to {total} and the biases to {bias}. Together they are "
        "the lead, the difference of the two logits."
    )


def _evidence_picture(image: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `image` (H, W, C) in grey, tinted by the sign and size of `values` (h, w)."""
    grey = 40 + 0.75 * patches.enlarged(image).mean(axis=2, keepdims=True)
    shares = Image.fromarray((values / (np.abs(values).max() or 1)).astype(np.float32))
    smooth = np.array(shares.resize(grey.shape[1::-1], Image.Resampling.BILINEAR))[..., None]
    tint, opacity = np.where(smooth > 0, look.rgb(FOR_COLOUR), look.rgb(AGAINST_COLOUR)), 0.8 * np.abs(smooth)
    return (1 - opacity) * grey + opacity * tint


def _evidence_table(evidence: Evidence, layer: str) -> Table:
    """Return the channels of `layer` that speak most for and against. A row's id is its channel."""
    values = evidence.by_channel(layer)
    order = np.argsort(-values, kind="stable").tolist()
    shown = [each for each in order[:BARS_FOR] if values[each] > 0]
    shown += [each for each in order[-BARS_AGAINST:] if values[each] < 0]
    low, span = min(values.min(), 0), np.ptp([*values, 0]) or 1
    rows = []
    for channel in shown:
        value, picture = values[channel], pixels.png_url(coloured(np.abs(evidence.cells[layer][channel])))
        colour = FOR_COLOUR if value > 0 else AGAINST_COLOUR
        bar = cells.bar(-low / span, (value - low) / span, colour, cells.number(value))
        rows.append(
            Row([cells.text(f"Channel {channel}", None, picture), bar], str(channel), "Show what it sees")
        )
    return Table("The evidence, by channel", [Column(width="9rem"), Column()], rows)
