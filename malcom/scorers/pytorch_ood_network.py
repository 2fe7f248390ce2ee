"""Those detectors of pytorch-ood that need gradients, whole maps or several layers.

The library's own code fits and scores. Where it asks for layers, it is given the taps.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from malcom.scorers.base import Scorer
from malcom.scorers.pytorch_ood import NETWORK_METHODS, PREFIX, class_groups
from malcom.scorers.state import State, unnest
from malcom.support.errors import MalcomError, NotApplicableError
from malcom.table import FeatureTable, NetworkAccess

LEARNED = {
    "MahalanobisODIN": ("_base.mu", "_base.precision"),
    "MultiMahalanobis": ("mu", "precision"),
    "Gram": ("feature_min", "feature_max", "layer_norm"),
    "NACUE": ("_stats",),
}
"""The attributes that a fit sets: a tensor, or a list with an entry for each layer."""
DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d)


class PytorchOodNetworkScorer(Scorer):
    """Runs one of pytorch-ood's detectors on the network, with the library's defaults.

    Args:
        detector: its class's name, one of `NETWORK_METHODS`.
        options: arguments for that class, such as `{"eps": 0.0028}` for ODIN.
    """

    learned_: dict[str, np.ndarray]

    def __init__(self, detector: str = "ODIN", options: dict[str, Any] | None = None):
        if detector not in NETWORK_METHODS:
            raise MalcomError(f"{detector} is none of {', '.join(NETWORK_METHODS)}.")
        self.detector, self.options = detector, options
        self.name, self.title = PREFIX + detector, f"{detector} (pytorch-ood)"
        self.needs, self.source, self.summary = NETWORK_METHODS[detector]

    def warm_up(self) -> None:
        with self.naming_failures("importing its library"):
            import_module("pytorch_ood.detector")

    def check_applies(self, table: FeatureTable) -> None:
        """Also refuse the networks and fitting images on which the library's scores would mean nothing."""
        super().check_applies(table)
        if need := self._unmet_need(table):
            raise NotApplicableError(f"{self.name} does not apply. It needs {need}.")

    def fit(self, table: FeatureTable) -> Self:
        detector, self.learned_ = self._build(table), {}
        if self.detector == "MahalanobisODIN":
            detector.fit_features(torch.tensor(table.embedding), torch.tensor(class_groups(table)))
        elif self.detector == "MultiMahalanobis":
            detector.fit_structured(_layer_means(table), torch.tensor(class_groups(table)))
        elif self.detector in LEARNED:
            with _seeded():  # Gram draws the images that it holds out.
                detector.fit(_Loader(table))
        for name in LEARNED.get(self.detector, ()):
            if isinstance(value := attrgetter(name)(detector), Tensor):
                self.learned_[name] = _as_array(value)
            else:
                self.learned_ |= {f"{name}/{place}": _as_array(each) for place, each in enumerate(value)}
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        detector = self._taught(self._build(table))
        if self.detector == "MultiMahalanobis":  # Its memory grows with the square of a batch.
            pieces = zip(*(means.split(256) for means in _layer_means(table)), strict=True)
            return np.concatenate([detector.predict_structured(list(piece)).numpy() for piece in pieces])
        with _seeded(), torch.no_grad():  # The detectors that need gradients turn them on themselves.
            return np.concatenate([_as_array(detector.predict(batch)) for batch in table.batches()])

    def state(self) -> State:
        return self.learned_, {}

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.learned_ = dict(arrays)

    def _build(self, table: FeatureTable) -> Any:
        """The library's detector, not yet fitted, around the network of `table`."""
        network, taps = table.network, table.layer_names
        arguments: dict[str, Callable[[], dict[str, Any]]] = {
            "ODIN": lambda: {"model": _Logits(network), "norm_std": _deviations(network)},
            "MahalanobisODIN": lambda: {"encoder": network.embedding, "norm_std": _deviations(network)},
            "MultiMahalanobis": lambda: {"model": [nn.Identity() for _ in taps]},
            "Gram": lambda: _in_stages(table) | {"num_classes": table.class_count},
            "RankFeat": lambda: {
                "backbone": lambda images: network.maps(images, taps[-1:])[0].contiguous(),
                "head": partial(_head, table),
            },
            "NACUE": lambda: {"model": _Logits(network), "layers": _tapped_modules(table)},
            "MCD": lambda: {"model": _Logits(network)},
        }
        kind = getattr(import_module("pytorch_ood.detector"), self.detector)
        device = next(table.model.parameters()).device if self.runs_network else "cpu"
        return kind(**arguments[self.detector]() | (self.options or {})).to(device)

    def _taught(self, detector: Any) -> Any:
        """Give `detector` what the fit learned, and return it."""
        learned = {
            name: torch.tensor(values, device=detector.device) for name, values in self.learned_.items()
        }
        for name in LEARNED.get(self.detector, ()):
            places = range(len(unnest(name, self.learned_)))
            value: Any = learned[name] if name in learned else [learned[f"{name}/{at}"] for at in places]
            if self.detector == "NACUE":
                layers = zip(detector.m_bins, detector.o_star, value, strict=True)
                value = [SimpleNamespace(m=bins, o_star=full, counts=counts) for bins, full, counts in layers]
                detector._fitted = True
            owner, _, attribute = name.rpartition(".")
            setattr(getattr(detector, owner) if owner else detector, attribute, value)
        return detector

    def _unmet_need(self, table: FeatureTable) -> str | None:
        if self.detector == "MCD" and not any(
            isinstance(it, DROPOUTS) and it.p for it in table.model.modules()
        ):
            return "dropout layers, and this network has none"
        if self.detector == "RankFeat" and table.has_own_embedding:
            return "a head that reads the mean of the last tap's maps"
        if self.detector == "NACUE" and (table.has_tokens or not _tapped_modules(table)):
            return "convolutional taps that are whole modules"
        lacking = table.class_count - len(np.unique(table.fitting_labels))
        if len(table) and self.detector == "Gram" and lacking:
            return f"fitting images of every class, and {lacking:,} of {table.class_count:,} have none"
        if len(table) and "Mahalanobis" in self.detector:
            widths = (
                [it.channels for it in table.layers] if "gap" in self.needs else table.embedding.shape[1:]
            )
            if len(table) < (needed := max(widths) + int(class_groups(table).max()) + 1):
                return f"{needed:,} fitting images for {max(widths):,} features, and there are {len(table):,}"
        return None


