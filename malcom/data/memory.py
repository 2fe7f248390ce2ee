"""A budget of memory that the threads which decode pictures share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """Lets work start while the bytes that it says it needs add up to at most `limit`."""

    def __init__(self, limit: int) -> None:
        self.limit, self._reserved = limit, 0
        self._released = threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes are free. Work that needs more than the limit runs alone."""
        with self._released:
            self._released.wait_for(lambda: not self._reserved or self._reserved + size <= self.limit)
            self._reserved += size
        try:
            yield
        finally:
            with self._released:
                self._reserved -= size
                self._released.notify_all()
