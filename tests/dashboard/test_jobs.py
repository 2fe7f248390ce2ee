"""Who sees a job, who may stop it, and what a Stop leaves."""

import threading
import time

import pytest

from malcom_dashboard import jobs, visitor
from malcom_dashboard.ui import Halt


@pytest.fixture
def become(monkeypatch):
    yield lambda who: monkeypatch.setattr(visitor, "current", lambda: who)
    jobs.cancel_all()


def endless(report):
    while True:
        report("Counting", 1, 2)
        time.sleep(0.005)


def test_a_remote_visitor_neither_sees_nor_stops_the_job_of_another(become):
    first, second, owner = visitor.Visitor(True), visitor.Visitor(True), visitor.Visitor(False)
    become(first)
    job = jobs.start(object(), "Private", endless)
    assert jobs.listed() == [job] and job.may_stop()
    become(second)
    job.stop()
    assert jobs.listed() == [] and not job.stopped
    become(owner)
    assert jobs.listed() == [job]
    job.stop()
    assert job.finished.wait(10) and jobs.listed() == []


def test_a_remote_visitor_cannot_stop_work_that_others_wait_for(become):
    both = visitor.Visitor(True), visitor.Visitor(True)
    for who in both:
        become(who)
        job = jobs.start("shared", "Shared", endless)
    job.stop()
    assert jobs.listed() == [job] and not job.stopped


def test_a_stopped_job_is_not_started_again_unasked_but_holds_up_nobody_else(become):
    first, second = visitor.Visitor(True), visitor.Visitor(True)
    become(first)
    job = jobs.start("pass", "Pass", endless, keep=False)
    job.stop()
    assert job.finished.wait(10)
    with pytest.raises(Halt):
        jobs.run("pass", "Pass", lambda _: 1, keep=False)
    become(second)
    assert jobs.run("pass", "Pass", lambda _: 1, keep=False) == 1


def test_a_result_is_listed_until_it_is_seen_and_outlasts_many_quick_ones(become):
    become(visitor.Visitor(False))
    release = threading.Event()
    job = jobs.start("train", "Training", lambda _: release.wait(10), page=("video", {}))
    release.set()
    assert job.finished.wait(10)
    for number in range(jobs.MAX_KEPT + 1):
        jobs.run(number, "Quick", lambda _: 1, long=False)
    assert jobs.listed() == [job] and jobs.find("train") is job and jobs.find(0) is None
    assert jobs.wait(job) is True and jobs.listed() == []
