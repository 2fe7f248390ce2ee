"""Whether a network still computes what it did, going by its answer to a fixed image."""

import numpy as np
import torch

from malcom.features.extractor import capture
from malcom.networks.capture import Network
from malcom.support.errors import MalcomError

PROBE_TOLERANCE = 0.05
"""Well above the float noise between devices, and below what another activation or stride does."""


def patterns(network: Network, count: int = 1) -> torch.Tensor:
    """Return `count` inputs (count, C, H, W) of falling contrast, the same with any library or processor."""
    values = np.sin(np.arange(np.prod(network.image_shape), dtype=np.float64) ** 1.5)
    contrasts = np.linspace(1, 0, count, endpoint=False)
    return torch.from_numpy(np.outer(contrasts, values)).reshape(count, *network.image_shape)


def probe(network: Network) -> np.ndarray | None:
    """The maps' means and the network's output for a fixed pattern: they change with the network's `forward`.

    None if the network has no finite answer to it.
    """
    try:
        outputs = capture(network, patterns(network))
    except MalcomError:
        return None
    return np.concatenate([outputs.gap[0], outputs.answer[0]])


def probes_agree(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    """Whether the probes `one` and `other` both exist and agree within `PROBE_TOLERANCE`."""
    if one is None or other is None or one.shape != other.shape:
        return False
    return bool(np.linalg.norm(one - other) <= PROBE_TOLERANCE * np.linalg.norm(one))


def repeatable_probe(network: Network) -> np.ndarray | None:
    """Return `probe(network)`, or None if the network is random even in eval mode."""
    answer, again = probe(network), probe(network)
    return answer if answer is not None and again is not None and np.array_equal(answer, again) else None
