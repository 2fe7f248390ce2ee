import itertools
import os
import shutil
import threading
import time
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ImageFile

from malcom.data import archives, stored
from malcom.data import images as decoding
from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_files, open_images
from malcom.support.errors import MalcomError
from malcom.support.paths import cache_folder

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")
DICOM = bytes(128) + b"DICM" + bytes(20)


def names(images):
    return [images.name(index) for index in range(len(images))]


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_ignored_files_are_counted_by_suffix(tmp_path, write_files, pixels, colour, packing):
    files = {f"{number}.dcm": DICOM for number in range(10)} | {"a.png": pixels[0], "b.EXR": b"x"}
    root = write_files(tmp_path / "scans", files | {"README": b"x", "labels.csv": b"x"})
    source = shutil.make_archive(tmp_path / "a", packing, root) if packing else root
    (said,) = open_files([source]).warnings(colour)
    assert ": 10 .dcm (DICOM), 1 .exr. DICOM is not read" in said


def test_dicom_is_named_under_any_name(tmp_path, write_files, colour):
    write_files(tmp_path, {"scans/1.2.840.7": DICOM, "scan.png": DICOM})
    images = open_files([tmp_path / "scans", tmp_path / "scans/1.2.840.7", tmp_path / "scan.png"])
    assert ["DICOM is not read" in text for _, text in images.read(range(3), colour).skipped] == [True] * 3


def test_masks_notes_and_the_files_of_other_splits_are_no_warning(tmp_path, write_files, pixels, colour):
    files = dict.fromkeys(["train/good/1.png", "test/good/1.png", "ground_truth/bent/1.png"], pixels[0])
    write_files(tmp_path, files | {"license.txt": b"x", "test/good/2.exr": b"x"})
    assert open_images(tmp_path, split="train").warnings(colour) == []
    assert "1 .exr" in open_images(tmp_path, split="test").warnings(colour)[0]


def test_folders_that_link_to_each_other_give_each_file_once(tmp_path, write_files, pixels):
    write_files(tmp_path, {f"{name}/1.png": pixels[0] for name in "abcdef"})
    for here, there in itertools.permutations("abcdef", 2):
        (tmp_path / here / f"to {there}").symlink_to(tmp_path / there)
    images = open_images(tmp_path)
    assert (names(images), images.classes) == ([f"{name}/1.png" for name in "abcdef"], tuple("abcdef"))


def test_a_split_may_consist_of_links_into_another(tmp_path, write_files, pixels):
    write_files(tmp_path, {"train/cat/1.png": pixels[0], "test/cat/2.png": pixels[1]})
    (tmp_path / "val").symlink_to(tmp_path / "test")
    assert names(open_images(f"{tmp_path}#val")) == ["val/cat/2.png"]
    assert len(open_files(tmp_path)) == 2


