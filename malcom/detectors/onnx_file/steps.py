"""The steps from one picture to its score and heat, as ONNX nodes. Each names the code that it repeats."""

from typing import Any

import numpy as np
import onnx
import scipy  # its parts are imported on first use

from malcom.data.preprocessing import LUMA, Preprocessing
from malcom.detectors.onnx_file.graph import DOUBLE, FLOAT, INT32, INT64, UINT8, Graph
from malcom.features.bank import Bank
from malcom.features.pyramid import BLUR_REACH, Pyramid, blur_kernel
from malcom.features.tiles import Tiling
from malcom.features.usual import SIDE
from malcom.scorers.patch_knn import SOFTNESS, PatchKnnScorer

FILTERS: dict[str, list[tuple[float, ...]]] = {
    "bilinear": [(-1, 1)],
    "bicubic": [(1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2)],
}
"""Pillow's: a polynomial in the gap between two pixels for gaps under 1, and one for those under 2."""
PILLOW_BITS = 22


def whole_picture(
    g: Graph, picture: str, trunk: onnx.GraphProto, pyramid: Pyramid, scorer: PatchKnnScorer
) -> tuple[str, str]:
    """Return the score and the heat (H, W) of `picture`, as `pyramid.measure` and `scorer.heat` give them.

    The nodes are added to `g`, with those of `trunk` for the network.
    """
    tiling, size = pyramid.tiling, g.Shape(picture, end=2)
    grid, most = g.rounded_up(size, tiling.cell), max(len(bank.cells) for bank in pyramid.banks)
    # A small bank is filled up with repeats, so that one loop, with one copy of the network, serves all.
    banks = np.stack([np.resize(bank.cells, (most, bank.cells.shape[1])) for bank in pyramid.banks])
    columns: tuple[np.ndarray, ...] = (
        banks,
        -0.5 * np.square(banks).sum(axis=2),
        np.stack([bank.scales for bank in pyramid.banks]),
    )
    columns += (np.stack([usual.of_all for usual in pyramid.usual]),)
    columns += tuple(
        it.astype(np.float32) for it in (scorer.usual_, scorer.spread_, 2 ** np.arange(len(banks)))
    )

    def at_scale(g: Graph, scale: str, picture: str) -> list[str]:
        *bank, by_place, usual, spread, factor = (g.Gather(column, g.Squeeze(scale)) for column in columns)

        def row(g: Graph, turn: str, above: str) -> list[str]:
            strip, kept_rows = _cut(g, picture, 0, turn, tiling)

            def tile(g: Graph, turn: str, left: str) -> list[str]:
                pixels, kept_columns = _cut(g, strip, 1, turn, tiling)
                cells = g.inline(trunk, _normalized(g, pixels, pyramid.preprocessing))
                cells = g.Slice(cells, *map(g.joined, kept_rows, kept_columns), [2, 3])
                return [g.Concat(left, _distances(g, cells, *bank), axis=1)]

            none = g.ConstantOfShape(g.joined(g.Sub(*kept_rows[::-1]), 0))
            return [
                g.Concat(above, *g.loop(_tile_count(g, picture, 1, tiling), tile, [(none, FLOAT)]), axis=0)
            ]

        none = g.ConstantOfShape(g.joined(0, g.rounded_up(g.side(picture, 1), tiling.cell)))
        (own,) = g.loop(_tile_count(g, picture, 0, tiling), row, [(none, FLOAT)])
        down, across = (_stretching(g, SIDE, g.side(own, axis)) for axis in (0, 1))
        own = g.Unsqueeze(g.Sub(own, g.Gemm(g.MatMul(down, by_place), across, transB=1)), [0, 1])
        own = g.Add(g.Conv(own, blur_kernel().numpy(), pads=[BLUR_REACH] * 4), g.ReduceMean(by_place))
        return [_halved(g, picture), g.Div(g.Sub(_enlarged(g, own, factor, grid), usual), spread)]

    def joined(standard: str) -> str:
        highest = g.ReduceMax(standard, 0, keepdims=0)
        mean = g.ReduceMean(g.Exp(g.Div(g.Sub(standard, highest), SOFTNESS)), 0, keepdims=0)
        return g.Add(highest, g.Mul(g.Log(mean), SOFTNESS))

    start = [(_in_channels(g, picture, pyramid.preprocessing), UINT8)]
    _, standard = g.loop(len(banks), at_scale, start, [FLOAT])
    heat, score = joined(standard), joined(g.ReduceMax(standard, [3, 4]))
    heat = _enlarged(g, g.Add(heat, g.Sub(score, g.ReduceMax(heat))), float(tiling.cell), size)
    return g.Cast(g.Squeeze(score), to=DOUBLE), g.Squeeze(heat, [0, 1])


