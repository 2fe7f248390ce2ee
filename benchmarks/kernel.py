"""The LZW kernel against plain Python, and two threads against one, on a pair's real feature maps.

    python -m benchmarks.kernel [PAIR]

Both sides go from float maps to C(x), C(xy) and C(yx) in four LZW steps a symbol, and must agree.
The feature pass gives each thread its own batches; `threads=2` splits one. Both are timed, by wall clock.
"""

import argparse
import time
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

import malcom
from malcom.compression.coder import LayerCoder
from malcom.compression.lzw import extend

BATCH = 32
BATCHES = 8
PLAIN_IMAGES = 4
ROUNDS = 9

Strings = list[list[list[int]]]  # image, channel, symbol


class PlainCoder:
    """`LayerCoder.lengths` in plain Python, on a dict keyed by integers, with the kernel's savings:

    C(xy) carries on from x, and C(yx) from a copy of the reference's dictionary, which is built untimed.
    """

    def __init__(self, coder: LayerCoder, maps: np.ndarray) -> None:
        self.levels = coder.levels
        self.order = coder.order.tolist()
        self.thresholds = coder.thresholds.tolist()
        self.images = maps.reshape(len(maps), coder.channels, -1).tolist()
        self.references = []
        for y in coder.reference.tolist():
            dictionary: dict[int, int] = {}
            self.references.append((y, dictionary, extend(dictionary, y[0], y[1:], self.levels)))

    def strings(self) -> Strings:
        return [
            [
                [bisect_left(thresholds, cells[cell]) for cell in self.order]
                for cells, thresholds in zip(image, self.thresholds, strict=True)
            ]
            for image in self.images
        ]

    def lengths(self, strings: Strings) -> list[tuple[int, int, int]]:
        lengths = []
        for image in strings:
            for x, (y, y_dictionary, y_phrase) in zip(image, self.references, strict=True):
                xy: dict[int, int] = {}
                x_phrase = extend(xy, x[0], x[1:], self.levels)
                c_x = len(xy) + 1
                extend(xy, x_phrase, y, self.levels)
                yx = y_dictionary.copy()
                extend(yx, y_phrase, x, self.levels)
                lengths.append((c_x, len(xy) + 1, len(yx) + 1))
        return lengths


@dataclass(frozen=True)
class Time:
    """Nanoseconds a symbol: by the clock on the wall, and of the calling thread's CPU time."""

    wall: float
    cpu: float


@dataclass(frozen=True)
class Timings:
    symbols_an_image: int
    plain_scan: Time
    plain_lzw: Time
    one_thread: Time
    own_batches: Time
    split_batches: Time


def measure(pair_name: str = "fashion") -> Timings:
    pair = malcom.open_pair(pair_name)
    coders = pair.tables.encoder().coders
    run = pair.network.runner()
    count = min(BATCH * BATCHES, len(pair.images("test")))
    images = pair.preprocessing.normalize(pair.pixels("test", np.arange(count)))
    with torch.inference_mode():
        outputs = [[maps.cpu().clone().numpy() for maps in run(batch)[1]] for batch in images.split(BATCH)]

    sample = [(coder, maps[:PLAIN_IMAGES]) for coder, maps in zip(coders, outputs[0], strict=True)]
    plain = [PlainCoder(coder, maps) for coder, maps in sample]
    strings = [layer.strings() for layer in plain]
    for (coder, maps), layer, symbols in zip(sample, plain, strings, strict=True):
        if not np.array_equal(coder.lengths(maps).reshape(3, -1).T, layer.lengths(symbols)):
            raise SystemExit("The kernel and plain Python disagree.")

    def code(batches: list[list[np.ndarray]], threads: int = 1) -> None:
        for output in batches:
            for coder, maps in zip(coders, output, strict=True):
                coder.lengths(maps, threads)

    few = sum(maps.size for _, maps in sample)
    every = sum(maps.size for output in outputs for maps in output)
    with ThreadPoolExecutor(2) as pool:
        times = _fastest(
            (few, lambda: [layer.strings() for layer in plain]),
            (few, lambda: [layer.lengths(symbols) for layer, symbols in zip(plain, strings, strict=True)]),
            (every, lambda: code(outputs)),
            (every, lambda: list(pool.map(code, (outputs[::2], outputs[1::2])))),
            (every, lambda: code(outputs, threads=2)),
        )
    return Timings(every // count, *times)


def _fastest(*jobs: tuple[int, Callable[[], object]]) -> list[Time]:
    """The best times of (symbols, job) pairs. They take turns, so that all meet the same conditions."""
    times = np.empty((ROUNDS, len(jobs), 2))
    for turn in times:
        for taken, (symbols, job) in zip(turn, jobs, strict=True):
            wall, cpu = time.perf_counter_ns(), time.thread_time_ns()
            job()
            taken[:] = (time.perf_counter_ns() - wall) / symbols, (time.thread_time_ns() - cpu) / symbols
    return [Time(*best) for best in times.min(axis=0).tolist()]


def main(pair: str = "fashion") -> None:
    t = measure(pair)
    plain, kernel, alone = t.plain_scan.cpu + t.plain_lzw.cpu, t.one_thread.cpu, t.one_thread.wall
    print(f"Kernel on {pair}: {t.symbols_an_image:,} symbols an image, batches of {BATCH}, best of {ROUNDS}")
    print(f"  CPU time a symbol: kernel {kernel:.2f} ns, plain Python {plain:.0f} ns")
    print(f"  One thread against plain Python: {plain / kernel:.0f}×")
    print(f"    with Python's scanning and quantizing left out: {t.plain_lzw.cpu / kernel:.0f}×")
    print(f"  Two threads against one, a batch each: {alone / t.own_batches.wall:.2f}×")
    print(f"    with every batch split between them: {alone / t.split_batches.wall:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time the LZW kernel on a pair's feature maps.")
    parser.add_argument("pair", nargs="?", default="fashion", help="a built-in pair's name, or a pair file")
    main(parser.parse_args().pair)
