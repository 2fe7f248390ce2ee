"""Several pairs in one table, laid out as Table 3 of the MALCOM paper.

A row is one of a pair's OOD sets. A column is a metric, and its cell lists every detector's value.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from malcom.analysis import latex, tables
from malcom.analysis.network_errors import NetworkErrors
from malcom.analysis.report import Report
from malcom.analysis.tables import HEADINGS, Facts
from malcom.support.tables import as_csv, as_text

METRICS = ("tnr_at_tpr95", "auroc", "detection_accuracy", "aupr_in", "aupr_out")
VALUES_IN_A_ROW = 15
"""As in the paper. A wider table is split, by metric and then by detector."""
LEAD = f"Metrics in percent; higher is better. {tables.POSITIVE_CLASS}"


@dataclass(frozen=True)
class PairResults:
    """What the table needs of one pair: its `name`, and those parts of its `Report`."""

    name: str
    results: pd.DataFrame
    facts: Facts
    repeats: int = 1
    errors: NetworkErrors | None = None

    @classmethod
    def of(cls, report: Report, name: str | None = None) -> "PairResults":
        """Return those of `report`, under `name` or else the pair's own."""
        results = report.results.assign(error_auroc=report.results["detector"].map(report.error_aurocs))
        errors = report.errors if isinstance(report.errors, NetworkErrors) else None
        return cls(name or report.pair.name, results, report.facts, len(report.references), errors)


@dataclass(frozen=True)
class PairsTable:
    """The table of `pairs`, whose names differ."""

    pairs: Sequence[PairResults]

    def to_csv(self) -> str:
        """Return a row for each pair and OOD set, with columns such as `auroc malcom` in 0..1."""
        optional = [*(f"{metric}_std" for metric in METRICS), "pixel_auroc", "aupro", "error_auroc"]
        keys = [*METRICS, *self._results.filter(optional).dropna(axis=1, how="all")]
        numbers = {f"{key} {name}": self._by_row(key)[name] for key in keys for name in self._detectors}
        rows = pd.DataFrame(numbers).reset_index()
        facts = {each.name: json.dumps(each.facts, ensure_ascii=False) for each in self.pairs}
        return as_csv(rows.assign(provenance=rows["pair"].drop_duplicates().map(facts)))

    def to_text(self) -> str:
        """Return the table for a terminal. A `*` follows the best of each cell."""
        parts = [f"{LEAD}{self._settings} * marks the best of a cell."]
        for detectors, cells in self._blocks(lambda text, is_best: f"{text:>5}{'*' if is_best else ' '}"):
            lines = []
            for pair, rows in cells.groupby("pair", sort=False):
                lines += [
                    [pair, *[""] * cells.shape[1]],
                    *([f"  {ood}", *row] for (_, ood), *row in rows.itertuples()),
                ]
            table = as_text(
                pd.DataFrame(lines, columns=["Pair and OOD set", *cells]), left=1 + cells.shape[1]
            )
            parts.append(f"Each cell: {' / '.join(detectors)}\n{table}")
        return "\n\n".join([*parts, *self._remarks])

    def to_latex(self) -> str:
        """Return booktabs tables that each fit a page, with the best of each cell in bold."""
        floats = []
        for detectors, cells in self._blocks(
            lambda text, is_best: rf"\textbf{{{text}}}" if is_best else text
        ):
            rows = cells.index.to_frame(index=False)
            lead = f"Each cell: {' / '.join(detectors)}. {LEAD}{self._settings} The best is bold."
            caption = " ".join([lead, *self._remarks])
            floats += latex.wide_floats(caption, rows["pair"], rows["ood"], cells.reset_index(drop=True))
        if errors := {each.name: each.errors for each in self.pairs if each.errors}:
            floats += latex.errors_floats(errors)
        return latex.document(floats, *(each.facts for each in self.pairs))

    @cached_property
    def _results(self) -> pd.DataFrame:
        return pd.concat([each.results.assign(pair=each.name) for each in self.pairs], ignore_index=True)

    @property
    def _detectors(self) -> list[str]:
        return list(self._results["detector"].unique())

    @property
    def _settings(self) -> str:
        repeats = max(each.repeats for each in self.pairs)
        codings = {tables.unusual_coding(each.facts) for each in self.pairs}
        shared = codings.pop() if len(codings) == 1 else ""
        return f" Means over {repeats} references." * (repeats > 1) + shared

    @property
    def _remarks(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (each.facts.get("note") for each in self.pairs))))

    def _by_row(self, key: str) -> pd.DataFrame:
        """The values of `key`, with a row for each pair and set and a column for each detector, in order."""
        rows = pd.MultiIndex.from_frame(self._results[["pair", "ood"]].drop_duplicates())
        return self._results.pivot(index=["pair", "ood"], columns="detector", values=key).reindex(rows)

    def _blocks(self, write: Callable[[str, bool], str]) -> Iterator[tuple[list[str], pd.DataFrame]]:
        """Each part of the table: its detectors, and its cells by heading. `write` marks a best value."""
        texts = {metric: self._texts(metric, write) for metric in METRICS}
        for start in range(0, len(self._detectors), VALUES_IN_A_ROW):
            detectors = self._detectors[start : start + VALUES_IN_A_ROW]
            step = VALUES_IN_A_ROW // len(detectors)
            for metrics in (METRICS[first : first + step] for first in range(0, len(METRICS), step)):
                cells = {
                    HEADINGS[metric]: texts[metric][detectors].agg("/".join, axis=1) for metric in metrics
                }
                yield detectors, pd.DataFrame(cells)

    def _texts(self, metric: str, write: Callable[[str, bool], str]) -> pd.DataFrame:
        values = self._by_row(metric)
        shown = values.apply(lambda column: tables.column_text(column.to_frame(metric), metric))
        numbers = shown.apply(pd.to_numeric)
        is_best = numbers.eq(numbers.max(axis=1), axis=0).mul(numbers.count(axis=1) > 1, axis=0)
        texts = {name: list(map(write, shown[name].replace("", "–"), is_best[name])) for name in shown}
        return pd.DataFrame(texts, index=values.index)
