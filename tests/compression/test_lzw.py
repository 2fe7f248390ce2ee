from itertools import product

import numpy as np
import pytest

from malcom.compression.kernel import lzw_length, most_nodes
from malcom.compression.lzw import Phrase, plain_length, trace
from malcom.compression.tncd import ncd_from_lengths, pair_lengths, tncd, tncd_from_lengths
from malcom.support.errors import MalcomError

KNOWN = [
    ("0000000000000000", "0000000000000000", (6, 6, 8, 8), 2 / 6),
    ("0123012301230123", "0123012301230123", (10, 10, 14, 14), 4 / 10),
    ("0123012301230123", "0000000000000000", (10, 6, 15, 15), 9 / 10),
    ("0011223300112233", "0312203113022130", (12, 13, 22, 22), 10 / 13),
    ("0", "3", (1, 1, 2, 2), 1),
]


@pytest.mark.parametrize(("x", "y", "lengths", "distance"), KNOWN)
def test_known_answers(x, y, lengths, distance):
    assert pair_lengths(x, y) == lengths
    assert tuple(plain_length(string) for string in (x, y, x + y, y + x)) == lengths
    assert tncd(x, y) == tncd(y, x) == distance


def test_1024_zeros():
    assert lzw_length([0] * 1024) == plain_length([0] * 1024) == len(trace([0] * 1024)) == 45


@pytest.mark.parametrize("levels", [*range(2, 17), 256])
def test_kernel_equals_plain(levels):
    random = np.random.default_rng(levels)
    for length in [1, 2, 3, 255, 256, 257, 5000, 300_000]:
        string = random.choice(levels, length, p=random.dirichlet(np.full(levels, 2)))
        assert lzw_length(string, levels) == plain_length(string, levels)


@pytest.mark.parametrize(("levels", "longest"), [(2, 12), (3, 8)])
def test_no_string_outgrows_the_bound_on_nodes(levels, longest):
    for length in range(1, longest + 1):
        most = max(plain_length(string, levels) for string in product(range(levels), repeat=length))
        assert levels + most - 1 <= most_nodes(length, levels) <= levels + most + 1


def test_trace():
    assert trace("00010") == [
        Phrase(0, 1, 0, 4),
        Phrase(1, 2, 4, 5),
        Phrase(3, 1, 1, 6),
        Phrase(4, 1, 0, None),
    ]


def test_a_trace_decodes_to_its_string():
    string = np.random.default_rng(0).choice(5, 2000, p=[0.6, 0.1, 0.1, 0.1, 0.1]).tolist()
    dictionary = {symbol: [symbol] for symbol in range(5)}
    decoded = []
    for start, length, code, new_code in trace(string, 5):
        assert (start, length) == (len(decoded), len(dictionary[code]))
        decoded += dictionary[code]
        dictionary[new_code] = string[start : start + length + 1]
    assert decoded == string
    assert len(trace(string, 5)) == plain_length(string, 5)


def test_every_way_to_write_a_string():
    digits = [0, 1, 2, 3] * 4
    arrays = [np.array(digits, kind) for kind in ("u1", "i1", ">i4", "u8")]
    for string in ["0123" * 4, digits, tuple(digits), bytes(digits), np.repeat(digits, 2)[::2], *arrays]:
        assert lzw_length(string) == 10
    assert lzw_length(np.array([True] * 16), np.uint8(2)) == 6


def test_empty_strings():
    assert lzw_length("") == lzw_length([]) == plain_length(b"") == 0
    assert trace([]) == []
    assert tncd("", "012") == 1
    with pytest.raises(MalcomError, match="empty"):
        tncd([], "")


@pytest.mark.parametrize(
    ("symbols", "levels", "cause"),
    [
        ([0, 4], 4, "Symbol 4 at position 1"),
        ([0, 0, -1], 4, "Symbol -1 at position 2"),
        ([256], 256, "Symbol 256"),
        (b"0123", 4, "Symbol 48"),
        ("01a", 4, "position 2 holds 'a'"),
        ("0٣", 4, "digits"),
        ([0.0, 1.5], 4, "integers"),
        ([0, None], 4, "integers"),
        ([10**30], 4, "integers"),
        ([[0, 1], [2, 3]], 4, "flat"),
        ([[0, 1], [2]], 4, "flat"),
        (3, 4, "flat"),
        (None, 4, "flat"),
        ([0], 1, "levels"),
        ([0], 257, "levels"),
        ([0], 4.0, "levels"),
    ],
)
def test_refusals(symbols, levels, cause):
    for function in (lzw_length, plain_length, trace, lambda y, levels: tncd("0", y, levels)):
        with pytest.raises(MalcomError, match=cause):
            function(symbols, levels)


def test_formulas_broadcast_and_do_not_wrap_around():
    c_x, c_y, c_xy, c_yx = (np.array(v, np.uint16) for v in ([[10], [12]], [6], [[15], [11]], [[14], [5]]))
    assert tncd_from_lengths(c_x, c_y, c_xy, c_yx).tolist() == [[8 / 10], [-1 / 12]]
    assert ncd_from_lengths(c_x, c_y, c_xy, c_yx).tolist() == [[8 / 10], [-1 / 12]]
    assert tncd_from_lengths(10, 6, 13, 18) == 12 / 10
    assert ncd_from_lengths(10, 6, 13, 18) == 7 / 10