def test_an_unreadable_subfolder_is_skipped_and_keeps_its_class(
    tmp_path, write_files, pixels, colour, monkeypatch
):
    write_files(tmp_path, {f"{name}/1.png": pixels[0] for name in "abc"})
    scandir = os.scandir

    def closed(folder):  # Permissions would not stop root.
        if folder == str(tmp_path / "b"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", closed)
    images = open_images(tmp_path)
    batch = images.read(range(3), colour)
    assert images.labels[batch.indices].tolist() == [0, 2]
    assert f"{tmp_path / 'b'}/ cannot be read" in batch.skipped[0][1]


def test_a_file_that_changes_between_hashing_and_reading_is_noticed(tmp_path, write_files, pixels, colour):
    images = open_images(write_files(tmp_path, {"0.png": pixels[0], "2.png": pixels[1]})).take([1])
    images.fingerprint()
    write_files(tmp_path, {"2.png": pixels[2, :20]})
    with pytest.raises(MalcomError, match=r"2\.png was changed"):
        images.read([0], colour)


def test_a_picture_that_memory_cannot_hold_is_not_called_damaged(encode, pixels, monkeypatch):
    def exhausted(image):
        raise MemoryError

    content = encode(pixels[0])
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", exhausted)
    with pytest.raises(MalcomError, match=r"a\.png \(32×32 pixels\) is too large for the memory"):
        decoding.read_image(content, "a.png")


def test_a_large_member_that_is_no_image_is_not_read_whole(tmp_path, colour):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.png", bytes(2 * archives.WHOLE_BYTES))
    images = open_images(tmp_path / "a.zip")
    images.native_size()  # Pillow loads its plugins.
    tracemalloc.start()
    try:
        skipped, (_, peak) = images.read([0], colour).skipped, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "not an image" in skipped[0][1]
    assert peak < archives.WHOLE_BYTES / 4


@pytest.mark.parametrize("packing", ["zip", "tar"])
def test_large_members_give_the_same_pixels(
    tmp_path, write_files, encode, pixels, read_all, monkeypatch, packing
):
    files = {"1.png": pixels[0], "2.tif": encode(pixels[1], "TIFF", compression="tiff_lzw")}
    source = shutil.make_archive(tmp_path / "a", packing, write_files(tmp_path / "in", files))
    monkeypatch.setattr(archives, "WHOLE_BYTES", 10)
    assert np.array_equal(read_all(open_images(source)), pixels[:2])


@pytest.mark.parametrize(("room_for", "most"), [(0.5, 1), (2, 2)])
def test_threads_share_a_memory_budget(tmp_path, write_files, pixels, colour, monkeypatch, room_for, most):
    images = open_images(write_files(tmp_path, {"0.png": pixels[0]}))
    monkeypatch.setattr(decoding.DECODING, "limit", room_for * 32 * 32 * decoding.PIXEL_BYTES)
    places = threading.Semaphore(most)

    def fit_displayed(self, image):
        assert places.acquire(blocking=False)
        time.sleep(0.02)
        places.release()
        return np.asarray(image)

    monkeypatch.setattr(Preprocessing, "fit_displayed", fit_displayed)
    with ThreadPoolExecutor(6) as pool:
        assert [batch.skipped for batch in pool.map(lambda _: images.read([0], colour), range(6))] == [[]] * 6


@pytest.mark.parametrize(
    "text",
    [
        "a.png 1 0 1\nb.png 0 0 1",
        "a.png 3\nb.png 3 7",
        "a.png,cat,dog\nb.png,cat",
        "path,cat,dog\na.png,1,1\nb.png,0,1",
        "path,label\na.png,cat|dog\nb.png,cat",
        "path,label\na.png,3 7\nb.png,3",
        'path,labels\na.png,"[3, 7]"\nb.png,[3]',
        'path,label\na.png,"cat, dog"\nb.png,cat\nb.png,dog',
    ],
)
def test_a_multi_label_list_opens_without_labels(tmp_path, write_files, pixels, text):
    write_files(tmp_path, {"a.png": pixels[0], "b.png": pixels[1], "list.csv": text.encode()})
    images = open_images(tmp_path / "list.csv", split="train").take([0, 1])
    assert (names(images), images.labels, images.multi_label) == (["a.png", "b.png"], None, True)


@pytest.mark.parametrize("text", ["a.png 0.5", "a.png,0,train", "path,age,sex\na.png,3,f"])
def test_scoring_ignores_labels_that_fitting_refuses(tmp_path, write_files, pixels, read_all, text):
    write_files(tmp_path, {"a.png": pixels[0], "list.csv": text.encode()})
    assert np.array_equal(read_all(open_files(tmp_path / "list.csv")), pixels[:1])


def test_multi_label_arrays_and_parquet(tmp_path, pixels, encode, read_all):
    np.savez(tmp_path / "a.npz", images=pixels[:2], labels=[[1, 1, 0], [0, 1, 0]])
    table = pa.table({"image": [encode(image) for image in pixels[:2]], "labels": [[0, 1], [1]]})
    pq.write_table(table, tmp_path / "a.parquet")
    for name in ("a.npz", "a.parquet"):
        images = open_images(tmp_path / name)
        assert (images.labels, images.multi_label) == (None, True)
    np.savez(tmp_path / "b.npz", images=pixels[:2], labels=[[3, 7], [2, 5]])
    assert np.array_equal(read_all(open_files(tmp_path / "b.npz")), pixels[:2])


@pytest.mark.parametrize("written", ["cifar10/test/1.png", "images_classic/cifar10/test/1.png"])
def test_the_images_of_an_openood_list_are_found(tmp_path, write_files, pixels, read_all, written):
    listed = "benchmark_imglist/cifar10/test_cifar10.txt"
    write_files(tmp_path, {"images_classic/cifar10/test/1.png": pixels[0], listed: f"{written} 3\n".encode()})
    assert np.array_equal(read_all(open_images(tmp_path / listed)), pixels[:1])


def test_two_parquet_configs_are_scored_but_not_fitted_on(tmp_path, pixels, encode):
    for name in ("digits/train-0", "digits/train-1", "digits/test-0", "letters/train-0"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"image": [encode(pixels[0])]}), tmp_path / f"{name}.parquet")
    with pytest.raises(MalcomError, match=r"several configs \(digits, letters\)"):
        open_images(tmp_path, split="train")
    assert len(open_images(tmp_path / "digits", split="all")) == 3
    assert len(open_files(tmp_path)) == 4


def test_a_parquet_file_among_pictures_hides_none(tmp_path, write_files, pixels, encode, read_all):
    write_files(tmp_path, {f"a{number}.png": pixels[number] for number in range(4)})
    pq.write_table(pa.table({"image": [encode(image) for image in pixels[4:]]}), tmp_path / "stray.parquet")
    assert np.array_equal(read_all(open_files(tmp_path)), pixels)
    with pytest.raises(MalcomError, match=r"both image files, such as a0\.png, and .* stray\.parquet"):
        open_images(tmp_path, split="train")


def test_heat_maps_are_neither_images_nor_a_class(tmp_path, write_files, pixels):
    files = ["cat/0.png", "dog/city.map.png", "maps/0.png.map.png", "maps/many.npy[3]-2.map.png"]
    images = open_images(write_files(tmp_path, dict.fromkeys(files, pixels[0])))
    assert (names(images), images.classes) == (files[:2], ("cat", "dog"))


def test_the_unpacked_cache_is_pruned_of_old_copies_and_leftovers(tmp_path, monkeypatch):
    (packed := tmp_path / "a.gz").write_bytes(b"x")
    monkeypatch.setattr(stored, "MAX_CACHED_BYTES", 25)

    def copy(part):
        return stored.cached_copy(packed, part, lambda target: target.write(bytes(10)))

    old, used_again = copy("old"), copy("used again")
    (leftover := cache_folder() / "unpacked" / f".{'0' * 32}.partial").mkdir()
    for path in old.parent.iterdir():
        os.utime(path, (1e9, 1e9))
    copy("used again")
    recent = [copy("new"), copy("newer")]
    assert [path.exists() for path in (old, leftover, used_again, *recent)] == [
        False,
        False,
        True,
        True,
        True,
    ]
