"""One sweep of the network over a source, each batch reduced as soon as its maps exist.

Every core takes whole batches, with torch held to one thread on each. The maps are then reduced while
they are still in that core's cache, and no thread spins waiting for another when the machine is busy.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from malcom.features.inputs import Inputs, Source
from malcom.features.spectrum import spectrum
from malcom.networks.capture import Network, Runner
from malcom.networks.placement import exclusive, is_out_of_memory, model_failure
from malcom.support.errors import MalcomError

Result = TypeVar("Result")
Measure = Callable[[list[torch.Tensor]], dict[str, torch.Tensor]]

BATCH_MAP_VALUES = 1_500_000
WEIGHTS_A_MAP_VALUE = 3
DEVICE_BATCH_FACTOR = 16
MAX_WORKERS = {"cpu": 16, "cuda": 4}
TUNE_FROM_IMAGES = 64


@dataclass(frozen=True)
class Outputs:
    """What the network made of a batch. All of it is finite."""

    network: Network
    inputs: Inputs
    logits: np.ndarray | None
    """(N, classes); None for a network without a head."""
    gap: np.ndarray
    maps: list[torch.Tensor]
    """Each tap's (N, C, H, W), on the network's device."""
    embedding: np.ndarray | None
    """(N, E); None where it is the last tap's part of `gap`."""
    measured: dict[str, np.ndarray]
    """What the sweep's `measure` gave."""

    @property
    def answer(self) -> np.ndarray:
        """What the network returned: its logits, or else its embedding."""
        given = self.embedding if self.logits is None else self.logits
        return self.gap[:, -self.maps[-1].shape[1] :] if given is None else given

    def rows(self) -> dict[str, np.ndarray]:
        """The batch's part of a feature table, by column, but for the lengths."""
        inputs = self.inputs
        rows = {"gap": self.gap, "labels": inputs.labels, "indices": inputs.indices}
        rows["spectrum"] = spectrum(inputs.images)
        optional = {"logits": self.logits, "embedding": self.embedding}
        return rows | {name: values for name, values in optional.items() if values is not None}


def batch_size(network: Network) -> int:
    """The network's own, or a power of two that keeps a batch's maps near the size of a processor's cache.

    Where the weights outweigh the maps, a batch is larger, since it reads them all once.
    A GPU takes batches that are `DEVICE_BATCH_FACTOR` times as large.
    """
    if network.batch_size:
        return network.batch_size
    values = sum(layer.channels * layer.height * layer.width for layer in network.layers)
    fitting = BATCH_MAP_VALUES / values
    if network.device.type == "cpu":
        paying = min(network.weight_count / WEIGHTS_A_MAP_VALUE / values, 32)
        return 1 << int(np.clip(np.log2(max(fitting, paying)), 2, 6))
    return 1 << int(np.clip(np.log2(fitting * DEVICE_BATCH_FACTOR), 0, 10))


