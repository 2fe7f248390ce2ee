import pytest

from malcom.support.errors import MalcomError
from malcom.support.spreadsheet import whole_numbers
from malcom.support.text import decode_text

WESTERN = [
    "",
    "é",
    "25°C/±0.png;3\n",
    "# coding: latin-1\nGröße/“Ñandú” €5.png\tÉTÉ\n",
    "a.png\n" * 9999 + "œ",
]
ANY = [*WESTERN, "cat/−0.png,cat\n", "\u200b/½0.png\t3\n", "猫/кошка.png 😀"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_and_odd_texts_are_decoded_exactly(encoding):
    for text in WESTERN if encoding == "cp1252" else ANY:
        for ending in ("\n", "\r\n", "\r"):
            assert decode_text(text.replace("\n", ending).encode(encoding), "a.txt") == text


@pytest.mark.parametrize("content", [b"\x81\x8d", "a.png 1".encode("utf-16-le"), b"\x89PNG\r\n\x1a\n\0\0"])
def test_other_bytes_are_refused_with_the_cause(content):
    with pytest.raises(MalcomError, match=r"a\.txt is not text in UTF-8"):
        decode_text(content, "a.txt")


def test_the_whole_numbers_that_a_cell_could_mean():
    meanings = {
        "1,200": [1200],
        "1 200,0": [1200],
        "1.200E+03": [1200],
        "2.000": [2, 2000],
        "1.5": [],
        ".": [],
    }
    assert {text: whole_numbers(text) for text in meanings} == meanings
