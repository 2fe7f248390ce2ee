"""What the findings and the map add to the pass over a pair's images, and how soon the map is drawn.

python -m benchmarks.map PAIR        such as a pair file whose only set is CIFAR-10's 50,000 training images
"""

import math
import sys
import time
from collections.abc import Callable
from statistics import median

import psutil

from benchmarks.common import empty_cache, hardware, in_a_new_process, peak_bytes
from benchmarks.visitors import PATIENCE, Tab, chromium, running_server
from malcom import open_pair
from malcom.collection import findings
from malcom.collection.collection import Collection

ROUNDS = 6

# Notes the time from each gesture to the end of the frame that answers it.
_WATCH = """for (const name of ["pointermove", "pointerup", "wheel"])
  addEventListener(name, ({ timeStamp }) => requestAnimationFrame(() => setTimeout(() =>
    (window.taken = performance.now() - timeStamp))), true);"""
_IS_IDLE = """() => document.querySelector("[data-test-script-state=notRunning]")
  && !document.querySelector("[data-job][data-state='']")"""


def run_pass(pair: str) -> None:
    collection, start = Collection.of_pair(open_pair(pair)), time.perf_counter()
    print(f"The pass over {len(collection.table()):,} images: {time.perf_counter() - start:.0f} s")


def additions(pair: str) -> None:
    """In a process that reads the pass from the cache, so that the pass's own peak hides nothing."""
    collection = Collection.of_pair(open_pair(pair))
    table, before = collection.table(), psutil.Process().memory_info().rss

    def project() -> None:
        from malcom.collection import projection  # its import counts too

        projection.project(table.embedding)

    for name, job in {"The findings": lambda: findings.findings(collection), "The map": project}.items():
        start, processor = time.perf_counter(), time.process_time()
        job()
        print(f"{name}: {time.perf_counter() - start:.0f} s ({time.process_time() - processor:.0f} s of CPU)")
    print(f"Both add at most {(peak_bytes() - before) / 1e6:,.0f} MB")


def drawing(pair: str) -> None:
    with running_server([pair], {}) as server, chromium() as browser:
        page = Tab(browser).page
        page.set_default_timeout(PATIENCE * 1000)
        page.add_init_script(_WATCH)
        page.goto(f"http://{server.address}/collection")

        def settle() -> None:
            page.wait_for_timeout(500)
            page.wait_for_function(_IS_IDLE, polling=50)
            page.locator(".map[aria-busy=false]").wait_for()

        settle()
        box = page.locator(".map canvas").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

        def pan(turn: int) -> None:
            page.mouse.move(x + 40 * (-1) ** turn, y)

        def zoom(turn: int) -> None:
            page.mouse.wheel(0, -200 if turn < ROUNDS / 2 else 200)

        def lasso(turn: int) -> None:
            radius = box["height"] * (turn + 3) / (2 * ROUNDS + 8)
            page.mouse.move(x + radius, y)
            page.mouse.down()
            for step in range(50):
                page.mouse.move(x + radius * math.cos(step / 8), y + radius * math.sin(step / 8))
            page.mouse.up()

        def report(gesture: Callable[[int], None]) -> None:
            taken = []
            for turn in range(ROUNDS):
                gesture(turn)
                settle()
                taken.append(page.evaluate("taken"))
            print(f"  {gesture.__name__:8}{median(taken):4.0f} ({max(taken):.0f})")

        print(f"From a gesture to its frame, in ms: median (slowest) of {ROUNDS}. New thumbnails follow.")
        page.mouse.move(x, y)
        page.mouse.down(button="middle")
        report(pan)
        page.mouse.up(button="middle")
        report(zoom)
        report(lasso)


def main(pair: str) -> None:
    print(hardware(), flush=True)
    with empty_cache():
        in_a_new_process(run_pass, pair)
        in_a_new_process(additions, pair)
        drawing(pair)


if __name__ == "__main__":
    main(sys.argv[1])
