"""One contract for all detectors, then what is particular to each."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors
from torch.utils.data import DataLoader, TensorDataset

import malcom
from malcom import MalcomError, MalcomWarning
from malcom.compression.lzw import plain_length
from malcom.detectors.calibrated import fit_scorer
from malcom.scorers import registry
from malcom.scorers.knn import KnnScorer
from malcom.scorers.malcom_scaled import MalcomScaledScorer
from malcom.scorers.pytorch_ood import PytorchOodScorer
from malcom.table import FeatureTable, Layer, draw_order
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
every_detector = pytest.mark.parametrize("name", registry.USUAL)
TRAIN, LABELS = stripes(600, seed=0)
HELD_OUT, FRESH = stripes(1500, seed=1)[0], stripes(1500, seed=2)[0]


def fitted(name, model, count=600):
    return malcom.Detector(model, name).fit(TRAIN[:count], LABELS[:count])


@every_detector
def test_life_cycle(name, model):
    detector = malcom.Detector(model, name)
    with pytest.raises(MalcomError, match="not fitted"):
        detector.score(FRESH)
    assert detector.fit(TRAIN, LABELS) is detector
    assert detector.name == name
    with pytest.raises(MalcomError, match="calibrate"):
        detector.predict(FRESH)

    detector.calibrate(HELD_OUT, false_alarm_rate=0.1)
    scores, flagged = detector.score(FRESH), detector.predict(FRESH)
    assert (scores.dtype, scores.shape, flagged.dtype) == (np.float64, (1500,), np.bool_)
    assert malcom.evaluate(scores, detector.score(static(100))).auroc > 0.6
    assert 0.06 < flagged.mean() < 0.14
    assert (flagged == (detector.p_value(FRESH) <= 0.1)).all()
    assert (flagged == (scores > detector.threshold_)).all()
    assert detector.score(FRESH[:0]).shape == (0,)

    alone = np.concatenate([detector.score(image[None]) for image in FRESH[:5]])
    np.testing.assert_allclose(alone, scores[:5], rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(detector.score(DataLoader(FRESH[:50], batch_size=7)), scores[:50], 1e-3, 1e-3)


class Seeded(malcom.Scorer):
    """Two of its settings have the names of a detector's arguments."""

    def __init__(self, seed=3, layers=2):
        self.seed, self.layers = seed, layers

    def ood_score(self, table):
        return self.seed + self.layers * table.gap.mean(axis=1)


def renamed(scorer):
    scorer.name = "mine"
    return scorer


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *(
            (getattr(malcom, name), {})
            for name in ("Baseline", "Energy", "Mahalanobis", "RelativeMahalanobis")
        ),
        (malcom.Mahalanobis, {"assemble": True}),
        (malcom.Malcom, {"layers": ["late"], "levels": 3, "seed": 1, "device": "cpu", "batch_size": 16}),
        (malcom.MalcomFused, {"seed": 2, "head": False}),
        (malcom.Knn, {"k": 5}),
        (malcom.PatchKnn, {"share": 0.1, "layers": ["late"]}),
        (malcom.Detector, {"scorer": "kernel-probe", "ridge": 0.5}),
        (malcom.Detector, {"scorer": KnnScorer(3)}),
        (malcom.Detector, {"scorer": Seeded}),
        (malcom.Detector, {"scorer": renamed(PytorchOodScorer("KNN", {"k": 2}))}),
    ],
)
def test_a_clone_has_the_settings_and_none_of_the_fit(kind, settings, model):
    detector = kind(model, **settings).fit(TRAIN[:60], LABELS[:60])
    twin, params = clone(detector), detector.get_params()
    assert (type(twin), twin.name, twin.model) == (kind, detector.name, model)
    assert all(params[key] == value for key, value in settings.items() if key != "scorer")
    with pytest.raises(MalcomError, match="not fitted"):
        twin.score(FRESH[:5])
    for each in (twin, clone(twin).set_params(**params), kind(**detector.get_params(deep=False))):
        assert each.get_params() | {"scorer": None} == params | {"scorer": None}
        each.fit(TRAIN[:60], LABELS[:60])
        np.testing.assert_array_equal(each.score(FRESH[:5]), detector.score(FRESH[:5]))


def test_set_params_changes_arguments_and_settings_and_discards_the_fit(model):
    detector = malcom.Knn(model, k=5).fit(TRAIN[:60])
    with pytest.raises(MalcomError, match=r"knn has no setting 'n'\. It has: k"):
        detector.set_params(k=7, n=1)
    assert (detector.get_params()["k"], len(detector.score(FRESH[:2]))) == (5, 2)
    assert detector.set_params(k=1, layers=["early"]) is detector
    with pytest.raises(MalcomError, match="not fitted"):
        detector.score(FRESH[:2])
    assert detector.fit(TRAIN[:60]).score(TRAIN[:60]).max() < 1e-3  # each is its own neighbour
    assert detector.features(FRESH[:1]).layer_names == ["early"]

    assert malcom.Mahalanobis(model).set_params(assemble=True).name == "mahalanobis-assemble"
    assert detector.set_params(scorer="kernel-probe", ridge=2).scorer.get_params() == {"k": 64, "ridge": 2}
    own = malcom.Detector(model, Seeded).set_params(seed=5, layers=1)
    assert (own.scorer.get_params(), own.seed, own.layers) == ({"seed": 5, "layers": 1}, 0, None)


