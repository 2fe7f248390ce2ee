import io
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from malcom.data.images import image_size, read_image
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ArraySet
from malcom.data.sources import open_files, open_images
from malcom.support.errors import MalcomError

LEVELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
TWELVE_BITS = np.rint(LEVELS / 255 * 4095).astype(np.uint16)
PLAIN, CAMERA = Preprocessing(8, (0, 0, 0), 1), Preprocessing(8, (0, 0, 0), 1, white=4095)


def tiff(values, planar=False, **options):
    if values.ndim == 3:
        options = {"photometric": "rgb", "planarconfig": "separate" if planar else "contig"} | options
    tifffile.imwrite(file := io.BytesIO(), np.moveaxis(values, -1, 0) if planar else values, **options)
    return file.getvalue()


def colour_png(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    header = struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


@pytest.mark.parametrize("white", [1, 255])
def test_a_pixel_a_little_past_white_is_clipped(white):
    shown = read_image(tiff(np.float32([[0.2, 1.02, -0.01]]) * white))
    assert np.ravel(shown).tolist() == [51, 255, 0]


def test_floats_of_no_usual_range_need_white():
    content = tiff(np.float32([[1, 5]]))
    with pytest.raises(MalcomError, match=r"from 1 to 5.*Set white"):
        read_image(content)
    assert np.ravel(read_image(content, white=5)).tolist() == [51, 255]


@pytest.mark.parametrize(("dtype", "white", "dim", "level"), [("f4", 255, 1, 1), ("i4", 65535, 255, 1)])
def test_a_dark_file_has_the_white_of_its_set(tmp_path, write_files, dtype, white, dim, level):
    values = {"a.tif": white, "b.tif": dim, "c.tif": white}
    write_files(tmp_path, {name: tiff(np.full((8, 8), value, dtype)) for name, value in values.items()})
    images = open_images(tmp_path)
    assert images.white() == white
    for preprocessing in (replace(PLAIN, white=white), replace(PLAIN, legacy=True)):
        assert images.read([1], preprocessing).pixels.max() == level


def test_without_white_a_file_is_read_alike_alone_and_in_its_folder(tmp_path, write_files):
    write_files(
        tmp_path, {f"{n}.tif": tiff(np.full((8, 8), top, "f4")) for n, top in enumerate([6e4, 200, 6e4])}
    )
    alone = open_images(tmp_path / "1.tif").read([0], PLAIN).pixels
    assert np.array_equal(open_images(tmp_path).read([1], PLAIN).pixels, alone)


@pytest.mark.parametrize(
    ("peaks", "white"),
    [
        ([np.uint16(200), np.uint16(255)], 255),
        ([np.uint16(40), np.uint16(1023)], 1023),
        ([np.uint16(1024)], 4095),
        ([np.uint16(9000)], 16383),
        ([np.uint16(20000)], 65535),
        ([np.uint16(900)] * 19 + [np.uint16(65535)], 1023),
        ([np.float32(1.04), np.float32(0.2)], 1),
        ([np.float32(4000), np.uint16(4000)], 4095),
        ([np.uint8(200)], None),
        ([np.uint16(0)], None),
        ([np.float32(5)], None),
        ([np.float32(1e6)], None),
        ([np.float32(1), np.uint16(65535)], None),
        ([np.int16(3000), np.int16(-1000)], None),
    ],
)
def test_white_is_the_least_scale_that_holds_a_set(tmp_path, write_files, peaks, white):
    write_files(tmp_path, {f"{n}.tif": tiff(np.full((8, 8), peak)) for n, peak in enumerate(peaks)})
    images = open_images(tmp_path)
    assert images.white() == images.take(range(len(images))).white() == white


def test_a_12_bit_tiff_is_scaled_by_its_stated_depth():
    content = tiff(np.frombuffer(bytes.fromhex("333fff00"), "<u2")[None])  # 0x333 and 0xfff, packed
    sixteen, twelve = (struct.pack("<HHIH", 258, 3, 1, bits) for bits in (16, 12))
    assert np.ravel(read_image(content.replace(sixteen, twelve))).tolist() == [51, 255]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("values", [LEVELS, LEVELS * np.uint16(257), LEVELS / np.float32(255), LEVELS / 1.0])
def test_colour_tiffs_of_any_depth_and_layout_give_the_same(values, planar, compression):
    for photometric in ("rgb", "minisblack"):
        content = tiff(values, planar, compression=compression, photometric=photometric)
        assert np.array_equal(read_image(content), LEVELS)


def test_a_float_tiff_is_turned_upright_and_laid_on_white():
    values = np.float32([[[1, 0, 0, 1], [0, 0, 0, 0]]])
    content = tiff(values, extrasamples=["unassalpha"], extratags=[(274, "H", 1, 6)])
    assert np.asarray(read_image(content)).tolist() == [[[255, 0, 0]], [[255, 255, 255]]]
    assert image_size(content) == (2, 1)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_six_bands_are_refused_as_such(planar, dtype):
    with pytest.raises(MalcomError, match=r"tile\.tif.*6 bands"):
        read_image(tiff(np.ones((8, 8, 6), dtype), planar, photometric="minisblack"), "tile.tif")


@pytest.mark.parametrize(
    "content",
    [
        colour_png(TWELVE_BITS),
        tiff(TWELVE_BITS),
        tiff(TWELVE_BITS, byteorder=">"),
        tiff(TWELVE_BITS, compression="zlib"),
        tiff(TWELVE_BITS, planar=True),
        tiff(TWELVE_BITS.astype("f4")),
    ],
    ids=["png", "tiff", "big-endian", "deflate", "planar", "float"],
)
def test_12_bit_colour_in_deeper_files_keeps_its_levels(tmp_path, write_files, content):
    images = open_images(write_files(tmp_path, {"a.tif": content, "b.tif": content}))
    assert images.white() == 4095
    assert images.warnings(CAMERA) == []
    assert np.array_equal(images.read([0], CAMERA).pixels[0], LEVELS)


def test_white_scales_grey_files_and_arrays_but_not_what_has_its_own_scale(tmp_path, write_files):
    grey, deep = LEVELS[..., 0], TWELVE_BITS[..., 0]
    pgm = b"P5 8 8 4095\n" + deep.astype(">u2").tobytes()
    write_files(tmp_path, {"deep.png": deep, "plain.png": grey, "own.pgm": pgm})
    np.save(tmp_path / "deep.npy", deep[None])
    np.save(tmp_path / "floats.npy", grey[None] / 255)
    images = open_files(sorted(tmp_path.iterdir()))
    assert (images.read(range(5), CAMERA).pixels[..., 0] == grey).all()
    assert "white = 4095" in images.warnings(PLAIN)[0]
    assert np.array_equal(CAMERA.fit_image(Image.fromarray(deep))[..., 0], grey)


def test_true_16_bit_data_warns_only_under_a_white_that_clips_it():
    images = ArraySet(LEVELS[None] * np.uint16(257))
    assert images.warnings(PLAIN) == []
    assert "white is 4,095" in images.warnings(CAMERA)[0]


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize(("fourth", "warnings"), [(255, 0), (30, 1)])
def test_a_fourth_band_warns_unless_it_is_opaque(axes, fourth, warnings):
    bands = np.dstack([LEVELS, np.full((8, 8), fourth, np.uint8)])[None].transpose(axes)
    assert ["fourth channel" in text for text in ArraySet(bands).warnings(PLAIN)] == [True] * warnings
