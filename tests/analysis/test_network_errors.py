"""The network's own errors, and its decline under corruption, against plain computations."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import malcom
from malcom.analysis.comparison import Contender, judge
from malcom.analysis.latex import report_latex
from malcom.analysis.network_errors import NetworkErrors, why_no_errors
from malcom.analysis.pairs_table import PairResults, PairsTable
from malcom.analysis.report import make_report
from malcom.analysis.severity import Decline, decline
from malcom.pairs import sets
from malcom.pairs.in_memory import pair_from_memory
from malcom.pairs.marked import with_marks
from tests.core.conftest import pair_file  # noqa: F401
from tests.core.toys import make_model, static, stripes
from tests.read_back import latex_rows, text_rows

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
DETECTORS = ["energy", "mahalanobis"]


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def toy(test, model=None, **more):
    return pair_from_memory(model or make_model(), stripes(90, 0), test, mean=0, std=1, **more)


@pytest.fixture(scope="module")
def pair():
    """Some of its test images are noisy enough to be misread, and some have no label."""
    images, labels = stripes(240, 1)
    share = torch.rand(240, 1, 1, 1, generator=torch.Generator().manual_seed(0))
    labels[::10] = -1
    return toy(((1 - share) * images + share * static(240), labels))


@pytest.fixture(scope="module")
def report(pair):
    return make_report(pair, DETECTORS, errors=True, severity=True)


def test_the_error_auroc_and_the_accuracy_on_kept_images(pair, report):
    test = pair.features("test")
    labelled = test.labels >= 0
    wrong = (test.predictions != test.labels)[labelled]
    assert 5 < wrong.sum() < len(wrong) < len(test)
    found, text = report.to_dict(), report.to_text()
    rows = {row["detector"]: row for row in text_rows(text, "The network's own errors") if "50% kept" in row}
    assert list(found["error_auroc"]) == DETECTORS and rows.keys() == {*DETECTORS, "baseline"}
    assert f"errors: {wrong.sum()} of {len(wrong)} labelled" in text
    for name, row in rows.items():
        scores = pair.scores(name, "test")[labelled]
        auroc, kept = roc_auc_score(wrong, scores), np.arange(1, len(wrong) + 1)
        accuracy = np.cumsum(~wrong[np.argsort(scores)]) / kept
        assert found["error_auroc"].get(name, auroc) == pytest.approx(auroc)
        assert float(row["AUROC for errors"]) == pytest.approx(100 * auroc, abs=0.051)
        np.testing.assert_allclose(report.errors.accuracy(name, kept / len(wrong)), accuracy)
        for percent in (90, 80, 50):
            expected = np.interp(percent / 100 * len(wrong), kept, accuracy)
            assert float(row[f"{percent}% kept"]) == pytest.approx(100 * expected, abs=0.1)


def test_the_errors_in_latex(report):
    wrong, images = report.errors.counts
    table = report.errors.table()
    headings = {"AUROC": "error_auroc", "90% kept": "accuracy_at_90", "50% kept": "accuracy_at_50"}
    for text in (report_latex(report), PairsTable([PairResults.of(report)]).to_latex()):
        rows = latex_rows(text.partition("[The network's errors]")[2])
        assert {row["set"] for row in rows} == {f"{report.pair.name}: {wrong} of {images} wrong"}
        assert [row["Detector"] for row in rows] == table["detector"].tolist()
        for heading, key in headings.items():
            assert [row[heading] for row in rows] == [f"{100 * value:.1f}" for value in table[key]]


def errors_of(**shifts):
    right, wrong = np.random.default_rng(0).standard_normal((2, 300))
    contenders = [Contender(name, right, wrong + shift) for name, shift in shifts.items()]
    return NetworkErrors({each.name: each for each in judge(contenders)})


def test_the_finding_follows_the_figures():
    assert errors_of(baseline=2, knn=1, vim=0).finding().startswith("The softmax wins: it finds")
    assert "for knn, the next best" in errors_of(baseline=2, knn=1, vim=0).finding()
    assert errors_of(baseline=1, knn=2).finding({"knn": "KNN"}).startswith("KNN beats the softmax")
    assert errors_of(baseline=1, knn=1).finding().startswith("No detector clearly beats")
    assert errors_of(baseline=1).finding().startswith("The softmax finds")


def test_a_detector_whose_scores_all_tie_keeps_images_at_random():
    (flat,) = judge([Contender("baseline", np.zeros(30), np.zeros(10))])
    assert NetworkErrors({"baseline": flat}).accuracy("baseline", np.array([0.1, 0.5, 1])) == pytest.approx(
        0.75
    )


def test_pairs_without_errors_to_rank_get_a_sentence():
    images, _ = stripes(60, 1)
    headless = make_model()
    headless.head = torch.nn.Identity()
    assert "no head" in why_no_errors(toy(stripes(60, 1), headless, head=False))
    assert "is right on all 30" in why_no_errors(toy((images, make_model()(images).argmax(1))))
    unlabelled = make_report(toy(images), ["energy"], errors=True)
    assert unlabelled.to_dict()["error_auroc"] == {"energy": None}
    assert "have no labels" in unlabelled.to_text() and "have no labels" in unlabelled.to_dict()["notes"][-1]
    assert decline(unlabelled.pair, ["energy"], "blur").accuracy is None


def plain_accuracy(pair, name, labels):
    images = torch.tensor(pair.pixels(name, range(len(labels))) / 255, dtype=torch.float32).permute(
        0, 3, 1, 2
    )
    return (make_model()(images).argmax(1).numpy() == labels)[labels >= 0].mean()


def test_the_severities_in_json_and_as_text(pair, report):
    (found,) = (each for each in report.to_dict()["severity"] if each["corruption"] == "noise")
    names = ["test", *(f"generated:noise:{severity}" for severity in range(1, 6))]
    expected = {"network's accuracy": [plain_accuracy(pair, name, pair.labels("test")) for name in names]}
    for detector in DETECTORS:
        scores = [pair.scores(detector, name) for name in names]
        is_ood = np.repeat([0, 1], len(scores[0]))
        expected[detector] = [roc_auc_score(is_ood, np.r_[scores[0], each]) for each in scores]
    rows = {row.pop("severity"): row for row in text_rows(report.to_text(), "Noise")}
    for name, values in expected.items():
        assert found["auroc"].get(name, found["accuracy"]) == pytest.approx(values)
        assert [float(rows[name][str(at)]) / 100 for at in range(6)] == pytest.approx(values, abs=0.00051)
    assert list(report.pair.ood_sets) == list(pair.ood_sets)


def test_the_accuracy_follows_the_images_through_a_sample_and_marks(pair_file, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sets, "MAX_GENERATED", 40)
    pair = malcom.open_pair(pair_file)
    test = pair.images("test")
    marked = with_marks(pair, {test.location(index): "ignored" for index in range(0, len(test), 3)})
    made = marked.images("generated:blur:5")
    by_name = {test.name(index): label for index, label in enumerate(pair.labels("test"))}
    labels = np.array([by_name[made.name(index).split(",")[0]] for index in range(len(made))])
    assert 20 < len(labels) < 40
    expected = [plain_accuracy(marked, f"generated:blur:{severity}", labels) for severity in range(1, 6)]
    assert decline(marked, [], "blur").accuracy[1:] == pytest.approx(expected)


def test_the_words_say_who_speaks_up_in_time():
    aurocs = {
        "mute": [0.5, 0.5, 0.5, 0.6, 0.6, 0.69],
        "late": [0.5, 0.5, 0.5, 0.6, 0.8, 0.9],
        "prompt": [0.5, 0.5, 0.6, 0.7, 0.8, 0.9],
        "early": [0.5, 0.6, 0.8, 0.9, 1, 1],
        "keen": [0.5, 0.6, 0.7, 0.9, 1, 1],
    }
    assert Decline("blur", [0.9, 0.9, 0.85, 0.6, 0.4, 0.2], aurocs).finding() == (
        "The network fails at severity 3: its accuracy falls from 90% to 60%. early and keen speak up "
        "before it fails, at severity 2. prompt speaks up just as it fails. late speaks up too late, at "
        "severity 4. mute never speaks up."
    )
    assert Decline("blur", [0.9] * 6, {"late": aurocs["late"]}).finding() == (
        "The network holds up to severity 5. late speaks up at severity 4."
    )
