"""Images in .npy and .npz files. Nothing in them is ever unpickled."""

import math
import re
import struct
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from malcom.data import limits
from malcom.data.damage import reporting_damage
from malcom.data.fingerprints import remembered
from malcom.data.locations import check_inside
from malcom.data.sets import ArraySet, ImageSet, JoinedSet
from malcom.data.splits import SPLIT_WORDS, UNNAMED, choose_split
from malcom.data.stored import COPY_BYTES, StoredArray, unpacked
from malcom.support.errors import MalcomError
from malcom.support.storage import digest

IMAGE_KEYS = ("images", "image", "imgs", "img", "x", "data", "inputs", "samples", "arr_0")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "fine_labels", "arr_1")
CLASS_KEYS = ("classes", "class_names", "label_names", "target_names", "fine_label_names")
ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of the name and extra field that follow it


def open_npy(path: Path, confine: Path | None = None, labelled: bool = True) -> ArraySet:
    """Open the array of images `path`.

    If `labelled`, labels come from a file beside it, which must lie inside `confine`: `labels.npy` for
    `images.npy`, `y_test.npy` for `x_test.npy`.
    """
    with path.open("rb") as file:
        shape, fortran, dtype = _header(file, str(path))
        images = StoredArray(path, file.tell(), shape, dtype, fortran)
    labels = None
    if labelled and (beside := _labels_beside(path)):
        check_inside(beside, confine)
        with reporting_damage(beside), beside.open("rb") as file:
            labels = _small_array(file, str(beside))
    return _array_set(images, labels, None, str(path))


def open_npz(path: Path, split: str | None = None) -> ImageSet:
    """Open the images, labels and class names of `split` in the file `path`, found by their usual keys."""
    with zipfile.ZipFile(path) as archive:
        entries = {e.filename[:-4]: e for e in archive.infolist() if e.filename.endswith(".npy")}
        splits = _keys_by_split(archive, entries, path)
        class_key = next((key for key in entries if key.lower() in CLASS_KEYS), None)

        def small(key: str | None) -> np.ndarray | None:
            if key is None:
                return None
            with archive.open(entries[key]) as file:
                return _small_array(file, f"{key} in {path}")

        def part(name: str) -> ImageSet:
            image_key, label_key = splits[name]
            source = f"{path}#{name}" if len(splits) > 1 else str(path)
            images = _stored(archive, entries[image_key], path)
            try:
                return _array_set(images, small(label_key), small(class_key), source)
            except MalcomError:
                if split != "all" or label_key is None:
                    raise
                return _array_set(images, None, None, source)  # Scoring needs no labels.

        if split == "all" and len(splits) > 1:
            return JoinedSet([part(name) for name in splits], str(path))
        return part(choose_split({name: name for name in splits}, split, path))


def _array_set(
    images: StoredArray, labels: np.ndarray | None, classes: np.ndarray | None, source: str
) -> ArraySet:
    if len(images.shape) == 3 and len(images) == 3 and labels is None:
        raise MalcomError(
            f"{source} has the shape {images.shape}: three grey images, or one in colour? "
            "Save array[:, None] for the first, array[None] for the second."
        )
    found = ArraySet(images, labels, classes, source)
    limits.check_pixels(*(found.native_size() or (0, 0)), f"Each image of {source}")
    return found


def _keys_by_split(
    archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo], path: Path
) -> dict[str, tuple[str, str | None]]:
    """The keys of the images and their labels; `x_train` and `test_images` belong to splits."""
    groups: dict[str, dict[str, str]] = {}
    for key in entries:
        words = key.lower().split("_")
        group = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), UNNAMED)
        groups.setdefault(group, {})["_".join(word for word in words if word not in SPLIT_WORDS)] = key
    choices = {}
    for group, keys in groups.items():
        images = [keys[name] for name in IMAGE_KEYS if name in keys]
        if not images:
            images = [key for key in keys.values() if _dimensions(archive, entries[key]) >= 3]
            images = images if len(images) == 1 else []
        if images:
            choices[group] = images[0], next((keys[name] for name in LABEL_KEYS if name in keys), None)
    if not choices:
        raise MalcomError(
            f"Which array of {path} holds the images is not clear: it has {', '.join(entries) or 'none'}. "
            "Save it with numpy.savez(file, images=..., labels=...)."
        )
    return choices


def _labels_beside(path: Path) -> Path | None:
    words = re.split(r"([_. -])", path.stem)
    for place, word in enumerate(words):
        if word.lower() in IMAGE_KEYS:
            for key in (*LABEL_KEYS, "Y"):
                beside = path.with_stem("".join([*words[:place], key, *words[place + 1 :]]))
                if beside.is_file():
                    return beside
    return None


def _raw_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)


def _header(file: IO[bytes], source: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    shape, fortran, dtype = _raw_header(file)
    if dtype.hasobject:
        raise MalcomError(
            f"{source} holds Python objects, and loading those could run code. Save a plain array instead: "
            "numpy.stack(images) for images of one size, numpy.array(names, dtype=str) for names."
        )
    return shape, fortran, dtype


def _dimensions(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> int:
    with archive.open(entry) as file:
        return len(_raw_header(file)[0])


def _small_array(file: IO[bytes], source: str) -> np.ndarray:
    shape, fortran, dtype = _header(file, source)
    size = math.prod(shape) * dtype.itemsize
    if size > limits.ALWAYS_UNPACKED_BYTES:
        raise MalcomError(f"{source} is over the limit of {limits.ALWAYS_UNPACKED_BYTES:,} bytes for labels.")
    return np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if fortran else "C")


def _stored(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> StoredArray:
    with archive.open(entry) as file:
        shape, fortran, dtype = _header(file, str(path))
        size, start = math.prod(shape) * dtype.itemsize, file.tell()
        if start + size > entry.file_size:
            raise EOFError(f"too short for an array of shape {shape}")
        if entry.compress_type != zipfile.ZIP_STORED:
            return StoredArray(unpacked(path, entry.filename, file, size), 0, shape, dtype, fortran)
        remembered([path], f"CRC of {entry.filename}", lambda: _read_to_end(file))
    with path.open("rb") as raw:
        raw.seek(entry.header_offset)
        start += entry.header_offset + ZIP_ENTRY.size + sum(ZIP_ENTRY.unpack(raw.read(ZIP_ENTRY.size)))
    return StoredArray(path, start, shape, dtype, fortran)


def _read_to_end(entry: IO[bytes]) -> str:
    """Make `zipfile` check the CRC. Reading rows straight from the file skips that check."""
    while entry.read(COPY_BYTES):
        pass
    return digest("whole")
