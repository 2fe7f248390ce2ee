"""What several benchmarks need."""

import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np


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
