"""The detectors of the library pytorch-ood (Kirchheim et al. 2022), run on the feature table.

The library's own code fits and scores. It is given logits or embeddings in place of images, and a linear
layer with the head's weights in place of the network. It is imported only when a detector is run.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from malcom.scorers.base import Scorer
from malcom.scorers.state import State, nest, unnest
from malcom.support.errors import MalcomError, NotApplicableError
from malcom.table import FeatureTable

PREFIX = "pytorch-ood:"
INSTALL = "pip install pytorch-ood"
LOGITS, EMBEDDING, HEAD = ("logits",), ("embedding",), ("embedding", "head")


class Method(NamedTuple):
    """What is known of one of the library's detectors without importing it."""

    needs: tuple[str, ...]
    source: str
    summary: str


METHODS = {
    "MaxSoftmax": Method(LOGITS, "Hendrycks and Gimpel 2017", "a low top probability"),
    "TemperatureScaling": Method(LOGITS, "Guo et al. 2017", "a low top probability, at a fitted temperature"),
    "MaxLogit": Method(LOGITS, "Hendrycks et al. 2022", "a low top logit"),
    "EnergyBased": Method(LOGITS, "Liu et al. 2020", "little evidence for any class"),
    "Entropy": Method(LOGITS, "Chan et al. 2021", "the softmax's entropy"),
    "GEN": Method(LOGITS, "Liu et al. 2023", "the softmax's generalized entropy"),
    "KLMatching": Method(LOGITS, "Hendrycks et al. 2022", "a softmax unlike any class's usual one"),
    "OpenMax": Method(LOGITS, "Bendale and Boult 2016", "the probability of an unknown class"),
    "KNN": Method(EMBEDDING, "Sun et al. 2022", "distance to the 50th nearest fitting image"),
    "Mahalanobis": Method(EMBEDDING, "Lee et al. 2018", "distance to the nearest class"),
    "RMD": Method(EMBEDDING, "Ren et al. 2021", "distance to the nearest class, less that to all"),
    "GMM": Method(EMBEDDING, "pytorch-ood", "low likelihood under one Gaussian for each class"),
    "ViM": Method(HEAD, "Wang et al. 2022", "energy, and what lies outside the principal subspace"),
    "DICE": Method(HEAD, "Sun and Li 2022", "energy from the head's most useful weights"),
    "SHE": Method((*HEAD, "logits"), "Zhang et al. 2023", "little likeness to the predicted class's mean"),
    "NCI": Method(HEAD, "Liu and Qin 2025", "a wide angle to the predicted class's weights"),
    "fDBD": Method(HEAD, "Liu and Qin 2024", "closeness to the decision boundaries"),
    "NNGuide": Method(HEAD, "Park et al. 2023", "energy, weighted by likeness to its neighbours"),
    "PNML": Method(HEAD, "Bibas et al. 2021", "the regret of the last layer"),
    "LTS": Method(HEAD, "Djurisic et al. 2025", "energy of rescaled logits"),
    "ReAct": Method(HEAD, "Sun et al. 2021", "energy after clipping the embedding from above"),
    "VRA": Method(HEAD, "Xu et al. 2023", "energy after clipping the embedding at both ends"),
    "ASH": Method(HEAD, "Djurisic et al. 2023", "energy after pruning and rescaling the embedding"),
    "SCALE": Method(HEAD, "Xu et al. 2024", "energy after rescaling the embedding"),
    "GradNorm": Method(HEAD, "Huang et al. 2021", "the head's gradient towards a uniform softmax"),
    "GradUncertainty": Method(HEAD, "Lee and AlRegib 2020", "the head's gradient towards all classes"),
}
ON_LOGITS = ("network", "logits")
NETWORK_METHODS = {
    "ODIN": Method(ON_LOGITS, "Liang et al. 2018", "a low top probability, after a step that raises it"),
    "MahalanobisODIN": Method(
        ("network", *EMBEDDING), "Lee et al. 2018", "distance after a step that cuts it"
    ),
    "MultiMahalanobis": Method(
        ("gap",), "Lee et al. 2018", "distance to the nearest class, summed over taps"
    ),
    "Gram": Method(ON_LOGITS, "Sastry and Oore 2020", "the taps' correlations outside their usual range"),
    "RankFeat": Method(("network", "head"), "Song et al. 2022", "energy without the maps' largest component"),
    "NACUE": Method(ON_LOGITS, "Liu et al. 2024", "neuron states that fitting images rarely reach"),
    "MCD": Method(ON_LOGITS, "Gal and Ghahramani 2016", "the softmax's variance under dropout"),
}
"""Those that `pytorch_ood_network.py` runs."""
CANNOT_RUN = {
    "MCM": "needs a text encoder's embeddings of the class names",
    "WeightedEBO": "needs class weights that are learned while the network trains",
}
"""The library's other detectors. A trained classifier does not have what they need."""

