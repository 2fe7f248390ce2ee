"""The bank of normal cells, against which every cell of an image is measured.

A cell is one place on a grid over the image, described by the channels of up to three taps. The bank covers a
bounded sample from the fitting images, so its size does not depend on their number. Farthest points reach
every kind of normal cell, the rare ones too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from malcom.networks.capture import Network
from malcom.networks.placement import area_resize
from malcom.table import Layer

BANK_VERSION = 2
"""Raise this with any change that alters a new bank, so that cached ones are learned again."""
SAMPLE_CELLS = 60_000
BANK_CELLS = 3000
PROJECTED = 64
MAX_STRIDE = 24
"""Cells that lie farther apart than this many pixels say more about ImageNet's classes than about a place."""
BLOCK_CELLS = 1024
CANDIDATES = 20
"""For each spare cell that is wanted, so many of the farthest are considered."""


@dataclass(frozen=True)
class CellReader:
    """Turns feature maps into cells.

    Args:
        layers: all of the network's taps.
        taps: which of them are read.
        window: each map is averaged over this many cells on a side.
        unit_parts: read as for a saved bank without scales, where each tap's part of a cell has unit length.
    """

    layers: Sequence[Layer]
    taps: tuple[int, ...]
    window: int
    unit_parts: bool = False

    @classmethod
    def choose(cls, network: Network) -> "CellReader":
        """Return the reader of the deepest three sizes of map that are fine enough: a ResNet's stages 1 to 3.

        A plain transformer has one size, and its tokens have seen their neighbours already.
        """
        last_of_size = {(layer.height, layer.width): place for place, layer in enumerate(network.layers)}
        fine = [at for size, at in last_of_size.items() if network.image_shape[1] <= MAX_STRIDE * size[0]]
        taps = sorted(fine)[-3:] or [last_of_size[max(last_of_size)]]
        return cls(network.layers, tuple(taps), 1 if network.has_tokens else 3)

    @property
    def grid(self) -> tuple[int, int]:
        """The height and width of the grid of cells: the finer of the last two taps' sizes."""
        return max((self.layers[tap].height, self.layers[tap].width) for tap in self.taps[-2:])

    def channels(self) -> list[tuple[str, int]]:
        """Return the layer and channel of each of a cell's d values."""
        layers = [self.layers[tap] for tap in self.taps]
        return [(layer.name, channel) for layer in layers for channel in range(layer.channels)]

    def cells(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return (n, cells, d), row by row, from all the taps' `maps` (n, C, H, W)."""
        return torch.cat([self.part(maps[tap].float()).flatten(2).transpose(1, 2) for tap in self.taps], 2)

    def part(self, maps: torch.Tensor) -> torch.Tensor:
        """Return one tap's part of the cells, (n, C, h, w) on `grid`, from its `maps`."""
        if self.unit_parts:
            padded = functional.pad(maps, [self.window // 2] * 4, "replicate")
            values = functional.avg_pool2d(padded, self.window, 1)
            values = functional.normalize(functional.interpolate(values, self.grid, mode="bilinear"))
        else:
            values = self._smoothed(maps)
        if values.shape[2] > self.grid[0]:
            return area_resize(values, self.grid)
        return functional.interpolate(values, self.grid, mode="bilinear")

    def part_of_tile(self, layer: Layer, maps: torch.Tensor) -> torch.Tensor:
        """Return one `layer`'s part of the cells, (n, C, h, w), from its `maps` of a tile of any size."""
        values, rows = self._smoothed(maps), self.grid[0]
        if layer.height > rows:
            return functional.avg_pool2d(values, layer.height // rows)
        if layer.height < rows:
            return functional.interpolate(values, scale_factor=rows // layer.height, mode="bilinear")
        return values

    def _smoothed(self, maps: torch.Tensor) -> torch.Tensor:
        if self.window == 1:
            return functional.normalize(maps)  # a few tokens are far longer than the rest
        # Zeros beyond the edge damp the border, where a network's own padding makes it noisy.
        return functional.avg_pool2d(maps, self.window, 1, self.window // 2)

    def sample(
        self, maps: Sequence[torch.Tensor], numbers: Sequence[int], count: int, seed: int
    ) -> list[np.ndarray]:
        """Return at most `count` cells of each image, as (m, d), and their origins (m, 2).

        An origin is the image's entry in `numbers`, and the cell's place in the grid.
        """
        cells, origins = [], []
        for number, own in zip(numbers, self.cells(maps), strict=True):
            places = np.random.default_rng([seed, number, 1]).permutation(len(own))[:count]
            cells.append(own[places].cpu().numpy())
            origins.append(np.column_stack([np.full(len(places), number), places]))
        return [np.concatenate(cells), np.concatenate(origins)]


@dataclass(frozen=True, eq=False)
class Bank:
    """Normal cells, and the way to read an image's."""

    reader: CellReader
    cells: np.ndarray
    """(M, d) float32, as `read` gives them."""
    origins: np.ndarray
    """(M, 2): for each, the fitting image that has it, and its place in the grid."""
    scales: np.ndarray
    """(d,) float32: gives each tap's part of a normal cell a mean length of 1, so that all count alike."""
    deviations: np.ndarray
    """(d,): each value's standard deviation over normal cells, above 0."""

    @classmethod
    def fit(cls, reader: CellReader, sample: np.ndarray, origins: np.ndarray, seed: int) -> "Bank":
        """Return the bank that covers a `sample` (m, d) of normal cells with these `origins` (m, 2)."""
        widths = [reader.layers[tap].channels for tap in reader.taps]
        lengths = [
            np.linalg.norm(part, axis=1).mean() for part in np.split(sample, np.cumsum(widths)[:-1], 1)
        ]
        scales = np.repeat([1 / (length or 1) for length in lengths], widths).astype(np.float32)
        sample = sample * scales
        kept, variances = farthest_points(sample, BANK_CELLS, seed), sample.var(axis=0)
        # The floor keeps a channel that hardly ever fires from always differing most.
        deviations = np.sqrt(variances + variances.mean() / 10 + 1e-12)
        return cls(reader, sample[kept], origins[kept], scales, deviations)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], layers: Sequence[Layer]) -> "Bank":
        """Return the bank whose `to_arrays` gave `arrays`, on a network with these `layers`."""
        reader = CellReader(
            layers, tuple(arrays["taps"].tolist()), int(arrays["window"][0]), "scales" not in arrays
        )
        count, width = len(arrays["cells"]), len(reader.channels())
        arrays = {"scales": np.ones(width), **arrays}
        shapes = [arrays[name].shape for name in ("cells", "origins", "scales", "deviations")]
        if (
            not count
            or reader.window not in (1, 3)
            or shapes != [(count, width), (count, 2), *[(width,)] * 2]
        ):
            raise ValueError("the bank does not fit the taps")
        cells, scales = (arrays[name].astype(np.float32) for name in ("cells", "scales"))
        return cls(reader, cells, arrays["origins"], scales, arrays["deviations"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return all that `from_arrays` needs, by name."""
        recipe = {"taps": np.array(self.reader.taps), "window": np.array([self.reader.window])}
        names = ["cells", "origins", "deviations", *["scales"] * (not self.reader.unit_parts)]
        return recipe | {name: getattr(self, name) for name in names}

    def no_rows(self) -> dict[str, np.ndarray]:
        """Return its part of a feature table of no images."""
        height, width = self.reader.grid
        return {"patches": np.zeros((0, height * width), np.float32), "patch_grid": np.array([height, width])}

    def read(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return (n, cells, d): the images' cells on the bank's scale, given all the taps' `maps`."""
        cells = self.reader.cells(maps)
        return cells.mul_(torch.from_numpy(self.scales).to(cells.device))

    def distances(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return (n, cells): each cell's distance to the nearest in the bank, given all the taps' `maps`."""
        cells = self.read(maps)
        bank = torch.from_numpy(self.cells).to(cells.device)
        return nearest(bank, cells.flatten(0, 1))[0].view(cells.shape[:2])

    def nearest_origin(self, cell: torch.Tensor) -> tuple[int, int]:
        """Return the fitting image, and the place in its grid, of the bank's nearest to one `cell` (d,)."""
        image, place = self.origins[int(nearest(torch.from_numpy(self.cells), cell[None])[1])].tolist()
        return image, place


class Spares(NamedTuple):
    """What it takes to have a bank as if one group of its fitting images had been left out.

    Merely dropping that group's cells would leave holes, since no cell near them was kept. So for each group
    the farthest points go on among the other images' cells, until the bank has its size again.
    """

    owners: np.ndarray
    """(M,): the group of each of the bank's cells."""
    cells: np.ndarray
    """(K, d)"""
    groups: np.ndarray
    """(K,): the group in whose place each of `cells` serves."""

    @classmethod
    def of(
        cls, bank: Bank, sample: np.ndarray, origins: np.ndarray, groups: np.ndarray, seed: int
    ) -> "Spares":
        """Return the spares for `groups` of images, given their `bank`'s `sample`, `origins` and `seed`."""
        owners, sampled = groups[bank.origins[:, 0]], groups[origins[:, 0]]
        points, kept = _projected(sample * bank.scales, seed), _projected(bank.cells, seed)
        points, kept = points - kept.mean(axis=0), kept - kept.mean(axis=0)
        closest, nearby, instead = _gaps(points, kept, owners)
        rows, served = [np.zeros(0, int)], [np.zeros(0, int)]
        for group, count in zip(*np.unique(owners, return_counts=True), strict=True):
            others = np.flatnonzero(sampled != group)
            gaps = np.where(closest == group, instead, nearby)[others]
            few = np.argpartition(-gaps, min(CANDIDATES * count, len(gaps) - 1))[: CANDIDATES * count]
            rows.append(others[few[_farthest(points[others[few]], gaps[few], count)]])
            served.append(np.full(len(rows[-1]), group))
        return cls(owners, sample[np.concatenate(rows)] * bank.scales, np.concatenate(served))

    def without(self, bank: Bank, group: int) -> np.ndarray:
        """Return the cells (M, d) of `bank` for when `group` is left out."""
        return np.concatenate([bank.cells[self.owners != group], self.cells[self.groups == group]])


def _gaps(points: np.ndarray, kept: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    """Each point's nearest owner among `kept`, and the squared distances with and without that owner."""
    offsets, found = np.square(kept).sum(axis=1), []
    for block in np.array_split(points, -(-len(points) // BLOCK_CELLS)):
        squares = block @ (-2 * kept.T)
        squares += offsets
        rows, own = squares.argmin(axis=1), np.square(block).sum(axis=1)
        nearby = squares[np.arange(len(block)), rows] + own
        np.putmask(squares, owners == owners[rows, None], np.inf)
        found.append((owners[rows], nearby, squares.min(axis=1) + own))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def nearest(bank: torch.Tensor, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return, for each of `cells` (m, d), the distance to its nearest row of `bank` (M, d), and that row."""
    offsets, distances, rows = -0.5 * bank.square().sum(dim=1), [], []
    with torch.autocast(cells.device.type, enabled=False):
        for block in cells.split(BLOCK_CELLS):
            rows.append(_argmax(torch.addmm(offsets, block, bank.T)))
            # Taken anew from the difference: the search's float32 products blur small distances.
            distances.append(torch.linalg.vector_norm(block - bank[rows[-1]], dim=1))
    return torch.cat(distances), torch.cat(rows)


def farthest_points(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return at most `count` rows of `points` (m, d), each the farthest from those before it.

    Distances are measured in a seeded projection to `PROJECTED` dimensions.
    """
    return _farthest(_projected(points, seed), np.full(len(points), np.inf, np.float32), count)


def _projected(points: np.ndarray, seed: int) -> np.ndarray:
    if points.shape[1] <= PROJECTED:
        return points
    return points @ np.random.default_rng(seed).standard_normal((points.shape[1], PROJECTED), np.float32)


def _farthest(points: np.ndarray, gaps: np.ndarray, count: int) -> np.ndarray:
    """The next `count` rows of `points`, whose squared distances to those kept so far are `gaps`."""
    columns = np.ascontiguousarray((points - points.mean(axis=0)).T)
    squares, kept = np.einsum("dm,dm->m", columns, columns), [int(gaps.argmax())]
    while len(kept) < min(count, len(points)):
        np.minimum(gaps, squares + squares[kept[-1]] - 2 * columns[:, kept[-1]] @ columns, out=gaps)
        gaps[kept[-1]] = -np.inf
        kept.append(int(gaps.argmax()))
    return np.array(kept)


def _argmax(rows: torch.Tensor) -> torch.Tensor:
    """numpy's is several times faster than torch's on a CPU."""
    return torch.from_numpy(rows.numpy().argmax(axis=1)) if rows.is_cpu else rows.argmax(dim=1)
