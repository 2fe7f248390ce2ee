"""Results as files, each saying how it was made.

A CSV carries that as JSON in the first row of a last column, `provenance`, since a comment line would
trip most readers.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from itertools import chain
from typing import Any

import numpy as np

from malcom.analysis import report
from malcom.analysis.ablation import Ablated, Outcome
from malcom.analysis.bootstrap import RESAMPLES
from malcom.analysis.comparison import Standing, differences
from malcom.analysis.leaderboard import Leaderboard
from malcom.analysis.outside_scores import OutsideScores
from malcom.pairs import Pair
from malcom.support.text import csv_text, records_csv

Facts = Mapping[str, Any]
"""What `report.provenance` gives."""
Standings = Mapping[str, Sequence[Standing]]
"""By OOD set."""

TEMPLATE_COLUMN = "my_detector"


def gather_facts(pair: Pair, ood_sets: Sequence[str], detectors: Iterable[str] = ()) -> dict[str, Any]:
    """Return the provenance of the results of `detectors` on `ood_sets`: settings, sizes and versions."""
    facts = report.provenance(pair, ["train", "calibration", "test", *ood_sets], detectors)
    return facts | {"positive_class": "in-distribution", "bootstrap_resamples": RESAMPLES}


def fact_lines(facts: Facts) -> list[str]:
    """Return the seed, sizes and versions in `facts` as lines of text."""
    lines = [
        f"{facts['pair']}. Seed {facts['seed']}, reference image {facts['reference']}, "
        f"{facts['levels']} levels, {facts['scan']} scan.",
        "Images: " + ", ".join(f"{name} {size:,}" for name, size in facts["sizes"].items()) + ".",
        ", ".join(f"{name} {version}" for name, version in facts["versions"].items()) + ".",
    ]
    return [" ".join(line.split()) for line in lines]


def scores_csv(
    pair: Pair, detectors: Sequence[str], ood_sets: Sequence[str], outside: Sequence[OutsideScores] = ()
) -> str:
    """Return a CSV of the scores of `detectors` and of `outside` ones, on `pair`'s test set and `ood_sets`.

    An outside score of an image that the pair does not score gets a row of its own.
    """
    rows: list[dict[str, Any]] = []
    for name in ["test", *ood_sets]:
        ours = {row["index"]: row for row in report.score_rows(pair, detectors, name)}
        rows += ours.values()
        for each in outside:
            scores = each.scores.get(name, np.zeros(0)).tolist()
            indices = each.indices[name].tolist() if each.indices and scores else [None] * len(scores)
            for index, score in zip(indices, scores, strict=True):
                if index in ours:
                    ours[index][each.name] = score
                else:
                    rows.append({"set": name, "index": index, each.name: score})
    return table_csv(rows, gather_facts(pair, ood_sets, detectors))


def template_csv(pair: Pair, ood_sets: Sequence[str]) -> str:
    """Return a CSV that lists `pair`'s test images and `ood_sets`, with an empty column for scores."""
    rows = (
        [name, index, pair.images(name).name(index), ""]
        for name in ["test", *ood_sets]
        for index in pair.features(name).indices.tolist()
    )
    return csv_text(["set", "index", "image", TEMPLATE_COLUMN], rows)


def table_csv(rows: Sequence[Mapping[str, Any]], facts: Facts) -> str:
    """Return `rows` as a CSV with a column for each key, and with `facts` as its provenance."""
    first = dict.fromkeys(chain.from_iterable(rows)) | dict(rows[0])
    return records_csv([first | {"provenance": json.dumps(facts, ensure_ascii=False)}, *rows[1:]])


def metric_columns(standing: Standing) -> dict[str, float]:
    """Return the metrics of `standing` and the bounds of its AUROC, by column name."""
    interval = standing.auroc
    bounds = {"auroc": interval.value, "auroc_low": interval.low, "auroc_high": interval.high}
    return bounds | standing.metrics.to_dict()


def metrics_csv(standings: Standings, facts: Facts) -> str:
    """Return a CSV with a row of metrics for each detector and set in `standings`, and with `facts`."""
    rows = [
        {"detector": standing.name, "ood": ood, **metric_columns(standing)}
        | {"in_images": len(standing.contender.in_scores), "ood_images": len(standing.contender.out_scores)}
        | {"paired": standing.contender.paired, "seed": facts["seed"]}
        for ood, group in standings.items()
        for standing in group
    ]
    return table_csv(rows, facts)


def differences_csv(standings: Standings, facts: Facts) -> str:
    """Return a CSV of the AUROC difference of every two detectors in `standings`, with `facts`."""
    rows = [
        {"first": each.first, "second": each.second, "ood": ood, "auroc_difference": each.auroc.value}
        | {"low": each.auroc.low, "high": each.auroc.high, "paired": each.paired, "seed": facts["seed"]}
        for ood, group in standings.items()
        for each in differences(group)
    ]
    return table_csv(rows, facts)


def leaderboard_csv(board: Leaderboard, facts: Facts) -> str:
    """Return a row for each detector, best first, with AUROCs in 0..1. What is unknown is left empty."""
    rows = []
    for each in board.placings:
        row: dict[str, Any] = {"rank": each.rank, "detector": each.name}
        for name in ("overall", "near", "far", "behind"):
            interval = getattr(each, name)
            numbers = astuple(interval) if interval else ("", "", "")
            row |= dict(zip([name, f"{name}_low", f"{name}_high"], numbers, strict=True))
        row |= dict(zip(["best_rank", "worst_rank"], each.rank_range, strict=True))
        row |= {"paired": each.paired, "fit_seconds": each.fit_seconds, "score_seconds": each.score_seconds}
        rows.append(row | {f"auroc {ood}": value for ood, value in each.aurocs.items()})
    return table_csv(rows, facts)


def ablation_csv(pair: Pair, choices: Sequence[Ablated], ood_sets: Sequence[str]) -> str:
    """Return a CSV of the metrics of `pair`'s softmax baseline and of the `choices`, on `ood_sets`."""
    measured = (
        [("softmax", "", {ood: pair.metrics("baseline", ood) for ood in ood_sets})]
        if pair.applies("baseline")
        else []
    )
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
    """Return a CSV of the outcomes of `pair`'s `studies` on the set `ood`, with and without GAP."""
    rows = [
        {"study": study, "setting": each.variation.value, "with_gap": standing is each.with_gap, "ood": ood}
        | metric_columns(standing)
        for study, outcomes in studies.items()
        for each in outcomes
        for standing in (each.with_gap, each.alone)
    ]
    return table_csv(rows, gather_facts(pair, [ood]))
