"""One feature map of one image, from the picture to its tNCD."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import streamlit as st

from malcom.analysis.outlines import evenly
from malcom.pairs import Pair
from malcom.support.memo import Memo
from malcom.table import Layer
from malcom_dashboard import jobs, look, navigation, pixels, server, ui, url, words
from malcom_dashboard.pages.inspect import pickers
from malcom_dashboard.pages.inspect.chain import figures, story
from malcom_dashboard.pages.inspect.pickers import THUMBNAIL, Shown
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import inspection, patches
from malcom_dashboard.shared.inspection import ChannelStory, Inspection

T = TypeVar("T")

MENUS = {"channel": ("Layer and channel", "layers"), "reference": ("Reference", "compare")}
CHANNEL_PAGE = 128
REFERENCES = 24
ADOPTING = "Runs the network over the sets again. Other visitors keep their reference."


def draw(picked: Selection, shown: Shown, tools: ui.Place) -> None:
    """Draw the chain for the `shown` image, with the buttons of its menus in `tools`."""
    pair, subject = picked.pair, shown.subject
    with tools:
        menu = pickers.menu_buttons(shown, MENUS)
    st.html(Path(__file__).with_name("figures.css"))
    st.html(words.say(figures.INTRO))
    title = look.line(shown.detector).title
    ui.caption(f"This is MALCOM's view of one channel. For the verdict of {title}, see “Why this score”.")
    layers = inspection.all_layers(pair)
    layer = layers.get(url.get("layer"), pair.layers[0])
    inspect = partial(inspection.inspect_image, pair, subject.pixels, shown.row)
    image = _last(picked, "image", subject.params, inspect)
    if layer in pair.layers:
        maps, tncd = image.maps[layer.name], image.tncd(layer.name)
        ranks = inspection.usual_range(pair, layer.name).oddness(tncd)
    else:
        read = partial(inspection.maps_at, pair, subject.pixels, layer.name)
        maps = np.nan_to_num(_last(picked, "maps", (subject.params, layer), read), posinf=0, neginf=0)
        ranks = inspection.strengths(maps)
    channel = url.get_int("channel", 0, layer.channels - 1)
    if channel is None and layer in pair.layers:
        channel = inspection.telling_channel(pair, shown.row, layer.name)
    channel = int(ranks.argmax()) if channel is None else channel

    with st.container(key="chain-panel", gap="xsmall"):
        if menu == "channel":
            _pick_channel(picked, image, layer, channel, maps, ranks)
        elif menu == "reference":
            _pick_reference(picked)
    if layer in pair.layers:
        _tapped(picked, shown, image, layer.name, channel)
    else:
        st.html(figures.untapped(subject.pixels, layer.name, channel, maps[channel]))
    if layer not in pair.layers or url.toggle(f"What channel {channel} responds to", "patches"):
        with ui.errors_as_sentences():
            patches.show(picked, subject, layer.name, channel)
    with st.container(horizontal=True):
        navigation.link("debug", "The whole network", subject.params, icon=":material/grid_view:")
        classes = subject.params | {"view": "classes"}
        navigation.link("debug", "Why this class?", classes, icon=":material/help:")


def _previewed(pair: Pair) -> int | None:
    """The fitting image that the URL previews as the reference, unless it is unreadable or in use."""
    if not url.get("preview"):
        return None
    index = url.get_int("preview", 0, len(pair.images("train")) - 1)
    return index if index != pair.tables.reference_index and index in pair.features("train").indices else None


def _last(picked: Selection, role: str, identity: object, compute: Callable[[], T]) -> T:
    """The session keeps its last result in each `role`, so that picking a channel needs no forward pass."""
    last: Memo = st.session_state.setdefault(f"inspected-{role}", Memo(1))
    return last.get((picked.key, repr(identity)), compute)


def _tapped(picked: Selection, shown: Shown, image: Inspection, layer: str, channel: int) -> None:
    pair, preview = picked.pair, _previewed(picked.pair)
    scored = told = inspection.channel_story(pair, image, layer, channel)
    reference, banner = inspection.inspect_reference(pair), st.empty()
    if preview is not None:
        read = partial(pair.pixels, "train", [preview])
        reference = _last(picked, "preview", preview, lambda: inspection.inspect_image(pair, read()[0]))
        told = inspection.channel_story(pair, image, layer, channel, reference)
        with banner:
            _offer_adoption(preview, scored, told, channel=channel, **shown.subject.params)
    rows = story.view(told, (image.pixels, reference.pixels), layer, channel, is_preview=preview is not None)
    zoom, at = url.get_int("zoom", 0, rows["maxZoom"]), url.get_int("at", 0, len(told.order) - 1)
    rows |= {} if zoom is None or at is None else {"zoom": zoom, "at": at}
    story.COMPONENT("story", rows, zoom=lambda view: url.update(zoom=view[0], at=view[1]))
    if pixels.is_photograph(image.pixels):
        st.html(figures.photographs(told, image.pixels, reference.pixels))
    st.html(figures.arithmetic(told))
    if url.toggle("Is this tNCD unusual? Compare it with other images and channels", "usual"):
        _against_others(picked, shown.subject.set, image, layer, channel, scored)


def _offer_adoption(preview: int, scored: ChannelStory, told: ChannelStory, **view: object) -> None:
    """`view` is put in the URL on adopting, since what is shown by default depends on the reference."""
    read_only = server.settings.read_only
    with st.container(horizontal=True, vertical_alignment="center", key="preview"):
        st.markdown(
            f"Against fitting image #{preview} this tNCD would be **{told.tncd:.3f}**, "
            f"not {scored.tncd:.3f}. Verdicts and usual ranges change only if you adopt it.",
            width="stretch",
        )
        hint = jobs.READ_ONLY if read_only else ADOPTING
        adopt = partial(url.update, ref=preview, preview=None, **view)
        st.button("Adopt and refit", type="primary", disabled=read_only, help=hint, on_click=adopt)
        st.button("Cancel", on_click=lambda: url.update(preview=None))


def _against_others(
    picked: Selection, name: str, image: Inspection, layer: str, channel: int, scored: ChannelStory
) -> None:
    pair, ood = picked.pair, name if name in picked.ood_sets else picked.ood
    with st.container(key="charts", horizontal=True, gap="medium"):
        with st.container(gap="xxsmall"):
            st.subheader(f"Channel {channel} in other images")
            against = "" if _previewed(pair) is None else " against the reference in use"
            ui.chart(*figures.placement_chart(pair, scored, layer, channel, ood, against), key="placement")
            if (in_table := image.tncd(layer)[channel]) != scored.tncd:
                ui.caption(
                    f"The verdict used {in_table:.3f}: one value lies so near a threshold that it got the "
                    "other symbol when the image was run in a batch."
                )
        with st.container(gap="xxsmall"):
            st.subheader(f"Every channel of layer {words.markdown(layer)}")
            figure, sentence = figures.channels_chart(pair, image, layer, channel)
            sentence += " Click a dot to follow that channel."
            ui.chart(figure, sentence, key="all-channels", on_point=lambda dot: _follow(dot["customdata"]))


def _follow(channel: int) -> None:
    url.update(channel=channel)


def _pick_channel(
    picked: Selection, image: Inspection, layer: Layer, channel: int, maps: np.ndarray, ranks: np.ndarray
) -> None:
    pair, is_tapped = picked.pair, layer in picked.pair.layers
    labels = {
        name: f"{name} · {it.channels:,} maps of {it.height}×{it.width}"
        + " · not tapped" * (it not in pair.layers)
        for name, it in inspection.all_layers(pair).items()
    }
    with st.container(key="channel-selects", horizontal=True, gap="xsmall"):
        url.select("Layer", "layer", labels, clears=("channel", "zoom", "at"))
        first = "Most unusual first" if is_tapped else "Strongest first"
        order = url.select("Order", "sort", {"unusual": first, "number": "By number"})
    ordered = np.argsort(-ranks, kind="stable") if order == "unusual" else np.arange(layer.channels)
    pages = np.split(ordered, range(CHANNEL_PAGE, layer.channels, CHANNEL_PAGE))
    page, channels = next((number, each) for number, each in enumerate(pages, 1) if channel in each)
    measure, values = ("tNCD", image.tncd(layer.name)) if is_tapped else ("root mean square", ranks)
    pickers.menu_gallery(
        pixels.colour_maps(pixels.shrink(maps[channels], THUMBNAIL)),
        channels.tolist(),
        key="channels",
        label="Channels",
        selected=channel,
        titles=[f"Channel {each}: {measure} {values[each]:.3f}" for each in channels],
        captions=[str(each) for each in channels],
        marked=inspection.usual_range(pair, layer.name).excludes(values)[channels] if is_tapped else None,
        on_pick=_follow,
    )
    caption = "This image's feature maps." + " A red corner: an unusual tNCD." * is_tapped
    pickers.pager(caption, page, len(pages), lambda to: _follow(int(pages[to - 1][0])))


def _pick_reference(picked: Selection) -> None:
    in_use, preview = picked.pair.tables.reference_index, _previewed(picked.pair)
    spread = evenly(picked.pair.features("train").indices, REFERENCES).tolist()
    linked = [] if preview is None or preview in spread else [preview]
    indices = list(dict.fromkeys([in_use, *linked, *spread]))[:REFERENCES]
    pickers.menu_gallery(
        pickers.thumbnails(picked, "train", indices),
        indices,
        key="references",
        label="Reference images",
        selected=in_use if preview is None else preview,
        titles=[f"Fitting image #{index}" for index in indices],
        captions=["in use" if index == in_use else f"#{index}" for index in indices],
        on_pick=lambda index: url.update(preview=None if index == in_use else index),
    )
    ui.caption(
        words.say(
            "Every image is compared with one normal image, the reference. Click another to preview it."
        )
    )
