"""The ways in which a user says which scorer they mean: by name, by class, as an object or by its file."""

import copy
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np

from malcom.scorers import registry
from malcom.scorers.base import Scorer
from malcom.support.errors import MalcomError
from malcom.support.paths import user_path
from malcom.support.user_code import CODE, run_file
from malcom.table import FeatureTable

Choice = str | Scorer | type[Scorer]
"""A detector's name, "file.py:Class", a scorer, or a scorer's class."""


def scorer_for(choice: Choice, run_files: bool = True) -> Scorer:
    """Return a new scorer for `choice`. A Python file that it names is run, unless `run_files` is False."""
    if not isinstance(choice, str):
        return registry.as_scorer(choice)
    if run_files and (code := CODE.fullmatch(choice.strip())):
        path = user_path(code["file"]).resolve()
        return registry.as_scorer(_defined_in(path, code["name"], os.path.isfile(path) and path.read_bytes()))  # noqa: PTH113
    return registry.find(choice.strip())


def with_settings(scorer: Scorer | None, settings: Mapping[str, Any]) -> Scorer:
    """Return a copy of `scorer` with other `settings`. Those that it does not have are refused."""
    if scorer is None:
        raise MalcomError(f"This detector has no scorer to take the setting {next(iter(settings))!r}.")
    known = scorer.get_params()
    if unknown := [key for key in settings if key not in known]:
        raise MalcomError(
            f"{scorer.name} has no setting {unknown[0]!r}. It has: {', '.join(known) or 'none'}."
        )
    return copy.deepcopy(scorer).set_params(**settings)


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
    registry.add(scorer_for(scorer))
    return scorer


def identity(scorer: Scorer) -> tuple[Any, ...]:
    """Return a key for `scorer` that is equal only for scorers of its class and with its settings."""
    with scorer.naming_failures("reading its settings"):
        settings = {
            key: value if callable(value) else joblib.hash(value) for key, value in vars(scorer).items()
        }
        return type(scorer), frozenset(settings.items())


class SubclassScorer(Scorer):
    """Runs the `_fit` and `_score` of a subclass of `Detector`, the older way to write a method."""

    def __init__(self, detector: Any):
        self.detector, self.name = detector, detector.name
        self.needs = ("lengths",) if detector.compresses else ()

    def fit(self, table: FeatureTable) -> Self:
        self.detector._fit(table, np.arange(len(table)))
        return self

    def ood_score(self, table: FeatureTable) -> Any:
        return self.detector._score(table)

    def settings(self) -> dict[str, Any]:
        return {}


@cache
def _defined_in(path: Path, name: str, content: bytes) -> Any:
    """A file is run again only when its `content` has changed."""
    with run_file(path, name) as found:
        return found
