"""Whether a batch of images, as a whole, differs from the calibration images, and in what.

Up to four tests share the level equally:

- The mix of predicted classes: a permutation test of the chi-square statistic.
- A shift of all scores within classes: van Elteren's stratified rank test, two-sided.
- A few scores that are far off: the batch's number among the highest 1, 2, 4, ... of all scores, up to a
  tenth. Without drift, that number is hypergeometric in each class.
- The number of flagged images, two-sided. Without drift it is beta-binomial.

All allow for the calibration images being only a sample. A test of the p-values for uniformity would not.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy  # it imports scipy.stats, which is slow, on first use

from malcom.data.labels import class_title
from malcom.support.errors import MalcomError

LEVEL = 0.05
TAIL_SHARE = 0.1
PERMUTATIONS = 4999
LEAST_IN_A_CLASS = 10
"""Classes with fewer images, in the batch and the calibration set together, are tested as one."""


@dataclass(frozen=True)
class Drift:
    """What `Detector.drift` found. `str` gives it in words."""

    p_value: float
    """How often a batch of normal images would differ this much. A low value is drift."""
    flagged: int
    count: int
    """How many images were tested."""
    expected_share: float
    """The share of normal images that are flagged by chance."""
    fitted_on: int = 0
    """How many more images were left out, because the detector was fitted on them."""
    mix_changed: bool = False
    """Whether the predicted classes have other shares than among the calibration images."""
    scores_changed: bool = False
    """Whether the scores differ from those of the calibration images of the same predicted class."""
    findings: tuple[str, ...] = ()
    """What changed, in sentences."""

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        held_out: np.ndarray,
        flagged: int,
        expected_share: float,
        classes: Sequence[str] | None = None,
        fitted_on: int = 0,
    ) -> "Drift":
        """Compare a batch with the calibration images.

        Args:
            scores: (n,) the batch's scores, of which `flagged` are OOD where chance flags `expected_share`.
            held_out: (m,) the calibration images' scores.
            classes: (n + m,) the names of the predicted classes of both, if they are known.
            fitted_on: how many fitting images were taken out of the batch.
        """
        if not (count := len(scores)):
            if not fitted_on:
                raise MalcomError("There are no images.")
            return cls(1.0, 0, 0, expected_share, fitted_on)
        pooled = np.concatenate([scores, held_out])
        names, groups = _groups([""] * len(pooled) if classes is None else classes)
        # For each class: the batch's scores, and the calibration images'.
        strata = [(scores[groups[:count] == k], held_out[groups[count:] == k]) for k in range(len(names))]
        tests = {"mix": _mix(strata, names)} if len(names) > 1 else {}
        tests |= {"shift": _shift(strata), "tail": _tail(strata, pooled)}
        tests["flags"] = _flags(scores, held_out, int(flagged), expected_share)
        found = {test: text for test, (p, text) in tests.items() if len(tests) * p <= LEVEL}
        scores_changed = "shift" in found or "tail" in found
        if "mix" in found and not scores_changed:
            found["same"] = "The scores within classes show no change."
        if classes is None and scores_changed:
            found["unknown"] = "Another mix of classes can cause that; calibrate again to have it tested."
        p_value = float(min(1, *(len(tests) * p for p, _ in tests.values())))
        changes = "mix" in found, scores_changed, tuple(found.values())
        return cls(p_value, int(flagged), count, expected_share, fitted_on, *changes)

    @property
    def flagged_share(self) -> float:
        """The share of the tested images that is flagged."""
        return self.flagged / max(self.count, 1)

    @property
    def counted(self) -> str:
        """How many are flagged, in a sentence. Unlike the test, it holds for dependent images too."""
        images = f"{self.count:,} {'other ' * bool(self.fitted_on)}image{'s' * (self.count > 1)}"
        return (
            f"Flagged {self.flagged:,} of {images} ({self.flagged_share:.1%}), where chance alone would flag "
            f"{self.expected_share:.1%}."
        )

    def __str__(self) -> str:
        total = self.count + self.fitted_on
        left_out = (
            f"The detector was fitted on {self.fitted_on:,} of {total:,} image{'s' * (total > 1)}. Fitting "
            "images score lower than new ones, so they are left out of the drift test."
        )
        if not self.count:
            return f"{left_out} No image is left to test."
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        verdict = f"No sign that they differ as a whole from the calibration images ({p_value})."
        if self.flagged_share > 2 * self.expected_share:
            verdict = f"There are too few images, here or in the calibration, to rule out chance ({p_value})."
        if self.findings:
            is_harmless = self.flagged_share <= self.expected_share
            verdict = f"Drift ({p_value}){', but not towards more flags' * is_harmless}."
        return " ".join([*[left_out] * bool(self.fitted_on), self.counted, verdict, *self.findings])


Strata = list[tuple[np.ndarray, np.ndarray]]
Test = tuple[float, str]
"""A p-value, and what to say if it is low."""


def _groups(classes: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The title of each class that is large enough, one for all others, and each image's place among them."""
    sizes = Counter(classes)
    large = sorted(name for name, size in sizes.items() if size >= LEAST_IN_A_CLASS)
    places = {name: place for place, name in enumerate(large)}
    titles = [*map(class_title, large), *["the rare classes"] * (len(large) < len(sizes))]
    return titles, np.array([places.get(name, len(large)) for name in classes])


