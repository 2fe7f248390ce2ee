from unittest.mock import Mock

import numpy as np
import pytest

from malcom.compression import selfcheck
from malcom.compression.coder import LayerCoder
from malcom.compression.lockstep import Lockstep
from malcom.compression.lzw import plain_length
from malcom.support.errors import MalcomError


@pytest.fixture(autouse=True)
def nothing_checked_yet():
    selfcheck.check_kernels.cache_clear()


def lengths(side):
    """Of a blank map against a reference that is all the highest symbol."""
    coder = LayerCoder([[0, 1, 2]], np.full((1, side * side), 3), side, side)
    return coder.lengths(np.zeros((1, 1, side, side))).ravel().tolist()


@pytest.mark.parametrize("side", range(6, 20))
def test_sizes_at_which_a_planes_start_overflows_a_byte(side):
    x, y = [0] * side**2, [3] * side**2
    assert lengths(side) == [plain_length(x), plain_length(x + y), plain_length(y + x)]


def test_a_batch_kernel_that_is_wrong_at_one_size_is_refused_there_every_time(monkeypatch):
    right = Lockstep.lengths
    monkeypatch.setattr(Lockstep, "lengths", lambda self, maps: right(self, maps) + (maps[0, 0].size == 64))
    assert lengths(4) == [6, 12, 12]
    for _ in range(2):
        with pytest.raises(MalcomError, match=f"wrong lengths with numpy {np.__version__}.*pip install"):
            lengths(8)


def test_a_wrong_kernel_for_single_strings_is_refused(monkeypatch):
    monkeypatch.setattr(selfcheck, "lzw_length", lambda string, levels: 1)
    with pytest.raises(MalcomError, match="wrong lengths"):
        lengths(8)


def test_a_size_is_checked_once(monkeypatch):
    lengths(8)
    monkeypatch.setattr(selfcheck, "plain_length", plain := Mock())
    lengths(8)
    plain.assert_not_called()
