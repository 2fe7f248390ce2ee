"""`patch-knn` against anomalib's PatchCore, on the same images and the same timm ResNet.

    python -m benchmarks.patchcore FOLDER... --python ANOMALIB_ENV/bin/python [--coreset 0.1]

anomalib has its own defaults: 256×256 pixels, layers 2 and 3, a tenth of all cells and nine neighbours.
Each side has a process of its own, and ours an empty cache. Ours also reads the files and calibrates, within
its time; anomalib is handed the pixels. Loading the network is left out of both. Linux and macOS only.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import malcom
from benchmarks.common import empty_cache, hardware, in_a_new_process, peak_bytes
from malcom.analysis.pixel_metrics import PixelCounts, pixel_metrics
from malcom.pairs.good_images import good_images
from malcom.pairs.roles import ALL_DEFECTS

JUDGED = ("test", ALL_DEFECTS)
HEADINGS = ("Image AUROC", "Pixel AUROC", "Seconds", "CPU seconds")


def ours(pair_name: str) -> list[float]:
    """Return a figure for each of `HEADINGS`, and the peak memory in MB."""
    with empty_cache():
        pair = malcom.open_pair(pair_name, device="cpu")
        wall, cpu = time.perf_counter(), time.process_time()
        image = pair.metrics("patch-knn", ALL_DEFECTS).auroc
        pixel = pixel_metrics(pair, ["patch-knn"], [ALL_DEFECTS])["patch-knn", ALL_DEFECTS].pixel_auroc
        seconds = time.perf_counter() - wall, time.process_time() - cpu
    return [100 * image, 100 * pixel, *seconds, peak_bytes() / 1e6]


def theirs(pair: malcom.Pair, python: str, coreset: float) -> list[float]:
    """Return a figure for each of `HEADINGS`, from `patchcore_anomalib.py` run by `python`."""
    assert pair.definition.origin is not None
    backbone = pair.definition.origin.architecture.removeprefix("timm:")
    resized = replace(
        pair.preprocessing, size=(256, 256), resize=None, framing="stretch", interpolation="bilinear"
    )
    sets = good_images(pair.sets).images, *map(pair.images, JUDGED)
    train, good, defective = (images.read(range(len(images)), resized).pixels for images in sets)
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npz")
        normalize = pair.preprocessing.normalize
        np.savez(given, train=normalize(train), judged=normalize(np.concatenate([good, defective])))
        script = Path(__file__).with_name("patchcore_anomalib.py")
        subprocess.run([python, "-P", script, backbone, str(coreset), given, found], check=True)
        result = dict(np.load(found))
    masks = np.zeros(result["maps"].shape, bool)
    masks[len(good) :] = [sets[-1].mask(index, resized) for index in range(len(defective))]
    (counts := PixelCounts()).add(result["maps"], masks)
    image = malcom.evaluate(*np.split(result["scores"], [len(good)])).auroc
    return [100 * image, 100 * (counts.auroc() or 0), *result["seconds"]]


def main(pair_names: list[str], python: str, coreset: float) -> None:
    def show(title: str, figures: list[float]) -> None:
        print(f"{title:40}" + "".join(f"{figure:13.1f}" for figure in figures), flush=True)

    print(hardware(), f"anomalib keeps {coreset:.0%} of the cells", sep="; ")
    print(" " * 40 + "".join(f"{heading:>13}" for heading in (*HEADINGS, "Peak MB")))
    rows = []
    for name in pair_names:
        pair = malcom.open_pair(name, device="cpu")
        show(f"{pair.name}, patch-knn", mine := in_a_new_process(ours, name))
        show(f"{pair.name}, anomalib", other := theirs(pair, python, coreset))
        rows.append([mine[:-1], other])
    means = np.mean(rows, axis=0)
    show("Mean, patch-knn", means[0])
    show("Mean, anomalib", means[1])
    print("patch-knn takes {:.2f}× the time and {:.2f}× the CPU time.".format(*(means[0] / means[1])[2:]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pair_names", nargs="+", metavar="FOLDER", help="or pairs, with masks")
    parser.add_argument("--python", required=True, help="of an environment that has anomalib")
    parser.add_argument("--coreset", type=float, default=0.1, help="the share of cells that anomalib keeps")
    main(**vars(parser.parse_args()))
