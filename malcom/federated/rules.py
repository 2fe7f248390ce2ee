"""How a server merges the sites' weights: Flower's strategies, on named arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FLOWER_CLASSES = ("FedAvg", "FedMedian", "FedTrimmedAvg", "FedAvgM", "FedAdam", "FedYogi", "FedProx")
STRATEGIES = tuple(name.lower() for name in FLOWER_CLASSES)
SERVER_MOMENTUM = 0.9  # Flower's default is none
PROXIMAL_MU = 0.01
OPTIONS = {"fedavgm": {"server_momentum": SERVER_MOMENTUM}, "fedprox": {"proximal_mu": PROXIMAL_MU}}

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Upload:
    """What a site sends to the server after a round: its weights and its mean loss."""

    weights: Weights
    examples: int
    """How many clips or images they were trained on: the site's weight in an average."""
    loss: float


class Rule:
    """One of Flower's strategies, and the global weights that it has reached."""

    def __init__(self, name: str, weights: Weights) -> None:
        from flwr.common import ndarrays_to_parameters
        from flwr.server import strategy

        self.weights = weights
        self._steps = 0
        kind, options = getattr(strategy, FLOWER_CLASSES[STRATEGIES.index(name)]), OPTIONS.get(name, {})
        start = ndarrays_to_parameters(list(weights.values()))
        self._strategy = kind(initial_parameters=start, fit_metrics_aggregation_fn=lambda _: {}, **options)

    def merge(self, uploads: Sequence[Upload]) -> None:
        """Update the global weights from the sites' `uploads`. With none, they stay as they are."""
        from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays

        if not uploads:
            return
        results = []
        for upload in uploads:
            parameters = ndarrays_to_parameters([upload.weights[name] for name in self.weights])
            results.append((None, FitRes(Status(Code.OK, ""), parameters, upload.examples, {})))
        self._steps += 1
        merged, _ = self._strategy.aggregate_fit(self._steps, results, [])
        arrays = zip(self.weights.items(), parameters_to_ndarrays(merged), strict=True)
        self.weights = {name: new.astype(old.dtype) for (name, old), new in arrays}


def fault(weights: Weights, expected: Weights) -> str | None:
    """Say how `weights` differ from `expected` in names, shapes or types, or are not finite; else None."""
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
