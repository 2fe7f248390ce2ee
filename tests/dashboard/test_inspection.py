"""What Inspect shows is what was scored."""

import numpy as np
import pytest

import malcom
from malcom_dashboard.shared import inspection
from malcom.compression.lzw import plain_length

OOD = "Gaussian noise"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield malcom.open_pair("mnist", fit_size=600, limit=100)


def inspected(pair, name, index):
    return inspection.inspect_image(pair, pair.pixels(name, [index])[0])


def test_the_strings_on_screen_compress_to_the_lengths_in_the_table(pair):
    table, agree = pair.features("test"), []
    for index in range(10):
        image = inspected(pair, "test", index)
        for layer in pair.layers:
            story = inspection.channel_story(pair, image, layer.name, index)
            x, y = story.image.symbols, story.reference.symbols
            assert (len(story.image.phrases), len(story.reference.phrases)) == (story.c_x, story.c_y)
            assert (plain_length(np.r_[x, y]), plain_length(np.r_[y, x])) == (story.c_xy, story.c_yx)
            assert np.array_equal(x, (story.image.signal[:, None] > story.thresholds).sum(axis=1))
            agree.append(story.tncd == table.tncd[index, table.columns(layer.name).start + index])
    assert np.mean(agree) > 0.95  # float noise between batch sizes may flip a symbol


def test_a_preview_equals_the_variant_with_that_reference(pair):
    variant, layer = pair.variant(reference=5), pair.layers[0].name
    image, reference = inspected(pair, "test", 0), inspected(pair, "train", 5)
    for channel in range(pair.layers[0].channels):
        preview = inspection.channel_story(pair, image, layer, channel, reference)
        adopted = inspection.channel_story(variant, inspected(variant, "test", 0), layer, channel)
        assert (preview.c_y, preview.c_xy, preview.c_yx) == (adopted.c_y, adopted.c_xy, adopted.c_yx)


def test_a_channel_that_is_not_there_is_refused(pair):
    with pytest.raises(malcom.MalcomError, match="not -1"):
        inspection.channel_story(pair, inspected(pair, "test", 0), pair.layers[0].name, -1)


def test_the_usual_range_holds_most_normal_images_and_few_of_noise(pair):
    layer = pair.layers[0].name
    usual = inspection.usual_range(pair, layer)
    normal, noise = (
        pair.features(name).tncd[:, pair.features(name).columns(layer)] for name in ("test", OOD)
    )
    assert 0.01 < usual.excludes(normal).mean() <= 0.06 and usual.excludes(noise).mean() > 0.5
    assert np.array_equal(usual.oddness(noise) > 1, usual.excludes(noise))


def test_clearest_rows_are_all_rows_with_the_flagged_first(pair):
    rows = inspection.clearest_rows(pair, "test")
    flagged = pair.p_values("malcom", "test")[rows] <= 0.05
    assert sorted(rows) == list(range(100))
    assert flagged.any() and flagged[: flagged.sum()].all()
