"""pytorch-ood's detectors through malcom, against that library's own run on the images.

python -m benchmarks.rivals [PAIR] [--fit-size N] [--limit N] [--sets NAME...]
"""

import argparse
import copy
import inspect
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pytorch_ood import detector as library
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import malcom
from benchmarks.common import empty_cache, hardware
from malcom.scorers import registry
from malcom.scorers.pytorch_ood import METHODS, PREFIX, PytorchOodScorer, count_live
from malcom.support.errors import ScorerError

BATCH_SIZE = 64
CLOSE = 0.1
"""AUROC points."""


def their_detector(name: str, model: nn.Module, live: int) -> Any:
    """Return the library's detector `name`, built on a `model` whose last linear layer has `live` inputs."""
    head_name, head = [each for each in model.named_modules() if isinstance(each[1], nn.Linear)][-1]
    encoder = copy.deepcopy(model)
    encoder.set_submodule(head_name, nn.Identity())
    kind = getattr(library, name)
    parts = {"model": model, "encoder": encoder, "head": head, "w": head.weight, "b": head.bias}
    if "backbone" in (wanted := inspect.signature(kind).parameters):
        parts["backbone"] = nn.Sequential(encoder, nn.Unflatten(1, (-1, 1, 1)))
        parts["head"] = nn.Sequential(nn.Flatten(), head)
    parts["param_filter"] = lambda parameter: parameter.startswith(f"{head_name}.")
    settings = PytorchOodScorer(name).arguments(head.in_features, live)
    return kind(**{key: parts[key] for key in wanted if key in parts}, **settings).to("cpu")


def their_scores(
    name: str, model: nn.Module, loaders: Mapping[str, DataLoader], live: int
) -> dict[str, np.ndarray]:
    """Fit the library's detector on the loader "train", and return its scores for each of the others."""
    detector = their_detector(name, model, live).fit(loaders["train"])
    with torch.no_grad():
        return {
            key: torch.cat([detector(images) for images, _ in loader]).double().numpy()
            for key, loader in loaders.items()
            if key != "train"
        }


def loader_of(pair: malcom.Pair, name: str) -> DataLoader:
    """Return a set as tensors that are already in memory and normalised."""
    indices = pair.features(name).indices
    images = pair.preprocessing.normalize(pair.pixels(name, indices))
    return DataLoader(TensorDataset(images, torch.tensor(pair.labels(name)[indices]).long()), BATCH_SIZE)


def main(pair_name: str, fit_size: int, limit: int, sets: Sequence[str] | None) -> None:
    spent: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    @contextmanager
    def timed(side: str) -> Iterator[None]:
        start = np.array([time.perf_counter(), time.process_time()])
        yield
        spent[side] += np.array([time.perf_counter(), time.process_time()]) - start

    ours = {}
    with empty_cache(), timed("malcom"):
        pair = malcom.open_pair(pair_name, fit_size=fit_size, limit=limit, device="cpu")
        sets = sets or list(pair.ood_sets)
        pair.prepare(["train", "calibration", "test", *sets])
        for name in (PREFIX + each for each in METHODS):
            try:
                ours[name] = np.array([pair.metrics(name, ood).auroc for ood in sets])
            except ScorerError as error:
                print(error)
        tables = {name: pair.features(name) for name in ["train", "calibration", "test", *sets]}
    loaders = {name: loader_of(pair, name) for name in tables if name != "calibration"}
    print(hardware(), f"{torch.get_num_threads()} threads", sep="; ")
    print(f"{pair.name}: " + ", ".join(f"{name} {len(table):,}" for name, table in tables.items()))
    print(f"  {'mean AUROC':32}{'malcom':>8}{'library':>9}   largest difference on a set")
    close = 0
    for name, aurocs in ours.items():
        with timed("library"):
            scores = their_scores(
                registry.ADAPTED[name],
                pair.definition.model.eval(),
                loaders,
                count_live(tables["train"].embedding),
            )
        theirs = np.array([malcom.evaluate(scores["test"], scores[ood]).auroc for ood in sets])
        gap = 100 * np.abs(aurocs - theirs).max()
        close += gap <= CLOSE
        print(f"  {name:32}{100 * aurocs.mean():8.2f}{100 * theirs.mean():9.2f}   {gap:.3f}", flush=True)
    print(f"{close} of {len(ours)} are within {CLOSE} points on every set.")
    for clock, mine, other in zip(("Wall", "CPU"), spent["malcom"], spent["library"], strict=True):
        print(f"{clock} time: {mine:.1f} s together, {other:.1f} s one by one: {mine / other:.3f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pair_name", nargs="?", default="fashion", metavar="PAIR")
    parser.add_argument("--fit-size", type=int, default=2000, metavar="N")
    parser.add_argument("--limit", type=int, default=1000, metavar="N", help="images of each set")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="OOD sets; default: all")
    main(**vars(parser.parse_args()))
