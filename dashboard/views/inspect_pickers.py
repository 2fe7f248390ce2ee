"""The three choices on Inspect: an image, a channel, and a reference to compare with."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import streamlit as st

from dashboard import pixels, ui, uploads, url, words
from dashboard.components.gallery import Id, gallery
from dashboard.selection import Selection
from dashboard.views import subjects
from dashboard.views.subjects import Subject
from malcom.analysis import inspection
from malcom.analysis.inspection import Inspection
from malcom.analysis.outlines import evenly
from malcom.pairs import Pair
from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.table import Layer

PAGE = 48
CHANNEL_PAGE = 128
REFERENCES = 24
THUMBNAIL = 44
GALLERY_HEIGHT = 140
IMAGE_ORDERS = {
    "telling": "Sure, yet flagged",
    "confident": "Surest first",
    "unusual": "Oddest first",
    "usual": "Plainest first",
    "stored": "As stored",
}
HEADLESS_ORDERS = {name: IMAGE_ORDERS[name] for name in ("unusual", "usual", "stored")}
CHANNEL_ORDERS = {"unusual": "Oddest first", "number": "By number"}
FLAGGED = "A red corner: MALCOM flags the image."
ZOOM = ("zoom", "at")


def asked_set(picked: Selection) -> str:
    """The set in the URL, if there is such a set, or else the sidebar's OOD set."""
    names = [*picked.ood_sets, *words.SET_TITLES, *([uploads.SET] if uploads.tray().drops else [])]
    return url.get_choice("set", names, picked.ood)


def is_upload(picked: Selection, name: str) -> bool:
    """Whether the set `name` means the visitor's pictures, and not a set of the `picked` pair."""
    return name == uploads.SET and name not in picked.pair.ood_sets


def pick_image(picked: Selection, name: str) -> Subject:
    """Draw the choice of an image from `picked`'s set `name`, and return the chosen image."""
    sets = {
        picked.ood: f"OOD: {picked.ood}",
        "test": "Normal: test images",
        "train": "Normal: fitting images",
    }
    if uploads.tray().drops:
        sets.setdefault(uploads.SET, "Your pictures")
    sets.setdefault(name, "Normal: calibration images" if name == "calibration" else f"OOD: {name}")
    with st.container(horizontal=True, wrap=False, gap="xsmall", vertical_alignment="bottom"):
        url.select("**1** Image", "set", sets, name, clears=("image", "page"))
        if not is_upload(picked, name):
            orders = HEADLESS_ORDERS if picked.pair.headless else IMAGE_ORDERS
            sure = "" if picked.pair.headless else "*Sure*: by the network's confidence. "
            order = url.select(
                "Order",
                "order",
                orders,
                next(iter(orders)) if name in picked.pair.ood_sets else "stored",
                clears=("image", "page"),
                width=152,
                help=f"{sure}*Flagged*, *odd* and *plain*: by MALCOM's score.",
            )
    return _pick_upload(picked) if is_upload(picked, name) else _pick_from_set(picked, name, order)


def _pick_upload(picked: Selection) -> Subject:
    scored = picked.scored_uploads()
    detector, rate = inspection.calibrated(picked.pair, "malcom"), picked.rate
    pictures = {
        drop.id(index): (drop, index, tile, p)
        for drop, each in scored.items()
        if len(each.table)
        for index, tile, p in zip(
            each.table.indices.tolist(), each.tiles, detector.p_value_table(each.table), strict=True
        )
    }
    if not pictures:
        raise MalcomError("None of your files could be read. Try an image says why.")
    ids = list(pictures)
    chosen = url.get_choice("image", ids, ids[0])
    shown, page, pages = _page_of(np.array(ids), ids.index(chosen))
    drops, indices, tiles, p_values = zip(*(pictures[id_] for id_ in shown), strict=True)
    titles = [
        f"{drop.images.name(index)}. {words.verdict(p, rate)}"
        for drop, index, p in zip(drops, indices, p_values, strict=True)
    ]
    _image_gallery(np.stack(tiles), shown.tolist(), chosen, titles=titles, marked=np.array(p_values) <= rate)
    _pager("images", FLAGGED, page, pages, lambda to: url.update(page=to))
    return subjects.from_drop(picked, *pictures[chosen][:2])


def _page_of(items: np.ndarray, place: int) -> tuple[np.ndarray, int, int]:
    """The items on the URL's page, or else on that of `place`; its number; and the number of pages."""
    pages = math.ceil(len(items) / PAGE)
    page = url.get_int("page", 1, pages) or place // PAGE + 1
    return items[(page - 1) * PAGE : page * PAGE], page, pages


def _pick_from_set(picked: Selection, name: str, order: str) -> Subject:
    pair = picked.pair
    table, images = pair.features(name), pair.images(name)
    p_values = picked.remember(("p-values", "malcom", name), lambda: pair.p_values("malcom", name))
    rows = picked.remember(("image order", name, order), lambda: _rows_in_order(pair, name, order))
    rate = picked.rate

    asked = np.flatnonzero(table.indices == url.get_int("image", 0, len(images) - 1))
    row = int(asked[0] if len(asked) else rows[0])
    shown, page, pages = _page_of(rows, int(np.flatnonzero(rows == row)[0]))
    indices = table.indices[shown]

    predictions = words.class_names(pair.classes, table.take(shown).predictions)
    titles = [
        f"{words.taken_for(index, prediction)}. {words.verdict(p, rate)}"
        for index, prediction, p in zip(indices, predictions, p_values[shown], strict=True)
    ]
    index = int(table.indices[row])
    thumbnails = _thumbnails(picked, name, indices)
    _image_gallery(thumbnails, indices.tolist(), index, titles=titles, marked=p_values[shown] <= rate)
    _pager("images", FLAGGED, page, pages, lambda to: url.update(page=to))
    return Subject(name, index, words.image_title(name, index), pair.pixels(name, [index])[0], row)


