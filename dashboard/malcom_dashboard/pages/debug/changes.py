"""What changed: where a second checkpoint differs from the pair's, and which images get another answer."""

from functools import partial

import numpy as np
import streamlit as st

from malcom.analysis import checkpoint_diff as analysis
from malcom.analysis.checkpoint_diff import Changes
from malcom.features.differences import OUTPUT
from malcom.pairs import judging
from malcom_dashboard import look, navigation, ui, url, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.pages.debug import figures, pickers
from malcom_dashboard.pages.debug.pickers import Checkpoint
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects, verdicts
from malcom_dashboard.shared.inspection import maps_at
from malcom_dashboard.shared.subjects import Subject

CHANNELS = 8
TENSORS = 4
FLIP_IMAGES = 1000
SHOWN_FLIPS = 24


def show(picked: Selection) -> None:
    """Compare `picked`'s network with the visitor's second checkpoint, or ask for one."""
    linked = url.get("checkpoint") or ("" if url.get("weights") == "own" else url.get("weights"))
    if (second := pickers.linked_checkpoint(picked, linked)) is None:
        pickers.ask_for_checkpoint(picked, "checkpoint")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"The pair's weights against **{words.markdown(second.name)}**", width="content")
        st.button(
            "Choose another", type="tertiary", icon=":material/close:", on_click=pickers.forget_checkpoint
        )
    work = partial(analysis.changes, picked.pair, second.network)
    changes = picked.computed(("changes", second.key), "Comparing the checkpoints", work)
    st.html(figures.headline(changes.summary(), is_fault=bool(changes.first_layer)))
    if tensors := changes.tensors:
        more = f" and {len(tensors) - TENSORS:,} more" if len(tensors) > TENSORS else ""
        ui.caption(f"Tensors that differ: {', '.join(tensors[:TENSORS])}{more}.")
    if changes.first_layer:
        subject = _layers(picked, second, changes)
        if changes.first_broken_layer:
            st.info("No detector gives a verdict on NaN or infinity, so no images are compared.")
        else:
            _flips(picked, second, subject)


def _layers(picked: Selection, second: Checkpoint, changes: Changes) -> Subject:
    layers = changes.layers
    names, sizes = layers.index.tolist(), layers["change"].to_numpy()
    layer = url.get_choice("layer", names, str(changes.first_layer))

    is_marked = np.isinf(sizes) | (layers.index == changes.first_layer)
    ui.chart(
        figures.profile_figure(names, sizes, is_marked, "Change", layer),
        f"The largest change among each layer's channels, ‖a − b‖ / max(‖a‖, ‖b‖), on {changes.images} test "
        "images. Grey layers are equal. Click a dot for its channels.",
        key="change-by-layer",
        on_point=lambda dot: url.update(layer=names[dot["customdata"]], channel=None),
    )

    subject = pickers.pick_image(picked)
    left, right = pickers.side_by_side()
    with left:
        titles = {
            name: f"{name} · {it['changed']:,} of {it['channels']:,} changed"
            for name, it in layers.to_dict("index").items()
        }
        url.select("Layer", "layer", titles, layer, clears=("channel",), label_visibility="collapsed")
        channel = url.get_int("channel", 0, layers["channels"][layer] - 1)
        channel = int(layers["channel"][layer]) if channel is None else channel
        table = figures.changes_table(changes.changed_in(layer)[:CHANNELS])
        ledger(
            table, key="changed-channels", selected=str(channel), on_pick=lambda id_: url.update(channel=id_)
        )
    with right:
        if layer == OUTPUT:
            ui.caption("The output has no maps. Its channels are the classes, or the embedding's values.")
        else:
            _maps(picked, second, subject, layer, channel)
    return subject


def _maps(picked: Selection, second: Checkpoint, subject: Subject, layer: str, channel: int) -> None:
    pair = picked.pair
    both = np.stack(
        [maps_at(pair, subject.pixels, layer, each)[channel] for each in (pair.network, second.network)]
    )
    finite = both[np.isfinite(both)] if np.isfinite(both).any() else np.zeros(1)
    first, other = figures.coloured(both, finite.min(), finite.max())
    with np.errstate(invalid="ignore"):
        apart = np.abs(both[0] - both[1])
    most = apart[np.isfinite(apart)].max(initial=0)
    pictures = {
        subject.name: subject.pixels,
        "The pair's weights": first,
        "The second checkpoint": other,
        "Their difference": figures.coloured(apart, 0, most),
    }
    st.html(figures.pictures(pictures))
    ui.caption(
        f"Channel {channel} of {layer}. The two maps share a colour scale, from {cells.number(finite.min())} "
        f"to {cells.number(finite.max())}; that of their difference ends at {cells.number(most)}."
        + (" Red is NaN or infinity." if not np.isfinite(both).all() else "")
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        place = subject.params | {"layer": layer, "channel": channel, "patches": 1}
        navigation.link("inspect", "What this channel sees", place, icon=":material/frame_inspect:")
        whole = partial(url.update, view=None, weights=second.id, layer=None, channel=None)
        st.button("The whole second network", type="tertiary", icon=":material/grid_view:", on_click=whole)


def _flips(picked: Selection, second: Checkpoint, subject: Subject) -> None:
    pair, name = picked.pair, subject.set if isinstance(subject.id, int) else "test"
    st.subheader(f"{words.markdown(words.SET_TITLES.get(name, name))} that flip")
    picked.prepare(name)
    picked.check_threshold()
    rate, detector = verdicts.asked_rate(picked), look.line(pair.default_detector).title
    work = partial(analysis.answers, pair, second.network, name, FLIP_IMAGES, rate=rate)
    answers = picked.computed(("answers", second.key, name, rate), "Looking for flips", work)
    judge = f"{detector} {words.at_rate(rate)}" if rate else detector
    st.markdown(words.markdown(analysis.flips_summary(answers, judge)))
    kinds = {"prediction": ("Another prediction", pair.classes)} if judging.predictions_matter(pair) else {}
    kinds |= (
        {"ood": (f"Another verdict from {detector}", (words.say("normal"), words.say("OOD")))} if rate else {}
    )
    for column, (kind, (title, names)) in zip(st.columns(2, gap="medium"), kinds.items(), strict=False):
        rows = analysis.flipped(answers, kind)[:SHOWN_FLIPS]
        if indices := rows["index"].tolist():
            steps = [
                f"{names[int(a)]}\n→ {names[int(b)]}"
                for a, b in zip(rows[kind], rows[f"other_{kind}"], strict=True)
            ]
            with column, st.container(gap="xxsmall"):
                ui.caption(f"{title}. Click an image to see its maps above.")
                gallery(
                    picked.remember(
                        ("flips", name, *indices), partial(subjects.thumbnails, picked, name, indices)
                    ),
                    indices,
                    key=f"flips-{kind}",
                    label=title,
                    captions=steps,
                    titles=[f"#{index}: {step}" for index, step in zip(indices, steps, strict=True)],
                    size=76,
                    on_pick=lambda index: url.update(set=name, image=index),
                )
