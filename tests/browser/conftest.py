"""One dashboard server and one Chromium for all browser tests, and a Firefox for the exported file.

MALCOM_TEST_CACHE names a cache to reuse, which skips the first pass through the networks.
"""

import multiprocessing
import os
import re
import shlex
import shutil
import signal
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import Error, TimeoutError, expect, sync_playwright
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from malcom_dashboard.ui import UNEXPECTED

ROOT = Path(__file__).parents[2]
# Each server is forked from one process that has imported the large libraries, which takes seconds.
SERVERS = multiprocessing.get_context("forkserver")
SERVERS.set_forkserver_preload(
    ["torchvision", "sklearn.metrics", "malcom_dashboard.launch", "malcom_dashboard.sidebar"]
)
SERVE = """
import atexit, gc, os, signal, tempfile
gc.freeze()
os.chdir(log.parent)
os.environ.update(env)
tempfile.tempdir = None
for stream in (1, 2):
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore Ctrl+C
exec(prelude)
from malcom_dashboard.launch import serve
try:
    serve(pairs, port=0, open_browser=False, **options)
finally:
    atexit._run_exitfuncs()  # as Python does, but not in a forked process
"""
PATIENCE = 180_000  # milliseconds; a cold pass on a busy machine
# The headless shell comes first: it has no window to draw, and so takes far less processor time.
CHROMIUMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
POLL = 50  # milliseconds. By default Playwright asks at every frame, which keeps Chromium drawing.
expect.set_options(timeout=30_000)


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.browser)


@dataclass
class Server:
    url: str
    log: Path
    cache: Path
    process: multiprocessing.Process
    link: str
    """As printed: with the token, if there is one."""


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    """`with start_server(pairs, read_only=True) as server`, for a test that needs its own."""
    cache = os.environ.get("MALCOM_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))

    @contextmanager
    def start(pairs=(), *, prelude="", env=None, **options):
        folder = tmp_path_factory.mktemp("server")
        (log := folder / "log.txt").touch()
        env = {
            "MALCOM_CACHE": cache,
            "MALCOM_DATA": str(folder / "data"),
            "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/dashboard",
        } | (env or {})
        given = {
            "log": log,
            "env": env,
            "prelude": prelude,
            "pairs": list(map(str, pairs)),
            "options": options,
        }
        process = SERVERS.Process(target=exec, args=(SERVE, given))
        process.start()
        try:
            deadline = time.monotonic() + 600
            while not (found := re.search(r"is at (http://\S+)", log.read_text())):
                assert process.is_alive() and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield Server(f"http://{urlsplit(found[1]).netloc}", log, Path(cache), process, found[1])
        finally:
            if process.is_alive():
                os.kill(process.pid, signal.SIGINT)
            process.join(60)
            ended = not process.is_alive()
            process.kill()
            assert ended, "The server did not end on Ctrl+C."

    return start


@pytest.fixture(scope="session")
def server(start_server):
    with start_server() as running:
        yield running


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as running:
        yield running


@pytest.fixture(scope="session")
def browser(playwright):
    found = next(filter(None, map(shutil.which, CHROMIUMS)), None)
    try:
        chromium = playwright.chromium.launch(executable_path=found, args=CHROMIUM_FLAGS)
    except Error as error:
        give_up(f"No Chromium; run `playwright install chromium`. {error.message.splitlines()[0]}")
    yield chromium
    chromium.close()


@pytest.fixture(scope="session")
def firefox(playwright, tmp_path_factory):
    """The system's own Firefox, driven by WebDriver BiDi. Playwright cannot tap there."""
    if not (found := shutil.which("firefox-esr") or shutil.which("firefox")):
        give_up("No Firefox; install firefox-esr.")
    command = shlex.join([sys.executable, str(Path(__file__).with_name("firefox_relay.py")), found])
    (launcher := tmp_path_factory.mktemp("firefox") / "launch").write_text(
        f'#!/bin/sh\nexec {command} "$@"\n'
    )
    launcher.chmod(0o700)
    running = playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=launcher,
        timeout=PATIENCE,
        firefox_user_prefs={"ui.prefersReducedMotion": 1},  # `emulate_media` does nothing there
    )
    yield running
    running.close()


@pytest.fixture(scope="session", params=["browser", "firefox"], ids=["chromium", "firefox"])
def each_browser(request):
    return request.getfixturevalue(request.param)


# Counts the runs that have ended, so that a test can tell "finished" from "not yet begun".
COUNT_RUNS = """
window.finishedRuns = 0;
new MutationObserver((changes) => {
  for (const change of changes)
    if (change.target.getAttribute(change.attributeName) === "notRunning") window.finishedRuns++;
}).observe(document, { subtree: true, attributeFilter: ["data-test-script-state"] });
"""
# A spinner would be drawn in software 60 times a second, on the cores that the server needs.
NO_SPINNERS = """
addEventListener("DOMContentLoaded", () => {
  const style = document.head.appendChild(document.createElement("style"));
  style.textContent = "* { animation: none !important; }";
});
"""
FOLLOW_LINK = "(url) => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')); }"
IS_SETTLED = """() => window.finishedRuns > 0
  && document.querySelector('[data-test-script-state="notRunning"] .st-key-page')
  && !document.querySelector('[data-stale="true"], [data-testid="stSkeleton"], .chart[aria-busy=true]')"""


