"""A pair's results: every detector against every OOD set, over one or more references."""

import platform
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from malcom.analysis.bootstrap import Interval
from malcom.analysis.comparison import Contender, Standing, best_first, difference, differences, judge
from malcom.analysis.leaderboard import Leaderboard, leaderboard
from malcom.analysis.pixel_metrics import pixel_aurocs
from malcom.detectors import make_detector
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, LEAST_CALIBRATION, rate_in_words
from malcom.detectors.choices import Choice
from malcom.pairs import IN_DISTRIBUTION, Pair, prepare_together
from malcom.scorers import registry
from malcom.scorers.metrics import METRIC_TITLES
from malcom.support.errors import MalcomError, NotApplicableError, ScorerError
from malcom.support.notes import Detail
from malcom.support.progress import Progress, silent
from malcom.support.text import aligned, records_csv
from malcom.support.version import __version__

POSITIVE_CLASS = "In-distribution is the positive class."


@dataclass(frozen=True)
class Result:
    """The five metrics' mean over the references, and their standard deviation if there are several."""

    detector: str
    ood: str
    kind: str
    mean: dict[str, float]
    spread: dict[str, float] | None
    pixel_auroc: float | None = None
    """Under the first reference, where the detector locates and the set has masks."""


@dataclass(frozen=True)
class Report:
    """What `malcom evaluate` tells. Intervals and the leaderboard are those of the first reference.

    Attributes:
        false_alarm_rates: for each detector, the share of test images with p ≤ 5%; None if too few
            calibrate to flag any, or if the pair has no threshold.
        detectors: those that ran, by name.
        failures, left_out: a sentence for each detector that failed, and for each that does not apply.
    """

    pair: Pair
    references: list[int]
    results: list[Result]
    false_alarm_rates: dict[str, float | None]
    detectors: dict[str, Choice]
    leaderboard: Leaderboard
    failures: dict[str, str]
    left_out: dict[str, str]

    @cached_property
    def standings(self) -> dict[str, list[Standing]]:
        """By OOD set, each detector's metrics and bootstrap, the same as *Compare* shows."""
        pair, detectors = self.pair, self.detectors.items()
        return {
            ood: judge(
                [
                    Contender(name, pair.scores(each, "test"), pair.scores(each, ood))
                    for name, each in detectors
                ],
                pair.settings.seed,
            )
            for ood in pair.ood_sets
        }

    def to_dict(self, intervals: bool = False) -> dict[str, Any]:
        """Return the report as JSON holds it; with `intervals`, also those of each set's AUROCs."""
        results = [
            {"detector": result.detector, "ood": result.ood, "kind": result.kind, **result.mean}
            | {f"{name}_std": value for name, value in (result.spread or {}).items()}
            | ({} if result.pixel_auroc is None else {"pixel_auroc": result.pixel_auroc})
            | (_bounds(self._standing(result).auroc, "auroc_") if intervals else {})
            for result in self.results
        ]
        gaps = [
            {"first": each.first, "second": each.second, "ood": ood, "auroc_difference": each.auroc.value}
            | _bounds(each.auroc)
            for ood, standings in (self.standings.items() if intervals else ())
            for each in differences(standings)
        ]
        return {
            "accuracy": self.pair.accuracy(),
            "results": results,
            **({"differences": gaps} if intervals else {}),
            "leaderboard": [placing.to_dict() for placing in self.leaderboard.placings],
            "failures": self.failures,
            "left_out": self.left_out,
            "false_alarm_rates": self.false_alarm_rates,
            "references": self.references,
            **provenance(self.pair, [*IN_DISTRIBUTION, *self.pair.ood_sets], self.detectors),
            "notes": [
                *self.pair.notes(),
                *self.left_out.values(),
                *filter(None, [no_threshold_note(self.pair)]),
            ],
        }

    def to_text(self, intervals: bool = False) -> str:
        """Return the report as tables for a terminal; with `intervals`, each AUROC has its own."""
        pair, accuracy = self.pair, self.pair.accuracy()
        fitting, test = len(pair.features("train")), len(pair.features("test"))
        calibrated = f"calibrated on {pair.calibration_count():,}, " * pair.has_threshold
        repeats = len(self.references)
        spread = f" Mean ± standard deviation over {repeats} references." if repeats > 1 else ""
        lines = [
            pair.name,
            f"{pair.accuracy_title if pair.headless else 'Accuracy'} "
            f"{'unknown' if accuracy is None else f'{accuracy:.1%}'}. Fitted on {fitting:,} images, "
            f"{calibrated}tested on {test:,}. Seed {pair.settings.seed}.",
            f"Metrics in percent; higher is better. {POSITIVE_CLASS}{spread}",
        ]
        if repeats > 1:
            lines += ["Intervals and the leaderboard are those of the first reference."]
        if self.detectors:
            for ood in pair.ood_sets:
                lines += ["", *self._set_lines(ood, intervals)]
            lines += ["", *_leaderboard_lines(self.leaderboard, intervals), "", *self._false_alarm_lines()]
        if self.failures:
            lines += ["", "Failed", *map(_bullet, self.failures.values())]
        if notes := [*(note for note in pair.notes() if isinstance(note, Detail)), *self.left_out.values()]:
            lines += ["", "Notes", *map(_bullet, notes)]
        return "\n".join(lines)

    def _standing(self, result: Result) -> Standing:
        return next(each for each in self.standings[result.ood] if each.name == result.detector)

    def _set_lines(self, ood: str, intervals: bool) -> list[str]:
        rows = [
            ["detector", *METRIC_TITLES.values(), *["AUROC's 95% interval", "behind the best"] * intervals]
        ]
        for result in (result for result in self.results if result.ood == ood):
            rows.append([result.detector, *_cells(result)])
            if intervals:
                best, own = best_first(self.standings[ood])[0], self._standing(result)
                rows[-1] += [
                    _span(own.auroc),
                    "" if own is best else _percent(difference(best, own).auroc, True),
                ]
        pixels = [result.pixel_auroc for result in self.results if result.ood == ood]
        if any(each is not None for each in pixels):
            cells = ["pixel AUROC", *("" if each is None else f"{100 * each:.1f}" for each in pixels)]
            rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
        return [f"{ood} ({self.pair.ood_sets[ood]}, {len(self.pair.features(ood)):,} images)", *aligned(rows)]

    def _false_alarm_lines(self) -> list[str]:
        if note := no_threshold_note(self.pair):
            return ["No false-alarm figures", _bullet(note)]
        rates = [
            [name, f"{100 * rate:.1f}"] for name, rate in self.false_alarm_rates.items() if rate is not None
        ]
        held_out = self.pair.calibration_count()
        too_few = (
            f"  No figure: flagging any image takes {LEAST_CALIBRATION} calibration images, not {held_out}."
        )
        rate = (
            rate_in_words(DEFAULT_FALSE_ALARM_RATE, held_out) if rates else f"{DEFAULT_FALSE_ALARM_RATE:.0%}"
        )
        table = aligned([["detector", "flagged"], *rates]) if rates else [too_few]
        return [f"Test images flagged at a false-alarm rate of {rate}", *table]


