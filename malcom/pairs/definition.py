"""What a pair is made of, and how it is to be measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

import torch

from malcom.compression.hilbert import SCANS
from malcom.compression.symbols import check_levels
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.features.inputs import check_seed
from malcom.networks.origin import Origin
from malcom.support.errors import MalcomError

SetSpec = str | ImageSet
"""Images, or a source as a pair file gives it, opened only when it is needed."""


@dataclass(frozen=True)
class Definition:
    """A pair's network, preprocessing and image sources, before any of them is read."""

    name: str
    model: torch.nn.Module
    preprocessing: Preprocessing
    train: SetSpec
    test: SetSpec | None = None
    calibration: SetSpec | None = None
    near: Mapping[str, SetSpec] = field(default_factory=dict)
    far: Mapping[str, SetSpec] = field(default_factory=dict)
    layers: Sequence[str] | None = None
    classes: Sequence[str] | None = None
    """The network's own class names, if it has any."""
    description: str = ""
    folder: Path = Path()
    """What sources are relative to."""
    confine: Path | None = None
    """A folder that no source may lead out of."""
    origin: Origin | None = None
    notes: Sequence[str] = ()
    unseen: Sequence[str] = ()
    """Classes that are kept out of the in-distribution sets, and form a near OOD set."""
    pretrained: bool = False
    """Whether the weights are a library's own, so that the network was trained on other images."""
    head: bool | None = None
    """Whether the network's output is logits (True) or an embedding (False). None finds out."""
    detector: str | None = None
    """The name of its default detector; None leaves that to the layout of its images."""
    network_saw_train: bool | None = None
    """Whether the network was trained on `train`; None leaves that to its classes."""
    normal: Sequence[str] = ()
    """The classes or folders that are normal; the rest are faulty. Empty leaves that to names and masks."""
    keeps_framing: bool = False
    """Whether the pair file sets the framing, which then holds for patch-knn too."""


@dataclass(frozen=True)
class Settings:
    """How a pair is sampled and measured. The fields are the arguments of `open_pair`."""

    seed: int = 0
    fit_size: int | None = None
    limit: int | None = None
    levels: int = 4
    scan: str = "hilbert"
    reference: int | None = None
    """An index into the fitting images; None draws one by seed."""
    device: str = "auto"
    batch_size: int | None = None
    """How many images go through the network at a time; None chooses. It is in no cache key."""

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_levels(self.levels)
        for name, least in (("fit_size", 2), ("limit", 1), ("reference", 0), ("batch_size", 1)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or value < least):
                raise MalcomError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        if self.scan not in SCANS:
            raise MalcomError(f"scan must be one of {', '.join(SCANS)}, not {self.scan!r}.")
        for name in ("seed", "fit_size", "limit", "levels", "reference", "batch_size"):
            if getattr(self, name) is not None:  # numpy's integers would not go into a cache key
                object.__setattr__(self, name, int(getattr(self, name)))
