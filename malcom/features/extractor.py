"""The pass that makes feature tables. Only the rows are kept: a batch's maps are dropped at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch

from malcom.data.preprocessing import Preprocessing
from malcom.features.encoder import SAMPLE_IMAGES, Encoder, FirstPass
from malcom.features.inputs import Source, TensorSource
from malcom.features.sweep import Outputs, sweep
from malcom.networks.capture import Network
from malcom.networks.origin import Origin
from malcom.networks.watch import WeightsWatch
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent
from malcom.table import ClassMeans, FeatureTable


@dataclass(frozen=True)
class Extractor:
    """The way from images to a feature table.

    Args:
        network: the tapped network.
        encoder: turns its maps into LZW lengths; None leaves those out.
        weights: the model's weights as they were at the fit, if they have a fingerprint.
        preprocessing: turns files into the network's input; None for a fit on tensors.
        classes: a name for each prediction.
        origin: where the network can be found again.
        class_means: give the predictions of a network without a head.
    """

    network: Network
    encoder: Encoder | None = None
    weights: WeightsWatch | None = None
    preprocessing: Preprocessing | None = None
    classes: Sequence[str] | None = None
    origin: Origin | None = None
    class_means: ClassMeans | None = None

    @classmethod
    def fit(
        cls,
        tap: Callable[[torch.Tensor], Network],
        source: TensorSource,
        levels: int | None,
        seed: int,
        progress: Progress = silent,
    ) -> "Extractor":
        """Return an extractor for images like those of `source`.

        Args:
            tap: makes the network, given an example image (1, C, H, W).
            levels: how many symbols the maps are quantized to; None if they are not to be compressed.
            seed: draws the quantizers' sample, whose first image is the reference.
        """
        drawn = source.draw(SAMPLE_IMAGES, seed) if levels else source
        reference = drawn.peek()
        network, encoder, weights = tap(torch.zeros_like(reference)), None, None
        if levels:
            encoder = FirstPass.over(network, drawn, seed, progress).encoder(
                capture_maps(network, reference), levels
            )
        with suppress(TypeError, RuntimeError):  # sparse and quantized tensors have no fingerprint
            weights = WeightsWatch(network.model)
        return cls(network, encoder, weights)

    def table(self, source: Source, progress: Progress = silent, what: str = "Scoring") -> FeatureTable:
        """The rows of all the readable images of `source`. `what` names the work for `progress`."""
        table = extract(self.network, [self.encoder], source, progress, what)[0]
        return replace(table, class_means=self.class_means)

    def table_and_maps(self, images: torch.Tensor) -> tuple[FeatureTable, dict[str, np.ndarray]]:
        """The rows of a few images (n, C, H, W), and each layer's whole maps (n, C, H, W), from one pass."""

        def reduce(outputs: Outputs) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
            lengths = {"lengths": self.encoder.lengths(outputs.maps)} if self.encoder else {}
            return outputs.rows() | lengths, [maps.cpu().numpy() for maps in outputs.maps]

        batches = [batch for batch, _ in sweep(self.network, TensorSource(images), reduce) if batch]
        if not batches:
            raise MalcomError("There is no image.")
        rows, maps = zip(*batches, strict=True)
        arrays = {name: np.concatenate([part[name] for part in rows]) for name in rows[0]}
        if self.encoder:
            arrays["reference_lengths"] = self.encoder.c_y
        names = [layer.name for layer in self.network.layers]
        whole = dict(zip(names, map(np.concatenate, zip(*maps, strict=True)), strict=True))
        return FeatureTable.from_arrays(arrays, self.network, class_means=self.class_means), whole


def extract(
    network: Network,
    encoders: Sequence[Encoder | None],
    source: Source,
    progress: Progress = silent,
    what: str = "Scoring",
    batch_size: int | None = None,
) -> list[FeatureTable]:
    """One table for each encoder, from a single pass through the network."""

    coders = {f"lengths{i}": coder for i, coder in enumerate(encoders) if coder}

    def measure(maps: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: coder.lengths_on_device(maps) for name, coder in coders.items()}

    def reduce(outputs: Outputs) -> dict[str, np.ndarray]:
        lengths = {name: outputs.measured[name].astype(coder.length_type) for name, coder in coders.items()}
        return outputs.rows() | lengths

    columns: dict[str, _GrowingArray] = defaultdict(_GrowingArray)
    skipped: list[str] = []
    done = 0
    progress(what, done, source.count)
    for rows, messages in sweep(network, source, reduce, batch_size, measure):
        skipped += messages
        for name, values in (rows or {}).items():
            columns[name].extend(values)
        done += len(messages) + (len(rows["indices"]) if rows else 0)
        progress(what, done, max(done, source.count))

    arrays = {name: column.array() for name, column in columns.items()} or _no_rows(network, encoders)
    lengths = [
        {"lengths": arrays.pop(f"lengths{i}"), "reference_lengths": encoder.c_y} if encoder else {}
        for i, encoder in enumerate(encoders)
    ]
    return [FeatureTable.from_arrays(arrays | own, network, skipped=tuple(skipped)) for own in lengths]


def capture(network: Network, image: torch.Tensor) -> Outputs:
    """Run `network` on one `image` (1, C, H, W), and return its logits, means and whole maps on the CPU."""

    def fetch_maps(outputs: Outputs) -> Outputs:
        return replace(outputs, maps=[maps.cpu() for maps in outputs.maps])

    for outputs, _ in sweep(network, TensorSource(image), fetch_maps):
        if outputs is not None:
            return outputs
    raise MalcomError("There is no image.")


def capture_maps(network: Network, image: torch.Tensor) -> list[np.ndarray]:
    """Run `network` on one `image` (1, C, H, W), and return each layer's maps (C, H, W)."""
    return [maps[0].numpy() for maps in capture(network, image).maps]


def _no_rows(network: Network, encoders: Sequence[Encoder | None]) -> dict[str, np.ndarray]:
    rows = capture(network, network.random_images(1)).rows()
    no_lengths = np.zeros((0, 3, rows["gap"].shape[1]), np.uint16)
    lengths = {f"lengths{i}": no_lengths for i, coder in enumerate(encoders) if coder}
    return {name: values[:0] for name, values in rows.items()} | lengths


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
