"""The running jobs, in a corner of every page, each with its progress and Stop."""

from itertools import count
from typing import Any

import streamlit as st
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from malcom_dashboard import jobs, navigation, url
from malcom_dashboard.internals import Place
from malcom_dashboard.markup import tag

Shown = list[tuple[jobs.Job[Any], str]]


class JobList:
    """`refresh` keeps it current while the page is being drawn, and shell.js from then on.

    A timed fragment would undo clicks. Its request carries the URL and the widgets as they were before the
    answer to a click, and Streamlit takes those widgets for changed and runs their callbacks.
    """

    def __init__(self) -> None:
        self._corner = st.container(key="job-corner", gap=None)
        self._place = self._corner.empty()
        self._shown: Shown = []
        self._bars: dict[jobs.Job[Any], Place] = {}
        self._drawings = count()  # a run may use a button's key only once
        self.refresh()

    def refresh(self) -> None:
        """Draw the list anew if a job has come, gone or ended, and otherwise move its bars."""
        if (shown := [(job, _state(job)) for job in jobs.listed()]) != self._shown:
            # A container drawn over another in the same run would keep the elements that it does not replace.
            self._place.empty()
            self._shown, self._place = shown, self._corner.empty()
            with self._place.container(gap="xsmall"):
                self._bars = _draw(shown, next(self._drawings))
        for job, bar in self._bars.items():
            bar.html(_progress(job))

    def finish(self) -> None:
        """Hand the list to shell.js, which moves the bars and presses a hidden button when a job ends."""
        self.refresh()
        if any(state in ("", "Stopping…") for _, state in self._shown):
            self._corner.button("Update the jobs", key="job-changed", on_click=url.update)


def _state(job: jobs.Job[Any]) -> str:
    if job.finished.is_set():
        return "Failed" if job.error else "Done"
    return "Stopping…" if job.stopped else ""


async def _report(request: Request) -> JSONResponse:
    job = jobs.by_id(request.path_params["id"])
    share, step = job.progress() if job else (None, "")
    report = {"state": _state(job) if job else "Gone", "share": share, "step": step}
    return JSONResponse(report, headers={"Cache-Control": "no-store"})


ROUTES = [Route("/jobs/{id}", _report)]


def _draw(shown: Shown, drawing: int) -> dict[jobs.Job[Any], Place]:
    """Draw a card for each job, and return the places for the running jobs' progress."""
    bars = {}
    for job, state in shown:
        key = f"{drawing}-{job.id}"
        with st.container(key=f"job-card-{key}", gap="xxsmall"):
            st.html(tag("p.job-title", job.title, title=job.title, data_job=job.id, data_state=state))
            if state:
                st.html(tag("p.job-step", state))
            else:
                bars[job] = st.empty()
            with st.container(horizontal=True, vertical_alignment="center", gap="small"):
                if job.finished.is_set():
                    st.button("Dismiss", f"job-button-{key}", icon=":material/close:", on_click=job.dismiss)
                elif not state and job.may_stop():
                    st.button("Stop", f"job-button-{key}", icon=":material/stop:", on_click=job.stop)
                if job.page:
                    navigation.link(job.page[0], "Show", job.page[1], icon=":material/arrow_forward:")
    return bars


def _progress(job: jobs.Job[Any]) -> str:
    share, step = job.progress()
    bar = tag("progress", value=None if share is None else f"{share:.3f}", aria_label=job.title)
    return tag("div.job-progress", bar, tag("p.job-step", step))
