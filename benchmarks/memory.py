"""Time and peak memory of fitting, on all of a pair's training images and on a tenth of them.

    python -m benchmarks.memory [PAIR]

Each fit has a process of its own and an empty cache. It fits, calibrates and saves `malcom-fused`.
Peak memory is the process's largest resident size, libraries included. Linux and macOS only.
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import malcom
from benchmarks.common import empty_cache, in_a_new_process, peak_bytes

MEGABYTE = 1e6


@dataclass(frozen=True)
class Fit:
    images: int
    features: int
    seconds: float
    peak_bytes: int
    saved_bytes: int


def fit(pair_name: str, fit_size: int | None) -> Fit:
    warnings.simplefilter("ignore", malcom.MalcomWarning)
    with empty_cache(), tempfile.TemporaryDirectory() as folder:
        pair = malcom.open_pair(pair_name, fit_size=fit_size, device="cpu")
        start = time.perf_counter()
        detector = pair.detector("malcom-fused")
        seconds = time.perf_counter() - start
        detector.save(saved := Path(folder) / "detector.safetensors")
        images, channels = pair.features("train").gap.shape
        return Fit(images, 2 * channels, seconds, peak_bytes(), saved.stat().st_size)


def fit_in_a_new_process(pair_name: str, fit_size: int | None) -> Fit:
    result = in_a_new_process(fit, pair_name, fit_size)
    print(
        f"  {result.images:,} images, {result.features:,} features: {result.seconds:.1f} s, "
        f"peak {result.peak_bytes / MEGABYTE:,.0f} MB, saved in {result.saved_bytes / MEGABYTE:.1f} MB"
    )
    return result


def main(pair_name: str = "fashion") -> None:
    print(f"Fitting on {pair_name}")
    whole = fit_in_a_new_process(pair_name, None)
    tenth = fit_in_a_new_process(pair_name, whole.images // 10)
    table_growth = 4 * whole.features * (whole.images - tenth.images)
    print(f"  Ten times the images take {whole.seconds / tenth.seconds:.1f}× as long")
    print(
        f"  Memory grows by {(whole.peak_bytes - tenth.peak_bytes) / table_growth:.2f}× the "
        f"{table_growth / MEGABYTE:,.0f} MB that a float32 feature table grows"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure how fitting grows with the number of images.")
    parser.add_argument("pair_name", nargs="?", default="fashion", metavar="PAIR")
    main(**vars(parser.parse_args()))
