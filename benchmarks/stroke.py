"""How soon the verdict follows a stroke in the exported file, and how large that file is.

python -m benchmarks.stroke [PAIR]      by default, fashion
"""

import argparse
import math
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import malcom
from benchmarks.common import hardware
from benchmarks.visitors import chromium

STROKES = 20
MOVES = 12
SLOWDOWN = 4
TIME_SLICE = 0.002
IDLE = '[data-role="verdict"][data-score][aria-busy="false"]'

# From the pen's last event to the end of the frame that shows the stroke's verdict and maps.
_WATCH = """(verdict) => {
  window.followed = new Promise((resolve) =>
    addEventListener("pointerup", ({ timeStamp }) => {
      const drawn = () => resolve([(performance.now() - timeStamp) / 1000, verdict.dataset.score]);
      const isIdle = () => verdict.ariaBusy === "false" && requestAnimationFrame(() => setTimeout(drawn));
      const observer = new MutationObserver(() => isIdle() && observer.disconnect());
      if (!isIdle()) observer.observe(verdict, { attributeFilter: ["aria-busy"] });
    }, { once: true }));
}"""
# The milliseconds that one fixed loop takes on the page's thread, and in a worker.
_SPIN = """async () => {
  const spin = () => {
    const began = performance.now();
    for (let i = 0, x = 1; i < 3e7 && x; i++) x = (Math.imul(x, 1664525) + 2) | 1;
    return performance.now() - began;
  };
  const worker = new Worker(URL.createObjectURL(new Blob([`postMessage((${spin})())`])));
  const inWorker = await new Promise((resolve) => (worker.onmessage = ({ data }) => resolve(data)));
  worker.terminate();
  return [spin(), inWorker];
}"""


@contextmanager
def slowed(browser: Any) -> Iterator[None]:
    """Let the browser's processes run for one part of the time in `SLOWDOWN`.

    Chromium's own CPU throttle would slow the page's thread alone, and the network runs in a worker.
    """
    listed = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    processes, done = [psutil.Process(each["id"]) for each in listed], threading.Event()

    def signal_all(action: str) -> None:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                getattr(process, action)()

    def take_turns() -> None:
        resumed = time.perf_counter()
        while not done.wait(TIME_SLICE):
            signal_all("suspend")
            time.sleep((SLOWDOWN - 1) * (time.perf_counter() - resumed))
            resumed = time.perf_counter()
            signal_all("resume")

    (thread := threading.Thread(target=take_turns)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def stroke_seconds(page: Any) -> list[float]:
    """Draw lines across a fresh page's picture, each at a new angle and without a pause before its end."""
    page.reload()
    verdict, box = page.wait_for_selector(IDLE), page.locator('[data-role="pad"]').bounding_box()
    x, y, reach = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, 0.4 * box["height"]
    seconds, scores = [], {verdict.get_attribute("data-score")}
    for number in range(STROKES):
        across, down = (reach * wave(math.pi * number / STROKES) for wave in (math.cos, math.sin))
        verdict.evaluate(_WATCH)
        page.mouse.move(x - across, y - down)
        page.mouse.down()
        page.mouse.move(x + across, y + down, steps=MOVES)
        page.mouse.up()
        taken, score = page.evaluate("followed")
        assert score not in scores, "The verdict did not follow the stroke."
        seconds.append(taken)
        scores.add(score)
    return seconds


def spin_times(page: Any) -> list[float]:
    return list(map(median, zip(*(page.evaluate(_SPIN) for _ in range(5)), strict=True)))


def report(file: Path) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900}, offline=True)
        page.goto(f"{file.as_uri()}#view=draw")
        page.wait_for_selector(IDLE)
        usual = spin_times(page)
        for title in ("Full speed", "Slowed"):
            with slowed(browser) if title == "Slowed" else nullcontext():
                seconds, spins = stroke_seconds(page), spin_times(page)
            on_page, in_worker = (now / before for now, before in zip(spins, usual, strict=True))
            print(
                f"{title}: median {median(seconds):.3f} s, slowest of {STROKES} {max(seconds):.3f} s. "
                f"A fixed loop takes {on_page:.1f}× on the page and {in_worker:.1f}× in a worker."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pair", nargs="?", default="fashion")
    pair = malcom.open_pair(parser.parse_args().pair)
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        malcom.export(pair, file := Path(folder) / "live.html", live=True)
        print(f"{pair.name}: the file has {file.stat().st_size / 1e6:.2f} MB.")
        report(file)


if __name__ == "__main__":
    main()
