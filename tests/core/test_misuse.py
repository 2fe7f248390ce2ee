"""Ordinary slips and awkward inputs: each gives the right result, a warning or a sentence."""

import io
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import malcom
from malcom import MalcomError
from malcom.cli import main
from malcom.data import sets
from malcom.pairs.in_memory import pair_from_memory
from malcom.support.storage import atomic_write, load_arrays
from tests.core.toys import make_model, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
TRAIN, LABELS = stripes(90, seed=0)
FRESH, FRESH_LABELS = stripes(60, seed=1)


class Items(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return " ".join(str(each.message) for each in caught)


def test_training_on_after_fit_is_refused_and_the_file_keeps_the_old_weights(model, tmp_path):
    detector = malcom.Mahalanobis(model).fit(TRAIN, LABELS)
    before = detector.score(FRESH)
    model.to(memory_format=torch.channels_last)
    np.testing.assert_allclose(detector.score(FRESH), before, rtol=1e-3)
    model.train()(static(8))
    with pytest.raises(MalcomError, match="have changed since"):
        detector.score(FRESH)
    assert "old weights" in warnings_of(lambda: detector.save(tmp_path / "saved"))
    with pytest.raises(MalcomError, match="another network"):
        malcom.load(tmp_path / "saved", model)
    np.testing.assert_allclose(malcom.load(tmp_path / "saved", make_model()).score(FRESH), before, rtol=1e-3)


def test_training_on_after_opening_a_pair_does_not_spoil_the_cache(model):
    pair = pair_from_memory(model, (TRAIN, LABELS), (FRESH, FRESH_LABELS))
    pair.prepare("train")
    model.head.bias.data += 1
    with pytest.raises(MalcomError, match="changed since this pair was opened"):
        pair.features("test")
    assert not pair.is_ready("test")


def test_the_same_weights_in_other_code_are_refused(model, tmp_path):
    malcom.Mahalanobis(model).fit(TRAIN, LABELS).save(tmp_path / "saved")
    other = make_model()
    other.early[2] = torch.nn.Tanh()
    with pytest.raises(MalcomError, match="computes something else"):
        malcom.load(tmp_path / "saved", other)


def test_a_network_that_is_random_in_eval_mode_still_loads(model, tmp_path):
    model.late.register_forward_hook(lambda module, inputs, maps: torch.nn.functional.dropout(maps))
    malcom.Energy(model).fit(TRAIN).save(tmp_path / "saved")
    assert len(malcom.load(tmp_path / "saved", model).score(FRESH)) == len(FRESH)


@pytest.mark.parametrize(
    "images",
    [
        (TRAIN, LABELS),
        [TRAIN.numpy(), LABELS.tolist()],
        [TRAIN[:9], (TRAIN[9:], LABELS[9:])],
        Items(zip(TRAIN, LABELS.where(LABELS != 1, -100), strict=True)),
    ],
)
def test_one_labelled_batch_and_ignored_labels_are_understood(images, model):
    expected = malcom.Mahalanobis(model).fit(TRAIN, LABELS).score(FRESH)
    random_state = torch.get_rng_state()
    detector = malcom.Mahalanobis(model).fit(images)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert detector.calibrated_.scorer.gaussian_.classes.tolist() == [0, 1, 2]
    np.testing.assert_allclose(detector.score((FRESH, FRESH_LABELS)), expected, rtol=1e-3)


@pytest.mark.parametrize("items", [[Image.new("RGB", (12, 12))] * 2, [TRAIN[0], TRAIN[1, :, :9]]])
def test_a_data_set_without_its_transform_gets_a_sentence(items, model):
    with pytest.raises(MalcomError, match="lack its transform"):
        malcom.Malcom(model).fit(Items((image, 0) for image in items))


def test_a_loader_that_runs_only_once_loses_no_images(model):
    class Once:
        def __init__(self):
            self.batches = iter(TRAIN.split(30))

        def __iter__(self):
            yield from self.batches

    assert len(malcom.Knn(model).fit(Once()).calibrated_.scorer.bank_) == len(TRAIN)
    with pytest.raises(MalcomError, match="empty the second time"):
        malcom.Malcom(model).fit(Once())
    malcom.Malcom(model).fit(iter(Once()))


def test_the_callers_autocast_changes_no_score(model):
    expected = malcom.MalcomFused(model).fit(TRAIN, LABELS).score(FRESH)
    with torch.autocast("cpu"):
        scores = malcom.MalcomFused(model).fit(TRAIN, LABELS).score(FRESH)
    np.testing.assert_allclose(scores, expected, rtol=1e-3)


def test_metrics_take_tensors_as_a_network_gives_them():
    inside = torch.tensor([1.0, 3], requires_grad=True)
    assert malcom.evaluate(inside, torch.tensor([2.0]).bfloat16()).auroc == 0.5


def test_what_is_no_path_gets_a_sentence(model):
    for call in (malcom.load, malcom.open_pair, malcom.Energy(model).fit(TRAIN).save):
        with pytest.raises(MalcomError, match="A path is needed here, not a Toy"):
            call(model)
    with pytest.raises(MalcomError, match="neither a pair file"):
        malcom.open_pair("x" * 300)


def test_a_pair_in_memory_takes_what_people_have_at_hand(model, pair_file, monkeypatch):
    monkeypatch.chdir(pair_file.parent)
    named = Items((image, "noise.png") for image in static(5))
    pair = pair_from_memory(
        model,
        (TRAIN, LABELS),
        (FRESH, FRESH_LABELS),
        {"named": named, "files": "noise"},
        classes=np.array([10, 20, 30]),
        layers="late",
        mean=0,
        std=1,
    )
    monkeypatch.chdir(pair_file.parents[1])
    assert pair.classes == ["10", "20", "30"]
    assert [len(pair.features(name)) for name in ("named", "files")] == [5, 50]
    with pytest.raises(MalcomError, match="needs a name"):
        pair_from_memory(model, TRAIN, FRESH, static(5))
    with pytest.raises(MalcomError, match="both near and far"):
        pair_from_memory(model, TRAIN, FRESH, {"a": static(5)}, near={"a": static(6)})
    with pytest.raises(MalcomError, match="takes paths"):
        pair.detector("energy").score_files(FRESH)


def test_a_tiny_test_set_with_a_foreign_class_gets_notes(model):
    pair = pair_from_memory(model, (TRAIN, LABELS), (FRESH[:12], LABELS[:12] + 1))
    pair.scores("energy", "test")
    notes = " ".join(pair.notes())
    assert "With 4 calibration images, no image can be flagged" in notes
    assert "of classes that the training images lack: 3." in notes


def test_a_cached_table_does_not_go_on_skipping_what_can_now_be_read(pair_file, monkeypatch):
    decoded = sets.decoded

    def without_a_plugin(file, name, *settings):
        if name.endswith("07.png"):
            raise MalcomError(f"{name} needs a plugin.")
        return decoded(file, name, *settings)

    with monkeypatch.context() as patch:
        patch.setattr(sets, "decoded", without_a_plugin)
        assert len(malcom.open_pair(pair_file).features("Static")) == 49
        moved = shutil.move(pair_file.parent, pair_file.parents[1] / "elsewhere") / pair_file.name
        pair = malcom.open_pair(moved)
        assert pair.is_ready("Static")
        assert "elsewhere" in pair.features("Static").skipped[0]
    table = malcom.open_pair(moved).features("Static")
    assert (len(table), table.skipped) == (50, ())


@pytest.mark.skipif(os.name == "nt", reason="links, modes and pipes")
def test_writing_keeps_links_and_modes_and_spares_pipes(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with atomic_write(link) as scratch:
        scratch.write_text("new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(MalcomError, match="not a plain file"), atomic_write(pipe):
        pass
    assert pipe.is_fifo()


def test_a_folder_that_cannot_be_looked_into_gives_no_traceback(pair_file, tmp_path, monkeypatch, capsys):
    closed = tmp_path / ("x" * 300)
    monkeypatch.setenv("MALCOM_CACHE", str(closed))
    assert len(malcom.open_pair(pair_file).features("test")) == 100
    with pytest.raises(MalcomError):
        load_arrays(closed)
    assert main(["fit", str(pair_file), "--out", str(closed / "file")]) == 2
    assert "cannot be written" in capsys.readouterr().err


def test_a_tilde_is_home_and_redirected_csv_is_utf8(pair_file, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(pair_file.parent)
    assert main(["fit", "toy.toml", "--out=~/first", "--detector", "energy"]) == 0
    malcom.load("~/first", allow_code=True).save("~/second")
    assert not Path("~").exists()
    shutil.copy("noise/00.png", "写真.png")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert main(["score", str(tmp_path / "second"), "写真.png", "--csv", "--allow-code"]) == 0
    assert "写真.png," in written.getvalue().decode()


def test_layers_given_as_modules_or_numbers_get_a_sentence(model):
    for layers in (model.late, model.late[0], 2):
        with pytest.raises(MalcomError, match="given by name"):
            malcom.Malcom(model, layers=layers).fit(*stripes(30, 0))


def test_big_endian_arrays_score_alike(model):
    images = stripes(30, 0)[0].numpy()
    detector = malcom.Baseline(model).fit(images)
    np.testing.assert_array_equal(detector.score(images.astype(">f4")), detector.score(images))
