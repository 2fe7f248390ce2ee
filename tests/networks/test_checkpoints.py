import argparse
import collections
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from malcom.networks.architectures import build
from malcom.networks.capture import Network
from malcom.networks.checkpoints import fill, read_weights, weights_fingerprint
from malcom.networks.loading import load_model
from malcom.support.errors import MalcomError, MalcomWarning


@pytest.fixture
def model(trained):
    return trained(build("resnet-8", width=4, classes=3))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "réseau 1.pth"


def load(path, architecture="resnet-8"):
    return load_model(architecture, path, folder=path.parent, allow_code=False).model


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def zeroed(weights):
    return {name: tensor * 0 for name, tensor in weights.items()}


def optimizer_state():
    weight = nn.Parameter(torch.ones(2, 2))
    optimizer = torch.optim.Adam([weight])
    weight.sum().backward()
    optimizer.step()
    return optimizer.state_dict()


AS_SAVED = {
    "bare": lambda w: w,
    "state_dict": lambda w: {"state_dict": w, "epoch": 3},
    "model": lambda w: {"model": w, "optimizer": optimizer_state(), "loss": torch.tensor(0.1)},
    "net": lambda w: {"net": prefixed("module.", w), "acc": 91.2},
    "an own key": lambda w: {"classifier": w, "confusion": torch.eye(3), "opt": optimizer_state()},
    "nested": lambda w: {"model": {"state_dict": w}},
    "tuple": lambda w: (w, optimizer_state(), 7),
    "beside an average": lambda w: {"model_ema": zeroed(w), "model": w},
    "model.": lambda w: {"state_dict": prefixed("model.", w)},
    "_orig_mod.": lambda w: prefixed("_orig_mod.", w),
    "stacked prefixes": lambda w: prefixed("_orig_mod.module.model.", w),
    "an own prefix": lambda w: prefixed("backbone.", w),
    "numpy": lambda w: {"model": w, "best": np.float64(0.9), "step": np.int32(4), "curve": np.ones(3, "f4")},
    "Namespace": lambda w: {"model": w, "args": argparse.Namespace(lr=0.1, out=Path("runs"))},
    "version": lambda w: {"model": w, "torch": torch.__version__, "steps": collections.Counter([3])},
    "no counters": lambda w: {k: v for k, v in w.items() if "num_batches_tracked" not in k},
    "double": lambda w: {k: v.double() for k, v in w.items()},
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("form", AS_SAVED)
def test_checkpoints_as_people_save_them(form, zipped, model, path):
    torch.save(AS_SAVED[form](model.state_dict()), path, _use_new_zipfile_serialization=zipped)
    assert weights_fingerprint(load(path)) == weights_fingerprint(model)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("save", [torch.save, save_file])
def test_half_precision_in_either_format_under_any_suffix(save, dtype, model, path):
    save(model.to(dtype).state_dict(), path)
    loaded = load(path)
    assert loaded.conv1.weight.dtype == torch.float32
    assert weights_fingerprint(loaded) == weights_fingerprint(model)


def test_tensors_beside_the_network_are_left_out_aloud(model, path):
    torch.save({"state_dict": prefixed("model.", model.state_dict()) | {"loss.weight": torch.ones(3)}}, path)
    with pytest.warns(MalcomWarning, match="loss.weight"):
        assert weights_fingerprint(load(path)) == weights_fingerprint(model)


def test_output_that_went_into_a_further_head_is_no_logits(model, path):
    head = {"classifier.weight": torch.ones(2, model.linear.out_features)}
    torch.save(prefixed("backbone.", model.state_dict()) | head, path)
    assert Network(load(path), None, torch.zeros(1, model.conv1.in_channels, 8, 8)).headless


def test_scalar_saved_by_numpy_1(model, path):
    torch.save({"net": model.state_dict(), "acc": np.float64(1)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    assert weights_fingerprint(load(path)) == weights_fingerprint(model)


def test_reading_leaves_torchs_list_of_admitted_classes_alone(model, path):
    torch.save(model.state_dict(), path)
    with torch.serialization.safe_globals([argparse.Namespace]):
        before = set(torch.serialization.get_safe_globals())
        read_weights(path)
        assert set(torch.serialization.get_safe_globals()) == before


def test_tied_weights_stored_once(path):
    def tied():
        conv = nn.Conv2d(2, 2, 1)
        return nn.Sequential(conv, conv)

    saved, fresh = tied(), tied()
    save_model(saved, str(path))
    fill(fresh, read_weights(path), str(path), "net.py:tied")
    assert weights_fingerprint(fresh) == weights_fingerprint(saved)


def test_prefix_that_the_model_has_itself_is_kept(path):
    saved, fresh = (nn.ModuleDict({"model": nn.Conv2d(2, 2, 1)}) for _ in range(2))
    torch.save(saved.state_dict(), path)
    fill(fresh, read_weights(path), str(path), "net.py:build")
    assert weights_fingerprint(fresh) == weights_fingerprint(saved)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_is_not_run(zipped, path, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"model": Trap()}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(MalcomError, match="could run any code"):
        read_weights(path)
    assert not (tmp_path / "sprung").exists()


def cut_off(save):
    def write(model, path):
        save(model.state_dict(), path)
        path.write_bytes(path.read_bytes()[:-500])

    return write


def other_zip(model, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")


def torchscript(model, path):
    if hasattr(torch.jit, "trace"):
        torch.jit.trace(model, torch.zeros(1, 3, 8, 8)).save(str(path))
    else:  # The newest torch no longer writes it.
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/constants.pkl", b"\x80\x02).")


REFUSED = {
    r"whole pickled model.*weights_only=False\).state_dict\(\)": torch.save,
    "TorchScript.*torch.jit.load": torchscript,
    "Git LFS pointer.*git lfs pull": lambda m, p: p.write_text(
        "version https://git-lfs.github.com/spec/v1\n"
    ),
    "web page": lambda m, p: p.write_text("\n<!DOCTYPE html>"),
    "is empty": lambda m, p: p.touch(),
    "not a PyTorch": lambda m, p: p.write_text("weights"),
    "does not exist": lambda m, p: None,
    "is a folder": lambda m, p: p.mkdir(),
    "cut off or damaged": cut_off(save_file),
    "cut off, damaged": cut_off(torch.save),
    "no PyTorch checkpoint": other_zip,
    "holds no weights": lambda m, p: torch.save({"epoch": 3}, p),
    r"several networks \(a, b\)": lambda m, p: torch.save({"a": m.state_dict(), "b": m.state_dict()}, p),
    "NaN or infinity in bn1.bias": lambda m, p: torch.save(
        m.state_dict() | {"bn1.bias": torch.full((4,), torch.nan)}, p
    ),
    "another architecture.*not in the network": lambda m, p: torch.save(build("resnet-14").state_dict(), p),
    "another architecture.*missing": lambda m, p: torch.save(build("densenet-bc-10").state_dict(), p),
    r"another shape.*bn1.bias is \(9,\)": lambda m, p: torch.save(
        m.state_dict() | {"bn1.bias": torch.ones(9)}, p
    ),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_cause(message, model, path):
    REFUSED[message](model, path)
    with pytest.raises(MalcomError, match=f"{path.name}.*{message}"):
        load(path)


def test_fingerprint_follows_the_values_alone(model):
    before = weights_fingerprint(model)
    model.bn1.num_batches_tracked += 1
    assert weights_fingerprint(nn.DataParallel(model.to(memory_format=torch.channels_last))) == before
    model.layer2[0].bn1.running_var[0] += 1e-6
    assert weights_fingerprint(model) != before
