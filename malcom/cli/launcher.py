"""Start the dashboard from the core. It is imported only when it is asked for."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def serve(pairs: Sequence[Any], **options: Any) -> Any:
    """Start the dashboard on `pairs`, and return its handle. `options` go to its `launch.serve`."""
    from malcom_dashboard import launch

    return launch.serve(pairs, **options)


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
    """Open the dashboard on a model in memory.

    Args:
        model: the trained network.
        train: the images to fit on: a float tensor (N, C, H, W) as the model takes it, (images, labels), a
            Dataset, a loader, or a path.
        test: other in-distribution images, in any of those forms. None holds some of `train` out.
        ood: OOD sets in those forms, by name.
        port: the port to listen on; None takes the first free one from 8501.
        host: the address to listen on; by default this computer only.
        open_browser: whether to open the page.
        block: whether to serve until Ctrl+C. None does so in a script, but not in a notebook.
        options: further arguments of `pair_from_memory`, such as `classes`, `layers`, `mean` and `std`.

    Returns:
        A handle with `.url` and `.stop()`.
    """
    from malcom.compression.compressors import require_lzw
    from malcom.pairs.in_memory import pair_from_memory

    pair = pair_from_memory(model, train, test, ood, **options)
    require_lzw(pair.settings.compressor, "The dashboard")
    block = "ipykernel" not in sys.modules if block is None else block
    return serve(
        [pair], host=host, port=port, open_browser=open_browser, device=pair.settings.device, block=block
    )
