"""`patch-knn` on snippets: each place's distance to the nearest in a bank from the site's normal clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from malcom.detectors.heat import HeatScale
from malcom.features.bank import BANK_VERSION, SAMPLE_CELLS, Bank, CellReader
from malcom.scorers.patch_knn import hottest_mean
from malcom.scorers.state import nest, unnest
from malcom.support import cache
from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom.table import Layer
from malcom.video.footage import Footage
from malcom.video.frames import Size, read_frames
from malcom.video.network import SnippetNetwork
from malcom.video.passes import Passes
from malcom.video.settings import Training
from malcom.video.snippets import Features

SAMPLE_SNIPPETS = 256
SCALE_SNIPPETS = 64
SHARE = 0.02
ROW_BLUR = 2.0
"""In cells."""


@dataclass(frozen=True, eq=False)
class Places:
    """A site's bank of normal cells. It is made of the site's footage, and is never uploaded."""

    bank: Bank
    size: Size
    """Every video is brought to this size."""
    usual: np.ndarray
    """(h,): the usual distance in each row of cells, which evens out perspective."""
    scale: HeatScale

    @classmethod
    def learn(cls, site: str, footage: Footage, training: Training, progress: Progress) -> "Places":
        """Return the places of `site`, from the normal clips of `footage` that `training` fits on."""
        assert footage.network is not None
        clips, videos = footage.clips(site), footage.sites[site]
        fitted, held_out = map(clips.snippets, clips.split_normal(training.false_alarm_rate, training.seed))
        size = next(read_frames(videos[0].path)).shape
        passes = Passes(videos, footage.network, size, f"Normal places at {site}", progress, cells=True)
        random = np.random.default_rng(training.seed)
        drawn = random.permutation(fitted)[:SAMPLE_SNIPPETS]

        def learned() -> dict[str, np.ndarray]:
            def sample(number: int, maps: list[torch.Tensor]) -> tuple[CellReader, list[np.ndarray]]:
                layers = [Layer(f"stage {place}", *each.shape[1:]) for place, each in enumerate(maps)]
                reader = CellReader(layers, tuple(range(len(maps))), 3)
                return reader, reader.sample(maps, [number], SAMPLE_CELLS // len(drawn), training.seed)

            readers, samples = zip(*passes.over(drawn, sample), strict=True)
            cells, origins = map(np.concatenate, zip(*samples, strict=True))
            bank = Bank.fit(readers[0], cells, origins, training.seed)

            def distances(numbers: np.ndarray) -> np.ndarray:
                return np.concatenate(passes.over(numbers, lambda _, maps: _distances(bank, maps)))

            known = distances(drawn[:SCALE_SNIPPETS])
            rows = gaussian_filter1d(known.mean(axis=(0, 2)), ROW_BLUR)
            usual = np.maximum(rows, rows.mean() / 2) + 1e-6  # a blank sky must not make every speck hot
            normal = distances(random.permutation(held_out)[:SCALE_SNIPPETS]) if len(held_out) else known
            return cls(bank, size, usual, HeatScale.of([normal / usual[:, None]])).to_arrays()

        settings = BANK_VERSION, footage.network.key, footage.reading.snippet_frames, training.seed
        return cls.from_arrays(
            cache.arrays(digest("places", clips.rows, fitted, held_out, *settings), learned)
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Places":
        """Return the places whose `to_arrays` gave `arrays`."""
        layers = [Layer(f"stage {place}", *shape) for place, shape in enumerate(arrays["shapes"].tolist())]
        bank, (height, width) = Bank.from_arrays(unnest("bank", arrays), layers), arrays["size"].tolist()
        if arrays["usual"].shape != bank.reader.grid[:1] or not (arrays["usual"] > 0).all():
            raise ValueError("its usual heat does not fit its bank")
        return cls(bank, (height, width), arrays["usual"], HeatScale(*arrays["scale"].tolist()))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return all that `from_arrays` needs, by name."""
        shapes = [(layer.channels, layer.height, layer.width) for layer in self.bank.reader.layers]
        own = {"shapes": shapes, "size": self.size, "usual": self.usual, "scale": self.scale}
        return nest("bank", self.bank.to_arrays()) | {name: np.array(value) for name, value in own.items()}

    def heat(self, path: Path, features: Features, network: SnippetNetwork) -> np.ndarray:
        """Return (T, h, w), about 1 where usual, for the video `path` with `features` from `network`."""
        heat = np.empty((len(features.rows), *self.bank.reader.grid), np.float16)

        def measured() -> dict[str, np.ndarray]:
            for number, snippet in enumerate(network.snippets(read_frames(path, size=self.size))):
                heat[number] = self.of_maps(network.stages(cells=True).maps(snippet[None]))[0]
            return {"heat": heat}

        key = digest("heat", features.rows, network.key, *self.to_arrays().values())
        return cache.arrays(key, measured)["heat"]

    def of_maps(self, maps: Sequence[torch.Tensor]) -> np.ndarray:
        """Return the heat (n, h, w) of the snippets with these `maps`."""
        return (_distances(self.bank, maps) / self.usual[:, None]).clip(max=1e4).astype(np.float16)


def snippet_scores(heat: np.ndarray) -> np.ndarray:
    """Return (T,): the mean of the hottest cells of each of `heat` (T, h, w)."""
    return hottest_mean(heat.astype(np.float32), SHARE)


def _distances(bank: Bank, maps: Sequence[torch.Tensor]) -> np.ndarray:
    return bank.distances(maps).numpy().reshape(-1, *bank.reader.grid)
