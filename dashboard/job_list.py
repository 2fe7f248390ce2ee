"""The running jobs, in a corner of every page, each with its progress and Stop."""

from itertools import count
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashboard import jobs, navigation
from dashboard.markup import tag

REFRESH_SECONDS = 1

Shown = list[tuple[jobs.Job[Any], str]]


class JobList:
    """`refresh` keeps it current while the page is being drawn, and `finish` from then on.

    A fragment alone would not do: Streamlit runs none, and so no Stop in one, while a page waits for a job.
    """

    def __init__(self) -> None:
        self._corner = st.container(key="job-corner")
        self._place = self._corner.empty()
        self._shown: Shown = []
        self._bars: dict[jobs.Job[Any], DeltaGenerator] = {}
        self._drawings = count()  # a run may use a button's key only once

    def refresh(self) -> None:
        """Draw the list anew if a job has come, gone or ended, and otherwise move its bars."""
        if (shown := _shown()) != self._shown:
            self._shown = shown
            with self._fresh_place():
                self._bars = _draw(shown, str(next(self._drawings)))
        for job, bar in self._bars.items():
            bar.html(_progress(job))

    def finish(self) -> None:
        """Hand the list to a fragment, which the browser reruns for as long as a job is running."""
        at_first = _shown()
        running = any(not job.finished.is_set() for job, _ in at_first)

        @st.fragment(run_every=REFRESH_SECONDS if running else None)
        def follow() -> None:
            if _shown() != at_first:
                st.rerun()  # the page and the sidebar may show what the job has made
            for job, bar in _draw(at_first, "last").items():
                bar.html(_progress(job))

        if at_first:
            with self._fresh_place():
                follow()
        else:
            self._place.empty()

    def _fresh_place(self) -> DeltaGenerator:
        """A container drawn over another in the same run would keep the elements that it does not replace."""
        self._place.empty()
        self._place = self._corner.empty()
        return self._place.container()


def _shown() -> Shown:
    return [(job, _state(job)) for job in jobs.listed()]


def _state(job: jobs.Job[Any]) -> str:
    if job.finished.is_set():
        return "Failed" if job.error else "Done"
    return "Stopping…" if job.stopped else ""


def _draw(shown: Shown, drawing: str) -> dict[jobs.Job[Any], DeltaGenerator]:
    """Returns the places for the running jobs' progress."""
    bars = {}
    for job, state in shown:
        key = f"{drawing}-{id(job)}"
        with st.container(key=f"job-card-{key}", gap="xxsmall"):
            st.html(tag("p.job-title", job.title, title=job.title))
            if state:
                st.html(tag("p.job-step", state))
            else:
                bars[job] = st.empty()
            with st.container(horizontal=True, vertical_alignment="center", gap="small"):
                if job.finished.is_set():
                    _button("Dismiss", "close", key, job.dismiss)
                elif not state and job.may_stop():
                    _button("Stop", "stop", key, job.stop)
                if job.page:
                    navigation.link(job.page[0], "Show", job.page[1], icon=":material/arrow_forward:")
    return bars


def _button(label: str, icon: str, key: str, action: Any) -> None:
    st.button(label, key=f"job-button-{key}", icon=f":material/{icon}:", on_click=action)


def _progress(job: jobs.Job[Any]) -> str:
    share, step = job.progress()
    bar = tag("progress", value=None if share is None else f"{share:.3f}", aria_label=job.title)
    return tag("div.job-progress", bar, tag("p.job-step", step))
