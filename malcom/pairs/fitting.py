"""Fit a detector on a pair's tables, and score its sets. Each is done once, and timed."""

import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from malcom.detectors import Detector, checks
from malcom.detectors.calibrated import Calibrated, fit_scorer, fitted_copy
from malcom.detectors.calibration import (
    DEFAULT_FALSE_ALARM_RATE,
    LEAST_CALIBRATION,
    check_rate,
    images_needed,
    lowest_rate,
    p_values,
)
from malcom.detectors.heat import HeatScale, measure_heat_scale
from malcom.features.live import counting_passes
from malcom.features.pyramid import Pyramid
from malcom.pairs import stored_fits
from malcom.pairs.good_images import fit_leaving_one_out, good_images
from malcom.pairs.held_out import SPLIT_VERSION, UNREADABLE
from malcom.pairs.sets import ATTACKS
from malcom.pairs.tables import Tables
from malcom.scorers import registry
from malcom.scorers.base import Scorer
from malcom.scorers.gaussian import IMAGES_A_FEATURE, SHRUNK, Shrunk
from malcom.scorers.metrics import Metrics, evaluate
from malcom.scorers.patch_knn import PatchKnnScorer
from malcom.scorers.registry import Choice
from malcom.splitting import near_copy_groups
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.memo import memoized
from malcom.support.notes import Detail
from malcom.support.storage import digest
from malcom.table import FeatureTable

Result = TypeVar("Result")

ONE_CLASS = Detail(
    "The fitting images form one class. To find small defects in such images, and to see where they lie, "
    f'write detector = "{registry.DEFECT_DETECTOR}" at the top of the pair file.'
)


class Timed(NamedTuple, Generic[Result]):
    """A result, and how long it first took. The pass through the network is left out."""

    result: Result
    seconds: float
    passes: float = 0
    """How many images the scorer itself sent through the network, as `live.Passes` counts them."""
    key: str | None = None
    """Where a fit is stored, if it is."""


def scorer_for(tables: Tables, choice: Choice) -> Scorer:
    """Return the scorer of `choice`. Raises NotApplicableError if `tables` cannot give what it needs."""
    scorer = registry.find(choice)
    scorer.check_applies(tables.columns)
    return scorer


def fit(tables: Tables, choice: Choice) -> Timed[Calibrated]:
    """Return `choice` fitted on "train" of `tables`, and calibrated on "calibration" for the usual rate."""
    scorer = scorer_for(tables, choice)
    return tables.memo.get(("fit", registry.identity(scorer)), lambda: _fit(tables, scorer))


def scores(tables: Tables, choice: Choice, name: str) -> Timed[np.ndarray]:
    """Return the (N,) scores that `choice` gives the set `name` of `tables`."""
    tables.sets.check_name(name)
    return _scores(tables, fit(tables, choice), name)


def is_stored(tables: Tables, choice: Choice, names: Iterable[str]) -> bool:
    """Return whether `choice` has been fitted on `tables` and has scored the sets `names`, now or before."""
    scorer = scorer_for(tables, choice)
    fitted = tables.memo.peek(("fit", registry.identity(scorer)))
    if not (key := fitted.key if fitted else stored_fits.fit_key(tables, scorer)):
        return False
    keys = [key, *(stored_fits.scores_key(tables, scorer, key, name) for name in names)]
    return all(map(cache.has, keys))


def attack_note(tables: Tables, scorer: Scorer, names: Iterable[str]) -> str | None:
    """Return the note that goes with figures of `scorer` on the sets `names`, if it has seen their like."""
    if not scorer.learns_from_attacks:
        return None
    if not any(tables.sets.images(name).source.startswith(tuple(ATTACKS.values())) for name in names):
        return None
    return Detail(
        f"{scorer.name} learned from FGSM copies of fitting images, so its figures on FGSM and PGD are not "
        "those of a detector that has never seen an attack."
    )


def metrics(tables: Tables, choice: Choice, ood: str) -> Metrics:
    """Return the metrics of `choice`, for the test images of `tables` against the set `ood`."""
    tables.sets.check_name(ood)
    return _metrics(tables, fit(tables, choice), ood)


def detector(tables: Tables, choice: Choice, rate: float | None = None, per_class: bool = False) -> Detector:
    """Return the `fit` of `choice` with the extractor of `tables`, for `rate` (or the usual), `per_class`."""
    calibrated, settings = fit(tables, choice).result, tables.settings
    extractor = tables.extractor("patches" in calibrated.scorer.needs)
    if isinstance(bank := extractor.bank, Pyramid) and isinstance(calibrated.scorer, PatchKnnScorer):
        whole = bank.preprocessing.uncropped()  # nothing is cropped, so nothing must be reported as unseen
        extractor = replace(
            extractor, encoder=None, preprocessing=whole, bank=replace(bank, preprocessing=whole)
        )
    made = Detector(
        tables.sets.definition.model,
        choice,
        layers=tables.columns.layer_names,
        levels=settings.levels,
        compressor=settings.compressor,
        seed=settings.seed,
        device=settings.device,
        head=not tables.columns.headless,
    )
    heat_scale = partial(_heat_scale, tables, calibrated) if calibrated.scorer.locates() else None
    at_rate = calibrated if rate is None else calibrated.at_rate(rate, per_class, extractor.classes)
    return made.set_fitted(extractor, at_rate, heat_scale)


