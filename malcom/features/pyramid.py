"""Banks of normal cells for whole pictures: one at their own size, and one for each halving of it.

No one scale finds both a speck and a long crack. A picture is never stretched or resampled otherwise, so a
pixel must show as much of the part as it did in the fitting images.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from malcom.data.images import Budget
from malcom.data.originals import Original, Size
from malcom.data.preprocessing import Preprocessing
from malcom.features.bank import SAMPLE_CELLS, Bank, CellReader, Spares, nearest
from malcom.features.sweep import MAX_WORKERS, one_core_each
from malcom.features.tiles import Tiling, halved, tile_cells
from malcom.features.usual import SIDE, Usual
from malcom.networks.capture import Network
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent
from malcom.table import Layer

PYRAMID_VERSION = 2
"""Raise this with any change that alters a new pyramid or its distances."""
MIN_CELLS = 12
"""A picture is halved for as long as it keeps this many cells a side, were it square."""
MAX_SCALES = 6
BLUR, BLUR_REACH = 1.25, 4
"""In cells. It makes hot cells that lie together outweigh lone ones."""
TABLE_CELLS = 4096
"""A feature table keeps each scale's distances on a grid of at most this many cells."""

_IN_WORK = Budget(3 << 30)
"""Shared by all threads that hold a whole picture and run its tiles."""
PIXEL_BYTES, TILE_PIXEL_BYTES = 12, 300


class Places(NamedTuple):
    """How far each place of one picture is from the normal ones."""

    size: Size
    """The upright original's height and width."""
    frame: tuple[float, float, float, float]
    """Where the cells lie: (top, left, bottom, right), with the original from 0 to 1 on both axes."""
    distances: np.ndarray
    """Float32: (scales, h, w) for a whole picture, and (h, w) at a fixed input size."""


@dataclass(frozen=True, eq=False)
class Pyramid:
    """A `Bank` for each scale, the picture's own size first."""

    banks: tuple[Bank, ...]
    tiling: Tiling
    preprocessing: Preprocessing
    size: Size
    """That of a typical fitting image."""
    smallest: Size
    """That of the fitting image with the fewest pixels."""
    usual: tuple[Usual, ...] = ()
    """For each bank."""
    spares: tuple[Spares, ...] = ()
    """For each bank. A pair has them, and a saved detector does not."""
    members: Mapping[Hashable, int] = field(default_factory=dict)
    """By its `Original.identity`, the group of each fitting image that is measured without that group."""

    @classmethod
    def fit(
        cls,
        network: Network,
        tiling: Tiling,
        preprocessing: Preprocessing,
        pictures: Mapping[int, Original],
        groups: np.ndarray,
        seed: int,
        progress: Progress = silent,
    ) -> "Pyramid":
        """Return the pyramid of `pictures`, with spares for each of their `groups`. Both go by index.

        `network` reads them by `tiling`, after `preprocessing`. `seed` draws the sample of their cells.
        """
        reader = CellReader.choose(network)
        sizes = sorted((picture.size for picture in pictures.values()), key=np.prod)
        size = sizes[len(sizes) // 2]
        side = np.sqrt(np.prod(size)) / tiling.cell
        count = int(np.clip(np.log2(side / MIN_CELLS) + 1, 1, MAX_SCALES))
        empty = cls((), tiling, preprocessing, size, sizes[0])
        sample = partial(empty._sample, network, reader, count, -(-SAMPLE_CELLS // len(pictures)), seed)
        scales: list[list[tuple[np.ndarray, ...]]] = [[] for _ in range(count)]
        pool, _ = one_core_each(MAX_WORKERS.get(network.device.type, 1))
        try:
            for done, sampled in enumerate(pool.map(sample, pictures, pictures.values()), 1):
                for scale, own in zip(scales, sampled, strict=True):
                    scale.append(own)
                progress("Sampling normal places", done, len(pictures))
        finally:
            pool.shutdown(cancel_futures=True)
        banks: list[Bank] = []
        spares, usual, grid = [], [], np.divide(size, tiling.cell)
        while scales:
            progress("Choosing the normal places to keep", len(banks), count)
            cells, origins, where = map(np.concatenate, zip(*scales.pop(0), strict=True))
            banks.append(Bank.fit(reader, cells, origins, seed))
            spares.append(Spares.of(banks[-1], cells, origins, groups, seed))
            usual.append(Usual.of(banks[-1], spares[-1], cells, where, groups[origins[:, 0]], grid))
            grid = grid / 2
        return replace(empty, banks=tuple(banks), usual=tuple(usual), spares=tuple(spares))

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], layers: Sequence[Layer], preprocessing: Preprocessing
    ) -> "Pyramid":
        """Return the pyramid whose `to_arrays` gave `arrays`, for these `layers` and this `preprocessing`."""

        def parts(kind: str) -> Iterator[dict[str, np.ndarray]]:
            for start in (f"{kind}{scale}/" for scale in range(MAX_SCALES)):
                if own := {k.removeprefix(start): v for k, v in arrays.items() if k.startswith(start)}:
                    yield own

        banks = tuple(Bank.from_arrays(own, layers) for own in parts("scale"))
        tiling, (height, width) = Tiling(*arrays["tiling"].tolist()), arrays["size"].tolist()
        usual, spares = (
            tuple(Usual(**it) for it in parts("usual")),
            tuple(Spares(**it) for it in parts("spares")),
        )
        has_maps = [it.of_all.shape for it in usual] == [(SIDE, SIDE)] * len(banks)
        if not (banks and has_maps and tiling.is_possible and min(height, width) > 0):
            raise ValueError("the scales or the tiles are impossible")
        rows, columns = arrays.get("smallest", arrays["size"]).tolist()
        return cls(banks, tiling, preprocessing, (height, width), (rows, columns), usual, spares)

    def for_new_pictures(self) -> "Pyramid":
        """Return it without what only serves to leave out fitting images."""
        usual = tuple(Usual(it.of_all, it.groups[:0], it.of_others[:0]) for it in self.usual)
        return replace(self, usual=usual, spares=(), members={})

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return all that `from_arrays` needs, by name."""
        parts = {f"scale{scale}": bank.to_arrays() for scale, bank in enumerate(self.banks)}
        parts |= {f"spares{scale}": spares._asdict() for scale, spares in enumerate(self.spares)}
        parts |= {f"usual{scale}": usual._asdict() for scale, usual in enumerate(self.usual)}
        arrays = {f"{part}/{name}": values for part, own in parts.items() for name, values in own.items()}
        return arrays | {name: np.array(getattr(self, name)) for name in ("tiling", "size", "smallest")}

    @property
    def reader(self) -> CellReader:
        """The same at every scale."""
        return self.banks[0].reader

    @property
    def grid(self) -> Size:
        """The height and width of a feature table's grid."""
        height, width = map(self.tiling.cell_count, self.size)
        step = int(np.ceil(np.sqrt(height * width / TABLE_CELLS)))
        return -(-height // step), -(-width // step)

    def no_rows(self) -> dict[str, np.ndarray]:
        """Return its part of a feature table of no images."""
        return self.rows([]) | {"patch_grid": np.array(self.grid)}

    def rows(self, pictures: Sequence[Places]) -> dict[str, np.ndarray]:
        """Return a feature table's columns for `pictures`. Its grid lies where the network's input does."""
        scales = np.zeros((len(pictures), len(self.banks), *self.grid), np.float32)
        peaks = np.zeros(scales.shape[:2], np.float32)
        for row, (size, _, distances) in enumerate(pictures):
            start, end = np.reshape(self.preprocessing.frame(*size), (2, 2)) * distances.shape[1:]
            framed = distances[:, *map(slice, start.astype(int), np.ceil(end).astype(int))]
            scales[row] = functional.adaptive_max_pool2d(torch.from_numpy(framed), self.grid).numpy()
            peaks[row] = distances.max(axis=(1, 2))
        patches = scales[:, 0].reshape(len(scales), np.prod(self.grid))
        return {"patches": patches, "patch_scales": scales, "patch_peaks": peaks}

    def measure(self, network: Network, original: Original) -> Places:
        """Return how far the cells that `network` gives `original` are from each bank.

        The distances (scales, h, w) are evened out by `usual` and blurred. All lie on the finest grid.
        """
        size, group = original.size, self.members.get(original.identity)
        height, width = map(self.tiling.cell_count, size)
        found = np.empty((len(self.banks), height, width), np.float32)
        with _IN_WORK.reserve(self._bytes_needed(size)), network.placement.running():
            for scale, picture in enumerate(_halvings(original.read(), len(self.banks))):
                bank = self.banks[scale]
                kept = bank.cells if group is None else self.spares[scale].without(bank, group)
                normal, weights = (torch.from_numpy(it).to(network.device) for it in (kept, bank.scales))
                own = torch.empty(1, 1, *map(self.tiling.cell_count, picture.shape[:2]))
                for rows, columns, cells in self.tiles(network, picture):
                    values = (cells * weights).flatten(0, 1)
                    own[0, 0, rows, columns] = nearest(normal, values)[0].view(cells.shape[:2]).cpu()
                usual = torch.from_numpy(self.usual[scale].without(group))[None, None]
                own -= functional.interpolate(usual, own.shape[2:], mode="bilinear")
                with torch.autocast("cpu", enabled=False):  # Beyond the edge, all is as usual.
                    own = functional.conv2d(own, blur_kernel(), padding=BLUR_REACH) + usual.mean()
                own = functional.interpolate(own, scale_factor=2**scale, mode="bilinear")
                found[scale] = own[0, 0, :height, :width].numpy()
        if not np.isfinite(found).all():
            raise MalcomError("The network gives NaN or infinity for a tile of a picture. Check the weights.")
        return Places(
            size, (0, 0, height * self.tiling.cell / size[0], width * self.tiling.cell / size[1]), found
        )

    def cell_at(self, network: Network, picture: np.ndarray, row: int, column: int) -> torch.Tensor:
        """Return the cell (d,) that `network` gives `picture` at `row` and `column`, scaled as in a bank."""
        tiles = tile_cells(network, self.reader, self.tiling, self.preprocessing, picture, (row, column))
        ((rows, columns, cells),) = tiles
        return cells[row - rows.start, column - columns.start].cpu() * torch.from_numpy(self.banks[0].scales)

    def tiles(self, network: Network, picture: np.ndarray) -> Iterator[tuple[slice, slice, torch.Tensor]]:
        """Yield the rows, columns and cells (h, w, d) that `network` gives each tile of `picture`."""
        return tile_cells(network, self.reader, self.tiling, self.preprocessing, picture)

    def _bytes_needed(self, size: Size) -> int:
        pixels = size[0] * size[1]
        return PIXEL_BYTES * pixels + TILE_PIXEL_BYTES * min(pixels, self.tiling.side**2)

    def _sample(
        self,
        network: Network,
        reader: CellReader,
        count: int,
        share: int,
        seed: int,
        index: int,
        one: Original,
    ) -> list[tuple[np.ndarray, ...]]:
        """For each of `count` scales, a `share` of `one` picture's cells, with origins and places."""
        found: list[tuple[np.ndarray, ...]] = []
        with _IN_WORK.reserve(self._bytes_needed(one.size)), network.placement.running():
            for scale, picture in enumerate(_halvings(one.read(), count)):
                height, width = map(self.tiling.cell_count, picture.shape[:2])
                order = np.random.default_rng([seed, index, scale]).permutation(height * width)
                ranks, kept, places = order.reshape(height, width), [], []
                numbers = np.arange(height * width).reshape(height, width)
                for rows, columns, cells in tile_cells(
                    network, reader, self.tiling, self.preprocessing, picture
                ):
                    chosen = ranks[rows, columns] < share
                    kept.append(cells.cpu().numpy()[chosen])
                    places += numbers[rows, columns][chosen].tolist()
                origins = np.column_stack([np.full(len(places), index), places])
                where = (np.column_stack(np.divmod(places, width)) + 0.5) / (height, width)
                found.append((np.concatenate(kept), origins, where))
        return found


def blur_kernel() -> torch.Tensor:
    """Return the Gaussian (1, 1, k, k) by which distances are blurred."""
    line = torch.exp(-0.5 * (torch.arange(-BLUR_REACH, BLUR_REACH + 1.0) / BLUR) ** 2)
    return (torch.outer(line, line) / line.sum() ** 2)[None, None]


def _halvings(picture: np.ndarray, count: int) -> Iterator[np.ndarray]:
    yield picture
    for _ in range(count - 1):
        yield (picture := halved(picture))
