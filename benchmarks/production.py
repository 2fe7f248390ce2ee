"""What a saved detector costs beside the bare network: on batches, on one image, and from JPEG files.

    python -m benchmarks.production TRAIN TEST [--networks NAME ...] [--sizes N ...] [--files DIR]

TRAIN, TEST and DIR are folders of JPEG files, with a folder for each class. torchvision's ResNets take timm's
weights, which have the same names.
"""

import argparse
import contextlib
import copy
import io
import json
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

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
from malcom.pairs import Pair

NETWORKS = (
    "torchvision:resnet18",
    "torchvision:resnet50",
    "timm:resnet18.a1_in1k",
    "timm:resnet50.a1_in1k",
    "hf:facebook/dinov2-small",
)
DETECTORS = ("malcom", "malcom-fused")
BARE_BATCH_SIZES = (4, 8, 16, 32, 64)
BATCH_PIXELS = 96 * 224 * 224
SINGLE_CALLS = 5


def open_pair(network: str, size: int, train: Path, test: Path, folder: Path) -> Pair:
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
    lines += [f"train = {json.dumps(str(train.absolute()))}", f"test = {json.dumps(str(test.absolute()))}"]
    (folder / "pair.toml").write_text("\n".join(lines))
    return malcom.open_pair(folder / "pair.toml", device="cpu")


@torch.inference_mode()
def forward(model: nn.Module, images: Tensor, size: int) -> None:
    for batch in images.split(size):
        model(batch.contiguous(memory_format=torch.channels_last))


@torch.inference_mode()
def classify_files(model: nn.Module, pair: Pair, folder: Path, size: int) -> None:
    side, preprocessing = pair.preprocessing.size[0], pair.preprocessing
    steps = [transforms.Resize(side), transforms.CenterCrop(side), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(preprocessing.mean, preprocessing.std)])
    for batch, _ in DataLoader(datasets.ImageFolder(folder, transform), size):
        model(batch)


def score_files(saved: Path, folder: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert cli.main(["score", str(saved), str(folder), "--csv", "--device", "cpu"]) == 0


def one_by_one(call: Callable[[Tensor], object], images: Tensor) -> None:
    for image in images[:SINGLE_CALLS].split(1):
        call(image)


def measure(pair: Pair, folder: Path, rounds: int, jpegs: Path | None) -> str:
    detectors = {}
    for name in DETECTORS:
        pair.detector(name).save(folder / name)
        detectors[name] = malcom.load(folder / name, device="cpu")
    pixels = pair.pixels("train", np.arange(len(pair.images("train"))))
    images = pair.preprocessing.normalize(pixels[: BATCH_PIXELS // pixels[0, ..., 0].size]).contiguous()
    plain = pair.definition.model
    bare = copy.deepcopy(plain).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    few = images[: max(32, len(images) // 8)]
    sizes = [size for size in BARE_BATCH_SIZES if size <= len(few)]
    forward(bare, few, sizes[-1])
    trials = median_seconds({str(size): partial(forward, bare, few, size) for size in sizes}, 1)
    best = int(min(trials, key=trials.__getitem__))
    jobs: dict[str, Callable[[], object]] = {"bare": partial(forward, bare, images, best)}
    batches = median_seconds(
        jobs | {name: partial(it.score, images) for name, it in detectors.items()}, rounds
    )

    jobs = {"bare": partial(one_by_one, partial(forward, bare, size=1), images)}
    jobs |= {name: partial(one_by_one, it.assess, images) for name, it in detectors.items()}
    single = median_seconds(jobs, 3 * rounds)

    cells = [f"{1000 * batches['bare'] / len(images):.1f} ms ({best})"]
    cells += [f"{batches[name] / batches['bare']:.2f}" for name in DETECTORS]
    cells += [f"{1000 * single['bare'] / SINGLE_CALLS:.1f} ms"]
    cells += [f"{single[name] / single['bare']:.2f}" for name in DETECTORS]
    if jpegs:
        ours = partial(score_files, folder / DETECTORS[-1], jpegs)
        files = median_seconds({"bare": partial(classify_files, plain, pair, jpegs, best), "ours": ours}, 1)
        cells.append(f"{files['ours'] / files['bare']:.2f}")
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a saved detector against the bare network.")
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--networks", nargs="+", default=NETWORKS, metavar="NAME")
    parser.add_argument("--sizes", nargs="+", type=int, default=(96, 224), metavar="N")
    parser.add_argument("--rounds", type=int, default=3, metavar="N")
    parser.add_argument("--files", type=Path, metavar="DIR", help="also time `malcom score` on this folder")
    options = parser.parse_args()
    warnings.simplefilter("ignore", malcom.MalcomWarning)
    print(hardware())
    print("network | size | bare, an image (batch) | malcom | fused | bare, alone | malcom | fused | files")
    for network in options.networks:
        for size in options.sizes:
            with tempfile.TemporaryDirectory() as folder:
                pair = open_pair(network, size, options.train, options.test, Path(folder))
                figures = measure(pair, Path(folder), options.rounds, options.files)
                print(f"{network} | {size} | {figures}", flush=True)


if __name__ == "__main__":
    main()
