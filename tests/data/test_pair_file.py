import random
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from malcom.data.locations import resolve
from malcom.pairs.pair_file import PairFile, parse_pair_file, read_pair_file
from malcom.support.errors import MalcomError

TEXT = """name = "Кошки · 猫"

[model]
architecture = "nets/best.py:build"   # it's "mine"
weights = "runs/final.pt"
size = 32
mean = [0.5, 0.4, 0.3]
std = 0.25
layers = ["conv1", "trans1"]

[data]
train = "data/train"
test = "C:/Users/новый/test/"
fit_size = 500

[data.near]
"другие звери" = "data/near.npz"

[data.far]
Blur = "generated:blur"
"""
EXPECTED = PairFile(
    name="Кошки · 猫",
    folder=Path("here"),
    architecture="nets/best.py:build",
    weights="runs/final.pt",
    preprocessing={"size": (32, 32), "mean": (0.5, 0.4, 0.3), "std": (0.25,)},
    layers=("conv1", "trans1"),
    train="data/train",
    test="C:/Users/новый/test/",
    near={"другие звери": "data/near.npz"},
    far={"Blur": "generated:blur"},
    fit_size=500,
)
SPELLINGS = {
    "plain": TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "blank lines and indents": TEXT.replace("\n", " \n\n\t"),
    "backslashes": TEXT.replace("/", "\\"),
    "escaped backslashes": TEXT.replace("/", "\\\\"),
    "single quotes": TEXT.replace('"', "'").replace("/", "\\"),
    "smart quotes": re.sub(r'"(.*?)"', r"“\1”", TEXT).replace("/", "\\"),
    "smart single quotes": re.sub(r'"(.*?)"', r"‘\1’", TEXT),
    "German quotes": re.sub(r'"(.*?)"', r"„\1“", TEXT),
    "a code fence": f"```toml\n{TEXT}```",
    "no-break spaces": TEXT.replace(" = ", "\xa0=\xa0"),
    "a key without quotes": TEXT.replace('"другие звери"', "другие звери"),
    "unicode escapes": TEXT.replace("й", "\\u0439"),
}


def parse(text):
    return parse_pair_file(text, Path("here"), "my pair.toml")


@pytest.mark.parametrize(
    ("spelling", "encoding"),
    [*((each, "utf-8") for each in SPELLINGS), ("CRLF", "utf-8-sig"), ("CRLF", "utf-16")],
)
def test_every_spelling_reads_the_same(tmp_path, spelling, encoding):
    (tmp_path / "a.toml").write_bytes(SPELLINGS[spelling].encode(encoding))
    assert read_pair_file(tmp_path / "a.toml") == replace(EXPECTED, folder=tmp_path)


def test_a_name_may_be_a_whole_number():
    assert parse(TEXT.replace("fit_size = 500", 'unseen = [7, "bags"]')).unseen == ("7", "bags")


def test_the_least_that_is_needed():
    pair = parse('\ufeff[model]\narchitecture = "timm:resnet18"\n[data]\ntrain = "photos"')
    assert pair == PairFile("my pair", Path("here"), "timm:resnet18", train="photos")


@pytest.mark.parametrize(
    "written",
    [
        r'"one\ntwo\t\"3\""',
        '"“a”, b’s # c"',
        "'say \"a\" \\n'",
        '"""\na “b”\nc = \\"d" \\\n e"""',
        "'''it's\n\\n'''",
        '""',
        '"a\xa0b"',
    ],
)
def test_valid_toml_text_keeps_its_meaning(written):
    line = f"description = {written}  # “why”\n"
    assert parse(line + TEXT).description == tomllib.loads(line)["description"]


def test_any_text_survives_writing_and_reading():
    rng = random.Random(0)
    alphabet = "ab tn\\\"'“”‘’#=[],.\n\r\t\x00\x1b\x7f\xa0\ufeff\u2028é猫😀"

    def text():
        return "x" + "".join(rng.choices(alphabet, k=rng.randrange(12)))

    for _ in range(150):
        path = re.sub(r"[\\\x00]", "/", text()) + ".npz"
        pair = replace(
            EXPECTED, name=text(), description=text(), classes=(text(), "7"), far={text(): path}, train=path
        )
        assert parse(pair.to_toml()) == pair
        assert tomllib.loads(pair.to_toml())["name"] == pair.name


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("weights =", "wieghts =", "'wieghts' is unknown under \\[model\\]. Did you mean weights"),
        ("weights =", "checkpoint =", "Did you mean weights"),
        ("[data.far]", "[data.ood]", "Did you mean far"),
        ("[model]", "[Model]", "Did you mean model"),
        ("fit_size = 500", "size = 32", "size belongs under \\[model\\]"),
        ("fit_size", "colour", "The keys there are train, test"),
        ("size = 32", 'size = "32"', "size must be a whole number"),
        ("size = 32", "size = 32\nsize = 28", "line 7.*size = 28"),
        ("std = 0.25", "std = 0", "std must be above 0"),
        ("[0.5, 0.4, 0.3]\nstd = 0.25", "[125, 123, 114]\nstd = 63", "Divide them by 255"),
        ("[0.5, 0.4, 0.3]", "[0,5, 0,4, 0,3]", "mean must be one number, or three"),
        ('["conv1", "trans1"]', '"conv1"', "layers must be a list"),
        ('["conv1", "trans1"]', "[]", "layers must be a list"),
        ('["conv1", "trans1"]', "[true]", "layers must be a list"),
        ("fit_size = 500", "unseen = [0.5]", "unseen must be a list"),
        ("size = 32", 'size = 32\nhead = "no"', "head must be true or false, without quotes, not 'no'"),
        ("[model]", 'detector = "mine.py:Mine"\n[model]', "detector must be a name"),
        ('Blur = "generated:blur"', "fit_size = 9", "belongs under \\[data\\], above \\[data.far\\]"),
        ('"generated:blur"', "3", "'Blur' needs a path"),
        ('"Кошки · 猫"', "false", "name must be text"),
        ("500", "true", "fit_size must be"),
        ('"data/train"', "3", "train must be text"),
        ('"data/train"', '""', "train is empty"),
        ('"data/train"', "data/train", "The line reads: train = data/train"),
        ('"data/train"', '"generated:blur"', "train cannot be a generated set"),
        ('train = "data/train"', "", "lacks train"),
        ("Blur =", "Test =", "cannot be called 'Test'"),
        ("Blur =", '"другие звери" =', "two OOD sets"),
        ("Blur =", "CIFAR-10.1 =", "put the name in quotes"),
        ("generated:blur", "generated:fog", "Choose from upside-down"),
    ],
)
def test_a_mistake_is_named_with_its_mend(old, new, cause):
    with pytest.raises(MalcomError, match=f"^my pair.toml.*{cause}"):
        parse(TEXT.replace(old, new))


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(MalcomError, match=r"gone\.toml cannot be read"):
        read_pair_file(tmp_path / "gone.toml")


def test_resolve(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "cafe\u0301.pt").touch()
    assert resolve("runs\\a.pt", tmp_path) == tmp_path / "runs/a.pt"
    assert resolve("~\\a.pt", Path("elsewhere")) == tmp_path / "home/a.pt"
    assert resolve(str(tmp_path / "a.pt"), Path("elsewhere")) == tmp_path / "a.pt"
    assert resolve("café.pt", tmp_path).exists()
