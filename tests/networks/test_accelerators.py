"""What is particular to a GPU, with the CPU standing in for one."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from malcom.features import Encoder, Extractor, sweep
from malcom.features.encoder import FirstPass
from malcom.features.extractor import capture_maps
from malcom.features.inputs import TensorSource
from malcom.networks import placement
from malcom.networks.capture import Network
from malcom.support.errors import MalcomError
from malcom.table import Layer

IMAGES = torch.randn(70, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def extractor(before_forward=lambda images: None):
    layers = (
        nn.Conv2d(3, 4, 3),
        nn.ReLU(),
        nn.Conv2d(4, 4, 3),
        nn.Flatten(),
        nn.Linear(64, 5),
        nn.Linear(5, 2),
    )
    model = nn.Sequential(*layers)
    model.register_forward_pre_hook(lambda _, inputs: before_forward(inputs[0]))
    network = Network(model, None, IMAGES, "cpu")
    thresholds = FirstPass.over(network, TensorSource(IMAGES[:2]), 0).thresholds(4)
    return Extractor(network, Encoder.build(thresholds, capture_maps(network, IMAGES[:1])))


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="torch is older than 2.9")
def test_tf32_is_switched_off_after_a_user_has_set_fp32_precision(monkeypatch):
    switches = torch.backends.cudnn.conv, torch.backends.cuda.matmul, torch.backends.cudnn.rnn
    before = [switch.fp32_precision for switch in switches]
    conv, matmul, rnn = switches
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())
    try:
        conv.fp32_precision = matmul.fp32_precision = "tf32"
        rnn.fp32_precision = "ieee"  # Reading `allow_tf32` now raises.
        with placement.Placement(torch.device("cuda"), torch.float32).running():
            assert (conv.fp32_precision, matmul.fp32_precision) == ("ieee", "ieee")
        assert (conv.fp32_precision, matmul.fp32_precision) == ("tf32", "tf32")
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def test_model_may_use_torchs_own_switches_while_tf32_is_off(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())
    cudnn = torch.backends.cudnn
    cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("high")
    try:
        with placement.Placement(torch.device("cuda"), torch.float32).running():
            with cudnn.flags(enabled=False):
                assert not cudnn.enabled
            assert (cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32) == (False, False)
        assert (cudnn.allow_tf32, torch.get_float32_matmul_precision()) == (True, "high")
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("size", [(8, 12), (7, 11), (3, 13)])
def test_maps_are_averaged_down_without_the_function_that_apples_gpu_refuses(size, monkeypatch):
    maps = torch.randn(2, 3, *size)
    expected = nn.functional.interpolate(maps, (4, 6), mode="area")
    monkeypatch.delattr(nn.functional, "adaptive_avg_pool2d")
    torch.testing.assert_close(placement.area_resize(maps, (4, 6)), expected)


def test_apples_gpu_is_used_only_under_its_lock(monkeypatch):
    ready, lock, held = extractor(), threading.RLock(), {}
    monkeypatch.setattr(placement, "_ACCELERATOR_LOCK", lock)
    monkeypatch.setattr(placement, "_NOT_THREAD_SAFE", {"cpu"})

    def watch(name, original):
        def watched(*args, **kwargs):
            held.setdefault(name, set()).add(lock._is_owned())
            return original(*args, **kwargs)

        monkeypatch.setattr(torch.Tensor, name, watched)

    for name in ("to", "mean", "cpu", "float"):
        watch(name, getattr(torch.Tensor, name))
    fresh = Network(ready.network.model, None, IMAGES, "cpu")
    Extractor(fresh, ready.encoder).table(TensorSource(IMAGES))
    capture_maps(fresh, IMAGES[:1])
    assert held == dict.fromkeys(("to", "mean", "cpu", "float"), frozenset([True]))


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")]
)
def test_batch_halves_until_it_fits_and_stays_so(error, monkeypatch):
    monkeypatch.setitem(sweep.MAX_WORKERS, "cpu", 1)
    refused = []

    def fits_ten(images):
        if len(images) > 10:
            refused.append(len(images))
            raise error

    small = extractor(fits_ten)
    twice = torch.cat([IMAGES, IMAGES])
    table = small.table(TensorSource(twice))
    assert refused == [64, 32, 16]
    assert table.indices.tolist() == list(range(140))
    np.testing.assert_allclose(table.logits, small.network.model[:](twice).detach(), atol=1e-5)


def test_lack_of_memory_for_one_image_is_not_blamed_on_the_model():
    full = []

    def fill(images):
        if full:
            raise torch.OutOfMemoryError

    ready = extractor(fill)
    full.append(True)
    with pytest.raises(MalcomError, match="not enough memory"):
        ready.table(TensorSource(IMAGES[:5]))


def test_a_gpus_batch_follows_the_size_of_the_maps():
    def size(side):
        layers = [Layer("first", 64, side, side)]
        return sweep.batch_size(SimpleNamespace(batch_size=None, layers=layers, device=torch.device("cuda")))

    assert [size(side) for side in (8, 112, 1024)] == [1024, 16, 1]


def test_a_batchs_results_come_back_in_one_transfer(monkeypatch):
    ready, transfers, cpu = extractor(), [], torch.Tensor.cpu
    expected = ready.table(TensorSource(IMAGES))

    def counted(tensor):
        if tensor.ndim == 1:  # The others are the images' means, and the maps for the CPU's kernel.
            transfers.append(len(tensor))
        return cpu(tensor)

    monkeypatch.setattr(sweep, "_is_on_device", lambda tensor: True)
    monkeypatch.setattr(torch.Tensor, "cpu", counted)
    table = ready.table(TensorSource(IMAGES))
    per_image = 2 + 5 + 8 + 3 * 8  # logits, embedding, means, lengths
    assert sorted(transfers) == [6 * per_image, 64 * per_image]
    np.testing.assert_equal(table.to_arrays(), expected.to_arrays())
