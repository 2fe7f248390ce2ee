"""Hashes of content, remembered for as long as the files stay untouched."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from malcom.data.locations import printable
from malcom.support.errors import MalcomError
from malcom.support.paths import cache_folder
from malcom.support.storage import atomic_write, digest

# A file system's clock ticks this coarsely at worst, so a younger file could change again unseen.
SETTLING_SECONDS = 2.0


def file_state(path: str | Path) -> tuple[int, ...]:
    """Return the size, modification time, change time and inode of `path`; zeros if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files costs seconds)
    except (OSError, ValueError):
        return (0, 0, 0, 0)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def check_unchanged(path: Path, state: tuple[int, ...]) -> None:
    """Raise `MalcomError` if the size or modification time of `path` differs from its earlier `state`.

    Results are cached under the hash of the images that were opened, so no others may be read.
    """
    if file_state(path)[:2] != state[:2]:
        raise MalcomError(
            f"{printable(str(path))} was changed or removed after it was opened. Open it again."
        )


def hash_file(path: str | Path) -> str:
    """Return the SHA-256 of the file `path` in hexadecimal, or "unreadable"."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return "unreadable"


def hash_files(paths: list[str]) -> str:
    """Return one hash of the contents of `paths`, in order."""
    return remembered(paths, "files", lambda: digest([hash_file(path) for path in paths]))


def remembered(paths: Iterable[str | Path], what: str, compute: Callable[[], str]) -> str:
    """Return `compute()`, a `digest` of `what` in `paths`; or its last result, if no file has changed."""
    states = hashlib.sha256(what.encode())
    newest = 0
    for path in paths:
        state = file_state(path)
        newest = max(newest, state[1])
        states.update(os.fsencode(f"{path}\0{state}\0"))
    note = cache_folder() / "fingerprints" / states.hexdigest()[:32]
    with suppress(OSError, ValueError):
        if len(known := note.read_text("ascii")) == len(digest()):
            return known
    settled = time.time() - newest / 1e9 > SETTLING_SECONDS
    result = compute()
    if settled:
        with suppress(MalcomError), atomic_write(note) as scratch:  # A read-only cache only costs time.
            scratch.write_text(result, "ascii")
    return result
