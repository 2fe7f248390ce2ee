import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.utils.data import DataLoader, TensorDataset

import malcom
from malcom import MalcomError, MalcomWarning
from malcom.pairs import cached_pass, judging, prepare_together
from malcom.pairs.in_memory import pair_from_memory
from malcom.scorers.registry import USUAL
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture
def passes(monkeypatch):
    """The size of each set that goes through the network."""
    sizes, extract = [], cached_pass.extract

    def counting(network, encoders, source, *rest, **named):
        sizes.append(source.count)
        return extract(network, encoders, source, *rest, **named)

    monkeypatch.setattr(cached_pass, "extract", counting)
    return sizes


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def resave(path, **changes):
    arrays = dict(np.load(path)) | changes
    np.savez(path, **{name: values for name, values in arrays.items() if values is not None})


def noise(count):
    return np.random.default_rng(count).integers(0, 256, (count, 12, 12, 3), np.uint8)


def names(pair, name):
    return {pair.images(name).name(index) for index in range(len(pair.images(name)))}


def test_a_pair_scores_as_a_detector_fitted_on_its_tensors(pair_file, model):
    pair = malcom.open_pair(pair_file)

    def tensor(name):
        return pair.preprocessing.normalize(pair.pixels(name, range(len(pair.images(name)))))

    detector = (
        malcom.Malcom(model).fit(tensor("train"), pair.labels("train")).calibrate(tensor("calibration"))
    )
    np.testing.assert_allclose(judging.p_values(pair, "malcom", "test"), detector.p_value(tensor("test")))
    np.testing.assert_allclose(pair.scores("malcom", "test"), detector.score(tensor("test")), 1e-6)
    assert judging.accuracy(pair) > 0.9
    assert pair.ood_sets == {"Static": "far", "Uniform noise": "far", "Gaussian noise": "far"}


@pytest.mark.parametrize(("count", "held_out"), [(999, 499), (1000, 200), (12_000, 2000)])
def test_calibration_images_come_out_of_the_test_set(pair_file, count, held_out):
    resave(pair_file.parent / "test.npz", images=noise(count), labels=None)
    pair = malcom.open_pair(pair_file)
    assert pair.planned_counts() == {"train": 300, "calibration": held_out, "test": count - held_out}


def test_samples_are_seeded_and_leave_calibration_alone(pair_file):
    first, again, other = (
        malcom.open_pair(pair_file, fit_size=60, limit=30, seed=seed) for seed in (0, 0, 1)
    )
    assert [len(first.features(name)) for name in ("train", "calibration", "test", "Static")] == [
        60,
        100,
        30,
        30,
    ]
    assert not names(first, "calibration") & names(first, "test")
    assert names(first, "train") == names(again, "train") != names(other, "train")


@pytest.mark.parametrize("test_line", ["", 'test = "train.npz"'])
def test_without_a_test_set_training_images_are_held_out(pair_file, test_line):
    edit(pair_file, 'test = "test.npz"', test_line)
    pair = malcom.open_pair(pair_file)
    parts = [names(pair, name) for name in ("train", "calibration", "test")]
    assert [len(part) for part in parts] == [240, 30, 30]
    assert len(set.union(*parts)) == 300
    assert any("flatters its accuracy" in note for note in pair.notes())


def test_without_ood_sets_generated_ones_serve(pair_file):
    edit(pair_file, '[data.far]\nStatic = "noise"', "")
    pair = malcom.open_pair(pair_file)
    assert list(pair.ood_sets) == [
        "Upside down",
        "Shuffled tiles",
        "Blurred",
        "Uniform noise",
        "Gaussian noise",
    ]
    assert pair.metrics("malcom", "Shuffled tiles").auroc > 0.9


@pytest.mark.parametrize(
    "changes", [{"labels": None, "classes": None}, {"labels": np.arange(300) % 2, "classes": ["cat", "dog"]}]
)
def test_predictions_serve_for_missing_or_foreign_labels(pair_file, changes):
    resave(pair_file.parent / "train.npz", **changes)
    pair = malcom.open_pair(pair_file)
    assert (pair.features("train").fitting_labels == pair.features("train").predictions).all()
    assert any("predictions serve" in note for note in pair.notes())


