"""The reason in plain words names what was done to an image, and little else."""

import numpy as np
import pytest

import malcom
from benchmarks.reasons import named, topics
from malcom.analysis.appearance import negatives
from malcom.analysis.appearance.measures import measure
from malcom.analysis.appearance.usual import Usual, survey, usual_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def squares(count, seed, side=24, channels=1):
    """A light square of some size and shade on black."""
    random, images = np.random.default_rng(seed), np.zeros((count, side, side, channels), np.uint8)
    for image in images:
        margin = random.integers(4, 8)
        image[margin:-margin, margin:-margin] = random.integers(200, 256)
    return images


def test_the_measures_of_a_known_picture():
    image = np.full((1, 20, 20, 3), 10, np.uint8)
    image[0, 5:15, 5:15] = (250, 130, 10)
    found = {name: values[0] for name, values in measure(image).items()}
    expected = {"brightness": 40, "highlights": 250, "background": 10, "contrast": 120 * 3**0.5 / 4}
    expected |= {"fill": 0.25, "colour": 60, "red": 60, "green": 0, "edges": 1, "grain": 0, "rim grain": 0}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(28, 28, 1), (33, 90, 3), (2, 3, 3)])
def test_every_cue_changes_its_sign_in_a_negative(shape):
    images = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    assert negatives.cues(255 - images) == pytest.approx(-negatives.cues(images), abs=1e-4)


def test_the_sums_of_fitting_images_are_those_of_a_fit_without_each():
    cues = np.random.default_rng(0).choice([-1.0, 1.0, 1.0], (40, 6))  # so that every scale stays at 1
    alone = [cues[row] @ negatives.fit(np.delete(cues, row, 0))[0] for row in range(len(cues))]
    assert negatives.fit(cues)[1] == pytest.approx(alone)


def test_each_change_is_named_in_its_own_words():
    usual, image = Usual.fit(survey([squares(200, 0, channels=3)])), squares(1, 1, channels=3)
    speck, blank = np.zeros_like(image), np.zeros_like(image)
    speck[0, 11:13, 11:13] = 230
    said = usual.describe(np.concatenate([image, 255 - image, image * (1, 0, 0), speck, blank]))
    assert said[0].sentence == (
        "Nothing stands out in its brightness, background, contrast, colour, sharpness, noise or size "
        "in the frame."
    )
    assert set(said[1].topics) == {"negative", "bright background"}
    assert "Its background is much brighter than that of normal images." in said[1].sentence
    assert "colourful" in said[2].topics and "empty" in said[3].topics
    assert said[4].topics == ("dark",)


def test_nothing_is_claimed_of_what_was_not_measured():
    assert "colour" not in Usual.fit(survey([squares(50, 0)])).describe(squares(1, 1))[0].sentence
    tiny = np.random.default_rng(0).integers(100, 120, (51, 3, 3, 1))
    assert "sharpness" not in Usual.fit(survey([tiny[1:]])).describe(tiny[:1])[0].sentence
    (said,) = Usual.fit(survey([squares(5, 0)])).describe(255 - squares(1, 1))
    assert not said.topics and "too few normal images" in said.sentence


@pytest.fixture(scope="module", params=["fashion", "mnist"])
def pair(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield malcom.open_pair(request.param, fit_size=600, limit=400)


@pytest.mark.slow
def test_flagged_images_have_their_change_named_and_few_unchanged_ones_anything(pair):
    pixels = pair.pixels("test", range(400))
    assert np.mean(list(map(bool, topics(pair, pixels)))) <= 0.1
    for change, is_flagged, is_named in named(pair, pixels[::10]):
        if is_flagged.mean() > 0.3:  # any fewer are largely the false alarms that unchanged images have too
            assert is_named[is_flagged].mean() >= 0.9, change
    assert all(
        each.topics[0] in ("negative", "bright background") for each in usual_of(pair).describe(255 - pixels)
    )


@pytest.mark.slow
def test_a_picture_that_leaps_from_black_to_white_is_not_called_blurred(pair):
    pixels = pair.pixels("test", range(400))
    crisp = pixels[np.abs(np.diff(pixels.astype(int), axis=2)).max(axis=(1, 2, 3)) > 240]
    assert len(crisp) > 50 and not any("blurred" in each for each in topics(pair, crisp))


@pytest.mark.slow
@pytest.mark.parametrize("count", [12, 30, 100])
def test_few_normal_images_do_not_make_the_others_stand_out(pair, count):
    train, test = pair.pixels("train", range(len(pair.images("train")))), pair.pixels("test", range(200))
    samples = np.random.default_rng(0).permutation(train)[: 4 * count].reshape(4, count, *train.shape[1:])
    said = [each.topics for sample in samples for each in Usual.fit(survey([sample])).describe(test)]
    assert np.mean(list(map(bool, said))) <= 0.1
