"""One sweep of the network over a source, each batch reduced as soon as its maps exist.

Every core takes whole batches, with torch held to one thread on each. The maps are then reduced while
they are still in that core's cache, and no thread spins waiting for another when the machine is busy.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from malcom.errors import MalcomError
from malcom.features.inputs import Inputs, Source
from malcom.networks.capture import Network, Runner

Result = TypeVar("Result")

BATCH_MAP_VALUES = 1_500_000
DEVICE_BATCH_FACTOR = 16
MAX_WORKERS = {"cpu": 16, "cuda": 4}
TUNE_FROM_IMAGES = 64


@dataclass(frozen=True)
class Outputs:
    """What the network made of a batch. All of it is finite."""

    inputs: Inputs
    logits: np.ndarray | None
    """(N, classes); None for a network without a head."""
    gap: np.ndarray
    maps: list[torch.Tensor]
    embedding: np.ndarray | None
    """(N, E); None where it is the last tap's part of `gap`."""

    @property
    def answer(self) -> np.ndarray:
        """What the network returned: its logits, or else its embedding."""
        given = self.embedding if self.logits is None else self.logits
        return self.gap[:, -self.maps[-1].shape[1] :] if given is None else given

    def rows(self) -> dict[str, np.ndarray]:
        """The batch's part of a feature table, by column, but for the lengths."""
        inputs = self.inputs
        rows = {"gap": self.gap, "labels": inputs.labels, "indices": inputs.indices}
        optional = {"logits": self.logits, "embedding": self.embedding}
        return rows | {name: values for name, values in optional.items() if values is not None}


def batch_size(network: Network) -> int:
    """The network's own, or a power of two that keeps a batch's maps near the size of a processor's cache."""
    if network.batch_size:
        return network.batch_size
    values = sum(layer.channels * layer.height * layer.width for layer in network.layers)
    size = 1 << int(np.clip(np.log2(BATCH_MAP_VALUES / values), 2, 6))
    return size if network.device.type == "cpu" else size * DEVICE_BATCH_FACTOR


def sweep(
    network: Network, source: Source, reduce: Callable[[Outputs], Result], size: int | None = None
) -> Iterator[tuple[Result | None, tuple[str, ...]]]:
    """Yield, in order, each batch's result (None if none of it was readable) and what it skipped."""
    run = network.runner(tuned=not 0 < source.count < TUNE_FROM_IMAGES)
    keeps_embedding = not network.embedding_is_gap

    def work(load: Callable[[], Inputs]) -> tuple[Result | None, tuple[str, ...]]:
        inputs = load()
        if not len(inputs.indices):
            return None, inputs.skipped
        with torch.no_grad():
            return reduce(_outputs(network, run, inputs, source, keeps_embedding)), inputs.skipped

    pool, workers = one_core_each(MAX_WORKERS.get(network.device.type, 1))
    try:
        waiting: deque[Future[tuple[Result | None, tuple[str, ...]]]] = deque()
        for load in source.batches(size or batch_size(network)):
            waiting.append(pool.submit(work, load))
            if len(waiting) > 3 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


_thread_setting = threading.Lock()


def one_core_each(most: int) -> tuple[ThreadPoolExecutor, int]:
    """A pool of as many threads as torch would use, each holding torch to one; and their number."""
    with _thread_setting:  # or a new thread might catch the 1 that another pool's worker sets for a moment
        threads = torch.get_num_threads()
    workers = min(threads, most)
    return ThreadPoolExecutor(workers, "malcom", _use_one_thread, (threads,)), workers


def _use_one_thread(default: int) -> None:
    """torch's setting holds for the calling thread and for all later ones, so a bystander puts it back."""
    with _thread_setting:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
            bystander = threading.Thread(target=torch.set_num_threads, args=(default,))
            bystander.start()
            bystander.join()


def _outputs(network: Network, run: Runner, inputs: Inputs, source: Source, keeps_embedding: bool) -> Outputs:
    def check(values: np.ndarray, complaint: str) -> None:
        finite = np.isfinite(values).all(axis=1)
        if not finite.all():
            raise MalcomError(complaint.replace("<image>", source.name(int(inputs.indices[finite.argmin()]))))

    # A mean is finite only if all its terms are, so the means stand in for the maps.
    check(inputs.images.mean(dim=(2, 3)).cpu().numpy(), "There is NaN or infinity in <image>.")
    logits, maps, embedding = run(inputs.images)
    means = [layer_maps.mean(dim=(2, 3)).cpu().numpy() for layer_maps in maps]
    for layer, layer_means in zip(network.layers, means, strict=True):
        check(layer_means, f"Layer {layer.name!r} gives NaN or infinity for <image>. Check the weights.")
    scores = None if logits is None else logits.cpu().numpy()
    embedded = embedding.cpu().numpy() if embedding is not None and keeps_embedding else None
    for values in (scores, embedded):
        if values is not None:
            check(values, "The network's last layer gives NaN or infinity for <image>. Check the weights.")
    return Outputs(inputs, scores, np.hstack(means), maps, embedded)
