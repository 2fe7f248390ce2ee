"""A command's two streams: results on stdout, progress and warnings on stderr."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from tqdm import tqdm

from malcom.support.errors import MalcomError, MalcomWarning
from malcom.support.progress import Progress


@contextmanager
def guarded_stdout() -> Iterator[None]:
    """Let the work go on if stdout fails. Raise afterwards, unless its reader just left, as `head` does."""
    failures: list[OSError] = []
    stream = _guarded(sys.stdout, failures)
    try:
        with redirect_stdout(stream):
            yield
    finally:  # also when argparse exits after --help
        stream.flush()
        if failures and not isinstance(failures[0], BrokenPipeError):
            raise MalcomError(f"The output is incomplete: it cannot be written ({failures[0].strerror}).")


@contextmanager
def guarded_stderr() -> Iterator[None]:
    """Let the work go on if nobody can read its progress."""
    stream = _guarded(sys.stderr, [])
    try:
        with redirect_stderr(stream):
            yield
    finally:
        stream.flush()


def has_failed(stream: TextIO) -> bool:
    """Whether a guarded `stream` has begun to drop what it is given."""
    sink = getattr(getattr(stream, "buffer", None), "raw", None)
    return isinstance(sink, _Sink) and bool(sink.failures)


def _guarded(stream: TextIO | None, failures: list[OSError]) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream or io.StringIO()  # None where the caller closed it
    stream.flush()
    # Always buffered: under `python -u`, the rest of a short write would be dropped without an error.
    return io.TextIOWrapper(
        io.BufferedWriter(_Sink(getattr(stream.buffer, "raw", stream.buffer), failures)),
        stream.encoding,
        errors="backslashreplace",  # a file's name need not fit the terminal's encoding
        line_buffering=stream.line_buffering or stream.write_through,
    )


class _Sink(io.RawIOBase):
    """Passes bytes on until a write fails. It then adds the error to `failures` and drops the rest."""

    def __init__(self, target: Any, failures: list[OSError]):
        self._target, self.failures = target, failures

    def write(self, data: Any) -> int | None:
        if not self.failures:
            try:
                return self._target.write(data)
            except OSError as error:
                self.failures.append(error)
        return len(data)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._target.isatty()

    def fileno(self) -> int:
        return self._target.fileno()


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a `Progress` callback that draws one bar for each piece of work, or logs one line."""
    bars: dict[str, tqdm] = {}

    def report(what: str, done: int, total: int) -> None:
        if what not in bars:
            for finished in bars.values():
                finished.close()
            bars.clear()
            bars[what] = tqdm(desc=what, total=total, unit="", leave=False, disable=None)
            if bars[what].disable:
                print(what, file=sys.stderr)
        bars[what].total = total
        bars[what].update(done - bars[what].n)

    try:
        yield report
    finally:
        for bar in bars.values():
            bar.close()


def above_bars() -> AbstractContextManager[None]:
    """Take the progress bars off the terminal while results are printed."""
    return tqdm.external_write_mode(sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show warnings as sentences, each once, without the source line that raised them."""
    shown: set[str] = set()

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            tqdm.write(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", MalcomWarning)
        warnings.showwarning = show
        yield
