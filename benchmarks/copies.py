"""Near copies: the false alarms on a folder that has them, and what looking for them costs.

python -m benchmarks.copies rate PAIR        (its `train` and `test` are folders of photographs)
python -m benchmarks.copies time PAIR [--fit-size N]
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

import malcom
from benchmarks.common import empty_cache, hardware
from malcom import splitting
from malcom.pairs.pair_file import read_pair_file

Change = Callable[[Image.Image], Image.Image]


def augmented(picture: Image.Image) -> Image.Image:
    steps = (
        transforms.RandomRotation(10, transforms.InterpolationMode.BILINEAR),
        transforms.RandomResizedCrop(picture.size[::-1], (0.6, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.2, 0.2, 0.2),
    )
    return transforms.Compose(steps)(picture)


def next_frame(picture: Image.Image) -> Image.Image:
    shifted = np.roll(np.asarray(picture), torch.randint(-2, 3, (2,)).tolist(), (0, 1))
    return Image.fromarray((shifted + 2 * torch.randn(shifted.shape).numpy()).clip(0, 255).astype(np.uint8))


CASES: dict[str, tuple[int, int, Change]] = {
    "450 distinct pictures": (450, 1, Image.Image.copy),
    "300 pictures, three augmented copies of each": (300, 3, augmented),
    "120 pictures, ten frames of each": (120, 10, next_frame),
}


def false_alarms(path: Path, pictures: int, copies: int, change: Change, seed: int) -> float:
    """The share of the pair's test folder that is flagged, after a fit on copies under random names."""
    file, random = read_pair_file(path), np.random.default_rng(seed)
    originals = sorted((file.folder / file.train).glob("*/*"))
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        for index in random.permutation(len(originals))[:pictures]:
            (home := Path(folder, originals[index].parent.name)).mkdir(exist_ok=True)
            for _ in range(copies):
                picture = change(Image.open(originals[index]).convert("RGB"))
                picture.save(home / f"{random.bytes(8).hex()}.png", compress_level=1)
        detector = malcom.open_pair(replace(file, train=folder, test=None), seed=seed).detector()
    return float(detector.score_files(file.folder / str(file.test))["ood"].mean())


def search_share(path: Path, fit_size: int | None) -> tuple[float, float]:
    """The seconds of one fit from an empty cache, and those of them that the search for copies takes."""
    spent = []

    def timed(search: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start, found = time.perf_counter(), search(*arguments)
            spent.append(time.perf_counter() - start)
            return found

        return run

    with empty_cache(), ExitStack() as patches:
        for name in ("near_copy_groups", "independent_rows"):
            patches.enter_context(mock.patch.object(splitting, name, timed(getattr(splitting, name))))
        pair, start = malcom.open_pair(path, fit_size=fit_size), time.perf_counter()
        pair.detector()
        total = time.perf_counter() - start
    if any("groups of near copies" in note for note in pair.notes()):
        raise SystemExit("This pair has near copies, which also cost a second pass through the network.")
    return total, sum(spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rate", "time"])
    parser.add_argument("pair", type=Path)
    parser.add_argument("--fit-size", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", malcom.MalcomWarning)
    print(hardware())
    if options.what == "time":
        total, search = search_share(options.pair, options.fit_size)
        added = search / (total - search)
        print(f"The fit takes {total:.1f} s. The search takes {search:.1f} s, and adds {added:.1%}.")
        return
    for title, case in CASES.items():
        rates = [false_alarms(options.pair, *case, seed) for seed in range(3)]
        print(f"{title}: {np.mean(rates):.1%} ({', '.join(f'{rate:.1%}' for rate in rates)})", flush=True)


if __name__ == "__main__":
    main()
