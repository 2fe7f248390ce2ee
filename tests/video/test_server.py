import numpy as np
import pytest

from malcom.federated.rules import Rule, Upload
from malcom.support.errors import MalcomError, MalcomWarning
from malcom.video.server import Server
from malcom.video.settings import MIN_SIMILARITY, STRATEGIES, Training
from malcom.video.similarity import MEASURES, fsim, ncc, similarity_matrix, ssim

START = {"w": np.zeros(2, np.float32)}
KNOWN = {
    "fedavg": 13,
    "fedmedian": 3,
    "fedtrimmedavg": 3,
    "fedavgm": 13,
    "fedadam": 0.07424598,
    "fedyogi": 0.00999231,
    "fedprox": 13,
}


def upload(value, clips=1):
    return Upload({"w": np.full(2, value, np.float32)}, clips, 0.5)


def scene(kind, seed):
    y, x = np.mgrid[:64, :64]
    pattern = (x // 8 + y // 8) % 2 if kind == "tiles" else np.hypot(x - 20, y - 40) // 5 % 2
    return (60 + 120 * pattern + np.random.default_rng(seed).normal(0, 3, (64, 64))).astype(np.uint8)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_known_answers(strategy):
    rule = Rule(strategy, START)
    rule.merge([upload(1), upload(2), upload(3), upload(4), upload(20, clips=6)])
    assert rule.weights["w"].tolist() == pytest.approx([KNOWN[strategy]] * 2, rel=1e-6)
    assert rule.weights["w"].dtype == np.float32


def test_momentum_carries_over_rounds_and_over_an_empty_one():
    rule = Rule("fedavgm", START)
    for uploads in ([], [upload(10)], [], [upload(10)]):
        rule.merge(uploads)
    assert rule.weights["w"].tolist() == pytest.approx([19, 19])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (upload(np.nan), "w holds NaN or infinity"),
        (upload(np.inf), "w holds NaN or infinity"),
        (Upload({"w": np.ones(1, np.float32)}, 1, 0), r"w has the shape \(1,\), not \(2,\)"),
        (Upload({"w": np.array(["a", "b"])}, 1, 0), "w holds <U1"),
        (Upload({}, 1, 0), "w is missing"),
        (Upload(upload(1).weights | {"x": np.ones(1)}, 1, 0), "'x' is not one of"),
        (upload(5, clips=-2), "number of clips is -2"),
        ("its disk is full", "its disk is full"),
        (None, "did not answer"),
    ],
)
def test_a_bad_upload_is_left_out_and_named(bad, reason):
    server = Server(Training(), START, dict.fromkeys(["a", "odd", "z"]))
    replies = {"a": upload(1), "z": upload(3)} | ({"odd": bad} if bad else {})
    with pytest.warns(MalcomWarning, match=f"Round 1 went on without the site odd: .*{reason}"):
        assert list(server.merge(replies)) == ["a", "z"]
    assert server.shared["odd"]["w"].tolist() == [2, 2]
    assert list(server.merge(replies | {"odd": upload(5)})) == ["a", "odd", "z"]
    assert server.shared["a"]["w"].tolist() == pytest.approx([3, 3])


def test_a_round_without_any_usable_upload_ends_the_training():
    with pytest.raises(MalcomError, match=r"round 1 \(a: in its upload, w holds NaN"):
        Server(Training(), START, {"a": None}).merge({"a": upload(np.nan)})


@pytest.mark.parametrize("measure", MIN_SIMILARITY)
def test_sites_average_with_those_that_look_alike(measure):
    scenes = {"a": scene("tiles", 0), "b": scene("rings", 1), "c": scene("tiles", 2)}
    server = Server(Training(similarity=measure), START, scenes)
    server.merge({"a": upload(1), "b": upload(10), "c": upload(3)})
    assert {site: weights["w"][0] for site, weights in server.shared.items()} == {"a": 2, "b": 10, "c": 2}
    everyone = Server(Training(similarity=measure, min_similarity=-1), START, scenes)
    assert set(everyone.partners.values()) == {("a", "b", "c")}


def test_similarity_names_a_site_that_sent_no_picture():
    with pytest.raises(MalcomError, match="needs a picture from b"):
        Server(Training(similarity="ssim"), START, {"a": scene("tiles", 0), "b": None})


@pytest.mark.parametrize("measure", MEASURES)
def test_measures_are_symmetric_and_1_for_equal_pictures_even_blank_ones(measure):
    a, b, blank = scene("tiles", 0).astype(float), scene("rings", 1).astype(float), np.zeros((64, 64))
    assert MEASURES[measure](a, b) == pytest.approx(MEASURES[measure](b, a))
    matrix = similarity_matrix({"a": a, "a again": a, "blank": blank, "blank again": blank}, measure)
    assert [matrix[0, 1], matrix[2, 3]] == pytest.approx([1, 1])
    assert 0 <= matrix[0, 2] < MIN_SIMILARITY[measure]


def test_known_similarities():
    tiles = scene("tiles", 0).astype(float)
    assert [ncc(tiles, 0.5 * tiles + 9), ncc(tiles, 255 - tiles)] == pytest.approx([1, -1])
    c1 = (0.01 * 255) ** 2  # flat pictures differ in brightness alone
    expected = (2 * 50 * 100 + c1) / (50**2 + 100**2 + c1)
    assert ssim(np.full((64, 64), 50.0), np.full((64, 64), 100.0)) == pytest.approx(expected)
    noise = np.random.default_rng(0).normal(size=(64, 64))
    assert (
        1 > fsim(tiles, tiles + 3 * noise) > fsim(tiles, tiles + 10 * noise) > fsim(tiles, tiles + 40 * noise)
    )


def test_fsim_agrees_with_another_implementation():
    y, x = np.mgrid[:64, :64]
    tiles = 60.0 + 120 * ((x // 8 + y // 8) % 2) + x
    rings = 60.0 + 120 * (np.hypot(x - 20, y - 40) // 5 % 2) + y
    assert fsim(tiles, rings) == pytest.approx(0.49045, abs=1e-4)  # from piq.fsim
