"""Whether a detector speaks up before the network fails, as a corruption of the test images grows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from malcom.data.corruptions import CORRUPTIONS
from malcom.data.generated import PREFIX, SEVERITIES, altered_set
from malcom.pairs import Pair, judging
from malcom.pairs.marked import without_marks
from malcom.scorers import registry
from malcom.scorers.registry import Choice
from malcom.table import NO_LABEL

SPEAKING_AUROC = 0.7
FAILING_SHARE = 0.9
"""The network fails when its accuracy is below this share of that on the clean images."""
DEFINITIONS = (
    f"A detector speaks up at an AUROC of {100 * SPEAKING_AUROC:.0f}, and the network fails when it has lost "
    f"{1 - FAILING_SHARE:.0%} of its accuracy. Severity 0 is the clean images."
)


@dataclass(frozen=True)
class Decline:
    """A network and some detectors under one `corruption`. Each list is for the severities 0 to 5.

    Attributes:
        accuracy: the network's, on the same images throughout; None if it is unknown.
        aurocs: by detector, for the test images against the corrupted ones. It is 0.5 at severity 0.
    """

    corruption: str
    accuracy: list[float] | None
    aurocs: dict[str, list[float]]

    @property
    def fails_at(self) -> int | None:
        """The first severity at which the network fails; None if it never does, or that is unknown."""
        accuracy = self.accuracy or []
        return next((at for at, share in enumerate(accuracy) if share < FAILING_SHARE * accuracy[0]), None)

    def speaks_at(self, detector: str) -> int | None:
        """Return the first severity at which `detector` speaks up, if there is one."""
        return next((at for at, auroc in enumerate(self.aurocs[detector]) if auroc >= SPEAKING_AUROC), None)

    def finding(self, titles: Mapping[str, str] | None = None) -> str:
        """Say when the network fails, and when each detector speaks up. `titles` name the detectors."""
        fails, groups = self.fails_at, dict[int | None, list[str]]()
        for name in sorted(self.aurocs, key=lambda name: self.speaks_at(name) or np.inf):
            groups.setdefault(self.speaks_at(name), []).append((titles or {}).get(name, name))
        if self.accuracy is None:
            sentences = ["The network's accuracy is unknown."]
        elif fails is None:
            sentences = [f"The network holds up to severity {SEVERITIES[-1]}."]
        else:
            drop = f"its accuracy falls from {self.accuracy[0]:.0%} to {self.accuracy[fails]:.0%}"
            sentences = [f"The network fails at severity {fails}: {drop}."]
        for at, (*others, last) in groups.items():
            names, verb = (f"{', '.join(others)} and {last}", "speak up") if others else (last, "speaks up")
            if at is None:
                sentences.append(f"{names} never {verb}.")
            elif at == fails:
                sentences.append(f"{names} {verb} just as it fails.")
            else:
                timing = "" if fails is None else " before it fails," if at < fails else " too late,"
                sentences.append(f"{names} {verb}{timing} at severity {at}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON holds it."""
        return {
            "corruption": self.corruption,
            "severities": [0, *SEVERITIES],
            "accuracy": self.accuracy,
            "auroc": self.aurocs,
            "fails_at": self.fails_at,
            "speaks_at": {name: self.speaks_at(name) for name in self.aurocs},
            "finding": self.finding(),
        }


def graded_sets(corruptions: Iterable[str] = CORRUPTIONS) -> list[str]:
    """Return the names of the sets of each of `corruptions`, from the mildest."""
    return [f"{PREFIX}{kind}:{severity}" for kind in corruptions for severity in SEVERITIES]


def decline(pair: Pair, detectors: Iterable[Choice], corruption: str) -> Decline:
    """Follow the network of `pair` and `detectors` through the `graded_sets` of `corruption`."""
    sets = graded_sets([corruption])
    aurocs = {
        registry.find(each).name: [0.5, *(pair.metrics(each, name).auroc for name in sets)]
        for each in detectors
    }
    if judging.accuracy(pair) is None:
        return Decline(corruption, None, aurocs)
    clean = pair.features("test").take(_test_rows(pair, sets[0]))
    if not (is_labelled := clean.labels != NO_LABEL).any():
        return Decline(corruption, None, aurocs)
    predictions = [clean.predictions, *(pair.features(name).predictions for name in sets)]
    return Decline(
        corruption, [float((each == clean.labels)[is_labelled].mean()) for each in predictions], aurocs
    )


def _test_rows(pair: Pair, name: str) -> np.ndarray:
    """For each row of the generated set `name`, the row of the test image that it was made of."""
    test, made, originals = (
        pair.images("test"),
        pair.images(name),
        altered_set(without_marks(pair).images(name)),
    )
    assert originals is not None
    rows = {test.owner(index): row for row, index in enumerate(pair.features("test").indices.tolist())}
    return np.array([rows[originals.owner(made.owner(i)[1])] for i in pair.features(name).indices.tolist()])