def framed_picture(
    g: Graph,
    picture: str,
    trunk: onnx.GraphProto,
    bank: Bank,
    scorer: PatchKnnScorer,
    preprocessing: Preprocessing,
) -> tuple[str, str]:
    """Return the score of `picture` and its heat at the input size, as `bank` and `scorer` give them.

    The nodes are added to `g`, with those of `trunk` for the network, which follows `preprocessing`.
    """
    pixels = _framed(g, _in_channels(g, picture, preprocessing), preprocessing)
    cells = g.inline(trunk, _normalized(g, pixels, preprocessing))
    heat = _distances(g, cells, bank.cells, -0.5 * np.square(bank.cells).sum(axis=1), bank.scales)
    down, across = (
        scipy.ndimage.gaussian_filter(np.eye(side, dtype=np.float32), (scorer.blur, 0))
        for side in bank.reader.grid
    )
    heat = g.MatMul(g.MatMul(down, heat), across.T)
    count = max(1, round(scorer.share * len(down) * len(across)))
    hottest, _ = g.TopK(g.Reshape(heat, -1), count, outputs=2)
    heat = g.Resize(g.Unsqueeze(heat, [0, 1]), "", "", [1, 1, *preprocessing.size], mode="linear")
    return g.ReduceMean(g.Cast(hottest, to=DOUBLE), keepdims=0), g.Squeeze(heat, [0, 1])


def p_values(g: Graph, scores: str, held_out: np.ndarray) -> str:
    """Return `calibration.p_values(scores, held_out)`, from nodes that are added to `g`."""
    higher = g.Cast(g.GreaterOrEqual(held_out, g.Unsqueeze(scores, 1)), to=DOUBLE)
    return g.Div(g.Add(g.ReduceSum(higher, 1, keepdims=0), np.array(1.0)), np.array(len(held_out) + 1.0))


def _in_channels(g: Graph, picture: str, preprocessing: Preprocessing) -> str:
    """`Preprocessing._to_channels`."""
    if preprocessing.channels == 3:
        return picture
    weighted = g.ReduceSum(g.Mul(g.Cast(picture, to=INT32), LUMA.astype(np.int32)), 2)
    return g.Cast(g.Div(g.Add(weighted, np.array(0x8000, np.int32)), np.array(0x10000, np.int32)), to=UINT8)


def _normalized(g: Graph, pixels: str, preprocessing: Preprocessing) -> str:
    """`Preprocessing.normalize`, from (H, W, C) to (1, C, H, W)."""
    mean, std = (np.array(it, np.float32)[:, None, None] for it in (preprocessing.mean, preprocessing.std))
    values = g.Div(g.Sub(g.Div(g.Cast(g.Transpose(pixels, perm=[2, 0, 1]), to=FLOAT), 255.0), mean), std)
    order = list(range(preprocessing.channels))[:: -1 if preprocessing.bgr else 1]
    return g.Unsqueeze(g.Gather(values, order), 0)


def _distances(g: Graph, cells: str, bank: Any, offsets: Any, scales: Any) -> str:
    """`bank.nearest`, from `cells` (1, d, h, w) to distances (h, w)."""
    rows = g.Mul(g.Flatten(g.Transpose(cells, perm=[0, 2, 3, 1]), axis=3), scales)
    bank = g.Identity(bank)  # stored once for both uses
    closest = g.ArgMax(g.Gemm(rows, bank, offsets, transB=1), axis=1, keepdims=0)
    return g.Reshape(g.ReduceL2(g.Sub(rows, g.Gather(bank, closest)), 1), g.Shape(cells, start=2))


def _tile_count(g: Graph, picture: str, axis: int, tiling: Tiling) -> str:
    margins = 2 * tiling.margin
    return g.rounded_up(g.Max(g.Sub(g.side(picture, axis), margins), 1), tiling.side - margins)


