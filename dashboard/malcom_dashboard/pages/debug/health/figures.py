"""The tables of Layer health."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import KIND_COLOURS, Cell, Column, Row, Table
from malcom_dashboard.pages.debug.health.compute import FINDINGS, KINDS, SHARE
from malcom_dashboard.shared.patches import resized

TILE_SIDE = 56
FINDING_TITLES = dict(
    zip(FINDINGS, ["Dead", "Constant", "Nearly dead", "Duplicate", "Active on OOD only"], strict=True)
)
FINDING_COLOURS = {"duplicate": look.ACCENT, "wakes": look.OOD_COLOUR}

_MEASURES = [
    Column("Symbol shares", "16%", "commonest_share", hint="Sorts by the share of the commonest symbol"),
    Column("Quantization error", "14%", "quantization_error", right=True, hint="The share of variance lost"),
    Column("GAP AUROC", None, "auroc_gap"),
    Column("tNCD AUROC", None, "auroc_tncd"),
]
LAYER_COLUMNS = [
    Column("Layer", "17%", "place"),
    Column("Channels", "9.6rem", "findings", hint="Sorts by the number of channels with a finding"),
    *_MEASURES,
]
CHANNEL_COLUMNS = [Column("Channel", "17%", "place"), Column("Finding", "9.6rem", "findings"), *_MEASURES]
ORDERS = [sign + str(column.id) for column in CHANNEL_COLUMNS for sign in ("", "-")]


def sorted_by(frame: pd.DataFrame, order: str) -> pd.DataFrame:
    """Return `frame` sorted by the column `order`. A leading minus puts the highest first."""
    keys = frame.assign(place=frame.index, commonest_share=frame.filter(like=SHARE).max(axis=1))
    if "finding" in frame:
        keys["findings"] = frame["finding"].map(["", *FINDINGS].index)
    order, ascending = order.lstrip("-"), not order.startswith("-")
    return frame.loc[keys[order].sort_values(ascending=ascending, kind="stable").index]


def summary(channels: pd.DataFrame) -> str:
    """Return how many of the `channels` have each finding, as a sentence."""
    counts = channels["finding"].value_counts()
    found = [
        f"{counts[key]:,} {it[0].lower()}{words.say(it[1:])}"
        for key, it in FINDING_TITLES.items()
        if key in counts
    ]
    if not found:
        return f"None of the {len(channels):,} tapped channels is dead, constant or a duplicate."
    return f"Among the {len(channels):,} tapped channels: {', '.join(found)}."


def layers_table(frame: pd.DataFrame, order: str) -> Table:
    """Return the table of the layers in `frame`, sorted by `order`."""
    rows = []
    for layer in sorted_by(frame, order).to_dict("records"):
        count, shape = layer["findings"], layer["shape"]
        faulty = cells.badge(f"{count:,} of {shape.channels:,} faulty", look.OOD_COLOUR)
        found = faulty if count else cells.text(f"{shape.channels:,}, all sound")
        name = cells.text(f"{shape.name} ({shape.height}×{shape.width})")
        rows.append(Row([name, found, *_measures(layer)], layer["layer"], "List this layer's channels"))
    return Table("Layers", _marked(LAYER_COLUMNS, order), rows)


def channels_table(page: pd.DataFrame, order: str) -> Table:
    """Return the table of the channels in `page`, with the sort `order` marked.

    A row's id is its channel's column in the feature table.
    """
    rows = []
    for place, channel in page.to_dict("index").items():
        finding = channel["finding"]
        title = f"Copy of {channel['original']}" if finding == "duplicate" else FINDING_TITLES.get(finding)
        found = cells.badge(title, FINDING_COLOURS.get(finding, look.NEUTRAL)) if title else cells.text("–")
        name = cells.text(f"{channel['layer']} · {channel['channel']}")
        rows.append(Row([name, found, *_measures(channel)], str(place), "Show its maps"))
    return Table("Channels", _marked(CHANNEL_COLUMNS, order), rows)


def finding_sentence(channel: Mapping[Any, Any]) -> str:
    """Return a sentence that explains the finding in one `channel`'s row."""
    images, normal = words.count(channel["woken_ood"], words.say("OOD image")), channel["woken_normal"]
    if normal:
        images += words.say(f" and {words.count(normal, 'held-out normal image')}")
        return f"It never varies on the fitting images, but does on {images}."
    return {
        "wakes": words.say(f"It never varies on normal images, but does on {images}."),
        "dead": "It is zero on every fitting image.",
        "constant": "It is the same on every fitting image.",
        "faint": "Its values are under a thousandth of its layer's.",
        "duplicate": f"It repeats channel {channel['original']}, but for scale and offset.",
    }.get(channel["finding"], "No fault was found in it.")


def _measures(record: Mapping[Any, Any]) -> list[Cell]:
    error = cells.text(f"{record['quantization_error']:.1%}")
    shares = cells.symbol_stack([share for key, share in record.items() if key.startswith(SHARE)])
    return [shares, error, *(_auroc(record[f"auroc_{k}"], k) for k in KINDS)]


def _auroc(value: float, kind: str) -> Cell:
    if math.isnan(value):
        return cells.text("never varies")
    return cells.bar(0.5, value, KIND_COLOURS[kind], f"{100 * value:.1f}")


def _marked(columns: Sequence[Column], order: str) -> list[Column]:
    direction = "descending" if order.startswith("-") else "ascending"
    return [
        column._replace(order=direction if column.id == order.lstrip("-") else None) for column in columns
    ]


def example_tiles(images: np.ndarray, maps: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return (n, 2·side, side, 3): each of `images` over its one of `maps`, coloured from `low` to `high`."""
    halves = zip(images, pixels.colour_maps(maps, low, high), strict=True)
    return np.stack([np.vstack([resized(half, TILE_SIDE, TILE_SIDE) for half in both]) for both in halves])
