"""Work on threads that each hold torch to one core; its own threads spin when the machine is busy."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 8


def each(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = MAX_WORKERS
) -> Iterator[Result]:
    """`map`, in order, on at most as many threads as torch would use."""
    import torch

    from malcom.features.sweep import _use_one_thread

    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(min(threads, workers), "malcom-video", _use_one_thread, (threads,))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