def test_a_test_set_that_lacks_a_class_matches_by_name(pair_file):
    test = np.load(pair_file.parent / "test.npz")
    kept = test["labels"] > 0
    changes = {
        "images": test["images"][kept],
        "labels": test["labels"][kept] - 1,
        "classes": test["classes"][1:],
    }
    resave(pair_file.parent / "test.npz", **changes)
    assert judging.accuracy(malcom.open_pair(pair_file)) > 0.9


def test_a_wrong_class_order_is_warned_of(pair_file):
    edit(pair_file, "size = 12", 'size = 12\nclasses = ["upright", "checked", "flat"]')
    with pytest.warns(MalcomWarning, match="near chance"):
        assert judging.accuracy(malcom.open_pair(pair_file)) < 0.1


def test_ood_images_of_another_size_get_a_note(pair_file):
    pair = malcom.open_pair(pair_file)
    pair.images("Static")
    assert not pair.notes()
    for path in (pair_file.parent / "noise").iterdir():
        Image.open(path).resize((40, 30)).save(path)
    with pytest.warns(MalcomWarning, match="30×40.*flatters"):
        malcom.open_pair(pair_file).images("Static")


def test_a_truncated_file_is_named_and_the_rest_keep_their_names(pair_file):
    whole = malcom.open_pair(pair_file).scores("malcom", "Static")
    broken = pair_file.parent / "noise" / "07.png"
    broken.write_bytes(broken.read_bytes()[:100])
    for _ in ("computed", "cached"):
        pair = malcom.open_pair(pair_file)
        np.testing.assert_allclose(pair.scores("malcom", "Static"), np.delete(whole, 7), rtol=1e-3)
        assert pair.images("Static").name(pair.features("Static").indices[7]) == "08.png"
        assert any("Skipped 1" in note and "07.png" in note for note in pair.notes())


def test_the_network_runs_once_for_a_set_whoever_asks(pair_file, passes):
    pairs = [malcom.open_pair(pair_file) for _ in range(3)]
    for pair in pairs:  # Before Python 3.11.8, NumPy cannot safely parse a header in two threads at once.
        for name in ("train", "test", "Static"):
            pair.images(name)
    with ThreadPoolExecutor(6) as pool:
        scores = list(pool.map(lambda pair: pair.scores("malcom-fused", "Static"), pairs * 2))
    moved = shutil.copytree(pair_file.parent, pair_file.parent.with_name("moved")) / pair_file.name
    np.testing.assert_array_equal(malcom.open_pair(moved).scores("malcom-fused", "Static"), scores[0])
    assert sorted(passes) == [50, 100, 300]


@pytest.mark.parametrize("change", ["weights", "code", "images", "mean", "layers", "seed", "levels", "scan"])
def test_whatever_changes_the_features_changes_the_key(pair_file, change):
    folder = pair_file.parent
    before = malcom.open_pair(pair_file, fit_size=40).features("train")
    if change == "weights":
        weights = load_file(folder / "net.safetensors")
        save_file(weights | {"early.0.bias": weights["early.0.bias"] + 0.1}, folder / "net.safetensors")
    elif change == "code":
        edit(folder / "net.py", "self.early(x)", "self.early(x.flip(2))")
    elif change == "images":
        resave(folder / "train.npz", images=np.load(folder / "train.npz")["images"] // 2)
    elif change in ("mean", "layers"):
        edit(pair_file, "mean = 0", {"mean": "mean = 0.1", "layers": 'mean = 0\nlayers = ["late"]'}[change])
    settings = {key: value for key, value in {"seed": 1, "levels": 3, "scan": "row"}.items() if key == change}
    assert not np.array_equal(
        malcom.open_pair(pair_file, fit_size=40, **settings).features("train").lengths, before.lengths
    )


def test_variants_share_a_pass_and_equal_pairs_opened_alone(pair_file, passes, tmp_path, monkeypatch):
    pair = malcom.open_pair(pair_file)
    changes = [{"reference": 5}, {"levels": 2}, {"scan": "column"}]
    variants = [pair.variant(**change) for change in changes]
    prepare_together([pair, *variants], ["test"])
    shared = [variant.features("test").tncd for variant in variants]
    assert passes == [300, 100, 100]  # the first two divide the normal images
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "another"))
    for change, tncd in zip(changes, shared, strict=True):
        np.testing.assert_array_equal(malcom.open_pair(pair_file, **change).features("test").tncd, tncd)


