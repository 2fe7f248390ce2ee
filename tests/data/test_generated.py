import numpy as np
import pytest

from malcom.data.corruptions import CORRUPTIONS, corrupt
from malcom.data.generated import GENERATED, GRADED, SEVERITIES, generate
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ArraySet
from malcom.data.sources import open_images
from malcom.support.errors import MalcomError


def tiles(image):
    return [tile.tobytes() for row in np.split(image, 4) for tile in np.split(row, 4, axis=1)]


@pytest.mark.parametrize("kind", [*GENERATED, *(f"{kind}:2" for kind in CORRUPTIONS)])
def test_an_image_is_the_same_in_any_batch(pixels, colour, read_all, kind):
    images = generate(kind, ArraySet(pixels, np.arange(6)), seed=3)
    together = read_all(images)
    assert (together.shape, together.dtype, images.labels) == (pixels.shape, np.uint8, None)
    np.testing.assert_array_equal(images.read([4, 1], colour).pixels, together[[4, 1]])
    assert all((made != original).any() for made, original in zip(together, pixels, strict=True))
    assert images.read([], colour).pixels.shape == (0, 32, 32, 3)


def test_fingerprints_tell_kinds_seeds_and_bases_apart(pixels):
    sets = [generate(kind, ArraySet(pixels), seed) for kind in (*GENERATED, *GRADED) for seed in (0, 1)]
    sets.append(generate("blur", ArraySet(pixels[::-1]), 0))
    assert len({images.fingerprint() for images in sets}) == len(sets)


def test_upside_down_and_tiles(pixels, read_all):
    np.testing.assert_array_equal(read_all(generate("upside-down", ArraySet(pixels))), pixels[:, ::-1])
    shuffled = read_all(generate("shuffled-tiles", ArraySet(pixels[[0, 0]])))
    assert sorted(tiles(shuffled[0])) == sorted(tiles(pixels[0]))
    assert tiles(shuffled[0]) != tiles(shuffled[1])


def test_noise_has_its_distribution(pixels, read_all):
    uniform = read_all(generate("uniform-noise", ArraySet(pixels)))
    assert (uniform.min(), uniform.max()) == (0, 255)
    assert uniform.std() == pytest.approx(256 / 12**0.5, rel=0.02)
    gaussian = read_all(generate("gaussian-noise", ArraySet(pixels)))
    # A deviation of 1 around 0.5 leaves Φ(−0.5) = 31% beyond each end.
    assert [(gaussian == end).mean() for end in (0, 255)] == pytest.approx([0.309, 0.309], abs=0.015)


@pytest.mark.parametrize("side", [28, 112])
def test_blur_is_one_pixel_in_28(side):
    line = np.zeros((1, side, side), np.uint8)
    line[:, side // 2] = 255
    profile = generate("blur", ArraySet(line)).read([0], Preprocessing(side, 0, 1)).pixels[0, :, 0, 0]
    spread = np.average((np.arange(side) - side // 2) ** 2, weights=profile) ** 0.5
    assert spread == pytest.approx(side / 28, rel=0.05)


def test_an_unreadable_base_image_stays_skipped(tmp_path, write_files, pixels, colour):
    base = open_images(write_files(tmp_path, {"1.png": b"", "2.png": pixels[0]}))
    batch = generate("shuffled-tiles", base).read([0, 1], colour)
    assert (batch.indices.tolist(), [index for index, _ in batch.skipped]) == ([1], [0])


@pytest.mark.parametrize("kind", CORRUPTIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(28, 28, 1), (33, 50, 3)])
def test_every_strength_gives_another_image(kind, dtype, shape):
    image = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    steps = [corrupt(image, kind, strength) for strength in CORRUPTIONS[kind].strengths]
    np.testing.assert_array_equal(steps[0], image)
    np.testing.assert_array_equal(steps[5], corrupt(image, kind, CORRUPTIONS[kind].strengths[5]))
    assert len({step.tobytes() for step in steps}) == 11
    assert all(
        step.shape == shape and step.dtype == dtype and 0 <= step.min() <= step.max() <= 255 for step in steps
    )


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_tiny_images_survive(kind):
    assert corrupt(np.zeros((1, 2, 3), np.uint8), kind, CORRUPTIONS[kind].strengths[-1]).shape == (1, 2, 3)


@pytest.mark.parametrize("kind", sorted(set(CORRUPTIONS) - {"shuffled-tiles", "rotate"}))
@pytest.mark.parametrize("side", [28, 224])
def test_each_severity_takes_an_image_further_away(kind, side):
    waves = np.sin(np.linspace(0, 3, side) ** 2)
    image = (127 + 100 * np.outer(waves, waves[::-1])).astype(np.uint8)[None]
    made = [
        generate(f"{kind}:{each}", ArraySet(image)).read([0], Preprocessing(side, 0, 1))
        for each in SEVERITIES
    ]
    distances = [np.abs(batch.pixels[..., 0] - image.astype(float)).mean() for batch in made]
    assert (np.diff([0, *distances]) > 0).all()


def test_known_corruptions(pixels):
    np.testing.assert_array_equal(corrupt(pixels[0], "rotate", 90), np.rot90(pixels[0]))
    np.testing.assert_array_equal(
        corrupt(pixels[0], "resize-nearest", 2), pixels[0, 1::2, 1::2].repeat(2, 0).repeat(2, 1)
    )
    assert corrupt(np.full((64, 64, 3), 128, np.uint8), "noise", 10).std() == pytest.approx(25.5, rel=0.03)


def test_wrong_kinds_and_strengths_are_refused(pixels):
    with pytest.raises(MalcomError, match="Choose from upside-down"):
        generate("fog", ArraySet(pixels))
    for kind in ("blur:0", "blur:6", "blur:", "jpeg", "spot:3"):
        with pytest.raises(MalcomError, match="a severity from 1 to 5 and one of blur, noise, jpeg"):
            generate(kind, ArraySet(pixels))
    with pytest.raises(MalcomError, match="Choose from blur"):
        corrupt(pixels[0], "fog", 1)
    with pytest.raises(MalcomError, match="from 0 to 99"):
        corrupt(pixels[0], "jpeg", 100)
