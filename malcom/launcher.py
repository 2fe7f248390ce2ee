"""The core's one door to the dashboard, opened only when the dashboard is asked for."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from malcom.errors import MalcomError
from malcom.paths import bundle_root


def serve(pairs: Sequence[Any], **options: Any) -> Any:
    """Start the dashboard; see `dashboard.launch.serve`."""
    root = bundle_root()
    if str(root) not in sys.path[:1]:
        sys.path.insert(0, str(root))
    taken = getattr(sys.modules.get("dashboard"), "__file__", None)
    if taken and not Path(taken).resolve().is_relative_to(root / "dashboard"):
        raise MalcomError(f"{taken} is imported as `dashboard`, a name that the dashboard needs. Rename it.")
    return import_module("dashboard.launch").serve(pairs, **options)