CALLS = {
    "patch-knn": lambda pair: pair.scores("patch-knn", "test"),
    "malcom": lambda pair: pair.detector("malcom"),
    "variant": lambda pair: pair.variant(detectors=["patch-knn"]).prepare(["test"]),
    "stated": lambda pair: pair.features("test", ["patch-knn"]),
}


@pytest.mark.parametrize("cold", [True, False])
def test_a_table_does_not_depend_on_earlier_calls(pair_file, tmp_path, monkeypatch, cold):
    def tables(pair):
        return [pair.features("test", detectors).to_arrays() for detectors in ([], ["patch-knn"])]

    expected = tables(malcom.open_pair(pair_file, fit_size=40))
    assert ["patches" in table for table in expected] == [False, True]
    for first in (0, 1, 2) if cold else (1, 3):
        monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / (f"cache {first}" if cold else "cache")))
        pair = malcom.open_pair(pair_file, fit_size=40)
        for call in np.roll(list(CALLS), -first):
            CALLS[call](pair)
            assert pair.features("test").patches is None and pair.tables.extractor().bank is None
        np.testing.assert_equal(tables(pair), expected)


def test_stated_detectors_share_one_pass_over_each_set(pair_file, passes):
    plain = malcom.open_pair(pair_file)
    pair = plain.variant(detectors=["malcom", "patch-knn"])
    for detector in ("malcom", "patch-knn"):
        pair.metrics(detector, "Static")
    assert sorted(passes) == [50, 100, 100, 300]
    assert pair.features("test").patches is not None
    assert plain.scores("malcom", "test") is pair.scores("malcom", "test")


def test_a_damaged_cache_is_computed_again(pair_file, tmp_path):
    expected = malcom.open_pair(pair_file).scores("malcom", "test")
    for path in (tmp_path / "cache" / "features").glob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-9])
    np.testing.assert_array_equal(malcom.open_pair(pair_file).scores("malcom", "test"), expected)


def test_a_cache_that_cannot_be_written_loses_nothing(pair_file, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(pair_file / "below a file"))
    with pytest.warns(MalcomWarning, match="not being cached"):
        assert malcom.open_pair(pair_file).metrics("malcom", "Static").auroc > 0.99


@pytest.mark.slow
def test_a_process_killed_while_writing_leaves_the_old_files_whole(pair_file, tmp_path):
    saved = tmp_path / "detector.safetensors"
    pair = malcom.open_pair(pair_file)
    pair.detector("malcom").save(saved)
    before = {path: path.read_bytes() for path in [saved, *tmp_path.glob("cache/features/*.safetensors")]}
    script = """
        import os, sys, threading, malcom, malcom.support.storage
        half_written = threading.Barrier(2, action=lambda: os._exit(9))
        def die_in_mid_write(arrays, path, metadata):
            path.write_bytes(b"half a file")
            half_written.wait()
        pair = malcom.open_pair(sys.argv[1])
        detector = pair.detector("knn")
        malcom.support.storage.save_file = die_in_mid_write
        threading.Thread(target=detector.save, args=[sys.argv[2]]).start()
        pair.features("Static")
    """
    command = [sys.executable, "-c", textwrap.dedent(script), pair_file, saved]
    assert subprocess.run(command, cwd=Path(malcom.__file__).parents[1], timeout=300).returncode == 9
    assert {path: path.read_bytes() for path in before} == before
    assert malcom.load(saved, allow_code=True).name == "malcom"
    assert malcom.open_pair(pair_file).metrics("malcom", "Static").auroc > 0.99


def test_calibrating_a_pairs_detector_anew_leaves_the_pair_alone(pair_file):
    pair = malcom.open_pair(pair_file)
    before = pair.detector().p_value(static(5))
    pair.detector().calibrate(static(300))
    np.testing.assert_array_equal(pair.detector().p_value(static(5)), before)


def test_unknown_names_list_the_known_ones(pair_file):
    pair = malcom.open_pair(pair_file)
    with pytest.raises(MalcomError, match="Static"):
        pair.scores("malcom", "static noise")
    with pytest.raises(MalcomError, match="malcom-fused"):
        pair.scores("oddin", "test")
    with pytest.raises(MalcomError, match="fashion"):
        malcom.open_pair("fasion")
    with pytest.raises(MalcomError, match="Python code"):
        malcom.open_pair(pair_file, allow_code=False)


