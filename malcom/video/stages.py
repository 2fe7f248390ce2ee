"""A 2-D CNN that sees motion, because its three colour channels hold three moments.

"motion" shows it the second differences f(t−1) − 2f(t) + f(t+1) around the three inner frames, and
reads its first two stages. What stands still vanishes, and what moves fast stands out.
"frames" shows it the first, middle and last frame, and reads two deep stages, which know objects.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from malcom.pairs.pair_file import PairFile
from malcom.support.errors import MalcomError

MOTION_GAIN = 8.0
TIMM_STAGES = {"motion": (0, 1), "frames": (2, 3)}
PAIR_LAYERS = {"motion": slice(None, 2), "frames": slice(-2, None)}


class Stages:
    """Two stages of a frozen network. `run` gives their maps, and `view` is "motion" or "frames"."""

    def __init__(
        self, run: Callable[[Tensor], list[Tensor]], view: str, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        self._run, self._view = run, view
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
            return self._run(pictures.contiguous(memory_format=torch.channels_last))

    def rows(self, snippets: np.ndarray) -> np.ndarray:
        """Return each map's mean, standard deviation and maximum, (N, 3, D), for `snippets` (N, 5, H, W)."""
        pooled = []
        for maps in self.maps(snippets):
            mean = maps.mean((2, 3), keepdim=True)
            deviation = (maps - mean).square().mean((2, 3)).sqrt()
            pooled.append(torch.stack([mean.flatten(1), deviation, maps.amax((2, 3))], dim=1))
        return torch.cat(pooled, dim=2).numpy()


def timm_stages(name: str, view: str) -> Stages:
    """Load timm's pretrained network `name`, and return the stages that `view` reads."""
    import timm

    try:
        model = timm.create_model(name, pretrained=True, features_only=True, out_indices=TIMM_STAGES[view])
    except Exception as error:  # timm and the hub raise a dozen kinds for a wrong name or no connection
        raise MalcomError(
            f"timm:{name} could not be loaded ({error}). Its weights are downloaded once; "
            "without a connection, name a pair file as the network."
        ) from error
    config: Any = model.pretrained_cfg
    return Stages(model.eval().to(memory_format=torch.channels_last), view, config["mean"], config["std"])


def pair_stages(pair: PairFile, view: str) -> Stages:
    """Load the network of the file `pair`, running no code, and return the stages that `view` reads."""
    from malcom.networks.capture import Network, Runner
    from malcom.networks.loading import load_model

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
        return runner(pictures.shape[1:])(pictures)[1][PAIR_LAYERS[view]]

    return Stages(run, view, settings["mean"], settings["std"])
