"""Layer health: idle and duplicate channels, how well they quantize, and which ones notice OOD images."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from malcom.support.progress import Progress
from malcom.support.text import csv_text
from malcom_dashboard import navigation, selection, ui, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.pages.debug import health
from malcom_dashboard.pages.debug import health_figures as charts
from malcom_dashboard.selection import Selection

PAGE = 10
EXAMPLES = 8
ORDERS = [sign + str(column.id) for column in charts.CHANNEL_COLUMNS for sign in ("", "-")]
DEFINITIONS = """
- **Dead**: zero on every fitting image.
- **Constant**: the same on all of them.
- **Nearly dead**: under a thousandth of the size of its layer's values.
- **Duplicate**: another channel of its layer again, but for scale and offset.
- **Wakes on OOD only**: dead or constant on all normal images, but not on this OOD set.
"""


def render() -> None:  # TEMPORARY
    """Draw the Layer health page."""
    ui.title("Layer health", "Which channels are idle or copies, and which ones notice the OOD images?")
    show(selection.current())


def show(picked: Selection) -> None:
    """Draw the health of `picked`'s layers and channels."""
    picked.prepare(picked.ood)
    pair, ood = picked.pair, picked.ood

    def work(report: Progress) -> tuple[pd.DataFrame, pd.DataFrame]:
        frame = health.channel_health(pair, ood, report)
        channels = charts.channel_frame(frame, health.survey(pair).symbol_shares)
        return channels, charts.layer_frame(channels, pair.layers, health.layer_aurocs(pair, ood, report))

    channels, layers = picked.computed(("health", ood), "Examining the layers", work)
    only = url.get_choice("only", [layer.name for layer in pair.layers], "")
    with st.container(gap="xxsmall"):
        order = url.get_choice("layer-sort", ORDERS, "place")
        ledger(
            charts.layers_table(layers, order),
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
    chosen = _channel_table(channels, listed)
    _maps(picked, chosen)


def _sorter(name: str, order: str, **also: None) -> Callable[[str], None]:
    """A first click puts the highest first, but names in their order; a second turns that round."""

    def sort(column: str) -> None:
        first, second = (column, f"-{column}") if column == "place" else (f"-{column}", column)
        url.update(**{name: second if order == first else first}, **also)

    return sort


def _filter(channels: pd.DataFrame, only: str) -> pd.DataFrame:
    counts = channels["finding"].value_counts()
    titles = {"all": f"All **{len(channels):,}**"} | {
        finding: f"{title} **{counts.get(finding, 0):,}**" for finding, title in charts.FINDING_TITLES.items()
    }
    finding = url.select(
        f"**Channels of {words.markdown(only) or 'all layers'}**",
        "finding",
        titles,
        kind="pills",
        clears=("page", "channel"),
        help=DEFINITIONS,
    )
    return channels if finding == "all" else channels[channels["finding"] == finding]


def _channel_table(channels: pd.DataFrame, listed: pd.DataFrame) -> Mapping[Any, Any]:
    """Draw a page of the listed channels, and return the chosen one's record."""
    order = url.get_choice("sort", ORDERS, "-auroc_gap")
    listed = charts.sorted_by(listed, order)
    pages = math.ceil(len(listed) / PAGE)
    page = url.get_int("page", 1, pages) or 1
    shown = listed[(page - 1) * PAGE : page * PAGE]
    asked = channels[
        (channels["layer"] == url.get("layer"))
        & (channels["channel"] == url.get_int("channel", 0, len(channels)))
    ]
    chosen = (asked if len(asked) else shown)[:1].to_dict("records")[0]

    def pick(place: str) -> None:
        url.update(layer=channels["layer"][int(place)], channel=channels["channel"][int(place)])

    with st.container(gap="xxsmall"):
        ledger(
            charts.channels_table(shown, order),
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
            build = partial(_as_csv, listed)
            ui.download("CSV", "layer-health.csv", build, type="tertiary", icon=":material/download:")
    return chosen


def _as_csv(channels: pd.DataFrame) -> str:
    shares = pd.DataFrame(channels["shares"].tolist(), channels.index).add_prefix("share_of_symbol_")
    flat = channels.drop(columns=["place", "findings", "shares", "commonest_share"]).join(shares)
    return csv_text(list(flat.columns), flat.itertuples(index=False))


def _maps(picked: Selection, record: Mapping[Any, Any]) -> None:
    layer, channel = record["layer"], record["channel"]
    sets = {"test": "Normal images", picked.ood: f"OOD: {picked.ood}"}
    found = picked.remember(
        ("examples", picked.ood, layer, channel),
        lambda: charts.example_tiles(
            [health.examples(picked.pair, name, layer, channel, EXAMPLES) for name in sets]
        ),
    )
    with st.container(border=True, gap="xsmall"):
        sentence = words.markdown(charts.finding_sentence(record))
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
            "The images that move it most, over their maps on one colour scale. Click one to inspect it."
        )
