"""Reads the format that `torch.save` wrote before 1.6, which torch 2.16 opens only by running its code.

A file is five pickles (a magic number, a version, the system, the content, the storages' keys) and then
each storage: its number of elements in 8 bytes, and the elements, all little-endian.
"""

import os
import pickle
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, BinaryIO

import torch
from torch import Tensor

_HEADER = [0x1950A86A20F9469CFC6C, 1001]
_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}
# What torch itself takes for plain data. Pickle's protocol 2 calls `builtins` by its name in Python 2.
_PLAIN_DATA = {
    *("collections.Counter", "_codecs.encode", "torch.Size", "torch.device", "torch.Tensor"),
    *(f"__builtin__.{name}" for name in ("bytearray", "complex", "set", "xrange")),
    *(str(value) for value in vars(torch).values() if type(value) is torch.dtype),
}


def read_legacy(file: BinaryIO, plain_data: Collection[str]) -> Any:
    """The file's dicts, lists and tensors, on the CPU. Nothing that the file names is imported or called.

    Args:
        file: A checkpoint, at its start.
        plain_data: Full names of further classes and functions that may stand beside the weights. What
            they would build is replaced by an empty placeholder.

    Raises:
        pickle.UnpicklingError: If the file names anything else, worded as by torch's own safe unpickler.
            A damaged file raises almost anything.
    """
    storages: dict[str, Tensor] = {}

    def next_pickle() -> Any:
        return _Unpickler(file, {*_PLAIN_DATA, *plain_data}, storages).load()

    if any(next_pickle() != expected for expected in _HEADER):
        raise pickle.UnpicklingError("The header is not that of torch.save.")
    _, content, keys = next_pickle(), next_pickle(), next_pickle()
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("The storages are not those that the tensors name.")
    for storage in (storages[key] for key in keys):
        count, memory = int.from_bytes(file.read(8), "little"), storage.view(torch.uint8).numpy()
        if count != len(storage) or file.readinto(memory) != len(memory):  # type: ignore[attr-defined]
            raise pickle.UnpicklingError("A storage is cut off.")
    return content


class _Placeholder:
    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _tensor(
    storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> Tensor:
    return storage.as_strided(shape, strides, storage.storage_offset() + offset)


def _parameter(data: Tensor | None = None, *_: Any) -> Tensor:
    """Before torch 0.4 a parameter starts empty, and its pickled state then sets its data."""
    return torch.empty(0) if data is None else data


def _tensor_with_attributes(build: Callable[..., Tensor], kind: Any, arguments: tuple, state: Any) -> Tensor:
    return build(*arguments)


_BUILDERS = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch.nn.parameter.Parameter": _parameter,
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
}


# The unpickler in Python: the one in C allocates whatever a damaged index into its memo asks for.
class _Unpickler(pickle._Unpickler):
    def __init__(self, file: BinaryIO, plain_data: Collection[str], storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="latin1")
        self._file, self._plain_data, self._storages = file, plain_data, storages
        self._bytes_left = os.fstat(file.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if full_name in _BUILDERS:
            return _BUILDERS[full_name]
        if full_name in self._plain_data:
            return _Placeholder
        if not self._file.read(1):
            raise pickle.UnpicklingError("The file ends within a name.")
        raise pickle.UnpicklingError(f"Unsupported global: GLOBAL {full_name}")

    def persistent_load(self, pid: Any) -> Tensor:
        """A storage as a flat tensor, which is filled once the pickles are read."""
        _, dtype, key, _, count, view = pid
        if key not in self._storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise pickle.UnpicklingError("The storages are larger than the file.")
            self._storages[key] = torch.empty(count, dtype=dtype)
        return self._storages[key].narrow(0, *view[1:]) if view else self._storages[key]
