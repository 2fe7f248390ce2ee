"""Long work, on a thread of its own: one job for a key, however many tabs ask or reruns interrupt."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, TypeVar
from weakref import WeakSet

import streamlit as st
from cachetools import LRUCache

from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, listening
from malcom_dashboard import internals, server, ui, visitor, words

T = TypeVar("T")
Page = tuple[str, dict[str, object]]
"""A page's path, and its parameters."""

MAX_KEPT = 24
QUIET_SECONDS = 0.5  # work that ends sooner shows no bar
LISTED_AFTER_SECONDS = 2  # for work that is expected to be short
READ_ONLY = "This dashboard is read-only: it shows what was prepared, and starts no long work."


class Stopped(MalcomError):
    """Raised in a job at its first progress report after Stop."""


@dataclass(eq=False)
class Job(Generic[T]):
    """Work on a thread of its own. `start` explains the arguments."""

    key: Hashable
    title: str
    keep: bool
    long: bool = True
    page: Page | None = None
    id: str = field(default_factory=secrets.token_hex)
    """Known only to the browsers that list the job."""
    visitors: WeakSet[visitor.Visitor] = field(default_factory=WeakSet)
    """Those who have asked for this work."""
    began: float = field(default_factory=time.monotonic)
    finished: threading.Event = field(default_factory=threading.Event)
    stopped: bool = False
    error: BaseException | None = None
    result: T = field(init=False, repr=False)
    warnings: list[str] = field(default_factory=list)
    step: tuple[str, int, int] = ("", 0, 0)
    _step_began: tuple[float, int] = (math.inf, 0)

    def may_stop(self) -> bool:
        """A remote visitor may stop only work that nobody else has asked for."""
        who = visitor.current()
        with _lock:
            return not who.remote or set(self.visitors) == {who}

    def stop(self) -> None:
        """End the work at its next progress report, if this visitor may."""
        if self.may_stop() and not self.finished.is_set():
            self.stopped = True

    def dismiss(self) -> None:
        """Take the finished job off the list."""
        with _lock:
            if self in _listed:
                _listed.remove(self)

    def _run(self, work: Callable[[Progress], T], about_defects: bool) -> None:
        words.about_defects.set(about_defects)  # as on the page that started it
        try:
            with notes.collecting(self.warnings.append), listening(self._report):
                self.result = work(self._report)
            self.stopped = False  # a Stop came too late
        except BaseException as error:
            if not isinstance(error, MalcomError):
                logging.getLogger(__name__).exception("%s failed", self.title)
            self.error = Stopped() if self.stopped else error  # without the frames, which hold the data
        with _lock:
            if _running.get(self.key) is self:
                del _running[self.key]
                # A stopped job is remembered, or the page that needs it would start it again at once.
                if self.keep or self.stopped:
                    _kept[self.long][self.key] = self
            if self.stopped or not self.page:
                self.dismiss()
            self.finished.set()

    def _report(self, what: str, done: int, total: int) -> None:
        if self.stopped:
            raise Stopped(f"{self.title} was stopped.")
        if what != self.step[0] or done < self.step[1]:
            self._step_began = (time.monotonic(), done)
        self.step = (what, done, total)

    def progress(self) -> tuple[float | None, str]:
        """How far the present step is: as a share, or None if that is unknown, and in words."""
        what, done, total = self.step
        if total <= 0:
            return None, what
        text = f"{what}: {done:,} of {total:,}"
        began, done_then = self._step_began
        elapsed = time.monotonic() - began
        if done_then < done < total and elapsed > 1:
            text += f" · {words.duration(elapsed * (total - done) / (done - done_then))} left"
        return min(done / total, 1.0), text

    def status(self) -> tuple[float, str]:
        """The share and the Markdown for a progress bar."""
        share, text = self.progress()
        title = f"**{words.markdown(self.title)}**"
        return share or 0.0, f"{title} · {words.markdown(text)}" if text else title


_lock = threading.RLock()
_running: dict[Hashable, Job[Any]] = {}
# By `long`, so that many quick results never push out a trained model.
_kept: "dict[bool, LRUCache[Hashable, Job[Any]]]" = {long: LRUCache(MAX_KEPT) for long in (False, True)}
_listed: list[Job[Any]] = []
while_waiting: ContextVar[Callable[[], None]] = ContextVar("while_waiting", default=lambda: None)
"""What `wait` calls whenever it moves its bar. The shell sets it for each run."""


