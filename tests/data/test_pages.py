"""Each page of a TIFF file is an image."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_files, open_images


def write_pages(path, pages, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, photometric="rgb" if page.ndim == 3 else "minisblack", **options)
    return path


def names(images):
    return [images.name(index) for index in range(len(images))]


@pytest.mark.parametrize("packed", [False, True])
def test_pages_stand_in_their_files_place_with_its_label(tmp_path, pixels, write_files, read_all, packed):
    folder = write_files(tmp_path / "set", {"a/first.png": pixels[0], "b/z.png": pixels[5]})
    write_pages(folder / "a/scan.tif", pixels[1:4])
    write_pages(folder / "b/single.TIFF", pixels[4:5])
    images = open_images(shutil.make_archive(tmp_path / "set", "zip", folder) if packed else folder)
    scan = [f"a/scan.tif[{page}]" for page in range(3)]
    assert names(images) == ["a/first.png", *scan, "b/single.TIFF", "b/z.png"]
    assert images.labels.tolist() == [0, 0, 0, 0, 1, 1]
    assert np.array_equal(read_all(images), pixels)
    assert np.array_equal(read_all(images.take([3, 0, 1])), pixels[[3, 0, 1]])
    assert images.take([1]).fingerprint() != images.take([2]).fingerprint()


def test_each_page_has_its_own_size_depth_and_faults(tmp_path, pixels):
    deep = np.rint(pixels[1] / 255 * 4095).astype(np.uint16)
    pages = [pixels[0], deep, deep.astype("f4"), np.full((5, 7), np.nan, "f4"), pixels[2]]
    images = open_files(write_pages(tmp_path / "scan.tif", pages))
    batch = images.read(range(5), Preprocessing(32, (0, 0, 0), 1, white=4095))
    assert np.array_equal(batch.pixels, pixels[[0, 1, 1, 2]])
    assert [(index, "scan.tif[3] cannot be shown" in why) for index, why in batch.skipped] == [(3, True)]
    assert (images.size_of(2), images.size_of(3)) == ((32, 32), (5, 7))


def test_compressed_pages_are_read(tmp_path, pixels, read_all):
    first, *others = map(Image.fromarray, pixels)
    first.save(tmp_path / "scan.tif", save_all=True, append_images=others, compression="tiff_lzw")
    assert np.array_equal(read_all(open_images(tmp_path / "scan.tif")), pixels)


def test_a_thumbnail_is_no_page(tmp_path, pixels, read_all):
    with tifffile.TiffWriter(tmp_path / "photo.tif") as file:
        file.write(pixels[0, ::4, ::4], photometric="rgb", subfiletype=1)
        file.write(pixels[0], photometric="rgb")
    images = open_images(tmp_path)
    assert names(images) == ["photo.tif"]
    assert np.array_equal(read_all(images), pixels[:1])


def test_white_is_found_from_all_the_pages(tmp_path):
    write_pages(tmp_path / "stack.tif", [np.full((4, 4), top, np.uint16) for top in (100, 3000, 100)])
    assert open_images(tmp_path).white() == 4095


def test_the_lost_pages_of_a_cut_off_file_are_named(tmp_path, pixels, colour):
    path = write_pages(tmp_path / "scan.tif", pixels)
    with tifffile.TiffFile(path) as file:
        third_page = file.pages[2].offset
    path.write_bytes(path.read_bytes()[:third_page])
    images = open_images(path)
    batch = images.read(range(len(images)), colour)
    assert np.array_equal(batch.pixels, pixels[:2])
    assert ["scan.tif[2] is cut off" in why for _, why in batch.skipped] == [True]


def test_a_stack_cut_in_half_says_only_that_later_pages_are_lost(
    tmp_path, pixels, colour, monkeypatch, capsys
):
    monkeypatch.setattr("logging.root.handlers", [])  # as outside pytest
    tifffile.imwrite(path := tmp_path / "scan.tif", pixels, photometric="rgb")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    images = open_images(path)
    assert "all later ones are lost" in images.read(range(len(images)), colour).skipped[0][1]
    assert not capsys.readouterr().err
