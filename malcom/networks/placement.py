"""The device and the precision in which a model is run."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from malcom.errors import MalcomError
from malcom.networks.copies import private_copy, unwrap
from malcom.networks.survey import Survey, survey

_ACCELERATOR_LOCK = threading.RLock()


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    def move(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    @contextmanager
    def running(self) -> Iterator[None]:
        """No gradients and no reduced precision, whatever the caller has switched on."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            if self.device.type == "cpu":
                yield
                return
            # One pass at a time: Apple's backend is not thread-safe, and the TF32 switch is global.
            # TF32 keeps 10 bits of each number, which flips far more symbols than float32's noise does.
            with _ACCELERATOR_LOCK:
                before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
                try:
                    yield
                finally:
                    torch.backends.cudnn.allow_tf32 = before


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """A device that exists here. "auto" is a CUDA card, else Apple's GPU, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise MalcomError(f"{name!r} is not a device. Use auto, cpu, cuda, cuda:N or mps.") from error
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MalcomError(f"The device {name} is not available on this machine. Use auto or cpu.") from error
    return device


def candidate_devices(model: nn.Module, name: str | torch.device) -> list[torch.device]:
    """The devices to try. A model that makes CPU tensors in `forward` runs on the CPU only."""
    if name != "auto":
        return [resolve_device(name)]
    own = next((weight.device for weight in model.parameters() if not weight.is_cpu), None)
    return list(dict.fromkeys([own or resolve_device(name), torch.device("cpu")]))


def place(model: nn.Module, example: Tensor, devices: Sequence[torch.device]) -> tuple[Placement, Survey]:
    """The first way in which the model runs: in float32 if it can, else in its own precision."""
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
                    return placement, survey(private_copy(model, placement.move), image)
            except MalcomError:
                raise
            except Exception as error:  # The user's forward() may raise anything.
                failure = error
    assert failure is not None
    raise model_failure(example, failure) from failure


def model_failure(images: Tensor, error: Exception) -> MalcomError:
    shape = "×".join(map(str, images.shape[1:]))
    return MalcomError(
        f"The model fails on images of {shape} (channels × height × width): {type(error).__name__}: {error}"
    )
