"""A pair's results: every detector against every OOD set, over one or more references."""

import platform
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from malcom.detectors.calibration import LEAST_CALIBRATION
from malcom.pairs import IN_DISTRIBUTION, Pair, prepare_together
from malcom.scorers.metrics import METRIC_TITLES
from malcom.support.notes import Detail
from malcom.support.progress import Progress, silent
from malcom.support.text import csv_text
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


@dataclass(frozen=True)
class Report:
    pair: Pair
    references: list[int]
    results: list[Result]
    false_alarm_rates: dict[str, float | None]
    """For each detector, the share of test images with p ≤ 5%; None if too few calibrate to flag any."""

    def to_dict(self) -> dict[str, Any]:
        results = [
            {"detector": result.detector, "ood": result.ood, "kind": result.kind, **result.mean}
            | {f"{name}_std": value for name, value in (result.spread or {}).items()}
            for result in self.results
        ]
        return {
            "accuracy": self.pair.accuracy(),
            "results": results,
            "false_alarm_rates": self.false_alarm_rates,
            "references": self.references,
            **provenance(self.pair, [*IN_DISTRIBUTION, *self.pair.ood_sets]),
            "notes": self.pair.notes(),
        }

    def to_text(self) -> str:
        pair, accuracy = self.pair, self.pair.accuracy()
        fitting, test = len(pair.features("train")), len(pair.features("test"))
        held_out = pair.calibration_count()
        repeats = len(self.references)
        spread = f" Mean ± standard deviation over {repeats} references." if repeats > 1 else ""
        lines = [
            pair.name,
            f"{pair.accuracy_title if pair.headless else 'Accuracy'} "
            f"{'unknown' if accuracy is None else f'{accuracy:.1%}'}. Fitted on {fitting:,} images, "
            f"calibrated on {held_out:,}, tested on {test:,}. Seed {pair.settings.seed}.",
            f"Metrics in percent; higher is better. {POSITIVE_CLASS}{spread}",
        ]
        for ood, kind in pair.ood_sets.items():
            rows = [[result.detector, *_cells(result)] for result in self.results if result.ood == ood]
            title = f"{ood} ({kind}, {len(pair.features(ood)):,} images)"
            lines += ["", title, *_aligned([["detector", *METRIC_TITLES.values()], *rows])]
        rates = [
            [name, f"{100 * rate:.1f}"] for name, rate in self.false_alarm_rates.items() if rate is not None
        ]
        too_few = (
            f"  No figure: flagging any image takes {LEAST_CALIBRATION} calibration images, not {held_out}."
        )
        lines += ["", "Test images flagged at a false-alarm rate of 5%", *(_aligned(rates) or [too_few])]
        if details := [note for note in pair.notes() if isinstance(note, Detail)]:
            lines += ["", "Notes", *map(_bullet, details)]
        return "\n".join(lines)


def make_report(
    pair: Pair, detectors: Sequence[str], repeats: int = 1, progress: Progress = silent
) -> Report:
    """Evaluate `detectors` with `repeats` references, which share one pass through the network."""
    first = pair.reference_index
    references = [first, *(index for index in pair.draw_references(repeats) if index != first)][:repeats]
    variants = [pair, *(pair.variant(reference=index) for index in references[1:])]
    prepare_together(variants, progress=progress)
    pair.accuracy()

    runs: dict[tuple[str, str], list[dict[str, float]]] = {}
    for repeat in range(repeats):
        variant = variants.pop(0)  # one at a time, so that only its tables are in memory
        for number, detector in enumerate(detectors):
            progress("Fitting and scoring", repeat * len(detectors) + number, repeats * len(detectors))
            scorer = variant if pair.uses_reference(detector) else pair
            for ood in pair.ood_sets:
                runs.setdefault((detector, ood), []).append(scorer.metrics(detector, ood).to_dict())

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
        results.append(Result(detector, ood, pair.ood_sets[ood], mean, spread))
    rates = {detector: pair.false_alarms(detector) for detector in detectors}
    return Report(pair, references, results, rates)


def provenance(pair: Pair, names: Sequence[str]) -> dict[str, Any]:
    """What a reader needs to get the same numbers again."""
    libraries = {name: version(name) for name in ("torch", "numpy", "numba")}
    return {
        "pair": pair.name,
        **asdict(pair.settings),
        "reference": pair.reference_index,
        "device": str(pair.network.device),
        "layers": [layer.name for layer in pair.layers],
        "sizes": {name: len(pair.features(name)) for name in names},
        "versions": {"malcom": __version__, "python": platform.python_version(), **libraries},
    }


def scores_csv(pair: Pair, detectors: Sequence[str], names: Sequence[str] | None = None) -> str:
    """Every image's scores, for the sets `names`: by default the test set and all OOD sets."""

    def rows(name: str) -> Iterator[list[Any]]:
        table, images = pair.features(name), pair.images(name)
        scores = zip(*(pair.scores(detector, name).tolist() for detector in detectors), strict=True)
        for index, label, prediction, values in zip(
            table.indices.tolist(), table.labels, table.predictions, scores, strict=True
        ):
            known = pair.classes[label] if label >= 0 else ""
            yield [
                name,
                index,
                images.name(index),
                known,
                pair.classes[prediction] if prediction >= 0 else "",
                *values,
            ]

    header = ["set", "index", "image", "label", "prediction", *detectors]
    return csv_text(header, (row for name in names or ["test", *pair.ood_sets] for row in rows(name)))


def _cells(result: Result) -> list[str]:
    return [
        f"{100 * value:.1f}" + (f" ± {100 * result.spread[name]:.1f}" if result.spread else "")
        for name, value in result.mean.items()
    ]


def _bullet(note: str) -> str:
    wrapper = textwrap.TextWrapper(100, "  - ", "    ", break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(note)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