def make_report(
    pair: Pair, detectors: Sequence[Choice], repeats: int = 1, progress: Progress = silent
) -> Report:
    """Evaluate `detectors`. One that fails or does not apply is listed, and the others still run.

    Args:
        pair: the network and its images.
        detectors: names, or scorers of different names.
        repeats: how many references to draw. They share one pass through the network.
        progress: is called with what is being done, how much is done, and how much there is.
    """
    pair.expect(detectors)
    pair.prepare([], progress)  # the reference is drawn from the fitting images, which this settles
    first = pair.reference_index
    references = [first, *(index for index in pair.draw_references(repeats) if index != first)][:repeats]
    variants = [pair, *(pair.variant(reference=index) for index in references[1:])]
    prepare_together(variants, progress=progress)
    pair.accuracy()

    running = {make_detector(each).name: each for each in detectors}
    runs: dict[tuple[str, str], list[dict[str, float]]] = {}
    failures: dict[str, str] = {}
    left_out: dict[str, str] = {}
    for repeat in range(repeats):
        variant = variants.pop(0)  # one at a time, so that only its tables are in memory
        for number, (name, detector) in enumerate(list(running.items())):
            progress("Fitting and scoring", repeat * len(detectors) + number, repeats * len(detectors))
            try:
                scorer = variant if pair.uses_reference(detector) else pair
                for ood in pair.ood_sets:
                    runs.setdefault((name, ood), []).append(scorer.metrics(detector, ood).to_dict())
            except ScorerError as error:
                (left_out if isinstance(error, NotApplicableError) else failures)[name] = str(error)
                del running[name]
    runs = {key: metrics for key, metrics in runs.items() if key[0] in running}

    pixels = pixel_aurocs(pair, list(running.values()), progress=progress)
    results = []
    for (detector, ood), metrics in runs.items():
        columns = {name: np.array([run[name] for run in metrics]) for name in METRIC_TITLES}
        # Measured from the first run, so that equal runs give that very value and a spread of exactly 0.
        mean = {name: float(values[0] + np.mean(values - values[0])) for name, values in columns.items()}
        spread = (
            {name: float(np.std(values - values[0], ddof=1)) for name, values in columns.items()}
            if repeats > 1
            else None
        )
        results.append(Result(detector, ood, pair.ood_sets[ood], mean, spread, pixels.get((detector, ood))))
    rates = {name: pair.false_alarms(each) if pair.has_threshold else None for name, each in running.items()}
    board = leaderboard(pair, list(running.values()))
    return Report(pair, references, results, rates, running, board, failures, left_out)


