"""A few calibration images' features and scores, saved to show on loading that a scorer still gives those.

Unlike a hash of the scorer's file, this sees a change in a module that it imports, and lets a comment pass.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from malcom.features import Extractor
from malcom.scorers import registry
from malcom.scorers.base import Scorer
from malcom.support.errors import MalcomError, ScorerError
from malcom.table import FeatureTable

TOLERANCE = 1e-3
"""Of the scores' range, for another processor's float noise."""


def to_arrays(scorer: Scorer, sample: FeatureTable | None) -> dict[str, np.ndarray]:
    """Return the arrays to save; none for a built-in scorer, or for one whose scores are random."""
    if sample is None or scorer.name in registry.BUILT_IN:
        return {}
    arrays = sample.to_arrays() | {"scores": scorer.score_table(sample)}
    return arrays if _agree(arrays["scores"], scorer.score_table(sample)) else {}


def from_arrays(arrays: Mapping[str, np.ndarray], extractor: Extractor) -> FeatureTable:
    """Return the table that `to_arrays` turned into `arrays`."""
    columns = {name: values for name, values in arrays.items() if name != "scores"}
    return FeatureTable.from_arrays(columns, extractor.network, class_means=extractor.class_means)


def check_scorer(path: Path, scorer: Scorer, sample: FeatureTable, saved: np.ndarray) -> None:
    """Refuse the detector at `path` unless its `scorer` gives `sample` the `saved` scores."""
    try:
        scores = scorer.score_table(sample)
    except ScorerError:
        return  # It may need more than `restore` before it scores. If it is broken, it gives no verdicts.
    if not _agree(saved, scores):
        row = np.abs(scores - saved).argmax()
        raise MalcomError(
            f"{path} was fitted with another version of the scorer {scorer.name}: an image that scored "
            f"{saved[row]:.4g} now scores {scores[row]:.4g}, so the threshold does not hold. Fit the "
            "detector again, or put the scorer's old code back. If that code is unchanged, keep all that "
            "its fit learns in attributes whose names end in _."
        )


def _agree(saved: np.ndarray, scores: np.ndarray) -> bool:
    return bool(np.allclose(scores, saved, rtol=1e-5, atol=TOLERANCE * np.ptp(saved)))
