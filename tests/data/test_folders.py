"""Folders, and archives, which must read as the folder that they hold."""

import io
import os
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from malcom.data import fingerprints, limits
from malcom.data.images import read_image
from malcom.data.sources import open_files, open_images
from malcom.support.errors import MalcomError, MalcomWarning
from malcom.support.paths import cache_folder

ARCHIVES = ["zip", "tar", "gztar", "bztar", "xztar"]


@pytest.fixture(params=["folder", *ARCHIVES])
def packed(request, tmp_path, write_files):
    def pack(files, empty=()):
        root = write_files(tmp_path / "root", files)
        for name in empty:
            (root / name).mkdir()
        return root if request.param == "folder" else shutil.make_archive(tmp_path / "a", request.param, root)

    return pack


def names(images):
    return [images.name(index) for index in range(len(images))]


@pytest.mark.parametrize("wrapper", ["", "my photos/", "a/b/"])
def test_class_folders_among_clutter(packed, pixels, read_all, wrapper):
    wanted = ["cat/a b.PNG", "cat/more/é.png", "dog/1.JPG", "猫/1.png"]
    clutter = [".DS_Store", "cat/Thumbs.db", "cat/._a b.PNG", ".ipynb_checkpoints/1.png", "cat/notes.txt"]
    files = {wrapper + name: image for name, image in zip(wanted, pixels, strict=False)}
    files |= {wrapper + name: pixels[5] for name in clutter} | {"__MACOSX/cat/1.png": b"fork"}
    images = open_images(packed(files))
    assert names(images) == [wrapper + name for name in wanted]
    assert (images.classes, images.labels.tolist()) == (("cat", "dog", "猫"), [0, 0, 1, 2])
    np.testing.assert_array_equal(read_all(images), pixels[:4])


def test_without_class_folders_there_are_no_labels(packed, pixels):
    images = open_images(packed({"1.png": pixels[0], "2.png": pixels[1]}))
    assert (len(images), images.labels, images.classes) == (2, None, None)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_the_wrapper_folder_of_an_archive_is_no_class(tmp_path, write_files, pixels, kind):
    root = write_files(tmp_path / "root", {"holiday/1.png": pixels[0], "holiday/2.png": pixels[1]})
    assert open_images(shutil.make_archive(tmp_path / "a", kind, root)).classes is None


def test_an_empty_class_folder_keeps_its_number(packed, pixels):
    images = open_images(packed({"a/1.png": pixels[0], "c/1.png": pixels[1]}, empty=["b"]))
    assert (images.classes, images.labels.tolist()) == (("a", "b", "c"), [0, 2])


def test_images_beside_the_class_folders_have_no_label(packed, pixels):
    with pytest.warns(MalcomWarning, match="1 of the images"):
        images = open_images(packed({"a/1.png": pixels[0], "b/1.png": pixels[1], "cover.png": pixels[2]}))
    assert images.labels.tolist() == [0, 1, -1]


def test_train_and_test_folders_are_splits_not_classes(packed, pixels):
    path = packed(dict.fromkeys(["train/a/1.png", "train/b/1.png", "val/a/2.png", "val/c/2.png"], pixels[0]))
    assert open_images(path, split="train").classes == ("a", "b")
    assert names(open_images(path, split="test")) == ["val/a/2.png", "val/c/2.png"]
    assert len(open_files([path])) == 4


def test_a_truncated_file_is_named_and_the_rest_keep_their_places(packed, pixels, encode, colour):
    files = {f"{index}.png": image for index, image in enumerate(pixels)} | {"2.png": encode(pixels[2])[:900]}
    images = open_images(packed(files))
    batch = images.read([5, 2, 0], colour)
    np.testing.assert_array_equal(batch.pixels, pixels[[5, 0]])
    assert batch.indices.tolist() == [5, 0]
    [(index, message)] = batch.skipped
    assert index == 2
    assert "2.png is cut off" in message
    part = images.take([2, 4, 1]).read([1, 0, 2], colour)
    assert (part.indices.tolist(), part.skipped) == ([1, 2], [(0, message)])


