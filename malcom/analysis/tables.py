"""Each table of results, as a DataFrame of numbers whose columns are the keys of its CSV and JSON.

Metrics are in 0..1. `readable` turns any of these tables into the text that the terminal, LaTeX and the
dashboard show.
"""

import json
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from malcom.analysis import comparison
from malcom.analysis.bootstrap import RESAMPLES, Interval
from malcom.analysis.comparison import Standing
from malcom.analysis.leaderboard import Leaderboard
from malcom.compression.compressors import LZW, name_of
from malcom.pairs import IN_DISTRIBUTION, Pair, judging
from malcom.pairs.definition import Settings
from malcom.scorers import registry
from malcom.scorers.metrics import METRIC_TITLES
from malcom.scorers.registry import Choice
from malcom.support.tables import as_csv
from malcom.support.version import __version__

Facts = Mapping[str, Any]
"""What `provenance` returns."""
Standings = Mapping[str, Sequence[Standing]]
"""By OOD set."""

POSITIVE_CLASS = "In-distribution is the positive class."
HEADINGS = METRIC_TITLES | {
    "detector": "Detector",
    "pixel_auroc": "Pixel AUROC",
    "aupro": "AUPRO",
    "auroc_interval": "95% interval",
    "behind": "AUROC behind the best",
    "rank": "Rank",
    "near": "Near",
    "far": "Far",
    "overall": "Overall",
    "overall_interval": "95% interval",
    "ranks": "Within the noise",
    "fit_seconds": "Fit, s",
    "score_seconds": "Score, s",
    "extra_passes": "Extra passes",
    "flagged": "Flagged",
    "error_auroc": "AUROC for errors",
    "error_auroc_interval": "95% interval",
    "accuracy_at_90": "90% kept",
    "accuracy_at_80": "80% kept",
    "accuracy_at_50": "50% kept",
}


def metrics(standings: Standings) -> pd.DataFrame:
    """Return a row for each OOD set and detector: the five metrics, and the AUROC's 95% interval."""
    return pd.DataFrame(
        {"detector": each.name, "ood": ood, **interval_columns("auroc", each.auroc), **each.metrics.to_dict()}
        | {"in_images": len(each.contender.in_scores), "ood_images": len(each.contender.out_scores)}
        | {"paired": each.contender.paired}
        for ood, group in standings.items()
        for each in group
    )


def differences(standings: Standings) -> pd.DataFrame:
    """Return a row for each OOD set and every two detectors: the better one's lead in AUROC, best first."""
    rows = [
        (each.first, each.second, ood, *astuple(each.auroc), each.paired)
        for ood, group in standings.items()
        for each in comparison.differences(group)
    ]
    return pd.DataFrame(rows, columns=["first", "second", "ood", "auroc_difference", "low", "high", "paired"])


def ranking(board: Leaderboard) -> pd.DataFrame:
    """Return a row for each of `board`'s placings, best first. What is unknown is missing."""
    return pd.DataFrame(
        {"rank": each.rank, "detector": each.name}
        | interval_columns("overall", each.overall)
        | interval_columns("near", each.near)
        | interval_columns("far", each.far)
        | interval_columns("behind", each.behind)
        | {"best_rank": each.rank_range[0], "worst_rank": each.rank_range[1], "paired": each.paired}
        | {"fit_seconds": each.fit_seconds, "score_seconds": each.score_seconds}
        | {"extra_passes": each.extra_passes}
        | {f"auroc {ood}": auroc for ood, auroc in each.aurocs.items()}
        for each in board.placings
    )


def scores(pair: Pair, detectors: Iterable[Choice], sets: Sequence[str] | None = None) -> pd.DataFrame:
    """Return a row for each image of the `sets`, by default the test and OOD sets, with its scores."""
    classes = np.array([*pair.classes, ""], object)  # an image without a class has -1
    by_name = {registry.find(each).name: each for each in detectors}

    def rows(name: str) -> pd.DataFrame:
        table, images = pair.features(name), pair.images(name)
        return pd.DataFrame(
            {
                "set": name,
                "index": table.indices,
                "image": map(images.name, table.indices.tolist()),
                "label": classes[table.labels],
                "prediction": classes[table.predictions] if judging.predictions_matter(pair) else "",
                **{column: pair.scores(each, name) for column, each in by_name.items()},
            }
        )

    return pd.concat(map(rows, sets or ["test", *pair.ood_sets]), ignore_index=True)


