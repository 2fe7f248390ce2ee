"""Files that are either whole or absent, and keys made from content."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from malcom.errors import MalcomError

HEADER_KEY = "malcom"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is written whole."""
    target = Path(os.path.realpath(path))  # a link stays a link
    scratch = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        check_replaceable(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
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
    finally:
        with suppress(OSError):
            scratch.unlink()


def check_replaceable(path: Path) -> None:
    """Renaming would do away with a pipe, a device, or the log to which the output is appended."""
    if path.exists() and not path.is_file():
        raise MalcomError(f"{path} cannot be written: it is not a plain file.")
    with suppress(OSError):
        if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
            raise MalcomError(
                f"{path} cannot be written: this program's output goes there. Name another file."
            )


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    """Write arrays and a JSON header as one safetensors file, atomically."""
    # safetensors writes an array's buffer as it lies, whatever its strides say.
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with atomic_write(path) as scratch:
        save_file(contiguous, scratch, metadata={HEADER_KEY: json.dumps(header)})


def load_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Read what `save_arrays` wrote."""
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
    except (SafetensorError, json.JSONDecodeError, TypeError) as error:
        raise MalcomError(f"{path} is cut off, damaged or not a safetensors file ({error}).") from error
    except OSError as error:
        raise MalcomError(f"{path} cannot be read: {error}.") from error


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
