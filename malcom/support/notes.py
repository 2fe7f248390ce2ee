"""Warnings and details about a fit. A note is text, and its type says how serious it is.

A plain string is a warning: the user should act, and the text says how.
"""

import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from malcom.support.errors import MalcomWarning

MAX_NAMED = 5

_receiver: ContextVar[Callable[[str], None] | None] = ContextVar("receiver", default=None)


class Detail(str):
    """A note that needs no action. It goes into reports, and raises no `MalcomWarning`."""


class Urgent(str):
    """A warning that every figure may be wrong."""


class Notes:
    """The notes so far, each once, after the lasting ones of `earlier`. A warning is raised when added."""

    def __init__(self, earlier: "Notes | None" = None) -> None:
        self._texts: dict[Hashable, str] = {}
        self._lasting: dict[Hashable, str] = {}
        self._earlier: dict[Hashable, str] = earlier._lasting if earlier else {}

    def add(self, text: str | None, topic: str | None = None) -> None:
        """Keep `text`, unless it is None or an earlier note has the same text or `topic`."""
        if text is not None and (topic or text) not in self._texts:
            self._texts[topic or text] = text
            warn(text)

    def add_lasting(self, text: str | None) -> None:
        """`add` a note that is about the images' sources, and so also holds after a refit."""
        self.add(text)
        self._lasting |= {text: text} if text else {}

    def texts(self) -> list[str]:
        """Warnings and details, oldest first."""
        return list((self._earlier | self._texts).values())


def warn(*notes: str | None) -> None:
    """Raise a `MalcomWarning` for each note that is neither a `Detail` nor None, from the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("malcom."):
        frame, level = frame.f_back, level + 1
    tell = _receiver.get() or partial(warnings.warn, category=MalcomWarning, stacklevel=level)
    for note in notes:
        if note is not None and not isinstance(note, Detail):
            tell(str(note))


@contextmanager
def collecting(receive: Callable[[str], None]) -> Iterator[None]:
    """Pass the text of each warning of this thread to `receive`, in place of raising it.

    `warnings.catch_warnings` changes the whole process, so it would mix up the dashboard's visitors.
    """
    token = _receiver.set(receive)
    try:
        yield
    finally:
        _receiver.reset(token)


def some_of(names: Sequence[str]) -> str:
    """The first few names for a sentence, as in "a, b, c, d, e and 7 more"."""
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more
