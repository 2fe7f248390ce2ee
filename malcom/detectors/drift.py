"""Whether a batch of images, as a whole, differs from the calibration images.

Two kinds of rank test compare the batch's scores with theirs, and share the level in halves:

- Mann-Whitney, two-sided, sees all images shift a little.
- The batch's number among the highest 1, 2, 4, ... of all scores, up to a tenth, sees a few that are far
  off. Without drift that number is hypergeometric.

Both allow for the calibration images being only a sample. A test of the p-values for uniformity would not.
"""

from dataclasses import dataclass

import numpy as np

from malcom.support.errors import MalcomError

LEVEL = 0.05
TAIL_SHARE = 0.1


@dataclass(frozen=True)
class Drift:
    """What `Detector.drift` found. `str` gives it as two sentences."""

    p_value: float
    """How often a batch of normal images would differ this much. A low value is drift."""
    flagged: int
    count: int
    expected_share: float
    """The share of normal images that are flagged by chance."""

    @classmethod
    def of(cls, scores: np.ndarray, held_out: np.ndarray, flagged: int, expected_share: float) -> "Drift":
        """Compare a batch's `scores` (n,), of which `flagged` are OOD, with the `held_out` scores (m,)."""
        from scipy.stats import hypergeom, mannwhitneyu  # slow to import

        if not len(scores):
            raise MalcomError("There are no images.")
        pooled, ordered = np.sort(np.concatenate([scores, held_out])), np.sort(scores)
        shift = mannwhitneyu(scores, held_out, method="asymptotic").pvalue if pooled[0] < pooled[-1] else 1
        cuts = pooled[-(2 ** np.arange(int(np.log2(max(1, TAIL_SHARE * len(pooled)))) + 1))]
        above, ours = (len(each) - np.searchsorted(each, cuts) for each in (pooled, ordered))
        tail = len(cuts) * hypergeom.sf(ours - 1, len(pooled), len(scores), above).min()
        return cls(float(min(1, 2 * shift, 2 * tail)), int(flagged), len(scores), expected_share)

    @property
    def flagged_share(self) -> float:
        """The share of the batch that is flagged."""
        return self.flagged / self.count

    def __str__(self) -> str:
        p_value = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        verdict = (
            "Drift: as a whole they differ"
            if self.p_value <= LEVEL
            else "No sign that they differ as a whole"
        )
        flagged = f"{self.flagged:,} of {self.count:,} image{'s' * (self.count > 1)}"
        return (
            f"Flagged {flagged} ({self.flagged_share:.1%}), where chance alone would flag "
            f"{self.expected_share:.1%}. {verdict} from the calibration images ({p_value})."
        )
