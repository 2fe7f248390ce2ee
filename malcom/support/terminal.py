"""A command's two streams: results on stdout, progress and warnings on stderr."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from malcom.support.errors import MalcomError, MalcomWarning
from malcom.support.progress import Progress, listening


def print_result(text: str, out: TextIO | None = None, end: str = "\n") -> bool:
    """Print `text` on `out`, by default stdout. Return False if its reader has just left, as `head` does."""
    error = _print(text, out or sys.stdout, end)
    if error and not isinstance(error, BrokenPipeError):
        raise MalcomError(f"The output is incomplete: it cannot be written ({error.strerror}).")
    return error is None


def redirect_as_utf8(out: TextIO) -> None:
    """Make `out` UTF-8 if it is redirected. Windows would use its code page, and mangle names outside it."""
    if isinstance(out, io.TextIOWrapper) and not out.isatty():
        out.reconfigure(encoding="utf-8")


def print_note(text: str, end: str = "\n") -> None:
    """Print `text` on stderr. The work goes on if nobody can read it."""
    _print(text, sys.stderr, end)


def _print(text: str, stream: TextIO, end: str) -> OSError | None:
    encoding = stream.encoding or "utf-8"  # which a file's name need not fit
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    try:
        with tqdm.external_write_mode(sys.stderr):
            print(text, end=end, file=stream, flush=True)
    except OSError as error:
        # As Python's docs advise; otherwise each later write would fail too, and so would the flush at exit.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        return error
    return None


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a `Progress` callback that draws one bar for each piece of work, or logs one line."""
    bars: dict[str, tqdm] = {}

    def report(what: str, done: int, total: int) -> None:
        if what not in bars:
            shown.close()
            bars.clear()
            bars[what] = shown.enter_context(tqdm(desc=what, total=total, unit="", leave=False, disable=None))
            if bars[what].disable:
                print_note(what)
        bars[what].total = total
        bars[what].update(done - bars[what].n)

    with ExitStack() as shown, listening(report):
        yield report


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show warnings as sentences, each once, without the source line that raised them."""
    shown: set[str] = set()

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print_note(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", MalcomWarning)
        warnings.showwarning = show
        yield
