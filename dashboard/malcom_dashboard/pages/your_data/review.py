"""What a check found, on *Your model*: the role of each folder, and what the network makes of a sample."""

import streamlit as st

from malcom.pairs import judging
from malcom.pairs.roles import UnclearRoles
from malcom_dashboard import pixels, ui, words
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.pages.your_data import saved_pairs as own_pairs
from malcom_dashboard.pages.your_data.compute.drafts import Draft
from malcom_dashboard.pages.your_data.compute.preview import classifies
from malcom_dashboard.pages.your_data.form import describe


def ask_for_normal_classes(unclear: UnclearRoles) -> list[str]:
    """Draw the question. Returns a pair file's `normal` once it is answered, and until then nothing."""
    with st.container(key="own-question-roles", gap="xsmall"):
        st.markdown(words.markdown(unclear.reason))
        chosen: list[str] = []
        if unclear.classes:
            label = "The normal ones. The others count as faulty, and are not fitted on."
            chosen = st.multiselect(label, unclear.classes, unclear.likely, width=720)
        with st.container(horizontal=True):
            if unclear.classes and st.button("Only these are normal", type="primary", disabled=not chosen):
                return chosen
            return ["*"] if st.button("All are normal") else []


def draw(draft: Draft) -> None:
    """Draw a few images as the network sees them, the table of roles, the accuracy and any notes."""
    pair, seen = draft.pair, draft.preview
    has_test, guesses = "test" in pair.roles.normal, classifies(pair)
    with st.container(gap="xxsmall"):
        st.html(tag("div.own-sample", _tiles(draft, guesses)))
        shown = "Test images" if has_test else "Training images"
        if guesses:
            nearest = "their nearest classes, since the network has no head"
            shown += " over " + (nearest if pair.headless else "the network's guesses")
        ui.caption(f"{shown}. {describe(pair.preprocessing.to_dict())}")

    rows = [(folder, role, f"{count:,}") for folder, role, count in pair.roles.counts]
    ui.table(["Source", "Role", "Images"], rows)
    figures = {}
    if seen.accuracy is not None:
        title = judging.accuracy_title(pair) if pair.headless else "Accuracy"
        figures[f"{title} on {seen.judged:,} images"] = f"{seen.accuracy:.1%}"
    if pair.has_threshold:
        planned = pair.planned_counts()
        figures |= {title: f"{planned[name]:,}" for name, title in words.SET_TITLES.items()}
    if figures:
        own_pairs.facts(figures)
    if pair.has_threshold:
        ui.caption("These counts may change in the fit, which keeps near copies of an image together.")
    for fault in seen.faults:
        st.warning(words.markdown(fault), icon=":material/warning:")
    if remarks := list(dict.fromkeys([*draft.warnings, *pair.notes()])):
        st.html(tag("ul.own-notes", (tag("li", note) for note in remarks)))


def _tiles(draft: Draft, guesses: bool) -> list[Html]:
    pair, seen = draft.pair, draft.preview
    tiles, picture = [], "img.crisp" if max(pair.preprocessing.size) < 100 else "img"
    for image, name, guess, label in zip(
        pixels.shrink(seen.pixels, 128), seen.names, seen.predictions, seen.labels, strict=True
    ):
        said = pair.classes[guess] if guess >= 0 and guesses else ""
        mark = "" if label < 0 or not said else "✓ " if label == guess else "✗ "
        truth = f", but is {pair.classes[label]}" if mark == "✗ " else ""
        about = name + (f" is taken for {said}{truth}" if said else "")
        caption = tag("figcaption.wrong" if truth else "figcaption", mark + said)
        tiles.append(tag("figure", tag(picture, alt=about, src=pixels.png_url(image)), caption, title=about))
    return tiles
