"""`malcom score` on many small images and on a cluster, and how often `drift` alarms. All on `fashion`.

python -m benchmarks.scale [--images N]      (Linux and macOS only)
"""

import argparse
import contextlib
import io
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import malcom
from benchmarks.common import hardware, in_a_new_process, peak_bytes
from malcom import cli
from malcom.detectors.calibration import chance_share, p_values
from malcom.detectors.drift import LEVEL, Drift
from malcom.pairs import judging

BATCH, BATCHES = 200, 1000


def score(folder: Path, count: int, *flags: str) -> tuple[float, int]:
    """The seconds and the peak memory of scoring `count` images."""
    words = ["score", folder / "saved", folder / f"{count}.npy", "--out", folder / "out.csv", *flags]
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli.main([*map(str, words), "--device", "cpu"]) == 0
    return time.perf_counter() - start, peak_bytes()


def seconds_on_workers(folder: Path, counts: tuple[int, int], workers: int) -> float:
    """A short run first lets the workers import torch."""
    from distributed import LocalCluster

    ports = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **ports) as cluster:
        return [score(folder, count, "--cluster", cluster.scheduler_address)[0] for count in counts][1]


def drift_alarms(pair: malcom.Pair, digits: int) -> float:
    """Each batch has its own calibration images, drawn from the test images that it lacks."""
    names, count, normal = ("test", "Digits"), judging.calibration_count(pair), len(pair.features("test"))
    scores = np.concatenate([pair.scores("malcom-fused", name) for name in names])
    classes = np.concatenate([pair.features(name).predictions for name in names]).astype(str)
    random, alarms = np.random.default_rng(0), 0
    for _ in range(BATCHES):
        rows = random.permutation(normal)[: BATCH + count]
        rows[:digits] = random.choice(np.arange(normal, len(scores)), digits, replace=False)
        batch, held_out = scores[rows[:BATCH]], np.sort(scores[rows[BATCH:]])
        flagged, chance = (p_values(batch, held_out) <= 0.05).sum(), chance_share(0.05, count)
        alarms += Drift.of(batch, held_out, flagged, chance, classes[rows].tolist()).p_value <= LEVEL
    return alarms / BATCHES


def main(images: int) -> None:
    warnings.simplefilter("ignore", malcom.MalcomWarning)
    print(hardware())
    pair = malcom.open_pair("fashion", device="cpu")
    for digits in (0, BATCH // 10):
        print(f"Drift alarms in batches of {BATCH} with {digits} digits: {drift_alarms(pair, digits):.1%}")
    pixels = pair.pixels("test", np.arange(len(pair.images("test"))))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pair.detector("malcom-fused").save(folder / "saved")
        for count in (images // 100, images // 10, images // 5, images):
            np.save(folder / f"{count}.npy", np.resize(pixels, (count, *pixels.shape[1:])))
        few, many = (in_a_new_process(score, folder, count) for count in (images // 10, images))
        for count, (seconds, peak) in {images // 10: few, images: many}.items():
            print(f"{count:,} images: {seconds:.1f} s, peak {peak / 1e6:,.0f} MB")
        print("Ten times the images: {:.1f}× the time, {:.2f}× the memory".format(*np.divide(many, few)))
        one, two = (seconds_on_workers(folder, (images // 100, images // 5), workers) for workers in (1, 2))
        print(f"{images // 5:,} images on one worker: {one:.1f} s, on two: {two:.1f} s: {one / two:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure long runs of malcom score, and drift's alarms.")
    parser.add_argument("--images", type=int, default=200_000, metavar="N")
    main(**vars(parser.parse_args()))
