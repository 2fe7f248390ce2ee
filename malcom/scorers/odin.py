"""ODIN (Liang et al. 2018): the softmax at a high temperature, after a step that makes the network surer.

    S(x) = max softmax(logits(x) / T)
    x̃ = x + ε · sign ∇ log S(x)
    score(x) = −T · log(K · S(x̃)), for K classes

The paper's score is −S(x̃), which ranks images the same, but differs from −1/K only in its fourth digit.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from malcom.adversarial import against, attack
from malcom.scorers.base import Scorer
from malcom.table import FeatureTable, NetworkAccess


class OdinScorer(Scorer):
    """Flags the images of which a small step cannot make the network sure.

    Args:
        temperature: T.
        epsilon: ε, as a share of the range from black to white. For tensors, it is in their own units.
    """

    name = "odin"
    title = "ODIN"
    source = "Liang et al. 2018"
    summary = "a low top probability, after a step that raises it"
    needs = ("network", "logits")

    def __init__(self, temperature: float = 1000.0, epsilon: float = 0.0014):
        self.temperature, self.epsilon = temperature, epsilon

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return np.concatenate([self._scores(table.network, batch) for batch in table.batches()])

    def _scores(self, network: NetworkAccess, images: Tensor) -> np.ndarray:
        stepped = attack(partial(self._log_odds, network), images, in_input_units(network, self.epsilon))
        with torch.no_grad():
            logits = network.logits(stepped).cpu().double()
        top = (logits / self.temperature).log_softmax(1).amax(1)
        return -self.temperature * (top + math.log(logits.shape[1])).numpy()

    def _log_odds(self, network: NetworkAccess, images: Tensor) -> Tensor:
        logits = network.logits(images)
        return -against(logits / self.temperature, logits.argmax(1))


def in_input_units(network: NetworkAccess, share: float) -> float | Tensor:
    """Return a `share` of the range from black to white as `network` takes it. Tensors have no such range."""
    if network.pixel_range is None:
        return share
    black, white = network.pixel_range
    return share * (white - black)
