"""A picture's coarse spectrum, by which its flipped and turned copies are known.

A flip changes only the signs of a cosine transform, and a quarter turn also transposes it.
"""

from functools import lru_cache

import numpy as np
import torch

FREQUENCIES = 8
"""From 1 on. Frequency 0, in either direction, holds the brightness and the borders of a padded picture."""
UPPER = np.triu_indices(FREQUENCIES)


def spectrum(images: torch.Tensor) -> np.ndarray:
    """Return (N, 72) float32 for the middle channel of `images` (N, C, H, W), whatever its contrast."""
    down, across = (_cosines(length).to(images.device) for length in images.shape[2:])
    with torch.autocast(images.device.type, enabled=False):
        sizes = (down @ images[:, images.shape[1] // 2].float() @ across.T).abs().cpu().numpy()
    upper, lower = sizes[:, UPPER[0], UPPER[1]], sizes[:, UPPER[1], UPPER[0]]
    sizes = np.hstack([np.maximum(upper, lower), np.minimum(upper, lower)])
    return sizes / (np.linalg.norm(sizes, axis=1, keepdims=True) + np.float32(1e-5))


@lru_cache(maxsize=8)
def _cosines(length: int) -> torch.Tensor:
    angles = np.outer(np.arange(1, FREQUENCIES + 1), np.arange(length) + 0.5) * np.pi / length
    return torch.from_numpy((np.cos(angles) / length).astype(np.float32))