class _Logits(nn.Module):
    """The model as the library expects it: a module that returns logits."""

    def __init__(self, network: NetworkAccess):
        super().__init__()
        self.network, self.model = network, network.model
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.network.logits(images)


class _Loader:
    """A table's images with their labels, as often as they are asked for."""

    def __init__(self, table: FeatureTable):
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        labels = torch.tensor(self._table.fitting_labels)
        for batch in self._table.batches():
            yield batch, labels[: len(batch)]
            labels = labels[len(batch) :]


def _in_stages(table: FeatureTable) -> dict[str, Any]:
    """Any network as the chain of stages that Gram asks for. The first runs it; the rest hand out maps."""
    network = table.network
    maps: list[Tensor] = []

    def stage(place: int, given: Tensor) -> Tensor:
        if not place:
            maps[:] = [*network.maps(given, table.layer_names), given]
        return maps[place]

    def head(last: Tensor) -> Tensor:
        return _head(table, last) if table.head and not table.has_own_embedding else network.logits(maps[-1])

    return {"feature_layers": [partial(stage, place) for place in range(len(table.layers))], "head": head}


def _head(table: FeatureTable, maps: Tensor) -> Tensor:
    """The logits for the last tap's `maps`, where the head reads their means."""
    weight, bias = (torch.tensor(each).to(maps) for each in table.head or ())
    return maps.mean((2, 3)) @ weight.T + bias


def _tapped_modules(table: FeatureTable) -> list[nn.Module]:
    """The taps that a hook can read: not those of a module's n-th call, or behind a bare ReLU."""
    return [module for name, module in table.model.named_modules() if name in table.layer_names]


def _layer_means(table: FeatureTable) -> list[Tensor]:
    return [torch.tensor(table.gap[:, table.columns(name)]) for name in table.layer_names]


def _deviations(network: NetworkAccess) -> list[float] | None:
    """The `std` by which the pixels were normalised; None for tensors."""
    if network.pixel_range is None:
        return None
    black, white = network.pixel_range
    return (1 / (white - black)).flatten().tolist()


def _as_array(value: Any) -> np.ndarray:
    """A tensor, a list of them, or NACUE's counts."""
    tensor = torch.stack(value) if isinstance(value, list) else getattr(value, "counts", value)
    return tensor.detach().cpu().contiguous().numpy()


@contextmanager
def _seeded() -> Iterator[None]:
    """Draw the same random numbers each time, and leave the caller's as they were."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(0)
        yield
