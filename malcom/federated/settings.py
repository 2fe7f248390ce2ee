"""The kinds of sharing, and the settings of the experiment in classification."""

from collections.abc import Collection
from dataclasses import dataclass

from malcom.support.errors import MalcomError

SHARING = ("local", "global", "fedala", "ssala")
SPLITS = ("pathological", "dirichlet")


@dataclass(frozen=True)
class Experiment:
    """How labelled images are dealt out to sites, and how those share. docs/federated.md explains each."""

    sites: int = 20
    split: str = "pathological"
    sharing: str = "ssala"
    rounds: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("split", self.split, SPLITS)
        check_choice("sharing", self.sharing, SHARING)
        check_range("The number of sites", self.sites, 2, 200)
        check_range("The number of rounds", self.rounds, 1, 10_000)
        check_range("The seed", self.seed, 0, 2**32 - 1)


def rates(sharing: str, eta: float, mu: float) -> tuple[float, float]:
    """Return `eta` and `mu`, each as 0 if this kind of `sharing` does not use it."""
    return {"ssala": (eta, mu), "fedala": (eta, 0.0)}.get(sharing, (0.0, 0.0))


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Refuse a `value` that is not among the `choices` for the setting `what`."""
    if value not in choices:
        raise MalcomError(f"The {what} {value!r} is not one of {', '.join(choices)}.")


def check_range(what: str, value: float, low: float, high: float) -> None:
    """Refuse a `value` outside `low` to `high` for the setting `what`."""
    if not low <= value <= high:
        raise MalcomError(f"{what} must lie between {low:,} and {high:,}, not {value}.")
