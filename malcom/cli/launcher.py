"""The core's one door to the dashboard, opened only when the dashboard is asked for."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from malcom.support.errors import MalcomError
from malcom.support.paths import bundle_root

if TYPE_CHECKING:
    import torch


def serve(pairs: Sequence[Any], **options: Any) -> Any:
    """Start the dashboard; see `dashboard.launch.serve`."""
    root = bundle_root()
    if str(root) not in sys.path[:1]:
        sys.path.insert(0, str(root))
    taken = getattr(sys.modules.get("dashboard"), "__file__", None)
    if taken and not Path(taken).resolve().is_relative_to(root / "dashboard"):
        raise MalcomError(f"{taken} is imported as `dashboard`, a name that the dashboard needs. Rename it.")
    return import_module("dashboard.launch").serve(pairs, **options)


def explore(
    model: "torch.nn.Module",
    train: Any,
    test: Any = None,
    ood: Mapping[str, Any] | None = None,
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    open_browser: bool = True,
    block: bool | None = None,
    **options: Any,
) -> Any:
    """Open the dashboard on a model in memory. `options` are those of `pair_from_memory`.

    In a script this serves until Ctrl+C. In a notebook, or with `block=False`, it returns at once with a
    handle that has `.url` and `.stop()`.
    """
    from malcom.pairs.in_memory import pair_from_memory

    pair = pair_from_memory(model, train, test, ood, **options)
    block = "ipykernel" not in sys.modules if block is None else block
    return serve(
        [pair], host=host, port=port, open_browser=open_browser, device=pair.settings.device, block=block
    )
