"""What each part of MALCOM adds.

Another choice of poolings or layers is only a refit on the cached tables. Another reference, scan,
compressor or number of levels needs tables of its own, and those share passes through the network.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from malcom.analysis.comparison import Contender, Standing, judge
from malcom.compression.compressors import COMPRESSORS, name_of
from malcom.compression.hilbert import SCANS
from malcom.detectors.calibrated import fit_scorer
from malcom.pairs import Pair, prepare_together
from malcom.pairs.fitting import fitting_groups
from malcom.scorers.mahalanobis import PoolingScorer
from malcom.scorers.metrics import Metrics, evaluate
from malcom.scorers.pooling import Pooling
from malcom.support.progress import Progress, silent

STUDIES = ("reference", "levels", "scan", "compressor", "measure")
POOLINGS = (("gap",), ("tncd",), ("gap", "tncd"))
REFERENCES = 5
LEVELS = range(2, 9)
MEASURES = ("tncd", "length", "ncd")
NO_SPREAD = "These features are the same for all fitting images, as the tNCD of a 1×1 map is."
PASS_BYTES = 512 << 20
"""The tables that one pass builds are in memory together, so a pass takes only as many as fit in this."""


@dataclass(frozen=True, eq=False)
class Ablated:
    """The Gaussian model on one choice of features."""

    pooling: Pooling
    scores: dict[str, np.ndarray]
    """For "test" and each OOD set."""
    metrics: dict[str, Metrics]
    notes: tuple[str, ...]

    def contender(self, name: str, ood: str) -> Contender:
        """Return the scores of the test set and the set `ood` as a contender called `name`."""
        return Contender(name, self.scores["test"], self.scores[ood])


def ablate(pair: Pair, pooling: Pooling, ood_sets: Sequence[str]) -> Ablated:
    """Fit the Gaussian model on `pooling` of `pair`'s cached tables, and judge it on each of `ood_sets`."""
    fitting = replace(pair.features("train"), groups=fitting_groups(pair.tables))
    tables = {name: pair.features(name) for name in ["test", *ood_sets]}
    first = pooling.features(fitting.take([0]))
    if any((pooling.features(chunk) != first).any() for chunk in fitting.chunks()):
        fitted = fit_scorer(PoolingScorer(pooling), fitting)
        scores, notes = {name: fitted.score(table) for name, table in tables.items()}, fitted.notes
    else:  # the pseudo-inverse of no spread is zero
        scores, notes = {name: np.zeros(len(table)) for name, table in tables.items()}, (NO_SPREAD,)
    return Ablated(
        pooling, scores, {name: evaluate(scores["test"], scores[name]) for name in ood_sets}, notes
    )


def paper_rows(pair: Pair) -> list[Pooling]:
    """Return the paper's Table 2 for `pair`: each pooling on the last layer, then on all layers.

    The last is MALCOM.
    """
    names = tuple(layer.name for layer in pair.layers)
    return [Pooling(kinds, layers) for layers in dict.fromkeys([names[-1:], names]) for kinds in POOLINGS]


def single_layers(pair: Pair) -> list[Pooling]:
    """Return each pooling on each single layer of `pair`."""
    return [Pooling(kinds, (layer.name,)) for layer in pair.layers for kinds in POOLINGS]


@dataclass(frozen=True)
class Variation:
    """MALCOM with one thing set to `value`."""

    study: str
    value: int | str
    changes: Mapping[str, Any] = field(default_factory=dict)
    """For `Pair.variant`; empty if the pair's own tables serve."""

    @property
    def measure(self) -> str:
        """The compression feature: "tncd", unless the study varies it."""
        return str(self.value) if self.study == "measure" else "tncd"

    @property
    def is_current(self) -> bool:
        """Whether this is the pair's own setting."""
        return not self.changes and self.measure == "tncd"


@dataclass(frozen=True)
class Outcome:
    """On all layers: the compression feature joined to GAP, and alone."""

    variation: Variation
    with_gap: Standing
    alone: Standing


def variations(pair: Pair, study: str) -> list[Variation]:
    """Return the values that `study`, one of `STUDIES`, tries on `pair`, its current one included."""
    if study == "measure":
        return [Variation(study, measure) for measure in MEASURES]
    if study == "compressor":
        own = pair.settings.compressor
        others = [Variation(study, name, {} if name == own else {study: name}) for name in COMPRESSORS]
        return [*others, *[Variation(study, name_of(own))] * callable(own)]
    values: Sequence[int | str]
    if study == "reference":
        current = pair.tables.reference_index
        drawn = pair.tables.draw_references(min(REFERENCES, len(pair.features("train"))))
        values = list(dict.fromkeys([current, *drawn]))[:REFERENCES]
    else:
        current = getattr(pair.settings, study)
        values = sorted({*LEVELS, current}) if study == "levels" else SCANS
    return [Variation(study, value, {} if value == current else {study: value}) for value in values]


def needs_pass(pair: Pair, study: str, ood: str) -> bool:
    """Whether `study` on the set `ood` needs tables of `pair` that are not computed yet."""
    variants = [pair.variant(**each.changes) for each in variations(pair, study)]
    return not all(variant.is_ready(name) for variant in variants for name in _sets(ood))


def run_studies(
    pair: Pair, studies: Sequence[str], ood: str, progress: Progress = silent
) -> dict[str, list[Outcome]]:
    """Judge every variation of the `studies` on `pair`'s set `ood`. Return the outcomes by study."""
    wanted = [each for study in studies for each in variations(pair, study)]
    layers = tuple(layer.name for layer in pair.layers)
    measured: dict[tuple, list[Standing]] = {}

    def identity(variation: Variation) -> tuple:
        return (variation.measure, *variation.changes.items())

    distinct = list({identity(each): each for each in wanted}.values())
    for variation, variant in _prepared(pair, distinct, ood, progress):
        progress("Fitting and scoring", len(measured), len(distinct))
        kinds = {"with_gap": ("gap", variation.measure), "alone": (variation.measure,)}
        contenders = [
            ablate(variant, Pooling(chosen, layers), [ood]).contender(name, ood)
            for name, chosen in kinds.items()
        ]
        measured[identity(variation)] = judge(contenders, pair.settings.seed)
    outcomes = [Outcome(each, *measured[identity(each)]) for each in wanted]
    return {study: [each for each in outcomes if each.variation.study == study] for study in studies}


def _prepared(
    pair: Pair, wanted: Sequence[Variation], ood: str, progress: Progress
) -> Iterator[tuple[Variation, Pair]]:
    """Each variation with a pair that has its tables. A variant is released before the next is loaded."""
    pair.prepare(_sets(ood), progress)
    table_bytes = max(_table_bytes(pair, name) for name in _sets(ood))
    step = max(1, PASS_BYTES // table_bytes)
    changed = [each for each in wanted if each.changes]
    starts = range(0, len(changed), step)
    for number, start in enumerate(starts, 1):
        prefix = f"Pass {number} of {len(starts)}. " if len(starts) > 1 else ""

        def report(what: str, done: int, total: int, prefix: str = prefix) -> None:
            progress(prefix + what, done, total)

        variants = [pair.variant(**each.changes) for each in changed[start : start + step]]
        prepare_together([pair, *variants], _sets(ood), report)  # the variants' tables stay on disk
        for each in changed[start : start + step]:
            yield each, variants.pop(0)
    yield from ((each, pair) for each in wanted if not each.changes)


def _table_bytes(pair: Pair, name: str) -> int:
    lengths = pair.features(name).lengths
    assert lengths is not None
    return lengths.nbytes


def _sets(ood: str) -> list[str]:
    return ["train", "test", ood]
