"""The detectors' weights as named arrays: all that travels between a site and the server."""

import math

import numpy as np

from malcom.federated.rules import Weights

HIDDEN = 128
# How much of the cross-entropy falls to anomalous clips. At a half, logits settle near 0, where the
# fusion falls as they rise and the smoothness term flattens them; at a tenth they stay where it climbs.
ANOMALOUS_SHARE = 0.1


def initial_weights(rows: int, width: int, seed: int) -> Weights:
    """Return the starting weights, drawn from `seed`, for features of shape (rows, width).

    They are uniform within ±1/√(inputs), but for the last layers, which give every snippet the prior.
    With one row there is no CSAD.
    """
    shapes: dict[str, tuple[int, ...]] = {"caad.hidden": (HIDDEN, width), "caad.out": (1, HIDDEN)}
    if rows == 3:
        shapes |= {
            "csad.row_gate_in": (8, 3),
            "csad.row_gate_out": (3, 8),
            "csad.position_gate": (1, 2, 7),
            "csad.fold": (1, 3, 1),
            "csad.hidden": (HIDDEN, 2 * width),
            "csad.out": (1, HIDDEN),
        }
    random = np.random.default_rng(seed)
    weights = {}
    for layer, shape in shapes.items():
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        weights[f"{layer}.weight"] = random.uniform(-bound, bound, shape).astype(np.float32)
        weights[f"{layer}.bias"] = random.uniform(-bound, bound, shape[0]).astype(np.float32)
        if layer.endswith(".out"):
            weights[f"{layer}.weight"][:] = 0
            weights[f"{layer}.bias"][:] = math.log(ANOMALOUS_SHARE / (1 - ANOMALOUS_SHARE))
    return weights


def flatten(weights: Weights) -> np.ndarray:
    """Return `weights` as one vector, in the order of their names."""
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])
