"""Progress and warnings on stderr, so that stdout holds results alone."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from malcom.errors import MalcomWarning
from malcom.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """One bar for each piece of work; in a log file, one line."""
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