def test_calibrating_changes_nothing_that_others_may_hold(model):
    detector = fitted("malcom-fused", model).calibrate(HELD_OUT[:50])
    shared, table = detector.calibrated_, detector.features(FRESH[:200])
    scores, threshold = shared.score(table), shared.threshold
    detector.calibrate(HELD_OUT[:250], 0.2)
    moved = detector.calibrated_.score(table)  # from 200 images on, they set the parts' scales
    assert not np.allclose(moved, scores) and np.corrcoef(moved, scores)[0, 1] > 0.9
    assert shared.at_rate(0.5).threshold < threshold == shared.threshold
    np.testing.assert_array_equal(shared.score(table), scores)
    with pytest.raises(FrozenInstanceError):
        shared.false_alarm_rate = 0.5


def test_the_fusions_parts_run_only_by_name():
    parts = {"malcom-scaled", "kernel-probe", "class-energy"}
    assert not parts & set(registry.detector_names(everything=True))
    assert {registry.find(name.upper()).name for name in parts} == parts


@every_detector
@pytest.mark.parametrize("count", [12, 150])
def test_contributions_add_up_to_the_score(name, count, model):
    detector = fitted(name, model, count)
    for image in (FRESH[0], static(1)[0]):
        explanation = detector.explain(image)
        assert explanation.score == pytest.approx(detector.score(image[None])[0], rel=1e-9)
        for each in (explanation, *explanation.parts.values()):
            assert list(each.contributions.columns) == ["layer", "channel", "kind", "value"]
            assert each.contributions.value.sum() == pytest.approx(each.score, rel=1e-6)


@pytest.mark.parametrize("name", ["baseline", "malcom"])
def test_identical_images_are_refused(name, model):
    with pytest.raises(MalcomError, match="identical"):
        malcom.Detector(model, name).fit(TRAIN[:1].repeat(100, 1, 1, 1), LABELS[:100])


@pytest.mark.parametrize("name", ["baseline", "malcom"])
def test_nan_names_the_image_or_the_layer(name, model):
    broken = TRAIN.clone()
    broken[77, 0, 3, 3] = float("nan")
    with pytest.raises(MalcomError, match="image 77"):
        malcom.Detector(model, name).fit(broken, LABELS)
    detector = fitted(name, model, 60).calibrate(HELD_OUT[:30])
    with pytest.raises(MalcomError, match="image 77"):
        detector.predict(broken)
    model.late[0].weight.data[0] = float("inf")
    with pytest.raises(MalcomError, match="late"):
        detector.predict(FRESH[:3])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (list(range(12)), "only 12 different"),
        (list(range(12)) * 10, "only 12 different"),
        ([row for row in range(300) if row % 3 != 2], "No fitting image is of class 2"),
        ([0, 1, 2], "only 3 different"),
    ],
)
def test_too_few_images_give_finite_scores_and_a_warning(rows, message, model):
    with pytest.warns(MalcomWarning, match=message):
        detector = malcom.Malcom(model).fit(TRAIN[rows], LABELS[rows])
    assert np.isfinite(detector.score(FRESH[:50])).all()


@pytest.mark.parametrize("form", ["loader", "generator", "data set", "dictionaries", "numpy", "double"])
def test_every_form_of_input_gives_the_same_detector(form, model):
    data = TensorDataset(TRAIN, LABELS)
    arguments = {
        "loader": [DataLoader(data, batch_size=37)],
        "generator": [(batch for batch in DataLoader(data, batch_size=100))],
        "data set": [data],
        "dictionaries": [[{"image": images, "label": labels} for images, labels in DataLoader(data, 50)]],
        "numpy": [TRAIN.numpy(), LABELS.tolist()],
        "double": [TRAIN.double(), LABELS[:, None].float()],
    }[form]
    scores = malcom.Malcom(model).fit(*arguments).score(FRESH[:50])
    np.testing.assert_allclose(scores, fitted("malcom", model).score(FRESH[:50]), rtol=1e-9)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (TRAIN[0], None, r"image\[None\]"),
        ((255 * TRAIN).to(torch.uint8), None, "uint8"),
        (TRAIN, LABELS[:5], "600 images"),
        (TRAIN, LABELS + 0.5, "whole numbers"),
        (TRAIN[:0], None, "no images"),
        ("photos/", None, "not a str"),
        ([TRAIN, TRAIN[:, :, :8]], None, "shape"),
    ],
)
def test_bad_fitting_input_is_refused(images, labels, message, model):
    with pytest.raises(MalcomError, match=message):
        malcom.Malcom(model).fit(images, labels)


def test_without_labels_the_predictions_serve(model):
    predicted = model(TRAIN).argmax(1)
    scores = [malcom.Malcom(model).fit(TRAIN, labels).score(FRESH[:20]) for labels in (None, predicted)]
    np.testing.assert_array_equal(*scores)


