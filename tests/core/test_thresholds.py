"""A threshold keeps its false-alarm rate, says how sure that rate is, or is refused."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import malcom
from malcom import MalcomError
from malcom.detectors.calibration import rate_in_words, rate_interval, threshold
from malcom.scorers import registry
from tests.core.toys import static, stripes

TRAIN, LABELS = stripes(150, seed=0)
HELD_OUT = stripes(60, seed=1)[0]


@pytest.mark.parametrize("count", [19, 50, 400])
def test_the_interval_holds_the_true_rate_of_95_in_100_calibrations(count):
    draws = np.sort(np.random.default_rng(0).random((4000, count)))
    true_rates = np.array([1 - threshold(scores, 0.05) for scores in draws])
    low, high = rate_interval(0.05, count)
    assert (true_rates < low).mean() == pytest.approx(0.025, abs=0.01)
    assert (true_rates > high).mean() == pytest.approx(0.025, abs=0.01)


def test_the_rate_is_worded_with_its_interval():
    assert rate_in_words(0.05, 19) == "5% (95% interval: 0.13% to 18%)"  # 1 − 0.975^(1/19), 1 − 0.025^(1/19)


@pytest.fixture
def detector(model):
    return malcom.Malcom(model).fit(TRAIN, LABELS).calibrate(HELD_OUT)


def test_the_notebook_view_shows_the_interval(detector):
    assert "5% (95% interval: 0.13% to 18%)" in detector.calibrate(HELD_OUT[:19])._repr_html_()


@pytest.mark.parametrize(
    "method", ["score", "p_value", "predict", "assess", "drift", "locate", "explain", "features", "calibrate"]
)
def test_changed_weights_are_refused_until_they_are_put_back(model, detector, method):
    images = HELD_OUT[0] if method == "explain" else HELD_OUT
    weights = copy.deepcopy(model.state_dict())
    model.train()(static(8))
    with pytest.raises(MalcomError, match="have changed since this detector was fitted"):
        getattr(detector, method)(images)
    model.load_state_dict(weights)
    assert getattr(detector, method)(images) is not None


def test_an_augmenting_calibration_loader_is_refused(detector):
    class Jittered(TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] + 0.1 * torch.randn(3, 12, 12)

    before = detector.threshold_
    for given in (Jittered(HELD_OUT), DataLoader(Jittered(HELD_OUT), 16)):
        with pytest.raises(MalcomError, match="random augmentation"):
            detector.calibrate(given)
    assert detector.threshold_ == before
    shuffled = DataLoader(TensorDataset(HELD_OUT), 16, shuffle=True)
    assert detector.calibrate(shuffled).threshold_ == pytest.approx(before, rel=1e-3)


SCORER = """
import malcom

class Spread(malcom.Scorer):
    def fit(self, table):
        self.mean_ = table.gap.mean(axis=0)
        return self

    def ood_score(self, table):
        return ((table.gap - self.mean_) ** 2).sum(axis=1)
