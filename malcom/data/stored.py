"""Arrays that stay on disk, and plain copies of compressed files."""

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from malcom.data import limits
from malcom.data.fingerprints import check_unchanged, file_state, hash_files, remembered
from malcom.data.layouts import chunks
from malcom.support import cache
from malcom.support.storage import atomic_write, clear_leftovers, digest

COPY_BYTES = 1 << 20
# A compressed array up to this size is unpacked into memory; a larger one into the cache.
IN_MEMORY_BYTES = 64 << 20
MAX_CACHED_BYTES = 20 << 30
# A copy that was opened more recently may still be read from.
IN_USE_SECONDS = 24 * 3600


class StoredArray:
    """An array from a file, indexed by an array of rows.

    Rows are read when asked for, not mapped: mapped pages would pile up in the process's memory.
    """

    def __init__(
        self, store: Path | bytes, offset: int, shape: tuple[int, ...], dtype: np.dtype, fortran: bool = False
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._store = store.absolute() if isinstance(store, Path) else store
        self._offset, self._fortran = offset, fortran
        self._state = file_state(store) if isinstance(store, Path) else (len(store),)
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if offset + math.prod(shape) * dtype.itemsize > self._state[0]:
            raise EOFError(f"too short for an array of shape {shape}")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        store = self._store
        if isinstance(store, bytes):
            flat = np.frombuffer(store, self.dtype, math.prod(self.shape), self._offset)
            return flat.reshape(self.shape, order="F" if self._fortran else "C")[rows]
        check_unchanged(store, self._state)
        if self._fortran:  # Its rows are scattered through the whole file.
            return np.asarray(np.memmap(store, self.dtype, "r", self._offset, self.shape, "F")[rows])
        content = np.empty((len(rows), self._row_bytes), np.uint8)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        with store.open("rb") as file:
            for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
                file.seek(self._offset + int(rows[start]) * self._row_bytes)
                file.readinto(content[start:end].data)
        return content.view(self.dtype).reshape(len(rows), *self.shape[1:])

    def fingerprint(self) -> str:
        """A hash of the values."""
        if isinstance(self._store, bytes):
            return hash_rows(self)
        return remembered([self._store], f"array at {self._offset}", lambda: hash_rows(self))


def hash_rows(array: np.ndarray | StoredArray) -> str:
    """A hash of an array's values, read a few rows at a time."""
    hasher = hashlib.sha256()
    for _, chunk in chunks(array):
        hasher.update(np.ascontiguousarray(chunk).data)
    return digest(hasher.digest())


def cached_copy(packed: Path, part: str, write: Callable[[IO[bytes]], None]) -> Path:
    """The file in the cache that `write` fills, once, with a part of `packed`."""
    copy = cache.unpacked_folder(packed) / digest(hash_files([str(packed)]), part)
    if not copy.is_file():
        with atomic_write(copy) as scratch, scratch.open("wb") as target:
            write(target)
    with suppress(OSError):  # A read-only cache is not pruned.
        _last_use(copy).touch()
        _prune(copy.parent)
    return copy


def _last_use(copy: Path) -> Path:
    """A file whose time says when a copy was last opened. Touching the copy would look like a change."""
    return copy.with_suffix(".used")


def _prune(folder: Path) -> None:
    """Remove what killed processes left, and the least recently used copies past `MAX_CACHED_BYTES`."""
    clear_leftovers(folder)
    copies = [path for path in folder.iterdir() if not path.suffix and path.is_file()]
    used = {copy: (_last_use(copy) if _last_use(copy).exists() else copy).stat().st_mtime for copy in copies}
    total = 0
    for copy in sorted(copies, key=used.__getitem__, reverse=True):
        total += copy.stat().st_size
        if total > MAX_CACHED_BYTES and time.time() - used[copy] > IN_USE_SECONDS:
            copy.unlink()
            _last_use(copy).unlink(missing_ok=True)


def unpacked(packed: Path, part: str, stream: IO[bytes], size: int) -> Path | bytes:
    """Return the next `size` bytes of a `stream` that decompresses `packed`, for random access.

    A few come as bytes. Many go to a file in the cache, keyed by `packed` and `part`, and its path is
    returned.
    """
    limits.check_unpacked_size(size, packed.stat().st_size, packed)
    if size <= IN_MEMORY_BYTES:
        return stream.read(size)

    def write(target: IO[bytes]) -> None:
        while chunk := stream.read(min(COPY_BYTES, size - target.tell())):
            target.write(chunk)

    return cached_copy(packed, part, write)
