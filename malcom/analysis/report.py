"""What `malcom evaluate` prints: every detector against every OOD set, over one or more references."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from malcom.analysis import tables
from malcom.analysis.comparison import Contender, Standing, judge
from malcom.analysis.leaderboard import PASSES_NOTE, Leaderboard, leaderboard
from malcom.analysis.network_errors import KEPT, SOFTMAX, NetworkErrors, network_errors, why_no_errors
from malcom.analysis.pixel_metrics import PixelMetrics, pixel_metrics
from malcom.analysis.severity import DEFINITIONS, Decline, decline, graded_sets
from malcom.data.corruptions import CORRUPTIONS
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, lowest_rate, rate_in_words
from malcom.pairs import Pair, fitting, judging, prepare_together
from malcom.scorers import registry
from malcom.scorers.metrics import METRIC_TITLES
from malcom.scorers.registry import DEFECT_DETECTOR, Choice
from malcom.support.errors import MalcomError, NotApplicableError, ScorerError
from malcom.support.notes import Detail
from malcom.support.progress import Progress, silent
from malcom.support.tables import as_csv, as_text

KEYS = ["detector", "ood"]


@dataclass(frozen=True)
class Report:
    """A pair's results. Intervals, pixel metrics and the leaderboard are those of the first reference.

    Attributes:
        results: a row for each `detector` and `ood` set, with the set's `kind`, the five metrics' means
            over the references, `pixel_auroc` and `aupro`. With several references, also `auroc_std` etc.
        false_alarm_rates: for each detector, the share of test images with p ≤ 5%; None if the pair has no
            threshold, or too few calibration images to flag any.
        detectors: those that ran, by name.
        failures, left_out: a sentence for each detector that failed, and for each that does not apply.
        errors: if asked for, how well the detectors find the network's errors, or why that is unknown.
        declines: if asked for, the detectors and the network under each corruption.
    """

    pair: Pair
    references: list[int]
    results: pd.DataFrame
    false_alarm_rates: dict[str, float | None]
    detectors: dict[str, Choice]
    leaderboard: Leaderboard
    failures: dict[str, str]
    left_out: dict[str, str]
    errors: NetworkErrors | str | None = None
    declines: Sequence[Decline] = ()

    @cached_property
    def standings(self) -> dict[str, list[Standing]]:
        """By OOD set, each detector's metrics and bootstrap, the same as *Compare* shows."""
        scores, detectors = self.pair.scores, self.detectors.items()
        return {
            ood: judge(
                [Contender(name, scores(each, "test"), scores(each, ood)) for name, each in detectors],
                self.pair.settings.seed,
            )
            for ood in self.pair.ood_sets
        }

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The settings, sizes and versions."""
        return tables.provenance(self.pair, self.pair.ood_sets, self.detectors.values())

    @property
    def error_aurocs(self) -> dict[str, float | None]:
        """By detector, the AUROC for the network's own errors; None where that was not measured."""
        found = self.errors.standings if isinstance(self.errors, NetworkErrors) else {}
        return {name: found[name].metrics.auroc if found else None for name in self.detectors}

    def to_dict(self, intervals: bool = False) -> dict[str, Any]:
        """Return the report as JSON holds it; with `intervals`, also those of each set's AUROCs."""
        results = self._with_intervals() if intervals else self.results
        notes = [*self.pair.notes(), *self.left_out.values(), no_threshold_note(self.pair)]
        notes += [self.errors] if isinstance(self.errors, str) else []
        report = {
            "accuracy": judging.accuracy(self.pair),
            "results": [row.dropna().to_dict() for _, row in results.iterrows()],
            "leaderboard": [placing.to_dict() for placing in self.leaderboard.placings],
            "failures": self.failures,
            "left_out": self.left_out,
            "false_alarm_rates": self.false_alarm_rates,
            "references": self.references,
            **self.facts,
            "notes": list(filter(None, notes)),
        }
        if intervals:
            differences = tables.differences(self.standings).drop(columns="paired")
            report["differences"] = differences.to_dict("records")
        if self.errors:
            details = self.errors.to_dict() if isinstance(self.errors, NetworkErrors) else None
            report |= {"error_auroc": self.error_aurocs, "errors": details}
        if self.declines:
            report["severity"] = [each.to_dict() for each in self.declines]
        return report

    def to_text(self, intervals: bool = False, metrics: bool = True) -> str:
        """Return the report as tables for a terminal; with `intervals`, each AUROC has its own.

        Without `metrics`, only the opening, the notes and what was asked for are left.
        """
        parts = [self._opening() + self._legend() * (metrics or intervals)]
        if self.detectors:
            parts += [*self._set_tables(intervals), self._ranking(intervals)] if metrics or intervals else []
            parts += [self._false_alarms()] if metrics else []
            parts += [_errors_text(self.errors, intervals), *_declines_text(self.declines)]
        notes = [*(note for note in self.pair.notes() if isinstance(note, Detail)), *self.left_out.values()]
        parts += [_listed("Failed", list(self.failures.values())), _listed("Notes", notes)]
        return "\n\n".join(filter(None, parts))

    def to_csv(self) -> str:
        """Return every image's scores as CSV."""
        return as_csv(tables.scores(self.pair, self.detectors.values()))

    def _with_intervals(self) -> pd.DataFrame:
        return self.results.merge(tables.metrics(self.standings)[[*KEYS, "auroc_low", "auroc_high"]])

    def _opening(self) -> str:
        pair, accuracy, sizes = self.pair, judging.accuracy(self.pair), self.facts["sizes"]
        calibrated = f"calibrated on {len(fitting.held_out(pair.tables)):,}, " * pair.has_threshold
        counts = f"Fitted on {sizes['train']:,} images, {calibrated}tested on {sizes['test']:,}."
        if DEFECT_DETECTOR in self.detectors and pair.sets.leaves_one_out:
            shared = " of them" * fitting.calibrates_on_test(pair.tables)
            counts = (
                f"{DEFECT_DETECTOR} is fitted and calibrated on {judging.calibration_count(pair):,} good "
                f"images, leaving out one at a time, and tested on {sizes['test']:,}{shared}."
            ) + f"\nThe others: {_lower(counts)}" * (len(self.detectors) > 1)
        coding = tables.unusual_coding(self.facts)
        classified = (
            f"{judging.accuracy_title(pair) if pair.headless else 'Accuracy'} "
            f"{'unknown' if accuracy is None else f'{accuracy:.1%}'}. "
        ) * (not pair.sets.finds_defects)
        return f"{pair.name}\n{classified}{counts} Seed {pair.settings.seed}.{coding}"

    def _legend(self) -> str:
        spread = (
            f" Mean ± standard deviation over {len(self.references)} references.\n"
            "Intervals and the leaderboard are those of the first reference."
        ) * (len(self.references) > 1)
        positive = "Good is the positive class." if self.pair.sets.finds_defects else tables.POSITIVE_CLASS
        return f"\nMetrics in percent; higher is better. {positive}{spread}"

    def _set_tables(self, intervals: bool) -> list[str]:
        results, columns = self.results, ["detector", *METRIC_TITLES]
        if intervals:
            behind = tables.differences(self.standings).drop_duplicates(["ood", "second"])  # the best's leads
            behind.columns = pd.Index(["best", *KEYS, "behind", "behind_low", "behind_high", "paired"])
            results = self._with_intervals().merge(behind, how="left")
            columns.insert(columns.index("auroc") + 1, "auroc_interval")
            columns.append("behind")
        return [
            f"{ood} ({self.pair.ood_sets[str(ood)]}, {self.facts['sizes'][ood]:,} images)\n"
            + _table(rows, columns + [*PixelMetrics._fields] * any(rows["pixel_auroc"].notna()), ["behind"])
            for ood, rows in results.groupby("ood", sort=False)
        ]

    def _ranking(self, intervals: bool) -> str:
        rows = tables.ranking(self.leaderboard)
        rows["rank"] = [f"{each.rank}{'*' * each.ties_leader}" for each in self.leaderboard.placings]
        means = [kind for kind in ("near", "far", "overall") if rows[kind].count()]
        columns = ["rank", "detector", *means, "ranks", "fit_seconds", "score_seconds"]
        runs_network = any(each.extra_passes for each in self.leaderboard.placings)
        columns += ["extra_passes"] * runs_network
        return (
            "Leaderboard: mean AUROC, with 95% intervals\n"
            f"{_table(rows, columns, means if intervals else ['overall'])}\n"
            "  * The leader, or too close to it to tell apart.\n"
            "  Within the noise: the ranks that it shares with detectors too close to tell apart."
        ) + f"\n{_paragraph(PASSES_NOTE)}" * runs_network

    def _false_alarms(self) -> str:
        if note := no_threshold_note(self.pair):
            return _listed("No false-alarm figures", [note])
        count = judging.calibration_count(self.pair)
        rate = max(DEFAULT_FALSE_ALARM_RATE, lowest_rate(count))
        shares = [
            (name, judging.false_alarms(self.pair, each, rate)) for name, each in self.detectors.items()
        ]
        if (rates := pd.DataFrame(shares, columns=["detector", "flagged"]).dropna()).empty:
            return _listed("No false-alarm figures", ["They need good test images beside those to fit on."])
        title = f"Test images flagged at a false-alarm rate of {rate_in_words(rate, count)}"
        return f"{title}\n{_table(rates, list(rates.columns))}"


