"""A picture gets the same pixels as a file, as a Pillow image and as an array."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_images
from malcom.features.pictures import as_source
from malcom.support.errors import MalcomError
from tests.data.test_depth import LEVELS, TWELVE_BITS, colour_png, tiff

CAMERA = Preprocessing(8, (0, 0, 0), 1, white=4095)
WIDE = np.random.default_rng(1).integers(0, 256, (8, 12, 4), np.uint8)


def saved(image, format, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file := io.BytesIO(), format, **options
    )
    return file.getvalue()


FILES = {
    "deep.png": lambda: colour_png(TWELVE_BITS),
    "deep.tif": lambda: tiff(TWELVE_BITS),
    "planar.tif": lambda: tiff(TWELVE_BITS, planar=True),
    "float.tif": lambda: tiff(TWELVE_BITS[..., 0].astype("f4")),
    "own-white.pgm": lambda: b"P5 8 8 1023\n" + (TWELVE_BITS[..., 0] // 4).astype(">u2").tobytes(),
    "turned.tif": lambda: saved(WIDE[..., 0], "TIFF", 6),
    "turned-lzw.tif": lambda: saved(WIDE[..., :3], "TIFF", 8, compression="tiff_lzw"),
    "turned.jpg": lambda: saved(WIDE[..., :3], "JPEG", 6),
    "large.jpg": lambda: saved(Image.fromarray(np.tile(LEVELS[..., 0], (256, 260))), "JPEG"),
    "clear.png": lambda: saved(WIDE, "PNG"),
    "clear.webp": lambda: saved(WIDE, "WEBP"),
    "palette.gif": lambda: saved(WIDE[..., :3], "GIF"),
}


def inputs(pictures, preprocessing=CAMERA):
    source = as_source(pictures, preprocessing, (3, 8, 8))
    return torch.cat([load().images for load in source.batches(2)])


def of_file(path, preprocessing=CAMERA):
    images = open_images(path)
    return preprocessing.normalize(images.read(range(len(images)), preprocessing).pixels)


@pytest.mark.parametrize("name", FILES)
def test_a_pillow_image_gets_the_pixels_of_its_file(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name]())
    with Image.open(path) as image, Image.open(io.BytesIO(path.read_bytes())) as received:
        assert torch.equal(inputs([image, received, image]), of_file(path).expand(3, -1, -1, -1))
        image.load()
        assert torch.equal(inputs(image), of_file(path))


@pytest.mark.parametrize("name", ["large.jpg", "clear.png", "clear.webp", "deep.tif"])
def test_an_opened_image_is_not_left_decoded_in_memory(monkeypatch, name):
    image = Image.open(io.BytesIO(FILES[name]()))
    with monkeypatch.context() as patch:
        patch.setattr(image, "load", lambda: pytest.fail("The caller's image would keep its pixels."))
        inputs(image)
    assert image.tobytes() == Image.open(io.BytesIO(FILES[name]())).tobytes()


def test_what_was_drawn_on_an_opened_image_counts(tmp_path):
    (path := tmp_path / "a.tif").write_bytes(tiff(LEVELS))
    with Image.open(path) as image:
        image.paste((255, 255, 255), (0, 0, 8, 8))
        assert (inputs(image) == 1).all()


@pytest.mark.parametrize("white", [None, 4095])
@pytest.mark.parametrize("values", [TWELVE_BITS, TWELVE_BITS[..., 0], TWELVE_BITS * 4, LEVELS, WIDE])
def test_an_array_gets_the_pixels_of_its_file(tmp_path, values, white):
    preprocessing = Preprocessing(8, (0, 0, 0), 1, white=white)
    (path := tmp_path / "a.tif").write_bytes(tiff(values))
    assert torch.equal(inputs(values, preprocessing), of_file(path, preprocessing))


def test_deep_colour_whose_lower_bits_pillow_has_dropped_is_refused():
    converted = Image.open(io.BytesIO(colour_png(TWELVE_BITS))).convert("RGB")
    with pytest.raises(MalcomError, match="Image 1 seems to hold only the upper 8 bits"):
        inputs([Image.fromarray(LEVELS), converted])


def test_a_generator_may_close_or_turn_each_picture_after_giving_it(tmp_path):
    pages = [Image.fromarray(np.roll(LEVELS, shift, 0)) for shift in range(5)]
    pages[0].save(tmp_path / "scan.tif", save_all=True, append_images=pages[1:])

    def closing():
        for page in pages:
            with Image.open(io.BytesIO(saved(page, "PNG"))) as image:
                yield image

    with Image.open(tmp_path / "scan.tif") as scan:
        assert torch.equal(inputs(ImageSequence.Iterator(scan)), inputs(pages))
    assert torch.equal(inputs(closing()), inputs(pages))


def test_threads_may_share_an_opened_image():
    image = Image.open(io.BytesIO(FILES["deep.png"]()))
    with ThreadPoolExecutor(4) as threads:
        assert all(torch.equal(each, inputs(LEVELS)) for each in threads.map(inputs, [image] * 40))


def test_a_path_or_a_closed_image_is_refused_with_what_to_do(tmp_path):
    Image.fromarray(LEVELS).save(path := tmp_path / "a.png")
    for given in str(path), [path], iter([path]):
        with pytest.raises(MalcomError, match=r"Pillow images.*score_files"):
            inputs(given)
    with Image.open(path) as image:
        pass
    with pytest.raises(MalcomError, match=r"a\.png.*inside its with block"):
        inputs(image)
