"""The compressor as a setting: its lengths, its caches and its saved detectors."""

import bz2
import zlib

import numpy as np
import pytest

import malcom
from malcom.analysis import ablation
from malcom.compression import compressors
from malcom.compression.coder import LayerCoder
from malcom.compression.lzw import plain_length
from malcom.pairs.in_memory import pair_from_memory
from malcom_dashboard import engine
from tests.core.toys import make_model, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


def plain_lz78(string):
    phrases, open_phrase = set(), b""
    for symbol in string:
        if (open_phrase := open_phrase + bytes([symbol])) not in phrases:
            phrases.add(open_phrase)
            open_phrase = b""
    return len(phrases) + bool(open_phrase)


def runs(string):
    return 70_000 + int(np.count_nonzero(np.diff(list(string))))


PLAIN = {
    "lzw": lambda string: plain_length(string, 5),
    "lz78": plain_lz78,
    "zlib": lambda string: len(zlib.compress(string)),
    "bz2": lambda string: len(bz2.compress(string)),
    runs: runs,
}


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    return pair_from_memory(
        make_model(), stripes(60, 0), stripes(60, 1), {"Static": static(20)}, mean=0, std=1
    )


def test_lz78_known_answers():
    length = compressors.measure("lz78", 2)
    assert length(bytes(10)) == 4  # 0, 00, 000, 0000
    assert length(bytes(map(int, "1011010100010"))) == 7  # 1, 0, 11, 01, 010, 00, 10
    assert length(bytes(11)) == 5


@pytest.mark.parametrize("compressor", PLAIN)
def test_a_layer_has_the_lengths_of_its_strings(compressor):
    random, plain = np.random.default_rng(0), PLAIN[compressor]
    thresholds = np.sort(random.standard_normal((3, 4)))
    coder = LayerCoder(thresholds, random.integers(0, 5, (3, 63)), 7, 9, compressor=compressor)
    maps, ys = random.standard_normal((4, 3, 7, 9)), [bytes(each.tolist()) for each in coder.reference]
    strings = [zip(map(bytes, image), ys, strict=True) for image in coder.symbols(maps).tolist()]
    expected = [[(plain(x), plain(x + y), plain(y + x)) for x, y in image] for image in strings]
    np.testing.assert_array_equal(coder.lengths(maps), np.moveaxis(expected, 2, 0))
    assert coder.c_y.tolist() == list(map(plain, ys))


def test_no_two_compressors_share_a_table(pair):
    def marked(offset):
        return lambda string: runs(string) + offset * (2 in string)  # the trial strings hold no 2

    choices = [*compressors.COMPRESSORS, marked(1), marked(2)]
    tables = [pair.variant(compressor=each).features("test") for each in choices]
    assert len({table.c_x.tobytes() for table in tables}) == len(choices)
    assert tables[-1].c_x.min() >= 70_000
    assert all(pair.variant(compressor=each).is_ready("test") for each in choices)
    np.testing.assert_array_equal(pair.features("test").c_x, tables[0].c_x)
    for offset in (5, 6):  # a function that has been freed leaves its id to the next
        assert (
            pair.variant(compressor=marked(offset)).features("test").c_x.max()
            == tables[-1].c_x.max() + offset - 2
        )


@pytest.mark.parametrize("name", ["lz78", "zlib"])
def test_a_saved_detector_keeps_its_compressor(pair, name, tmp_path):
    model, images = pair.definition.model, static(10)
    fitted = malcom.Malcom(model, compressor=name).fit(*stripes(60, 0)).calibrate(stripes(30, 1)[0])
    for detector in (fitted, pair.variant(compressor=name).detector("malcom")):
        detector.save(tmp_path / "saved")
        loaded = malcom.load(tmp_path / "saved", model)
        assert detector.compressor == loaded.compressor == name
        np.testing.assert_allclose(loaded.score(images), detector.score(images), rtol=1e-6)
    assert not np.allclose(fitted.score(images), malcom.Malcom(model).fit(*stripes(60, 0)).score(images))


def test_a_file_is_refused_where_zlib_gives_other_lengths(pair, tmp_path, monkeypatch):
    pair.variant(compressor="zlib").detector("malcom").save(tmp_path / "saved")
    monkeypatch.setattr(zlib, "compress", bz2.compress)
    with pytest.raises(malcom.MalcomError, match="another build of zlib"):
        malcom.load(tmp_path / "saved", pair.definition.model)


def test_a_saved_detector_asks_for_its_function_where_it_needs_it(pair, tmp_path):
    own, model = pair.variant(compressor=runs), pair.definition.model
    own.detector("malcom").save(tmp_path / "saved")
    for given, message in ((None, "compressor=function"), (len, r"than len\(\)"), ("lzw", "takes only")):
        with pytest.raises(malcom.MalcomError, match=message):
            malcom.load(tmp_path / "saved", model, compressor=given)
    loaded = malcom.load(tmp_path / "saved", model, compressor=runs)
    np.testing.assert_allclose(loaded.score(static(20)), own.scores("malcom", "Static"), rtol=1e-4)
    own.detector("knn").save(tmp_path / "saved")
    loaded = malcom.load(tmp_path / "saved", pair.definition.model)
    np.testing.assert_allclose(loaded.score(static(20)), own.scores("knn", "Static"), rtol=1e-4)


@pytest.mark.parametrize(
    ("compressor", "message"),
    [
        ("gzip", "must be one of lzw, lz78, zlib, bz2"),
        (["zlib"], "must be one of"),
        (zlib.compress, r"compress\(\) must return a whole number"),
        (lambda string: 0, "not 0"),
        (lambda string: 2.5, "not 2.5"),
        (lambda string: string.encode(), "fails on 64 bytes: AttributeError"),
        (lambda string, counts=iter(range(1, 99)): next(counts), "two lengths for the same bytes"),  # noqa: B008
    ],
)
def test_a_bad_compressor_is_refused_at_once(pair, compressor, message):
    with pytest.raises(malcom.MalcomError, match=message):
        pair.variant(compressor=compressor)
    with pytest.raises(malcom.MalcomError, match=message):
        malcom.Malcom(pair.definition.model, compressor=compressor).fit(*stripes(30, 0))


def test_views_of_lzw_phrases_refuse_another_compressor(pair, tmp_path):
    with pytest.raises(malcom.MalcomError, match="draws the phrases of LZW"):
        malcom.explore(pair.definition.model, stripes(60, 0), stripes(60, 1), compressor="zlib")
    other = pair.variant(compressor="lz78")
    for view in (
        lambda: malcom.export(other, tmp_path / "page.html"),
        lambda: malcom.show(other, ("test", 0)),
        lambda: engine.embedded(other),
    ):
        with pytest.raises(malcom.MalcomError, match="this pair's compressor is lz78"):
            view()


def test_the_ablation_tries_each_compressor(pair):
    own = pair.variant(compressor=runs)
    outcomes = ablation.run_studies(own, ["compressor"], "Static")["compressor"]
    assert [each.variation.value for each in outcomes] == ["lzw", "lz78", "zlib", "bz2", "runs()"]
    for each, compressor in zip(outcomes, PLAIN, strict=True):
        scores = pair.variant(compressor=compressor).scores("malcom", "Static")
        np.testing.assert_allclose(each.with_gap.contender.out_scores, scores)
