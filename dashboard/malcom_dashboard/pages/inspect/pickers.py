"""The three choices on Inspect: an image, a channel, and a reference to compare with."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import streamlit as st

from malcom.analysis import inspection
from malcom.analysis.inspection import Inspection
from malcom.analysis.outlines import evenly
from malcom.pairs import Pair
from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.table import Layer
from malcom_dashboard import look, pixels, ui, uploads, url, words
from malcom_dashboard.components.gallery import Id, gallery
from malcom_dashboard.dropped_images import Drop
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects, verdicts
from malcom_dashboard.shared.subjects import Subject
from malcom_dashboard.shared.verdicts import Verdict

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
CHANNEL_ORDERS = {"unusual": "Oddest first", "number": "By number"}
ZOOM = ("zoom", "at")


def asked_set(picked: Selection) -> str:
    """The set in the URL, if there is such a set, or else the sidebar's OOD set."""
    names = [*picked.ood_sets, *words.SET_TITLES, *([uploads.SET] if uploads.tray().drops else [])]
    return url.get_choice("set", names, picked.ood)


def is_upload(picked: Selection, name: str) -> bool:
    """Whether the set `name` means the visitor's pictures, and not a set of the `picked` pair."""
    return name == uploads.SET and name not in picked.pair.ood_sets


def shown_subject(picked: Selection, detector: str) -> Subject:
    """Return the image that Inspect shows for the URL when it leads with `detector`. Call `prepare` first."""
    if subject := subjects.asked_subject(picked):
        return subject
    if is_upload(picked, name := asked_set(picked)):
        return subjects.from_drop(picked, *next(iter(_uploads(picked, detector).values()))[:2])
    orders, default = _orders(picked.pair, name)
    rows = _rows_in_order(picked, name, url.get_choice("order", orders, default), detector)
    return subjects.from_set(picked, name, int(picked.pair.features(name).indices[rows[0]]))


def _orders(pair: Pair, name: str) -> tuple[dict[str, str], str]:
    """The orders that suit the pair, and the default for its set `name`."""
    is_sure = inspection.has_confidence(pair)
    suits = {"telling": is_sure and pair.has_threshold, "confident": is_sure}
    orders = {order: title for order, title in IMAGE_ORDERS.items() if suits.get(order, True)}
    return orders, ("telling" if suits["telling"] else "unusual") if name in pair.ood_sets else "stored"


def pick_image(picked: Selection, name: str, detector: str) -> Subject:
    """Draw the choice of an image from `picked`'s set `name`, marked by `detector`, and return the image."""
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
            orders, default = _orders(picked.pair, name)
            sure = "*Sure*: by the network's confidence. " * ("confident" in orders)
            by = f"{sure}*Odd* and *plain*: by the score of {words.markdown(look.line(detector).title)}."
            order = url.select(
                "Order", "order", orders, default, clears=("image", "page"), width=152, help=by
            )
    if is_upload(picked, name):
        return _pick_upload(picked, detector)
    return _pick_from_set(picked, name, order, detector)


def _uploads(picked: Selection, detector: str) -> dict[str, tuple[Drop, int, np.ndarray, float]]:
    """The drop, index, tile and score of each readable picture, by its id."""
    fitted = inspection.calibrated(picked.pair, detector)
    pictures = {
        drop.id(index): (drop, index, tile, score)
        for drop, each in picked.scored_uploads().items()
        if len(each.table)
        for index, tile, score in zip(
            each.table.indices.tolist(), each.tiles, fitted.score_table(each.table), strict=True
        )
    }
    if not pictures:
        raise MalcomError("None of your files could be read. Try an image says why.")
    return pictures


def _pick_upload(picked: Selection, detector: str) -> Subject:
    pictures = _uploads(picked, detector)
    ids = list(pictures)
    chosen = url.get_choice("image", ids, ids[0])
    shown, page, pages = _page_of(np.array(ids), ids.index(chosen))
    drops, indices, tiles, scores = zip(*(pictures[id_] for id_ in shown), strict=True)
    judged = verdicts.judge(picked.pair, detector, np.array(scores), verdicts.asked_rate(picked))
    names = [drop.images.name(index) for drop, index in zip(drops, indices, strict=True)]
    _image_gallery(np.stack(tiles), shown.tolist(), chosen, names, judged, (page, pages))
    return subjects.from_drop(picked, *pictures[chosen][:2])


def _page_of(items: np.ndarray, place: int) -> tuple[np.ndarray, int, int]:
    """The items on the URL's page, or else on that of `place`; its number; and the number of pages."""
    pages = math.ceil(len(items) / PAGE)
    page = url.get_int("page", 1, pages) or place // PAGE + 1
    return items[(page - 1) * PAGE : page * PAGE], page, pages


def _pick_from_set(picked: Selection, name: str, order: str, detector: str) -> Subject:
    pair = picked.pair
    picked.require([detector], name)
    table, images, rows = (
        pair.features(name),
        pair.images(name),
        _rows_in_order(picked, name, order, detector),
    )

    asked = np.flatnonzero(table.indices == url.get_int("image", 0, len(images) - 1))
    row = int(asked[0] if len(asked) else rows[0])
    shown, page, pages = _page_of(rows, int(np.flatnonzero(rows == row)[0]))
    indices = table.indices[shown]

    names = list(map(words.taken_for, indices, subjects.guesses(pair, table.take(shown))))
    judged = verdicts.judge(pair, detector, pair.scores(detector, name)[shown], verdicts.asked_rate(picked))
    index = int(table.indices[row])
    _image_gallery(_thumbnails(picked, name, indices), indices.tolist(), index, names, judged, (page, pages))
    return Subject(name, index, words.image_title(name, index), pair.pixels(name, [index])[0], row)


def _pager(what: str, caption: str, page: int, pages: int, turn: Callable[[int], None]) -> None:
    with st.container(horizontal=True, wrap=False, gap="xxsmall", key=f"pager-{what}"):
        st.caption(caption)
        ui.page_buttons(what, page, pages, turn, help=f"Page {page} of {pages:,}")


def _rows_in_order(picked: Selection, name: str, order: str, detector: str) -> np.ndarray:
    pair = picked.pair
    if order == "stored":
        return np.arange(len(pair.features(name)))
    if order == "telling":
        return picked.remember(
            ("clearest", name, detector), lambda: inspection.clearest_rows(pair, name, detector)
        )
    scores = pair.scores("baseline" if order == "confident" else detector, name)
    return np.argsort(-scores if order == "unusual" else scores, kind="stable")


def _thumbnails(picked: Selection, name: str, indices: np.ndarray) -> np.ndarray:
    key = ("thumbnails", name, indices.tobytes())
    return picked.remember(
        key, lambda: subjects.thumbnails(picked, name, indices.tolist(), THUMBNAIL * 3 // 2)
    )


def _image_gallery(
    images: np.ndarray,
    ids: Sequence[Id],
    selected: Id,
    names: Sequence[str],
    judged: Sequence[Verdict],
    paging: tuple[int, int],
) -> None:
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
        titles=[f"{name}. {verdict}" for name, verdict in zip(names, judged, strict=True)],
        marked=np.array([verdict.is_flagged for verdict in judged]),
    )
    caption = f"A red corner: {judged[0].title} flags the image." if judged[0].rate else "Click an image."
    _pager("images", words.markdown(caption), *paging, lambda to: url.update(page=to))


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
