"""What turns feature maps into LZW lengths: a quantizer for each channel, and the reference's strings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from malcom.compression.coder import LayerCoder
from malcom.compression.gpu import device_lengths
from malcom.compression.hilbert import scan_order
from malcom.compression.quantizer import fit_thresholds, quantize
from malcom.features.inputs import Source
from malcom.features.sweep import Outputs, sweep
from malcom.networks.capture import Network
from malcom.networks.taps import Layer
from malcom.progress import Progress, silent

SAMPLE_IMAGES = 512
SAMPLE_VALUES = 8192


@dataclass(frozen=True)
class Encoder:
    """One coder for each tapped layer."""

    coders: tuple[LayerCoder, ...]

    @classmethod
    def build(
        cls, thresholds: Sequence[np.ndarray], reference_maps: Sequence[np.ndarray], scan: str = "hilbert"
    ) -> "Encoder":
        """From each layer's thresholds (C, levels − 1) and the reference's maps (C, H, W)."""
        coders = []
        for layer_thresholds, maps in zip(thresholds, reference_maps, strict=True):
            channels, height, width = maps.shape
            signals = maps.reshape(channels, -1)[:, scan_order(height, width, scan)]
            coders.append(
                LayerCoder(layer_thresholds, quantize(signals, layer_thresholds), height, width, scan)
            )
        return cls(tuple(coders))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], layers: Sequence[Layer], scan: str) -> "Encoder":
        return cls(
            tuple(
                LayerCoder(
                    arrays[f"thresholds.{i}"], arrays[f"reference.{i}"], layer.height, layer.width, scan
                )
                for i, layer in enumerate(layers)
            )
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name}.{i}": getattr(coder, name)
            for i, coder in enumerate(self.coders)
            for name in ("thresholds", "reference")
        }

    @property
    def thresholds(self) -> list[np.ndarray]:
        return [coder.thresholds for coder in self.coders]

    @property
    def c_y(self) -> np.ndarray:
        return np.concatenate([coder.c_y for coder in self.coders]).astype(np.int32)

    @property
    def length_type(self) -> type[np.unsignedinteger]:
        """The narrowest type for the lengths: two strings never take more codes than they have symbols."""
        longest = max(2 * coder.height * coder.width for coder in self.coders)
        return np.uint16 if longest <= np.iinfo(np.uint16).max else np.uint32

    def lengths(self, maps: Sequence[torch.Tensor]) -> np.ndarray:
        """C(x), C(xy) and C(yx), as (N, 3, D), of each layer's maps (N, C, H, W)."""
        return self.lengths_on_device(maps).cpu().numpy().astype(self.length_type)

    def lengths_on_device(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        """The same as int32, left on a CUDA card if they were computed there."""
        parts = [device_lengths(coder, layer) for coder, layer in zip(self.coders, maps, strict=True)]
        device = next((part.device for part in parts if not part.is_cpu), None)
        return torch.cat([part.to(device).transpose(0, 1) for part in parts], 2).contiguous()


def sample_channels(
    network: Network, drawn: Source, seed: int, progress: Progress = silent
) -> list[np.ndarray]:
    """For each layer, (C, M) values from seeded places in the maps of the `drawn` images."""
    per_image = -(-SAMPLE_VALUES // drawn.count)

    def reduce(outputs: Outputs) -> list[np.ndarray]:
        randoms = [np.random.default_rng([seed, index]) for index in outputs.inputs.indices]
        picked = []
        for maps in outputs.maps:
            count, channels, height, width = maps.shape
            size = min(per_image, height * width)
            cells = torch.from_numpy(
                np.stack([r.choice(height * width, size, replace=False) for r in randoms])
            )
            values = maps[torch.arange(count)[:, None], :, cells // width, cells % width]
            picked.append(values.reshape(-1, channels).cpu().numpy())
        return picked

    batches = []
    for picked, _ in sweep(network, drawn, reduce):
        if picked is not None:
            batches.append(picked)
            first = network.layers[0]
            done = sum(len(batch[0]) for batch in batches) // min(per_image, first.height * first.width)
            progress("Fitting the quantizers", done, drawn.count)
    return [np.ascontiguousarray(np.concatenate(layer).T) for layer in zip(*batches, strict=True)]


def fit_quantizers(samples: Sequence[np.ndarray], levels: int) -> list[np.ndarray]:
    return [fit_thresholds(layer_samples, levels) for layer_samples in samples]