class Tab:
    """One visitor. `page` is Playwright's."""

    def __init__(self, browser, server, **options):
        self.server = server
        self.context = browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options)
        self.context.add_init_script(COUNT_RUNS + NO_SPINNERS)
        self.context.set_default_navigation_timeout(PATIENCE)  # a new server is busy importing torch
        if "token=" in (link := getattr(server, "link", "")):
            self.context.request.get(link)  # for the cookie
        self.page = self.context.new_page()
        self.problems = []
        self._log_start = len(server.log.read_text())
        self.context.on("request", self._note_other_host)  # a route would turn the HTTP cache off
        self.page.on("pageerror", lambda error: self.problems.append(f"JavaScript: {error}"))
        self._ended_on_server, self._runs_on_server = 0, False
        self.page.on("websocket", lambda socket: socket.on("framereceived", self._count_run))

    def _count_run(self, frame):
        message = ForwardMsg.FromString(frame)
        if message.HasField("new_session"):
            self._runs_on_server = True
        elif message.HasField("script_finished"):
            self._runs_on_server = message.script_finished == message.FINISHED_EARLY_FOR_RERUN
            self._ended_on_server += not self._runs_on_server

    def _wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE / 1000
        while not condition():
            assert time.monotonic() < deadline, "The server's run has not ended."
            self.page.wait_for_timeout(20)

    def _note_other_host(self, request):
        if (
            request.url.startswith("http")
            and urlsplit(request.url).netloc != urlsplit(self.server.url).netloc
        ):
            self.problems.append(f"A request to another host: {request.url}")

    def open(self, path="", **params):
        self.page.goto(f"{self.server.url}/{path}" + (f"?{urlencode(params, doseq=True)}" if params else ""))
        return self.settle()

    def visit(self, path="", **params):
        """As `open`, but without loading the app again, which is far quicker. The session goes on."""
        if not self.page.url.startswith(self.server.url):
            return self.open(path, **params)
        with self.rerun():
            self.page.evaluate(FOLLOW_LINK, f"/{path}?{urlencode(params, doseq=True)}".removesuffix("?"))
        return self

    def settle(self):
        """Wait until no run is under way, and fail on any problem so far."""
        self.page.wait_for_function(IS_SETTLED, timeout=PATIENCE, polling=POLL)
        if self._runs_on_server:  # a page that reruns itself looks idle for a moment in between
            self._wait_until(lambda: not self._runs_on_server)
            self.page.wait_for_timeout(300)
            return self.settle()
        self.check()
        return self

    @contextmanager
    def rerun(self):
        """Wait for the run that the actions inside cause."""
        runs, ended = self.page.evaluate("window.finishedRuns"), self._ended_on_server
        yield
        self._wait_until(lambda: self._ended_on_server > ended)
        # A run can begin and end between two drawings, and then the page never shows it.
        with suppress(TimeoutError):
            self.page.wait_for_function(
                "(runs) => window.finishedRuns > runs", arg=runs, timeout=5000, polling=POLL
            )
        self.settle()

    def click(self, locator):
        with self.rerun():
            locator.click()

    def choose(self, label, option):
        """Pick from a select box."""
        self.page.get_by_role("combobox", name=label).click()
        self.click(self.page.get_by_role("option", name=option).first)

    def go(self, title):
        """Follow the sidebar's link to a page."""
        self.click(self.page.locator(".st-key-menu").get_by_role("link", name=title))

    def go_to_new_pictures(self):
        """Follow the menu to Collection, and go on to What is new without waiting for the map."""
        self.page.locator(".st-key-menu").get_by_role("link", name="Collection").click()
        self.page.get_by_role("radio", name="What is new").click()
        self.page.locator(".st-key-inbox").wait_for(timeout=PATIENCE)
        self.settle()

    def thumbnails(self, key):
        return self.page.locator(f".st-key-{key} [role=option]")

    @property
    def params(self):
        query = urlsplit(self.page.evaluate("location.href")).query
        return {name: values[-1] for name, values in parse_qs(query, keep_blank_values=True).items()}

    def check(self):
        log = self.server.log.read_text()[self._log_start :]
        assert "Traceback" not in log, log
        assert not self.problems
        assert not self.page.get_by_test_id("stException").all_inner_texts()
        assert not self.page.get_by_text(UNEXPECTED).all_inner_texts()


@pytest.fixture
def new_tab(browser, request):
    """Opens visitors that share nothing but the server: `new_tab(server=None, **context_options)`."""
    tabs = []

    def open_tab(server=None, **options):
        tabs.append(Tab(browser, server or request.getfixturevalue("server"), **options))
        return tabs[-1]

    yield open_tab
    try:
        for tab in tabs:
            tab.check()
    finally:
        for tab in tabs:
            tab.context.close()


@pytest.fixture
def tab(new_tab):
    return new_tab()