def _cut(g: Graph, picture: str, axis: int, turn: str, tiling: Tiling) -> tuple[str, tuple[str, str]]:
    """`Tiling.cuts`: the pixels of tile number `turn` along `axis`, and the bounds of its kept cells."""
    cell, unit, side, margin = tiling
    length, start = g.side(picture, axis), g.Mul(turn, side - 2 * margin)
    left, twice = g.Sub(length, start), g.Mul(length, 2)
    pixels = g.Mod(g.span(start, g.Add(start, g.Mul(g.rounded_up(g.Min(left, side), unit), unit))), twice)
    mirrored = g.Min(pixels, g.Sub(g.Sub(twice, 1), pixels))
    last = g.rounded_up(g.Where(g.Greater(left, side), side - margin, left), cell)
    return g.Gather(picture, mirrored, axis=axis), (g.Mul(g.Min(turn, 1), margin // cell), last)


def _halved(g: Graph, picture: str) -> str:
    """`tiles.halved`."""
    for axis in (0, 1):
        even = g.span(0, length := g.side(picture, axis), 2)
        halves = even, g.Min(g.Add(even, 1), g.Sub(length, 1))
        picture = g.Add(*(g.Cast(g.Gather(picture, half, axis=axis), to=INT32) for half in halves))
    return g.Cast(g.Div(g.Add(picture, np.array(2, np.int32)), np.array(4, np.int32)), to=UINT8)


def _enlarged(g: Graph, values: str, factor: Any, size: str) -> str:
    """`values` (1, 1, h, w), enlarged bilinearly by `factor` and cut to `size`."""
    factors = g.joined(np.ones(2, np.float32), g.Expand(factor, 2))
    return g.Slice(g.Resize(values, "", factors, mode="linear"), [0, 0], size, [2, 3])


def _stretching(g: Graph, old: int, new: str) -> str:
    """The matrix (new, old) of a bilinear resize."""
    targets = g.Add(g.Cast(g.Unsqueeze(g.span(0, new), 1), to=FLOAT), 0.5)
    centres = g.Clip(g.Sub(g.Div(g.Mul(targets, float(old)), g.Cast(new, to=FLOAT)), 0.5), 0.0, old - 1.0)
    return g.Relu(g.Sub(1.0, g.Abs(g.Sub(centres, np.arange(old, dtype=np.float32)))))


def _framed(g: Graph, picture: str, preprocessing: Preprocessing) -> str:
    """`Preprocessing.fit_image`: resize, cut out the middle, and pad."""
    size, own, shortest = list(preprocessing.size), g.Shape(picture, end=2), min(preprocessing.size)
    shape = size if preprocessing.framing == "stretch" else own
    sides = [(to, g.Gather(shape, axis)) for axis, to in enumerate(size)]
    if preprocessing.framing == "crop":
        sides.append((preprocessing.resize or 0, g.ReduceMin(shape)))
        full = g.Max(*(g.Div(g.Mul(shape, to), of) for to, of in sides))
    else:
        zoom = preprocessing.resize or shortest
        full = g.Min(*(g.Div(g.Mul(shape, to * zoom), g.Mul(of, shortest)) for to, of in sides))
    full = g.Max(full, 1)
    if preprocessing.legacy:
        full = g.Where(g.Equal(g.ReduceSum(g.Abs(g.Sub(own, size))), 0), size, full)
    planes = g.Cast(g.Transpose(picture, perm=[2, 0, 1]), to=DOUBLE)
    for axis in (1, 0):  # Each turn resizes the last axis, and swaps the two.
        weights = _weights(g, g.Gather(own, axis), g.Gather(full, axis), preprocessing.interpolation)
        planes = g.Floor(g.Add(g.MatMul(planes, weights), np.array(0.5)))
        planes = g.Transpose(g.Min(g.Max(planes, np.array(0.0)), np.array(255.0)), perm=[0, 2, 1])
    picture, kept = g.Cast(g.Transpose(planes, perm=[1, 2, 0]), to=FLOAT), g.Min(full, size)
    start = g.Cast(g.Round(g.Div(g.Cast(g.Sub(full, kept), to=FLOAT), 2.0)), to=INT64)
    picture = g.Slice(picture, start, g.Add(start, kept), [0, 1])
    colour = np.rint(255 * np.clip(preprocessing.mean, 0, 1)).astype(np.float32)
    before = g.Div(lacking := g.Sub(size, kept), 2)
    return g.Add(g.Pad(g.Sub(picture, colour), g.joined(before, 0, g.Sub(lacking, before), 0)), colour)


def _weights(g: Graph, old: str, new: str, interpolation: str) -> str:
    """The matrix (old, new) by which Pillow resizes. ONNX's own Resize rounds some pixels the other way."""
    half, one, unit = np.array(0.5), np.array(1.0), np.array(2.0**PILLOW_BITS)
    sources, targets = (g.Add(g.Cast(g.span(0, count), to=DOUBLE), half) for count in (old, new))
    step = g.Div(g.Cast(old, to=DOUBLE), g.Cast(new, to=DOUBLE))
    gaps = g.Abs(g.Div(g.Sub(g.Unsqueeze(sources, 1), g.Mul(targets, step)), g.Max(step, one)))
    weights: Any = np.array(0.0)
    for reach, coefficients in reversed(list(enumerate(FILTERS[interpolation], 1))):
        value: Any = np.array(0.0)
        for coefficient in coefficients:
            value = g.Add(g.Mul(value, gaps), np.array(coefficient, np.float64))
        weights = g.Where(g.Less(gaps, np.array(float(reach))), value, weights)
    weights = g.Mul(g.Div(weights, g.ReduceSum(weights, 0)), unit)
    return g.Div(g.Floor(g.Add(weights, half)), unit)
