"""Cells for a picture of any size, read in overlapping tiles so that memory is bounded.

Only a tile's middle is kept. Its margin gives the network the surroundings that the whole picture would, so
no seam shows.
"""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from malcom.data.preprocessing import Preprocessing
from malcom.features.bank import CellReader
from malcom.networks.capture import Network
from malcom.networks.copies import private_copy, release
from malcom.networks.placement import model_failure
from malcom.networks.taps import Tap
from malcom.networks.tuning import tune

TILE_SIDE, MARGIN = 1024, 96
FIXED_MARGINS = 7
"""A network that takes one size only gives up a seventh of it on each side."""


class Tiling(NamedTuple):
    """How a picture is cut, in pixels. The cuts along each axis are the same."""

    cell: int
    unit: int
    """A tile is mirrored at the picture's edge until its sides are multiples of this."""
    side: int
    """Of the largest tile."""
    margin: int

    @classmethod
    def of(cls, network: Network, reader: CellReader) -> "Tiling | None":
        """Return the tiling for the cells of `reader`; None if the maps of `network` lie on no even grid."""
        channels, height, width = network.image_shape
        layers = [reader.layers[tap] for tap in reader.taps]
        strides = [height // layer.height for layer in layers]
        sizes = [(stride * it.height, stride * it.width) for stride, it in zip(strides, layers, strict=True)]
        cell, unit = height // reader.grid[0], max(strides)
        if set(sizes) != {(height, width)} or any(max(it, cell) % min(it, cell) for it in strides):
            return None
        if not network.has_tokens:
            with suppress(Exception), network.placement.running():  # it may take one size only
                trial = torch.zeros(1, channels, unit, 3 * unit)
                if Trunk(network, reader)(network.placement.move(trial)).shape[2:] == (
                    unit // cell,
                    3 * unit // cell,
                ):
                    return cls(cell, unit, TILE_SIDE // unit * unit, -(-MARGIN // unit) * unit)
        return cls(cell, height, height, height // FIXED_MARGINS // unit * unit) if height == width else None

    @property
    def is_possible(self) -> bool:
        """Whether these numbers, as from a file, cut any picture into whole cells."""
        cell, unit, side, margin = self
        is_ordered = 0 < cell <= unit <= side <= 4 * TILE_SIDE and 0 <= 3 * margin < side
        return is_ordered and not (unit % cell or side % unit or margin % cell)

    def cell_count(self, length: int) -> int:
        """Return how many cells lie along a side of `length` pixels. The last may reach beyond it."""
        return -(-length // self.cell)

    def cuts(self, length: int) -> list[tuple[np.ndarray, slice, slice]]:
        """Return for each tile along a side of `length`: its pixels, its kept cells, and their place."""
        step, found = self.side - 2 * self.margin, []
        starts = range(0, max(length - 2 * self.margin, 1), step)
        for start in starts:
            count = -(-min(self.side, length - start) // self.unit) * self.unit
            pixels = np.arange(start, start + count) % (2 * length)
            first = (start and start + self.margin) // self.cell
            last = self.cell_count(length if start == starts[-1] else start + step + self.margin)
            kept = slice(first - start // self.cell, last - start // self.cell)
            found.append((np.minimum(pixels, 2 * length - 1 - pixels), kept, slice(first, last)))
        return found


class _Finished(Exception):
    """Ends a pass at the last tap that the cells need."""


class Trunk(nn.Module):
    """A network up to the taps of `reader`: from tiles (n, C, H, W) to their cells (n, d, h, w).

    A `shared` one is tuned and serves several threads, but cannot be traced. Without `any_size`, it reads
    the cells as a bank for the network's own input size does.
    """

    def __init__(self, network: Network, reader: CellReader, shared: bool = False, any_size: bool = True):
        super().__init__()
        self.model = network.placement.copy(network.model, detach=True)
        self.reader, self.taps = reader, [network.taps[tap] for tap in reader.taps]
        self.any_size = any_size
        self.idle: list[nn.Module] | None = [] if shared else None
        weakref.finalize(self, release, self.model)
        if shared and network.layout == torch.channels_last:
            with network.placement.running():
                tune(self.model, {self.model.get_submodule(tap.path) for tap in self.taps})

    def forward(self, tiles: Tensor) -> Tensor:
        """Return the cells of `tiles`."""
        if self.idle is None:
            return self._cells(self.model, tiles)
        try:
            model = self.idle.pop()
        except IndexError:  # each call under way has hooks of its own
            weakref.finalize(self, release, model := private_copy(self.model))
        try:
            return self._cells(model, tiles)
        finally:
            self.idle.append(model)

    def _cells(self, model: nn.Module, tiles: Tensor) -> Tensor:
        parts: dict[Tap, Tensor] = {}

        def read(tap: Tap, tensor: Tensor) -> None:
            maps = tap.as_maps(tensor).float()
            maps = maps.relu() if tap.relu else maps
            parts[tap] = (
                self.reader.part_of_tile(tap.layer, maps) if self.any_size else self.reader.part(maps)
            )
            if len(parts) == len(self.taps):
                raise _Finished

        with ExitStack() as hooks:
            for tap in self.taps:
                hooks.enter_context(tap.hook(model, read))
            with suppress(_Finished):
                model(tiles)
        return torch.cat([parts[tap] for tap in self.taps], 1)


_trunks: "weakref.WeakKeyDictionary[Network, dict[tuple[int, ...], Trunk]]" = weakref.WeakKeyDictionary()


def tile_cells(
    network: Network,
    reader: CellReader,
    tiling: Tiling,
    preprocessing: Preprocessing,
    picture: np.ndarray,
    only: tuple[int, int] | None = None,
) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield the cells of a `picture` (H, W, C), a tile at a time: their rows, columns and values (h, w, d).

    The values are read by `reader` from `network`, after `preprocessing` has normalised the pixels. `only`
    is the row and column of a cell whose tile alone is wanted.
    """
    placement, trunks = network.placement, _trunks.setdefault(network, {})
    if reader.taps not in trunks:
        trunks[reader.taps] = Trunk(network, reader, shared=True)
    for ys, kept_rows, rows in tiling.cuts(picture.shape[0]):
        for xs, kept_columns, columns in tiling.cuts(picture.shape[1]):
            if only and not (rows.start <= only[0] < rows.stop and columns.start <= only[1] < columns.stop):
                continue
            part = picture[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
            tile = preprocessing.normalize(part.take(ys - ys.min(), 0).take(xs - xs.min(), 1)[None])
            with placement.running():
                try:
                    cells = trunks[reader.taps](placement.move(tile).contiguous(memory_format=network.layout))
                except Exception as error:  # The user's forward() may raise anything.
                    raise model_failure(tile, error) from error
            yield rows, columns, cells[0, :, kept_rows, kept_columns].permute(1, 2, 0)


def halved(picture: np.ndarray) -> np.ndarray:
    """Return the uint8 `picture` (H, W, C) with each 2×2 pixels averaged. An odd edge counts twice."""
    height, width = picture.shape[:2]
    if height % 2 or width % 2:
        picture = np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    rows = np.add(picture[::2], picture[1::2], dtype=np.uint16)
    return ((rows[:, ::2] + rows[:, 1::2] + 2) >> 2).astype(np.uint8)
