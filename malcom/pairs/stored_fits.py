"""Fits and scores that are kept on disk: those of scorers that run the network, and the default detector's.

The first take long, and the dashboard's first page waits for the second.
"""

import copy
import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from malcom.detectors.calibrated import Calibrated
from malcom.detectors.fitting_images import FittingImages
from malcom.pairs.tables import Tables
from malcom.scorers.base import Scorer
from malcom.scorers.fused import FusedScorer
from malcom.scorers.gaussian import Shrunk
from malcom.scorers.pytorch_ood_network import PytorchOodNetworkScorer
from malcom.scorers.state import State, nest, unnest
from malcom.support import cache
from malcom.support.code_key import code_key
from malcom.support.errors import ScorerError
from malcom.support.notes import Detail, Urgent
from malcom.support.storage import digest

LEAST_IMAGES = 2000
"""With fewer fitting images, the default's fit is too quick to be worth a file."""
FIELDS = ("constant_gap", "held_out_scores", "held_out_predictions")
NOTE_KINDS = {kind.__name__: kind for kind in (Detail, Shrunk, Urgent)}


def fit_key(tables: Tables, scorer: Scorer) -> str | None:
    """Return the cache key of the fit of `scorer`, which is not yet fitted; None if that is not kept."""
    if scorer.runs_network:
        method: list[Any] = [code_key(scorer)]
        if isinstance(scorer, PytorchOodNetworkScorer):  # Its code names its library only in a string.
            with scorer.naming_failures("finding its library"):
                method.append(version("pytorch-ood"))
    elif type(scorer) is FusedScorer and len(tables.features("train")) >= LEAST_IMAGES:
        method = [scorer.name, scorer.settings()]
    else:
        return None
    sets = (_set_key(tables, scorer, name) for name in ("train", "calibration"))
    return digest(
        "fit", _source_code(), method, tables.settings.seed, tables.sets.division().calibrating, *sets
    )


def scores_key(tables: Tables, scorer: Scorer, fit: str, name: str) -> str:
    """Return the cache key of the scores of the set `name`, from the fit of `scorer` with the key `fit`."""
    return digest("scores", fit, _set_key(tables, scorer, name))


def _set_key(tables: Tables, scorer: Scorer, name: str) -> str:
    """Another reference or compressor matters only to a scorer that reads lengths."""
    table, images = tables.features(name), tables.sets.images(name).fingerprint()
    read = [tables.key(name, need == "patches") for need in ("lengths", "patches") if need in scorer.needs]
    return digest(tables.network_key, images, read, table.indices, table.labels, table.folder_labels)


@functools.cache
def _source_code() -> str:
    """Any change to the package makes stored fits obsolete, so nobody has to remember to raise a version."""
    return digest(*(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def load(key: str | None, scorer: Scorer, refit: Callable[[], Scorer]) -> tuple[Calibrated, float] | None:
    """Return the fit of `scorer` that is stored under `key`, and the seconds that it took, or None.

    `refit` gives the fitted scorer where what it learned could not be stored. Its scores still serve.
    """
    if not (entry := key and cache.load(key)):
        return None
    arrays, header = entry
    notes = tuple(NOTE_KINDS.get(kind, str)(text) for kind, text in header["notes"])
    fields: dict[str, Any] = {name: arrays[name] for name in FIELDS} | {"false_alarm_rate": header["rate"]}
    fit = Calibrated(scorer, notes, fitting_images=FittingImages(**unnest("fitting", arrays)), **fields)
    if header["recipe"] is not None:
        with suppress(ScorerError), scorer.naming_failures("restoring"):
            restored = copy.deepcopy(scorer).set_params(**header["seed"])
            restored.restore(unnest("state", arrays), header["recipe"])
            return replace(fit, scorer=restored), header["seconds"]
    return replace(fit, scorer=refit()), header["seconds"]


def store(key: str | None, scorer: Scorer, fit: Calibrated, seconds: float) -> None:
    """Keep the `fit` of `scorer`, and the `seconds` that it took, under `key`."""
    if key and fit.fitting_images:
        is_seeded = getattr(scorer, "seed", 0) is None
        seed = {"seed": fit.scorer.get_params()["seed"]} if is_seeded else {}
        state, recipe = _whole_state(copy.copy(scorer).set_params(**seed), fit.scorer) or ({}, None)
        arrays = nest("state", state) | nest("fitting", fit.fitting_images.to_arrays())
        header = {"seed": seed, "recipe": recipe, "rate": fit.false_alarm_rate, "seconds": seconds}
        notes = [(type(note).__name__, note) for note in fit.notes]
        cache.store(key, arrays | {name: getattr(fit, name) for name in FIELDS}, {**header, "notes": notes})


def _whole_state(unfitted: Scorer, fitted: Scorer) -> State | None:
    """The state of `fitted`; None if a file cannot hold it, or it lacks something that the fit has set."""
    if type(fitted).state is Scorer.state:
        before, after = ({k: v for k, v in vars(each).items() if k[-1] != "_"} for each in (unfitted, fitted))
        if code_key(before) != code_key(after):
            return None
    with suppress(ScorerError), fitted.naming_failures("storing its fit"):
        return fitted.state()
    return None