def test_malcom_equals_the_method_written_out_plainly(model):
    detector = malcom.Malcom(model, layers=["early", "late"], seed=3).fit(TRAIN[:90], LABELS[:90])
    thresholds = detector.extractor_.encoder.thresholds

    @torch.no_grad()
    def maps_and_strings(image):
        early = model.early(image[None])
        for maps, layer_thresholds in zip((early[0], model.late(early)[0]), thresholds, strict=True):
            for values, cuts in zip(maps.numpy(), layer_thresholds, strict=True):
                signal = values.ravel()[malcom.hilbert_order(*values.shape)]
                yield values, (signal[:, None] > cuts).sum(axis=1).tolist()

    reference = [string for _, string in maps_and_strings(TRAIN[draw_order(90, seed=3)[0]])]

    def features(image):
        row = []
        for (values, x), y in zip(maps_and_strings(image), reference, strict=True):
            c_x, c_y, c_xy, c_yx = (plain_length(string, 4) for string in (x, y, x + y, y + x))
            row += [values.mean(dtype=np.float64), max(c_yx - c_y, c_xy - c_x) / max(c_x, c_y)]
        return row

    fitting, labels = np.array([features(image) for image in TRAIN[:90]]), LABELS[:90].numpy()
    means = np.array([fitting[labels == label].mean(axis=0) for label in range(3)])
    precision = np.linalg.pinv(np.cov((fitting - means[labels]).T, bias=True), hermitian=True)
    offsets = np.array([features(image) for image in FRESH[:10]])[:, None] - means
    expected = np.einsum("nkd,de,nke->nk", offsets, precision, offsets).min(axis=1)
    np.testing.assert_allclose(detector.score(FRESH[:10]), expected, rtol=1e-3)


def table_of(logits, gap=None):
    logits = np.array(logits, np.float32)
    gap = logits if gap is None else gap.astype(np.float32)
    layers = (Layer("last", gap.shape[1], 1, 1),)
    return FeatureTable(layers, logits, gap, np.full(len(logits), -1), np.arange(len(logits)))


def test_baseline_ranks_saturated_logits_apart():
    table = table_of([[20, 0], [30, 0], [0, 900], [5, 5]])
    assert fit_scorer(registry.find("baseline"), table).score(table).tolist() == [-20, -30, -900, 0]


def test_energy_is_minus_logsumexp():
    table = table_of([[0, 0], [1000, 1000], [3, -900]])
    scores = fit_scorer(registry.find("energy"), table).score(table)
    np.testing.assert_allclose(scores, [-np.log(2), -1000 - np.log(2), -3])


@pytest.mark.parametrize("block_rows", [1, 300, 5000])
def test_knn_is_the_distance_to_the_20th_neighbour_on_the_unit_sphere(monkeypatch, block_rows):
    monkeypatch.setattr("malcom.scorers.knn.BLOCK_VALUES", 700 * block_rows)
    bank, queries = (np.random.default_rng(seed).random((700, 6)) for seed in (0, 1))
    unit = [values / np.linalg.norm(values, axis=1, keepdims=True) for values in (bank, queries)]
    expected = NearestNeighbors(n_neighbors=20).fit(unit[0]).kneighbors(unit[1])[0][:, -1]
    scores = fit_scorer(registry.find("knn"), table_of(bank)).score(table_of(queries))
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_relative_mahalanobis_subtracts_the_distance_under_one_gaussian(model):
    background = malcom.Mahalanobis(model).fit(TRAIN, torch.zeros(600)).score(FRESH[:30])
    expected = fitted("mahalanobis", model).score(FRESH[:30]) - background
    np.testing.assert_allclose(fitted("relative-mahalanobis", model).score(FRESH[:30]), expected)


@pytest.mark.parametrize(("count", "repeats"), [(20, 400), (200, 25)])
@pytest.mark.slow
def test_fused_keeps_its_promise_with_few_held_out_images(model, count, repeats):
    detector = fitted("malcom-fused", model)
    table = detector.features(FRESH)
    draws = (np.random.default_rng(seed).permutation(1500) for seed in range(repeats))
    rates = [
        detector.calibrated_.calibrate(table.take(rows[:count])).judge(table.take(rows[-200:]))["ood"].mean()
        for rows in draws
    ]
    assert np.mean(rates) == pytest.approx(0.05, abs=0.012)


def test_the_scaled_part_ignores_the_size_of_gap_and_evens_out_the_classes(model):
    table = fitted("malcom", model).features(TRAIN).with_labels(LABELS.numpy())
    part = MalcomScaledScorer().fit(table)
    scores = part.score_table(table)
    np.testing.assert_allclose(part.score_table(replace(table, gap=4 * table.gap)), scores, rtol=1e-6)
    unscaled = part.gaussian_.distances(part.pooling_.features(table))
    by_class = [[values[label == LABELS].mean() for label in range(3)] for values in (scores, unscaled)]
    assert np.ptp(by_class[0]) < 0.2 * np.ptp(by_class[1])
