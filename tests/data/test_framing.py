import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from malcom.data.cautions import about_crop
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ArraySet
from malcom.data.sources import open_files
from malcom.pairs.pair_file import parse_pair_file
from malcom.support.errors import MalcomError

WIDE = np.random.default_rng(0).integers(0, 256, (16, 48, 3), np.uint8)
PAIR = '[model]\narchitecture = "a"\n{}\n[data]\ntrain = "b"\n{}\n'


def colour(**settings):
    return Preprocessing(**{"size": 16, "mean": (0.2, 0.4, 0.6), "std": 1} | settings)


@pytest.mark.parametrize(("size", "resize", "full"), [(16, None, (16, 16)), ((8, 12), 10, (10, 15))])
def test_stretching_equals_torchvision(size, resize, full):
    picture = Image.fromarray(WIDE)
    expected = np.asarray(transforms.CenterCrop(size)(transforms.Resize(full)(picture)))
    preprocessing = colour(size=size, resize=resize, framing="stretch")
    assert np.array_equal(preprocessing.fit_image(picture), expected)
    assert np.array_equal(preprocessing.fit_image(WIDE), expected)


@pytest.mark.parametrize("form", [Image.fromarray, np.asarray, np.float32])
@pytest.mark.parametrize("image", [WIDE, WIDE[..., 0]])
def test_padding_keeps_the_whole_image_between_borders_of_the_mean(form, image):
    pixels = colour(size=48, framing="pad").fit_image(form(image))
    assert (pixels[16:32] == np.atleast_3d(image)).all()
    assert (pixels[:16] == (51, 102, 153)).all()
    assert (pixels[32:] == (51, 102, 153)).all()


def test_a_thin_strip_is_padded_to_at_least_one_row():
    pixels = Preprocessing(8, 0, 1, framing="pad").fit_image(np.full((1, 900), 200, np.uint8))
    assert pixels[..., 0].sum(axis=1).tolist() == [0, 0, 0, 1600, 0, 0, 0, 0]


def test_default_settings_are_stored_without_the_optional_keys():
    assert list(colour().to_dict()) == ["size", "resize", "interpolation", "mean", "std"]
    chosen = colour(framing="pad", white=4095)
    assert Preprocessing.from_dict(chosen.to_dict()) == chosen != colour()


def test_a_pair_file_keeps_framing_white_head_and_unseen(tmp_path):
    model = 'framing = "Stretch"\nwhite = 4095\ninterpolation = "BICUBIC"\nhead = false'
    file = parse_pair_file(PAIR.format(model, 'unseen = ["tulips", 3]'), tmp_path)
    assert file.preprocessing == {"framing": "stretch", "white": 4095, "interpolation": "bicubic"}
    assert (file.head, file.unseen) == (False, ("tulips", "3"))
    assert parse_pair_file(file.to_toml(), tmp_path) == file


@pytest.mark.parametrize(
    "line", ['framing = "fit"', "white = 0", "white = nan", 'white = "a"', 'head = "no"']
)
def test_a_wrong_setting_is_named(tmp_path, line):
    with pytest.raises(MalcomError, match=f"{line.split()[0]} must be"):
        parse_pair_file(PAIR.format(line, ""), tmp_path)


@pytest.mark.parametrize(
    ("shape", "settings", "said"),
    [
        ((16, 48), {}, "67% of the picture, at the left and right"),
        ((48, 16), {}, "67% of the picture, at the top and bottom"),
        ((30, 40), {"size": 224}, "25% of the picture, at the left and right"),
        ((30, 40), {"size": 224, "resize": 256}, "43% of the picture, mostly at the left and right"),
        ((30, 30), {"resize": 32, "framing": "stretch"}, "75% of the picture, along all its edges"),
        ((30, 30), {"size": 224, "resize": 256}, ""),
        ((16, 48), {"size": (8, 24)}, ""),
        ((16, 48), {"framing": "pad"}, ""),
    ],
)
def test_a_crop_that_drops_a_quarter_or_more_is_put_in_words(shape, settings, said):
    assert ArraySet(np.zeros((5, *shape), np.uint8)).take([1]).not_seen(0, colour(**settings)) == said


def test_one_sentence_counts_the_cropped_pictures_by_their_upright_size(tmp_path):
    turned = Image.Exif()
    turned[274] = 6
    for name in "ab":
        Image.fromarray(WIDE).save(tmp_path / f"{name}.jpg", exif=turned)
    Image.fromarray(WIDE[:, :16]).save(tmp_path / "square.jpg")
    images = open_files(tmp_path)
    before_reading = [images.not_seen(index, colour()) for index in range(3)]
    images.read(range(3), colour())
    assert [images.not_seen(index, colour()) for index in range(3)] == before_reading
    assert about_crop(before_reading).startswith(
        "Not seen in 2 of 3 pictures, because of the crop: 67% of the picture, at the top and bottom."
    )
    assert about_crop(before_reading[2:]) is None
