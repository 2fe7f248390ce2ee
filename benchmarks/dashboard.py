"""How soon the dashboard starts and answers, what it sends, and how it bears a class.

python -m benchmarks.dashboard [start] [clicks] [sliders] [memory] [class]
python -m benchmarks.dashboard start --against CHECKOUT     two versions, taking turns
python -m benchmarks.dashboard --pair FILE       clicks on Inspect and Debug, for a pair of any size
"""

import argparse
import random
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.common import hardware
from benchmarks.visitors import CHECKOUT, PATIENCE, Answer, Client, Params, Tab, chromium, running_server
from malcom import open_pair
from malcom.data.corruptions import CORRUPTIONS
from malcom.scorers.metrics import METRIC_TITLES
from malcom.table import Layer
from malcom_dashboard.pages.debug.health.figures import ORDERS
from malcom_dashboard.pages.inspect.compute import IMAGE_ORDERS
from malcom_dashboard.pages.learn.lessons import LESSONS
from malcom_dashboard.selection import RATES

ROUNDS = 5
DETECTORS = ["malcom", "baseline", "knn", "energy", "mahalanobis"]
OOD_SETS = ["Digits", "Blurred", "Upside down", "Shuffled tiles", "Gaussian noise"]

# The page, the click, and the URL's parameters after the nth such click.
Step = tuple[str, str, Callable[[int], Params]]
STEPS: list[Step] = [
    ("inspect", "the next image", lambda n: {"image": n}),
    ("inspect", "a thumbnail", lambda n: {"menu": "image", "order": "stored", "image": n}),
    ("inspect", "a page of images", lambda n: {"menu": "image", "page": n + 2}),
    ("inspect", "an order", lambda n: {"menu": "image", "order": list(IMAGE_ORDERS)[n % 4]}),
    ("inspect", "an OOD set", lambda n: {"ood": OOD_SETS[n % 5]}),
    ("inspect", "a channel", lambda n: {"menu": "channel", "image": 0, "channel": n % 16}),
    ("inspect", "a layer", lambda n: {"menu": "channel", "image": 0, "layer": f"layer{n % 3 + 1}"}),
    ("inspect", "a reference to preview", lambda n: {"menu": "reference", "image": 0, "preview": n}),
    ("inspect", "an image, all detectors", lambda n: {"menu": "detectors", "image": n}),
    ("inspect", "a channel, with charts", lambda n: {"usual": 1, "image": 0, "channel": n % 16}),
    ("inspect", "an image to explain", lambda n: {"view": "why", "set": "test", "image": n}),
    ("inspect", "an image to corrupt", lambda n: {"view": "what-if", "set": "test", "image": n}),
    ("inspect", "a corruption", lambda n: {"view": "what-if", "corruption": _nth(CORRUPTIONS, n)}),
    ("compare", "a detector", lambda n: {"detector": DETECTORS[: n % 5 + 1]}),
    ("compare", "an OOD set", lambda n: {"ood": OOD_SETS[n % 5]}),
    ("compare", "a metric", lambda n: {"metric": _nth(METRIC_TITLES, n)}),
    ("compare", "a chart", lambda n: {"chart": _nth(["roc", "pr_in", "histograms", "differences"], n)}),
    ("compare", "a detector's threshold", lambda n: {"view": "threshold", "detector": DETECTORS[n % 5]}),
    ("compare", "a detector's mistakes", lambda n: {"view": "mistakes", "detector": DETECTORS[n % 5]}),
    ("compare", "a false-alarm rate", lambda n: {"view": "mistakes", "rate": RATES[-1 - n]}),
    ("compare", "a second detector", lambda n: {"view": "disagreements", "against": DETECTORS[n % 5]}),
    ("compare", "layers", lambda n: {"view": "ablation", "layers": ["relu", f"layer{n % 3 + 1}"][n % 2 :]}),
    ("debug", "the network for an image", lambda n: {"set": "test", "image": n}),
    ("debug", "the evidence for an image", lambda n: {"view": "classes", "set": "test", "image": n}),
    ("debug", "a channel's health", lambda n: {"view": "health", "layer": "layer1", "channel": n % 16}),
    ("debug", "an order of channels", lambda n: {"view": "health", "sort": ORDERS[n]}),
    ("learn", "the next lesson", lambda n: {"lesson": _nth(LESSONS, n)}),
    ("learn", "typed text", lambda n: {"lesson": "lzw", "text": "abracadabra" * (n + 1)}),
]
PAIRS = ["fashion", "fashion-densenet", "mnist"]


