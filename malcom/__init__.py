"""Tell whether an image is unlike what a trained CNN has seen, and see why.

detector = malcom.Malcom(model).fit(images, labels).calibrate(held_out)
detector.predict(new_images)

pair = malcom.open_pair("fashion")
malcom.evaluate(pair.scores("malcom", "test"), pair.scores("malcom", "Gaussian noise"))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from malcom.support import moved  # noqa: F401
from malcom.support.errors import MalcomError, MalcomWarning
from malcom.support.version import __version__

# Each name is imported on first use: torch alone takes seconds, and `malcom --help` needs none of it.
if TYPE_CHECKING:
    from malcom.cli.launcher import explore
    from malcom.compression.hilbert import hilbert_order
    from malcom.compression.kernel import lzw_length
    from malcom.compression.tncd import tncd
    from malcom.detectors import (
        Baseline,
        Energy,
        Knn,
        Mahalanobis,
        Malcom,
        MalcomFused,
        RelativeMahalanobis,
    )
    from malcom.detectors.base import Detector
    from malcom.detectors.choices import register
    from malcom.detectors.loading import load
    from malcom.pairs import Pair, builtin_pairs, open_pair
    from malcom.scorers.base import Scorer
    from malcom.scorers.metrics import Metrics, evaluate
    from malcom.table import FeatureTable

_HOMES = {
    "compression.hilbert": "hilbert_order",
    "compression.kernel": "lzw_length",
    "compression.tncd": "tncd",
    "detectors": "Baseline Detector Energy Knn Mahalanobis Malcom MalcomFused RelativeMahalanobis",
    "detectors.choices": "register",
    "detectors.loading": "load",
    "table": "FeatureTable",
    "scorers.metrics": "Metrics evaluate",
    "pairs": "Pair builtin_pairs open_pair",
    "cli.launcher": "explore",
    "scorers.base": "Scorer",
}
_HOME_OF = {name: f"malcom.{home}" for home, names in _HOMES.items() for name in names.split()}
__all__ = [
    "Baseline", "Detector", "Energy", "FeatureTable", "Knn", "Mahalanobis", "Malcom", "MalcomError",
    "MalcomFused", "MalcomWarning", "Metrics", "Pair", "RelativeMahalanobis", "Scorer", "__version__",
    "builtin_pairs", "evaluate", "explore", "hilbert_order", "load", "lzw_length", "open_pair", "register",
    "tncd",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'malcom' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