def test_threads_read_at_once(packed, pixels, colour):
    images = open_images(packed({f"{index}.png": image for index, image in enumerate(pixels)}))
    orders = np.random.default_rng(0).integers(0, 6, (24, 5))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda order: images.read(order, colour).pixels, orders))
    np.testing.assert_array_equal(found, pixels[orders])


def test_a_large_jpeg_gives_the_same_pixels_by_every_route(tmp_path, write_files, encode, colour, read_all):
    content = encode(
        np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8).repeat(9, 0).repeat(9, 1), "JPEG"
    )
    root = write_files(tmp_path / "root", {"1.jpg": content, "list.txt": b"1.jpg"})
    for source in (root, root / "1.jpg", root / "list.txt", shutil.make_archive(tmp_path / "a", "zip", root)):
        np.testing.assert_array_equal(read_all(open_images(source))[0], colour.fit_image(read_image(content)))


def test_native_size_is_the_typical_one(packed):
    sizes = [(20, 30), (64, 48), (64, 48), (64, 48), (90, 90)]
    files = {f"{index}.png": np.zeros(size, np.uint8) for index, size in enumerate(sizes)}
    images = open_images(packed(files | {"broken.png": b""}))
    assert images.native_size() == (64, 48)
    assert images.take([0]).native_size() == (20, 30)
    assert images.take([5]).native_size() is None


def test_too_many_files_or_none(packed, pixels, monkeypatch):
    with pytest.raises(MalcomError, match="holds no image files"):
        open_images(packed({"notes.txt": b"text"}))
    monkeypatch.setattr(limits, "MAX_FILES", 4)
    with pytest.raises(MalcomError, match="limit of 4 files"):
        open_images(packed({f"{index}.png": image for index, image in enumerate(pixels)}))


@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_cut_off_archive_is_refused(tmp_path, write_files, pixels, kind):
    root = write_files(tmp_path / "root", {f"{index}.png": image for index, image in enumerate(pixels)})
    path = tmp_path / shutil.make_archive(tmp_path / "a", kind, root)
    whole = path.read_bytes()
    for kept in (5000, 1536 + 2 * 5120):  # the second is where an entry of the plain tar ends
        path.write_bytes(whole[:kept])
        with pytest.raises(MalcomError, match="cut off or damaged"):
            open_images(path)
    assert not list(cache_folder().glob("unpacked/*"))


def test_an_archive_that_swells_past_the_limit_is_refused(tmp_path, write_files, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1000)
    root = write_files(tmp_path / "root", {"blank.bmp": bytes(2_000_000)})
    for kind in ("zip", "gztar"):
        with pytest.raises(MalcomError, match="200 times its size"):
            open_images(shutil.make_archive(tmp_path / "a", kind, root))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_neither_writes_nor_reads_outside_itself(tmp_path, pixels, encode, colour, mode):
    (tmp_path / "private.png").write_bytes(encode(pixels[1]))
    (tmp_path / "in").mkdir()
    content = encode(pixels[0])
    with tarfile.open(tmp_path / "in/a.tar", mode) as archive:
        for name, kind, target in [
            ("../1.png", tarfile.REGTYPE, ""),
            ("2.png", tarfile.LNKTYPE, "../1.png"),
            ("3.png", tarfile.SYMTYPE, str(tmp_path / "private.png")),
        ]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, target, 0 if target else len(content)
            archive.addfile(member, io.BytesIO(content))
    of_other_tests = set(cache_folder().parent.glob("*/1.png"))
    batch = open_images(tmp_path / "in/a.tar").read([0, 1, 2], colour)
    np.testing.assert_array_equal(batch.pixels, pixels[[0, 0]])
    assert "3.png cannot be read: it is a link" in batch.skipped[0][1]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar", "in", "private.png"]
    assert set(cache_folder().parent.glob("*/1.png")) == of_other_tests


