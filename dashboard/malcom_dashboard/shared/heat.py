"""A heat map with its legend, and a place beside the most similar normal one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from malcom.analysis.heat_maps import RAMP, Box, HeatMap, Picture
from malcom.data.originals import Original
from malcom.features.bank import Bank
from malcom.features.extractor import capture
from malcom.features.pyramid import Pyramid
from malcom.pairs import Pair
from malcom.pairs.good_images import good_images
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.markup import Html, tag

TOP_CHANNELS = 5
REACH = 1
"""How many cells around a place its box takes in."""
ALL_OVER = 0.6
SCALE_HINT = "Nine normal images in ten stay below yellow. The verdict comes from the score, not the colours."


class Difference(NamedTuple):
    """One channel at two places."""

    layer: str
    channel: int
    deviations: float
    """This place minus the normal one, in the channel's standard deviations over normal places."""


@dataclass(frozen=True)
class Match:
    """A place in a picture, and the most similar place that Patch k-NN keeps of the fitting images."""

    box: Box
    """The place on the picture."""
    index: int
    """Which of the fitting images the other place lies in."""
    normal: Picture
    normal_box: Box
    differences: list[Difference]
    """The channels that differ most, largest first."""


def similar_place(pair: Pair, picture: Picture, y: float, x: float) -> Match | None:
    """Find the normal place that is most like one in `picture`. The pair learns its bank if it has none.

    Args:
        pair: whose fitting images are searched.
        picture: read with the pair's preprocessing.
        y: the place on `picture.original`, from 0 at the top to 1.
        x: likewise, from the left.

    Returns:
        None for a place that the crop cut off.
    """
    if isinstance(bank := pair.tables.bank(), Pyramid):
        return _similar_in_whole(pair, bank, picture, (y, x))
    place = np.array(picture.to_input(np.array(y), np.array(x)))
    if not ((place >= 0) & (place <= 1)).all():
        return None
    grid = bank.reader.grid
    row, column = np.minimum(place * grid, np.subtract(grid, 1)).astype(int).tolist()

    def cells(of: Picture) -> torch.Tensor:
        return bank.read(capture(pair.network, pair.preprocessing.normalize(of.pixels[None])).maps)[0]

    here = cells(picture)[row * grid[1] + column]
    index, cell = bank.nearest_origin(here)
    normal = Picture.read(pair.images("train"), index, pair.preprocessing, max(picture.original.shape))
    boxes = picture.box_of(row, column, grid, REACH), normal.box_of(*divmod(cell, grid[1]), grid, REACH)
    return Match(boxes[0], index, normal, boxes[1], _differences(bank, here - cells(normal)[cell]))


