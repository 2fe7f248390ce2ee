"""The video detector: the demo's time and false alarms, memory, and accuracy and speed on labelled scenes.

    python -m benchmarks.video                          time and memory (Linux and macOS only)
    python -m benchmarks.video --rates [--seeds 3]      the demo's false alarms, also at other frame rates
    python -m benchmarks.video FOLDER [--seeds 3]       each detector's accuracy, and the speed of scoring
    python -m benchmarks.video FOLDER --compare         also every other sharing, and the rivals

Each timing and each peak of memory has an empty cache.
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
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import empty_cache, hardware
from malcom.support.errors import MalcomWarning
from malcom.video import demo
from malcom.video.footage import Footage, load_footage
from malcom.video.frames import USUAL_RATE, read_frames, write_video
from malcom.video.settings import DETECTORS, VIEWS, Reading, Training

MEGABYTE = 1e6
LENGTHS = (1_000, 10_000)
FRAME_SHAPE = (120, 160)
# How a video of 10 frames a second is saved again: its frames, and their rate.
COPIES = {
    "as it is": (lambda frames: frames, USUAL_RATE),
    "half": (lambda frames: frames[::2], USUAL_RATE // 2),
    "twice": (lambda frames: frames.repeat(2, axis=0), USUAL_RATE * 2),
}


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
        rows = video_features(video, SnippetNetwork(demo.READING), USUAL_RATE).rows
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


def flagged_shares(scorer: Any, video: Path) -> list[float]:
    """The share of the frames of `video` that is flagged, in each of its `COPIES`."""
    shares, frames = [], np.stack(list(read_frames(video)))
    with tempfile.TemporaryDirectory() as folder:
        for change, rate in COPIES.values():
            write_video(copy := Path(folder, "copy.mp4"), pictures := change(frames), rate)
            shares.append(
                sum(it.last_frame - it.first_frame + 1 for it in scorer.flagged(copy)) / len(pictures)
            )
    return shares


def false_alarms(seeds: int) -> None:
    from malcom.video.evaluation import evaluate
    from malcom.video.model import SavedSite
    from malcom.video.scoring import Scorer

    footage, figures = load_footage(demo.demo_folder(), demo.READING), defaultdict(list)
    for seed in range(seeds):
        evaluation = evaluate(footage, replace(demo.TRAINING, seed=seed))
        for site, judged in evaluation.verdicts().items():
            scorer = Scorer(SavedSite(evaluation.trained.models[site], footage.reading, footage.network_key))
            (normal,) = (video.path for video in footage.halves()[1].sites[site] if not np.any(video.truth))
            figures[site].append([judged.recall, judged.false_alarm_rate, *flagged_shares(scorer, normal)])
    print(
        f"The demo in percent, the worst of {seeds} seeds. Right: flagged in a normal video, by frame rate."
    )
    print(f"{'site':12}" + "".join(f"{title:>14}" for title in ("recall", "false alarms", *COPIES)))
    for site, values in figures.items():
        shares = 100 * np.array(values)
        print(
            f"{site:12}" + "".join(f"{it:14.1f}" for it in (shares[:, 0].min(), *shares[:, 1:].max(axis=0)))
        )


def scoring_speed(footage: Footage, models: dict[str, Any]) -> None:
    """From the file to the flagged stretches, with the network already loaded."""
    import cv2

    from malcom.video.model import SavedSite
    from malcom.video.scoring import Scorer

    cv2.setNumThreads(1)
    print(f"Frames scored in a second of processor time, on one core of {hardware()}")
    for site, model in models.items():
        scorer = Scorer(SavedSite(model, footage.reading, footage.network_key), threshold=1)
        scorer.network.stages(), scorer.network.stages(cells=True)
        video = footage.sites[site][-1]
        with empty_cache():
            start = time.process_time()
            scorer.flagged(video.path)
            print(f"{site:12}{video.features.frames / (time.process_time() - start):.0f}")


def accuracy(folder: Path, seeds: int, reading: Reading, rate: float, compare: bool) -> None:
    from malcom.video.evaluation import evaluate, evaluate_rivals, evaluate_sharing

    footage = load_footage(folder, reading)
    figures = defaultdict(list)
    for seed in range(seeds):
        training = Training(false_alarm_rate=rate, seed=seed)
        runs = evaluate_sharing(footage, training) if compare else {"ssala": evaluate(footage, training)}
        methods = {name: runs["ssala"].verdicts(name) for name in reversed(DETECTORS)}
        if compare:
            for name in ("joined", "fused"):
                methods |= {f"{name}, {sharing}": run.verdicts(name) for sharing, run in runs.items()}
            methods |= evaluate_rivals(footage, training)
        for method, sites in methods.items():
            for site, judged in sites.items():
                figures[site, method].append([judged.auc, judged.false_alarm_rate, judged.recall])

    print(f"{folder}, {reading}\nIn percent, the mean of {seeds} seeds")
    print(f"{'site':12}{'method':20}{'AUC (range)':>22}{'false alarms':>14}{'recall':>8}")
    for (site, method), values in sorted(figures.items(), key=lambda entry: entry[0][0]):
        shares = 100 * np.array(values, dtype=float)
        auc, flagged, recall = shares.mean(axis=0)
        spread = f"{auc:.1f} ({shares[:, 0].min():.1f} to {shares[:, 0].max():.1f})"
        print(f"{site:12}{method:20}{spread:>22}{flagged:14.1f}{recall:8.1f}")
    if footage.network:
        scoring_speed(footage, runs["ssala"].trained.models)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the video detector.")
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument("--rates", action="store_true")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--clip-frames", type=int, default=30)
    parser.add_argument("--false-alarm-rate", type=float, default=Training.false_alarm_rate)
    parser.add_argument("--view", choices=VIEWS, default=Reading.view)
    options = parser.parse_args()
    warnings.simplefilter("ignore", MalcomWarning)
    if options.folder:
        reading = Reading(view=options.view, clip_frames=options.clip_frames)
        accuracy(options.folder, options.seeds, reading, options.false_alarm_rate, options.compare)
    elif options.rates:
        false_alarms(options.seeds)
    else:
        speed_and_memory()