def _nth(choices: Collection[str], n: int) -> str:
    return list(choices)[n % len(choices)]


def start(env: dict[str, str], against: Path | None = None) -> None:
    """With `against`, that checkout and this one take turns. A first round fills their caches."""
    print("\nFrom the command to the first page's last chart, in seconds (and the server's processor time)")
    checkouts = [*filter(None, [against]), CHECKOUT]
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:

        def timed(number: int) -> tuple[float, float]:
            caches = {name: f"{folder}/{number}/{name}" for name in ("MALCOM_CACHE", "NUMBA_CACHE_DIR")}
            tab = Tab(browser)
            with closing(tab.page), running_server([], env | caches, checkouts[number]) as server:
                tab.open(server)
                return time.perf_counter() - server.started, server.processor_seconds()

        cold, *rounds = [[timed(number) for number in range(len(checkouts))] for _ in range(1 + ROUNDS)]
    warm = np.median(rounds, axis=0)
    for checkout, *times in zip(checkouts, cold, warm, strict=True):
        first, later = (f"{seconds:.1f} ({processor:.1f})" for seconds, processor in times)
        print(f"  {checkout}: {first} with empty caches, {later} with warm ones, the median of {ROUNDS}")
    if against:
        print("  The ratio with warm caches: {:.2f} ({:.2f})".format(*warm[1] / warm[0]))


def clicks(env: dict[str, str], steps: Sequence[Step] = STEPS, pairs: Sequence[str] = ()) -> None:
    print(f"\nA click, the sets being prepared: median (slowest) of {ROUNDS}")
    print(f"  {'':42}{'server, ms':>14}{'drawn, ms':>14}{'kB a click':>12}{'kB the page':>13}")
    with running_server([*pairs, "--read-only"], env) as server, chromium() as browser:
        tab = Tab(browser)
        tab.open(server)
        for page, click, params in steps:
            with closing(Client(server)) as client:
                first = _checked(client.ask(page, params(0)))
                answers = [_checked(client.ask(page, params(n))) for n in range(1, ROUNDS + 1)]
            if len({answer.content for answer in answers}) == 1:
                raise SystemExit(f"{page}: {click} changes nothing. Mend its parameters in STEPS.")
            tab.seconds(page, params(ROUNDS + 1))
            time.sleep(1)  # a page's first drawing loads scripts
            served = [answer.seconds for answer in answers]
            drawn = [tab.seconds(page, params(ROUNDS + 1 + n)) for n in range(1, ROUNDS + 1)]
            print(
                f"  {f'{page}: {click}':42}{_spread(served):>14}{_spread(drawn):>14}"
                f"{median(answer.kilobytes for answer in answers):12.0f}{first.kilobytes:13.0f}"
            )


def own_pair(env: dict[str, str], file: str) -> None:
    """Inspect on the layer with the largest maps, and on the one with the most channels; then Debug."""
    layers = open_pair(file).layers
    largest = max(layers, key=lambda layer: layer.height * layer.width)
    widest = max(layers, key=lambda layer: layer.channels)

    def steps(layer: Layer) -> list[Step]:
        shape, view = (
            f"{layer.channels:,} × {layer.height}×{layer.width}",
            {"layer": layer.name, "menu": "channel"},
        )
        return [
            ("inspect", f"a thumbnail, {shape}", lambda n: view | {"set": "test", "image": n}),
            ("inspect", f"a channel, {shape}", lambda n: view | {"set": "test", "image": 0, "channel": n}),
        ]

    why: Params = {"view": "classes", "set": "test"}
    debugging: list[Step] = [
        ("debug", "the network for an image", lambda n: {"set": "test", "image": n}),
        ("debug", "the evidence for an image", lambda n: {**why, "image": n}),
        ("debug", "a channel's patches", lambda n: {**why, "image": 0, "channel": n}),
    ]
    clicks(env, steps(largest) + steps(widest) + debugging, [file])


