import numpy as np
import pytest

from malcom.compression.hilbert import hilbert_order, scan_order
from malcom.support.errors import MalcomError


def test_known_order():
    assert hilbert_order(4, 4).tolist() == [0, 1, 5, 4, 8, 12, 13, 9, 10, 14, 15, 11, 7, 6, 2, 3]


def test_every_rectangle_is_one_walk_between_neighbours():
    small = [(height, width) for height in range(1, 41) for width in range(1, 41)]
    for height, width in [*small, (112, 112), (299, 299), (3, 1001), (1000, 2), (511, 640), (1, 70_000)]:
        order = hilbert_order(height, width)
        down, right = np.abs(np.diff(np.divmod(order, width)))
        assert order[0] == 0, (height, width)
        assert np.array_equal(np.sort(order), np.arange(height * width)), (height, width)
        assert (np.maximum(down, right) == 1).all(), (height, width)
        assert (down + right == 2).sum() <= 1, (height, width)


@pytest.mark.parametrize("block", [2, 4, 8, 16])
def test_a_power_of_two_square_finishes_each_block_before_the_next(block):
    rows, columns = np.divmod(hilbert_order(32, 32), 32)
    blocks = (rows // block * 32 + columns // block).reshape(-1, block * block)
    assert (blocks == blocks[:, :1]).all()


def test_row_and_column_scans():
    assert scan_order(2, 3, "row").tolist() == [0, 1, 2, 3, 4, 5]
    assert scan_order(2, 3, "column").tolist() == [0, 3, 1, 4, 2, 5]


def test_changing_a_result_does_not_change_the_next():
    hilbert_order(np.int64(2), np.uint8(2))[:] = 0
    assert hilbert_order(2, 2).tolist() == [0, 2, 3, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, 4), "whole numbers"),
        ((4, -1), "whole numbers"),
        ((2.5, 4), "whole numbers"),
        (("4", 4), "whole numbers"),
        ((10**6, 10**6), "too large"),
        ((4, 4, "spiral"), "hilbert, row, column"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(MalcomError, match=cause):
        scan_order(*arguments)
