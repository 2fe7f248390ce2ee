"""CIFAR-10 and CIFAR-100 batches, pickled or binary. The pickles are read without running anything."""

import io
import math
import pickle
import re
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from malcom.data import limits
from malcom.data.locations import check_inside
from malcom.data.sets import ArraySet
from malcom.data.splits import demanded_split, files_of_split
from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL

BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
NAME_FILES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
IMAGE_BYTES = 3 * 32 * 32


def batch_names(names: Iterable[str]) -> list[str]:
    """Return those of the file `names` that are CIFAR batches, in order."""
    return sorted((name for name in names if BATCH_NAME.fullmatch(name)), key=lambda name: (len(name), name))


def open_batch(path: Path, confine: Path | None = None) -> ArraySet:
    """Open the batch file `path`, with the class names beside it. Files must lie inside `confine`."""
    return _join([path.name], str(path), _reader(path.parent, confine))


def open_batch_folder(folder: Path, split: str | None, confine: Path | None = None) -> ArraySet:
    """Open the batches of `split` in a CIFAR `folder` as one set. Files must lie inside `confine`."""
    names = batch_names(path.name for path in folder.iterdir() if path.is_file())
    return _join(*files_of_split(names, split, folder, "train"), _reader(folder, confine))


def open_batch_archive(path: Path, split: str | None) -> ArraySet | None:
    """Open the batches of `split` in the tar archive `path`. Return None if it has no batches."""
    contents, total = {}, 0
    with tarfile.open(path, "r|*") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            total += member.size
            limits.check_unpacked_size(total, 0, path)
            if member.isfile() and (BATCH_NAME.fullmatch(name) or name in NAME_FILES):
                contents[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    names = batch_names(contents)
    return _join(*files_of_split(names, split, path, "train"), contents.get) if names else None


def _reader(folder: Path, confine: Path | None) -> Callable[[str], bytes | None]:
    def read(name: str) -> bytes | None:
        path = folder / name
        if not path.is_file():
            return None
        check_inside(path, confine)
        if path.stat().st_size > limits.MAX_IMAGE_BYTES:
            raise MalcomError(f"{path} is over the limit of {limits.MAX_IMAGE_BYTES:,} bytes for a batch.")
        return path.read_bytes()

    return read


def _join(names: list[str], source: str, read: Callable[[str], bytes | None]) -> ArraySet:
    images, labels = [], []
    for name in names:
        origin = source if source.endswith(name) else f"{demanded_split(source)[0]}/{name}"
        parse = _binary_batch if name.endswith(".bin") else _pickled_batch
        rows, numbers = parse(read(name) or b"", origin)
        images.append(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        labels.append(numbers)
    classes = _class_names(read, source)
    return ArraySet(np.concatenate(images), np.concatenate(labels), classes, source, layout="NHWC")


def _pickled_batch(content: bytes, origin: str) -> tuple[np.ndarray, np.ndarray]:
    batch = _plain_dict(content, origin)
    rows = batch.get("data")
    if not isinstance(rows, np.ndarray) or rows.dtype != np.uint8 or rows.shape[1:] != (IMAGE_BYTES,):
        raise MalcomError(f"{origin} is not a CIFAR batch: it has no 'data' of {IMAGE_BYTES} bytes an image.")
    labels = np.asarray(batch.get("fine_labels", batch.get("labels", [NO_LABEL] * len(rows))))
    if labels.size != len(rows):
        raise MalcomError(f"{origin} has {len(rows):,} images, but {labels.size:,} labels.")
    return rows, labels.reshape(-1)


def _binary_batch(content: bytes, origin: str) -> tuple[np.ndarray, np.ndarray]:
    # CIFAR-100's train.bin and test.bin put a coarse label before the fine one.
    label_bytes = 2 if PurePosixPath(origin).name in ("train.bin", "test.bin") else 1
    if not content or len(content) % (IMAGE_BYTES + label_bytes):
        raise MalcomError(f"{origin} is cut off, or not a binary CIFAR batch.")
    records = np.frombuffer(content, np.uint8).reshape(-1, IMAGE_BYTES + label_bytes)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _class_names(read: Callable[[str], bytes | None], source: str) -> Any:
    for name in NAME_FILES:
        if content := read(name):
            if name.endswith(".txt"):
                return content.split()
            meta = _plain_dict(content, f"{name} of {source}")
            return meta.get("fine_label_names", meta.get("label_names"))
    return None


def _plain_dict(content: bytes, origin: str) -> dict[str, Any]:
    try:
        loaded = _PlainUnpickler(io.BytesIO(content), encoding="bytes").load()
        if not isinstance(loaded, dict):
            raise MalcomError(f"it holds a {type(loaded).__name__}")
        return {_ascii(key): _built(value) for key, value in loaded.items()}
    except MalcomError as error:
        raise MalcomError(f"{origin} is a pickle, but not a CIFAR batch: {error}.") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MalcomError(f"{origin} is cut off or damaged ({error}).") from error


class _Call:
    """Records how the pickle would build a numpy object. Numpy itself never sees the pickle's state."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Dtype(_Call):
    def build(self) -> np.dtype:
        code = _ascii(self.arguments[0])
        if not re.fullmatch(r"[biufSU]\d+", code):
            raise MalcomError(f"it holds an array of type {code}")
        return np.dtype(code).newbyteorder(_ascii(self.state[1]))  # type: ignore[arg-type]


class _Array(_Call):
    def build(self) -> np.ndarray:
        _, shape, dtype, fortran, content = self.state
        return _from_buffer(content, dtype, shape, "F" if fortran else "C")


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...] = (), order: Any = "C") -> np.ndarray:
    built = dtype.build()
    return np.frombuffer(content, built, math.prod(shape)).reshape(shape, order=order)


def _built(value: Any) -> Any:
    return value.build() if isinstance(value, _Array) else value


def _ascii(word: Any) -> Any:
    return word.decode("latin1") if isinstance(word, bytes) else word


class _PlainUnpickler(pickle.Unpickler):
    """Admits plain containers and arrays of numbers, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        # Fresh functions each time: a pickle can set attributes on whatever it is handed.
        builders: dict[tuple[str, str], Callable[..., Any]] = {
            ("numpy", "ndarray"): lambda: None,
            ("numpy", "dtype"): lambda *arguments: _Dtype(*arguments),
            ("numpy.core.multiarray", "_reconstruct"): lambda *arguments: _Array(*arguments),
            ("numpy.core.multiarray", "scalar"): lambda dtype, content: _from_buffer(content, dtype).item(),
            ("numpy.core.numeric", "_frombuffer"): lambda *arguments: _from_buffer(*arguments[:4]),
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        try:
            return builders[module.replace("._core.", ".core."), name]
        except KeyError:
            raise MalcomError(f"it asks for {module}.{name}, and only plain data is read") from None
