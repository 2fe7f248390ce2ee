"""How blurred a picture is: a blurred picture loses little when it is blurred again."""

import numpy as np
import scipy
import torch

SIGMA = 2.0


def blur(images: torch.Tensor) -> np.ndarray:
    """Return (N,) for `images` (N, C, H, W): the log share of the Laplacian's variance that a blur leaves.

    Unlike that variance itself, the share does not depend on contrast or on how much the picture shows.
    """
    grey = images.float().mean(dim=1).cpu().numpy()
    if min(grey.shape[1:]) < 3:
        return np.zeros(len(grey), np.float32)
    edges = (
        4 * grey[:, 1:-1, 1:-1]
        - grey[:, :-2, 1:-1]
        - grey[:, 2:, 1:-1]
        - grey[:, 1:-1, :-2]
        - grey[:, 1:-1, 2:]
    )
    left = scipy.ndimage.gaussian_filter(edges, (0, SIGMA, SIGMA))
    return np.log((left.var(axis=(1, 2)) + 1e-12) / (edges.var(axis=(1, 2)) + 1e-12))