KEEP_THEIR_ROWS = ("KNN", "KLMatching", "OpenMax")
"""These learn objects that no file can hold, so their fitting rows are saved, and fitted again on loading."""
BY_GROUP = ("Mahalanobis", "RMD", "GMM")
"""These need only to know which images belong together, so the user's own classes serve."""
DICE_SPARSITY = 0.7
PERCENTILES = {"ReAct": 0.9, "ASH": 0.65, "SCALE": 0.65}
LIVE_DEVIATION = 0.01
"""A live channel's deviation is at least this share of the root mean square of all channels' deviations."""
BLOCK_VALUES = 1 << 24
MOST_BYTES = 2.5e9


class PytorchOodScorer(Scorer):
    """Runs one of pytorch-ood's detectors, with the library's defaults.

    Where the library has no default, ViM's `d` is half the channels and DICE's `p` is 0.7. That `d` and the
    percentiles that would reach into dead channels are taken over the live ones.

    Args:
        detector: its class's name, one of `METHODS`.
        options: arguments for that class, such as `{"k": 10}` for KNN.
    """

    rows_: dict[str, np.ndarray]
    live_: int
    """How many of the embedding's channels vary on the fitting images."""

    def __init__(self, detector: str = "EnergyBased", options: dict[str, Any] | None = None):
        if detector not in METHODS:
            raise MalcomError(f"{PREFIX}{detector} cannot run on a table. Choose from: {', '.join(METHODS)}.")
        self.detector, self.options = detector, options
        self.name, self.title = PREFIX + detector, f"{detector} (pytorch-ood)"
        self.needs, self.source, self.summary = METHODS[detector]

    def warm_up(self) -> None:
        with self.naming_failures("importing its library"):
            import_module("pytorch_ood.detector")
            import_module("sklearn.neighbors")  # its KNN imports this late

    def check_applies(self, table: FeatureTable) -> None:
        """Also refuse the fitting images on which the library's scores would mean nothing."""
        super().check_applies(table)
        if len(table) and (need := self._unmet_need(table)):
            raise NotApplicableError(f"{self.name} does not apply. It needs {need}.")

    def fit(self, table: FeatureTable) -> Self:
        self.check_applies(table)
        self.head_ = table.head if "head" in self.needs else None
        self.live_ = count_live(table.embedding) if self.head_ else 0
        self._learn(self._inputs(table), self._labels(table))
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        inputs, scores = self._inputs(table), [np.zeros(0)]
        # Several make one copy of a row for each class.
        step = np.clip(BLOCK_VALUES // (inputs.shape[1] * self.groups_), 1, 1024)
        # OpenMax measures distances only to the classes that are predicted somewhere in its batch. With an
        # extra row for each class, an image's score is that of a large batch, whatever comes with it.
        extra = np.eye(inputs.shape[1] * (self.detector == "OpenMax"), inputs.shape[1], dtype=np.float32)
        with _plain_torch():
            # A gradient detector swaps its layer's weights as it runs, so threads cannot share one.
            detector = self.fitted_ if self.fitted_.requires_fit else self._build()
            for start in range(0, len(inputs), step := max(step, len(extra))):
                block = inputs[start : start + step]
                scores.append(_call(detector, "predict", np.vstack([block, extra])).numpy()[: len(block)])
        return np.concatenate(scores)

    def state(self) -> State:
        arrays, numbers = dict(self.rows_), {}
        if self.head_:
            arrays |= {"weight": self.head_[0], "bias": self.head_[1]}
        for key, value in {} if self.rows_ else vars(self.fitted_).items():
            if isinstance(value, torch.Tensor):
                arrays |= nest("fitted", {key: value.detach().numpy()})
            elif isinstance(value, int | float):
                numbers[key] = value
        return arrays, {"numbers": numbers, "groups": self.groups_, "live": self.live_}

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.warm_up()
        self.head_ = (arrays["weight"], arrays["bias"]) if "head" in self.needs else None
        self.live_ = recipe["live"]
        if self.detector in KEEP_THEIR_ROWS:
            self._learn(arrays["inputs"], arrays["labels"])
            return
        with _plain_torch():
            self.fitted_, self.rows_, self.groups_ = self._build(), {}, recipe["groups"]
            tensors = {key: torch.tensor(values) for key, values in unnest("fitted", arrays).items()}
        learned = tensors | recipe["numbers"]
        if not learned.keys() <= vars(self.fitted_).keys():
            raise MalcomError(f"{self.name} was saved with another version of pytorch-ood. Fit it again.")
        vars(self.fitted_).update(learned)

    def arguments(self, width: int, live: int) -> dict[str, Any]:
        """Return the settings that the library's class is given, if `live` of `width` channels are live."""
        dead = 1 - live / width if live else 0.0
        ours: dict[str, dict[str, Any]] = {
            "ViM": {"d": live // 2},
            "DICE": {"p": dead + (1 - dead) * DICE_SPARSITY},
            **{name: {"percentile": dead + (1 - dead) * share} for name, share in PERCENTILES.items()},
        }
        return ours.get(self.detector, {}) | (self.options or {})

    def _learn(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        with _plain_torch():
            self.fitted_ = self._build()
            # ReAct's fit would replace a given threshold.
            if self.fitted_.requires_fit and (self.options or {}).get("threshold") is None:
                _call(self.fitted_, "fit", inputs, torch.tensor(labels, dtype=torch.int64))
        # Laid out as a file will hold them, so that a loaded detector rounds the same.
        learned = vars(self.fitted_)
        learned |= {key: each.contiguous() for key, each in learned.items() if isinstance(each, torch.Tensor)}
        self.groups_ = len(self.head_[1]) if self.head_ else len(np.unique(labels))
        self.rows_ = {"inputs": inputs, "labels": labels} if self.detector in KEEP_THEIR_ROWS else {}

    def _build(self) -> Any:
        kind = getattr(import_module("pytorch_ood.detector"), self.detector)
        parts: dict[str, Any] = dict.fromkeys(("model", "encoder", "backbone"))
        if self.head_:
            weight, bias = (torch.tensor(each, dtype=torch.float32) for each in self.head_)
            layer = torch.nn.Linear(weight.shape[1], len(weight), device="meta")  # draws no random numbers
            layer.weight, layer.bias = torch.nn.Parameter(weight, False), torch.nn.Parameter(bias, False)
            on_maps = hasattr(kind, "predict_feature_maps")
            head = torch.nn.Sequential(torch.nn.Flatten(), layer) if on_maps else layer
            parts |= {"model": layer, "head": head, "w": weight, "b": bias}
        wanted = {key: parts[key] for key in inspect.signature(kind).parameters if key in parts}
        return kind(**wanted, **self.arguments(self.head_[0].shape[1] if self.head_ else 0, self.live_))

    def _inputs(self, table: FeatureTable) -> np.ndarray:
        return np.ascontiguousarray(table.logits if self.needs == LOGITS else table.embedding, np.float32)

    def _labels(self, table: FeatureTable) -> np.ndarray:
        if self.detector == "TemperatureScaling":
            return table.labels  # it skips the unlabelled; fitted to predictions, the temperature would be 0
        if self.detector in BY_GROUP:
            return class_groups(table)
        return table.fitting_labels

    def _unmet_need(self, table: FeatureTable) -> str | None:
        labels, (count, width), classes = self._labels(table), table.embedding.shape, table.class_count
        groups = int(labels.max()) + 1
        if self.detector == "TemperatureScaling" and not groups:
            return "fitting images that are labelled with the network's classes"
        if self.detector in ("SHE", "OpenMax"):
            right = labels[labels == table.predictions]
            if lacking := np.sum(np.bincount(right, minlength=classes) < 2):
                short = f"{lacking:,} of {classes:,} have fewer"
                return f"two rightly classified fitting images of every class, and {short}"
        # Below these counts, the library inverts or divides by what is only rounding error.
        least = dict.fromkeys(("Mahalanobis", "RMD"), width + groups)
        if self.detector == "ViM":
            least["ViM"] = self.arguments(width, count_live(table.embedding))["d"] + 1
        if count < (needed := least.get(self.detector, 0)):
            return f"{needed:,} fitting images for an embedding of {width:,} values, and there are {count:,}"
        sizes = {"fDBD": 4 * classes**2 * width, "GMM": 16 * groups * width**2}
        if (size := sizes.get(self.detector, 0)) > MOST_BYTES:
            return f"{size / 1e9:.0f} GB of memory for so many classes and so wide an embedding"
        return None


def class_groups(table: FeatureTable) -> np.ndarray:
    """Return (N,) numbers from 0 that the rows of `table` share with their class, the user's own if known."""
    groups = table.folder_labels if table.folder_labels.min() >= 0 else table.fitting_labels
    return np.unique(groups, return_inverse=True)[1]


def count_live(embedding: np.ndarray) -> int:
    """Return how many channels of `embedding` (N, E) vary. Weight decay leaves many all but dead."""
    variances = embedding.var(axis=0)
    return int(np.sum(variances >= LIVE_DEVIATION**2 * variances.mean()))


def _call(detector: Any, step: str, inputs: np.ndarray, *labels: torch.Tensor) -> Any:
    """Run the detector's "fit" or "predict" in the form that takes what a network has already computed."""
    values = torch.tensor(inputs)
    if hasattr(detector, f"{step}_feature_maps"):
        return getattr(detector, f"{step}_feature_maps")(values[:, :, None, None], *labels)
    form = next(name for name in (f"{step}_logits", f"{step}_features", step) if hasattr(detector, name))
    return getattr(detector, form)(values, *labels)


@contextmanager
def _plain_torch() -> Iterator[None]:
    """Set aside the caller's modes. The detectors that need gradients turn them on themselves."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield
