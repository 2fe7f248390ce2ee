"""`patch-knn` on snippets: each place's distance to the nearest in a bank from the site's normal clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from malcom.detectors.heat import HeatScale
from malcom.features.bank import BANK_CELLS, BANK_VERSION, SAMPLE_CELLS, Bank, CellReader
from malcom.scorers.state import nest, unnest
from malcom.support import cache
from malcom.support.storage import digest
from malcom.table import Layer
from malcom.video.frames import MAX_SIDE, Size, read_frames
from malcom.video.network import SnippetNetwork
from malcom.video.passes import Passes
from malcom.video.snippets import Features

SAMPLE_SNIPPETS = 256
SCALE_SNIPPETS = 64


@dataclass(frozen=True, eq=False)
class Places:
    """A site's bank of normal cells. It is made of the site's footage, and is never uploaded."""

    bank: Bank
    size: Size
    """Every video is brought to this size."""
    scale: HeatScale

    @classmethod
    def learn(
        cls, passes: Passes, rows: np.ndarray, fitted: np.ndarray, held_out: np.ndarray, seed: int
    ) -> "Places":
        """Return the places of the snippets `fitted` of `passes`, with a heat scale from those `held_out`.

        `rows` are all the snippets' features, by which the result is cached.
        """
        random = np.random.default_rng(seed)
        drawn = random.permutation(fitted)[:SAMPLE_SNIPPETS]

        def learned() -> dict[str, np.ndarray]:
            def sample(number: int, maps: list[torch.Tensor]) -> tuple[CellReader, list[np.ndarray]]:
                layers = [Layer(f"stage {place}", *each.shape[1:]) for place, each in enumerate(maps)]
                reader = CellReader(layers, tuple(range(len(maps))), 3)
                return reader, reader.sample(maps, [number], SAMPLE_CELLS // len(drawn), seed)

            readers, samples = zip(*passes.over(drawn, sample), strict=True)
            cells, origins = map(np.concatenate, zip(*samples, strict=True))
            bank = Bank.fit(readers[0], cells, origins, seed)

            normal = random.permutation(held_out if len(held_out) else fitted)[:SCALE_SNIPPETS]
            heat = heat_as_if_new(bank, passes, normal)
            return cls(bank, passes.size, HeatScale.of([heat.astype(np.float32)])).to_arrays()

        settings = BANK_VERSION, passes.network.key, passes.network.snippet_frames, seed
        return cls.from_arrays(cache.arrays(digest("video bank", rows, fitted, held_out, *settings), learned))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Places":
        """Return the places whose `to_arrays` gave `arrays`."""
        layers = [Layer(f"stage {place}", *shape) for place, shape in enumerate(arrays["shapes"].tolist())]
        bank, (height, width) = Bank.from_arrays(unnest("bank", arrays), layers), arrays["size"].tolist()
        if not (0 < min(height, width) <= max(height, width) <= MAX_SIDE and len(bank.cells) <= BANK_CELLS):
            raise ValueError("its bank has an impossible size")
        return cls(bank, (height, width), HeatScale(*arrays["scale"].tolist()))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return all that `from_arrays` needs, by name."""
        shapes = [(layer.channels, layer.height, layer.width) for layer in self.bank.reader.layers]
        own = {"shapes": shapes, "size": self.size, "scale": self.scale}
        return nest("bank", self.bank.to_arrays()) | {name: np.array(value) for name, value in own.items()}

    def heat(self, path: Path, features: Features, network: SnippetNetwork) -> np.ndarray:
        """Return (T, h, w), the distances to the bank, of the video `path` with `features` by `network`."""
        heat = np.empty((len(features.rows), *self.bank.reader.grid), np.float16)

        def measured() -> dict[str, np.ndarray]:
            for number, snippet in enumerate(network.snippets(read_frames(path, size=self.size))):
                heat[number] = _heat_of(self.bank, network.stages(cells=True).maps(snippet[None]))
            return {"heat": heat}

        key = digest("heat", features.rows, network.key, *self.to_arrays().values())
        return cache.arrays(key, measured)["heat"]


def heat_as_if_new(bank: Bank, passes: Passes, numbers: np.ndarray) -> np.ndarray:
    """Return (n, h, w) for the snippets `numbers` of `passes`, each against the `bank` of the other videos.

    A new video has no cells in the bank. With its own, a snippet would look more normal than a new one does.
    """

    def heat(number: int, maps: list[torch.Tensor]) -> np.ndarray:
        own, origins = (np.searchsorted(passes.starts, it, "right") for it in (number, bank.origins[:, 0]))
        others = origins != own
        return _heat_of(replace(bank, cells=bank.cells[others]) if others.any() else bank, maps)

    return np.array(passes.over(numbers, heat))


def _heat_of(bank: Bank, maps: Sequence[torch.Tensor]) -> np.ndarray:
    """Return (h, w) float16: the distances to `bank` of the one snippet that has these `maps`."""
    return bank.distances(maps).clamp(max=1e4).half().numpy().reshape(bank.reader.grid)
