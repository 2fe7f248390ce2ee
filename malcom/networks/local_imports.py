"""Let a network's Python file import the modules beside it, and not those beside an earlier one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_imported: set[str] = set()


@contextmanager
def importable(folder: Path) -> Iterator[None]:
    """What is imported from `folder` stays until the next call, since `forward` may import it again."""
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
    """Directly: libraries in a virtual environment below the folder must never be imported twice."""
    if "." in name or (spec := getattr(sys.modules[name], "__spec__", None)) is None:
        return False
    places = spec.submodule_search_locations or [spec.origin]
    return any(place and Path(place).parent == folder for place in places)
