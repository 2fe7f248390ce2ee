"""One contract for every scorer: the built-in ones, the adapted ones and the example in the docs."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone

import malcom
from malcom.detectors.calibrated import fit_scorer
from malcom.pairs import judging
from malcom.scorers import registry
from malcom.support.errors import NotApplicableError, ScorerError, UnknownDetectorError
from tests.core.toys import make_model, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
DOCS = Path(__file__).parents[2] / "docs" / "detectors.md"
EXAMPLE = re.search(r"```python\n(.*?)```", DOCS.read_text(encoding="utf-8"), re.DOTALL)[1]
exec(EXAMPLE, documented := {"__name__": __name__})
Outermost = documented["Outermost"]
SLOW = {"pytorch-ood:OpenMax": pytest.mark.slow}
NAMES = [name for name in registry.names() if name != "pytorch-ood:MCD"]  # the toy network has no dropout
every_scorer = pytest.mark.parametrize(
    "choice", [pytest.param(each, marks=SLOW.get(each, ())) for each in [*NAMES, Outermost]]
)


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "registered", {})


@pytest.fixture(scope="module")
def tables():
    """Fitting images, other normal ones and noise."""
    images, labels = stripes(300, seed=0)
    everything = type("Everything", (malcom.Scorer,), {"needs": ("lengths", "patches", "network")})
    detector = malcom.Detector(make_model(), everything).fit(images, labels)
    fitting = detector.features(images).with_labels(labels.numpy())
    return fitting, detector.features(stripes(60, seed=1)[0]), detector.features(static(20))


@every_scorer
def test_a_clone_has_the_settings_and_none_of_the_fit(choice, tables):
    fitting, normal, _ = tables
    scorer = registry.find(choice)
    settings = scorer.get_params()
    assert not [key for key in vars(scorer) if key.endswith("_")]
    assert scorer.fit(fitting) is scorer
    twin = clone(scorer)
    assert (twin.name, twin.get_params(), scorer.get_params()) == (scorer.name, settings, settings)
    assert not [key for key in vars(twin) if key.endswith("_")]
    np.testing.assert_allclose(twin.fit(fitting).ood_score(normal), scorer.ood_score(normal), rtol=1e-6)


@every_scorer
def test_a_row_scores_the_same_alone_and_its_explanation_adds_up(choice, tables):
    fitting, normal, noise = tables
    scorer = fit_scorer(registry.find(choice), fitting).scorer
    assert scorer.score_table(normal.take(slice(0))).shape == (0,)
    for table in (normal, noise):
        scores = scorer.score_table(table)
        assert (scores.dtype, scores.shape) == (np.float64, (len(table),))
        explanation = scorer.explain(table.take([3]))
        close = {"rel": 1e-3, "abs": 1e-4 * np.abs(scores).max()}
        assert explanation.score == pytest.approx(scores[3], **close)
        assert explanation.contributions.value.sum() == pytest.approx(scores[3], **close)


@every_scorer
def test_it_reads_only_what_it_says_that_it_needs(choice, tables):
    scorer = registry.find(choice)
    absent = dict.fromkeys({"lengths", "head", "patches", "network"} - set(scorer.needs))
    if "logits" not in scorer.needs:
        absent["logits"] = None
    fitting, normal, _ = (replace(table, **absent) for table in tables)
    assert np.ptp(fit_scorer(scorer, fitting).score(normal)) > 0
    for need in {"lengths", "head", "logits", "patches", "network"} & set(scorer.needs):
        with pytest.raises(NotApplicableError, match=f"{scorer.name} does not apply"):
            fit_scorer(scorer, replace(fitting, **{need: None}))


@every_scorer
def test_it_is_saved_and_loaded(choice, model, tmp_path):
    malcom.register(Outermost)
    detector = malcom.Detector(model, scorer=choice).fit(*stripes(120, seed=0))
    detector.calibrate(stripes(30, seed=1)[0]).save(tmp_path / "saved")
    loaded = malcom.load(tmp_path / "saved", model)
    assert (loaded.name, loaded.threshold_) == (detector.name, detector.threshold_)
    np.testing.assert_allclose(loaded.score(static(5)), detector.score(static(5)), rtol=1e-6)


@pytest.mark.parametrize("name", registry.names())
def test_a_built_in_scorer_says_what_it_is(name):
    scorer = registry.find(name)
    assert (clone(scorer).name, bool(scorer.title and scorer.source and scorer.needs)) == (name, True)


class Scaled(malcom.Scorer):
    name = "scaled"

    def __init__(self, factor=1.0, norm=np.linalg.norm):
        self.factor, self.norm = factor, norm

    def fit(self, table):
        self.offset_, self.count_, self.kinds_ = table.gap.mean(), len(table), {"a": [1, 2]}
        return self

    def ood_score(self, table):
        return self.factor * self.norm(table.gap - self.offset_, axis=1)


@pytest.mark.slow
def test_the_example_tells_ood_images_from_normal_ones():
    pair = malcom.open_pair("fashion", fit_size=400, limit=100)
    aurocs = {
        ood: pair.metrics(Outermost(), ood).auroc for ood in ("Sandals and bags", "Digits", "Upside down")
    }
    assert min(aurocs.values()) > 0.7
    assert np.mean(list(aurocs.values())) > 0.85


def test_the_example_gives_the_cosine_distance_to_the_nearest_class_mean(pair_file):
    pair = malcom.open_pair(pair_file)
    train, noise = pair.features("train"), pair.features("Static")
    points = train.embedding / np.linalg.norm(train.embedding, axis=1, keepdims=True)
    means = [points[train.labels == label].mean(axis=0) for label in range(3)]
    expected = cdist(noise.embedding, means, "cosine").min(axis=1)
    (pair_file.parent / "mine.py").write_text(EXAMPLE)
    malcom.register(Outermost)
    for choice in (Outermost(), Outermost, "outermost", "OUTERMOST", f"{pair_file.parent}/mine.py:Outermost"):
        np.testing.assert_allclose(pair.scores(choice, "Static"), expected, atol=1e-6)
    verdicts = pair.detector(Outermost()).score_files(pair_file.parent / "noise")
    np.testing.assert_allclose(verdicts.score, expected, rtol=1e-4, atol=1e-5)
    assert judging.detector_names(pair)[-1] == "outermost"


def test_a_pair_tells_scorers_apart_by_class_and_settings(pair_file):
    pair, given = malcom.open_pair(pair_file), Scaled(2.0)
    once = pair.scores(Scaled(), "test")
    assert pair.scores(Scaled(), "test") is once
    np.testing.assert_allclose(pair.scores(given, "test"), 2 * once)
    assert not hasattr(given, "offset_")

    class Redefined(Scaled):
        name = "scaled"

        def ood_score(self, table):
            return -super().ood_score(table)

    np.testing.assert_allclose(pair.scores(Redefined(), "test"), -once)


def test_settings_and_learned_values_are_saved(model, tmp_path):
    detector = malcom.Detector(model, scorer=Scaled(3.0)).fit(*stripes(40, seed=0))
    detector.save(tmp_path / "saved")
    with pytest.raises(UnknownDetectorError, match=r"saved was fitted with the detector 'scaled'.*register"):
        malcom.load(tmp_path / "saved", model)
    malcom.register(Scaled)
    loaded = malcom.load(tmp_path / "saved", model)
    scorer = loaded.calibrated_.scorer
    assert (scorer.factor, scorer.count_, scorer.kinds_) == (3.0, 40, {"a": [1, 2]})
    np.testing.assert_array_equal(loaded.score(static(4)), detector.score(static(4)))


@pytest.mark.parametrize(
    "value", [object(), {1: 2}, [{"a": {1: 2}}], np.array([object()]), [np.zeros(3)], {1}]
)
def test_what_a_file_cannot_hold_is_named(value, model, tmp_path):
    detector = malcom.Detector(model, scorer=Scaled()).fit(*stripes(40, seed=0))
    detector.calibrated_.scorer.extra_ = value
    with pytest.raises(ScorerError, match="scaled cannot be saved: its extra_"):
        detector.save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_a_saved_file_cannot_have_a_scorers_file_run(model, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{EXAMPLE}")
    scorer = Outermost()
    scorer.name = f"{tmp_path}/mine.py:Outermost"
    malcom.Detector(model, scorer=scorer).fit(*stripes(40, seed=0)).save(tmp_path / "saved")
    with pytest.raises(UnknownDetectorError):
        malcom.load(tmp_path / "saved", model, allow_code=True)
    assert not (tmp_path / "ran").exists()


def overwrite(table):
    table.gap[:] = 0


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        (lambda table: 1 / 0, "failed in scoring: ZeroDivisionError"),
        (lambda table: np.full(len(table), np.nan), "NaN or infinity for image 0"),
        (lambda table: np.zeros(len(table) - 1), "one score for each image"),
        (lambda table: table.gap, "one score for each image"),
        (lambda table: None, "one score for each image"),
        (lambda table: ["high"] * len(table), "failed in scoring: ValueError"),
        (overwrite, "read-only"),
    ],
)
def test_a_failing_scorer_is_named_and_harms_no_other(score, cause, pair_file):
    class Broken(malcom.Scorer):
        def ood_score(self, table):
            return score(table)

    pair = malcom.open_pair(pair_file)
    with pytest.raises(ScorerError, match=f"^Broken .*{cause}"):
        pair.scores(Broken(), "test")
    assert pair.metrics("malcom", "Static").auroc > 0.99


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(malcom.MalcomError, match="built-in"):
        malcom.register(type("Mine", (Outermost,), {"name": "KNN"}))


def test_an_installed_package_adds_a_name(tmp_path, monkeypatch):
    (tmp_path / "their_scorers.py").write_text(EXAMPLE)
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[malcom.detectors]\noutermost = their_scorers:Outermost\nbroken = no_such_module:Thing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    assert registry.find("outermost").needs == ("embedding",)
    with pytest.raises(ScorerError, match="broken could not be imported"):
        registry.find("broken")


@pytest.mark.parametrize("has_default", [False, True])
def test_a_scorer_that_could_not_be_loaded_is_not_saved(has_default, model, tmp_path):
    class Forgetful(malcom.Scorer):
        name = "forgetful"
        if has_default:
            mean = 0

        def fit(self, table):
            self.mean = table.gap.mean(axis=0)
            return self

        def ood_score(self, table):
            return np.linalg.norm(table.gap - self.mean, axis=1)

    detector = malcom.Detector(model, Forgetful()).fit(*stripes(40, seed=0)).calibrate(stripes(30, seed=1)[0])
    with pytest.raises(ScorerError, match=r"forgetful cannot be saved.*underscore"):
        detector.save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("k", [0, -1, 2.5])
def test_knn_needs_a_neighbour(k, model):
    with pytest.raises(malcom.MalcomError, match="k must be a whole number, 1 or more"):
        malcom.Knn(model, k=k).fit(*stripes(40, seed=0))


def test_labels_in_place_of_the_rate_are_not_printed(model):
    with pytest.raises(malcom.MalcomError, match=r"rate must lie between 0 and 1.*but is a Tensor\.$"):
        malcom.Energy(model).fit(*stripes(40, seed=0)).calibrate(*stripes(30, seed=1))
