"""The device and the precision in which a model is run."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from malcom.networks.backbones import Backbone, survey_for_images
from malcom.networks.copies import private_copy, unwrap
from malcom.networks.survey import Survey
from malcom.support.errors import MalcomError
from malcom.support.notes import warn

_ACCELERATOR_LOCK = threading.RLock()
_NOT_THREAD_SAFE = {"mps"}


class OutOfMemoryError(MalcomError):
    """A batch does not fit into the device's memory."""


def exclusive(device: torch.device) -> AbstractContextManager[Any]:
    """Return the lock to hold around work on `device`: Apple's GPU takes one thread at a time."""
    return _ACCELERATOR_LOCK if device.type in _NOT_THREAD_SAFE else nullcontext()


@dataclass(frozen=True)
class Placement:
    """A device, a floating-point type and, if not the whole model runs, its backbone."""

    device: torch.device
    dtype: torch.dtype
    backbone: Backbone | None = None

    def copy(self, model: nn.Module, detach: bool = False) -> nn.Module:
        """Return a private copy of `model` that runs here. With `detach`, its weights get no gradients."""
        copy = private_copy(unwrap(model), lambda tensor: self.move(tensor.detach() if detach else tensor))
        return self.backbone.cut(copy) if self.backbone else copy

    def move(self, tensor: Tensor) -> Tensor:
        """The tensor on this device and, unless it holds whole numbers, in this type."""
        with exclusive(self.device):
            return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    @contextmanager
    def running(self) -> Iterator[None]:
        """No gradients and no reduced precision, whatever the caller has switched on."""
        no_tf32 = _without_tf32() if self.device.type == "cuda" else nullcontext()
        no_autocast = torch.autocast(self.device.type, enabled=False)
        with torch.no_grad(), no_autocast, exclusive(self.device), no_tf32:
            yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """TF32 keeps 10 bits of each number, which flips far more symbols than float32's noise does."""
    cudnn: Any = torch.backends.cudnn
    with _ACCELERATOR_LOCK, ExitStack() as restore:  # One pass at a time: the switches are global.
        # torch has older and newer switches, and raises where it reads a mix, as in `cudnn.flags`. The older
        # ones set both kinds, so they go first. Reading them fails if the user has mixed the two already.
        has_newer = hasattr(torch.backends, "fp32_precision")
        newer = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul) if has_newer else ()
        for switch in newer:
            restore.callback(_set_precision, switch, switch.fp32_precision)
        with suppress(RuntimeError):
            if cudnn.allow_tf32:
                cudnn.allow_tf32 = False
                restore.callback(setattr, cudnn, "allow_tf32", True)
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                torch.set_float32_matmul_precision("highest")
                restore.callback(torch.set_float32_matmul_precision, precision)
        for switch in newer:
            if switch.fp32_precision == "tf32":
                switch.fp32_precision = "ieee"
        yield


def _set_precision(switch: Any, precision: str) -> None:
    if switch.fp32_precision != precision:  # A switch that is never set goes on following its parent.
        switch.fp32_precision = precision


def area_resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Average `maps` (N, C, H, W) down to `size`, as `interpolate(mode="area")` does.

    Apple's GPU refuses that function unless the sizes divide.
    """
    (height, width), (rows, columns) = maps.shape[2:], size
    if height % rows == 0 and width % columns == 0:
        return functional.avg_pool2d(maps, (height // rows, width // columns))
    down, across = (
        functional.adaptive_avg_pool1d(torch.eye(old), new).to(maps)
        for old, new in ((height, rows), (width, columns))
    )
    with torch.autocast(maps.device.type, enabled=False):
        return down.T @ maps @ across


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device `name`, if it works here. "auto" is CUDA, else Apple's GPU, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise MalcomError(f"{name!r} is not a device. Use auto, cpu, cuda, cuda:N or mps.") from error
    try:
        with exclusive(device):
            torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MalcomError(f"The device {name} is not available on this machine. Use auto or cpu.") from error
    return device


def candidate_devices(model: nn.Module, name: str | torch.device) -> list[torch.device]:
    """Return the devices on which to try `model`, best first, for the device `name`.

    "auto" ends with the CPU, since a model that makes CPU tensors in `forward` runs nowhere else.
    """
    if name != "auto":
        return [resolve_device(name)]
    if any(type(module).__module__.startswith("torch.ao.nn.quantized") for module in model.modules()):
        return [torch.device("cpu")]  # torch's quantized operations exist only there.
    own = next((weight.device for weight in model.parameters() if not weight.is_cpu), None)
    return list(dict.fromkeys([own or resolve_device(name), torch.device("cpu")]))


def place(
    model: nn.Module, example: Tensor, devices: Sequence[torch.device], layers: Sequence[str] | None = None
) -> tuple[Placement, Survey]:
    """Find the first way in which a model runs: in float32 if it can, else in its own precision.

    Args:
        model: it is left as it is.
        example: images (N, C, H, W), of which the first is tried.
        devices: the devices to try, best first.
        layers: the taps that the user named, if any.

    Returns:
        Where it ran, and what that pass showed of it.
    """
    model = unwrap(model)
    if not isinstance(example, Tensor) or example.ndim != 4 or not len(example):
        given = tuple(example.shape) if isinstance(example, Tensor) else type(example).__name__
        raise MalcomError(f"Images must be a tensor of shape (images, channels, height, width), not {given}.")
    if any(nn.parameter.is_lazy(weight) or weight.is_meta for weight in model.parameters()):
        raise MalcomError(
            "The model has layers without weights (lazy, or on the meta device). Load them first."
        )
    own_types = [weight.dtype for weight in model.parameters() if weight.is_floating_point()]
    failure = None
    for dtype in dict.fromkeys([torch.float32, *own_types[:1]]):
        for device in devices:
            placement = Placement(device, dtype)
            try:
                with placement.running():
                    image = example[:1].to(device, dtype)
                    backbone, found = survey_for_images(placement.copy(model), image, layers)
            except MalcomError:
                raise
            except Exception as error:  # The user's forward() may raise anything.
                failure = error
                continue
            if device != devices[0]:
                warn(
                    f"The model fails on {devices[0]} ({type(failure).__name__}: {failure}), so it runs on "
                    'the CPU. Fix that, or ask for the CPU: --device cpu, or device="cpu".'
                )
            return replace(placement, backbone=backbone), found
    assert failure is not None
    raise model_failure(example, failure) from failure


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error says that a device's memory, or the machine's, is full."""
    if isinstance(error, OutOfMemoryError | torch.OutOfMemoryError | MemoryError):
        return True
    # torch has no type for it on Apple's GPU or on the CPU.
    return type(error) is RuntimeError and any(
        sign in str(error) for sign in ("out of memory", "DefaultCPUAllocator")
    )


def model_failure(images: Tensor, error: Exception) -> MalcomError:
    """The error to raise when a model raised `error` on `images` (N, C, H, W)."""
    shape = "×".join(map(str, images.shape[1:]))
    if is_out_of_memory(error):
        return OutOfMemoryError(
            f"There is not enough memory for the model and an image of {shape}. Close other programs, use "
            "smaller images, or choose another --device."
        )
    return MalcomError(
        f"The model fails on images of {shape} (channels × height × width): {type(error).__name__}: {error}"
    )
