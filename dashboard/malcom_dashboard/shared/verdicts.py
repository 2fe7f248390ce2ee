"""A detector's verdict on an image, worded in the same way on every page."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, LEAST_CALIBRATION, rate_in_words
from malcom.pairs import Pair, judging
from malcom.support import notes
from malcom_dashboard import look, url, words
from malcom_dashboard.components.cells import number
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared.inspection import rate_or_usual, tail_shares

HEADINGS = {"ood": "Out of distribution", "normal": "Looks normal", "scored": "No verdict"}


@dataclass(frozen=True)
class Verdict:
    """What one detector says of one image. Without a threshold `rate` is None, and it gives only a score."""

    detector: str
    score: float
    p: float
    rate: float | None
    fitted_on: bool = False
    """Whether the detector was fitted on this image. Its score is then too low to call it normal."""

    @property
    def title(self) -> str:
        """The detector's title."""
        return look.line(self.detector).title

    @property
    def is_flagged(self) -> bool:
        """Whether the image is out of distribution."""
        return self.rate is not None and self.p <= self.rate

    @property
    def kind(self) -> str:
        """Its class in the style sheets."""
        return "ood" if self.is_flagged else "scored" if self.rate is None or self.fitted_on else "normal"

    @property
    def heading(self) -> str:
        """For example "Looks normal"."""
        return words.say(HEADINGS[self.kind])

    @property
    def claim(self) -> str:
        """For example "MALCOM flags it"."""
        if self.fitted_on and not self.is_flagged:
            return f"{self.title} was fitted on this image"
        if self.rate is None:
            return f"{self.title} scores it {number(self.score)}"
        return f"{self.title} {'flags it' if self.is_flagged else 'lets it pass'}"

    @property
    def reason(self) -> str:
        """The rest of the sentence that `claim` begins."""
        if self.fitted_on and not self.is_flagged:
            return f", so its score of {number(self.score)} is too low to judge by."
        if self.rate is None:
            return ". Higher is more unusual."
        return f" {words.at_rate(self.rate)}: {words.unusualness(self.p)}."

    def __str__(self) -> str:
        return self.claim + self.reason


def judge(
    pair: Pair, detector: str, scores: np.ndarray, rate: float | None, fitted_on: bool = False
) -> list[Verdict]:
    """Return the verdicts of `pair`'s `detector` on `scores` (N,), at the false-alarm `rate`."""
    shares, rate = tail_shares(pair, detector, scores), rate and rate_or_usual(pair, rate, detector)
    return [
        Verdict(detector, *each, rate, fitted_on)
        for each in zip(scores.tolist(), shares.tolist(), strict=True)
    ]


def asked_rate(picked: Selection) -> float | None:
    """Return the false-alarm rate on screen; None if the `picked` pair has no threshold."""
    return picked.rate if picked.pair.has_threshold else None


def asked_detector(picked: Selection) -> str:
    """Return the detector that a page leads with: the URL's, or the `picked` pair's default."""
    if (name := url.get("detector")) not in picked.detectors:
        note_missing([name])
        return picked.pair.default_detector
    return name


def pick_detector(picked: Selection, label: str, **more: Any) -> str:
    """Draw the choice of `picked`'s detector, under `label`. `more` goes to the widget."""
    return url.select(label, "detector", picked.detectors, asked_detector(picked), **more)


def note_missing(names: Iterable[str]) -> None:
    """Say above the page that the link's detectors `names` are not on offer."""
    for name in filter(None, names):
        notes.warn(
            f"The detector “{name[:80]}” in this link is not on offer here, so you see another. If it is a "
            "scorer of your own, start the dashboard with --detectors FILE.py:CLASS."
        )


def about_rate(pair: Pair, rate: float, count: int | None = None) -> str:
    """Return a sentence on `rate`, for a threshold from `count` images: by default those of `pair`."""
    count = count or judging.calibration_count(pair)
    promise = f"The false-alarm rate is {rate_in_words(rate, count)}."
    if count >= LEAST_CALIBRATION:
        return promise
    return (
        f"{promise} A {DEFAULT_FALSE_ALARM_RATE:.0%} rate needs at least {LEAST_CALIBRATION} calibration "
        f"images. You have {count}."
    )


def part_colour(name: str) -> str:
    """Return the colour of a detector, or of the fusion's part, `name`."""
    return look.line("malcom" if name == "malcom-scaled" else name).colour
