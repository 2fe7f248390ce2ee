"""Files that are either whole or absent, and keys made from content."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from malcom.support.errors import MalcomError
from malcom.support.outputs import Kind, check_replaceable

HEADER_KEY = "malcom"
SCRATCH_PATTERN = f".{'[0-9a-f]' * 32}.partial"
ABANDONED_AFTER_SECONDS = 3600


@contextmanager
def atomic_write(path: Path, kind: Kind | None = None) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is written whole.

    Give the `kind` wherever the user chooses the path or its folder: no other file is then replaced.
    """
    target = Path(os.path.realpath(path))  # a link stays a link
    try:
        check_replaceable(path, kind)
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_leftovers(target.parent)
        with _scratch_file(target.parent) as scratch:
            # safetensors would leave a file only its owner can read
            usual_mode = (target if target.exists() else scratch).stat().st_mode
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.chmod(usual_mode)
            scratch.replace(target)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise MalcomError(f"{path} cannot be written: {cause}.") from error


@contextmanager
def _scratch_file(parent: Path) -> Iterator[Path]:
    """An empty file in a locked folder of its own, which also catches safetensors' temporary files."""
    folder = parent / f".{uuid.uuid4().hex}.partial"
    folder.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # where nothing can be locked, nothing is cleared
            stack.enter_context(FileLock(folder / "lock"))
        (folder / "file").touch()
        yield folder / "file"


def clear_leftovers(folder: Path) -> None:
    """Remove what killed writers left in `folder`. A live writer holds a lock, and is left alone."""
    for leftover in folder.glob(SCRATCH_PATTERN):
        with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError
            is_old = time.time() - leftover.stat().st_mtime > ABANDONED_AFTER_SECONDS
            # Until it has made its file, a writer may not have taken its lock.
            if not leftover.is_symlink() and (is_old or (leftover / "file").exists()):
                with FileLock(leftover / "lock", timeout=0):
                    pass
                shutil.rmtree(leftover)


def save_arrays(
    path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any], kind: Kind | None = None
) -> None:
    """Write `arrays` and a JSON `header` to `path` as one safetensors file. `kind` is `atomic_write`'s."""
    # safetensors writes an array's buffer as it lies, whatever its strides say.
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with atomic_write(path, kind) as scratch:
        save_file(contiguous, scratch, metadata={HEADER_KEY: json.dumps(header)})


def load_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and the header that `save_arrays` wrote to `path`."""
    try:
        if not path.is_file():
            raise MalcomError(
                f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist."
            )
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get(HEADER_KEY, "null"))
            if not isinstance(header, dict):
                raise MalcomError(f"{path} is a safetensors file, but not one that malcom saved.")
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError, TypeError, RecursionError) as error:
        raise MalcomError(f"{path} is cut off, damaged or not a safetensors file ({error}).") from error
    except OSError as error:
        raise MalcomError(f"{path} cannot be read: {error}.") from error


def checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """A digest of the arrays' names, types, shapes and values."""
    return digest(*(part for name in sorted(arrays) for part in (name, arrays[name])))


def header_checksum(header: Mapping[str, Any]) -> str:
    """A digest of a header that is the same before it is saved and after it is read."""
    return digest(json.loads(json.dumps(header)))


def digest(*parts: Any) -> str:
    """A short key for arrays, bytes and whatever JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            content = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
            hasher.update(f"{len(content)}:".encode())
            hasher.update(content)
    return hasher.hexdigest()[:32]