@pytest.mark.parametrize("form", ["tuple", "data set", "loader", "generator"])
def test_a_pair_in_memory_gives_the_network_its_tensors_unchanged(model, form):
    images, labels = stripes(200, seed=0)
    data = TensorDataset(images, labels)
    train = {
        "tuple": (images, labels),
        "data set": data,
        "loader": DataLoader(data, batch_size=16, shuffle=True),
        "generator": iter(DataLoader(data, batch_size=16)),
    }[form]
    wild = 9 * static(30) - 4
    pair = pair_from_memory(model, train, stripes(100, seed=1), {"wild": wild})
    with torch.no_grad():
        np.testing.assert_allclose(pair.features("wild").logits, model(wild), atol=1e-3)
    assert pair.labels("train").tolist() == labels.tolist()
    assert judging.accuracy(pair) > 0.9


@pytest.mark.parametrize("learnt", [["2", "7", "10"], ["10", "2", "7"]])
def test_numbered_class_folders_take_the_order_that_the_network_learnt(pair_file, learnt):
    data = np.load(pair_file.parent / "train.npz")
    for number, (pixels, label) in enumerate(zip(data["images"][:90], data["labels"], strict=False)):
        (folder := pair_file.parent / "numbered" / learnt[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    edit(pair_file, 'train = "train.npz"\ntest = "test.npz"', 'train = "numbered"')
    pair = malcom.open_pair(pair_file)
    assert pair.classes == learnt
    assert judging.accuracy(pair) > 0.9


def test_calibration_takes_a_sources_validation_split(pair_file):
    images = np.load(pair_file.parent / "test.npz")["images"]
    np.savez(pair_file.parent / "test.npz", x_val=images[:30], x_test=images[30:])
    edit(pair_file, 'test = "test.npz"', 'test = "test.npz"\ncalibration = "test.npz"')
    pair = malcom.open_pair(pair_file)
    assert (len(pair.images("calibration")), len(pair.images("test"))) == (30, 170)


def test_too_few_fitting_images_get_one_note_for_all_detectors(pair_file):
    pair = malcom.open_pair(pair_file, fit_size=12)
    for detector in USUAL:
        pair.detector(detector)
    assert ["48 for MALCOM" in note for note in pair.notes() if "diagonal" in note] == [True]


def test_fused_on_shared_parts_scores_as_it_does_alone_and_after_saving(pair_file, model, tmp_path):
    images = (255 * stripes(500, seed=1)[0].permute(0, 2, 3, 1)).round().to(torch.uint8).numpy()
    resave(pair_file.parent / "test.npz", images=images, labels=None)
    pair = malcom.open_pair(pair_file)
    detector = pair.detector("malcom-fused")
    assert len(detector.calibrated_.scorer.parts_["knn"].bank_) == 300
    detector.save(tmp_path / "saved")
    for each in (detector, malcom.load(tmp_path / "saved", model)):
        np.testing.assert_allclose(
            each.calibrated_.score(pair.features("test")), pair.scores("malcom-fused", "test")
        )


def test_a_misspelt_class_is_named_and_does_not_discard_the_networks_order(pair_file):
    edit(pair_file, "size = 12", 'size = 12\nclasses = ["flat", "upright", "checked"]')
    labels = np.load(pair_file.parent / "train.npz")["labels"]
    resave(
        pair_file.parent / "train.npz", labels=np.array(["flat", "uprights", "checked"])[labels], classes=None
    )
    pair = malcom.open_pair(pair_file)
    assert np.mean(pair.features("train").fitting_labels == labels) > 0.9
    assert any("no class 'uprights', but has 'upright'" in note for note in pair.notes())


@pytest.mark.parametrize(
    ("change", "channels"),
    [
        (("self.early(x)", "self.early(x.repeat(1, 3, 1, 1))"), 1),
        (("self.early(x)", "self.early(x + x.new_zeros(3, 1, 1))"), 3),
        (("super().__init__()", "super().__init__(); self.add_module('late', None)"), 3),
    ],
)
def test_images_get_the_channels_on_which_the_network_runs(pair_file, change, channels):
    edit(pair_file.parent / "net.py", *change)
    assert malcom.open_pair(pair_file).preprocessing.channels == channels


@pytest.mark.parametrize("change", [("net.py:Toy", "resnot"), ("size = 12", 'size = 12\nlayers = ["no"]')])
def test_a_bad_network_is_refused_under_the_pairs_name(pair_file, change):
    edit(pair_file, *change)
    with pytest.raises(MalcomError, match=r"^toy: "):
        malcom.open_pair(pair_file)