def test_zip_names_from_windows_and_macos(tmp_path, pixels, encode):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("dog\\1.png", encode(pixels[0]))
        archive.writestr("cafXXX/1.png", encode(pixels[1]))
    path.write_bytes(path.read_bytes().replace(b"cafXXX", "cafe\u0301".encode()))  # UTF-8, but not flagged
    assert open_images(path).classes == ("café", "dog")


def test_links_are_followed_but_not_in_circles_nor_out_of_confinement(tmp_path, write_files, pixels):
    write_files(tmp_path, {"upload/a/1.png": pixels[0], "private/1.png": pixels[1]})
    upload = tmp_path / "upload"
    (upload / "a/loop").symlink_to(upload)
    assert names(open_images(upload, confine=upload)) == ["a/1.png"]
    (upload / "b").symlink_to(tmp_path / "private")
    assert names(open_images(upload)) == ["a/1.png", "b/1.png"]
    for source in (".", "b", "b/1.png", "../private", "..\\private", "../absent", tmp_path / "private", "~"):
        with pytest.raises(MalcomError, match="leads outside"):
            open_images(source, upload, confine=upload)


def test_a_folder_is_hashed_by_content_and_only_once(tmp_path, write_files, pixels, monkeypatch):
    files = {"a/1.png": pixels[0], "b/1.png": pixels[1]}
    here, there = write_files(tmp_path / "here", files), write_files(tmp_path / "there", files)
    for name in files:
        os.utime(here / name, (1e9, 1e9))
    hashed, hash_file = [], fingerprints.hash_file
    monkeypatch.setattr(fingerprints, "hash_file", lambda path: hashed.append(path) or hash_file(path))
    first = open_images(here).fingerprint()
    assert (open_images(here).fingerprint(), len(hashed)) == (first, 2)
    assert open_images(there).fingerprint() == first
    write_files(here, {"b/1.png": pixels[2]})
    assert open_images(here).fingerprint() != first


def test_open_files_keeps_the_order_and_skips_what_it_cannot_read(
    tmp_path, write_files, pixels, colour, monkeypatch
):
    monkeypatch.chdir(write_files(tmp_path, {"z.png": pixels[0], "d/1.png": pixels[1], "notes.doc": b"text"}))
    np.save("a.npy", pixels[2:4])
    shutil.make_archive("d", "zip", "d")
    images = open_files(["./z.png", "absent.png", "d", "notes.doc", "a.npy", "d.zip"])
    assert names(images) == [
        "./z.png",
        "absent.png",
        "d/1.png",
        "notes.doc",
        "a.npy[0]",
        "a.npy[1]",
        "d.zip/1.png",
    ]
    batch = images.read([6, 0, 1, 2, 3, 5, 4], colour)
    assert batch.indices.tolist() == [6, 0, 2, 5, 4]
    np.testing.assert_array_equal(batch.pixels, pixels[[1, 0, 1, 3, 2]])
    assert [(index, message[:22]) for index, message in batch.skipped] == [
        (1, "absent.png does not ex"),
        (3, "notes.doc is damaged, "),
    ]
    assert images.read([], colour).pixels.shape == (0, 32, 32, 3)


@pytest.mark.parametrize("stray", ["preview.png", "pred/1.png"])
@pytest.mark.parametrize("other", ["train", "val"])
def test_splits_stay_splits_beside_other_images(tmp_path, write_files, pixels, other, stray):
    names = [f"{other}/cat/1.png", f"{other}/dog/1.png", "test/cat/2.png", "test/dog/2.png", stray]
    write_files(tmp_path, dict(zip(names, pixels, strict=False)))
    with pytest.warns(MalcomWarning, match=f"such as {stray}, lie outside"):
        images = open_images(tmp_path, split="test")
    assert ([images.name(0), images.name(1)], images.classes) == (names[2:4], ("cat", "dog"))
    assert len(open_images(tmp_path, split="all")) == 5
