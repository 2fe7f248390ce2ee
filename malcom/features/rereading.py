"""The way from a table's rows back to their images, for the scorers that run the network themselves."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from malcom.data.preprocessing import Preprocessing
from malcom.features.inputs import Inputs, SetSource, Source, TensorSource
from malcom.features.live import LiveNetwork
from malcom.networks.capture import Network
from malcom.support.errors import MalcomError
from malcom.table import INPUTS, FeatureTable

Reader = Callable[[np.ndarray], Tensor]
"""Gives the inputs (n, C, H, W) of the images with some indices (n,)."""

IN_MEMORY_BYTES = 1 << 26


def with_network(
    table: FeatureTable,
    network: Network,
    preprocessing: Preprocessing | None,
    read: Reader | None,
    places: np.ndarray | None = None,
) -> FeatureTable:
    """Return `table` with its `network`, and with the inputs that `read` finds, unless that is None.

    Args:
        preprocessing: made the inputs; None for tensors.
        places: (N,) what `read` is given for each row. By default the table's `indices`.
    """
    inputs: Any = None
    if read is not None:
        inputs = np.empty(len(table), INPUTS)
        inputs["read"], inputs["place"] = read, table.indices if places is None else places
    return replace(table, network=LiveNetwork(network, preprocessing), inputs=inputs)


def rereadable(source: Source, keep: bool = False) -> tuple[Source, Reader | None]:
    """Return the source to sweep over in place of `source`, and the way to read its images again.

    Files and tensors are simply read again. A loader may shuffle, augment or run dry, so its images must be
    kept as they pass. That is done only with `keep`; otherwise there is no reader.
    """
    if isinstance(source, SetSource):
        return source, partial(_from_set, source)
    if isinstance(source, TensorSource) and source.whole is not None:
        return source, partial(from_tensor, source.whole)
    if not keep:
        return source, None
    return (kept := _KeptSource(source)), kept.read


def from_tensor(images: Tensor | np.ndarray, indices: np.ndarray) -> Tensor:
    """Return the `images` (N, C, H, W) with these `indices`, as float32."""
    if isinstance(images, np.ndarray):
        return torch.from_numpy(images[indices].astype(np.float32))
    return images.detach()[indices.tolist()].float()


def _from_set(source: SetSource, indices: np.ndarray) -> Tensor:
    inputs = next(source.at(indices).batches(len(indices)))()
    if inputs.skipped:
        raise MalcomError(f"An image can no longer be read. {inputs.skipped[0]}")
    return inputs.images


class _KeptSource:
    """A source whose images are written to a temporary file as they are read."""

    def __init__(self, source: Source):
        self._source, self._lock, self._shape = source, threading.Lock(), torch.Size()
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (tables outlive any block)
        weakref.finalize(self, self._file.close)

    @property
    def count(self) -> int:
        return self._source.count

    def name(self, index: int) -> str:
        return self._source.name(index)

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        return (partial(self._keep, load) for load in self._source.batches(size))

    def read(self, indices: np.ndarray) -> Tensor:
        images = np.empty((len(indices), *self._shape), np.float32)
        with self._lock:
            for index, image in zip(indices.tolist(), images, strict=True):
                self._file.seek(index * image.nbytes)
                self._file.readinto(image.data)
        return torch.from_numpy(images)

    def _keep(self, load: Callable[[], Inputs]) -> Inputs:
        inputs = load()
        self._shape = inputs.images.shape[1:]
        try:
            with self._lock:
                for index, image in zip(inputs.indices.tolist(), inputs.images.cpu().numpy(), strict=True):
                    self._file.seek(index * image.nbytes)
                    self._file.write(image.tobytes())
        except OSError as error:
            raise MalcomError(
                f"This detector reads the images again, and they cannot be kept in {tempfile.gettempdir()} "
                f"({error.strerror}). Pass fewer at a time, or name another folder in TMPDIR."
            ) from error
        return inputs
