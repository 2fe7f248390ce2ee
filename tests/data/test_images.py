import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from malcom.data import images
from malcom.data.images import image_size, read_image
from malcom.support.errors import MalcomError

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def blocks():
    """16×32, in flat blocks that JPEG keeps."""
    return np.kron(np.arange(8).reshape(2, 4) * 32, np.ones((8, 8))).astype(np.uint8)


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation_is_undone_once(encode, format, orientation):
    content = encode(STORED[orientation](blocks()), format, exif=exif(orientation), lossless=True)
    for shown in (read_image(content), images.as_displayed(read_image(content))):
        np.testing.assert_allclose(np.asarray(shown.convert("L")), blocks(), atol=2)
    assert image_size(content) == (16, 32)


@pytest.mark.parametrize(
    ("format", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_16_bit_grey_is_scaled_not_clipped(encode, format, dtype):
    shown = read_image(encode(np.array([[0, 257, 32896, 65535]], dtype), format))
    assert shown.mode == "L"
    assert np.asarray(shown).tolist() == [[0, 1, 128, 255]]


def test_float_tiff_is_scaled_and_nan_is_refused(encode):
    assert np.asarray(read_image(encode(np.float32([[0, 0.2, 1]]), "TIFF"))).tolist() == [[0, 51, 255]]
    with pytest.raises(MalcomError, match=r"scan\.tif.*nan"):
        read_image(encode(np.float32([[0, np.nan]]), "TIFF"), "scan.tif")


def test_transparency_lies_on_white(encode):
    rgba = np.uint8([[[255, 0, 0, 255], [0, 0, 0, 0], [0, 0, 0, 128]]])
    assert np.asarray(read_image(encode(rgba))).tolist() == [[[255, 0, 0], [255] * 3, [127] * 3]]
    assert np.asarray(read_image(encode(rgba[..., 2:]))).tolist() == [[0, 255, 127]]


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_palette_with_a_transparent_entry(encode, format):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([10, 20, 30, 0, 200, 0])
    assert np.asarray(read_image(encode(image, format))).tolist() == [[[10, 20, 30], [0, 200, 0]]]
    assert np.asarray(read_image(encode(image, format, transparency=0))).tolist() == [
        [[255] * 3, [0, 200, 0]]
    ]


@pytest.mark.parametrize("profile", [None, b"not a profile"])
def test_cmyk_is_not_inverted(encode, profile):
    red = encode(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", icc_profile=profile)
    np.testing.assert_allclose(np.asarray(read_image(red))[0, 0], [255, 0, 0], atol=2)


def test_one_bit_and_lossless_webp(encode, pixels):
    assert np.asarray(read_image(encode(np.array([[True, False]])))).tolist() == [[255, 0]]
    np.testing.assert_array_equal(read_image(encode(pixels[0], "WEBP", lossless=True)), pixels[0])


def test_heic_is_upright(encode):
    pytest.importorskip("pillow_heif").register_heif_opener()
    stored = Image.fromarray(np.rot90(blocks())).convert("RGB")
    content = encode(stored, "HEIF", quality=-1, exif=exif(6).tobytes())
    np.testing.assert_allclose(np.asarray(read_image(content).convert("L")), blocks(), atol=3)
    assert image_size(content) == (16, 32)


def test_heic_without_its_library_says_what_to_install(monkeypatch):
    monkeypatch.setattr(images, "_formats", lambda: ("JPEG", "PNG"))
    with pytest.raises(MalcomError, match="pip install pillow-heif"):
        read_image(b"\0\0\0\x18ftypheic" + bytes(40), "IMG_1.HEIC")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_truncated_file_is_named(encode, pixels, format):
    content = encode(pixels[0], format)
    with pytest.raises(MalcomError, match=r"^café 1 is .*damaged"):
        read_image(content[: len(content) * 2 // 3], "café 1")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (png_header(100_000, 100_000), "limit of 300,000,000"),
    ],
)
def test_what_is_no_image_is_refused_with_the_cause(content, cause):
    with pytest.raises(MalcomError, match=cause):
        read_image(content)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photograph_is_within_the_limit():
    assert image_size(png_header(16320, 12240)) == (12240, 16320)


def test_a_large_jpeg_is_decoded_smaller_unless_the_network_needs_more(encode):
    content = encode(Image.new("L", (2400, 2048), 90), "JPEG")
    assert read_image(content).size == (1200, 1024)
    assert read_image(content, side=32).size == (1200, 1024)
    assert read_image(content, side=1500).size == (2400, 2048)
    assert image_size(content) == (2048, 2400)


@pytest.mark.parametrize("zero_is_white", [False, True])
def test_a_16_bit_tiff_says_whether_zero_is_white(encode, zero_is_white):
    content = encode(np.array([[0, 257 * 55]], np.uint16), "TIFF")
    black, white = (struct.pack("<HHIH", ExifTags.Base.PhotometricInterpretation, 3, 1, v) for v in (1, 0))
    assert content.count(black) == 1
    shown = read_image(content.replace(black, white) if zero_is_white else content)
    assert np.ravel(shown).tolist() == ([255, 200] if zero_is_white else [0, 55])