def no_threshold_note(pair: Pair) -> str | None:
    """Return why `pair` gives no verdicts, with the line to add; None if it gives them."""
    try:
        pair.check_threshold()
    except MalcomError as error:
        return str(error)
    return None


def provenance(pair: Pair, names: Sequence[str], detectors: Iterable[str] = ()) -> dict[str, Any]:
    """Return what a reader needs to get the numbers of these `detectors` on the sets `names` again."""
    adapted = ["pytorch-ood"] * any(name in registry.ADAPTED for name in detectors)
    libraries = {name: version(name) for name in ("torch", "numpy", "numba", *adapted)}
    return {
        "pair": pair.name,
        **asdict(pair.settings),
        "reference": pair.reference_index,
        "device": str(pair.network.device),
        "layers": [layer.name for layer in pair.layers],
        "sizes": {name: len(pair.features(name)) for name in names},
        "versions": {"malcom": __version__, "python": platform.python_version(), **libraries},
    }


def score_rows(pair: Pair, detectors: Sequence[Choice], name: str) -> Iterator[dict[str, Any]]:
    """Yield a row for each image of the set `name`, with its scores under the `detectors`' names."""
    table, images, names_classes = pair.features(name), pair.images(name), pair.predictions_matter
    scores = {make_detector(each).name: pair.scores(each, name).tolist() for each in detectors}
    for row, (index, label, prediction) in enumerate(
        zip(table.indices.tolist(), table.labels, table.predictions, strict=True)
    ):
        yield {
            "set": name,
            "index": index,
            "image": images.name(index),
            "label": pair.classes[label] if label >= 0 else "",
            "prediction": pair.classes[prediction] if names_classes and prediction >= 0 else "",
        } | {detector: values[row] for detector, values in scores.items()}


def scores_csv(pair: Pair, detectors: Sequence[Choice], names: Sequence[str] | None = None) -> str:
    """Every image's scores, for the sets `names`: by default the test set and all OOD sets."""
    names = names or ["test", *pair.ood_sets]
    return records_csv([row for name in names for row in score_rows(pair, detectors, name)])


def _leaderboard_lines(board: Leaderboard, intervals: bool) -> list[str]:
    kinds = [kind for kind in ("near", "far") if kind in board.sets.values()]
    rows = [["rank", "detector", *kinds, "overall", "within the noise", "fit, s", "score, s"]]
    for each in board.placings:
        means = [*(_percent(getattr(each, kind), intervals) for kind in kinds), _percent(each.overall, True)]
        seconds = [f"{each.fit_seconds:.2f}", f"{each.score_seconds:.2f}"]
        rows.append(
            [f"{each.rank}{'*' * each.ties_leader}", each.name, *means, each.ranks_in_words, *seconds]
        )
    return [
        "Leaderboard: mean AUROC, with 95% intervals",
        *aligned(rows, left=2),
        "  * The leader, or too close to it to tell apart.",
        "  Within the noise: the ranks that it shares with detectors too close to tell apart.",
    ]


def _percent(interval: Interval, with_span: bool) -> str:
    return f"{100 * interval.value:.1f}" + (f" ({_span(interval)})" if with_span else "")


def _span(interval: Interval) -> str:
    return f"{100 * interval.low:z.1f} to {100 * interval.high:z.1f}"


def _bounds(interval: Interval, prefix: str = "") -> dict[str, float]:
    return {f"{prefix}low": interval.low, f"{prefix}high": interval.high}


def _cells(result: Result) -> list[str]:
    return [
        f"{100 * result.mean[name]:.1f}" + (f" ± {100 * result.spread[name]:.1f}" if result.spread else "")
        for name in METRIC_TITLES
    ]


def _bullet(note: str) -> str:
    wrapper = textwrap.TextWrapper(100, "  - ", "    ", break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(note)
