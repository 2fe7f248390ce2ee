"""Values computed once, however many threads ask at the same time."""

import inspect
import threading
from collections.abc import Callable, Hashable, MutableMapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from malcom.support.errors import MalcomError

Value = TypeVar("Value")
Owner = TypeVar("Owner", bound="Memoizing")
Arguments = ParamSpec("Arguments")


_lock = threading.RLock()
# A lock for each value that is being computed, so that slow work on one holds up no other.
_computing: "WeakValueDictionary[tuple[Memo, Hashable], threading.RLock]" = WeakValueDictionary()


class Memo:
    """A cache that threads share. With a `size`, it keeps only that many values: the last used."""

    def __init__(self, size: int | None = None) -> None:
        self._values: MutableMapping[Hashable, Any] = {} if size is None else LRUCache(size)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def __getitem__(self, key: Hashable) -> Any:
        with _lock:
            return self._values[key]

    def peek(self, key: Hashable) -> Any:
        """Return the value of `key`, or None if there is none yet. It never waits for work."""
        with _lock:
            return self._values.get(key)

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value of `key`. If there is none, one thread calls `compute` and the others wait."""
        with _lock:
            computing = _computing.setdefault((self, key), threading.RLock())
        with computing:
            with _lock:
                if key in self._values:
                    return self._values[key]
            value = compute()
            with _lock:
                self._values[key] = value
            return value

    def resize(self, size: int) -> None:
        """Keep at most `size` values from now on."""
        with _lock:
            before, self._values = self._values, LRUCache(size)
            self._values.update(before)

    def forget(self, matches: Callable[[Any], bool]) -> None:
        """Drop the values whose key `matches`."""
        with _lock:
            for key in list(filter(matches, self._values)):
                del self._values[key]


class Memoizing:
    """A base class that gives each object the `memo` in which `memoized` keeps results."""

    def __init__(self) -> None:
        self.memo = Memo()


def memoized(
    function: Callable[Concatenate[Owner, Arguments], Value],
) -> Callable[Concatenate[Owner, Arguments], Value]:
    """Keep the results of a method, or of a function of a pair, for as long as its first argument lives.

    The other arguments are the key, except for one named `progress`.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def remembered(owner: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        given = signature.bind(owner, *args, **kwargs)
        given.apply_defaults()
        _, *key = (value for name, value in given.arguments.items() if name != "progress")
        for value in key:
            if not isinstance(value, Hashable):
                raise MalcomError(f"Give one name at a time, not a {type(value).__name__}: {value!r:.80}.")
        return owner.memo.get(
            (function.__module__, function.__qualname__, *key), lambda: function(owner, *args, **kwargs)
        )

    return remembered