@memoized
def held_out(tables: Tables, patches: bool = False) -> FeatureTable:
    """Return the rows of `tables` that set the threshold: one of each group of near copies."""
    calibration = tables.features("calibration", patches)
    kept = np.isin(calibration.indices, tables.sets.division().calibrating)
    return calibration if kept.all() else calibration.take(kept)


def leaves_one_out(tables: Tables, choice: Choice | None = None) -> bool:
    """Return whether `choice`, or the default detector of `tables`, is calibrated on its fitting images."""
    return tables.sets.leaves_one_out and (
        choice is None or isinstance(registry.find(choice), PatchKnnScorer)
    )


def calibrates_on_test(tables: Tables, choice: Choice | None = None) -> bool:
    """Return whether the test images of `tables` help to set the threshold of `choice`."""
    return leaves_one_out(tables, choice) and "test" in good_images(tables.sets).names


def calibration_count(tables: Tables, choice: Choice | None = None) -> int:
    """Return how many different images of `tables` set the threshold of `choice`, or of its default."""
    if leaves_one_out(tables, choice):
        return len(np.setdiff1d(tables.good_groups(), [UNREADABLE]))
    return len(held_out(tables))


def usual_rate(tables: Tables, choice: Choice | None = None) -> float:
    """Return a false-alarm rate of 5%, or the lowest that `calibration_count(tables, choice)` allows."""
    count = calibration_count(tables, choice)
    lowest = lowest_rate(count)
    if lowest > DEFAULT_FALSE_ALARM_RATE and leaves_one_out(tables, choice):
        tables.sets.notes.add(_lowest_rate_note(DEFAULT_FALSE_ALARM_RATE, count), topic="lowest rate")
    elif lowest > DEFAULT_FALSE_ALARM_RATE:
        tables.sets.notes.add(
            f"With {count} calibration images, no image can be flagged at a false-alarm rate under "
            f"{lowest:.1%}. A rate of {DEFAULT_FALSE_ALARM_RATE:.0%} needs at least {LEAST_CALIBRATION}: "
            "bring more images."
        )
    return max(DEFAULT_FALSE_ALARM_RATE, lowest)


def _lowest_rate_note(asked: float, count: int) -> str:
    return (
        f"The false-alarm rate is {lowest_rate(count):.1%}, the lowest that {count:,} good images can "
        f"promise. A rate of {100 * asked:.3g}% needs at least {images_needed(asked):,}."
    )


def check_threshold(tables: Tables) -> None:
    """Raise MalcomError, which names the line to add, if the pair of `tables` has no threshold."""
    if not tables.sets.has_threshold():
        raise MalcomError(
            f"{tables.sets.definition.file.name} has no threshold: the network has the classes of `train`, "
            "so it was probably trained on those images, and they would set the threshold too low. Under "
            f'[data], add test = "FOLDER" with at least {2 * LEAST_CALIBRATION} normal images that it was '
            "not trained on, or network_saw_train = false if it never saw `train`."
        )


def possible_rate(tables: Tables, choice: Choice, rate: float) -> float:
    """Return `rate` if `tables` can set a threshold for it. This is known before `choice` is fitted.

    Otherwise `patch-knn` gets the lowest rate that they can, with a warning, and others a MalcomError.
    """
    check_threshold(tables)
    check_rate(rate, sys.maxsize)  # a rate outside 0 to 1 is refused before the network runs
    scorer = scorer_for(tables, choice)
    count = calibration_count(tables.variant(tables.settings, [choice]), choice)
    if isinstance(scorer, PatchKnnScorer) and rate < lowest_rate(count) < 1:
        note = _lowest_rate_note(rate, count)
        tables.sets.notes.add(note, topic="lowest rate" if rate <= DEFAULT_FALSE_ALARM_RATE else None)
        return lowest_rate(count)
    try:
        check_rate(rate, count)
    except MalcomError as error:
        raise MalcomError(" ".join([str(error), *tables.sets.division().notes])) from None
    return rate


def _fit_on_good_images(tables: Tables, scorer: Scorer) -> Timed[Calibrated]:
    table = good_images(tables.sets).table(lambda name: tables.features(name, True))
    table = replace(table, groups=tables.good_groups()[table.indices])
    rate, start = max(DEFAULT_FALSE_ALARM_RATE, lowest_rate(calibration_count(tables))), time.perf_counter()
    return Timed(fit_leaving_one_out(scorer, table, rate, tables.settings.seed), time.perf_counter() - start)


