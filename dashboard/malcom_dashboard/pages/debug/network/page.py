"""Whole network: every layer's output for one image, in running order."""

import math

import numpy as np
import streamlit as st

from malcom.support.storage import digest
from malcom_dashboard import navigation, ui, url, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.gallery import MAX_SPRITE_PIXELS, gallery
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.pages.debug import pickers
from malcom_dashboard.pages.debug.figures import coloured, headline, profile_figure
from malcom_dashboard.pages.debug.network.compute import STRONGEST, LayerGlance, Overview, overview
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared.patches import resized

MAP_SIDE = 56
OWN = "own"
NO_BREAK = "\N{NO-BREAK SPACE}"
FAULTS = {
    "NaN": "holds NaN",
    "infinity": "holds infinity",
    "no signal": "has no signal: all its maps are flat",
}


def show(picked: Selection) -> None:
    """Draw the overview of `picked`'s network, or of the visitor's second checkpoint."""
    answer = st.container()
    pair, subject, kept = picked.pair, pickers.pick_image(picked), pickers.second_checkpoint(picked)
    linked, second = url.get("weights") or OWN, None
    if linked != OWN and (second := pickers.linked_checkpoint(picked, linked)) is None:
        st.button("Show the pair's weights", on_click=url.update, kwargs={"weights": None})
        pickers.ask_for_checkpoint(picked, "weights")
        return
    if kept:
        weights = {OWN: "The pair's weights", linked if second else kept.id: words.markdown(kept.name)}
        url.select("Weights", "weights", weights, kind="radio", horizontal=True, label_visibility="collapsed")
    image = pair.preprocessing.normalize(subject.pixels[None])
    found = picked.remember(
        ("overview", second and second.key, digest(subject.pixels)),
        lambda: overview(second.network if second else pair.network, image),
    )
    layers, first = found.layers, found.first_fault
    names, is_marked = [each.layer.name for each in layers], np.array([bool(each.fault) for each in layers])
    answer.html(_headline(found, subject.name))

    ui.caption(
        f"Every layer in running order, with its {STRONGEST} strongest maps, its shape, and how many are "
        "flat (one value everywhere, which is usual for some). Red is NaN or infinity. "
        f"Click a layer to {'compare it' if second else 'open it in Inspect'}."
    )
    from_chart = st.session_state.pop("clicked layer", None)
    if url.toggle("Show the signal by layer as a chart", "signal"):
        sizes = np.array([np.inf if each.fault in ("NaN", "infinity") else each.size for each in layers])
        ui.chart(
            profile_figure(names, sizes, is_marked, "Signal"),
            "The root mean square of each layer's values shows where the signal grows or fades. Click a dot.",
            key="signal",
            on_point=lambda dot: st.session_state.update({"clicked layer": names[dot["customdata"]]}),
        )
    side = min(MAP_SIDE, math.isqrt(MAX_SPRITE_PIXELS // STRONGEST // len(layers)) - 2)
    clicked = gallery(
        _layer_tiles(layers, side),
        names,
        key="layers",
        label="Layers",
        selected=first.layer.name if first else None,
        titles=[f"{it.layer.name} ({it.kind}): signal {cells.number(it.size)}. {it.fault}" for it in layers],
        captions=[_layer_caption(each) for each in layers],
        marked=is_marked,
        size=170,
    )
    if clicked := clicked or from_chart:
        place = subject.params | {"layer": clicked, "channel": layers[names.index(clicked)].channels[0]}
        if second:
            navigation.go("debug", view="changes", checkpoint=second.id, **place)
        navigation.go("inspect", **place)


def _headline(found: Overview, image: str) -> Html:
    is_fault, detail = True, "The maps are sound, but the network's output holds NaN or infinity."
    if first := found.first_fault:
        where = "" if first.fault == "no signal" else f", in channel {first.channels[0]}"
        detail = f"The first layer at fault is {first.layer.name}. It {FAULTS[first.fault]}{where}."
    elif np.isfinite(found.output).all():
        is_fault = False
        detail = f"All {len(found.layers):,} layers carry a signal, and none holds NaN or infinity."
    answer = tag("b", "A fault" if is_fault else "No fault")
    return headline(answer, f" on {image}. {detail}", is_fault=is_fault)


def _layer_tiles(layers: list[LayerGlance], side: int) -> np.ndarray:
    """Return each of `layers` as its strongest maps in a row, (n, side, about 3 × side, 3)."""
    tiles = np.full((len(layers), side, STRONGEST * (side + 1) - 1, 3), 255, np.uint8)
    for tile, layer in zip(tiles, layers, strict=True):
        for place, picture in enumerate(coloured(layer.maps)):
            tile[:, place * (side + 1) :][:, :side] = resized(picture, side, side)
    return tiles


def _layer_caption(glance: LayerGlance) -> str:
    """Return two lines on a layer: its name, which may break after a dot, then its shape and health."""
    layer = glance.layer
    name = layer.name.replace(".", ".\N{ZERO WIDTH SPACE}")
    health = glance.fault or (f"{glance.flat:,} flat" if glance.flat else "sound")
    return f"{name}\n{layer.channels}×{layer.height}×{layer.width}{NO_BREAK}· {health.replace(' ', NO_BREAK)}"
