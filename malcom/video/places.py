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


@dataclass(frozen=True, eq=False)
class Places:
    """A site's bank of normal cells. It is made of the site's footage, and is never uploaded."""

    bank: Bank
    size: Size
    """Every video is brought to this size."""
    scale: HeatScale
    allows_smoothing: bool = False
    """Whether smoothed grain counts as normal; see `heat`. Sites saved without this score as they did."""

    @classmethod
    def learn(
        cls, passes: Passes, normal: np.ndarray, checked: np.ndarray, folds: np.ndarray, seed: int
    ) -> tuple["Places", np.ndarray]:
        """Return the places of the snippets `normal` of `passes`, and the heat (n, h, w) of those `checked`.

        That heat is against the cells of the other `folds`. With its own, a snippet would look more normal
        than a new one does. `checked` is sorted, and its normal snippets set the heat scale.
        """
        drawn = np.random.default_rng(seed).permutation(normal)[:SAMPLE_SNIPPETS]

        def learned() -> dict[str, np.ndarray]:
            def sample(number: int, maps: list[torch.Tensor]) -> tuple[CellReader, list[np.ndarray]]:
                layers = [Layer(f"stage {place}", *each.shape[1:]) for place, each in enumerate(maps)]
                reader = CellReader(layers, tuple(range(len(maps))), 3)
                return reader, reader.sample(maps, [number], SAMPLE_CELLS // len(drawn), seed)

            readers, samples = zip(*passes.over(drawn, sample), strict=True)
            cells, origins = map(np.concatenate, zip(*samples, strict=True))
            bank = Bank.fit(readers[0], cells, origins, seed)

            def heat_as_if_new(number: int, maps: list[torch.Tensor]) -> np.ndarray:
                others = folds[bank.origins[:, 0]] != folds[number]
                return _heat_of(replace(bank, cells=bank.cells[others]) if others.any() else bank, maps)

            heat = np.array(passes.over(checked, heat_as_if_new))
            scale = HeatScale.of([heat[np.isin(checked, normal)].astype(np.float32)])
            return cls(bank, passes.size, scale).to_arrays() | {"heat": heat}

        arrays = cache.arrays(digest("video bank", BANK_VERSION, passes.key, normal, checked, seed), learned)
        return replace(cls.from_arrays(arrays), allows_smoothing=True), arrays["heat"]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Places":
        """Return the places whose `to_arrays` gave `arrays`."""
        layers = [Layer(f"stage {place}", *shape) for place, shape in enumerate(arrays["shapes"].tolist())]
        bank, (height, width) = Bank.from_arrays(unnest("bank", arrays), layers), arrays["size"].tolist()
        if not (0 < min(height, width) <= max(height, width) <= MAX_SIDE and len(bank.cells) <= BANK_CELLS):
            raise ValueError("its bank has an impossible size")
        return cls(bank, (height, width), HeatScale(*arrays["scale"].tolist()), "smoothing" in arrays)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return all that `from_arrays` needs, by name."""
        shapes = [(layer.channels, layer.height, layer.width) for layer in self.bank.reader.layers]
        own = {"shapes": shapes, "size": self.size, "scale": self.scale}
        own |= {"smoothing": [1]} if self.allows_smoothing else {}
        return nest("bank", self.bank.to_arrays()) | {name: np.array(value) for name, value in own.items()}

    def heat(self, path: Path, features: Features, network: SnippetNetwork) -> np.ndarray:
        """Return (T, h, w), the distances to the bank, of the video `path` with `features` by `network`.

        Interpolating or resizing smooths a camera's grain, which the bank has learned as normal. So in such
        snippets, places with nothing but grain get at most the usual heat.
        """
        grid, cut = self.bank.reader.grid, features.cut
        heat = np.empty((len(features.rows), *grid), np.float16)

        def measured() -> dict[str, np.ndarray]:
            stages, is_resized = network.stages(cells=True), next(read_frames(path)).shape != self.size
            for number, snippet in enumerate(cut.pictures(path, stages.frames, self.size)):
                heat[number] = own = _heat_of(self.bank, stages.maps(snippet[None]))
                if self.allows_smoothing and (is_resized or cut.share[number].any()):
                    is_grain = stages.only_grain(snippet, grid)
                    heat[number, is_grain] = own[is_grain].clip(max=self.scale.usual)
            return {"heat": heat}

        key = digest("heat", features.key, network.key, *self.to_arrays().values())
        return cache.arrays(key, measured)["heat"]


def _heat_of(bank: Bank, maps: Sequence[torch.Tensor]) -> np.ndarray:
    """Return (h, w) float16: the distances to `bank` of the one snippet that has these `maps`."""
    return bank.distances(maps).clamp(max=1e4).half().numpy().reshape(bank.reader.grid)
