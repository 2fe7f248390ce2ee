"""Scorers by name: the built-in ones, pytorch-ood's, those of installed packages and the registered."""

import copy
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from malcom.scorers.base import Scorer
from malcom.scorers.pytorch_ood import CANNOT_RUN, INSTALL, METHODS, PREFIX, PytorchOodScorer
from malcom.support.errors import MalcomError, ScorerError, UnknownDetectorError

BUILT_IN = {
    "baseline": "baseline:BaselineScorer",
    "mahalanobis": "mahalanobis:MahalanobisScorer",
    "mahalanobis-assemble": "mahalanobis:AssembledMahalanobisScorer",
    "malcom": "malcom:MalcomScorer",
    "energy": "energy:EnergyScorer",
    "knn": "knn:KnnScorer",
    "relative-mahalanobis": "relative_mahalanobis:RelativeMahalanobisScorer",
    "malcom-fused": "fused:FusedScorer",
    "malcom-scaled": "malcom_scaled:MalcomScaledScorer",
    "kernel-probe": "kernel_probe:KernelProbeScorer",
    "class-energy": "class_energy:ClassEnergyScorer",
    "malcom-fused-1": "fused:FirstFusedScorer",
    "patch-knn": "patch_knn:PatchKnnScorer",
    "knn-exact": "knn:ExactKnnScorer",
}
"""Each name's module in this package, and its class."""
ADAPTED = {PREFIX + detector: detector for detector in METHODS}
"""Each name's class in pytorch-ood."""
ENTRY_POINTS = "malcom.detectors"

registered: dict[str, Scorer] = {}


def add(scorer: Scorer) -> None:
    """Register `scorer` under its name, in place of an earlier one that is not built in."""
    check_name(scorer)
    registered[scorer.name] = scorer


def check_name(scorer: Scorer) -> None:
    """Refuse a scorer that would pass for a built-in or adapted one, in results and in saved files."""
    if scorer.name.lower() in map(str.lower, [*BUILT_IN, *ADAPTED]):
        ours = find(scorer.name)
        if (type(ours), ours.name, ours.get_params()) != (type(scorer), scorer.name, scorer.get_params()):
            raise MalcomError(
                f"{scorer.name} is a built-in detector. Give {type(scorer).__name__} another name."
            )


def names() -> list[str]:
    """Return every name that `find` knows, the built-in ones first."""
    return list(_homes() | (ADAPTED if has_pytorch_ood() else {}) | registered)


def has_pytorch_ood() -> bool:
    """Return whether that library is installed, without importing it."""
    return find_spec("pytorch_ood") is not None


def find(name: str) -> Scorer:
    """Return a new, unfitted scorer of this name, in any letter case."""
    if name not in (known := names()):
        if not (alike := [other for other in known if other.lower() == name.lower()]):
            raise _unknown(name)
        name = alike[0]
    if name in registered:
        return copy.deepcopy(registered[name])
    if name in ADAPTED:
        return PytorchOodScorer(ADAPTED[name])
    try:
        scorer = as_scorer(resolve_name(_homes()[name]))
    except Exception as error:  # another package's code may raise anything
        raise ScorerError(f"{name} could not be imported: {type(error).__name__}: {error}") from error
    scorer.name = name
    return scorer


def title_of(name: str) -> str:
    """Return the title of the scorer of this name; the name itself if it has none or cannot be had."""
    try:
        return find(name).title or name
    except MalcomError:
        return name


def as_scorer(given: Any) -> Scorer:
    """Return a copy of the `given` scorer or, for a class, an instance with the default settings."""
    if isinstance(given, type) and issubclass(given, Scorer):
        with given.__new__(given).naming_failures("its constructor"):
            given = given()
    if not isinstance(given, Scorer):
        raise MalcomError(
            f"A detector is given as one name or one malcom.Scorer, not as a {type(given).__name__}."
        )
    if not isinstance(given.name, str) or not given.name.strip() or "," in given.name:
        raise MalcomError(f"The name of {type(given).__name__} must be text without commas: {given.name!r}.")
    return copy.deepcopy(given)


def _unknown(name: str) -> MalcomError:
    adapted = name.lower().startswith(PREFIX)
    for other, reason in CANNOT_RUN.items():
        if name.lower() == f"{PREFIX}{other}".lower():
            return MalcomError(f"{PREFIX}{other} cannot run on a feature table: it {reason}.")
    if adapted and not has_pytorch_ood():
        return MalcomError(f"{name} needs the library pytorch-ood. Install it with: {INSTALL}")
    choices = ", ".join(other for other in names() if (other in ADAPTED) == adapted)
    more = "" if adapted else " `malcom detectors` lists pytorch-ood's too."
    return UnknownDetectorError(f"There is no detector {name!r}. Choose from: {choices}.{more}")


@cache
def _homes() -> dict[str, str]:
    homes = {name: f"malcom.scorers.{home}" for name, home in BUILT_IN.items()}
    installed = entry_points(group=ENTRY_POINTS)
    return homes | {each.name: each.value for each in installed if each.name not in homes}