def readable(frame: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Return `columns` of `frame` as text, under their `HEADINGS`. See `column_text`."""
    return pd.DataFrame({HEADINGS[column]: column_text(frame, column) for column in columns})


def column_text(frame: pd.DataFrame, column: str) -> pd.Series:
    """Return a `column` of `frame` as text: shares in percent, and missing values empty.

    Two kinds of column are made here: `X_interval` from `X_low` and `X_high`, and `ranks` from
    `best_rank` and `worst_rank`. A column `X` is shown with `X_std` if the frame has that.
    """
    if column.endswith("_interval"):
        low, high = (column_text(frame, column.replace("interval", end)) for end in ("low", "high"))
        return (low + " to " + high).where(low != "", "")
    if column == "ranks":
        best, worst = frame["best_rank"].map(str), frame["worst_rank"].map(str)
        return best.where(best == worst, best + " to " + worst)
    if column in ("detector", "rank"):
        return frame[column].map(str)
    scale, digits = (
        (1, 2) if column.endswith("_seconds") else (1, 1) if column == "extra_passes" else (100, 1)
    )
    text = frame[column].map(lambda value: "" if pd.isna(value) else f"{scale * value:z.{digits}f}")
    return text + " ± " + column_text(frame, f"{column}_std") if f"{column}_std" in frame else text


def is_best(frame: pd.DataFrame, column: str) -> pd.Series:
    """Return which rows of `frame` have their OOD set's best `column`, as shown. A lone row is not best."""
    shown = pd.to_numeric(column_text(frame[[column]], column))
    by_set = shown.groupby(frame["ood"])
    return (shown == by_set.transform("max")) & (by_set.transform("count") > 1)


def provenance(pair: Pair, ood_sets: Iterable[str], detectors: Iterable[Choice] = ()) -> dict[str, Any]:
    """Return the settings, sizes and versions that reproduce the results of `detectors` on `ood_sets`."""
    ood_sets, detectors = list(ood_sets), list(detectors)
    adapted = ["pytorch-ood"] * any(registry.find(each).name in registry.ADAPTED for each in detectors)
    note = judging.attack_note(pair, detectors, ood_sets)
    libraries = {name: version(name) for name in ("torch", "numpy", "numba", *adapted)}
    return {
        "pair": pair.name,
        **vars(pair.settings),
        "compressor": name_of(pair.settings.compressor),
        "reference": pair.tables.reference_index,
        "device": str(pair.network.device),
        "layers": [layer.name for layer in pair.layers],
        "sizes": {name: len(pair.features(name)) for name in (*IN_DISTRIBUTION, *ood_sets)},
        "versions": {"malcom": __version__, "python": platform.python_version(), **libraries},
        "positive_class": "in-distribution",
        "bootstrap_resamples": RESAMPLES,
    } | ({"note": note} if note else {})


def unusual_coding(facts: Facts) -> str:
    """Return a space and a sentence with the levels and the compressor in `facts`; nothing for the usual."""
    levels, compressor = facts.get("levels", Settings.levels), facts.get("compressor", LZW)
    return f" {levels} levels, {compressor}." * ((levels, compressor) != (Settings.levels, LZW))


def fact_lines(facts: Facts) -> list[str]:
    """Return the seed, sizes and versions in `facts` as lines of text."""
    compressor = facts.get("compressor", LZW)
    lines = [
        f"{facts['pair']}. Seed {facts['seed']}, reference image {facts['reference']}, "
        f"{facts['levels']} levels, {facts['scan']} scan{f', {compressor}' * (compressor != LZW)}.",
        "Images: " + ", ".join(f"{name} {size:,}" for name, size in facts["sizes"].items()) + ".",
        ", ".join(f"{name} {version}" for name, version in facts["versions"].items()) + ".",
    ]
    return [" ".join(line.split()) for line in (*lines, facts.get("note")) if line]


def with_provenance(frame: pd.DataFrame, facts: Facts) -> str:
    """Return `frame` as CSV, with `facts` as JSON atop a last column: a comment would trip most readers."""
    column = pd.Series([json.dumps(facts, ensure_ascii=False)])
    return as_csv(frame.reset_index(drop=True).assign(provenance=column))


def interval_columns(name: str, interval: Interval | None) -> dict[str, float]:
    """Return the value and the ends of `interval` under `name`, `name_low` and `name_high`."""
    values = astuple(interval) if interval else [np.nan] * 3
    return dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=True))