def make_report(
    pair: Pair,
    detectors: Sequence[Choice],
    repeats: int = 1,
    progress: Progress = silent,
    *,
    errors: bool = False,
    severity: bool = False,
) -> Report:
    """Evaluate `detectors`. One that fails or does not apply is listed, and the others still run.

    Args:
        pair: the network and its images.
        detectors: names, or scorers of different names.
        repeats: how many references to draw. They share one pass through the network.
        progress: is called with what is being done, how much is done, and how much there is.
        errors: also judge the detectors on the network's own errors.
        severity: also run every corruption at each of its severities.
    """
    pair = pair.variant(detectors=detectors)
    pair.prepare([], progress)  # the references are drawn from the fitting images, so those must be known
    drawn = [pair.tables.reference_index, *pair.tables.draw_references(repeats)]
    references = list(dict.fromkeys(drawn))[:repeats]
    variants = [pair, *(pair.variant(reference=index) for index in references[1:])]
    prepare_together(variants, progress=progress)
    judging.accuracy(pair)
    graded = graded_sets() if severity else []
    pair.prepare(graded, progress)

    running = {registry.find(each).name: each for each in detectors}
    rows = []
    failures: dict[str, str] = {}
    left_out: dict[str, str] = {}
    for repeat in range(repeats):
        variant = variants.pop(0)  # one at a time, so that only its tables are in memory
        for number, (name, detector) in enumerate(list(running.items())):
            progress("Fitting and scoring", repeat * len(detectors) + number, repeats * len(detectors))
            try:
                source = variant if judging.uses_reference(pair, detector) else pair
                for ood, kind in pair.ood_sets.items():
                    rows.append((name, ood, kind, *source.metrics(detector, ood).to_dict().values()))
                for ood in graded:  # here, so that a detector that fails on one of these is listed too
                    pair.scores(detector, ood)
            except ScorerError as error:
                (left_out if isinstance(error, NotApplicableError) else failures)[name] = str(error)
                del running[name]

    runs = pd.DataFrame([row for row in rows if row[0] in running], columns=[*KEYS, "kind", *METRIC_TITLES])
    groups = runs.groupby([*KEYS, "kind"], sort=False)
    results = groups.mean().join(groups.std(), rsuffix="_std") if repeats > 1 else groups.first()
    pixels = pixel_metrics(pair, list(running.values()), progress=progress)
    for metric in PixelMetrics._fields:
        results[metric] = [getattr(pixels.get(key[:2]), metric, None) for key in results.index]
    rates = {
        name: judging.false_alarms(pair, each) if pair.has_threshold else None
        for name, each in running.items()
    }
    board = leaderboard(pair, list(running.values()))
    on_errors = (why_no_errors(pair) or network_errors(pair, running.values())) if errors else None
    declines = [decline(pair, running.values(), kind) for kind in CORRUPTIONS] if severity else []
    found = results.reset_index(), rates, running, board
    return Report(pair, references, *found, failures, left_out, on_errors, declines)