"""


def test_an_edited_scorer_is_refused_unless_its_scores_are_the_same(model, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    file, saved = tmp_path / "mine.py", tmp_path / "saved"

    def load_with(code):
        file.write_text(code)
        malcom.register(f"{file}:Spread")
        return malcom.load(saved, model)

    file.write_text(SCORER)
    fitted = malcom.Detector(model, f"{file}:Spread").fit(TRAIN).calibrate(HELD_OUT)
    fitted.save(saved)
    commented = load_with(SCORER + "# The squared distance from the mean.\n")
    np.testing.assert_array_equal(commented.predict(static(9)), fitted.predict(static(9)))
    commented.save(saved)
    with pytest.raises(MalcomError, match="another version of the scorer Spread"):
        load_with(SCORER.replace(".sum(", ".mean("))


def test_a_scorer_with_random_scores_still_loads(model, tmp_path, monkeypatch):
    class Dice(malcom.Scorer):
        def ood_score(self, table):
            return np.random.default_rng().random(len(table))

    monkeypatch.setattr(registry, "registered", {"Dice": Dice()})
    malcom.Detector(model, "Dice").fit(TRAIN).calibrate(HELD_OUT).save(tmp_path / "saved")
    assert len(malcom.load(tmp_path / "saved", model).predict(HELD_OUT)) == len(HELD_OUT)


def test_detectors_take_their_scorers_settings_and_share_none(model, tmp_path):
    changed, given = malcom.Knn(model).set_params(k=5), malcom.Knn(model, k=5)
    malcom.Knn(model).scorer.set_params(k=3)
    usual = malcom.Knn(model)
    assert [each.scorer.k for each in (changed, given, usual, malcom.Detector(model, "knn"))] == [
        5,
        5,
        20,
        20,
    ]
    scores = [each.fit(*stripes(600, 0)).score(HELD_OUT) for each in (changed, given, usual)]
    assert (scores[0] == scores[1]).all() and (scores[0] < scores[2]).all()
    changed.save(tmp_path / "saved")
    assert malcom.load(tmp_path / "saved", model).fit(TRAIN).scorer.k == 5
    with pytest.raises(MalcomError, match=r"knn has no setting 'kk'\. It has: k"):
        malcom.Knn(model, kk=5)


def test_new_settings_never_meet_the_old_threshold(pair_file):
    pair = malcom.open_pair(pair_file, allow_code=True)
    with pytest.raises(MalcomError, match="not fitted"):
        pair.detector("knn").set_params(k=5).predict(HELD_OUT)
    assert pair.detector("knn").scorer.k == 20


def test_every_method_takes_pictures_as_it_does_their_files(pair_file):
    pair = malcom.open_pair(pair_file, allow_code=True)
    detector = pair.detector("malcom")
    files = sorted((pair_file.parent / "noise").iterdir())[:25]
    wanted, pictures = detector.score_files(files), [Image.open(file) for file in files]
    np.testing.assert_allclose(detector.score(pictures), wanted["score"], rtol=1e-3)
    np.testing.assert_array_equal(detector.p_value(pictures), wanted["p_value"])
    np.testing.assert_array_equal(detector.predict(pictures), wanted["ood"])
    for one in (pictures[3], np.asarray(pictures[3])):
        assert detector.explain(one).score == pytest.approx(wanted["score"][3], rel=1e-3)
    tensors = detector.extractor_.preprocessing.normalize(np.stack(pictures))
    np.testing.assert_allclose(detector.locate(pictures), detector.locate(tensors), rtol=1e-3)
    normal = [Image.fromarray(pixels) for pixels in pair.pixels("test", range(25))]
    assert detector.calibrate(normal).threshold_ == pytest.approx(detector.score(normal).max(), rel=1e-3)


def test_verdicts_say_what_the_crop_hid(pair_file, tmp_path):
    pair_file.write_text(pair_file.read_text().replace("[model]", "[model]\nresize = 12"))
    detector = malcom.open_pair(pair_file, allow_code=True).detector("knn")
    Image.new("RGB", (24, 12)).save(wide := tmp_path / "wide.png")
    for judge, given in ((detector.score_files, wide), (detector.assess, Image.new("RGB", (24, 12)))):
        with pytest.warns(malcom.MalcomWarning, match="50% of the picture"):
            assert "left and right" in judge(given).attrs["not_seen"]
    assert detector.assess(Image.new("RGB", (12, 12))).attrs["not_seen"] is None


@pytest.fixture(params=["fitted", "loaded"])
def either(request, model, tmp_path):
    malcom.Knn(model).fit(TRAIN, LABELS).save(tmp_path / "saved")
    if request.param == "loaded":
        return malcom.load(tmp_path / "saved", model, batch_size=7)
    return malcom.Knn(model).fit(TRAIN, LABELS)


def test_fitting_images_and_copies_do_not_set_the_threshold(either):
    wanted = either.calibrate(HELD_OUT).calibrated_.held_out
    assert len(wanted) == len(HELD_OUT)
    with pytest.warns(malcom.MalcomWarning, match="160 calibration images, 100 are fitting images, which"):
        np.testing.assert_allclose(
            either.calibrate([TRAIN[:100], HELD_OUT]).calibrated_.held_out, wanted, rtol=1e-3
        )
    with pytest.warns(malcom.MalcomWarning, match="180 calibration images, 120 are near copies"):
        np.testing.assert_allclose(either.calibrate([HELD_OUT] * 3).calibrated_.held_out, wanted, rtol=1e-3)


def test_calibrating_on_the_fitting_images_alone_is_refused(either):
    with pytest.raises(MalcomError, match=r"150 are fitting images, which leaves 0\. .* at least 19"):
        either.calibrate(TRAIN)


@pytest.mark.slow
def test_near_copies_of_fitting_images_are_dropped_after_loading(tmp_path):
    pair = malcom.open_pair("fashion", fit_size=300, limit=200)
    pair.detector("knn").save(tmp_path / "saved")
    fitting, new = pair.pixels("train", range(150)), pair.pixels("test", range(100))
    noisy = (fitting + np.random.default_rng(0).normal(0, 1.5, fitting.shape)).clip(0, 255).round()
    detector = malcom.load(tmp_path / "saved")
    with pytest.warns(malcom.MalcomWarning, match="are near copies"):
        detector.calibrate(np.concatenate([noisy.astype(np.uint8), new]))
    is_new = np.isclose(detector.calibrated_.held_out[:, None], detector.score(new), rtol=1e-4).any(axis=1)
    assert is_new.sum() >= 90 and (~is_new).sum() <= 8