def sweep(
    network: Network,
    source: Source,
    reduce: Callable[[Outputs], Result],
    size: int | None = None,
    measure: Measure | None = None,
    *,
    run: Runner | None = None,
    cores: int | None = None,
) -> Iterator[tuple[Result | None, tuple[str, ...]]]:
    """Run a network on all of a source. When memory runs out, the batches are halved from then on.

    Args:
        network: the model and its taps.
        source: the images.
        reduce: makes what is kept of a batch. It runs in worker threads.
        size: the images in a batch; by default `batch_size(network)`.
        measure: computes tensors of 4-byte numbers from a batch's maps, on their device. They are fetched
            with the means, in one transfer, as `Outputs.measured`.
        run: one of the network's runners; by default a new one, unless the model is private.
        cores: how many batches may run at once. 0 runs each in the calling thread, on all of torch's.

    Yields:
        In order, each batch's result (None if none of it was readable), and a message for each image skipped.
    """
    tuned = not 0 < source.count < TUNE_FROM_IMAGES
    runner = run or (network.lasting_runner if tuned and network.is_private else network.runner(tuned))
    keeps_embedding = not network.embedding_is_gap
    size = size or batch_size(network)
    fitting = size

    def results_of(inputs: Inputs) -> list[Result]:
        nonlocal fitting
        count = len(inputs.indices)
        if count <= fitting:
            try:
                return [reduce(_outputs(network, runner, inputs, source, keeps_embedding, measure))]
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if count == 1:
                    raise model_failure(inputs.images, error) from error
                fitting = min(fitting, (count + 1) // 2)
        halves = slice((count + 1) // 2), slice((count + 1) // 2, None)
        parts = (
            replace(
                inputs, images=inputs.images[half], labels=inputs.labels[half], indices=inputs.indices[half]
            )
            for half in halves
        )
        return [result for part in parts for result in results_of(part)]

    def work(load: Callable[[], Inputs]) -> list[tuple[Result | None, tuple[str, ...]]]:
        with exclusive(network.device), torch.no_grad():
            inputs = load()
            first, *others = results_of(inputs) if len(inputs.indices) else [None]
        return [(first, inputs.skipped), *((result, ()) for result in others)]

    def next_batch() -> Callable[[], Inputs] | None:
        with exclusive(network.device):  # A loader's tensors may lie on the device.
            return next(batches, None)

    batches = iter(source.batches(size))
    if cores == 0:
        while load := next_batch():
            yield from work(load)
        return
    pool, workers = one_core_each(cores or MAX_WORKERS.get(network.device.type, 1))
    try:
        waiting: deque[Future[list[tuple[Result | None, tuple[str, ...]]]]] = deque()
        while load := next_batch():
            waiting.append(pool.submit(work, load))
            if len(waiting) > 3 * workers:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


_thread_setting = threading.Lock()
_blas_limits: list[Any] = []


def one_core_each(most: int) -> tuple[ThreadPoolExecutor, int]:
    """Return a pool of threads that each hold torch to one core, and their number.

    That is as many as torch would use, up to `most`.
    """
    with _thread_setting:  # or a new thread might catch the 1 that another pool's worker sets for a moment
        threads = torch.get_num_threads()
    workers = min(threads, most)
    return ThreadPoolExecutor(workers, "malcom", _use_one_thread, (threads,)), workers


@contextmanager
def numpy_on_one_core() -> Iterator[None]:
    """Hold numpy's BLAS to one thread. Its others spin after a product, and halve the network's speed."""
    with _thread_setting:  # The limit holds for the process, so the first sets it and the last lifts it.
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _thread_setting:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _use_one_thread(default: int) -> None:
    """torch's setting holds for the calling thread and for all later ones, so another thread restores it."""
    with _thread_setting:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
            bystander = threading.Thread(target=torch.set_num_threads, args=(default,))
            bystander.start()
            bystander.join()


def _outputs(
    network: Network,
    run: Runner,
    inputs: Inputs,
    source: Source,
    keeps_embedding: bool,
    measure: Measure | None,
) -> Outputs:
    def check(values: np.ndarray, complaint: str) -> None:
        finite = np.isfinite(values).all(axis=1)
        if not finite.all():
            raise MalcomError(complaint.replace("<image>", source.name(int(inputs.indices[finite.argmin()]))))

    # A mean is finite only if all its terms are, so checking the means checks the maps.
    check(inputs.images.mean(dim=(2, 3)).cpu().numpy(), "There is NaN or infinity in <image>.")
    logits, maps, embedding = run(inputs.images)
    wanted = {"logits": logits, "embedding": embedding if keeps_embedding else None}
    wanted["gap"] = torch.cat([layer_maps.mean(dim=(2, 3)) for layer_maps in maps], 1)
    measured = measure(maps) if measure else {}
    rows = _fetch({name: tensor for name, tensor in wanted.items() if tensor is not None} | measured)
    ends = np.cumsum([layer.channels for layer in network.layers])
    for layer, means in zip(network.layers, np.split(rows["gap"], ends[:-1], axis=1), strict=True):
        check(means, f"Layer {layer.name!r} gives NaN or infinity for <image>. Check the weights.")
    for name in rows.keys() & {"logits", "embedding"}:
        check(rows[name], "The network's last layer gives NaN or infinity for <image>. Check the weights.")
    own = {name: rows[name] for name in measured}
    return Outputs(network, inputs, rows.get("logits"), rows["gap"], maps, rows.get("embedding"), own)


def _fetch(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Tensors of 4-byte numbers as arrays. Each transfer waits for the device, so they travel as one."""
    fetched = dict(tensors)
    if away := {name: tensor for name, tensor in tensors.items() if _is_on_device(tensor)}:
        packed = torch.cat([tensor.contiguous().view(-1).view(torch.int32) for tensor in away.values()]).cpu()
        parts = packed.split([tensor.numel() for tensor in away.values()])
        for (name, tensor), part in zip(away.items(), parts, strict=True):
            fetched[name] = part.view(tensor.dtype).view(tensor.shape)
    return {name: tensor.numpy() for name, tensor in fetched.items()}


def _is_on_device(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu
