import shutil

import numpy as np
import pytest
import torch

import malcom
from malcom import MalcomError
from malcom.scorers.registry import USUAL
from malcom.support.storage import load_arrays, save_arrays
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
IMAGES = torch.cat([stripes(20, seed=5)[0], static(5)])


@pytest.fixture
def saved(pair_file):
    path = pair_file.parent / "detector.safetensors"
    malcom.open_pair(pair_file).detector().save(path)
    return path


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("count", [12, 200])
def test_a_loaded_detector_is_the_saved_one(name, count, model, tmp_path):
    detector = malcom.Detector(model, name, levels=3).fit(*stripes(count, seed=0))
    detector.calibrate(stripes(200, seed=1)[0], 0.2).save(tmp_path / "saved")
    loaded = malcom.load(tmp_path / "saved", model)
    assert (loaded.name, loaded.threshold_) == (name, detector.threshold_)
    assert loaded.calibrated_.notes == detector.calibrated_.notes
    np.testing.assert_array_equal(loaded.score(IMAGES), detector.score(IMAGES))
    assert loaded.explain(IMAGES[0]).contributions.equals(detector.explain(IMAGES[0]).contributions)


def test_an_uncalibrated_detector_can_be_calibrated_after_loading(model, tmp_path):
    detector = malcom.MalcomFused(model).fit(*stripes(200, seed=0))
    detector.save(tmp_path / "saved")
    held_out = stripes(50, seed=1)[0]
    p_values = [
        each.calibrate(held_out).p_value(IMAGES)
        for each in (detector, malcom.load(tmp_path / "saved", model))
    ]
    np.testing.assert_array_equal(*p_values)
    with pytest.raises(MalcomError, match="Pass that model"):
        malcom.load(tmp_path / "saved")


def test_it_scores_without_the_training_data_after_a_move(saved, pair_file, tmp_path):
    expected = malcom.open_pair(pair_file).detector().score_files(pair_file.parent / "noise")
    moved = shutil.move(pair_file.parent, tmp_path / "elsewhere")
    for data in moved.glob("*.npz"):
        data.unlink()
    verdicts = malcom.load(moved / saved.name, allow_code=True).score_files([moved / "noise"])
    assert verdicts.drop(columns="path").equals(expected.drop(columns="path"))
    assert set(verdicts.prediction) <= {"flat", "upright", "checked"}


def test_code_runs_only_when_allowed(saved, model, tmp_path):
    with (saved.parent / "net.py").open("a") as source:
        source.write(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    with pytest.raises(MalcomError, match="--allow-code"):
        malcom.load(saved)
    malcom.load(saved, model)
    assert not (tmp_path / "ran").exists()
    malcom.load(saved, allow_code=True)
    assert (tmp_path / "ran").exists()


def test_another_network_is_refused(saved, model, tmp_path):
    original = shutil.move(saved.parent / "net.safetensors", tmp_path / "original.safetensors")
    model.head.bias.data += 1e-3
    with pytest.raises(MalcomError, match="another network"):
        malcom.load(saved, model)
    torch.save(model.state_dict(), saved.parent / "net.safetensors")
    with pytest.raises(MalcomError, match="another network"):
        malcom.load(saved, allow_code=True)
    assert malcom.load(saved, weights=original, allow_code=True).name == "malcom-fused"


def test_a_damaged_file_is_named(saved, model):
    content = saved.read_bytes()
    assert content.count(b": 0.05,") == 1
    for spoilt, message in [
        (content[:-100], "cut off"),
        (b"", "cut off"),
        (b"just some text in a file", "not a safetensors file"),
        (content[:-5] + bytes([content[-5] ^ 1]) + content[-4:], "checksum"),
        (content.replace(b": 0.05,", b": 0.45,"), "header does not match its checksum"),
    ]:
        saved.write_bytes(spoilt)
        with pytest.raises(MalcomError, match=f"detector.safetensors.*{message}"):
            malcom.load(saved, model)


def test_a_foreign_or_newer_header_is_named(saved, model):
    arrays, header = load_arrays(saved)
    del header["header_checksum"]
    for change, message in [
        ({"format_version": 99}, "Upgrade"),
        ({"format": "other"}, "not a saved detector"),
        ({"layers": 3}, "damaged. The value of layers"),
    ]:
        save_arrays(saved, arrays, header | change)
        with pytest.raises(MalcomError, match=message):
            malcom.load(saved, model)


def test_a_checkpoint_is_no_detector(pair_file):
    with pytest.raises(MalcomError, match="not one that malcom saved"):
        malcom.load(pair_file.parent / "net.safetensors")


def test_an_overlong_name_of_weights_gets_a_sentence(saved):
    with pytest.raises(MalcomError, match="cannot be read"):
        malcom.load(saved, weights="w" * 300, allow_code=True)
