"""What several lessons share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from malcom.analysis.inspection import rate_or_usual
from malcom.pairs import Pair
from malcom.scorers import registry
from malcom_dashboard import look
from malcom_dashboard.markup import Content, Html, join, tag
from malcom_dashboard.pages.learn.slide import Question

PLAINLY = {
    "baseline": "how unsure the network is",
    "energy": "weak evidence for every class",
    "knn": "distance to the nearest normal images",
    "kernel-probe": "a poor fit to every class",
    "mahalanobis": "distance of the last layer’s GAPs",
    "mahalanobis-assemble": "distance of all layers’ GAPs",
    "relative-mahalanobis": "distance to a class, less that to all images",
    "malcom": "distance of all GAPs and tNCDs",
    "malcom-scaled": "distance of GAPs and tNCDs",
    "malcom-fused": "the fusion of several detectors",
    "patch-knn": "distance of its patches to normal ones",
}
"""What each detector measures, in words that the lessons have explained."""


@dataclass(frozen=True)
class Course:
    """What the lessons are taught on: a pair, one OOD set, and all the OOD sets at hand."""

    pair: Pair
    ood: str
    ood_sets: Sequence[str]
    asked_rate: float | None = None
    has_pictures: bool = True
    """If False, the lesson on fusion leaves out its examples."""

    @property
    def rate(self) -> float | None:
        """The false-alarm rate of its verdicts; None if the pair has no threshold."""
        return rate_or_usual(self.pair, self.asked_rate)


class Needs(Enum):
    """The OOD sets that a lesson reads."""

    NO_SET = auto()
    ONE_SET = auto()
    EVERY_SET = auto()


def plainly(detector: str) -> str:
    """Return what `detector` measures, in plain words."""
    return PLAINLY.get(detector) or f"the score of {registry.title_of(detector)}"


def question(ask: str, choices: Mapping[str, object], answer: Content, frame: int, **texts: str) -> Question:
    """Return a question whose right choice is the first that is true. `frame` and `texts` try it out."""
    right = next(place for place, is_right in enumerate(choices.values()) if is_right)
    return Question(ask, list(choices), right, join(answer), frame, texts)


def strong(*content: Content) -> Html:
    """Return `content` in bold."""
    return tag("b", content)


def ink(colour: str) -> str:
    """Return the CSS for readable text on a background of `colour`."""
    red, green, blue = look.rgb(colour)
    return f"background:{colour};color:{'#111' if 0.3 * red + 0.59 * green + 0.11 * blue > 125 else '#fff'}"


def number(value: float) -> str:
    """Return a score with about three digits."""
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"
