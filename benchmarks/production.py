"""What the saved default detector costs beside the network: on batches, on one image, and from JPEG files.

    python -m benchmarks.production PHOTOS [--networks NAME ...] [--sizes N ...] [--files]

PHOTOS is a folder of JPEG files, with a folder for each class. torchvision's ResNets take timm's weights,
which have the same names. The bare network is channels-last and at its best batch size. The tuned one is the
copy that a detector runs, with nothing tapped, and with whole batches on each core.

A fit would take longer than the rounds, and only its size matters to their time. So the network sees a few
photographs, and the scorer is fitted on 750 jittered copies of their rows.
"""

import argparse
import contextlib
import copy
import io
import json
import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import malcom
from benchmarks.common import hardware, median_seconds
from malcom import cli
from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_files
from malcom.detectors.calibrated import fit_scorer
from malcom.features.sweep import batch_size, one_core_each
from malcom.networks.copies import private_copy
from malcom.networks.tuning import tune
from malcom.pairs import Pair
from malcom.table import FeatureTable

NETWORKS = (
    "torchvision:resnet18",
    "timm:resnet18.a1_in1k",
    "torchvision:resnet50",
    "hf:facebook/dinov2-small",
)
BARE_BATCH_SIZES = (4, 8, 16, 32, 64)
BATCH_IMAGES = 64
BARE_PIXELS = 32 * 224 * 224
"""The network alone has no cost a call, so on large pictures a part of the batch gives its time."""
SEEN_PHOTOS, FITTING_ROWS, CALIBRATION_ROWS = 40, 750, 250
SINGLE_CALLS = 5