def _fit(tables: Tables, scorer: Scorer) -> Timed[Calibrated]:
    if leaves_one_out(tables, scorer):
        return _fit_on_good_images(tables, scorer)
    patches, notes = "patches" in scorer.needs, tables.sets.notes
    calibration, train = held_out(tables, patches), tables.features("train", patches)
    remarks = _remarks_on_images(tables)
    classes = len(tables.sets.roles().classes.names)
    is_one_class = classes == 1 or (tables.sets.definition.pretrained and not classes)
    if is_one_class and not (patches or tables.has_patches):
        notes.add(ONE_CLASS)
    rate, key, seed = usual_rate(tables, scorer), stored_fits.fit_key(tables, scorer), tables.settings.seed

    def fitting_table() -> FeatureTable:
        _check_weights(tables, scorer)
        return replace(train, groups=fitting_groups(tables))

    def refit() -> Scorer:
        fitted = fitted_copy(scorer, fitting_table(), calibration, seed)
        with fitted.working_on(calibration, "calibrating") as given:
            fitted.calibrate(given)
        return fitted

    with cache.exclusive(filter(None, [key])):
        if stored := stored_fits.load(key, scorer, refit):
            calibrated, seconds = stored
        else:
            table = fitting_table()
            scorer.warm_up()
            start = time.perf_counter()
            calibrated = fit_scorer(scorer, table, calibration, rate, seed=seed)
            stored_fits.store(key, scorer, calibrated, seconds := time.perf_counter() - start)
    for note in calibrated.notes:
        notes.add(_few_images_note(train) if isinstance(note, Shrunk) else note)
    return Timed(replace(calibrated, notes=calibrated.notes + remarks), seconds, key=key)


def _check_weights(tables: Tables, scorer: Scorer) -> None:
    if scorer.runs_network:
        tables.keyed.check_weights()


@memoized
def _scores(tables: Tables, fitted: Timed[Calibrated], name: str) -> Timed[np.ndarray]:
    calibrated, scorer = fitted.result, fitted.result.scorer
    table = tables.features(name, "patches" in scorer.needs)

    def score() -> dict[str, np.ndarray]:
        _check_weights(tables, scorer)
        start = time.perf_counter()
        with counting_passes() as passes:
            scores = calibrated.score(table)
        return {"scores": scores, "cost": np.array([time.perf_counter() - start, passes.count])}

    key = fitted.key and stored_fits.scores_key(tables, scorer, fitted.key, name)
    arrays = cache.arrays(key, score) if key else score()
    timed = Timed(found := arrays["scores"], *arrays["cost"].tolist())
    found.flags.writeable = False
    tables.sets.notes.add(attack_note(tables, scorer, [name]))
    if name == "test" and tables.sets.has_threshold() and not calibrates_on_test(tables, scorer):
        normal, rate = calibrated.held_out, calibrated.false_alarm_rate
        note = checks.false_alarms_note(calibrated.name, p_values(found, normal), normal, rate)
        tables.sets.notes.add(note, topic="false alarms")
    return timed


@memoized
def _metrics(tables: Tables, fitted: Timed[Calibrated], ood: str) -> Metrics:
    return evaluate(_scores(tables, fitted, "test").result, _scores(tables, fitted, ood).result)


@memoized
def _heat_scale(tables: Tables, calibrated: Calibrated) -> HeatScale:
    patches, from_table = "patches" in calibrated.scorer.needs, calibrated.scorer.locates_from_table
    normal = held_out(tables, patches) if from_table else tables.source("calibration")
    return measure_heat_scale(tables.extractor(patches), calibrated, normal, tables.settings.seed)


@memoized
def fitting_groups(tables: Tables) -> np.ndarray:
    """Return the groups of near copies in the fitting set of `tables`, found once for all fits."""
    train, images = tables.features("train"), tables.sets.images("train").fingerprint()
    rows = train.indices, train.labels, train.folder_labels
    key = digest("fitting groups", SPLIT_VERSION, tables.network_key, images, *rows)
    return cache.arrays(key, lambda: {"groups": near_copy_groups(train)})["groups"]


@memoized
def _remarks_on_images(tables: Tables) -> tuple[str, ...]:
    """Note, and return, what is wrong with the fitting images for any detector."""
    train, sets = tables.features("train"), tables.sets
    absent = checks.absent_classes_note(train.labels, train.class_count, sets.classes())
    remarks = checks.few_images_note(train.gap), None if sets.definition.file.unseen else absent
    for remark in remarks:
        sets.notes.add(remark)
    return tuple(filter(None, remarks))


def _few_images_note(train: FeatureTable) -> str:
    """One note for all detectors, where each would give its own count."""
    channels = train.gap.shape[1]
    return Detail(
        f"A Gaussian model needs {IMAGES_A_FEATURE} different fitting images for each feature: "
        f"{IMAGES_A_FEATURE * 2 * channels:,} for MALCOM here. Where they were too few, {SHRUNK}"
    )
