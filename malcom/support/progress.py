"""The callback through which long work reports its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how much of it is done, and how much there is."""


def silent(what: str, done: int, total: int) -> None:
    """A `Progress` callback that does nothing."""


_listener: ContextVar[Progress] = ContextVar("progress", default=silent)


class _Interrupted(BaseException):
    """Carries what a callback raised, such as a Stop, past the code that would call it a scorer's failure."""


@contextmanager
def listening(progress: Progress) -> Iterator[None]:
    """Within the block, pass this thread's `report` calls to `progress`. `silent` changes nothing."""
    token = _listener.set(_listener.get() if progress is silent else progress)
    try:
        yield
    except _Interrupted as interrupted:
        if progress is silent:
            raise
        raise interrupted.args[0] from None
    finally:
        _listener.reset(token)


def report(what: str, done: int, total: int) -> None:
    """Tell whoever is `listening` that `what` has `done` of its `total`. A user's scorer has no callback."""
    try:
        _listener.get()(what, done, total)
    except Exception as error:
        raise _Interrupted(error) from None