def _remembered(key: Hashable) -> Job[Any] | None:
    return _running.get(key) or _kept[True].get(key) or _kept[False].get(key)


def find(key: Hashable) -> Job[Any] | None:
    """The job for this key, running or finished and still remembered.

    A stopped job is forgotten: a page that calls this has its own button to start the job again.
    """
    with _lock:
        if (job := _remembered(key)) and job.stopped:
            _forget(job)
            return None
        return job


def start(
    key: Hashable,
    title: str,
    work: Callable[[Progress], T],
    *,
    keep: bool = True,
    long: bool = True,
    page: Page | None = None,
) -> Job[T]:
    """Start a job unless one has this key.

    Args:
        key: Names the work. Whoever asks for the same key shares the job.
        title: Says what is being done, in plain text.
        work: Takes a `Progress`, which raises once the job is stopped. It must not call Streamlit.
        keep: Whether the result is remembered for the next to ask.
        long: Whether the job is listed at once, and refused on a read-only server.
        page: Where the result is shown. The list of jobs links to it until it has been seen.

    Returns:
        The new job, or the one that has this key.
    """
    who = visitor.current()
    with _lock:
        job = _remembered(key)
        if job and job.stopped and who not in job.visitors:  # another's Stop does not hold for this visitor
            _forget(job)
            job = None
        if job is None:
            if long and server.settings.read_only:
                raise MalcomError(READ_ONLY)
            job = _running[key] = Job(key, title, keep, long, page)
            _listed.append(job)
            threading.Thread(target=job._run, args=(work, words.about_defects.get()), daemon=True).start()
        job.visitors.add(who)
        return job


def listed() -> list[Job[Any]]:
    """The jobs to show this visitor: running ones, and finished ones whose result they have yet to see.

    The machine's own user sees all that are running, and a remote visitor only their own.
    """
    who, now = visitor.current(), time.monotonic()
    with _lock:
        _listed[:] = [job for job in _listed if job.visitors or not job.finished.is_set()]
        return [
            job
            for job in _listed
            if (who in job.visitors or not (who.remote or job.finished.is_set()))
            and (job.long or now - job.began > LISTED_AFTER_SECONDS)
        ]


def by_id(id_: str) -> Job[Any] | None:
    """The listed job that has this id, if any."""
    with _lock:
        return next((job for job in _listed if job.id == id_), None)


def wait(job: Job[T] | None) -> T | None:
    """Show a progress bar until the job ends; return its result or raise its error.

    It takes one place on the page even with nothing to wait for, so that what follows stays put.
    """
    place = st.empty()
    if job is None:
        return None
    who = visitor.current()
    with _lock:
        job.visitors.add(who)
    if not job.stopped and not job.finished.wait(QUIET_SECONDS):
        st.html(internals.FADE_OLD_PAGE)
        while not (job.finished.is_set() or job.stopped):
            place.progress(*job.status())  # a rerun interrupts here, and the job goes on
            while_waiting.get()()
            job.finished.wait(0.2)
        place.empty()
    if job.stopped:
        with place.container():
            _offer_again(job)
    job.dismiss()
    for warning in job.warnings:
        notes.warn(warning)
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


def run_unless(known: T | None, key: Hashable, title: str, work: Callable[[Progress], T]) -> T:
    """Return `known`, a cached result. If that is None, run `work` as a short job."""
    if known is None:
        return run(key, title, work, keep=False, long=False)
    wait(None)
    return known


def _offer_again(job: Job[Any]) -> NoReturn:
    st.info(f"Stopped: {words.markdown(job.title)}.", icon=":material/stop_circle:")
    st.button(
        "Start again", key=f"again-{id(job)}", icon=":material/play_arrow:", on_click=_forget, args=(job,)
    )
    raise ui.Halt


def _forget(job: Job[Any]) -> None:
    with _lock:
        for held in (_running, *_kept.values()):
            if held.get(job.key) is job:
                del held[job.key]


def cancel_all() -> None:
    """End every job at its next progress report."""
    with _lock:
        running = list(_listed)
        _listed.clear()
        for held in (_running, *_kept.values()):
            held.clear()
    for job in running:
        job.stopped = True
    for job in running:
        job.finished.wait(5)
