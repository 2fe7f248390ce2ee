"""Modules that have moved can still be imported from where a release had them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "malcom.detectors.pooled": "malcom.scorers.pooling",
    "malcom.detectors.saving": "malcom.detectors.loading",
    "malcom.errors": "malcom.support.errors",
    "malcom.features.table": "malcom.table",
    "malcom.metrics": "malcom.scorers.metrics",
    "malcom.pair_file": "malcom.pairs.pair_file",
    "malcom.video.sharing": "malcom.federated.sharing",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`. The old name gives the same module, not a copy."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Return a spec if the module `name` has moved, and None for any other."""
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Return None, so that Python makes an empty module for `spec`."""
        return None  # noqa: RET501

    def exec_module(self, module: ModuleType) -> None:
        """Replace the empty `module` in `sys.modules` with the one at the new path."""
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.append(MovedModules())  # type: ignore[arg-type]
