"""What a pair is made of, and how it is to be measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

import torch

from malcom.compression.compressors import LZW, Compressor, check_compressor
from malcom.compression.hilbert import SCANS
from malcom.compression.symbols import check_levels
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.data.sources import open_images
from malcom.features.inputs import check_seed
from malcom.networks.origin import Origin
from malcom.pairs.pair_file import PairFile
from malcom.scorers.registry import DEFECT_DETECTOR
from malcom.support.errors import MalcomError


@dataclass(frozen=True)
class Definition:
    """A pair file with its network loaded. No image has been read yet."""

    file: PairFile
    model: torch.nn.Module
    preprocessing: Preprocessing
    pretrained: bool = False
    """Whether the weights are a library's own, so that the network was trained on other images."""
    origin: Origin | None = None
    confine: Path | None = None
    """A folder that no source may lead out of."""
    in_memory: Mapping[str, ImageSet] = field(default_factory=dict)
    """Images that lie in no file, under the names that `file` gives as their sources."""
    notes: Sequence[str] = ()

    def open(self, source: str, split: str = "test") -> ImageSet:
        """Open one of the file's sources. From a source with several splits, `split` is taken."""
        if source in self.in_memory:
            return self.in_memory[source]
        return open_images(source, self.file.folder, split=split, confine=self.confine)

    @property
    def names_defect_detector(self) -> bool:
        """Whether the file's `detector` is the one for defects."""
        return (self.file.detector or "").strip().lower() == DEFECT_DETECTOR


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
    compressor: Compressor = LZW

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_levels(self.levels)
        check_compressor(self.compressor)
        for name, least in (("fit_size", 2), ("limit", 1), ("reference", 0), ("batch_size", 1)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or value < least):
                raise MalcomError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        if self.scan not in SCANS:
            raise MalcomError(f"scan must be one of {', '.join(SCANS)}, not {self.scan!r}.")
        for name in ("seed", "fit_size", "limit", "levels", "reference", "batch_size"):
            if getattr(self, name) is not None:  # numpy's integers would not go into a cache key
                object.__setattr__(self, name, int(getattr(self, name)))