def _similar_in_whole(pair: Pair, pyramid: Pyramid, picture: Picture, place: tuple[float, float]) -> Match:
    """The match at the pictures' own size. A good image is not matched with itself."""
    full, images = picture.full or Original.of_pixels(picture.pixels), good_images(pair.sets).images
    side, bank = pyramid.tiling.cell, pyramid.banks[0]
    if (group := pyramid.members.get(full.identity)) is not None:
        others = pyramid.spares[0].owners != group
        bank = replace(bank, cells=bank.cells[others], origins=bank.origins[others]) if others.any() else bank

    def cell_and_box(of: Original, at: Sequence[int]) -> tuple[torch.Tensor, Box]:
        corners = np.add([at, at], [[-REACH], [REACH + 1]]) * side / of.size
        top, left, bottom, right = corners.clip(0, 1).ravel().tolist()
        return pyramid.cell_at(pair.network, of.read(), *at), (top, left, bottom, right)

    pixel = np.minimum(np.multiply(place, full.size), np.subtract(full.size, 1)).astype(int)
    here, box = cell_and_box(full, (pixel // side).tolist())
    index, cell = bank.nearest_origin(here)
    normal = Picture.read(images, index, pair.preprocessing, max(picture.original.shape))
    assert normal.full is not None
    there, normal_box = cell_and_box(
        normal.full, divmod(cell, pyramid.tiling.cell_count(normal.full.size[1]))
    )
    return Match(box, index, normal, normal_box, _differences(bank, here - there))


def _differences(bank: Bank, difference: torch.Tensor) -> list[Difference]:
    deviations, channels = difference.numpy() / bank.deviations, bank.reader.channels()
    largest = np.argsort(-np.abs(deviations), kind="stable")[:TOP_CHANNELS]
    return [Difference(channels[i][0], channels[i][1], float(deviations[i])) for i in largest]


def frame(heat: HeatMap, name: str, is_located: bool) -> dict[str, Any]:
    """Return the pictures of `heat` for the image `name`: one with its heat, if it `is_located`."""
    height, width = heat.warmth.shape
    return {
        "plain": pixels.picture_url(heat.overlay(heat=False)),
        "heated": pixels.picture_url(heat.overlay()) if is_located else None,
        "description": f"Heat map of {name}" if is_located else name,
        "remark": _remark(heat) if heat.judges_places else "",
        "aspect": width / height,
        "hottest": heat.hottest,
        "hasRegions": bool(heat.defects),
        "hasOutline": heat.picture.mask is not None,
        "isCropped": heat.unjudged_share > 0,
    }


def _remark(heat: HeatMap) -> str:
    """Without it, a cold map or an even one would look like a fault."""
    if heat.hot_share > ALL_OVER:
        return "It is unusual all over."
    if count := len(heat.defects):
        return f"{words.count(count, 'defect')} {'is' if count == 1 else 'are'} outlined."
    return "" if heat.hot_share else "No place stands out."


def legend(detector: str, is_located: bool, may_click: bool, judges_places: bool) -> dict[str, Any]:
    """Return the legend of `detector`'s maps, which says so if an image was not located.

    Args:
        detector: its name.
        is_located: whether there is any heat to show.
        may_click: whether similar places can be looked up.
        judges_places: as in `HeatMap`.
    """
    whole = f"{look.line(detector).title} judges the image as a whole"
    if not is_located:
        return {"note": f"{whole}, so it has no heat map."}
    stops = ", ".join(
        f"rgba({red},{green},{blue},{opacity / 255:.2f}) {warmth / max(RAMP):.0%}"
        for warmth, (red, green, blue, opacity) in RAMP.items()
    )
    notes = [f"{whole}, so even a cold map can go with a high score."] * (not judges_places)
    notes += [words.say("Click a place to see the most similar normal one.")] * may_click
    return {
        "ramp": f"linear-gradient(90deg, {stops}), {look.translucent(look.NEUTRAL, 0.3)}",
        "hint": words.say(SCALE_HINT),
        "cold": words.say("normal"),
        "clickable": may_click,
        "note": " ".join(notes) or None,
    }


def match_pictures(picture: Picture, match: Match) -> Html:
    """Return close-ups of the two places of a `match` for `picture`, and the whole normal image."""
    figures = [
        _boxed(*picture.close_up(match.box), "This place"),
        _boxed(*match.normal.close_up(match.normal_box), "Most similar"),
        _boxed(match.normal.original, match.normal_box, f"Fitting image #{match.index}"),
    ]
    return tag("div.match-pictures", figures)


def _boxed(image: np.ndarray, box: Box, caption: str) -> Html:
    top, left, bottom, right = box
    marker = tag("i", style=f"inset:{top:.1%} {1 - right:.1%} {1 - bottom:.1%} {left:.1%}")
    shown = tag("img", src=pixels.picture_url(image), alt=caption)
    framed = tag("div", shown, marker, style=f"--aspect:{image.shape[1] / image.shape[0]:.3f}")
    return tag("figure", framed, tag("figcaption", caption))


def differences_table(differences: Sequence[Difference]) -> Table:
    """Return a table of the channels' `differences`. A row's id is its place in the list."""
    longest = max(abs(each.deviations) for each in differences) or 1
    rows = []
    for place, each in enumerate(differences):
        size = f"{each.deviations:+.1f}".replace("-", "−")
        bar = cells.bar(0, abs(each.deviations) / longest, look.OOD_COLOUR, size)
        name = cells.text(f"{each.layer}, channel {each.channel}")
        rows.append(Row([name, bar], str(place), "Follow this channel"))
    hint = words.say(
        "This place minus the normal one, in the channel's standard deviations over normal places"
    )
    columns = [Column("Channel", "56%"), Column("Difference", hint=hint)]
    return Table("The channels that differ", columns, rows)
