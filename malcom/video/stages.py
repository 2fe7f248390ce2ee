"""The networks that look at snippets: VideoMAE, or a 2-D CNN.

The CNN sees motion because its three colour channels hold three moments.

"motion" shows it the second differences f(t−1) − 2f(t) + f(t+1) around the three inner frames, and
reads its first two stages. What stands still vanishes, and what moves fast stands out.
"frames" shows it the first, middle and last frame, and reads two deep stages, which know objects.
In both, the second and third stage describe a place.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from malcom.networks import hugging_face
from malcom.networks.capture import Network, Runner
from malcom.networks.loading import load_model
from malcom.networks.placement import area_resize
from malcom.pairs.pair_file import PairFile
from malcom.support.errors import MalcomError
from malcom.support.storage import digest
from malcom.video.frames import PICKED_FRAMES

MOTION_GAIN = 8.0
GRAIN_LEVELS, GRAIN_PIXELS = 8, 4
"""Second differences are only grain if they average fewer grey levels than this in squares of this side."""
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TIMM_STAGES = {"motion": (0, 1), "frames": (2, 3), "cells": (1, 2)}
PAIR_LAYERS = {"motion": slice(None, 2), "frames": slice(-2, None), "cells": slice(None, 3)}


class Stages:
    """Two stages of a frozen network. `run` gives their maps, and `view` is "motion" or "frames".

    For `cells`, the maps are pooled to the last stage's grid.
    """

    frames = PICKED_FRAMES
    fingerprint = ""

    def __init__(
        self, run: Callable, view: str, mean: Sequence[float], std: Sequence[float], cells: bool = False
    ) -> None:
        self._run, self._view, self._cells = run, view, cells
        self._mean, self._std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))

    def maps(self, snippets: np.ndarray) -> list[Tensor]:
        """Each stage's maps (N, C, h, w), for uint8 snippets (N, 5, H, W)."""
        frames = torch.from_numpy(snippets) / 255
        grey = len(self._mean) == 1
        if self._view == "motion":
            pictures = MOTION_GAIN * frames.diff(n=2, dim=1)
            pictures = pictures.abs().mean(dim=1, keepdim=True) if grey else pictures
        else:
            pictures = frames[:, ::2].mean(dim=1, keepdim=True) if grey else frames[:, ::2]
            pictures = (pictures - self._mean) / self._std
        with torch.no_grad():
            stages = self._run(pictures.contiguous(memory_format=torch.channels_last))
        return [area_resize(maps, stages[-1].shape[2:]) for maps in stages] if self._cells else stages

    def only_grain(self, snippet: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
        """Return (h, w) on `grid`: the cells around which the view shows nothing of `snippet` but grain."""
        if self._view != "motion":
            return np.zeros(grid, bool)
        changes = torch.from_numpy(snippet).float().diff(n=2, dim=0).abs()
        changes = functional.avg_pool2d(changes, GRAIN_PIXELS, ceil_mode=True)
        nearby = functional.max_pool2d(functional.adaptive_max_pool2d(changes, grid), 3, 1, 1)
        return (nearby.amax(dim=0) < GRAIN_LEVELS).numpy()

    def rows(self, snippets: np.ndarray) -> np.ndarray:
        """Return each map's mean, standard deviation and maximum, (N, 3, D), for `snippets` (N, 5, H, W)."""
        pooled = []
        for maps in self.maps(snippets):
            mean = maps.mean((2, 3), keepdim=True)
            deviation = (maps - mean).square().mean((2, 3)).sqrt()
            pooled.append(torch.stack([mean.flatten(1), deviation, maps.amax((2, 3))], dim=1))
        return torch.cat(pooled, dim=2).numpy()


class VideoMae(Stages):
    """The last tokens of transformers' VideoMAE `name`. For `cells`, each place's are averaged over time."""

    def __init__(self, name: str, cells: bool) -> None:
        loaded = hugging_face.load(name, Path.cwd(), None, None)
        config: Any = loaded.model.config
        if config.model_type != "videomae":
            raise MalcomError(f"hf:{name} is a {config.model_type}. For video, hf: takes only VideoMAE.")
        self.frames, self._side = config.num_frames, config.image_size
        self._grid = config.image_size // config.patch_size
        settings = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD} | loaded.preprocessing
        super().__init__(loaded.model, "frames", settings["mean"], settings["std"], cells)
        weights = (array.numpy() for array in loaded.model.state_dict().values())
        self.fingerprint = digest(self.frames, self._side, settings["mean"], settings["std"], *weights)

    def maps(self, snippets: np.ndarray) -> list[Tensor]:
        """The tokens as one map, the moments one below another, for uint8 snippets (N, frames, H, W)."""
        frames = functional.interpolate(
            torch.from_numpy(snippets) / 255, (self._side, self._side), mode="bilinear", antialias=True
        )
        with torch.no_grad():
            tokens = self._run((frames[:, :, None] - self._mean) / self._std).last_hidden_state
        tokens = tokens.mT.unflatten(2, (-1, self._grid, self._grid))
        return [tokens.mean(dim=2) if self._cells else tokens.flatten(2, 3)]


def timm_stages(name: str, view: str, cells: bool = False) -> Stages:
    """Load timm's pretrained network `name`, and return the stages for `view`, or for `cells`."""
    import timm

    indices = TIMM_STAGES["cells" if cells else view]
    try:
        model = timm.create_model(name, pretrained=True, features_only=True, out_indices=indices)
    except Exception as error:  # timm and the hub raise a dozen kinds for a wrong name or no connection
        raise MalcomError(
            f"timm:{name} could not be loaded ({error}). Its weights are downloaded once; "
            "without a connection, name a pair file as the network."
        ) from error
    config: Any = model.pretrained_cfg
    run = model.eval().to(memory_format=torch.channels_last)
    return Stages(run, view, config["mean"], config["std"], cells)


def pair_stages(pair: PairFile, view: str, cells: bool = False) -> Stages:
    """Load the network of the file `pair`, running no code, and return the stages for `view` or `cells`."""
    weights = pair.folder / pair.weights if pair.weights else None
    # A saved site names its network, and opening one must never run code.
    loaded = load_model(pair.architecture, weights, folder=pair.folder, allow_code=False)
    settings = loaded.preprocessing | pair.preprocessing
    if "mean" not in settings or "std" not in settings:
        raise MalcomError(f"The pair {pair.name!r} must give its model's mean and std.")

    @cache
    def runner(shape: torch.Size) -> Runner:
        return Network(loaded.model, pair.layers, torch.zeros(1, *shape), device="cpu", head=True).runner()

    def run(pictures: Tensor) -> list[Tensor]:
        return runner(pictures.shape[1:])(pictures)[1][PAIR_LAYERS["cells" if cells else view]][-2:]

    return Stages(run, view, settings["mean"], settings["std"], cells)
