"""From feature maps to compressed lengths: a quantizer for each channel, and the reference's strings."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from malcom.compression.coder import LayerCoder
from malcom.compression.compressors import LZW, Compressor
from malcom.compression.gpu import device_lengths
from malcom.compression.hilbert import scan_order
from malcom.compression.quantizer import fit_thresholds, quantize
from malcom.features import cluster
from malcom.features.bank import SAMPLE_CELLS, Bank, CellReader
from malcom.features.inputs import Source
from malcom.networks.capture import Network
from malcom.support.memo import Memoizing, memoized
from malcom.support.progress import Progress, silent
from malcom.table import Layer

SAMPLE_IMAGES = 512
SAMPLE_VALUES = 8192

Reduce = Callable[[Iterable[int], list[torch.Tensor]], Any]
MapPass = Callable[[Reduce], Iterable[Any]]


@dataclass(frozen=True)
class Encoder:
    """One coder for each tapped layer."""

    coders: tuple[LayerCoder, ...]

    @classmethod
    def build(
        cls,
        thresholds: Sequence[np.ndarray],
        reference_maps: Sequence[np.ndarray],
        scan: str = "hilbert",
        compressor: Compressor = LZW,
    ) -> "Encoder":
        """Return the encoder for each layer's `thresholds` (C, levels − 1) and `reference_maps` (C, H, W).

        `scan` is the order in which a map's cells are read, and `compressor` measures the strings.
        """
        coders = []
        for layer_thresholds, maps in zip(thresholds, reference_maps, strict=True):
            channels, height, width = maps.shape
            signals = maps.reshape(channels, -1)[:, scan_order(height, width, scan)]
            coders.append(
                LayerCoder(
                    layer_thresholds, quantize(signals, layer_thresholds), height, width, scan, compressor
                )
            )
        return cls(tuple(coders))

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, np.ndarray],
        layers: Sequence[Layer],
        scan: str,
        compressor: Compressor = LZW,
    ) -> "Encoder":
        """Return the encoder whose `to_arrays` gave `arrays`, for these `layers`, `scan` and `compressor`."""
        return cls(
            tuple(
                LayerCoder(
                    arrays[f"thresholds.{i}"],
                    arrays[f"reference.{i}"],
                    layer.height,
                    layer.width,
                    scan,
                    compressor,
                )
                for i, layer in enumerate(layers)
            )
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return each layer's thresholds and reference strings, by name, for storing."""
        return {
            f"{name}.{i}": getattr(coder, name)
            for i, coder in enumerate(self.coders)
            for name in ("thresholds", "reference")
        }

    @property
    def compressor(self) -> Compressor:
        """What measures the strings."""
        return self.coders[0].compressor

    @property
    def thresholds(self) -> list[np.ndarray]:
        """Each layer's thresholds, (C, levels − 1)."""
        return [coder.thresholds for coder in self.coders]

    @property
    def c_y(self) -> np.ndarray:
        """The reference's lengths, int32 (D,), for all layers side by side."""
        return np.concatenate([coder.c_y for coder in self.coders]).astype(np.int32)

    @property
    def length_type(self) -> type[np.unsignedinteger]:
        """The narrowest type for the lengths: a string never takes more LZW codes than it has symbols."""
        longest = max(2 * coder.height * coder.width for coder in self.coders)
        return np.uint16 if self.compressor == LZW and longest <= np.iinfo(np.uint16).max else np.uint32

    def lengths(self, maps: Sequence[torch.Tensor]) -> np.ndarray:
        """C(x), C(xy) and C(yx), as (N, 3, D), of each layer's maps (N, C, H, W)."""
        return self.lengths_on_device(maps).cpu().numpy().astype(self.length_type)

    def lengths_on_device(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return `lengths(maps)` as an int32 tensor, left on a CUDA card if computed there."""
        parts = [device_lengths(coder, layer) for coder, layer in zip(self.coders, maps, strict=True)]
        device = next((part.device for part in parts if not part.is_cpu), None)
        return torch.cat([part.to(device).transpose(0, 1) for part in parts], 2).contiguous()


class FirstPass(Memoizing):
    """The small pass that fits the quantizers and the bank of normal cells. It runs when needed.

    Args:
        run: sends the drawn images through the network, and yields what its argument makes of each
            batch's numbers (n,) and maps [(n, C, H, W)].
        count: how many images were drawn.
        seed: draws the places in their maps.
        reader: gives the cells for a bank; None if there is to be none.
    """

    def __init__(
        self,
        run: MapPass,
        count: int,
        seed: int,
        progress: Progress = silent,
        reader: CellReader | None = None,
    ):
        super().__init__()
        self._run, self._count, self._seed, self._progress = run, count, seed, progress
        self._reader = reader

    @classmethod
    def over(
        cls, network: Network, drawn: Source, seed: int, progress: Progress = silent, bank: bool = False
    ) -> "FirstPass":
        """Return the pass of `network` over the images of `drawn`. With `bank`, it samples cells too."""

        def run(reduce: Reduce) -> Iterator[Any]:
            swept = cluster.sweep(
                network, drawn, lambda outputs: reduce(outputs.inputs.indices, outputs.maps)
            )
            return (result for result, _ in swept if result is not None)

        return cls(run, drawn.count, seed, progress, CellReader.choose(network) if bank else None)

    def encoder(
        self,
        reference: Sequence[np.ndarray],
        levels: int,
        scan: str = "hilbert",
        compressor: Compressor = LZW,
    ) -> Encoder:
        """Return the encoder of `levels` symbols for a `reference` image's maps, (C, H, W) for each layer."""
        return Encoder.build(self.thresholds(levels), reference, scan, compressor)

    def bank(self) -> Bank:
        """Return the bank of normal cells."""
        assert self._reader is not None
        cells, origins = (np.concatenate([batch[i] for batch in self._batches()]) for i in (-2, -1))
        return Bank.fit(self._reader, cells, origins, self._seed)

    @memoized
    def values(self) -> list[np.ndarray]:
        """Return, for each layer, (C, M) values from seeded places in the drawn images' maps."""
        layers = list(zip(*self._batches(), strict=True))[: -2 if self._reader else None]
        return [np.ascontiguousarray(np.concatenate(layer).T) for layer in layers]

    @memoized
    def thresholds(self, levels: int) -> list[np.ndarray]:
        """Return, for each layer, the quantizers' thresholds (C, levels − 1)."""
        return [fit_thresholds(values, levels) for values in self.values()]

    @memoized
    def _batches(self) -> list[list[np.ndarray]]:
        """For each batch, each layer's values; then, for a bank, the cells and their origins."""
        what = "Sampling normal places" if self._reader else "Sampling feature maps"
        batches, done = [], 0
        for count, picked in self._run(partial(_pick, self._count, self._seed, self._reader)):
            batches.append(picked)
            self._progress(what, done := done + count, self._count)
        return batches


def _pick(
    drawn: int, seed: int, reader: CellReader | None, numbers: Iterable[int], layers: list[torch.Tensor]
) -> tuple[int, list[np.ndarray]]:
    numbers = list(numbers)
    randoms, picked = [np.random.default_rng([seed, number]) for number in numbers], []
    for maps in layers:
        count, channels, height, width = maps.shape
        size = min(-(-SAMPLE_VALUES // drawn), height * width)
        cells = torch.from_numpy(np.stack([r.choice(height * width, size, False) for r in randoms]))
        values = maps[torch.arange(count)[:, None], :, cells // width, cells % width]
        picked.append(values.reshape(-1, channels).cpu().numpy())
    if reader:
        picked += reader.sample(layers, numbers, -(-SAMPLE_CELLS // drawn), seed)
    return len(randoms), picked