def sliders(env: dict[str, str]) -> None:
    print("\nA slider's step, drawn in the browser: median (slowest), in ms")
    views: list[tuple[str, Params]] = [("compare", {"view": "threshold"}), ("inspect", {"view": "what-if"})]
    views += [("learn", {"lesson": lesson}) for lesson in LESSONS]
    with running_server(["--read-only"], env) as server, chromium() as browser:
        tab = Tab(browser)
        tab.open(server)
        for page, params in views:
            tab.seconds(page, params)
            time.sleep(1)
            if seconds := tab.slider_seconds():
                print(f"  {' '.join([page, *map(str, params.values())]):42}{_spread(seconds):>14}")


def memory(env: dict[str, str]) -> None:
    views: list[Params] = [{"pair": pair} for pair in PAIRS] + [{"pair": "mnist", "ref": n} for n in (1, 2)]
    print(f"\nThe server's memory after each round through {len(views)} pairs and adopted references")
    with running_server([], env) as server, closing(Client(server)) as client:
        sizes = []
        for _ in range(ROUNDS):
            for params in views:
                _checked(client.ask("inspect", params))
            sizes.append(f"{server.megabytes():,.0f}")
        print(f"  {', '.join(sizes)} MB")


def classroom(env: dict[str, str], size: int = 30) -> None:
    print(f"\nA class of {size} on Inspect, each clicking {ROUNDS} images of their own")
    with running_server(["--read-only"], env) as server, ExitStack() as stack:
        clients = [stack.enter_context(closing(Client(server))) for _ in range(size)]
        for client in clients:
            _checked(client.ask("inspect", {}))
        together = threading.Barrier(size, timeout=PATIENCE)
        pauses: dict[str, Callable[[random.Random], object]] = {
            "all in the same instant": lambda _: together.wait(),
            "each every 2 to 10 s": lambda chance: time.sleep(chance.uniform(2, 10)),
        }
        for turn, (title, pause) in enumerate(pauses.items()):
            views: list[Params] = [
                {"ood": OOD_SETS[n % 5], "image": turn * size * ROUNDS + n} for n in range(size * ROUNDS)
            ]
            answers = _click_at_once(clients, views, pause)
            alone = [clients[0].ask("inspect", view).content for view in views]
            if len(set(alone)) < len(views):
                raise SystemExit("Two views look alike, so a mix-up could pass unseen.")
            mixed_up = sum(answer.content != right for answer, right in zip(answers, alone, strict=True))
            errors, seconds = sum(bool(it.errors) for it in answers), [it.seconds for it in answers]
            print(
                f"  {title:25}median {median(seconds):.2f} s, slowest {max(seconds):.2f} s; "
                f"{errors} errors and {mixed_up} mixed-up results in {len(answers)} clicks"
            )
            if errors or mixed_up:
                raise SystemExit(1)


def _click_at_once(
    clients: list[Client], views: list[Params], pause: Callable[[random.Random], object]
) -> list[Answer]:
    def visit(number: int) -> list[Answer]:
        chance, answers = random.Random(number), []
        for view in views[number * ROUNDS : (number + 1) * ROUNDS]:
            pause(chance)
            answers.append(clients[number].ask("inspect", view))
        return answers

    with ThreadPoolExecutor(len(clients)) as pool:
        return [answer for answers in pool.map(visit, range(len(clients))) for answer in answers]


def _checked(answer: Answer) -> Answer:
    if answer.errors:
        raise SystemExit(f"The page showed an error: {answer.errors[0]}")
    return answer


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds) * 1000:.0f} ({max(seconds) * 1000:.0f})"


def main() -> None:
    parts: dict[str, Callable[[dict[str, str]], None]]
    parts = {
        "start": lambda env: start(env, arguments.against and arguments.against.resolve()),
        "clicks": lambda env: clicks(env, [it for it in STEPS if arguments.only in f"{it[0]}: {it[1]}"]),
        "sliders": sliders,
        "memory": memory,
        "class": classroom,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="by default all")
    parser.add_argument("--cache", type=Path, help="a cache to reuse; `start` always makes its own")
    parser.add_argument("--pair", metavar="FILE", help="time Inspect and Debug on this pair instead")
    parser.add_argument(
        "--against", type=Path, metavar="CHECKOUT", help="another version for `start` to time"
    )
    parser.add_argument("--only", metavar="TEXT", default="", help="time only the clicks whose line has this")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        env = {"MALCOM_CACHE": str(arguments.cache or folder)}
        if arguments.pair:
            own_pair(env, arguments.pair)
        for name in arguments.parts or (() if arguments.pair else parts):
            parts[name](env)


if __name__ == "__main__":
    main()
