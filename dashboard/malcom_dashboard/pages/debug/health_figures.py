"""The tables of Layer health."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from malcom.table import Layer
from malcom_dashboard import look, pixels, words
from malcom_dashboard.pages.debug.health import KINDS, Examples
from malcom_dashboard.shared import cells
from malcom_dashboard.shared.cells import KIND_COLOURS, Cell, Column, Row, Table

TILE_SIDE = 56
FINDING_TITLES = {
    "dead": "Dead",
    "constant": "Constant",
    "faint": "Nearly dead",
    "duplicate": "Duplicate",
    "wakes": "Wakes on OOD only",
}
FINDING_COLOURS = dict.fromkeys(FINDING_TITLES, look.NEUTRAL) | {
    "duplicate": look.ACCENT,
    "wakes": look.OOD_COLOUR,
}

_MEASURES = [
    Column("Symbol shares", "16%", "commonest_share", hint="Sorts by the share of the commonest symbol"),
    Column("Quantization error", "14%", "quantization_error", right=True, hint="The share of variance lost"),
    Column("GAP AUROC", None, "auroc_gap"),
    Column("tNCD AUROC", None, "auroc_tncd"),
]
_BY_FINDINGS = "Sorts by the number of channels with a finding"
LAYER_COLUMNS = [
    Column("Layer", "17%", "place"),
    Column("Channels", "9.6rem", "findings", hint=_BY_FINDINGS),
    *_MEASURES,
]
CHANNEL_COLUMNS = [Column("Channel", "17%", "place"), Column("Finding", "9.6rem", "findings"), *_MEASURES]


def sorted_by(frame: pd.DataFrame, order: str) -> pd.DataFrame:
    """Return `frame` sorted by the column `order`. A leading minus puts the highest first."""
    return frame.sort_values(order.lstrip("-"), ascending=not order.startswith("-"), kind="stable")


def channel_frame(health: pd.DataFrame, shares: np.ndarray) -> pd.DataFrame:
    """Return the rows of `health` with the symbol `shares` (D, levels) and the columns to sort by."""
    weights = {finding: 1 + place for place, finding in enumerate(FINDING_TITLES)} | {"": 0}
    return health.assign(
        place=np.arange(len(health)),
        findings=health["finding"].map(weights),
        shares=list(shares),
        commonest_share=shares.max(axis=1),
    )


def layer_frame(
    channels: pd.DataFrame, layers: Sequence[Layer], aurocs: Mapping[tuple[str, str], float]
) -> pd.DataFrame:
    """Return a row for each of `layers`, which sums up its `channels` and adds its `aurocs`."""
    rows = []
    for place, layer in enumerate(layers):
        own = channels[channels["layer"] == layer.name]
        shares = np.mean(own["shares"].tolist(), axis=0)
        varying = own["quantization_error"][~own["finding"].isin(["dead", "constant", "wakes"])]
        rows.append(
            {
                "place": place,
                "layer": layer.name,
                "side": f"{layer.height}×{layer.width}",
                "channels": layer.channels,
                "findings": int((own["finding"] != "").sum()),
                "shares": shares,
                "commonest_share": shares.max(),
                "quantization_error": varying.mean() if len(varying) else 0.0,
            }
            | {f"auroc_{kind}": aurocs[layer.name, kind] for kind in KINDS}
        )
    return pd.DataFrame(rows)


def layers_table(frame: pd.DataFrame, order: str) -> Table:
    """Return the table of the layers in `frame`, sorted by `order`."""
    rows = []
    for layer in sorted_by(frame, order).to_dict("records"):
        count, width = layer["findings"], f"{layer['channels']:,}"
        found = (
            cells.badge(f"{count:,} of {width} amiss", look.OOD_COLOUR)
            if count
            else cells.text(f"{width}, all sound")
        )
        name = cells.text(f"{layer['layer']} ({layer['side']})")
        rows.append(Row([name, found, *_measures(layer)], layer["layer"], "List this layer's channels"))
    return Table("Layers", _marked(LAYER_COLUMNS, order), rows)


def channels_table(page: pd.DataFrame, order: str) -> Table:
    """Return the table of the channels in `page`, with the sort `order` marked.

    A row's id is its channel's column in the feature table.
    """
    rows = []
    for channel in page.to_dict("records"):
        finding = channel["finding"]
        title = f"Copy of {channel['original']}" if finding == "duplicate" else FINDING_TITLES.get(finding)
        found = cells.badge(title, FINDING_COLOURS[finding]) if title else cells.text("–")
        name = cells.text(f"{channel['layer']} · {channel['channel']}")
        rows.append(Row([name, found, *_measures(channel)], str(channel["place"]), "Show its maps"))
    return Table("Channels", _marked(CHANNEL_COLUMNS, order), rows)


def finding_sentence(channel: Mapping[Any, Any]) -> str:
    """Return a sentence that explains the finding in one `channel`'s row."""
    woken, normal = words.count(channel["woken_ood"], "OOD image"), channel["woken_normal"]
    if normal:
        woken += f" and {words.count(normal, 'held-out normal image')}"
        return f"It never varies on the fitting images, but does on {woken}."
    return {
        "wakes": f"It never varies on normal images, but does on {woken}.",
        "dead": "It is zero on every fitting image.",
        "constant": "It is the same on every fitting image.",
        "faint": "Its values are under a thousandth of its layer's.",
        "duplicate": f"It repeats channel {channel['original']}, but for scale and offset.",
    }.get(channel["finding"], "Nothing is amiss with it.")


def _measures(record: Mapping[Any, Any]) -> list[Cell]:
    error = cells.text(f"{record['quantization_error']:.1%}")
    return [cells.symbol_stack(record["shares"]), error, *(_auroc(record[f"auroc_{k}"], k) for k in KINDS)]


def _auroc(value: float, kind: str) -> Cell:
    if math.isnan(value):
        return cells.text("never varies")
    return cells.bar(0.5, value, KIND_COLOURS[kind], f"{100 * value:.1f}")


def _marked(columns: Sequence[Column], order: str) -> list[Column]:
    direction = "descending" if order.startswith("-") else "ascending"
    return [
        column._replace(order=direction if column.id == order.lstrip("-") else None) for column in columns
    ]


def example_tiles(sets: Sequence[Examples]) -> list[tuple[list[int], np.ndarray]]:
    """For each set, its indices and tiles (n, 2·side, side, 3): image over map, on one colour scale."""
    low, high = min(each.maps.min() for each in sets), max(each.maps.max() for each in sets)

    def enlarged(pictures: np.ndarray) -> np.ndarray:
        rows, columns = (np.arange(TILE_SIDE) * size // TILE_SIDE for size in pictures.shape[1:3])
        return np.broadcast_to(pictures[:, rows[:, None], columns], (len(pictures), TILE_SIDE, TILE_SIDE, 3))

    def tiles(each: Examples) -> np.ndarray:
        halves = [pixels.shrink(each.pixels, TILE_SIDE), pixels.colour_maps(each.maps, low, high)]
        return pixels.as_bytes(np.concatenate([enlarged(half) for half in halves], axis=1))

    return [(each.indices, tiles(each)) for each in sets]
