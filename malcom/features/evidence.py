"""Why this class: what each channel adds to the lead of the predicted class over another."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from malcom.networks.capture import Network, as_logits
from malcom.networks.tracing import gradient_times_maps
from malcom.support.errors import MalcomError
from malcom.table import ClassMeans


@dataclass(frozen=True)
class Evidence:
    """One image's evidence for the class `predicted` over the class `against`."""

    predicted: int
    against: int
    lead: float
    """The difference of their logits or, without a head, of their cosine similarities."""
    cells: dict[str, np.ndarray]
    """For each tapped layer, (C, H, W): its maps times the gradient of `lead`."""
    exact_layer: str | None
    """The layer whose cells, with `bias`, add up to `lead`. The other layers' are estimates."""
    bias: float
    """The difference of the head's two biases; 0 without an exact layer."""

    def by_channel(self, layer: str) -> np.ndarray:
        """Return (C,): what each channel of `layer` adds to the lead."""
        return self.cells[layer].sum((1, 2), dtype=np.float64)

    def to_frame(self) -> pd.DataFrame:
        """Return the table that `Pair.evidence` describes."""
        rows = [
            (layer, channel, value, layer == self.exact_layer)
            for layer in self.cells
            for channel, value in enumerate(self.by_channel(layer))
        ]
        frame = pd.DataFrame(rows, columns=["layer", "channel", "value", "exact"])
        frame.attrs = {name: getattr(self, name) for name in ("predicted", "against", "lead", "bias")}
        return frame


def weigh(
    network: Network, image: Tensor, class_means: ClassMeans | None, label: int, against: int | None = None
) -> Evidence:
    """Weigh the evidence for the class that a network predicts.

    Args:
        network: the network and its taps.
        image: (1, C, H, W).
        class_means: give the predictions of a network without a head.
        label: the true class, or -1.
        against: the other class. None takes `label` if the prediction is wrong, and else the runner-up.
    """
    if network.headless and (class_means is None or len(class_means.labels) < 2):
        raise MalcomError(
            "The network has no head, and its images have fewer than two classes to tell apart."
        )
    found: list[tuple[int, int, float]] = []

    def lead(output: Tensor) -> Tensor:
        if class_means is None:
            scores = as_logits(output)[0]
            classes = list(range(len(scores)))
        else:  # The length is held fixed: otherwise the cells of a network without biases would add up to 0.
            scores = torch.tensor(class_means.directions).to(output) @ output[0] / output.detach().norm()
            classes = class_means.labels.tolist()
        first, second = (
            classes[place] for place in scores.argsort(descending=True, stable=True)[:2].tolist()
        )
        other = against if against is not None else label if label in classes and label != first else second
        difference = scores[classes.index(first)] - scores[classes.index(other)]
        found.append((first, other, float(difference.detach())))
        return difference

    if against is not None and class_means is not None and against not in class_means.labels:
        raise MalcomError(f"No fitting image is of class {against}, so nothing speaks for it.")
    cells = {name: values.numpy() for name, values in gradient_times_maps(network, image, lead).items()}
    predicted, other, difference = found[0]
    if not np.isfinite(difference):
        raise MalcomError("The network gives NaN or infinity for this image, so it predicts no class.")
    if network.head_weights is None or not network.embedding_is_gap:
        return Evidence(predicted, other, difference, cells, None, 0.0)
    biases = network.head_weights[1]
    return Evidence(
        predicted, other, difference, cells, network.layers[-1].name, float(biases[predicted] - biases[other])
    )
