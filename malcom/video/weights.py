"""The detectors' weights as named arrays: all that travels between a site and the server."""

import math
from dataclasses import dataclass

import numpy as np

HIDDEN = 128
# How much of the cross-entropy falls to anomalous clips. At a half, logits settle near 0, where the
# fusion falls as they rise and the smoothness term flattens them; at a tenth they stay where it climbs.
ANOMALOUS_SHARE = 0.1

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Upload:
    """What a site sends to the server after a round: its weights and its mean loss."""

    weights: Weights
    clips: int
    """How many clips they were trained on: the site's weight in an average."""
    loss: float


def layer_shapes(rows: int, width: int) -> dict[str, tuple[int, ...]]:
    """The layers for features of shape (rows, width). With one row there is no CSAD."""
    caad = {"caad.hidden": (HIDDEN, width), "caad.out": (1, HIDDEN)}
    csad = {
        "csad.row_gate_in": (8, 3),
        "csad.row_gate_out": (3, 8),
        "csad.position_gate": (1, 2, 7),
        "csad.fold": (1, 3, 1),
        "csad.hidden": (HIDDEN, 2 * width),
        "csad.out": (1, HIDDEN),
    }
    return caad | csad if rows == 3 else dict(caad)


def initial_weights(rows: int, width: int, seed: int) -> Weights:
    """Return the starting weights, drawn from `seed`, for features of shape (rows, width).

    They are uniform within ±1/√(inputs), but for the last layers, which give every snippet the prior.
    """
    random = np.random.default_rng(seed)
    weights = {}
    for layer, shape in layer_shapes(rows, width).items():
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        weights[f"{layer}.weight"] = random.uniform(-bound, bound, shape).astype(np.float32)
        weights[f"{layer}.bias"] = random.uniform(-bound, bound, shape[0]).astype(np.float32)
        if layer.endswith(".out"):
            weights[f"{layer}.weight"][:] = 0
            weights[f"{layer}.bias"][:] = math.log(ANOMALOUS_SHARE / (1 - ANOMALOUS_SHARE))
    return weights


def fault(weights: Weights, expected: Weights) -> str | None:
    """What keeps `weights` from standing in for `expected`, if anything."""
    if weights.keys() != expected.keys():
        odd = min(weights.keys() ^ expected.keys())
        return f"{odd} is missing" if odd in expected else f"{odd!r} is not one of the model's arrays"
    for name, array in weights.items():
        if array.shape != expected[name].shape:
            return f"{name} has the shape {array.shape}, not {expected[name].shape}"
        if array.dtype != expected[name].dtype:
            return f"{name} holds {array.dtype}, not {expected[name].dtype}"
        if not np.isfinite(array).all():
            return f"{name} holds NaN or infinity"
    return None


def flatten(weights: Weights) -> np.ndarray:
    """Return `weights` as one vector, in the order of their names."""
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])
