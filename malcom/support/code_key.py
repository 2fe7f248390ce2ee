"""A cache key for what some Python object would compute: its loaded code, and the values that it reads.

A file's text would not do. A notebook has none, and a file may be edited after it was run.
"""

import dis
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from malcom.support.storage import digest

_LIBRARIES = ("site-packages", "dist-packages", sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))


def code_key(value: Any) -> str:
    """Return a key that follows `value` into the user's functions, classes, modules and global values.

    It is the same in any process, and after a change to comments. A library counts by its version.
    """
    return digest(*_parts(value, {}))


class Edits:
    """Notices when a user changes what a class computes within one process, as in a notebook."""

    def __init__(self) -> None:
        self._states = WeakKeyDictionary[type, tuple[str, int]]()
        self._lock, self._running = threading.RLock(), 0

    def count(self, kind: type) -> int:
        """Return how often the `code_key` of `kind` was found changed since the first call."""
        with self._lock:
            if kind not in self._states or not self._running:
                key = code_key(kind)
                last, count = self._states.get(kind, (key, 0))
                self._states[kind] = key, count + (key != last)
            return self._states[kind][1]

    @contextmanager
    def ignored(self) -> Iterator[None]:
        """Count no change made within the block: a class that runs may fill a log, or draw random numbers."""
        with self._lock:
            for kind in list(self._states):
                self.count(kind)
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                for kind, (_, count) in list(self._states.items()):
                    self._states[kind] = code_key(kind), count


edits = Edits()


def _parts(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[Any]:
    """`seen` numbers the objects met so far. It holds them too, so that no temporary one hands its id on."""
    if isinstance(value, str | bytes | int | float | complex | None):
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield sorted(digest(*_parts(each, dict(seen))) for each in value)
    elif type(value) is np.ndarray and not value.dtype.hasobject:
        yield value
    elif id(value) in seen:
        yield ["again", seen[id(value)][0]]
    else:
        if not isinstance(value, tuple):  # Whether equal tuples are one object is up to the compiler.
            seen[id(value)] = len(seen), value
        contents = _contents(value)
        yield [type(value).__name__, len(contents)]
        for each in contents:
            yield from _parts(each, seen)


def _contents(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        return _function_contents(value)
    if isinstance(value, ModuleType | type):
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if module in sys.builtin_module_names or _is_library(
            getattr(sys.modules.get(module), "__file__", "")
        ):
            return [value.__name__, _version(module)]
        own = [(key, each) for key, each in vars(value).items() if callable(each) or not key.startswith("__")]
        return [*getattr(value, "__bases__", ()), *own]
    if isinstance(value, property):
        return [value.fget]
    try:
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return [value.detach().cpu().double().numpy()]
        if wrapped := getattr(value, "__wrapped__", None):
            return [wrapped]
        # What pickle would store, though nothing is pickled.
        return [list(each) if isinstance(each, Iterator) else each for each in value.__reduce_ex__(4)]
    except Exception:  # a lock or an open file, which decides no result
        return []


def _function_contents(function: FunctionType) -> list[Any]:
    code, cells = function.__code__, []
    if _is_library(code.co_filename):  # It may be a decorator's wrapper.
        names = function.__module__, function.__qualname__, function.__name__
        return [*names, _version(function.__module__), getattr(function, "__wrapped__", None)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            cells.append(cell.cell_contents)
    steps = list(_instructions(code))
    read, written, imported = (
        {step.argval for step in steps if step.opname == name}
        for name in ("LOAD_GLOBAL", "STORE_GLOBAL", "IMPORT_NAME")
    )
    values = [function.__globals__.get(name) for name in sorted(read - written)]
    sources = map(_source_of, sorted(imported))
    return [code, function.__defaults__, function.__kwdefaults__, *cells, *values, *sources]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _source_of(module: str) -> bytes | None:
    """The text of a user's `module` that a function imports only when it runs."""
    with suppress(ImportError, ValueError, OSError):
        if (spec := find_spec(module)) and spec.origin and not _is_library(spec.origin):
            return Path(spec.origin).read_bytes()
    return None


def _is_library(file: str | None) -> bool:
    return bool(file) and (any(place in str(file) for place in _LIBRARIES) or str(file).startswith("<frozen"))


def _version(module: str | None) -> str:
    return str(getattr(sys.modules.get(str(module).partition(".")[0]), "__version__", ""))
