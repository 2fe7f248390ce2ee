"""The pass that makes feature tables. Only the rows are kept: a batch's maps are dropped at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from malcom.errors import MalcomError
from malcom.features.encoder import Encoder
from malcom.features.inputs import Source, TensorSource
from malcom.features.sweep import Outputs, sweep
from malcom.features.table import FeatureTable
from malcom.networks.capture import Network
from malcom.progress import Progress, silent


@dataclass(frozen=True)
class Extractor:
    """A tapped network, and the encoder for its maps if they are to be compressed."""

    network: Network
    encoder: Encoder | None = None

    def table(self, source: Source, progress: Progress = silent, what: str = "Scoring") -> FeatureTable:
        return extract(self.network, [self.encoder], source, progress, what)[0]


def extract(
    network: Network,
    encoders: Sequence[Encoder | None],
    source: Source,
    progress: Progress = silent,
    what: str = "Scoring",
    batch_size: int | None = None,
) -> list[FeatureTable]:
    """One table for each encoder, from a single pass through the network."""

    def reduce(outputs: Outputs) -> dict[str, np.ndarray]:
        lengths = {f"lengths{i}": coder.lengths(outputs.maps) for i, coder in enumerate(encoders) if coder}
        inputs = outputs.inputs
        return {
            "logits": outputs.logits,
            "gap": outputs.gap,
            "labels": inputs.labels,
            "indices": inputs.indices,
        } | lengths

    columns: dict[str, _GrowingArray] = defaultdict(_GrowingArray)
    skipped: list[str] = []
    done = 0
    progress(what, done, source.count)
    for rows, messages in sweep(network, source, reduce, batch_size):
        skipped += messages
        for name, values in (rows or {}).items():
            columns[name].extend(values)
        done += len(messages) + (len(rows["indices"]) if rows else 0)
        progress(what, done, max(done, source.count))

    arrays = {name: column.array() for name, column in columns.items()} or _no_rows(network, encoders)
    return [
        FeatureTable(
            network.layers,
            arrays["logits"],
            arrays["gap"],
            arrays["labels"],
            arrays["indices"],
            lengths=arrays.get(f"lengths{i}"),
            reference_lengths=encoder.c_y if encoder else None,
            skipped=tuple(skipped),
        )
        for i, encoder in enumerate(encoders)
    ]


def capture(network: Network, image: torch.Tensor) -> Outputs:
    """The logits, means and whole maps of one image (1, C, H, W)."""
    for outputs, _ in sweep(network, TensorSource(image), lambda outputs: outputs):
        if outputs is not None:
            return outputs
    raise MalcomError("There is no image.")


def capture_maps(network: Network, image: torch.Tensor) -> list[np.ndarray]:
    """Each layer's maps (C, H, W) for one image (1, C, H, W)."""
    return [maps[0].cpu().numpy() for maps in capture(network, image).maps]


def _no_rows(network: Network, encoders: Sequence[Encoder | None]) -> dict[str, np.ndarray]:
    width = sum(layer.channels for layer in network.layers)
    common: dict[str, np.ndarray] = {
        "logits": np.zeros((0, 2), np.float32),
        "gap": np.zeros((0, width), np.float32),
        "labels": np.zeros(0, np.int64),
        "indices": np.zeros(0, np.int64),
    }
    no_lengths = np.zeros((0, 3, width), np.uint16)
    return common | {f"lengths{i}": no_lengths for i, coder in enumerate(encoders) if coder}


class _GrowingArray:
    """Rows gathered in one buffer: joining a list of batches would hold the table twice."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._like = np.zeros(0)

    def extend(self, rows: np.ndarray) -> None:
        self._buffer += rows.tobytes()
        self._like = rows

    def array(self) -> np.ndarray:
        return np.frombuffer(self._buffer, self._like.dtype).reshape(-1, *self._like.shape[1:])
