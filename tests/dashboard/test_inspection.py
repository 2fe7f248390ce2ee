"""What Inspect shows is what was scored: the chain, the explanation and What if."""

import numpy as np
import pytest
import torch

import malcom
from benchmarks import faults
from malcom.compression.kernel import lzw_length
from malcom.compression.tncd import pair_lengths
from malcom.data.corruptions import CORRUPTIONS
from malcom.pairs import judging
from malcom.scorers.registry import USUAL
from malcom_dashboard.components.cells import number
from malcom_dashboard.pages.inspect.compute import orders, rows_in_order
from malcom_dashboard.pages.inspect.what_if.compute import corrupted_series
from malcom_dashboard.pages.inspect.why import figures
from malcom_dashboard.pages.inspect.why.compute import give_reasons
from malcom_dashboard.shared import inspection
from malcom_dashboard.shared.inspection import channel_story, inspect_image
from tests.analysis import planted
from tests.core.toys import make_model, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
OOD = "Sparks"
SHAPE = (planted.SIDE, planted.SIDE)


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def pair(own_cache, tmp_path_factory):
    """A network whose faults are known."""
    return malcom.open_pair(planted.write_pair(tmp_path_factory.mktemp("pair")))


@pytest.fixture(scope="module")
def scant_pair(own_cache, tmp_path_factory):
    """Fewer fitting images than features."""
    return malcom.open_pair(planted.write_pair(tmp_path_factory.mktemp("pair"), fitting=24))


@pytest.fixture(scope="module")
def digits(own_cache):
    return malcom.open_pair("mnist", fit_size=300, limit=100)


def inspected(pair, name, index):
    return inspect_image(pair, pair.pixels(name, [index])[0])


def test_the_strings_on_screen_compress_to_the_lengths_in_the_table(digits):
    table, agree = digits.features("test"), []
    for index in range(10):
        image = inspected(digits, "test", index)
        for layer in digits.layers:
            story = channel_story(digits, image, layer.name, index)
            x, y = story.image.symbols, story.reference.symbols
            assert (story.c_x, story.c_y, story.c_xy, story.c_yx) == pair_lengths(x, y)
            assert np.array_equal(x, (story.image.signal[:, None] > story.thresholds).sum(axis=1))
            agree.append(story.tncd == table.tncd[index, table.columns(layer.name).start + index])
    assert np.mean(agree) > 0.95  # float noise between batch sizes may flip a symbol


def test_a_preview_equals_the_variant_with_that_reference(digits):
    variant, layer = digits.variant(reference=5), digits.layers[0].name
    image, reference = inspected(digits, "test", 0), inspected(digits, "train", 5)
    for channel in range(digits.layers[0].channels):
        preview = channel_story(digits, image, layer, channel, reference)
        adopted = channel_story(variant, inspected(variant, "test", 0), layer, channel)
        assert (preview.c_y, preview.c_xy, preview.c_yx) == (adopted.c_y, adopted.c_xy, adopted.c_yx)


def test_a_channel_that_is_not_there_is_refused(digits):
    with pytest.raises(malcom.MalcomError, match="not -1"):
        channel_story(digits, inspected(digits, "test", 0), digits.layers[0].name, -1)


def test_the_usual_range_holds_most_normal_images_and_few_of_noise(digits):
    layer = digits.layers[0].name
    usual = inspection.usual_range(digits, layer)
    normal, noise = (
        digits.features(name).tncd[:, digits.features(name).columns(layer)]
        for name in ("test", "Gaussian noise")
    )
    assert 0.01 < usual.excludes(normal).mean() <= 0.06 and usual.excludes(noise).mean() > 0.5
    assert np.array_equal(usual.oddness(noise) > 1, usual.excludes(noise))


def test_clearest_rows_are_all_rows_with_the_flagged_first(digits):
    rows = inspection.clearest_rows(digits, "test")
    flagged = judging.p_values(digits, "malcom", "test")[rows] <= 0.05
    assert sorted(rows) == list(range(100))
    assert flagged.any() and flagged[: flagged.sum()].all()


def test_an_image_gives_the_same_chain_with_its_row_as_without(digits):
    layer = digits.layers[1].name
    known, fresh = inspection.inspect_row(digits, "test", 3), inspected(digits, "test", 3)
    np.testing.assert_allclose(known.maps[layer], fresh.maps[layer], atol=1e-5)
    assert channel_story(digits, known, layer, 2).tncd == fresh.tncd(layer)[2]


def test_every_order_offers_each_image_once(pair):
    for name in ("test", OOD):
        for order in orders(pair, name)[0]:
            assert sorted(rows_in_order(pair, name, order, "malcom")) == list(range(len(pair.features(name))))


# Why this score


def check_sums(found):
    score = pytest.approx(found.score.value, rel=1e-6, abs=1e-9)
    assert found.explanation.contributions["value"].sum() == score
    for split in (found.parts, found.blocks):
        assert not split or sum(measure.value for measure in split.values()) == score
    assert all(suspect.contribution.value >= 0 for suspect in found.suspects)
    assert found.parts or found.blocks or found.logits or found.distances
    for part in found.inside.values():
        check_sums(part)


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("which", ["pair", "scant_pair"])
def test_contributions_add_up_to_the_score(request, which, name):
    pair, random = request.getfixturevalue(which), np.random.default_rng(0)
    detector = pair.detector(name)
    wild = [random.integers(0, top, SHAPE, np.uint8) for top in random.integers(1, 257, 3)]
    for pixels in [*planted.blobs(2, seed=9), *wild, np.full(SHAPE, 255, np.uint8)]:
        image = pair.preprocessing.normalize(pixels[None, ..., None])
        found = give_reasons(pair, name, inspect_image(pair, pixels[..., None]).row)
        check_sums(found)
        assert found.score.value == pytest.approx(detector.score(image)[0], rel=1e-6, abs=1e-9)
        assert found.explanation.contributions.equals(detector.explain(image[0]).contributions)


