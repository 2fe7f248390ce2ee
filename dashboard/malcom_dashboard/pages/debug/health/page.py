"""Layer health: dead and duplicate channels, how well they quantize, and which ones notice OOD images."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from malcom.support.progress import Progress
from malcom.support.tables import as_csv
from malcom_dashboard import navigation, ui, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.pages.debug.figures import headline
from malcom_dashboard.pages.debug.health import compute, figures
from malcom_dashboard.pages.debug.health.figures import ORDERS
from malcom_dashboard.selection import Selection

PAGE = 10
DEFINITIONS = """
- **Dead**: zero on every fitting image.
- **Constant**: the same on all of them.
- **Nearly dead**: under a thousandth of the size of its layer's values.
- **Duplicate**: equal to another channel of its layer, up to scale and offset.
- **Active on OOD only**: dead or constant on all normal images, but not on this OOD set.
"""


def show(picked: Selection) -> None:
    """Draw the health of `picked`'s layers and channels."""
    picked.prepare(picked.ood)
    pair, ood = picked.pair, picked.ood

    def work(report: Progress) -> tuple[pd.DataFrame, pd.DataFrame]:
        channels = compute.channel_health(pair, ood, report)
        return channels, compute.layer_health(pair, ood, channels, report)

    channels, layers = picked.computed(("health", ood), "Examining the layers", work)
    st.html(headline(figures.summary(channels), is_fault=bool(layers["findings"].any())))
    only = url.get_choice("only", [layer.name for layer in pair.layers], "")
    with st.container(gap="xxsmall"):
        order = url.get_choice("layer-sort", ORDERS, "place")
        ledger(
            figures.layers_table(layers, order),
            key="layers",
            selected=only,
            on_pick=lambda name: url.update(only=None if name == only else name, page=None, channel=None),
            on_sort=_sorter("layer-sort", order),
        )
        ui.caption(
            "Symbols run from dark (lowest) to yellow; the error is the share of a map's variance "
            f"that they lose. AUROC, in percent, is how well a layer or channel alone tells “{ood}” "
            "from the test images; its bar starts at 50, a coin toss. "
            "Click a layer to list its channels."
        )
    listed = _filter(channels if not only else channels[channels["layer"] == only], only)
    if listed.empty:
        st.success("There is no such channel.", icon=":material/check_circle:")
        return
    _maps(picked, _channel_table(channels, listed))


def _sorter(name: str, order: str, **also: None) -> Callable[[str], None]:
    """A first click sorts numbers from the highest, and names in their order. A second reverses it."""

    def sort(column: str) -> None:
        first, second = (column, f"-{column}") if column == "place" else (f"-{column}", column)
        url.update(**{name: second if order == first else first}, **also)

    return sort


def _filter(channels: pd.DataFrame, only: str) -> pd.DataFrame:
    counts = channels["finding"].value_counts()
    titles = {"all": f"All **{len(channels):,}**"} | {
        finding: f"{words.say(title)} **{counts.get(finding, 0):,}**"
        for finding, title in figures.FINDING_TITLES.items()
    }
    finding = url.select(
        f"**Channels of {words.markdown(only) or 'all layers'}**",
        "finding",
        titles,
        kind="pills",
        clears=("page", "channel"),
        help=words.say(DEFINITIONS),
    )
    return channels if finding == "all" else channels[channels["finding"] == finding]


def _channel_table(channels: pd.DataFrame, listed: pd.DataFrame) -> Mapping[Any, Any]:
    """Draw a page of the listed channels, and return the chosen one's record."""
    order = url.get_choice("sort", ORDERS, "-auroc_gap")
    listed = figures.sorted_by(listed, order)
    pages = math.ceil(len(listed) / PAGE)
    page = url.get_int("page", 1, pages) or 1
    shown = listed[(page - 1) * PAGE : page * PAGE]
    asked = channels[
        (channels["layer"] == url.get("layer"))
        & (channels["channel"] == url.get_int("channel", 0, len(channels)))
    ]
    chosen = (asked if len(asked) else shown)[:1].reset_index(names="place").to_dict("records")[0]

    def pick(place: str) -> None:
        url.update(layer=channels["layer"][int(place)], channel=channels["channel"][int(place)])

    with st.container(gap="xxsmall"):
        ledger(
            figures.channels_table(shown, order),
            key="channels",
            selected=str(chosen["place"]),
            on_pick=pick,
            on_sort=_sorter("sort", order, page=None),
        )
        with st.container(horizontal=True, vertical_alignment="center", gap="small"):
            ui.caption(
                f"Page {page:,} of {pages:,}. Click a heading to sort, and a row to see its maps below."
            )
            ui.page_buttons("", page, pages, lambda to: url.update(page=to))
            build = partial(as_csv, listed)
            ui.download("CSV", "layer-health.csv", build, type="tertiary", icon=":material/download:")
    return chosen


def _maps(picked: Selection, record: Mapping[Any, Any]) -> None:
    layer, channel = record["layer"], record["channel"]
    sets = {"test": words.say("Normal images"), picked.ood: words.ood_set(picked.ood)}

    def draw() -> list[tuple[list[int], np.ndarray]]:
        examples = [compute.examples(picked.pair, name, layer, channel) for name in sets]
        low, high = min(maps.min() for *_, maps in examples), max(maps.max() for *_, maps in examples)
        return [(ids, figures.example_tiles(images, maps, low, high)) for ids, images, maps in examples]

    found = picked.remember(("examples", picked.ood, layer, channel), draw)
    with st.container(border=True, gap="xsmall"):
        sentence = words.markdown(figures.finding_sentence(record))
        st.markdown(f"**{words.markdown(layer)}, channel {channel}.** {sentence}")
        for column, (name, title), (indices, tiles) in zip(st.columns(2), sets.items(), found, strict=True):
            with column.container(gap="xxsmall"):
                ui.caption(title)
                key = "maps-normal" if name == "test" else "maps-ood"
                titles = [f"Open #{index} in Inspect" for index in indices]
                clicked = gallery(tiles, indices, key=key, label=title, titles=titles, size=56)
                if clicked is not None:
                    navigation.go("inspect", set=name, image=clicked, layer=layer, channel=channel)
        ui.caption(
            "The images that are most unusual in this channel, over their maps. Click one to inspect it."
        )
