"""How often malcom-fused flags a class that is thinned to 0.7% of the fitting and calibration images.

python -m benchmarks.rare_class [PAIR] [--fit-size N] [--limit N]
"""

import argparse
from collections.abc import Mapping

import numpy as np

import malcom
from malcom.detectors.calibrated import fit_scorer
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, threshold
from malcom.scorers.fused import FusedScorer
from malcom.table import FeatureTable

SHARE = 0.007
NORMAL = ("train", "calibration", "test")


def measure(tables: Mapping[str, FeatureTable], label: int) -> np.ndarray:
    """Return (2, 2): the flagged share of class `label` and the mean AUROC, before and after evening out."""

    def thinned(table: FeatureTable) -> FeatureTable:
        rare = table.folder_labels == label
        return table.take(~rare | (np.cumsum(rare) <= round(SHARE * np.sum(~rare))))

    train, calibration, test = (thinned(tables[name]) for name in NORMAL)
    fused = fit_scorer(FusedScorer(), train, calibration).scorer
    assert isinstance(fused, FusedScorer)
    members = tables["test"].take(tables["test"].folder_labels == label)
    judged = [calibration, members, test, *(table for name, table in tables.items() if name not in NORMAL)]
    rare, fused.rare_ = fused.rare_, None
    plain = [fused.score_table(table) for table in judged]
    evened = list(map(rare.even_out, plain, judged)) if rare else plain
    return np.array(
        [
            (
                np.mean(own > threshold(np.sort(held_out), DEFAULT_FALSE_ALARM_RATE)),
                np.mean([malcom.evaluate(normal, scores).auroc for scores in ood]),
            )
            for held_out, own, normal, *ood in (plain, evened)
        ]
    )


def report(tables: Mapping[str, FeatureTable]) -> None:
    labels = np.unique(tables["train"].folder_labels).tolist()
    figures = 100 * np.array([measure(tables, label) for label in labels])
    for name, (before, after) in [*zip(labels, figures, strict=True), ("mean", figures.mean(axis=0))]:
        print(f"{name:>5}: flagged {before[0]:.1f} → {after[0]:.1f}%, AUROC {before[1]:.2f} → {after[1]:.2f}")


def main(pair_name: str, fit_size: int, limit: int) -> None:
    pair = malcom.open_pair(pair_name, fit_size=fit_size, limit=limit)
    report({name: pair.features(name) for name in (*NORMAL, *pair.ood_sets)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pair_name", nargs="?", default="fashion", metavar="PAIR")
    parser.add_argument("--fit-size", type=int, default=6000, metavar="N")
    parser.add_argument("--limit", type=int, default=4000, metavar="N", help="images of each set")
    main(**vars(parser.parse_args()))
