"""Mistakes, reasons, layer health and what-if series, on a network whose faults are known."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import faults
from malcom.analysis.inspection import channel_story, inspect_image
from malcom.compression.kernel import lzw_length
from malcom.data.corruptions import CORRUPTIONS
from malcom.detectors import DETECTORS
from malcom.pairs import open_pair
from malcom_dashboard.pages.compare import mistakes
from malcom_dashboard.pages.compare.diagnose_figures import alarm_scene
from malcom_dashboard.pages.debug import health
from malcom_dashboard.pages.inspect import changes as what_if
from malcom_dashboard.pages.inspect import reasons
from malcom_dashboard.shared import cells
from tests.analysis import planted

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
OOD = "Sparks"
SHAPE = (planted.SIDE, planted.SIDE)


@pytest.fixture(scope="module")
def make_pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield lambda **options: open_pair(planted.write_pair(tmp_path_factory.mktemp("pair"), **options))


@pytest.fixture(scope="module")
def pair(make_pair):
    return make_pair()


@pytest.fixture(scope="module")
def scant_pair(make_pair):
    """Fewer fitting images than features."""
    return make_pair(fitting=24)


@pytest.fixture(scope="module")
def noise_pair(make_pair):
    return make_pair(draw=planted.noise)


# Mistakes


@pytest.mark.parametrize("name", DETECTORS)
def test_the_threshold_comes_from_the_calibration_images_alone(pair, name):
    held_out = np.sort(pair.scores(name, "calibration"))
    assert len(held_out) == 200
    assert mistakes.operating_point(pair, name, OOD, 0.05).threshold == pytest.approx(held_out[-10])
    for rate in mistakes.possible_rates(pair):
        point = mistakes.operating_point(pair, name, OOD, rate)
        assert (point.is_false_alarm == (pair.p_values(name, "test") <= rate)).all()
        assert (point.is_miss == (pair.p_values(name, OOD) > rate)).all()


def test_no_rate_is_offered_that_could_flag_nothing(pair):
    assert mistakes.possible_rates(pair)[0] == 0.005


def test_the_worst_mistakes_come_first_and_a_tie_with_the_threshold_passes():
    point = mistakes.OperatingPoint(0.05, 5, np.array([6, 1, 9, 5, 7]), np.array([5, 8, 2, 3]))
    assert point.worst_false_alarms(2).tolist() == [2, 4]
    assert point.worst_misses(9).tolist() == [2, 3, 0]


def test_rates_by_class_leave_out_unlabelled_images():
    rates = mistakes.rates_by_class(np.array([0, 0, 0, 4, 4, -1]), np.array([1, 0, 0, 1, 1, 1], bool))
    assert rates == [mistakes.ClassRate(4, 2, 2), mistakes.ClassRate(0, 1, 3)]


def test_a_quadrant_of_the_scatter_holds_the_images_with_those_verdicts(pair):
    both = mistakes.disagreement(pair, "malcom", "baseline", OOD, 0.1)
    first, second = (
        np.concatenate([pair.p_values(name, "test"), pair.p_values(name, OOD)]) <= 0.1
        for name in ("malcom", "baseline")
    )
    only_first = both.with_verdicts(True, False)
    assert len(only_first) > 20 and set(only_first) == set(np.flatnonzero(first & ~second))
    x, y = both.limits
    assert set(both.within((x + 1e-9, 100), (0, y))) == set(only_first)
    assert (np.diff(both.ranks[0, only_first] - both.ranks[1, only_first]) <= 0).all()


@pytest.mark.parametrize("scores", [np.zeros(50), np.linspace(-9, -3, 50), np.geomspace(1, 1e12, 50)])
def test_the_histograms_hold_every_image_whatever_the_scale(scores):
    scene = alarm_scene("malcom", [mistakes.OperatingPoint(0.05, scores[40], scores, scores[25:])], 50)
    assert [sum(scene["histograms"][side]) for side in ("normal", "ood")] == pytest.approx([1, 1])
    assert scene["histograms"]["ticks"] and 0 <= scene["steps"][0]["place"] <= 1
    assert {scene["roc"]["x"][0], scene["roc"]["x"][-1]} == {0, 1}


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.0123, "0.012"), (-7.756, "−7.76"), (99.97, "100"), (12345.6, "12,346"), (3.2e-7, "3.2e−7")],
)
def test_numbers_take_little_room(value, text):
    assert cells.number(value) == text


# Reasons


def check_sums(found):
    score = pytest.approx(found.score.value, rel=1e-6, abs=1e-9)
    assert found.explanation.contributions["value"].sum() == score
    for split in (found.parts, found.blocks):
        assert not split or sum(measure.value for measure in split.values()) == score
    assert all(suspect.contribution.value >= 0 for suspect in found.suspects)
    assert found.parts or found.blocks or found.logits or found.distances
    for part in found.inside.values():
        check_sums(part)


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("which", ["pair", "scant_pair"])
def test_contributions_add_up_to_the_score(request, which, name):
    pair, random = request.getfixturevalue(which), np.random.default_rng(0)
    detector = pair.detector(name)
    wild = [random.integers(0, top, SHAPE, np.uint8) for top in random.integers(1, 257, 6)]
    for pixels in [*planted.blobs(4, seed=9), *wild, np.full(SHAPE, 255, np.uint8)]:
        image = pair.preprocessing.normalize(pixels[None, ..., None])
        found = reasons.give_reasons(pair, name, inspect_image(pair, pixels[..., None]).row)
        check_sums(found)
        assert found.score.value == pytest.approx(detector.score(image)[0], rel=1e-6, abs=1e-9)
        assert found.explanation.contributions.equals(detector.explain(image[0]).contributions)


@pytest.mark.parametrize("name", ["baseline", "knn", "relative-mahalanobis", "malcom-fused"])
@pytest.mark.slow
def test_the_usual_range_holds_nine_in_ten_normal_images(pair, name):
    def measures(found):
        splits = (found.parts, found.blocks, found.logits, found.distances)
        inner = [measure for part in found.inside.values() for measure in measures(part)]
        return [found.score, *(measure for split in splits for measure in split.values()), *inner]

    table = pair.features("calibration")
    rows = np.array([measures(reasons.give_reasons(pair, name, table.take([i]))) for i in range(len(table))])
    expected = np.percentile(rows[..., 0], [5, 50, 95], axis=0).T
    np.testing.assert_allclose(rows[0, :, 1:], expected, rtol=1e-3, atol=0.01)


@pytest.mark.parametrize("channel", range(6))
def test_a_shuffled_channel_keeps_its_mean_and_comes_first_under_tncd(pair, channel):
    def shuffle(module, inputs, maps):
        maps[0, channel] = faults.shuffled(maps[0, channel])

    firsts = []
    for pixels in pair.pixels("test", range(20)):
        before = inspect_image(pair, pixels).row
        with pair.network.model.second.register_forward_hook(shuffle):
            after = inspect_image(pair, pixels).row
        assert after.gap == pytest.approx(before.gap, abs=1e-6)
        top = reasons.give_reasons(pair, "malcom", after).suspects[0]
        firsts.append((top.layer, top.channel, top.kind))
    assert firsts.count(("second", channel, "tncd")) >= 18


def test_the_fault_benchmark_tells_a_fault_from_none(pair):
    sound, broken = (
        faults.run_trials(pair, pair.detector("malcom"), "second", faults.FAULTS[name], 20)
        for name in ("none", "shuffled")
    )
    assert sound.first <= 0.25 and broken.first >= 0.75


def test_a_woken_channel_is_named(pair):
    woken = [reasons.give_reasons(pair, "malcom-fused", pair.features(OOD).take([i])) for i in (0, 1)]
    assert [list(each.explanation.woken_channels) for each in woken] == [[("first", planted.WAKING)], []]


def test_a_fitting_image_is_its_own_nearest(pair):
    rows, distances = reasons.nearest_fitting_images(pair, pair.features("train").take([17]), 6)
    assert rows[0] == 17 and distances[0] < 1e-6 < distances[1] and len(rows) == 6


# Layer health


def test_each_planted_fault_is_found_and_no_other(pair):
    frame = health.channel_health(pair, OOD)
    assert (
        frame["finding"].tolist()
        == ["dead", "constant", "", "duplicate", "wakes", "faint", "", ""] + [""] * 6
    )
    assert frame["original"][planted.COPY] == planted.ORIGINAL
    assert frame["woken_ood"].tolist() == [20 if i == planted.WAKING else 0 for i in range(14)]


def test_a_channel_that_normal_images_wake_too_is_not_said_to_wake_on_ood_only(tmp_path, make_pair):
    path = planted.write_pair(tmp_path)
    images = planted.blobs(100, seed=2)
    images[:3, 0, 0] = 255
    np.savez(tmp_path / "test.npz", images=images)
    row = health.channel_health(open_pair(path), OOD).loc[planted.WAKING]
    assert (row["finding"], row["woken_normal"], row["woken_ood"]) == ("dead", 3, 20)


def test_uniform_values_share_the_symbols_evenly_and_lose_a_sixteenth(noise_pair):
    found = health.survey(noise_pair)
    assert found.symbol_shares[planted.IDENTITY] == pytest.approx([0.25] * 4, abs=0.03)
    assert found.quantization_error[planted.IDENTITY] == pytest.approx(1 / 16, abs=0.005)
    for channel in (planted.DEAD, planted.CONSTANT):
        assert found.symbol_shares[channel].max() == 1 and found.quantization_error[channel] == 0


@pytest.mark.parametrize("kind", health.KINDS)
def test_channel_aurocs_are_those_of_scikit_learn(pair, kind):
    fitting, inside, outside = (pair.features(name).values(kind) for name in ("train", "test", OOD))
    distances = np.abs(np.vstack([inside, outside]) - fitting.mean(axis=0))
    is_ood = np.arange(len(distances)) >= len(inside)
    expected = [roc_auc_score(is_ood, column) for column in distances.T]
    assert health.channel_health(pair, OOD)[f"auroc_{kind}"].tolist() == pytest.approx(expected)


def test_the_last_layers_gap_alone_is_the_mahalanobis_detector(pair):
    assert health.layer_aurocs(pair, OOD)["second", "gap"] == pytest.approx(
        pair.metrics("mahalanobis", OOD).auroc
    )


# What if


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_each_strength_gives_what_that_image_gives_alone(pair, corruption):
    pixels = pair.pixels("test", [4])[0]
    series = what_if.spoil(pair, pixels, corruption, {"first": planted.IDENTITY})
    track = series.tracks[0]
    assert (series.pixels[0] == pixels).all() and (series.pixels[-1] != pixels).any()
    assert [each.layer for each in series.tracks] == ["first", "second"]
    for step in (0, 5, -1):
        story = channel_story(pair, inspect_image(pair, series.pixels[step]), "first", planted.IDENTITY)
        assert (track.strings[step] == story.image.symbols).all() and track.tncd[step] == story.tncd
        assert len(track.phrase_starts[step]) == track.length[step] == lzw_length(track.strings[step])
    images = pair.preprocessing.normalize(series.pixels)
    for name in DETECTORS:
        assert series.p_values[name] == pytest.approx(pair.detector(name).p_value(images), abs=0.011)


def test_noise_turns_a_typical_image_into_an_outlier(pair):
    for pixels in pair.pixels("test", what_if.typical_rows(pair, 3)):
        p_values = what_if.spoil(pair, pixels, "noise").p_values["malcom"]
        assert p_values[0] > 0.5 and p_values[-1] < 0.01
