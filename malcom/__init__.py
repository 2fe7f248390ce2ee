"""Tell whether an image is unlike what a trained CNN has seen, and see why.

detector = malcom.Malcom(model).fit(images, labels).calibrate(held_out)
detector.predict(new_images)

pair = malcom.open_pair("fashion")
malcom.evaluate(pair.scores("malcom", "test"), pair.scores("malcom", "Gaussian noise"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from malcom.errors import MalcomError, MalcomWarning
from malcom.version import __version__

if TYPE_CHECKING:
    from malcom.compression.hilbert import hilbert_order
    from malcom.compression.kernel import lzw_length
    from malcom.compression.tncd import tncd
    from malcom.detectors import (
        Baseline,
        Detector,
        Energy,
        Knn,
        Mahalanobis,
        Malcom,
        MalcomFused,
        RelativeMahalanobis,
    )
    from malcom.detectors.saving import load
    from malcom.features import FeatureTable
    from malcom.metrics import Metrics, evaluate
    from malcom.pairs import Pair, builtin_pairs, open_pair
    from malcom.pairs.in_memory import explore

# Imported on first use: torch alone takes seconds, and `malcom --help` or `malcom.evaluate` needs none of it.
_HOMES = {
    "compression.hilbert": ["hilbert_order"],
    "compression.kernel": ["lzw_length"],
    "compression.tncd": ["tncd"],
    "detectors": [
        "Baseline",
        "Detector",
        "Energy",
        "Knn",
        "Mahalanobis",
        "Malcom",
        "MalcomFused",
        "RelativeMahalanobis",
    ],
    "detectors.saving": ["load"],
    "features": ["FeatureTable"],
    "metrics": ["Metrics", "evaluate"],
    "pairs": ["Pair", "builtin_pairs", "open_pair"],
    "pairs.in_memory": ["explore"],
}

__all__ = [
    "Baseline",
    "Detector",
    "Energy",
    "FeatureTable",
    "Knn",
    "Mahalanobis",
    "Malcom",
    "MalcomError",
    "MalcomFused",
    "MalcomWarning",
    "Metrics",
    "Pair",
    "RelativeMahalanobis",
    "__version__",
    "builtin_pairs",
    "evaluate",
    "explore",
    "hilbert_order",
    "load",
    "lzw_length",
    "open_pair",
    "tncd",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"malcom.{home}"), name)
    raise AttributeError(f"module 'malcom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
