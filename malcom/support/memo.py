"""Values computed once, however many threads ask at the same time."""

import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from malcom.support.errors import MalcomError

Value = TypeVar("Value")
Owner = TypeVar("Owner", bound="Memoizing")
Arguments = ParamSpec("Arguments")


class Memo:
    """A lock for each key, so that slow work on one holds up no other."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.RLock] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def __getitem__(self, key: Hashable) -> Any:
        return self._values[key]

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self._values:
            with self._locks.setdefault(key, threading.RLock()):
                if key not in self._values:
                    self._values[key] = compute()
        return self._values[key]


class Memoizing:
    def __init__(self) -> None:
        self.memo = Memo()


def memoized(
    method: Callable[Concatenate[Owner, Arguments], Value],
) -> Callable[Concatenate[Owner, Arguments], Value]:
    """Keep a method's results in its object's memo, by its arguments."""

    @wraps(method)
    def remembered(self: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        key = (method.__name__, *args, *sorted(kwargs.items()))
        for value in (*args, *kwargs.values()):
            if not isinstance(value, Hashable):
                raise MalcomError(f"Give one name at a time, not a {type(value).__name__}: {value!r:.80}.")
        return self.memo.get(key, lambda: method(self, *args, **kwargs))

    return remembered
