"""Checkpoints from before torch 1.6. test_checkpoints.py has those that differ only in their format."""

import datetime
import io
import pickle
from collections import OrderedDict

import pytest
import torch
from torch import nn

from malcom.networks.checkpoints import read_weights
from malcom.support.errors import MalcomError

VALUES = torch.arange(12.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "old.pth"


def save(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)


def test_every_type_and_layout_keeps_its_values(path):
    types = [torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int16, torch.int8]
    weights = {str(dtype): (VALUES - 5).to(dtype) for dtype in types} | {
        "a.bool": VALUES > 3,
        "a.byte": (VALUES * 20).byte(),
        "a.transposed": VALUES.reshape(3, 4).T,
        "a.slice": VALUES[5::2],
        "a.scalar": VALUES[7],
        "a.empty": torch.empty(0, 3),
        "a.parameter": nn.Parameter(VALUES + 1),
        "a.noted": VALUES + 2,
    }
    weights["a.noted"].note = "an attribute"
    beside = [{1}, b"\xff", range(3), 1j, torch.Size([2]), torch.device("cpu"), torch.half, datetime.date.min]
    save({"state_dict": weights, "beside": beside}, path)
    found = read_weights(path)
    assert {name: t.tolist() for name, t in found.items()} == {
        name: t.tolist() for name, t in weights.items()
    }


class Reduced:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def write_as_torch_0_3(path, count=12, shape=(2, 2), keys=("7",)):
    """From a CUDA card: a tensor on a view of a storage, and a parameter that is built from its state."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, name):
            if name in ("whole", "view"):
                view = ("8", 4, 8) if name == "view" else None
                return "storage", torch.FloatStorage, "7", "cuda:0", count, view
            return None

    weight = Reduced(torch._utils._rebuild_tensor, ("view", 1, shape, (2, 1)))
    data = Reduced(torch._utils._rebuild_tensor, ("whole", 0, (2,), (1,)))
    bias = Reduced(nn.Parameter, (), (data, None, None, True, False))
    file = io.BytesIO()
    content = Reduced(OrderedDict, ([["fc.weight", weight], ["fc.bias", bias]],))
    for part in (0x1950A86A20F9469CFC6C, 1001, {}, content, list(keys)):
        Pickler(file, protocol=2).dump(part)
    pickles = file.getvalue().replace(b"torch\nFloatStorage", b"torch.cuda\nFloatStorage")
    path.write_bytes(pickles + (12).to_bytes(8, "little") + VALUES.numpy().tobytes())


def test_a_file_as_torch_0_3_wrote_it(path):
    write_as_torch_0_3(path)
    found = {name: tensor.tolist() for name, tensor in read_weights(path).items()}
    assert found == {"fc.weight": [[5, 6], [7, 8]], "fc.bias": [0, 1]}


@pytest.mark.parametrize("damage", [{"count": 1 << 40}, {"count": 13}, {"shape": (9, 2)}, {"keys": ()}])
def test_no_tensor_holds_values_that_the_file_lacks(path, damage):
    write_as_torch_0_3(path, **damage)
    with pytest.raises(MalcomError, match=r"old\.pth is cut off, damaged"):
        read_weights(path)


def test_a_file_cut_anywhere_is_refused(path):
    save(nn.Linear(3, 2).state_dict(), path)
    whole = path.read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(MalcomError, match=r"old\.pth is cut off"):
            read_weights(path)


def test_a_whole_model_is_refused_by_its_class(path):
    save(nn.Linear(3, 2), path)
    with pytest.raises(MalcomError, match=r"whole pickled model.*torch\.nn\.modules\.linear\.Linear"):
        read_weights(path)
