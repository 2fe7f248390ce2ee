"""The default detector's fit and scores, kept on disk: the dashboard's first page waits for them."""

import copy
import functools
from pathlib import Path
from typing import Any

from malcom.detectors.calibrated import Calibrated
from malcom.detectors.fitting_images import FittingImages
from malcom.pairs.tables import Tables
from malcom.scorers.base import Scorer
from malcom.scorers.fused import FusedScorer
from malcom.scorers.state import nest, unnest
from malcom.support import cache
from malcom.support.storage import digest

LEAST_IMAGES = 2000
"""With fewer fitting images, a fit is too quick to be worth a file."""
FIELDS = ("constant_gap", "held_out_scores", "held_out_predictions")


def key(tables: Tables, scorer: Scorer, *scored: str) -> str | None:
    """Return the cache key of the fit of `scorer`, or of its scores for a set; None if neither is kept."""
    if type(scorer) is not FusedScorer or len(tables.features("train")) < LEAST_IMAGES:
        return None
    parts = [_source_code(), scorer.name, scorer.settings(), tables.sets.division().calibrating]
    for name in ("train", "calibration", *scored):
        table = tables.features(name)
        parts += [tables.key(name), table.indices, table.labels, table.folder_labels]
    return digest("fit", tables.settings.seed, *parts)


@functools.cache
def _source_code() -> str:
    """Any change to the package makes stored fits obsolete, so nobody has to remember to raise a version."""
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def load(key: str | None, scorer: Scorer) -> tuple[Calibrated, float] | None:
    """Return the fit of `scorer` that is stored under `key`, and the seconds that it took, or None."""
    if not (entry := key and cache.load(key)):
        return None
    (arrays, header), scorer = entry, copy.deepcopy(scorer)
    scorer.set_params(**header["settings"]).restore(unnest("state", arrays), header["recipe"])
    fields: dict[str, Any] = {name: arrays[name] for name in FIELDS} | {"false_alarm_rate": header["rate"]}
    fitting_images = FittingImages(**unnest("fitting", arrays))
    return Calibrated(scorer, (), fitting_images=fitting_images, **fields), header["seconds"]


def store(key: str | None, fit: Calibrated, seconds: float) -> None:
    """Keep `fit` and its `seconds` under `key`, unless it has notes: a file would lose their kinds."""
    if key and fit.fitting_images and not fit.notes:
        state, recipe = fit.scorer.state()
        arrays = nest("state", state) | nest("fitting", fit.fitting_images.to_arrays())
        header = {"settings": fit.scorer.settings(), "recipe": recipe, "rate": fit.false_alarm_rate}
        cache.store(
            key, arrays | {name: getattr(fit, name) for name in FIELDS}, header | {"seconds": seconds}
        )
