"""Keep uploaded files in a private folder, and keep its path out of messages."""

import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from filelock import BaseFileLock, FileLock

from malcom.support import cache
from malcom.support.errors import MalcomError

PREFIX = "malcom-uploads-"
MAX_NAME_BYTES = 200
ABANDONED_AFTER_SECONDS = 60
UNWRITABLE = re.compile(r'[\x00-\x1f<>:"|?*]' if os.name == "nt" else r"[\x00-\x1f]")


class UploadFolder:
    """A temporary folder for uploads. It is deleted when nothing refers to it, or the process ends."""

    def __init__(self) -> None:
        _remove_abandoned()
        try:
            outer = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
            self.path = outer / "files"
            self.path.mkdir()
            in_use = FileLock(outer / "in-use", thread_local=False)
            in_use.acquire()
        except OSError as error:
            raise MalcomError(f"There is nowhere to keep the uploads: {error.strerror}.") from error
        cache.upload_folders.add(outer)
        self.remove = weakref.finalize(self, _remove, outer, in_use)

    def add(self, name: str, content: bytes) -> str:
        """Write `content` to a new file in the folder, and return its name: `name`, made safe and unique."""
        wanted = stored = safe_name(name)
        try:
            number = 1
            while (self.path / stored).exists():
                number += 1
                stored = wanted.with_stem(f"{wanted.stem} ({number})")
            (self.path / stored).parent.mkdir(parents=True, exist_ok=True)
            (self.path / stored).write_bytes(content)
        except OSError as error:
            raise MalcomError(f"The upload {name} cannot be kept: {error.strerror}.") from error
        return str(stored)

    def holds(self, path: Path) -> bool:
        """Whether `path` lies in this folder, once links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(self.path)

    def unnamed(self, text: str) -> str:
        """Return `text` without this folder's path, so that files have the names they came with."""
        for spelling in (str(self.path), self.path.as_posix()):
            text = re.sub(rf"{re.escape(spelling)}[/\\]", "", text).replace(spelling, "the uploads")
        return text

    @contextmanager
    def unnamed_in_errors(self) -> Iterator[None]:
        """Remove this folder's path from any `MalcomError` that the block raises."""
        try:
            yield
        except MalcomError as error:
            raise MalcomError(self.unnamed(str(error))) from None


def safe_name(name: str) -> PurePosixPath:
    """Return an upload's `name` as a relative path with no `..`, unwritable character or overlong part."""
    parts = [_shortened(UNWRITABLE.sub("_", part)) for part in re.split(r"[/\\]", name) if part.strip(". ")]
    return PurePosixPath(*parts or ["upload"])


def _shortened(part: str) -> str:
    suffix = PurePosixPath(part).suffix[:12]
    encoded = part.encode(errors="replace")
    if len(encoded) <= MAX_NAME_BYTES:
        return encoded.decode()
    return encoded[:MAX_NAME_BYTES].decode(errors="ignore") + suffix


def _remove(outer: Path, in_use: BaseFileLock) -> None:
    cache.upload_folders.discard(outer)
    in_use.release()
    shutil.rmtree(outer, ignore_errors=True)


def _remove_abandoned() -> None:
    """Delete the upload folders of killed servers, whose locks the system has freed."""
    for outer in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # also the timeout on a folder that is in use
            old = time.time() - outer.stat().st_mtime > ABANDONED_AFTER_SECONDS
            if old and not outer.is_symlink() and (outer / "files").is_dir():
                in_use = FileLock(outer / "in-use", timeout=0)
                in_use.acquire()
                _remove(outer, in_use)
