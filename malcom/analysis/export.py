"""Results as files, each saying how it was made.

A CSV carries that as JSON in the first row of a last column, `provenance`, since a comment line would
trip most readers.
"""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from malcom import report
from malcom.analysis.ablation import Ablated, Outcome
from malcom.analysis.bootstrap import RESAMPLES
from malcom.analysis.comparison import Standing, differences
from malcom.metrics import METRIC_TITLES
from malcom.pairs import Pair
from malcom.text import csv_text

Facts = Mapping[str, Any]
"""What `report.provenance` gives."""
Standings = Mapping[str, Sequence[Standing]]
"""By OOD set."""

TEMPLATE_COLUMN = "my_detector"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ they would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "·": r"\textperiodcentered{}",
        "×": r"\texttimes{}",
    }
)


def gather_facts(pair: Pair, ood_sets: Sequence[str]) -> dict[str, Any]:
    facts = report.provenance(pair, ["train", "calibration", "test", *ood_sets])
    return facts | {"positive_class": "in-distribution", "bootstrap_resamples": RESAMPLES}


def fact_lines(facts: Facts) -> list[str]:
    """The seed, sizes and versions, to be read by people."""
    lines = [
        f"{facts['pair']}. Seed {facts['seed']}, reference image {facts['reference']}, "
        f"{facts['levels']} levels, {facts['scan']} scan.",
        "Images: " + ", ".join(f"{name} {size:,}" for name, size in facts["sizes"].items()) + ".",
        ", ".join(f"{name} {version}" for name, version in facts["versions"].items()) + ".",
    ]
    return [" ".join(line.split()) for line in lines]


def scores_csv(pair: Pair, detectors: Sequence[str], ood_sets: Sequence[str]) -> str:
    table = report.scores_csv(pair, detectors, ["test", *ood_sets])
    return _with_column(table, "provenance", _json(gather_facts(pair, ood_sets)))


def template_csv(pair: Pair, ood_sets: Sequence[str]) -> str:
    """A row for each image, and an empty column for another detector's scores."""
    rows = (
        [name, index, pair.images(name).name(index), ""]
        for name in ["test", *ood_sets]
        for index in pair.features(name).indices.tolist()
    )
    return csv_text(["set", "index", "image", TEMPLATE_COLUMN], rows)


def table_csv(rows: Sequence[Mapping[str, Any]], facts: Facts) -> str:
    table = csv_text(list(rows[0]), (list(row.values()) for row in rows))
    return _with_column(table, "provenance", _json(facts))


def metric_columns(standing: Standing) -> dict[str, float]:
    interval = standing.auroc
    bounds = {"auroc": interval.value, "auroc_low": interval.low, "auroc_high": interval.high}
    return bounds | standing.metrics.to_dict()


def metrics_csv(standings: Standings, facts: Facts) -> str:
    rows = [
        {"detector": standing.name, "ood": ood, **metric_columns(standing)}
        | {"in_images": len(standing.contender.in_scores), "ood_images": len(standing.contender.out_scores)}
        | {"paired": standing.contender.paired, "seed": facts["seed"]}
        for ood, group in standings.items()
        for standing in group
    ]
    return table_csv(rows, facts)


def differences_csv(standings: Standings, facts: Facts) -> str:
    rows = [
        {"first": each.first, "second": each.second, "ood": ood, "auroc_difference": each.auroc.value}
        | {"low": each.auroc.low, "high": each.auroc.high, "paired": each.paired, "seed": facts["seed"]}
        for ood, group in standings.items()
        for each in differences(group)
    ]
    return table_csv(rows, facts)


def ablation_csv(pair: Pair, choices: Sequence[Ablated], ood_sets: Sequence[str]) -> str:
    measured = [("softmax", "", {ood: pair.metrics("baseline", ood) for ood in ood_sets})]
    measured += [
        ("+".join(each.pooling.kinds), " ".join(each.pooling.layers), each.metrics) for each in choices
    ]
    rows = [
        {"features": features, "layers": layers, "ood": ood, **metrics[ood].to_dict()}
        for features, layers, metrics in measured
        for ood in ood_sets
    ]
    return table_csv(rows, gather_facts(pair, ood_sets))


def studies_csv(pair: Pair, studies: Mapping[str, Sequence[Outcome]], ood: str) -> str:
    rows = [
        {"study": study, "setting": each.variation.value, "with_gap": standing is each.with_gap, "ood": ood}
        | metric_columns(standing)
        for study, outcomes in studies.items()
        for each in outcomes
        for standing in (each.with_gap, each.alone)
    ]
    return table_csv(rows, gather_facts(pair, [ood]))


def metrics_latex(standings: Standings, facts: Facts, titles: Mapping[str, str] | None = None) -> str:
    """A booktabs table in percent, the best of each column in bold."""
    header = ["Detector", "AUROC", "95% interval", *list(METRIC_TITLES.values())[1:]]
    short = {"TNR at TPR 95%": "TNR95", "Detection accuracy": "Det. acc."}
    body = []
    for ood, group in standings.items():
        body += [r"\midrule", rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{latex(ood)}}}}} \\"]
        body += [
            _latex_row(standing, group, (titles or {}).get(standing.name, standing.name))
            for standing in group
        ]
    unpaired = any(not standing.contender.paired for group in standings.values() for standing in group)
    caption = (
        f"OOD detection in percent; higher is better. {report.POSITIVE_CLASS} TNR95 is the TNR at TPR 95%. "
        f"Intervals from {RESAMPLES:,} bootstrap resamples. {' '.join(fact_lines(facts))}"
    )
    lines = [
        r"% Needs \usepackage{booktabs}.",
        f"% {json.dumps(facts)}",
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{latex(caption)}" + (r" $\dagger$: on images of its own." if unpaired else "") + "}",
        r"\begin{tabular}{lrcrrrr}",
        r"\toprule",
        " & ".join(latex(short.get(title, title)) for title in header) + r" \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def _latex_row(standing: Standing, group: Sequence[Standing], title: str) -> str:
    cells = []
    for metric, value in standing.metrics.to_dict().items():
        shown, best = f"{100 * value:.1f}", max(getattr(other.metrics, metric) for other in group)
        cells.append(rf"\textbf{{{shown}}}" if len(group) > 1 and shown == f"{100 * best:.1f}" else shown)
    interval = f"{100 * standing.auroc.low:.1f}--{100 * standing.auroc.high:.1f}"
    name = latex(title) + ("" if standing.contender.paired else r"$^\dagger$")
    return " & ".join([name, cells[0], interval, *cells[1:]]) + r" \\"


def _json(facts: Facts) -> str:
    return json.dumps(facts, ensure_ascii=False)


def _with_column(table: str, name: str, first_cell: str) -> str:
    cells = iter([name, first_cell])
    buffer = io.StringIO()
    rows = ([*row, next(cells, "")] for row in csv.reader(io.StringIO(table)))
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()
