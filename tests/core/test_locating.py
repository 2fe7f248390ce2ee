"""patch-knn, its bank, and the heat maps of every detector that locates."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist
from torch import nn

import malcom
from malcom.features import bank as banks
from malcom.features.bank import CellReader, farthest_points
from malcom.networks.capture import Network
from malcom.pairs import judging
from malcom.pairs.pair_file import parse_pair_file
from malcom.scorers.places import enlarge
from malcom.support.errors import CannotLocateError, DamagedFileError, UnknownDetectorError
from malcom.support.storage import checksum, load_arrays, save_arrays
from malcom.table import Layer
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture(autouse=True)
def small_bank(monkeypatch):
    monkeypatch.setattr(banks, "BANK_CELLS", 200)
    monkeypatch.setattr(banks, "SAMPLE_CELLS", 3000)


def spotted(count):
    images = stripes(count, seed=3)[0]
    images[:, :, 2:4, 8:10] = torch.tensor([3.0, -2.0, 3.0])[:, None, None]
    return images


def test_enlarging_is_bilinear_and_then_a_gaussian_blur():
    grids = np.random.default_rng(0).random((2, 5, 7))
    plain = nn.functional.interpolate(torch.from_numpy(grids)[:, None], (23, 30), mode="bilinear")[:, 0]
    np.testing.assert_allclose(enlarge(grids, (23, 30), 1.5), gaussian_filter(plain, (0, 1.5, 1.5)))


def test_the_farthest_points_reach_every_cluster_and_repeat_none():
    points = np.repeat(np.float32([[0, 0], [9, 0], [0, 5]]), [50, 2, 1], axis=0)
    assert farthest_points(points, 3, seed=0).tolist() == [0, 50, 52]
    assert sorted(farthest_points(points, 99, seed=0)) == list(range(53))


@pytest.mark.parametrize(
    ("side", "sizes", "tokens", "taps", "window"),
    [
        (224, [112, 56, 28, 14, 7], False, (1, 2, 3), 3),
        (512, [256, 128, 64, 32, 16], False, (1, 2, 3), 3),
        (32, [32, 16, 8, 8], False, (0, 1, 3), 3),
        (224, [16, 16, 16, 16], True, (3,), 1),
        (224, [7, 7], True, (1,), 1),
    ],
)
def test_which_taps_make_a_cell(side, sizes, tokens, taps, window):
    layers = [Layer(str(number), 4, size, size) for number, size in enumerate(sizes)]
    network = type("Facts", (), {"layers": layers, "image_shape": (3, side, side), "has_tokens": tokens})
    assert CellReader.choose(network) == CellReader(layers, taps, window)


def test_heat_is_the_distance_to_the_nearest_normal_cell(model):
    fitting, images = stripes(40, seed=0)[0], spotted(3)
    detector = malcom.PatchKnn(model).fit(fitting)
    extractor = detector.extractor_
    bank = extractor.bank

    def cells(of):
        return bank.read(list(map(torch.from_numpy, extractor.table_and_maps(of)[1].values()))).numpy()

    normal = cells(fitting)
    np.testing.assert_allclose(normal[tuple(bank.origins.T)], bank.cells, atol=1e-5)
    for part in np.split(normal, [5], axis=2):
        assert np.linalg.norm(part, axis=2).mean() == pytest.approx(1, abs=0.02)
    plain = np.stack([cdist(own, bank.cells).min(axis=1) for own in cells(images)])
    table = detector.features(images)
    assert table.lengths is None
    np.testing.assert_allclose(table.patches, plain, atol=1e-4)
    blurred = np.sort([gaussian_filter(each.reshape(12, 12), 0.7).ravel() for each in plain])
    np.testing.assert_allclose(detector.score(images), blurred[:, -3:].mean(axis=1), atol=1e-4)
    tenth = detector.calibrated_.scorer.set_params(share=0.1).score_table(table)
    np.testing.assert_allclose(tenth, blurred[:, -14:].mean(axis=1), atol=1e-4)
    heat = detector.locate(images)
    assert (heat.shape, heat.dtype, detector.locate(images[:0]).shape) == (
        (3, 12, 12),
        np.float32,
        (0, 12, 12),
    )
    for row, column in (np.unravel_index(each.argmax(), each.shape) for each in heat):
        assert (row // 6, column // 6) == (0, 1)


def test_the_bank_does_not_grow_with_the_fitting_set(model):
    fits = (malcom.PatchKnn(model).fit(stripes(count, seed=0)[0]) for count in (30, 300))
    assert [fit.extractor_.bank.cells.shape for fit in fits] == [(200, 12)] * 2


@pytest.mark.parametrize("count", [18, 150])
@pytest.mark.parametrize(
    "name",
    [
        "mahalanobis",
        "mahalanobis-assemble",
        "malcom",
        "malcom-scaled",
        "relative-mahalanobis",
        "malcom-fused",
    ],
)
def test_a_map_is_the_score_split_over_places(name, count, model):
    detector, images = malcom.Detector(model, scorer=name).fit(*stripes(count, seed=0)), spotted(4)
    heat, scores = detector.locate(images), detector.score(images)
    assert (heat.shape, heat.dtype) == ((4, 12, 12), np.float32)
    np.testing.assert_allclose(heat.mean(axis=(1, 2)), scores, atol=1e-4 * np.abs(heat).max())
    assert np.ptp(heat, axis=(1, 2)).min() > 0


@pytest.mark.parametrize("count", [18, 150])
def test_a_cell_gets_its_offset_times_the_slope(count, model):
    images = stripes(count, seed=0)[0]
    detector = malcom.Mahalanobis(model, layers=["late"], assemble=True)
    detector.fit(images[:12] if count < 20 else images, torch.zeros(12 if count < 20 else count))
    gap = detector.features(images[:12] if count < 20 else images).gap.astype(np.float64)
    covariance = np.cov(gap.T, bias=True) * (1 + 0.05 * np.eye(7) * (count < 20))
    row, maps = detector.extractor_.table_and_maps(spotted(1))
    slope = np.linalg.pinv(covariance) @ (row.gap[0] - gap.mean(axis=0))
    expected = (maps["late"][0].transpose(1, 2, 0) - gap.mean(axis=0)) @ slope
    np.testing.assert_allclose(
        detector.calibrated_.scorer.locate(row, maps)[0], expected, atol=1e-4 * expected.max()
    )


@pytest.mark.parametrize("name", ["baseline", "energy", "knn"])
def test_a_detector_that_cannot_locate_says_so(name, model):
    detector = malcom.Detector(model, scorer=name).fit(*stripes(40, seed=0))
    with pytest.raises(CannotLocateError, match=f"^{name} cannot locate"):
        detector.locate(static(2))


@pytest.mark.slow
def test_a_transformer_is_located_by_its_tokens():
    from timm.models.vision_transformer import VisionTransformer

    torch.manual_seed(0)
    model = VisionTransformer(12, 2, num_classes=0, embed_dim=16, depth=2, num_heads=2).eval()
    heat = malcom.PatchKnn(model).fit(stripes(30, seed=0)[0]).locate(spotted(1))[0]
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert (row // 2, column // 2) == (1, 4)


def test_the_bank_and_the_colours_are_saved(model, tmp_path):
    detector = malcom.PatchKnn(model).fit(stripes(40, seed=0)[0]).calibrate(normal := stripes(40, seed=1)[0])
    detector.save(path := tmp_path / "saved")
    loaded = malcom.load(path, model)
    assert loaded.name == "patch-knn"
    np.testing.assert_array_equal(loaded.locate(spotted(2)), detector.locate(spotted(2)))
    peaks = detector.locate(normal).max(axis=(1, 2))
    assert loaded.heat_scale().limit == pytest.approx(np.percentile(peaks, 90), rel=1e-4)

    whole, header = load_arrays(path)
    del header["header_checksum"]
    for changed in ({"bank/cells": whole["bank/cells"][:, :5].copy()}, {"bank/taps": np.array([7])}):
        arrays = whole | changed
        save_arrays(tmp_path / "damaged", arrays, header | {"checksum": checksum(arrays)})
        with pytest.raises(DamagedFileError):
            malcom.load(tmp_path / "damaged", model)


def with_detector(pair_file, name):
    return parse_pair_file(f"detector = {name!r}\n{pair_file.read_text()}", pair_file.parent)


def test_only_a_pair_that_asks_pays_and_its_cached_tables_stay(pair_file, monkeypatch):
    plain = malcom.open_pair(pair_file)
    plain.scores("malcom", "test")
    assert plain.features("test").patches is None
    assert plain.tables.extractor().bank is None
    assert "patch-knn" not in judging.detector_names(plain, everything=True)

    file = with_detector(pair_file, "patch-knn")
    asking = malcom.open_pair(replace(file, preprocessing=file.preprocessing | {"framing": "crop"}))
    assert asking.tables.key("test") == plain.tables.key("test")
    assert not asking.is_ready("test")
    scores = plain.scores("patch-knn", "test")
    assert plain.detector("malcom").extractor_.bank is None

    monkeypatch.setattr(Network, "runner", None)
    assert asking.is_ready("test")
    assert (asking.detector().name, judging.detector_names(asking)[-1]) == ("patch-knn", "patch-knn")
    np.testing.assert_array_equal(asking.scores("patch-knn", "test"), scores)


def test_a_pair_learns_the_bank_and_measures_against_it_in_its_usual_passes(pair_file):
    pair, steps = malcom.open_pair(with_detector(pair_file, "Patch-KNN")), []
    pair.prepare(["train", "Static"], lambda what, done, total: done == total and steps.append((what, done)))
    assert [done for _, done in steps] == [300, 300, 100, 50]
    verdicts = pair.detector().score_files(pair_file.parent / "noise")
    np.testing.assert_allclose(verdicts.score, pair.scores("patch-knn", "Static"), atol=1e-4)
    assert verdicts.ood.all()


def test_a_pair_file_names_a_detector_and_never_a_file(pair_file):
    file = with_detector(pair_file, "energy")
    assert parse_pair_file(file.to_toml(), file.folder) == file
    assert malcom.open_pair(file).detector().name == "energy"
    assert malcom.open_pair(pair_file).detector().name == "malcom-fused"
    with pytest.raises(malcom.MalcomError, match="detector must be a name"):
        with_detector(pair_file, "mine.py:Spread")
    for name in ("patch-nn", f"{pair_file.parent}/net.py:Toy"):
        with pytest.raises(UnknownDetectorError, match="There is no detector"):
            malcom.open_pair(replace(file, detector=name)).detector()
