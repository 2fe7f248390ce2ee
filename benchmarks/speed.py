"""What MALCOM costs beside the bare network, and all eight detectors beside pytorch-ood's Mahalanobis.

python -m benchmarks.speed [PAIR] [--fit-size N] [--limit N] [--rounds N]
"""

import argparse
import copy
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from PIL import Image
from pytorch_ood.detector import Mahalanobis
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import malcom
from benchmarks.common import empty_cache, median_seconds
from malcom.features.sweep import batch_size
from malcom.pairs import IN_DISTRIBUTION, Pair
from malcom.pairs.in_memory import pair_from_memory
from malcom.scorers.registry import USUAL

BARE_BATCH_SIZES = (8, 16, 32, 64, 128)
USUAL_BATCH_SIZE = 128


class Pictures(Dataset):
    """Images as torchvision's data sets serve them: one Pillow image at a time, through transforms."""

    def __init__(self, pair: Pair, name: str):
        self.pixels, self.labels = pair.pixels(name, np.arange(len(pair.images(name)))), pair.labels(name)
        normalize = transforms.Normalize(pair.preprocessing.mean, pair.preprocessing.std)
        self.transform = transforms.Compose([transforms.ToTensor(), normalize])

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index].squeeze())), int(self.labels[index])


def without_head(model: nn.Module) -> nn.Module:
    """A copy that gives the pooled last layer, which is what pytorch-ood takes."""
    encoder = copy.deepcopy(model)
    head = [name for name, module in encoder.named_modules() if isinstance(module, nn.Linear)][-1]
    encoder.set_submodule(head, nn.Identity())
    return encoder


@contextmanager
def one_core_busy() -> Iterator[None]:
    spin = "import time\nend = time.time() + 1800\nwhile time.time() < end: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()


def against_the_bare_network(pair: Pair, images: Tensor, rounds: int) -> None:
    bare = copy.deepcopy(pair.definition.model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def forward(size: int, count: int) -> None:
        for batch in images[:count].split(size):
            bare(batch)

    trials = median_seconds({str(size): partial(forward, size, 256) for size in BARE_BATCH_SIZES}, 3)
    best = int(min(trials, key=trials.__getitem__))
    detector = pair.detector("malcom")
    detector.score(images[:256])
    times = median_seconds(
        {"bare": partial(forward, best, len(images)), "ours": lambda: detector.score(images)}, rounds
    )
    bare_ms, our_ms = (1000 * times[name] / len(images) for name in ("bare", "ours"))
    print(
        f"  Malcom.score against the bare network, {_threads()}: {our_ms / bare_ms:.2f}× "
        f"({our_ms:.2f} ms an image; bare {bare_ms:.2f} ms at its best batch size, {best})"
    )


def against_pytorch_ood(pair: Pair, pictures: dict[str, Pictures], rounds: int) -> None:
    tensors = {name: pair.preprocessing.normalize(each.pixels) for name, each in pictures.items()}
    labels = {name: torch.from_numpy(each.labels) for name, each in pictures.items()}
    _, _, ood = pictures
    size = batch_size(pair.network)

    def ours() -> None:
        with empty_cache():
            fresh = pair_from_memory(
                pair.definition.model,
                (tensors["train"], labels["train"]),
                tensors["test"],
                {ood: tensors[ood]},
                layers=[layer.name for layer in pair.layers],
                device="cpu",
            )
            for detector in USUAL:
                fresh.metrics(detector, ood)

    def theirs(encoder: nn.Module, loaders: dict[str, Iterable]) -> None:
        detector = Mahalanobis(encoder).to("cpu").fit(loaders["train"])
        with torch.no_grad():
            for name in ("test", ood):
                torch.cat([detector(batch) for batch, _ in loaders[name]])

    def ours_under_load() -> None:
        with one_core_busy():
            ours()

    tuned = without_head(pair.definition.model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    batches: dict[str, Iterable] = {
        name: list(zip(tensors[name].split(size), labels[name].split(size), strict=True)) for name in tensors
    }
    loaders: dict[str, Iterable] = {
        name: DataLoader(each, USUAL_BATCH_SIZE) for name, each in pictures.items()
    }
    jobs = {
        "ours": ours,
        "tensors": lambda: theirs(tuned, batches),
        "loader": lambda: theirs(without_head(pair.definition.model), loaders),
        "busy": ours_under_load,
    }
    times = median_seconds(jobs, rounds)
    scored = len(tensors["test"]) + len(tensors[ood])
    fitted = len(tensors["train"])
    print(f"  All eight detectors, fitted on {fitted:,} images and scoring {scored:,}: {times['ours']:.1f} s")
    for name, title in (
        ("tensors", f"the same tensors, channels_last, batches of {size}"),
        ("loader", f"its DataLoader, batches of {USUAL_BATCH_SIZE}"),
    ):
        ratio = times["ours"] / times[name]
        print(f"    against pytorch-ood's Mahalanobis on {title}: {ratio:.2f}× ({times[name]:.1f} s)")
    print(f"    while another process keeps one core busy: {times['busy'] / times['ours']:.2f}× slower")


def _threads() -> str:
    return "one thread" if torch.get_num_threads() == 1 else f"{torch.get_num_threads()} threads"


def main(pair_name: str = "fashion", fit_size: int = 5000, limit: int = 1000, rounds: int = 3) -> None:
    warnings.simplefilter("ignore", malcom.MalcomWarning)
    pair = malcom.open_pair(pair_name, fit_size=fit_size, limit=limit, device="cpu")
    pair.prepare(IN_DISTRIBUTION)
    print(f"Speed on {pair.name}: the median of {rounds} rounds")
    pictures = {name: Pictures(pair, name) for name in ("train", "test", next(iter(pair.ood_sets)))}
    images = pair.preprocessing.normalize(pictures["test"].pixels)
    threads = torch.get_num_threads()
    for count in sorted({1, threads}):
        torch.set_num_threads(count)
        against_the_bare_network(pair, images, rounds)
    against_pytorch_ood(pair, pictures, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time the detectors against the network and pytorch-ood.")
    parser.add_argument("pair_name", nargs="?", default="fashion", metavar="PAIR")
    for flag in ("--fit-size", "--limit", "--rounds"):
        parser.add_argument(flag, type=int, default=argparse.SUPPRESS, metavar="N")
    main(**vars(parser.parse_args()))
