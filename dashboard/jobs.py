"""Long work, on a thread of its own: one job for a key, however many tabs ask or reruns interrupt."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import streamlit as st

from dashboard import notes, server, words
from malcom.errors import MalcomError
from malcom.progress import Progress

T = TypeVar("T")

MAX_KEPT = 24
QUIET_SECONDS = 0.35  # work that ends sooner shows no bar
READ_ONLY = "This dashboard is read-only: it shows what was prepared, and starts no long work."


class Job(Generic[T]):
    """`work(progress)` runs outside any page, so it must not call Streamlit."""

    def __init__(self, key: Hashable, title: str, work: Callable[[Progress], T], keep: bool) -> None:
        self.key, self.title, self.keep = key, title, keep
        self.finished = threading.Event()
        self.cancelled = False
        self.error: BaseException | None = None
        self.result: T
        self.warnings: list[str] = []
        self.step = ("", 0, 0)
        self._step_began = (time.monotonic(), 0)
        self._work: Callable[[Progress], T] | None = work

    def _run(self) -> None:
        work, self._work = self._work, None  # a finished job must not keep its pair in memory
        assert work is not None
        try:
            with notes.collecting(self.warnings.append):
                self.result = work(self._report)
        except BaseException as error:
            if not isinstance(error, MalcomError):
                logging.getLogger(__name__).exception("%s failed", self.title)
            self.error = error
        if not self.keep:
            _forget(self)
        self.finished.set()

    def _report(self, what: str, done: int, total: int) -> None:
        if self.cancelled:
            raise MalcomError("The dashboard was stopped.")
        if what != self.step[0] or done < self.step[1]:
            self._step_began = (time.monotonic(), done)
        self.step = (what, done, total)

    def status(self) -> tuple[float, str]:
        """How far the present step is, as a share and in Markdown."""
        what, done, total = self.step
        text = f"**{words.markdown(self.title)}**"
        if total <= 0:
            return 0.0, f"{text} · {words.markdown(what)}" if what else text
        text += f" · {words.markdown(what)}: {done:,} of {total:,}"
        began, done_then = self._step_began
        elapsed = time.monotonic() - began
        if done_then < done < total and elapsed > 1:
            text += f" · {words.duration(elapsed * (total - done) / (done - done_then))} left"
        return min(done / total, 1.0), text


_lock = threading.Lock()
_jobs: OrderedDict[Hashable, Job[Any]] = OrderedDict()


def find(key: Hashable) -> Job[Any] | None:
    """The job under way for this key, or finished and still remembered."""
    with _lock:
        if key in _jobs:
            _jobs.move_to_end(key)
        return _jobs.get(key)


def start(
    key: Hashable, title: str, work: Callable[[Progress], T], *, keep: bool = True, long: bool = True
) -> Job[T]:
    """Start a job unless one has this key. `keep` remembers its result; read-only refuses a `long` one."""
    with _lock:
        if key not in _jobs:
            if long and server.settings.read_only:
                raise MalcomError(READ_ONLY)
            for old in [job for job in _jobs.values() if job.finished.is_set()][:-MAX_KEPT]:
                del _jobs[old.key]
            _jobs[key] = Job(key, title, work, keep)
            threading.Thread(target=_jobs[key]._run, daemon=True).start()
        _jobs.move_to_end(key)
        return _jobs[key]


def wait(job: Job[T] | None) -> T | None:
    """Show a progress bar until the job ends; return its result or raise its error.

    It takes one place on the page even with nothing to wait for, so that what follows stays put.
    """
    place = st.empty()
    if job is None:
        return None
    if not job.finished.wait(QUIET_SECONDS):
        # What is left of the last view would only mislead.
        st.html('<style>.st-key-page [data-stale="true"] { opacity: 0.12; }</style>')
        while not job.finished.is_set():
            place.progress(*job.status())  # a rerun interrupts here, and the job goes on
            job.finished.wait(0.2)
        place.empty()
    for warning in job.warnings:
        notes.add(warning)
    if job.error is not None:
        _forget(job)  # asking again tries again
        raise job.error
    return job.result


def run(
    key: Hashable, title: str, work: Callable[[Progress], T], *, keep: bool = True, long: bool = True
) -> T:
    """`start`, then `wait`."""
    job = start(key, title, work, keep=keep, long=long)
    wait(job)
    return job.result


def _forget(job: Job[Any]) -> None:
    with _lock:
        if _jobs.get(job.key) is job:
            del _jobs[job.key]


def cancel_all() -> None:
    """End every job at its next progress report."""
    with _lock:
        running = list(_jobs.values())
        _jobs.clear()
    for job in running:
        job.cancelled = True
    for job in running:
        job.finished.wait(5)