def no_threshold_note(pair: Pair) -> str | None:
    """Return why `pair` gives no verdicts, with the line to add; None if it gives them."""
    try:
        judging.check_threshold(pair)
    except MalcomError as error:
        return str(error)
    return None


def _errors_text(errors: NetworkErrors | str | None, intervals: bool) -> str:
    if not isinstance(errors, NetworkErrors):
        return _listed("The network's own errors", [errors] if errors else [])
    table = _table(errors.table(), ["detector", "error_auroc", *KEPT], ["error_auroc"] * intervals)
    kept = "Kept: the accuracy on that share of the images, those that the detector scores lowest."
    return "\n".join(
        [
            "The network's own errors: {:,} of {:,} labelled test images".format(*errors.counts),
            table,
            *map(_paragraph, [f"{kept} The softmax is the detector {SOFTMAX}.", errors.finding()]),
        ]
    )


def _declines_text(declines: Sequence[Decline]) -> list[str]:
    parts = (
        [f"Corruptions: the network's accuracy and each detector's AUROC\n{_paragraph(DEFINITIONS)}"]
        if declines
        else []
    )
    for each in declines:
        rows = ({"network's accuracy": each.accuracy} if each.accuracy else {}) | each.aurocs
        shares = pd.DataFrame.from_dict(rows, orient="index").map(lambda share: f"{100 * share:.1f}")
        table = as_text(shares.reset_index(names="severity"))
        parts.append(f"{CORRUPTIONS[each.corruption].title}\n{table}\n{_paragraph(each.finding())}")
    return parts


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _table(frame: pd.DataFrame, columns: list[str], with_interval: Sequence[str] = ()) -> str:
    """The `columns` of `frame` as text. Those `with_interval` have theirs in brackets."""
    shown = tables.readable(frame, columns)
    for column in set(with_interval) & set(columns):
        brackets = " (" + tables.column_text(frame, f"{column}_interval") + ")"
        shown[tables.HEADINGS[column]] += brackets.where(frame[column].notna(), "")
    shown = shown.rename(columns=lambda title: title if title in METRIC_TITLES.values() else _lower(title))
    return as_text(shown, left=1 + columns.index("detector"))


def _lower(title: str) -> str:
    return title if title[:2].isupper() else title[0].lower() + title[1:]


def _listed(title: str, notes: Sequence[str]) -> str:
    wrapper = textwrap.TextWrapper(100, "  - ", "    ", break_long_words=False, break_on_hyphens=False)
    return "\n".join([title, *map(wrapper.fill, notes)]) if notes else ""