def _mix(strata: Strata, names: list[str]) -> Test:
    new, old = np.array([[len(batch), len(held_out)] for batch, held_out in strata]).T
    sizes = new + old
    drawn = np.random.default_rng(0).multivariate_hypergeometric(sizes, new.sum(), PERMUTATIONS)
    statistics = ((np.vstack([new, drawn]) - sizes * new.sum() / sizes.sum()) ** 2 / sizes).sum(axis=1)
    now, before = new / new.sum(), old / old.sum()
    moves = (
        f"{names[k]} went from {before[k]:.0%} to {now[k]:.0%}"
        for k in ((now - before).argmax(), (now - before).argmin())
    )
    p = np.mean(statistics >= statistics[0] * (1 - 1e-9))
    return float(p), f"The mix of predicted classes has changed: {', and '.join(moves)}."


def _shift(strata: Strata) -> Test:
    total = variance = 0.0
    for batch, held_out in strata:
        size = len(batch) + len(held_out)
        ranks = scipy.stats.rankdata(np.concatenate([batch, held_out])) / (size + 1) - 0.5
        total += ranks[: len(batch)].sum()
        variance += len(batch) * len(held_out) / max(size - 1, 1) * np.mean(ranks**2)
    within = " within classes" * (len(strata) > 1)
    way = "higher (more unusual)" if total > 0 else "lower (less unusual)"
    p = 2 * scipy.stats.norm.sf(abs(total) / np.sqrt(variance)) if variance > 1e-12 else 1
    return float(p), f"The scores{within} are {way} than those of the calibration images."


def _tail(strata: Strata, pooled: np.ndarray) -> Test:
    cuts = np.sort(pooled)[-(2 ** np.arange(int(np.log2(max(1, TAIL_SHARE * len(pooled)))) + 1))]
    new, old = np.array([[len(batch), len(held_out)] for batch, held_out in strata]).T
    p_values = []
    for cut in cuts:
        # Counted among the calibration images, which stay few however large the batch is.
        new_above, old_above = np.array([[(each >= cut).sum() for each in pair] for pair in strata]).T
        above, seen = new_above + old_above, old_above.sum()
        chances = (
            np.exp(
                scipy.stats.hypergeom.logpmf(
                    np.arange(min(seen, old[k], above[k]) + 1), new[k] + old[k], old[k], above[k]
                )
            )
            for k in np.flatnonzero(above)
        )
        p_values.append(reduce(np.convolve, chances)[: seen + 1].sum())
    return len(cuts) * float(min(p_values)), "Too many of the highest scores belong to these images."


def _flags(scores: np.ndarray, held_out: np.ndarray, flagged: int, expected_share: float) -> Test:
    rank = max(1, round(expected_share * (len(held_out) + 1)))
    law = scipy.stats.betabinom(len(scores), rank, len(held_out) + 1 - rank)
    # Scores that tie with the threshold are not flagged, which is no sign of drift.
    at_least = max(flagged, int((scores >= np.sort(held_out)[-rank]).sum()))
    more, fewer = law.sf(flagged - 1), law.cdf(at_least)
    way = "More" if more < fewer else "Fewer"
    return 2 * float(min(more, fewer)), f"{way} images are flagged than chance explains."
