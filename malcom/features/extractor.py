"""The pass that makes feature tables. Only the rows are kept: a batch's maps are dropped at once."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch

from malcom.compression.compressors import LZW, Compressor
from malcom.data.originals import Original, Size
from malcom.data.preprocessing import Preprocessing
from malcom.features import cluster
from malcom.features.bank import Bank
from malcom.features.encoder import SAMPLE_IMAGES, Encoder, FirstPass
from malcom.features.inputs import Source, TensorSource
from malcom.features.pictures import WithOriginals, as_source
from malcom.features.pyramid import Places, Pyramid
from malcom.features.rereading import Reader, from_tensor, rereadable, with_network
from malcom.features.sweep import Outputs, batch_size, sweep
from malcom.networks.capture import Network
from malcom.networks.origin import Origin
from malcom.networks.watch import WeightsWatch
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent
from malcom.table import ClassMeans, FeatureTable, join_tables

Result = TypeVar("Result")
Maps = dict[str, np.ndarray]
"""Each layer's whole maps (n, C, H, W), by its name."""
Batch = tuple[dict[str, np.ndarray] | None, tuple[str, ...]]
"""Its rows by column, or None if no image was readable, and a message for each image skipped."""

PIECE_IMAGES = 1024
PIECE_SECONDS = 1.0
LARGE_PIXELS = 1 << 18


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
        bank: the normal cells against which `patches` is measured; None leaves that column out.
        predictions_matter: False where the classes say nothing of the images, as ImageNet's of machine parts.
        keeps_inputs: keep the images of a loader or a stream, for a scorer that runs the network.
    """

    network: Network
    encoder: Encoder | None = None
    weights: WeightsWatch | None = None
    preprocessing: Preprocessing | None = None
    classes: Sequence[str] | None = None
    origin: Origin | None = None
    class_means: ClassMeans | None = None
    bank: Bank | Pyramid | None = None
    predictions_matter: bool = True
    keeps_inputs: bool = False

    @classmethod
    def fit(
        cls,
        tap: Callable[[torch.Tensor], Network],
        source: TensorSource,
        levels: int | None,
        seed: int,
        progress: Progress = silent,
        bank: bool = False,
        compressor: Compressor = LZW,
    ) -> "Extractor":
        """Return an extractor for images like those of `source`.

        Args:
            tap: makes the network, given an example image (1, C, H, W).
            levels: how many symbols the maps are quantized to; None if they are not to be compressed.
            seed: draws the quantizers' sample, whose first image is the reference.
            bank: whether to learn a bank of normal cells too.
            compressor: measures the maps' strings.
        """
        drawn = source.draw(SAMPLE_IMAGES, seed) if levels or bank else source
        reference = drawn.peek()
        network, weights = tap(torch.zeros_like(reference)), None
        first_pass = FirstPass.over(network, drawn, seed, progress, bank)
        encoder = (
            first_pass.encoder(capture_maps(network, reference), levels, compressor=compressor)
            if levels
            else None
        )
        with suppress(TypeError, RuntimeError):  # sparse and quantized tensors have no fingerprint
            weights = WeightsWatch(network.model)
        return cls(network, encoder, weights, bank=first_pass.bank() if bank else None)

    @property
    def image_size(self) -> tuple[int, ...]:
        """The height and width of the network's input."""
        return tuple(self.network.image_shape[1:])

    @property
    def judges_whole(self) -> bool:
        """Whether `patches` is measured on pictures at their own size."""
        return isinstance(self.bank, Pyramid)

    @property
    def smallest_good(self) -> Size | None:
        """The size of the smallest fitting image if it `judges_whole`. Far smaller ones cannot be judged."""
        return self.bank.smallest if isinstance(self.bank, Pyramid) else None

    def source(self, images: Any) -> Source:
        """Return `images` as batches: tensors, a loader or, if there is a `preprocessing`, pictures."""
        source = as_source(images, self.preprocessing, self.network.image_shape, self.smallest_good)
        if (
            isinstance(source, TensorSource)
            and isinstance(self.bank, Pyramid)
            and self.bank.size != self.image_size
        ):
            raise MalcomError(
                "This detector judges pictures at their own size, which a network's input has lost. Pass "
                "Pillow images or uint8 arrays, or fit it with a size in the pair file."
            )
        return source

    def class_names(self, predictions: np.ndarray) -> list[str]:
        """Return the name of each of `predictions` (N,): its number if classes have no names; "" for -1."""
        return ["" if k < 0 else self.classes[k] if self.classes else str(k) for k in predictions.tolist()]

    def shown_classes(self, predictions: np.ndarray) -> list[str]:
        """Return `class_names(predictions)`, or "" for each unless `predictions_matter`."""
        return self.class_names(predictions) if self.predictions_matter else [""] * len(predictions)

    def check_weights(self) -> None:
        """Refuse a model whose weights are not those of the fit."""
        if self.weights and self.weights.changed():
            vars(self.network).pop("lasting_runner", None)  # It may hold the changed ones.
            raise MalcomError(
                "The model's weights or BatchNorm statistics have changed since this detector was fitted, so "
                "its scores no longer hold. Fit it again, or put the old weights back. To go on training, "
                "fit it on copy.deepcopy(model)."
            )

    def table(self, source: Source, progress: Progress = silent, what: str = "Scoring") -> FeatureTable:
        """The rows of all the readable images of `source`. `what` names the work for `progress`."""
        source, read = rereadable(source, self.keeps_inputs)
        table = extract(self.network, [self.encoder], source, progress, what, self.bank)[0]
        self.check_weights()
        return with_network(
            replace(table, class_means=self.class_means), self.network, self.preprocessing, read
        )

    def table_at_once(self, source: Source, compressed_taps: int | None = None) -> FeatureTable:
        """Return `table(source)` with the least delay: the cores share a single batch, and nothing is copied.

        A network that `malcom.load` built runs as it did the first time, and its weights are checked only
        then. Given `compressed_taps`, the table has the lengths of only so many taps, from the first on.
        """
        if self.encoder and compressed_taps:
            first_taps = replace(self.encoder, coders=self.encoder.coders[:compressed_taps])
            return replace(self, encoder=first_taps).table_at_once(source)
        network, columns = self.network, self._columns
        is_checked = network.is_private and "lasting_runner" in vars(network)
        source, read = rereadable(source, self.keeps_inputs)
        run = network.lasting_runner if network.is_private else None
        cores = 0 if 0 < source.count <= batch_size(network) else None
        table = self._joined(
            sweep(network, source, columns.reduce, columns.size, columns.measure, run=run, cores=cores), read
        )
        if not is_checked:
            self.check_weights()
        return table

    def pieces(self, source: Source) -> Iterator[FeatureTable]:
        """Yield `table(source)` in order, a piece at a time, as its rows become ready."""
        source, read = rereadable(source, self.keeps_inputs)
        columns = self._columns
        swept = cluster.sweep(self.network, source, columns.reduce, columns.size, columns.measure)
        for first in swept:
            others = _for_a_moment(swept, PIECE_IMAGES // batch_size(self.network))
            yield self._joined(chain([first], others), read)

    def with_places(self, source: Source) -> Iterator[tuple[FeatureTable, list[Places]]]:
        """Yield `table(source)` a batch at a time, with each row's distances to the bank in full detail."""
        columns, preprocessing = self._columns, self.preprocessing
        reduce = partial(columns.reduce_with_places, preprocessing=preprocessing)
        for result, skipped in cluster.sweep(self.network, source, reduce, columns.size, columns.measure):
            rows, places = result or (None, [])
            yield self._joined([(rows, skipped)], None), places

    def each_batch(self, source: Source, reduce: Callable[[FeatureTable, Maps], Result]) -> Iterator[Result]:
        """Yield what `reduce` makes of each batch's table and whole maps. Unreadable images are left out."""

        def run(outputs: Outputs) -> Result:
            layers = zip(self.network.layers, outputs.maps, strict=True)
            maps = {layer.name: values.cpu().numpy() for layer, values in layers}
            images = outputs.inputs.images
            rows, read = self._columns.reduce(outputs), partial(from_tensor, images)
            return reduce(self._joined([(rows, ())], read, np.arange(len(images))), maps)

        swept = sweep(self.network, source, run, self._columns.size, self._columns.measure)
        return (result for result, _ in swept if result is not None)

    def table_and_maps(
        self, images: torch.Tensor, originals: Sequence[Original] = ()
    ) -> tuple[FeatureTable, Maps]:
        """The rows of a few images (n, C, H, W), and each layer's whole maps (n, C, H, W), from one pass.

        If it `judges_whole`, it measures their `originals`, or else the images enlarged.
        """
        if not len(images):
            raise MalcomError("There is no image.")
        source = WithOriginals(images, originals) if originals else TensorSource(images)
        tables, maps = zip(*self.each_batch(source, lambda *both: both), strict=True)
        whole = {name: np.concatenate([own[name] for own in maps]) for name in maps[0]}
        return join_tables(tables), whole

    @property
    def _columns(self) -> "_Columns":
        return _Columns([self.encoder], self.bank)

    def _joined(
        self, swept: Iterable[Batch], read: Reader | None, places: np.ndarray | None = None
    ) -> FeatureTable:
        table = replace(self._columns.tables(self.network, swept)[0], class_means=self.class_means)
        return with_network(table, self.network, self.preprocessing, read, places)


def extract(
    network: Network,
    encoders: Sequence[Encoder | None],
    source: Source,
    progress: Progress = silent,
    what: str = "Scoring",
    bank: Bank | Pyramid | None = None,
) -> list[FeatureTable]:
    """One table for each encoder, from a single pass through the network. A `bank` adds `patches`."""
    columns = _Columns(encoders, bank)

    def counted(swept: Iterator[Batch]) -> Iterator[Batch]:
        progress(what, done := 0, source.count)
        for rows, messages in swept:
            yield rows, messages
            done += len(messages) + (len(rows["indices"]) if rows else 0)
            progress(what, done, max(done, source.count))

    return columns.tables(
        network, counted(cluster.sweep(network, source, columns.reduce, columns.size, columns.measure))
    )


@dataclass(frozen=True)
class _Columns:
    """Computes the columns of a table for each encoder, batch by batch, and joins the batches."""

    encoders: Sequence[Encoder | None]
    bank: Bank | Pyramid | None

    @property
    def _coders(self) -> dict[str, Encoder]:
        return {f"lengths{i}": coder for i, coder in enumerate(self.encoders) if coder}

    @property
    def size(self) -> int | None:
        """The images in a batch. Large pictures go one by one, so that the cores share a few of them."""
        return 1 if isinstance(self.bank, Pyramid) and np.prod(self.bank.size) > LARGE_PIXELS else None

    def measure(self, maps: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        lengths = {name: it.lengths_on_device(maps[: len(it.coders)]) for name, it in self._coders.items()}
        return lengths | ({"patches": self.bank.distances(maps)} if isinstance(self.bank, Bank) else {})

    def reduce(self, outputs: Outputs) -> dict[str, np.ndarray]:
        return self.reduce_with_places(outputs)[0] if isinstance(self.bank, Pyramid) else self._rows(outputs)

    def reduce_with_places(
        self, outputs: Outputs, preprocessing: Preprocessing | None = None
    ) -> tuple[dict[str, np.ndarray], list[Places]]:
        rows, bank, inputs = self._rows(outputs), self.bank, outputs.inputs
        originals = inputs.original and [inputs.original(index) for index in inputs.indices.tolist()]
        if isinstance(bank, Pyramid):
            images = () if originals else inputs.images.cpu().numpy()
            originals = originals or [Original.of_input(it, bank.size, bank.preprocessing) for it in images]
            places = [bank.measure(outputs.network, original) for original in originals]
            return rows | bank.rows(places), places
        assert bank is not None
        grids = rows["patches"].reshape(-1, *bank.reader.grid)
        if not (originals and preprocessing):
            _, height, width = outputs.network.image_shape
            return rows, [Places((height, width), (0, 0, 1, 1), grid) for grid in grids]
        sizes = [original.size for original in originals]
        return rows, [
            Places(it, preprocessing.frame(*it), grid) for it, grid in zip(sizes, grids, strict=True)
        ]

    def _rows(self, outputs: Outputs) -> dict[str, np.ndarray]:
        lengths = {
            name: outputs.measured[name].astype(coder.length_type) for name, coder in self._coders.items()
        }
        return outputs.rows() | outputs.measured | lengths

    def tables(self, network: Network, swept: Iterable[Batch]) -> list[FeatureTable]:
        columns: dict[str, _GrowingArray] = defaultdict(_GrowingArray)
        skipped: list[str] = []
        for rows, messages in swept:
            skipped += messages
            for name, values in (rows or {}).items():
                columns[name].extend(values)
        arrays = {name: column.array() for name, column in columns.items()} or self._no_rows(network)
        if self.bank:
            arrays = self.bank.no_rows() | arrays
        lengths = [
            {"lengths": arrays.pop(f"lengths{i}"), "reference_lengths": encoder.c_y} if encoder else {}
            for i, encoder in enumerate(self.encoders)
        ]
        return [FeatureTable.from_arrays(arrays | own, network, skipped=tuple(skipped)) for own in lengths]

    def _no_rows(self, network: Network) -> dict[str, np.ndarray]:
        rows = capture(network, network.random_images(1)).rows()
        lengths = dict.fromkeys(self._coders, np.zeros((0, 3, rows["gap"].shape[1]), np.uint16))
        return {name: values[:0] for name, values in rows.items()} | lengths


def _for_a_moment(swept: Iterator[Batch], most: int) -> Iterator[Batch]:
    """Go on through `swept` for `PIECE_SECONDS`, or `most` batches. Scoring each batch by itself is slow."""
    end = time.monotonic() + PIECE_SECONDS
    for batch in islice(swept, most):
        yield batch
        if time.monotonic() > end:
            return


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