@pytest.mark.parametrize("name", ["baseline", "relative-mahalanobis", "malcom-fused"])
@pytest.mark.slow
def test_the_usual_range_holds_nine_in_ten_normal_images(pair, name):
    def measures(found):
        splits = (found.parts, found.blocks, found.logits, found.distances)
        inner = [measure for part in found.inside.values() for measure in measures(part)]
        return [found.score, *(measure for split in splits for measure in split.values()), *inner]

    table = pair.features("calibration")
    rows = np.array([measures(give_reasons(pair, name, table.take([i]))) for i in range(len(table))])
    expected = np.percentile(rows[..., 0], [5, 50, 95], axis=0).T
    np.testing.assert_allclose(rows[0, :, 1:], expected, rtol=1e-3, atol=0.01)


@pytest.mark.parametrize("channel", (0, 3, 5))
def test_a_shuffled_channel_keeps_its_mean_and_comes_first_under_tncd(pair, channel):
    def shuffle(module, inputs, maps):
        maps[0, channel] = faults.shuffled(maps[0, channel])

    firsts = []
    for pixels in pair.pixels("test", range(20)):
        before = inspect_image(pair, pixels).row
        with pair.network.model.second.register_forward_hook(shuffle):
            after = inspect_image(pair, pixels).row
        assert after.gap == pytest.approx(before.gap, abs=1e-6)
        top = give_reasons(pair, "malcom", after).suspects[0]
        firsts.append((top.layer, top.channel, top.kind))
    assert firsts.count(("second", channel, "tncd")) >= 18


def test_the_fault_benchmark_tells_a_fault_from_none(pair):
    sound, broken = (
        faults.run_trials(pair, pair.detector("malcom"), "second", faults.FAULTS[name], 20)
        for name in ("none", "shuffled")
    )
    assert sound.first <= 0.25 and broken.first >= 0.75


def test_a_channel_that_was_constant_in_fitting_is_named(pair):
    woken = [give_reasons(pair, "malcom-fused", pair.features(OOD).take([i])) for i in (0, 1)]
    assert [list(each.explanation.woken_channels) for each in woken] == [[("first", planted.WAKING)], []]


def test_the_summary_says_in_plain_words_which_part_stands_out(pair):
    def led_by(part, name):
        shares = judging.calibrated(pair, "malcom-fused").scorer.shares(table := pair.features(name))
        return give_reasons(
            pair, "malcom-fused", table.take([(2 * shares[part] - sum(shares.values())).argmax()])
        )

    assert "the strength of the network's last features" in figures.summary(led_by("mahalanobis", OOD))
    found = led_by("malcom-scaled", "test")
    most = max(found.parts, key=lambda name: found.parts[name].value - found.parts[name].high)
    assert set(figures.PARTS) == set(found.parts)
    sentence, scaled = figures.summary(found), found.inside["malcom-scaled"]
    assert most == "malcom-scaled" and f"That makes {number(found.parts[most].value)} of" in sentence
    totals = scaled.explanation.contributions.groupby("kind")["value"].sum()
    assert (sentence.index("strength") < sentence.index("texture")) == (totals["gap"] > totals["tncd"])
    sums = f"add up to {number(scaled.score.value)}. That raw score, once scaled, adds "
    assert sums + number(found.parts[most].value) in figures.split(scaled, most, None)[2]
    calm = pair.features("test").take([pair.scores("malcom-fused", "test").argmin()])
    assert figures.summary(give_reasons(pair, "malcom-fused", calm)).startswith("No part")


def test_a_score_in_one_piece_is_set_against_a_typical_one(pair):
    found = give_reasons(pair, "knn", pair.features(OOD).take([0]))
    assert f"image {number(found.score.value)}, and a typical normal one" in figures.summary(found)


def test_a_score_on_the_embedding_is_explained_too():
    model = make_model()
    model.head = torch.nn.Linear(model.head.in_features, 7)
    pair = malcom.pair_from_memory(model, stripes(60, 0), stripes(30, 1), head=False, mean=0, std=1)
    found = give_reasons(pair, "mahalanobis", pair.features("test").take([0]))
    assert list(found.blocks) == [("embedding", "embedding")]
    assert figures.split(found, "mahalanobis", None)[0] == "by layer"


# What if


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_each_strength_gives_what_that_image_gives_alone(pair, corruption):
    pixels = pair.pixels("test", [4])[0]
    series = corrupted_series(pair, pixels, corruption, {"first": planted.IDENTITY}, "malcom")
    track = series.tracks[0]
    assert (series.pixels[0] == pixels).all() and (series.pixels[-1] != pixels).any()
    assert [each.layer for each in series.tracks] == ["first", "second"]
    for step in (0, 5, -1):
        story = channel_story(pair, inspect_image(pair, series.pixels[step]), "first", planted.IDENTITY)
        assert (track.strings[step] == story.image.symbols).all() and track.tncd[step] == story.tncd
        assert len(track.phrase_starts[step]) == track.length[step] == lzw_length(track.strings[step])
    images = pair.preprocessing.normalize(series.pixels)
    for name in USUAL:
        assert series.p_values[name] == pytest.approx(pair.detector(name).p_value(images), abs=0.011)


def test_noise_turns_a_typical_image_into_an_outlier(pair):
    for pixels in pair.pixels("test", rows_in_order(pair, "test", "typical", pair.default_detector)[:3]):
        p_values = corrupted_series(pair, pixels, "noise", {}, "malcom").p_values["malcom"]
        assert p_values[0] > 0.5 and p_values[-1] < 0.01
