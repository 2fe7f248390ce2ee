"""Our rival detectors against pytorch-ood's, on the same logits and features.

python -m benchmarks.rivals [PAIR] [--fit-size N]
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch
from pytorch_ood import detector as theirs
from scipy.stats import spearmanr

import malcom
from malcom.table import FeatureTable

Scorer = Callable[[FeatureTable], torch.Tensor]


def their_detectors(train: FeatureTable) -> dict[str, Scorer]:
    """Each on our scale: they do not divide the covariance by N, and their Mahalanobis is halved."""

    def pooled(table: FeatureTable) -> torch.Tensor:
        return torch.tensor(table.gap[:, table.columns(table.layers[-1].name)])

    features, labels = pooled(train), torch.tensor(train.fitting_labels)
    knn = theirs.KNN(None, k=20).fit_features(features, labels)
    mahalanobis = theirs.Mahalanobis(None).fit_features(features, labels)
    relative = theirs.RMD(None).fit_features(features, labels)

    def log_odds(table: FeatureTable) -> torch.Tensor:
        largest = -theirs.MaxSoftmax.score(torch.tensor(table.logits)).double()
        return torch.log((1 - largest).clamp(min=1e-30) / largest)

    return {
        "baseline": log_odds,
        "energy": lambda table: theirs.EnergyBased.score(torch.tensor(table.logits)),
        "knn": lambda table: knn.predict_features(pooled(table)),
        "mahalanobis": lambda table: 2 * len(train) * mahalanobis.predict_features(pooled(table)),
        "relative-mahalanobis": lambda table: len(train) * relative.predict_features(pooled(table)),
    }


def main(pair_name: str = "fashion", fit_size: int | None = None) -> None:
    pair = malcom.open_pair(pair_name, fit_size=fit_size)
    names = ["test", *pair.ood_sets]
    print(f"Against pytorch-ood on {pair.name}, fitted on {len(pair.features('train')):,} images")
    print(f"  {'detector':22}{'median difference':>18}{'rank correlation':>18}   largest AUROC difference")
    for detector, score in their_detectors(pair.features("train")).items():
        other = {name: score(pair.features(name)).double().numpy() for name in names}
        ours, others = (
            np.concatenate(list(each))
            for each in ((pair.scores(detector, name) for name in names), other.values())
        )
        gaps = {
            ood: 100 * (pair.metrics(detector, ood).auroc - malcom.evaluate(other["test"], other[ood]).auroc)
            for ood in pair.ood_sets
        }
        worst = max(gaps, key=lambda ood: abs(gaps[ood]))
        difference = np.median(np.abs(others / ours - 1))
        correlation = spearmanr(ours, others).statistic
        print(f"  {detector:22}{difference:18.0e}{correlation:18.6f}   {gaps[worst]:+.3f} on {worst}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare our rival detectors with pytorch-ood's.")
    parser.add_argument("pair_name", nargs="?", default="fashion", metavar="PAIR")
    parser.add_argument("--fit-size", type=int, metavar="N")
    main(**vars(parser.parse_args()))
