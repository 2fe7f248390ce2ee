"""The video detector: the demo's time, memory against a video's length, and accuracy on labelled scenes.

    python -m benchmarks.video                          time and memory (Linux and macOS only)
    python -m benchmarks.video FOLDER [--seeds 3]       every sharing and the rivals, side by side

Each timing and each peak of memory has a process of its own and an empty cache.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import empty_cache, hardware
from malcom.support.errors import MalcomWarning
from malcom.video import demo
from malcom.video.footage import load_footage
from malcom.video.frames import write_video
from malcom.video.settings import VIEWS, Reading, Training

MEGABYTE = 1e6
LENGTHS = (1_000, 10_000)
FRAME_SHAPE = (120, 160)


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    # From a fork server: a process started by a large one inherits its peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result()


def demo_seconds() -> tuple[float, float]:
    """All that the page's Train button does, imports included: by the clock, and on the processors."""
    with empty_cache():
        start = time.perf_counter(), time.process_time()
        from malcom.video.study import make_study

        make_study(demo.demo_folder(), demo.READING, demo.TRAINING)
        return time.perf_counter() - start[0], time.process_time() - start[1]


def scoring_peak(video: Path) -> tuple[int, int]:
    """The process's peak memory after scoring a video with untrained detectors, and its features' bytes."""
    from malcom.video.model import SiteModel
    from malcom.video.network import SnippetNetwork
    from malcom.video.snippets import video_features
    from malcom.video.weights import initial_weights

    with empty_cache():
        rows = video_features(video, SnippetNetwork(demo.READING), demo.READING.snippet_frames).rows
        weights = initial_weights(len(rows[0]), rows.shape[2], seed=0)
        SiteModel("site", weights, np.zeros_like(rows[0]), np.ones_like(rows[0]), {}).scores(rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak, rows.nbytes


def speed_and_memory() -> None:
    print(hardware())
    seconds, processor = alone(demo_seconds)
    print(f"The demo, from nothing: {seconds:.1f} s, {processor:.1f} s of processor time")

    print(f"Scoring a video of {FRAME_SHAPE[1]}×{FRAME_SHAPE[0]} pixels")
    picture = np.add.outer(*map(np.arange, FRAME_SHAPE)).astype(np.uint8)
    measured = []
    with tempfile.TemporaryDirectory() as folder:
        for length in LENGTHS:
            video = Path(folder, f"{length}.mp4")
            write_video(video, (np.roll(picture, shift, axis=1) for shift in range(length)))
            measured.append(alone(scoring_peak, video))
            peak, features = np.array(measured[-1]) / MEGABYTE
            print(f"  {length:,} frames: peak {peak:,.1f} MB, features {features:.1f} MB")
    peak, features = np.diff(measured, axis=0)[0] / MEGABYTE
    frames = np.diff(LENGTHS)[0] * np.prod(FRAME_SHAPE) / MEGABYTE
    print(
        f"  The peak grows by {peak:.1f} MB, the features by {features:.1f}, the grey frames by {frames:.0f}"
    )


def accuracy(folder: Path, seeds: int, reading: Reading, rivals: bool) -> None:
    from malcom.video.evaluation import evaluate_rivals, evaluate_sharing

    warnings.simplefilter("ignore", MalcomWarning)
    footage = load_footage(folder, reading)
    figures = defaultdict(list)
    for seed in range(seeds):
        training = Training(seed=seed)
        runs = evaluate_sharing(footage, training)
        methods = {sharing: run.verdicts() for sharing, run in runs.items()}
        *parts, _ = next(iter(runs["ssala"].judged.values()))
        methods |= {f"ssala, {part}": runs["ssala"].verdicts(part) for part in parts}
        if "joined" in next(iter(runs["ssala"].judged.values())):
            methods |= {f"{sharing}, fused": run.verdicts("fused") for sharing, run in runs.items()}
        for method, sites in (methods | (evaluate_rivals(footage, training) if rivals else {})).items():
            for site, judged in sites.items():
                figures[site, method].append([judged.auc, judged.false_alarm_rate, judged.recall])

    print(f"{folder}, {reading}\nIn percent, the mean of {seeds} seeds")
    print(f"{'site':12}{'method':20}{'AUC (range)':>22}{'false alarms':>14}{'recall':>8}")
    for (site, method), values in sorted(figures.items(), key=lambda entry: entry[0][0]):
        shares = 100 * np.array(values, dtype=float)
        auc, false_alarms, recall = shares.mean(axis=0)
        spread = f"{auc:.1f} ({shares[:, 0].min():.1f} to {shares[:, 0].max():.1f})"
        print(f"{site:12}{method:20}{spread:>22}{false_alarms:14.1f}{recall:8.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the video detector.")
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--clip-frames", type=int, default=30)
    parser.add_argument("--view", choices=VIEWS, default=Reading.view)
    parser.add_argument("--no-rivals", action="store_true")
    options = parser.parse_args()
    if options.folder:
        reading = Reading(view=options.view, clip_frames=options.clip_frames)
        accuracy(options.folder, options.seeds, reading, not options.no_rivals)
    else:
        speed_and_memory()
