"""Whether a model is still the one that was fitted on. It is the user's, who may go on training it."""

import numpy as np
import torch

from malcom.errors import MalcomError
from malcom.features.extractor import capture
from malcom.networks.capture import Network
from malcom.networks.checkpoints import weights_fingerprint
from malcom.networks.placement import exclusive

PROBE_TOLERANCE = 0.05
"""Well above the float noise between devices, and below what another activation or stride does."""


class Weights:
    """A model's weights as they were when this was made."""

    def __init__(self, model: torch.nn.Module):
        self._model = model
        self._device = next((weight.device for weight in model.parameters()), torch.device("cpu"))
        with exclusive(self._device):
            self.fingerprint = weights_fingerprint(model)
            self._sums = self._current_sums()

    def changed(self) -> bool:
        """Sums are quick and nearly always settle it. When they differ, it may be by float noise alone."""
        with exclusive(self._device):
            sums = self._current_sums()
            if sums != self._sums and weights_fingerprint(self._model) != self.fingerprint:
                return True
        self._sums = sums
        return False

    def _current_sums(self) -> list[float]:
        values = self._model.state_dict().values()
        return [float(each.sum()) for each in values if torch.is_tensor(each) and each.is_floating_point()]


def probe(network: Network) -> np.ndarray | None:
    """The maps' means and the network's output for a fixed pattern: they change with the network's `forward`.

    None if the network has no finite answer to it.
    """
    pattern = np.sin(np.arange(np.prod(network.image_shape), dtype=np.float64) ** 1.5)
    try:
        outputs = capture(network, torch.from_numpy(pattern).reshape(1, *network.image_shape))
    except MalcomError:
        return None
    return np.concatenate([outputs.gap[0], outputs.answer[0]])


def probes_agree(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    if one is None or other is None or one.shape != other.shape:
        return False
    return bool(np.linalg.norm(one - other) <= PROBE_TOLERANCE * np.linalg.norm(one))


def repeatable_probe(network: Network) -> np.ndarray | None:
    """None also for a network that is random even in eval mode, which would fail its own probe."""
    answer, again = probe(network), probe(network)
    return answer if answer is not None and again is not None and np.array_equal(answer, again) else None
