"""What a detector does beside a model in service: one call, drift, and a threshold for each class."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import malcom
from malcom.detectors.calibration import ClassCalibration, p_values
from malcom.detectors.drift import Drift
from malcom.scorers import knn
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture
def detector(model):
    return malcom.Detector(model, "malcom-fused").fit(*stripes(240, 0)).calibrate(stripes(150, 1)[0])


@pytest.fixture
def loaded(pair_file, tmp_path):
    malcom.open_pair(pair_file, allow_code=True).detector("malcom-fused").save(tmp_path / "toy.safetensors")
    return malcom.load(tmp_path / "toy.safetensors", allow_code=True)


def test_assess_gives_what_the_model_and_the_separate_calls_give(model, detector):
    images = torch.cat([stripes(9, 2)[0], static(3)])
    confidence, prediction = model(images).softmax(1).max(1)
    verdicts = detector.assess(images)
    assert list(verdicts) == ["prediction", "confidence", "score", "p_value", "ood"]
    assert verdicts["prediction"].tolist() == prediction.tolist()
    np.testing.assert_allclose(verdicts["confidence"], confidence.detach(), rtol=1e-5)
    np.testing.assert_allclose(verdicts["score"], detector.score(images), rtol=1e-4)
    np.testing.assert_array_equal(verdicts["p_value"], detector.p_value(images))
    assert verdicts["ood"].tolist() == detector.predict(images).tolist() and verdicts["ood"][-3:].all()


def test_assess_prepares_pictures_as_it_does_files(loaded, pair_file):
    files = sorted((pair_file.parent / "noise").iterdir())[:4]
    wanted = loaded.score_files(files)
    pictures = [Image.open(file) for file in files]
    stack = np.stack(pictures)
    for given in (pictures, stack, list(stack), torch.from_numpy(stack).permute(0, 3, 1, 2)):
        verdicts = loaded.assess(given)
        np.testing.assert_allclose(verdicts["score"], wanted["score"], rtol=1e-3)
        assert verdicts["prediction"].tolist() == wanted["prediction"].tolist()
    for one in (pictures[1], stack[1]):
        np.testing.assert_allclose(loaded.assess(one)["score"], wanted["score"][1:2], rtol=1e-3)


def test_assess_needs_no_lengths_of_the_later_taps():
    torch.manual_seed(0)
    convolutions = [torch.nn.Conv2d(inputs, 4, 3, padding=1) for inputs in (3, 4, 4, 4, 4)]
    model = torch.nn.Sequential(*convolutions, torch.nn.Flatten(), torch.nn.Linear(4 * 12 * 12, 2))
    detector = malcom.MalcomFused(model, layers=list("01234"), head=False).fit(*stripes(120, 0))
    detector.calibrate(stripes(40, 1)[0])
    images = torch.cat([stripes(5, 2)[0], static(2)])
    assert detector.calibrated_.scorer.compressed_taps == 3
    np.testing.assert_allclose(detector.assess(images)["score"], detector.score(images), rtol=1e-4)
    assert detector.features(images).tncd.shape == (7, 20)


@pytest.mark.parametrize("call", ["score", "assess"])
def test_a_loaded_detector_keeps_no_copy_of_weights_that_it_refused(call, loaded, pair_file):
    images = stripes(70, 2)[0]
    wanted = malcom.open_pair(pair_file, allow_code=True).detector("malcom-fused").score(images)
    weight = next(loaded.model.parameters())
    before, weight.data = weight.data, weight.data + 1
    with pytest.raises(malcom.MalcomError, match="have changed"):
        getattr(loaded, call)(images)
    weight.data = before
    np.testing.assert_allclose(loaded.score(images), wanted, rtol=1e-4)


def test_assess_refuses_what_it_could_only_guess(loaded, detector):
    with pytest.raises(malcom.MalcomError, match="one colour image or three grey"):
        loaded.assess(np.zeros((3, 12, 12), np.uint8))
    with pytest.raises(malcom.MalcomError, match="fitted on tensors"):
        detector.assess(Image.new("RGB", (12, 12)))


def test_threads_get_their_own_images_verdicts(loaded, detector):
    images = list(torch.cat([stripes(12, 3)[0], static(4)]).split(1))
    for each in (loaded, detector):
        with ThreadPoolExecutor(8) as pool:
            together = [verdict["score"][0] for verdict in pool.map(each.assess, images)]
        np.testing.assert_allclose(together, [each.assess(image)["score"][0] for image in images], rtol=1e-4)


def test_the_example_serves_verdicts_over_http(loaded, pair_file, monkeypatch):
    monkeypatch.setattr(malcom, "load", lambda _: loaded)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "serve.py"))
    file = pair_file.parent / "noise" / "00.png"

    def post(body):
        with closing(HTTPConnection(*server.server_address)) as connection:
            connection.request("POST", "/", body)
            response = connection.getresponse()
            return response.status, response.read()

    with example["make_server"]("toy.safetensors", 0) as server, ThreadPoolExecutor(1) as thread:
        thread.submit(server.serve_forever, 0.01)
        try:
            good, bad = post(file.read_bytes()), post(b"no image")
        finally:
            server.shutdown()
    assert (good[0], bad[0]) == (200, 400)
    assert json.loads(good[1]) == pytest.approx(loaded.assess(Image.open(file)).iloc[0].to_dict())


def test_drift_tells_a_mixed_batch_from_a_clean_one(detector):
    clean = stripes(100, 4)[0]
    mixed = torch.cat([clean[:85], static(15)])
    drift = detector.drift(mixed)
    assert drift.p_value < 0.01 < 0.05 < detector.drift(clean).p_value
    assert (drift.flagged_share, drift.expected_share) == (detector.predict(mixed).mean(), 7 / 151)
    assert "chance alone would flag 4.6%. Drift" in str(drift)


@pytest.mark.parametrize(
    ("shift", "far_off", "least", "most"), [(0, 0, 0, 0.07), (0.35, 0, 0.9, 1), (0, 10, 0.9, 1)]
)
def test_drift_sees_a_small_shift_and_a_few_outliers_but_not_chance(shift, far_off, least, most):
    random, alarms = np.random.default_rng(0), []
    for _ in range(150):
        scores = random.normal(shift, size=200) + 10 * (np.arange(200) < far_off)
        alarms.append(Drift.of(scores, np.sort(random.normal(size=500)), 0, 0.05).p_value <= 0.05)
    assert least <= np.mean(alarms) <= most


def test_equal_scores_are_no_drift():
    assert Drift.of(np.ones(50), np.ones(100), 0, 0.05).p_value == 1


def test_each_class_keeps_the_false_alarm_rate_where_one_threshold_does_not():
    random = np.random.default_rng(0)

    def draw(count):
        classes = random.choice(4, count, p=[0.9, 0.07, 0.02, 0.01])
        return np.abs(random.normal(size=count)) * np.array([1, 2, 0.5, 4])[classes], classes

    (held_out, held_classes), (scores, classes) = draw(20_000), draw(200_000)
    order = np.argsort(held_out)
    calibration = ClassCalibration(held_out[order], held_classes[order], 0.05)

    def rates(p):
        return np.bincount(classes, p <= 0.05) / np.bincount(classes)

    assert np.abs(rates(calibration.p_values(scores, classes)) - 0.05).max() < 0.03
    assert rates(p_values(scores, held_out[order]))[3] > 0.4
    assert calibration.note(None) is None


def test_small_classes_are_pooled_and_named():
    classes = np.repeat([0, 1, 2], [100, 25, 24])
    calibration = ClassCalibration(np.arange(149.0), classes, 0.05)
    found = calibration.p_values(np.array([120.0, 120.0, 200.0]), np.array([0, 1, 7]))
    np.testing.assert_allclose(found, [1 / 101, 30 / 50, 1 / 50])
    assert "one threshold: dog, owl" in calibration.note(["cat", "dog", "owl"])


def test_thresholds_for_each_class_are_saved(model, detector, tmp_path):
    images = stripes(60, 2)[0]
    pooled = detector.p_value(images)
    detector.calibrate(stripes(150, 1)[0], per_class=True).save(tmp_path / "fair.safetensors")
    again = malcom.load(tmp_path / "fair.safetensors", model)
    np.testing.assert_array_equal(again.assess(images)["p_value"], detector.p_value(images))
    assert (again.p_value(images) != pooled).any()
    with pytest.raises(malcom.MalcomError, match="Each class has its own threshold"):
        _ = again.threshold_


def test_a_large_knn_bank_is_a_sample_that_keeps_small_classes_whole(model, monkeypatch):
    monkeypatch.setattr(knn, "MAX_BANK", 60)
    classes = np.repeat([0, 1, 2], [200, 100, 6])
    assert np.bincount(classes[knn.bank_rows(classes)]).tolist() == [27, 27, 6]

    images, labels = stripes(240, 0)
    bounded, exact = (malcom.Detector(model, name).fit(images, labels) for name in ("knn", "knn-exact"))
    scorer = bounded.calibrated_.scorer
    assert (len(scorer.bank_), len(exact.calibrated_.scorer.bank_)) == (60, 240)
    kept = scorer.rows_[-3:]
    assert scorer.neighbours(bounded.features(images[kept]), 1)[0][:, 0].tolist() == kept.tolist()
