"""Bring the core's warnings to the visitor whose click caused them.

`warnings.catch_warnings` changes the whole process, so it would mix up tabs.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from malcom.support.errors import MalcomWarning

_thread = threading.local()
_install_lock = threading.Lock()


class _Router:
    def __init__(self, usual: Callable[..., None]) -> None:
        self.usual = usual

    def __call__(self, message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if issubclass(category, MalcomWarning) and getattr(_thread, "receive", None):
            add(str(message))
        else:
            self.usual(message, category, *rest, **named)


@contextmanager
def collecting(receive: Callable[[str], None]) -> Iterator[None]:
    """Pass the text of each `MalcomWarning` of this thread to `receive`."""
    with _install_lock:
        if not isinstance(warnings.showwarning, _Router):
            warnings.showwarning = _Router(warnings.showwarning)
            warnings.simplefilter("always", MalcomWarning)
    before = getattr(_thread, "receive", None)
    _thread.receive = receive
    try:
        yield
    finally:
        _thread.receive = before


def add(text: str) -> None:
    if receive := getattr(_thread, "receive", None):
        receive(text)
