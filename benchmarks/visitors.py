"""A dashboard server on loopback, and two kinds of visitor to time it with.

The URL holds the whole view, so a click is a request for the same page with other parameters.
"""

import hashlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psutil
from streamlit.proto.Alert_pb2 import Alert
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.RootContainer_pb2 import RootContainer
from websockets.sync.client import connect

PATIENCE = 600
CHECKOUT = Path(__file__).parents[1]
Params = Mapping[str, object]


@dataclass(frozen=True)
class Server:
    address: str
    pid: int
    started: float
    """On the clock of `time.perf_counter`."""

    def megabytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 1e6

    def processor_seconds(self) -> float:
        return sum(psutil.Process(self.pid).cpu_times()[:2])


@contextmanager
def running_server(
    arguments: Sequence[str], env: Mapping[str, str], checkout: Path = CHECKOUT
) -> Iterator[Server]:
    """The `malcom` command of `checkout`, in a new process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "malcom", "dashboard", *arguments, f"--port={port}", "--no-browser"]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log.txt")).open("w") as output:
        started = time.perf_counter()
        variables = {**os.environ, "PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'dashboard'}", **env}
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output)
        try:
            while not (found := re.search(r"is at http://(\S+)", log.read_text())):
                if process.poll() is not None or time.perf_counter() - started > PATIENCE:
                    raise SystemExit(f"The dashboard did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield Server(found[1], process.pid, started)
        finally:
            process.terminate()  # not Ctrl+C, which the background jobs of a shell ignore
            try:
                process.wait(20)
            finally:
                process.kill()


@dataclass(frozen=True)
class Answer:
    seconds: float
    kilobytes: float
    errors: tuple[str, ...]
    content: str
    """A digest of all the text, charts and pictures."""


class Client:
    """Speaks Streamlit's protocol and draws nothing, so that a whole class fits on one machine."""

    def __init__(self, server: Server) -> None:
        self.socket = connect(
            f"ws://{server.address}/_stcore/stream", max_size=None, proxy=None, open_timeout=60
        )
        self._page_hashes: dict[str, str] = {}
        self._cached: dict[str, ForwardMsg] = {}

    def close(self) -> None:
        self.socket.close()

    def ask(self, page: str, params: Params) -> Answer:
        request = BackMsg()
        request.rerun_script.page_name = page
        request.rerun_script.page_script_hash = self._page_hashes.get(page, "")
        request.rerun_script.query_string = urlencode(params, doseq=True)
        request.rerun_script.cached_message_hashes.extend(self._cached)
        start, size, cached = time.perf_counter(), 0, {}
        elements: dict[tuple[int, ...], Any] = {}
        self.socket.send(request.SerializeToString())
        while True:
            received = self.socket.recv(PATIENCE)
            assert isinstance(received, bytes)
            size += len(received)
            message = ForwardMsg.FromString(received)
            place = tuple(message.metadata.delta_path)
            if message.ref_hash or message.metadata.cacheable:
                message = self._cached[message.ref_hash] if message.ref_hash else message
                cached[message.hash] = message
            if message.HasField("navigation"):
                self._page_hashes = {
                    it.url_pathname: it.page_script_hash for it in message.navigation.app_pages
                }
            elif message.delta.HasField("new_element") and place[0] != RootContainer.EVENT:  # not styles
                # An element takes the place of a container with all that it held.
                elements = {other: it for other, it in elements.items() if other[: len(place)] != place}
                elements[place] = message.delta.new_element
            elif (
                message.HasField("script_finished")
                and message.script_finished != message.FINISHED_EARLY_FOR_RERUN
            ):
                break
        self._cached = cached  # like a browser, it is not sent again what is large and unchanged
        return _answer(time.perf_counter() - start, size, [elements[place] for place in sorted(elements)])


def _answer(seconds: float, size: int, elements: list[Any]) -> Answer:
    errors = [it.exception.message for it in elements if it.HasField("exception")]
    errors += [it.alert.body for it in elements if it.alert.format == Alert.ERROR]
    shown = (it.html.body + it.markdown.body + it.bidi_component.json for it in elements)
    return Answer(seconds, size / 1000, tuple(errors), hashlib.sha256("".join(shown).encode()).hexdigest())


# Notes the time of the first frame after each message from the server.
_WATCH = """window.WebSocket = class extends WebSocket {
  constructor(...options) {
    super(...options);
    this.addEventListener("message", () =>
      requestAnimationFrame(() => setTimeout(() => (window.lastHeard = performance.now()))));
  }
};"""

# The run has ended, the chain is there, and no chart is still to come.
_IS_DRAWN = """() => document.querySelector("[data-test-script-state=notRunning]")
  && [...document.querySelectorAll(".st-key-page *")].some((it) => it.shadowRoot?.querySelector(".story"))
  && !document.querySelector("[data-testid=stSkeleton], .chart[aria-busy=true]")"""

# Resolves, with the milliseconds taken, in the first frame after the next run and all its charts.
_VISIT = """(url) => new Promise((resolve) => {
  const app = document.querySelector("[data-test-script-state]"), start = performance.now();
  const isIdle = () => app.dataset.testScriptState === "notRunning";
  new MutationObserver((_, observer) => {
    if (!isIdle()) return;
    observer.disconnect();
    const finish = () => requestAnimationFrame(() => setTimeout(() =>
      document.querySelector(".chart[aria-busy=true]") ? finish() : resolve(performance.now() - start)));
    finish();
  }).observe(app, { attributeFilter: ["data-test-script-state"] });
  // A run that begins and ends between two drawings never shows as running.
  const timer = setInterval(() => {
    if (!isIdle() || lastHeard < start || performance.now() - lastHeard < 2000) return;
    clearInterval(timer);
    resolve(lastHeard - start);
  }, 500);
  history.pushState({}, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
})"""

# The milliseconds from each of a slider's first steps to the frame that shows it.
_SLIDE = """async (slider) => {
  const taken = [];
  for (let value = Number(slider.min); value <= Number(slider.max) && taken.length < 30; value++) {
    const start = performance.now();
    slider.value = value;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    taken.push(performance.now() - start);
  }
  return taken;
}"""


class Tab:
    """A page in Chromium."""

    def __init__(self, browser: Any) -> None:
        self.page = browser.new_page(viewport={"width": 1440, "height": 900})
        self.page.add_init_script(_WATCH)

    def open(self, server: Server) -> None:
        """Wait until the first page is drawn, down to its last chart."""
        self.page.goto(f"http://{server.address}")
        self.page.wait_for_function(_IS_DRAWN, timeout=PATIENCE * 1000, polling=50)

    def seconds(self, page: str, params: Params) -> float:
        return self.page.evaluate(_VISIT, f"/{page}?{urlencode(params, doseq=True)}") / 1000

    def slider_seconds(self) -> list[float]:
        """Empty if the page has no slider."""
        sliders = self.page.locator("input[type=range]")
        return [each / 1000 for each in sliders.first.evaluate(_SLIDE)] if sliders.count() else []


@contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = next(
            filter(None, map(shutil.which, ("chromium", "chromium-headless-shell", "google-chrome"))), None
        )
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
