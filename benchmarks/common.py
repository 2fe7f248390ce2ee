"""What several benchmarks need."""

import multiprocessing
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar
from unittest import mock

import numpy as np

Result = TypeVar("Result")


def hardware() -> str:
    processor, details = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    if details.exists():
        names = [
            line.partition(":")[2].strip()
            for line in details.read_text().splitlines()
            if "model name" in line
        ]
        processor = names[0] if names else processor
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numba", "numpy", "streamlit"))
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {libraries}"


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, MALCOM_CACHE=folder):
        yield


def median_seconds(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The jobs take turns, so that all meet the same conditions."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: float(np.median(taken)) for name, taken in times.items()}


def in_a_new_process(job: Callable[..., Result], *arguments: object) -> Result:
    """It comes from a fork server, because a process that a large one starts inherits its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(job, *arguments).result()


def peak_bytes() -> int:
    """This process's largest resident size so far, libraries included. Linux and macOS only."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
