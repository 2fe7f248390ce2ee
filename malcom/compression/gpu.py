"""LZW lengths of maps that lie on a torch device."""

import numpy as np
import torch

from malcom.compression.coder import LayerCoder


def device_lengths(coder: LayerCoder, maps: torch.Tensor) -> np.ndarray:
    """C(x), C(xy) and C(yx), int32 (3, N, C), of maps (N, C, H, W) on any device."""
    return coder.lengths(maps.detach().float().cpu().numpy())
