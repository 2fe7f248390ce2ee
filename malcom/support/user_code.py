"""Run a Python file that the user has named: a network's or a scorer's."""

import os
import re
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from malcom.support.errors import MalcomError

CODE = re.compile(r"(?P<file>.+\.py):(?P<name>[^:/\\]+)", re.IGNORECASE)
"""How a function or class in a file is named, as in net.py:build."""

PREFIX = "_malcom_user_"

_lock = threading.RLock()
_imported: set[str] = set()


@contextmanager
def run_file(path: Path, name: str) -> Iterator[Any]:
    """Run the file `path` and yield what it defines as `name`. Errors in the block name the file."""
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on an overlong name)
        raise MalcomError(f"{path} does not exist.")
    unique = f"{PREFIX}{uuid.uuid4().hex}"  # Two pairs may each have a net.py.
    module = sys.modules[unique] = ModuleType(unique)
    module.__file__ = str(path)
    try:
        with _lock, _importable(path.resolve().parent):
            # From the source: cached bytecode would hide an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
            if hasattr(module, name):
                yield getattr(module, name)
                return
    except (Exception, SystemExit) as error:
        raise MalcomError(f"{path}:{name} failed with {type(error).__name__}: {error}") from error
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == unique]
    raise MalcomError(f"{path} has no function or class {name!r}. It defines: {', '.join(own) or 'nothing'}.")


def modules() -> list[ModuleType]:
    """Return the files that have been run, and the modules that the last of them imported from beside it."""
    return [
        module for name, module in list(sys.modules.items()) if name.startswith(PREFIX) or name in _imported
    ]


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """Let a file import the modules beside it, and not those beside an earlier one.

    What is imported from `folder` stays until the next call, since `forward` may import it again.
    """
    for name in list(sys.modules):
        if name.partition(".")[0] in _imported:
            del sys.modules[name]
    _imported.clear()
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        _imported.update(name for name in set(sys.modules) - before if _lies_in(name, folder))
        sys.path.remove(str(folder))


def _lies_in(name: str, folder: Path) -> bool:
    """Whether the module lies directly in `folder`. Libraries in a venv below it must not be reloaded."""
    if "." in name or (spec := getattr(sys.modules[name], "__spec__", None)) is None:
        return False
    places = spec.submodule_search_locations or [spec.origin]
    return any(place and Path(place).parent == folder for place in places)
