import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from malcom.data.preprocessing import Preprocessing
from malcom.support.errors import MalcomError

RGB = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("resize", [None, 40])
def test_equals_torchvision_to_the_bit(interpolation, resize):
    ours = Preprocessing(32, **RGB, resize=resize, interpolation=interpolation)
    theirs = transforms.Compose(
        [
            transforms.Resize(resize or 32, transforms.InterpolationMode(interpolation)),
            transforms.CenterCrop(32),
            transforms.ToTensor(),
            transforms.Normalize(**RGB),
        ]
    )
    for height, width in np.random.default_rng(0).integers(8, 130, (20, 2)).tolist():
        image = Image.fromarray(noise(height, width, 3))
        assert torch.equal(ours.normalize(ours.fit_image(image)[None])[0], theirs(image))


@pytest.mark.parametrize("form", [Image.fromarray, np.asarray])
def test_an_image_that_has_the_size_is_resized_and_cropped_like_any_other(form):
    image, ours = noise(32, 32, 3), Preprocessing(32, **RGB, resize=40)
    expected = transforms.CenterCrop(32)(transforms.Resize(40)(Image.fromarray(image)))
    np.testing.assert_array_equal(ours.fit_image(form(image)), expected)
    assert ours.frame(32, 32) == ours.frame(64, 64) == (0.1, 0.1, 0.9, 0.9)
    assert ours.kept_share(32, 32) == pytest.approx(0.64)
    np.testing.assert_array_equal(Preprocessing(32, **RGB).fit_image(form(image)), image)


def test_a_network_that_takes_blue_first_gets_the_channels_reversed():
    pixels = noise(1, 8, 8, 3)
    usual, reversed_ = (Preprocessing(8, **RGB, bgr=bgr).normalize(pixels) for bgr in (False, True))
    assert torch.equal(reversed_, usual.flip(1))


def test_a_non_square_size_is_covered_and_cropped_not_stretched():
    image = noise(20, 20, 3)
    np.testing.assert_array_equal(Preprocessing((10, 20), **RGB).fit_image(image), image[5:15])
    assert Preprocessing((10, 40), **RGB, resize=12).fit_image(image).shape == (10, 40, 3)


def test_shrinking_is_antialiased():
    stripes = np.tile(np.uint8([0, 255, 0]), (96, 32))
    assert set(Preprocessing(32, 0.5, 0.5).fit_image(stripes)[:, 1:-1].flat) == {85}


def test_a_long_strip_gives_its_centre():
    strip = np.zeros((2, 100_000), np.uint8)
    strip[:, 49_990:50_010] = 200
    assert (Preprocessing(224, 0.5, 0.5).fit_image(strip) == 200).all()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3), (32, 32, 4), (50, 41), (50, 41, 3), (50, 41, 4)])
def test_arrays_and_pillow_images_give_the_same_pixels(channels, shape):
    preprocessing = Preprocessing(32, (0.5,) * channels, 0.5)
    image = noise(*shape)
    fitted = preprocessing.fit_image(image)
    assert (fitted.shape, fitted.dtype) == ((32, 32, channels), np.uint8)
    np.testing.assert_array_equal(fitted, preprocessing.fit_image(Image.fromarray(image)))
    unrounded = preprocessing.fit_image(image.astype(np.float32))
    assert unrounded.dtype == np.float32
    np.testing.assert_allclose(unrounded, fitted, atol=1.5)


def test_normalize_is_channels_last_and_leaves_its_input():
    pixels = noise(2, 8, 6, 3).astype(np.float32)
    batch = Preprocessing((8, 6), **RGB).normalize(pixels)
    assert (batch.shape, batch.dtype) == ((2, 3, 8, 6), torch.float32)
    assert batch.is_contiguous(memory_format=torch.channels_last)
    np.testing.assert_array_equal(pixels, noise(2, 8, 6, 3))


def test_settings_survive_json():
    preprocessing = Preprocessing((24, 32), **RGB, resize=40, interpolation="bicubic")
    assert Preprocessing.from_dict(json.loads(json.dumps(preprocessing.to_dict()))) == preprocessing


def test_one_mean_serves_every_channel_of_the_network():
    assert Preprocessing.from_dict({"size": 8, "mean": 0.5, "std": 0.2}, channels=3).std == (0.2,) * 3
    with pytest.raises(MalcomError, match="for 3 channels; the network takes 1"):
        Preprocessing.from_dict({"size": 8, **RGB}, channels=1)
    with pytest.raises(MalcomError, match="lacks mean and std"):
        Preprocessing.from_dict({"size": 8})


@pytest.mark.parametrize(
    "wrong",
    [
        *({"size": size} for size in (0, 32.5, True, "32", (3, 32, 32), 10**6)),
        *({"std": std} for std in (0, -1, float("nan"), (0.1, 0.2), "0.5")),
        {"resize": 16},
        {"interpolation": "smooth"},
        {"interpolation": ["bilinear"]},
    ],
)
def test_wrong_settings_are_named(wrong):
    with pytest.raises(MalcomError, match=f"^{next(iter(wrong))} must be"):
        Preprocessing(**{"size": 32, **RGB} | wrong)