def _pager(what: str, caption: str, page: int, pages: int, turn: Callable[[int], None]) -> None:
    with st.container(horizontal=True, wrap=False, gap="xxsmall", key=f"pager-{what}"):
        st.caption(caption)
        ui.page_buttons(what, page, pages, turn, help=f"Page {page} of {pages:,}")


def _rows_in_order(pair: Pair, name: str, order: str) -> np.ndarray:
    if order == "stored":
        return np.arange(len(pair.features(name)))
    if order == "telling":
        return inspection.clearest_rows(pair, name)
    scores = pair.scores("baseline" if order == "confident" else "malcom", name)
    return np.argsort(-scores if order == "unusual" else scores, kind="stable")


def _thumbnails(picked: Selection, name: str, indices: np.ndarray) -> np.ndarray:
    key = ("thumbnails", name, indices.tobytes())
    return picked.remember(
        key, lambda: subjects.thumbnails(picked, name, indices.tolist(), THUMBNAIL * 3 // 2)
    )


def _image_gallery(images: np.ndarray, ids: Sequence[Id], selected: Id, **more: Any) -> None:
    if url.get("image") not in ("", str(selected)):
        notes.warn("The image in this link cannot be read, so you see another.")
    gallery(
        images,
        ids,
        key="images",
        label="Images",
        selected=selected,
        size=THUMBNAIL,
        max_height=GALLERY_HEIGHT,
        on_pick=lambda id_: url.update(image=id_),
        **more,
    )


def pick_channel(
    picked: Selection, image: Inspection, untapped: Callable[[str], np.ndarray]
) -> tuple[Layer, int]:
    """Draw the gallery of `image`'s maps, and return the chosen layer and channel.

    `untapped` gives the maps (C, H, W) of a layer that is not tapped.
    """
    pair = picked.pair
    layers = {
        layer.name: layer for layer in (*pair.layers, *(tap.layer for tap in pair.network.all_taps.values()))
    }
    labels = {
        name: f"{name} · {it.channels:,} maps of {it.height}×{it.width}"
        + ("" if it in pair.layers else " · not tapped")
        for name, it in layers.items()
    }
    with st.container(horizontal=True, wrap=False, gap="xsmall", vertical_alignment="bottom"):
        layer = layers[url.select("**2** Layer and channel", "layer", labels, clears=("channel", *ZOOM))]
        orders = CHANNEL_ORDERS | ({} if layer in pair.layers else {"unusual": "Strongest first"})
        order = url.select("Order", "sort", orders, width=152)

    if layer in pair.layers:
        maps, usual = image.maps[layer.name], inspection.usual_range(pair, layer.name)
        values = image.row.values("tncd", image.row.columns(layer.name))[0]
        measure, rank, marked = "tNCD", usual.oddness(values), usual.excludes(values)
        caption = "Its feature maps. A red corner: an unusual tNCD."
    else:
        maps = untapped(layer.name)
        values = np.sqrt(np.square(maps, dtype=np.float64).mean(axis=(1, 2)))
        measure, rank, marked = "root mean square", values, np.zeros(layer.channels, bool)
        caption = "Its feature maps."
    oddest = np.argsort(-rank, kind="stable")
    channel = url.get_int("channel", 0, layer.channels - 1)
    channel = int(oddest[0]) if channel is None else channel
    ordered = oddest if order == "unusual" else np.arange(layer.channels)
    pages = np.split(ordered, range(CHANNEL_PAGE, layer.channels, CHANNEL_PAGE))
    page, channels = next((number, each) for number, each in enumerate(pages, 1) if channel in each)
    gallery(
        pixels.colour_maps(pixels.shrink(maps[channels], THUMBNAIL)),
        channels.tolist(),
        key="channels",
        label="Channels",
        selected=channel,
        titles=[f"Channel {each}: {measure} {values[each]:.3f}" for each in channels],
        captions=[str(each) for each in channels],
        marked=marked[channels],
        size=THUMBNAIL,
        max_height=GALLERY_HEIGHT,
        on_pick=lambda each: url.update(channel=each),
    )
    if len(pages) == 1:
        st.caption(caption)
    else:
        _pager("channels", caption, page, len(pages), lambda to: url.update(channel=int(pages[to - 1][0])))
    return layer, channel


def pick_reference(picked: Selection) -> int | None:
    """A fitting image to preview as the reference, or None for the one in use."""
    pair = picked.pair
    in_use, readable = pair.reference_index, pair.features("train").indices
    preview = url.get_int("preview", 0, len(pair.images("train")) - 1)
    if preview == in_use or preview not in readable:
        preview = None
    spread = evenly(readable, REFERENCES).tolist()
    linked = [] if preview is None or preview in spread else [preview]
    indices = list(dict.fromkeys([in_use, *linked, *spread]))[:REFERENCES]
    st.html('<p class="step"><b>3</b> Reference</p>')
    gallery(
        _thumbnails(picked, "train", np.array(indices)),
        indices,
        key="references",
        label="Reference images",
        selected=in_use if preview is None else preview,
        titles=[f"Fitting image #{index}" for index in indices],
        captions=["in use" if index == in_use else f"#{index}" for index in indices],
        size=THUMBNAIL,
        max_height=GALLERY_HEIGHT + 42,
        on_pick=lambda index: url.update(preview=None if index == in_use else index),
    )
    st.caption("Click to preview another.")
    return preview
