"""Detectors' names: the built-in scorers, pytorch-ood's, those of installed packages and the registered."""

import copy
import os
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import joblib

from malcom.scorers.base import Scorer
from malcom.scorers.pytorch_ood import CANNOT_RUN, INSTALL, METHODS, NETWORK_METHODS, PREFIX, PytorchOodScorer
from malcom.scorers.pytorch_ood_network import PytorchOodNetworkScorer
from malcom.support.code_key import edits
from malcom.support.errors import MalcomError, ScorerError, UnknownDetectorError
from malcom.support.paths import user_path
from malcom.support.user_code import CODE, run_file

Choice = str | Scorer | type[Scorer]
"""A detector's name, "file.py:Class", a scorer, or a scorer's class."""

USUAL = {
    "baseline": "baseline:BaselineScorer",
    "mahalanobis": "mahalanobis:MahalanobisScorer",
    "mahalanobis-assemble": "mahalanobis:AssembledMahalanobisScorer",
    "malcom": "malcom:MalcomScorer",
    "energy": "energy:EnergyScorer",
    "knn": "knn:KnnScorer",
    "relative-mahalanobis": "relative_mahalanobis:RelativeMahalanobisScorer",
    "malcom-fused": "fused:FusedScorer",
}
"""The detectors that run unless others are asked for: each one's module in this package, and its class."""
FUSION_PARTS = {
    "malcom-scaled": "malcom_scaled:MalcomScaledScorer",
    "kernel-probe": "kernel_probe:KernelProbeScorer",
    "class-energy": "class_energy:ClassEnergyScorer",
}
"""These run only when they are named."""
BUILT_IN = {
    **USUAL,
    **FUSION_PARTS,
    "patch-knn": "patch_knn:PatchKnnScorer",
    "knn-exact": "knn:ExactKnnScorer",
    "odin": "odin:OdinScorer",
    "gram": "gram:GramScorer",
    "mahalanobis-ensemble": "mahalanobis_ensemble:MahalanobisEnsembleScorer",
}
ADAPTED = {PREFIX + detector: detector for detector in (*METHODS, *NETWORK_METHODS)}
"""Each name's class in pytorch-ood."""
ENTRY_POINTS = "malcom.detectors"

PAPER_DETECTORS = ("baseline", "mahalanobis", "malcom")
DEFAULT_DETECTOR = "malcom-fused"
DEFECT_DETECTOR = "patch-knn"

registered: dict[str, Scorer] = {}


def find(choice: Choice, run_files: bool = True) -> Scorer:
    """Return a new, unfitted scorer for `choice`. A name may be in any letter case.

    A Python file that `choice` names is run, unless `run_files` is False.
    """
    if not isinstance(choice, str):
        return _instance(choice)
    name = choice.strip()
    if run_files and (code := CODE.fullmatch(name)):
        path = user_path(code["file"]).resolve()
        return _instance(_defined_in(path, code["name"], os.path.isfile(path) and path.read_bytes()))  # noqa: PTH113
    if name not in USUAL and name not in (known := names()):
        if not (alike := [other for other in known if other.lower() == name.lower()]):
            raise _unknown(name)
        name = alike[0]
    if name in registered:
        return copy.deepcopy(registered[name])
    if name in ADAPTED:
        return (PytorchOodScorer if ADAPTED[name] in METHODS else PytorchOodNetworkScorer)(ADAPTED[name])
    home = f"malcom.scorers.{BUILT_IN[name]}" if name in BUILT_IN else _installed()[name]
    try:
        scorer = _instance(resolve_name(home))
    except Exception as error:  # another package's code may raise anything
        raise ScorerError(f"{name} could not be imported: {type(error).__name__}: {error}") from error
    scorer.name = name
    return scorer


def register(scorer: Any) -> Any:
    """Let a scorer's name serve wherever a detector's name does, `malcom.load` and the dashboard included.

    Args:
        scorer: a `Scorer` class, an instance with other settings, or "file.py:Class".

    Returns:
        `scorer`, so that this can decorate a class.

    Example:
        >>> import malcom
        >>> @malcom.register
        ... class Brightness(malcom.Scorer):
        ...     name = "brightness"
        ...
        ...     def ood_score(self, table):
        ...         return table.gap.mean(axis=1)
        >>> malcom.open_pair("mnist", fit_size=200, limit=50).scores("brightness", "test").shape
        (50,)
    """
    check_name(found := find(scorer))
    registered[found.name] = found
    return scorer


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
    return list(BUILT_IN | _installed() | (ADAPTED if has_pytorch_ood() else {}) | registered)


def detector_names(everything: bool = False, network: bool = False) -> list[str]:
    """Return the usual detectors and the registered ones; with `everything`, those of `all` and the pickers.

    That leaves out the fusion's parts, and patch-knn, which takes a pass of its own. Those that run the
    network come only with `network`.
    """
    others = [name for name in names() if name not in (*FUSION_PARTS, DEFECT_DETECTOR)] if everything else []
    return [
        name for name in dict.fromkeys([*USUAL, *registered, *others]) if network or not runs_network(name)
    ]


def runs_network(name: str) -> bool:
    """Return whether the scorer of this name needs the network; False if it cannot be found."""
    try:
        return name not in USUAL and find(name, run_files=False).runs_network
    except MalcomError:
        return False


def title_of(name: str) -> str:
    """Return the title of the scorer of this name; the name itself if it has none or cannot be found."""
    try:
        return find(name, run_files=False).title or name
    except MalcomError:
        return name


def identity(scorer: Scorer) -> tuple[Any, ...]:
    """Return a key for `scorer` that is equal only for scorers of its class, name and settings.

    That of one that runs the network also changes with its code and the global values that it reads.
    """
    with scorer.naming_failures("reading its settings"):
        given = vars(scorer) | {"name": scorer.name}
        settings = {key: value if callable(value) else joblib.hash(value) for key, value in given.items()}
        return type(scorer), frozenset(settings.items()), scorer.runs_network and edits.count(type(scorer))


def has_pytorch_ood() -> bool:
    """Return whether that library is installed, without importing it."""
    return find_spec("pytorch_ood") is not None


def _instance(given: Any) -> Scorer:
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
            return MalcomError(f"{PREFIX}{other} cannot run here: it {reason}.")
    if adapted and not has_pytorch_ood():
        return MalcomError(f"{name} needs the library pytorch-ood. Install it with: {INSTALL}")
    choices = ", ".join(other for other in names() if (other in ADAPTED) == adapted)
    more = "" if adapted else " `malcom detectors` lists pytorch-ood's too."
    return UnknownDetectorError(f"There is no detector {name!r}. Choose from: {choices}.{more}")


@cache
def _installed() -> dict[str, str]:
    return {each.name: each.value for each in entry_points(group=ENTRY_POINTS)}


@cache
def _defined_in(path: Path, name: str, content: bytes) -> Any:
    """A file is run again only when its `content` has changed."""
    with run_file(path, name) as found:
        return found