def open_pair(network: str, size: int, photos: Path, folder: Path) -> Pair:
    model: dict[str, object] = {"architecture": network, "size": size, "resize": size}
    if network.startswith("torchvision:"):
        weights = timm.create_model(f"{network.partition(':')[2]}.a1_in1k", pretrained=True).state_dict()
        save_file(weights, folder / "weights.safetensors")
        model |= {
            "weights": "weights.safetensors",
            "mean": [0.485, 0.456, 0.406],
            "std": [0.229, 0.224, 0.225],
        }
    lines = ["[model]", *(f"{key} = {json.dumps(value)}" for key, value in model.items()), "[data]"]
    files = sorted(photos.glob("*/*"))
    for name, first in (("train", 0), ("test", 1)):
        for file in files[first :: max(2, len(files) // SEEN_PHOTOS)]:
            (folder / name / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / name / file.parent.name)
        lines.append(f'{name} = "{name}"')
    (folder / "pair.toml").write_text("\n".join(lines))
    return malcom.open_pair(folder / "pair.toml", device="cpu")


def jittered(table: FeatureTable, count: int) -> FeatureTable:
    random = np.random.default_rng(count)
    rows = table.take(np.arange(count) % len(table))
    assert rows.lengths is not None
    gap, embedding = (
        it * random.uniform(0.5, 1.5, it.shape).astype("f") for it in (rows.gap, rows.embedding)
    )
    lengths = rows.lengths + random.integers(0, 3, rows.lengths.shape, rows.lengths.dtype)
    columns: dict[str, Any] = {"embedding": embedding if table.has_own_embedding else None}
    return replace(rows, gap=gap, lengths=lengths, groups=np.arange(count), **columns)


def save_default(pair: Pair, path: Path) -> None:
    fitting, held_out = (jittered(pair.features("train"), it) for it in (FITTING_ROWS, CALIBRATION_ROWS))
    detector = malcom.MalcomFused(pair.definition.model)
    detector.set_fitted(pair.tables.extractor(), fit_scorer(detector.scorer, fitting, held_out)).save(path)


@torch.inference_mode()
def forward(model: nn.Module, images: Tensor, size: int) -> None:
    for batch in images.split(size):
        model(batch.contiguous(memory_format=torch.channels_last))


def on_each_core(model: nn.Module, images: Tensor, size: int) -> None:
    pool, _ = one_core_each(torch.get_num_threads())
    with pool:
        list(pool.map(partial(forward, model, size=size), images.split(size)))


@torch.inference_mode()
def classify_files(model: nn.Module, preprocessing: Preprocessing, folder: Path, size: int) -> None:
    side = preprocessing.size[0]
    steps = [transforms.Resize(side), transforms.CenterCrop(side), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(preprocessing.mean, preprocessing.std)])
    for batch, _ in DataLoader(datasets.ImageFolder(folder, transform), size):
        model(batch)


def score_files(saved: Path, folder: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert cli.main(["score", str(saved), str(folder), "--csv", "--device", "cpu"]) == 0


def one_by_one(call: Callable[[Tensor], object], images: Tensor) -> None:
    for image in images.split(1):
        call(image)


def compared(jobs: dict[str, tuple[Callable[[Tensor], object], Tensor]], rounds: int) -> list[str]:
    """Run each job on its images. Return the bare time an image, and ours over the bare and the tuned."""
    calls = {name: partial(call, images) for name, (call, images) in jobs.items()}
    median_seconds(calls, 1)  # The first call packs the weights.
    seconds = median_seconds(calls, rounds)
    bare, tuned, ours = (seconds[name] / len(images) for name, (_, images) in jobs.items())
    return [f"{1000 * bare:.1f} ms", f"{ours / bare:.2f}", f"{ours / tuned:.2f}"]


def measure(saved: Path, photos: Path, rounds: int, from_files: bool) -> list[str]:
    detector = malcom.load(saved, device="cpu")
    plain, preprocessing = detector.model, detector.extractor_.preprocessing
    assert preprocessing is not None
    files, step = open_files([photos]), batch_size(detector.extractor_.network)
    pixels = files.read(np.linspace(0, len(files) - 1, BATCH_IMAGES).astype(int), preprocessing).pixels
    images = preprocessing.normalize(pixels).contiguous()
    some = images[: max(2 * step, BARE_PIXELS // pixels[0, ..., 0].size)]
    bare = copy.deepcopy(plain).eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    tune(tuned := private_copy(plain), set())

    trials = {str(size): partial(forward, bare, some, size) for size in BARE_BATCH_SIZES if size <= len(some)}
    forward(bare, some, len(some))
    seconds = median_seconds(trials, 1)
    best = int(min(seconds, key=seconds.__getitem__))
    batches: dict[str, Any] = {
        "bare": (partial(forward, bare, size=best), some),
        "tuned": (partial(on_each_core, tuned, size=step), some),
        "ours": (detector.score, images),
    }
    calls = {"bare": partial(forward, bare, size=1), "tuned": partial(forward, tuned, size=1)}
    singles: dict[str, Any] = {
        name: (partial(one_by_one, call), images[:SINGLE_CALLS])
        for name, call in (calls | {"ours": detector.assess}).items()
    }
    cells = [str(best), *compared(batches, rounds), *compared(singles, rounds)]
    if from_files:
        loop = partial(classify_files, plain, preprocessing, photos, best)
        seconds = median_seconds({"bare": loop, "ours": partial(score_files, saved, photos)}, 1)
        cells.append(f"{seconds['ours'] / seconds['bare']:.2f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the saved default detector against its network.")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--networks", nargs="+", default=NETWORKS, metavar="NAME")
    parser.add_argument("--sizes", nargs="+", type=int, default=(96, 224), metavar="N")
    parser.add_argument("--rounds", type=int, default=9, metavar="N")
    parser.add_argument("--files", action="store_true", help="also time `malcom score` on the folder, once")
    options = parser.parse_args()
    warnings.simplefilter("ignore", malcom.MalcomWarning)
    print(hardware())
    print("network | size | best batch | bare | / bare | / tuned | bare, alone | / bare | / tuned | files")
    for network, size in product(options.networks, options.sizes):
        with tempfile.TemporaryDirectory() as folder:
            save_default(
                open_pair(network, size, options.photos, Path(folder)), saved := Path(folder, "saved")
            )
            cells = measure(saved, options.photos, options.rounds, options.files)
            print(network, size, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
