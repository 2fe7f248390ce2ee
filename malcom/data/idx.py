"""MNIST's idx files, plain or gzipped."""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from malcom.data.damage import reporting_damage
from malcom.data.locations import check_inside
from malcom.data.sets import ArraySet
from malcom.data.stored import StoredArray, unpacked
from malcom.support.errors import MalcomError

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IMAGES_NAME = re.compile(r"images[-.]idx[34]-ubyte(\.gz)?$")
GZIP_MAGIC = b"\x1f\x8b"


def starts_as_idx(start: bytes) -> bool:
    """Whether a file whose first bytes are `start` is an idx file."""
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in TYPES and 1 <= start[3] <= 4


def open_idx(path: Path, confine: Path | None = None) -> ArraySet:
    """Open the idx file of images `path`.

    Labels come from the file beside it whose name has `labels` and `idx1` for `images` and `idx3`. That file
    must lie inside `confine`.
    """
    images = _read(path)
    if len(images.shape) < 3:
        raise MalcomError(
            f"{path} holds labels, not images. Name the images' file; its labels are found beside it."
        )
    name = re.sub(r"idx[34]", "idx1", path.name.replace("images", "labels")).removesuffix(".gz")
    labels = None
    for beside in (path.with_name(name), path.with_name(f"{name}.gz")):
        if labels is None and name != path.name.removesuffix(".gz") and beside.is_file():
            check_inside(beside, confine)
            stored = _read(beside)
            labels = stored[np.arange(len(stored))]
    return ArraySet(images, labels, None, str(path), layout="NHW" if len(images.shape) == 3 else None)


def _read(path: Path) -> StoredArray:
    with path.open("rb") as file:
        compressed = file.read(2) == GZIP_MAGIC
    with reporting_damage(path), gzip.open(path) if compressed else path.open("rb") as stream:
        start = stream.read(4)
        if not starts_as_idx(start):
            raise MalcomError(f"{path} is not an idx file.")
        shape = struct.unpack(f">{start[3]}I", stream.read(4 * start[3]))
        dtype = np.dtype(TYPES[start[2]])
        if not compressed:
            return StoredArray(path, stream.tell(), shape, dtype)
        content = unpacked(path, "idx", stream, math.prod(shape) * dtype.itemsize)  # type: ignore[arg-type]
        return StoredArray(content, 0, shape, dtype)
