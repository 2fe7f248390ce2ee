"""The full Mahalanobis detector (Lee et al. 2018): each tapped layer, after a step towards its nearest class.

    M(x) = min over classes k of (m(x) − μₖ)ᵀ Σ⁺ (m(x) − μₖ), where m(x) is the mean of each of a layer's maps
    x̃ = x − ε · sign ∇ M(x), for each layer
    score(x) = b + Σ over layers of α · M(x̃)

α and b are a logistic regression's. As in the paper's variant without OOD images, it learns to tell FGSM
copies of some fitting images from those images and from copies with random noise.
"""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from malcom.adversarial import against, attack
from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation, explain_parts
from malcom.scorers.gaussian import Gaussian
from malcom.scorers.mahalanobis import PoolingScorer
from malcom.scorers.odin import in_input_units
from malcom.scorers.own_classes import split_off
from malcom.scorers.pooling import Pooling
from malcom.scorers.state import State, nest, unnest
from malcom.table import FeatureTable, NetworkAccess

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 250
"""Of the fitting images, for the regression. The Gaussians do not see them."""
FGSM_RADIUS = 0.05
NOISE = FGSM_RADIUS / 4
"""The noise's deviation. Both are shares of the range from black to white, as in the authors' code."""


class MahalanobisEnsembleScorer(Scorer):
    """Flags the images that stay far from every class, in the layers that show an attack best.

    Args:
        epsilon: ε, as a share of the range from black to white. For tensors, it is in their own units.
        seed: draws the regression's images and their noise.
    """

    name = "mahalanobis-ensemble"
    title = "Mahalanobis ensemble"
    source = "Lee et al. 2018"
    summary = "weighted distances in all taps, after a step that shortens each"
    needs = ("network", "gap", "logits")
    learns_from_attacks = True

    gaussians_: dict[str, Gaussian]

    def __init__(self, epsilon: float = 0.002, seed: int | None = None):
        self.epsilon, self.seed = epsilon, seed

    def warm_up(self) -> None:
        import_module("sklearn.linear_model")

    def fit(self, table: FeatureTable) -> Self:
        from sklearn.linear_model import LogisticRegression

        fitting, held_out = split_off(table, HELD_OUT_SHARE, MOST_HELD_OUT, self.seed or 0)
        layers = {name: PoolingScorer(Pooling(("gap",), (name,))).fit(fitting) for name in table.layer_names}
        self.gaussians_ = {name: layer.gaussian_ for name, layer in layers.items()}
        for note in (note for layer in layers.values() for note in layer.notes_):
            self.note(note)
        clean, noisy, attacked = self._examples(held_out)
        distances = np.concatenate([clean, noisy, attacked])
        centre, spread = distances.mean(axis=0), distances.std(axis=0) + 1e-30
        is_attacked = np.arange(len(distances)) >= 2 * len(clean)
        regression = LogisticRegression().fit((distances - centre) / spread, is_attacked)
        self.weights_ = regression.coef_[0] / spread
        self.bias_ = float(regression.intercept_[0] - self.weights_ @ centre)
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        distances = np.concatenate([self.distances(table.network, batch) for batch in table.batches()])
        return distances @ self.weights_ + self.bias_

    def explain(self, row: FeatureTable) -> Explanation:
        """Return one contribution for each layer, and the regression's bias."""
        shares = self.distances(row.network, next(row.batches()))[0] * self.weights_
        return explain_parts(dict(zip(self.gaussians_, shares, strict=True)) | {"bias": self.bias_})

    def distances(self, network: NetworkAccess, images: Tensor) -> np.ndarray:
        """Return M(x̃) (n, layers) for `images` (n, C, H, W)."""
        means: Callable[..., list[Tensor]] = partial(network.maps, reduce=lambda maps: maps.mean((2, 3)))
        step, point, found = in_input_units(network, self.epsilon), images.clone().requires_grad_(), []
        # One pass serves the gradients of all layers.
        for (name, gaussian), mean in zip(
            self.gaussians_.items(), means(point, [*self.gaussians_]), strict=True
        ):
            slopes = torch.from_numpy(gaussian.slopes(_as_array(mean)))
            (gradient,) = torch.autograd.grad(mean, point, slopes.float().to(mean), retain_graph=True)
            with torch.no_grad():
                (stepped,) = means(images - step * gradient.sign(), [name])
            found.append(gaussian.distances(_as_array(stepped)))
        return np.column_stack(found)

    def state(self) -> State:
        arrays = {"weights": self.weights_}
        for place, gaussian in enumerate(self.gaussians_.values()):
            arrays |= nest(str(place), gaussian.to_arrays())
        return arrays, {"layers": list(self.gaussians_), "bias": self.bias_}

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        layers = enumerate(recipe["layers"])
        self.gaussians_ = {name: Gaussian.from_arrays(unnest(str(place), arrays)) for place, name in layers}
        self.weights_, self.bias_ = arrays["weights"], recipe["bias"]

    def _examples(self, table: FeatureTable) -> np.ndarray:
        """(3, N, layers): the distances of the images of `table`, of noisy copies and of FGSM copies."""
        network, bounds, found = table.network, table.network.pixel_range, []
        random = torch.Generator().manual_seed(self.seed or 0)

        def loss(images: Tensor) -> Tensor:
            logits = network.logits(images)
            return against(logits, logits.argmax(1))

        for clean in table.batches():
            noisy = clean + in_input_units(network, NOISE) * torch.randn(clean.shape, generator=random).to(
                clean
            )
            attacked = attack(loss, clean, in_input_units(network, FGSM_RADIUS), bounds=bounds)
            copies = clean, noisy.clamp(*bounds) if bounds else noisy, attacked
            found.append(np.stack([self.distances(network, each) for each in copies]))
        return np.concatenate(found, axis=1)


def _as_array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()
