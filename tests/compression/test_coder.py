import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from malcom import compression
from malcom.compression.coder import LayerCoder
from malcom.compression.hilbert import SCANS, hilbert_order
from malcom.compression.lockstep import plane_size
from malcom.compression.lzw import plain_length
from malcom.compression.tncd import pair_lengths
from malcom.support.errors import MalcomError


def layer(count, channels, height, width, levels=4, scan="hilbert"):
    """Maps whose channels run from evenly random, which fills a trie fastest, to nearly constant."""
    random = np.random.default_rng([count, channels, height, width, levels])
    scale = random.uniform(1, 9, (channels, 1)).astype(np.float32)
    skew = 3.0 ** (np.arange(channels)[:, None] % 5)
    symbols = np.floor(levels * random.random((count + 1, channels, height * width)) ** skew)
    coder = LayerCoder(np.arange(levels - 1, dtype="f4") * scale, symbols[0].astype(int), height, width, scan)
    return coder, (symbols[1:].astype("f4") * scale).reshape(count, channels, height, width)


def channels_last(maps):
    return maps.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


def plain_lengths(coder, maps):
    lengths = np.zeros((3, *maps.shape[:2]), np.int32)
    for image, channel in np.ndindex(maps.shape[:2]):
        x = (maps[image, channel].ravel()[coder.order, None] > coder.thresholds[channel]).sum(axis=1)
        y = coder.reference[channel]
        lengths[:, image, channel] = [plain_length(z, coder.levels) for z in (x, np.r_[x, y], np.r_[y, x])]
    return lengths


def assert_equals_plain(coder, maps):
    expected = plain_lengths(coder, maps)
    for layout in (maps, channels_last(maps)):
        for threads in (1, 2, 7):
            np.testing.assert_array_equal(coder.lengths(layout, threads), expected, strict=True)


def test_known_answer():
    x, y = ([int(digit) for digit in text] for text in ("0011223300112233", "0312203113022130"))
    maps = np.zeros(16, np.float32)
    maps[hilbert_order(4, 4)] = x
    coder = LayerCoder([[0, 1, 2]], [y], 4, 4)
    assert coder.symbols(maps.reshape(1, 1, 4, 4)).tolist() == [[x]]
    assert coder.lengths(maps.reshape(1, 1, 4, 4)).ravel().tolist() == [12, 22, 22]
    assert coder.c_y.tolist() == [13]


@pytest.mark.parametrize("levels", [*range(2, 17), 256])
def test_equals_plain_on_any_rectangle(levels):
    shapes = [(3, 1, 1, 1), (2, 3, 1, 2), (5, 4, 7, 7), (1, 6, 5, 9), (3, 8, 32, 32), (2, 37, 8, 8)]
    for number, shape in enumerate(shapes):
        assert_equals_plain(*layer(*shape, levels, SCANS[number % 3]))


@pytest.mark.parametrize("levels", [2, 4, 7, 16])
def test_equals_plain_where_a_lane_has_the_least_room_to_spare(levels):
    roomier = next(n for n in range(600, 10**6) if plane_size(n, levels) > plane_size(n - 1, levels))
    for length in (roomier - 1, roomier):
        coder, maps = layer(2, 4, 1, length, levels)
        maps[0, 3] = np.random.default_rng(0).uniform(-1, coder.thresholds[3, -1] + 2, length)
        assert_equals_plain(coder, maps)


@pytest.mark.parametrize("levels", [2, 4, 16])
@pytest.mark.slow
def test_equals_plain_on_300_000_symbols(levels):
    coder, maps = layer(1, 2, 500, 600, levels)
    assert_equals_plain(coder, maps)
    c_x, c_y, c_xy, c_yx = pair_lengths(coder.symbols(maps)[0, 0], coder.reference[0], levels)
    assert [c_x, c_xy, c_yx] == coder.lengths(maps)[:, 0, 0].tolist()
    assert c_y == coder.c_y[0]


def test_a_trie_too_large_to_lay_flat():
    coder, maps = layer(2, 1, 100, 100, 256)
    assert not coder.fits_flat_trie
    assert_equals_plain(coder, maps)


def test_a_constant_image_after_a_busy_one_and_against_a_busy_reference():
    coder, maps = layer(4, 4, 16, 16)
    maps[1], maps[3] = 0, 99
    assert_equals_plain(coder, maps)
    assert_equals_plain(LayerCoder(coder.thresholds, np.zeros_like(coder.reference), 16, 16), maps)


@pytest.mark.parametrize("levels", [2, 4, 9])
def test_nan_and_infinity_stay_inside_the_alphabet(levels):
    coder, maps = layer(2, 5, 8, 8, levels)
    maps.ravel()[::3] = np.resize([np.nan, np.inf, -np.inf, np.inf], maps.ravel()[::3].size)
    assert_equals_plain(coder, maps)


def test_other_arrays_than_a_network_gives():
    coder, maps = layer(4, 4, 6, 6)
    frozen = channels_last(maps)
    frozen.flags.writeable = False
    for variant in (frozen, maps.astype(np.float64), maps[::-2, ::-1], channels_last(maps)[::2], maps[:0]):
        assert_equals_plain(coder, variant)


def test_many_threads_share_one_coder():
    coder, maps = layer(64, 8, 16, 16)
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(lambda part: coder.lengths(part, threads=2), np.split(maps, 16)))
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), coder.lengths(maps))


def test_the_layers_of_a_resnet_50_take_little_memory():
    tracemalloc.start()
    coders = [
        LayerCoder(np.zeros((channels, 3)), np.zeros((channels, side * side), np.uint8), side, side)
        for channels, side in [(64, 112), (256, 56), (512, 28), (1024, 14), (2048, 7)]
    ]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 5 * sum(coder.reference.size for coder in coders)


def test_refusals():
    coder, maps = layer(1, 2, 3, 4)
    for wrong in (maps[0], maps[:, :1], maps.transpose(0, 1, 3, 2)):
        with pytest.raises(MalcomError, match=r"\(N, 2, 3, 4\)"):
            coder.lengths(wrong)
    with pytest.raises(MalcomError, match="Symbol 4"):
        LayerCoder(coder.thresholds, np.full((2, 12), 4), 3, 4)
    with pytest.raises(MalcomError, match=r"shape \(2, 12\)"):
        LayerCoder(coder.thresholds, coder.reference[:, :5], 3, 4)
    with pytest.raises(MalcomError, match="Thresholds"):
        LayerCoder([0, 1, 2], coder.reference, 3, 4)


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder as Linux does")
@pytest.mark.parametrize("user_cache_is_writable", [True, False])
@pytest.mark.slow
def test_an_install_that_cannot_be_written_to(tmp_path, user_cache_is_writable):
    package = tmp_path / "malcom"
    source = Path(compression.__file__).parent
    shutil.copytree(source, package / "compression", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(source.parent / "support", package / "support")
    (package / "__init__.py").touch()
    # A file in a folder's place stops even root, as permissions would not.
    (package / "compression" / "__pycache__").touch()
    if not user_cache_is_writable:
        (tmp_path / "cache").touch()
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    environment.pop("NUMBA_CACHE_DIR", None)
    script = "from malcom.compression.kernel import lzw_length; print(lzw_length([0] * 1024))"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == "45"
    assert any(tmp_path.glob("cache/**/*.nbc")) == user_cache_is_writable
