import random

import pytest

from malcom_dashboard.pages.learn.compute import strings
from malcom_dashboard.pages.learn.compute.strings import MAX_CHARACTERS, characters, clip, compare, compress

FAMILY = "👩\u200d👩\u200d👧"


def random_texts(count):
    chance = random.Random(0)
    return [
        "".join(chance.choices("abAB 1-é字"[: chance.randint(1, 9)], k=chance.randint(1, 32)))
        for _ in range(count)
    ]


def decode(alphabet, codes):
    """The textbook LZW decoder, which knows only the alphabet and the codes."""
    dictionary, pieces = list(alphabet), []
    for code in codes:
        if pieces:
            dictionary.append(pieces[-1] + (dictionary[code] if code < len(dictionary) else pieces[-1])[0])
        pieces.append(dictionary[code])
    return "".join(pieces)


@pytest.mark.parametrize(
    "pieces",
    [
        [],
        ["a", " ", "b"],
        ["圧", "縮"],
        [FAMILY, "👍🏽", "❤️"],
        ["🇫🇷", "🇩🇪"],
        ["कि", "ता", "ब"],
        ["שָׁ", "ל"],
        ["\u0301", "a"],
    ],
)
def test_text_is_cut_as_a_reader_would(pieces):
    assert characters("".join(pieces)) == pieces


def test_an_accent_is_the_same_however_it_was_typed():
    assert characters("e\u0301\u00e9") == ["é", "é"]


def test_half_an_emoji_becomes_a_question_mark():
    assert characters("a\ud83d") == ["a", "?"]


def test_the_limit_counts_characters_not_code_points():
    assert clip(FAMILY * MAX_CHARACTERS) == ([FAMILY] * MAX_CHARACTERS, False)
    assert clip("a" * (MAX_CHARACTERS + 1)) == (["a"] * MAX_CHARACTERS, True)
    assert clip("a" + "\u0301" * 100_000)[1]


@pytest.mark.parametrize(
    ("text", "codes"), [("", []), ("a", [0]), ("aaaaaa", [0, 1, 2]), ("banana", [0, 1, 2, 4, 1])]
)
def test_known_codes(text, codes):
    assert [phrase.code for phrase in compress(text).phrases] == codes


def test_the_codes_decode_to_the_text():
    for text in random_texts(200):
        result = compress(text)
        assert decode(result.alphabet, [phrase.code for phrase in result.phrases]) == text


def test_known_distance():
    result = compare("abcdabcdabcdabcd", "a" * 16, "exact")
    assert (result.lengths, result.tncd) == ((10, 6, 15, 15), 0.9)


@pytest.mark.parametrize(
    ("translation", "expected"),
    [("exact", "Aé 7-"), ("caseless", "aé 7-"), ("kind", "aa·1·"), ("spaces", "•• ••")],
)
def test_translations(translation, expected):
    assert "".join(map(strings.TRANSLATIONS[translation], "Aé 7-")) == expected


def test_the_example_beyond_one():
    x, y, value = strings.beyond_one()
    assert compare(x, y, "exact").tncd == value > 1
