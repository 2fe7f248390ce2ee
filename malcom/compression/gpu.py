"""LZW lengths of maps that lie on a torch device: by Triton on a CUDA card, otherwise on the CPU."""

import threading
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import torch

from malcom.compression.coder import LayerCoder
from malcom.compression.quantizer import fit_thresholds
from malcom.support.notes import warn

Kernel = Callable[[LayerCoder, torch.Tensor], torch.Tensor]

# (images, channels, height, width, levels): a usual layer, one that fills no warp, and a single cell.
_CHECKED_LAYERS = ((3, 24, 8, 8, 4), (2, 5, 7, 9, 7), (1, 1, 1, 1, 2))

_kernels: dict[torch.device, Kernel | None] = {}
_lock = threading.Lock()


def device_lengths(coder: LayerCoder, maps: torch.Tensor) -> torch.Tensor:
    """Compress a layer's maps. On Apple's GPU, the caller must be the only thread that uses it.

    Args:
        coder: the layer's quantizers and reference.
        maps: (N, C, H, W), on any device.

    Returns:
        C(x), C(xy) and C(yx), int32 (3, N, C). From Triton they stay on the card, and nothing waits for them.
    """
    coder.check_shape(tuple(maps.shape))
    maps = maps.detach().float()
    kernel = _kernel_for(maps.device) if coder.fits_flat_trie and len(maps) else None
    if kernel is not None:
        try:
            return kernel(coder, maps)
        except torch.OutOfMemoryError:  # No fault of the kernel's: a smaller batch will do.
            raise
        except Exception as error:  # Triton and CUDA raise many kinds, and the CPU can still do the work.
            _kernels[maps.device] = None
            _warn(maps.device, f"failed ({type(error).__name__}: {error})")
    return torch.from_numpy(coder.lengths(maps.cpu().numpy()))


def _kernel_for(device: torch.device) -> Kernel | None:
    """The kernel that has passed its check on this device, if any."""
    with _lock:
        if device not in _kernels:
            _kernels[device] = None
            if _has_triton(device):
                _kernels[device] = _checked_kernel(device)
        return _kernels[device]


def _has_triton(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("triton") is not None


def _load_kernel() -> Kernel:
    from malcom.compression.triton_kernel import triton_lengths

    return triton_lengths


def _checked_kernel(device: torch.device) -> Kernel | None:
    try:
        kernel = _load_kernel()
        if agrees_with_cpu(kernel, device):
            return kernel
        problem = "gave other lengths than the CPU kernel"
    except Exception as error:  # No C compiler, an old driver, a card that Triton does not know...
        problem = f"could not run ({type(error).__name__}: {error})"
    _warn(device, problem)
    return None


def agrees_with_cpu(kernel: Kernel, device: torch.device) -> bool:
    """Whether `kernel`, run on `device`, gives the CPU's lengths on seeded test maps."""
    random = np.random.default_rng(0)
    for count, channels, height, width, levels in _CHECKED_LAYERS:
        maps = random.standard_normal((count, channels, height, width), np.float32).clip(min=0)
        maps[:, 0] = 0
        thresholds = fit_thresholds(maps[0].reshape(channels, -1), levels)
        coder = LayerCoder(thresholds, random.integers(0, levels, (channels, height * width)), height, width)
        if not np.array_equal(
            kernel(coder, torch.from_numpy(maps).to(device)).cpu().numpy(), coder.lengths(maps)
        ):
            return False
    return True


def _warn(device: torch.device, problem: str) -> None:
    message = f"The GPU kernel on {device} {problem}. LZW lengths are computed on the CPU instead."
    warn(message)
