"""Work on threads that each hold torch to one core; its own threads spin when the machine is busy."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 8


def each(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = MAX_WORKERS
) -> Iterator[Result]:
    """Yield `work` of each of `items`, in order, on at most `workers` threads and no more than torch uses."""
    from malcom.features.sweep import one_core_each

    pool, _ = one_core_each(workers)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
