import numpy as np
import pytest
from sklearn import metrics as reference

import malcom
from malcom.scorers.metrics import curve


def tied_scores(seed):
    random = np.random.default_rng(seed)
    inside, outside = random.integers(1, 300, 2)
    return random.normal(0, 1, inside).round(seed % 3), random.normal(1, 2, outside).round(seed % 3)


@pytest.mark.parametrize("seed", range(30))
def test_equal_to_scikit_learn(seed):
    inside, outside = tied_scores(seed)
    is_in = np.r_[np.ones(len(inside)), np.zeros(len(outside))]
    scores = np.r_[inside, outside]
    fpr, tpr, _ = reference.roc_curve(is_in, -scores, drop_intermediate=False)
    assert malcom.evaluate(inside, outside).to_dict() == pytest.approx(
        {
            "auroc": reference.roc_auc_score(is_in, -scores),
            "tnr_at_tpr95": 1 - fpr[np.argmax(tpr >= 0.95)],
            "detection_accuracy": np.max(tpr + 1 - fpr) / 2,
            "aupr_in": reference.average_precision_score(is_in, -scores),
            "aupr_out": reference.average_precision_score(1 - is_in, scores),
        },
        abs=1e-12,
    )


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, -1000)])
def test_only_rank_matters(factor, shift):
    inside, outside = tied_scores(2)
    moved = malcom.evaluate(inside * factor + shift, outside * factor + shift)
    assert moved == malcom.evaluate(inside, outside)


def test_all_scores_equal():
    assert malcom.evaluate(np.ones(900), np.ones(100)).to_dict() == pytest.approx(
        {"auroc": 0.5, "aupr_in": 0.9, "aupr_out": 0.1, "tnr_at_tpr95": 0, "detection_accuracy": 0.5}
    )


def test_the_threshold_accepts_95_percent_of_in_distribution_images():
    inside, outside = np.arange(1, 21), [18.5, 19, 19.5, 25]
    counts = curve(inside, outside)
    assert counts.thresholds[counts.point_95] == 19
    assert malcom.evaluate(inside, outside).tnr_at_tpr95 == 0.5


@pytest.mark.parametrize("bad", [[], [1, np.nan], [np.inf], [[1, 2]], ["high"]])
def test_bad_scores_are_refused(bad):
    with pytest.raises(malcom.MalcomError, match="out_scores"):
        malcom.evaluate([1, 2], bad)
