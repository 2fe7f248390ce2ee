"""Passes that look at every layer of a network, not only at its taps."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from malcom.features.inputs import Inputs, Source
from malcom.features.sweep import one_core_each
from malcom.networks.capture import Network
from malcom.networks.placement import exclusive
from malcom.support.progress import Progress, silent

Result = TypeVar("Result")

BATCH_VALUES = 32_000_000
"""A batch has about this many values in all its layers together."""
MAX_BATCH = 32
MAX_WORKERS = 4


def each_batch(
    network: Network, source: Source, work: Callable[[Inputs], Result], what: str, progress: Progress = silent
) -> Iterator[Result]:
    """Yield what `work` makes of each batch of `source`, in order. Unreadable images are left out.

    Batches are small enough to keep all of `network`'s maps. `what` names the work for `progress`.
    """
    layers = [tap.layer for tap in network.all_taps.values()]
    fitting = BATCH_VALUES // sum(layer.channels * layer.height * layer.width for layer in layers)
    pool, workers = one_core_each(MAX_WORKERS if network.device.type == "cpu" else 1)
    share = -(-source.count // workers) or MAX_BATCH  # a few images still keep every core busy
    batches, done = source.batches(network.batch_size or max(1, min(fitting, share, MAX_BATCH))), 0

    def run(load: Callable[[], Inputs]) -> tuple[int, list[Result]]:
        with exclusive(network.device):
            inputs = load()
            return len(inputs.indices) + len(inputs.skipped), [work(inputs)] if len(inputs.indices) else []

    with pool:
        while loads := list(islice(batches, workers)):
            for count, results in pool.map(run, loads):
                progress(what, done := done + count, max(done, source.count))
                yield from results
