"""Results on disk, under keys made from content. One job runs for a key, across threads and processes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.paths import cache_folder, data_folder
from malcom.support.storage import checksum, header_checksum, load_arrays, save_arrays

CachedResult = tuple[dict[str, np.ndarray], dict[str, Any]]

MAX_BYTES = 20 << 30

upload_folders: set[Path] = set()
"""The temporary folders that hold uploads now."""


def unpacked_folder(packed: Path) -> Path:
    """Return the private folder for plain copies of the compressed file `packed`.

    An upload's copies lie in its temporary folder or its saved pair, and are deleted with it.
    """
    saved_pairs = Path(os.path.realpath(data_folder() / "pairs"))
    parents = Path(os.path.realpath(packed)).parents
    home = next((each for each in parents if each in upload_folders or each.parent == saved_pairs), None)
    folder = home / ".unpacked" if home else cache_folder() / "unpacked"
    with suppress(OSError):  # the writer of the copy reports it
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
    return folder


def has(key: str) -> bool:
    """Whether the cache has a file for `key`. The file may still be damaged."""
    return os.path.isfile(_path(key))  # noqa: PTH113 (pathlib raises in a folder that is closed to us)


def load(key: str) -> CachedResult | None:
    """Return the arrays and header stored under `key`, or None if the entry is missing or damaged."""
    try:
        arrays, header = load_arrays(_path(key))
    except MalcomError:
        return None
    if header.pop("checksum", None) != _checksum(arrays, header):
        return None
    with suppress(OSError):
        _path(key).touch()  # the least recently used entries go first
    return arrays, header


def store(key: str, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    """Store `arrays` and a JSON `header` under `key`. If the disk refuses, warn and go on."""
    try:
        save_arrays(_path(key), arrays, {**header, "checksum": _checksum(arrays, header)})
    except MalcomError as error:
        message = f"Results are not being cached in {cache_folder()}. MALCOM_CACHE can name another folder."
        warn(f"{message} ({error.__cause__})")
    else:
        with suppress(OSError):
            _prune(_path(key))


def arrays(key: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return the arrays under `key`. If there are none, call `compute` and store what it returns."""
    with exclusive([key]):
        if entry := load(key):
            return entry[0]
        computed = compute()
        store(key, computed, {})
        return computed


@contextmanager
def exclusive(keys: Iterable[str]) -> Iterator[None]:
    """Wait for whoever is computing these keys. The system frees the locks of a process that dies."""
    with ExitStack() as locks:
        for key in sorted(set(keys)):
            with suppress(OSError, NotImplementedError):  # no cache, so nothing to guard
                _path(key).parent.mkdir(parents=True, exist_ok=True)
                locks.enter_context(FileLock(_path(key).with_suffix(".lock")))
        yield


def _checksum(arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> str:
    return checksum(arrays) + header_checksum(header)


def _path(key: str) -> Path:
    return cache_folder() / "features" / f"{key}.safetensors"


def _prune(newest: Path) -> None:
    entries = sorted(newest.parent.glob("*.safetensors"), key=lambda path: path.stat().st_mtime, reverse=True)
    total = 0
    for path in entries:
        total += path.stat().st_size
        if total > MAX_BYTES and path != newest:
            path.unlink()
