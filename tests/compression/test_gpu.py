import os
import subprocess
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from malcom.compression import gpu
from malcom.compression.coder import LayerCoder
from malcom.support.errors import MalcomError, MalcomWarning

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")

CODER = LayerCoder([[-1, 0, 1]] * 3, np.arange(60).reshape(3, 20) % 4, 4, 5)
MAPS = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))

INTERPRETED = """
import numpy as np, torch
from malcom.compression.coder import LayerCoder
from malcom.compression.gpu import agrees_with_cpu
from malcom.compression.triton_kernel import triton_lengths

assert agrees_with_cpu(triton_lengths, torch.device("cpu"))
random = np.random.default_rng(1)
# Scratch for everything at once, for a few strings at a time, and for less than one.
for levels, scan, scratch in [(256, "row", 1 << 21), (4, "hilbert", 2500), (2, "column", 1)]:
    thresholds = np.sort(random.normal(size=(3, levels - 1)))
    coder = LayerCoder(thresholds, random.integers(0, levels, (3, 12)), 4, 3, scan)
    maps = random.standard_normal((2, 3, 4, 3), np.float32)
    maps[0, 0, 0, :3] = np.nan, np.inf, coder.thresholds[0, 0]
    for layout in (torch.contiguous_format, torch.channels_last):
        found = triton_lengths(coder, torch.tensor(maps).contiguous(memory_format=layout), scratch)
        np.testing.assert_array_equal(found.numpy(), coder.lengths(maps), strict=True)
"""


@needs_triton
@pytest.mark.slow
def test_tritons_interpreter_gives_the_cpu_kernels_lengths(pytestconfig):
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    command = [sys.executable, "-c", INTERPRETED]
    done = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.slow
def test_the_kernel_compiles_for_cuda_cards(capability, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from malcom.compression.triton_kernel import BLOCK, compress_pairs

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = ["*u8", "*i32", "*i32", "i32", "i32", "i32", "i32", "constexpr"]
    signature = dict(zip(compress_pairs.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(compress_pairs, signature, {"BLOCK": BLOCK})
    binary = triton.compile(source, target=GPUTarget("cuda", capability, 32), options={"num_warps": 1})
    assert f".target sm_{capability}" in binary.asm["ptx"]
    assert binary.asm["cubin"].startswith(b"\x7fELF")


@pytest.fixture
def stand_in(monkeypatch):
    """Makes the CPU pass for a card, whose kernel is the given function. Returns the maps it was given."""

    def install(function):
        calls = []

        def kernel(coder, maps):
            calls.append(maps)
            return function(coder, maps)

        monkeypatch.setattr(gpu, "_kernels", {})
        monkeypatch.setattr(gpu, "_has_triton", lambda device: True)
        monkeypatch.setattr(gpu, "_load_kernel", lambda: kernel)
        return calls

    return install


def right(coder, maps):
    return torch.from_numpy(coder.lengths(maps.numpy()))


def one_length_off(coder, maps):
    lengths = right(coder, maps)
    lengths[2, -1, -1] += 1
    return lengths


def broken(coder, maps):
    raise RuntimeError("no driver")


def breaks_after_the_check(coder, maps):
    return (broken if coder is CODER else right)(coder, maps)


def assert_right_without_warning(maps=MAPS):
    with warnings.catch_warnings(action="error", category=MalcomWarning):
        np.testing.assert_array_equal(gpu.device_lengths(CODER, maps), right(CODER, maps.detach().float()))


def test_a_sound_kernel_is_checked_once_and_then_used(stand_in):
    calls = stand_in(right)
    assert_right_without_warning()
    first_use = len(calls)
    assert_right_without_warning()
    assert len(calls) == first_use + 1 > 2


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (one_length_off, "other lengths"),
        (broken, "could not run.*no driver"),
        (breaks_after_the_check, "failed"),
    ],
)
def test_a_faulty_kernel_warns_once_and_the_cpu_takes_over(stand_in, kernel, cause):
    calls = stand_in(kernel)
    with pytest.warns(MalcomWarning, match=cause):
        np.testing.assert_array_equal(gpu.device_lengths(CODER, MAPS), right(CODER, MAPS))
    calls.clear()
    assert_right_without_warning()
    assert not calls


def test_a_full_card_is_no_fault_of_the_kernel(stand_in):
    def fits_one_image(coder, maps):
        if coder is CODER and len(maps) > 1:
            raise torch.OutOfMemoryError
        return right(coder, maps)

    calls = stand_in(fits_one_image)
    with pytest.raises(torch.OutOfMemoryError):
        gpu.device_lengths(CODER, MAPS)
    assert_right_without_warning(MAPS[:1])
    assert len(calls[-1]) == 1


@needs_triton
def test_scratch_follows_the_cards_free_memory(monkeypatch):
    from malcom.compression.triton_kernel import scratch_size

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (70 << 30, 80 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 5 << 30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 3 << 30)
    assert scratch_size(torch.device("cuda")) == 9 << 30


@needs_triton
def test_the_kernel_uploads_once_and_reads_nothing_back(monkeypatch):
    """The meta device holds no values, so whatever would wait for a card raises there."""
    from malcom.compression import triton_kernel

    def compress(pairs, levels, slots):
        return pairs.new_empty((2, pairs.shape[1]), dtype=torch.int32)

    monkeypatch.setattr(triton_kernel, "_compress", compress)
    triton_kernel.triton_lengths(CODER, MAPS.to("meta"))
    monkeypatch.delattr(torch, "tensor")
    lengths = triton_kernel.triton_lengths(CODER, MAPS.to("meta"))
    assert (lengths.shape, lengths.is_meta) == ((3, 2, 3), True)


def test_only_cuda_with_triton_gets_the_gpu_kernel(monkeypatch):
    monkeypatch.setattr(gpu, "_kernels", {})
    monkeypatch.setattr(gpu, "_checked_kernel", lambda device: right)
    monkeypatch.setattr(gpu, "find_spec", lambda name: object())
    assert [gpu._kernel_for(torch.device(name)) for name in ("cpu", "mps", "cuda:0")] == [None, None, right]
    monkeypatch.setattr(gpu, "find_spec", lambda name: None)
    assert gpu._kernel_for(torch.device("cuda:1")) is None


def test_maps_in_half_precision_or_with_gradients():
    assert_right_without_warning(MAPS.bfloat16())
    assert_right_without_warning(MAPS.clone().requires_grad_())


def test_maps_of_another_layer_never_reach_the_card(stand_in):
    calls = stand_in(right)
    with pytest.raises(MalcomError, match="shape"):
        gpu.device_lengths(CODER, MAPS[:, :2])
    assert not calls
