"""The detectors that the command line can name: reading --detectors, and listing them."""

import os
from argparse import Namespace
from itertools import chain
from typing import TextIO

import pandas as pd

from malcom.scorers import pytorch_ood, registry
from malcom.scorers.base import Scorer
from malcom.scorers.registry import Choice, detector_names, find, identity
from malcom.support.errors import MalcomError, ScorerError
from malcom.support.paths import user_path
from malcom.support.tables import as_text
from malcom.support.terminal import print_result
from malcom.support.user_code import CODE

GROUPS = {"all": False, "everything": True}
"""The words for many detectors, and whether each takes in those that run the network."""


def choose(listed: str | None) -> tuple[dict[str, Choice], dict[str, str]]:
    """Read the value of --detectors, and run the files that it names. A mistyped name or path is refused.

    Returns:
        The detectors by name, and a sentence for each one whose code could not be imported.
    """
    chosen: dict[str, Choice] = {}
    failures: dict[str, str] = {}
    words = detector_names() if listed is None else [word.strip() for word in listed.split(",")]
    meant = (
        detector_names(True, GROUPS[word.lower()]) if word.lower() in GROUPS else [word] for word in words
    )
    for word in chain.from_iterable(meant):
        try:
            name, choice = choose_one(word)
        except ScorerError as error:
            failures[word] = str(error)
            continue
        earlier = next((other for other in chosen if other.lower() == name.lower()), name)
        if identity(find(chosen.setdefault(earlier, choice))) != identity(find(choice)):
            raise MalcomError(f"Two detectors are named {name}, one of them {word}. Give one another `name`.")
    return chosen, failures


def choose_one(word: str) -> tuple[str, Choice]:
    """Return the name of the detector that `word` means, and what to give a pair for it."""
    if not (code := CODE.fullmatch(word.strip())):
        return find(word).name, word.strip()
    if not os.path.isfile(path := user_path(code["file"])):  # noqa: PTH113 (pathlib raises on a long name)
        raise MalcomError(f"{path} does not exist.")
    try:
        scorer = find(word)
    except MalcomError as error:
        raise ScorerError(f"{word} cannot be used. {error}") from error
    registry.check_name(scorer)
    return scorer.name, scorer


def register_named(listed: str | None) -> None:
    """Register the detectors of --detectors, for a command that cannot go on without one of them."""
    chosen, failures = choose(listed) if listed is not None else ({}, {})
    if failures:
        raise MalcomError(" ".join(failures.values()))
    for name, choice in chosen.items():
        if isinstance(choice, Scorer) or name not in registry.USUAL:
            registry.register(choice)


def list_detectors(options: Namespace, out: TextIO) -> int:
    """Print every detector's name with what it needs, and why pytorch-ood's others cannot run."""
    rows, status = [], 0
    for name in registry.names():
        try:
            scorer = find(name)
            needs = scorer.needs if isinstance(scorer.needs, str) else ", ".join(scorer.needs)
            rows.append([name, needs, scorer.summary, scorer.source])
        except ScorerError as error:
            rows.append([name, "", str(error), ""])
            status = 1
    listing = pd.DataFrame(rows, columns=["name", "needs", "what it measures", "source"])
    lines = ["Detectors", as_text(listing, left=4), ""]
    if registry.has_pytorch_ood():
        others = pd.DataFrame(
            {"name": pytorch_ood.PREFIX + name, "why": f"It {why}."}
            for name, why in pytorch_ood.CANNOT_RUN.items()
        )
        lines += ["These of pytorch-ood's cannot run here", as_text(others, left=2)]
    else:
        lines += [f"The library pytorch-ood adds {len(registry.ADAPTED)} more: {pytorch_ood.INSTALL}"]
    print_result("\n".join([*lines, "", "Name one of your own as FILE.py:Class."]), out)
    return status
