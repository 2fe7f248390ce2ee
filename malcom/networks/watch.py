"""Whether a model's weights are still those that were fitted on. The user may go on training it."""

import torch

from malcom.networks.checkpoints import weights_fingerprint
from malcom.networks.placement import exclusive


class WeightsWatch:
    """A model's weights as they were when this was made."""

    def __init__(self, model: torch.nn.Module):
        self._model = model
        self._device = next((weight.device for weight in model.parameters()), torch.device("cpu"))
        with exclusive(self._device):
            self.fingerprint = weights_fingerprint(model)
            self._sums = self._current_sums()

    def changed(self) -> bool:
        """Whether the weights have changed. It compares their sums, and hashes only if those differ."""
        with exclusive(self._device):
            sums = self._current_sums()
            if sums != self._sums and weights_fingerprint(self._model) != self.fingerprint:
                return True
        self._sums = sums
        return False

    def _current_sums(self) -> list[float]:
        values = self._model.state_dict().values()
        return [float(each.sum()) for each in values if torch.is_tensor(each) and each.is_floating_point()]
