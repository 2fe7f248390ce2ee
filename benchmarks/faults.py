"""Break one channel of a live network, and see whether MALCOM's explanation puts that channel first.

    python -m benchmarks.faults PAIR [--fit-size N] [--trials N] [--layers a,b] [--faults a,b] [--compare N]

A trial takes a fresh test image and a channel drawn from those that vary on the fitting images. The fault
is a forward hook, so it flows into all later layers, as a real one would.

With --compare, `compare_networks` is asked instead, on N test images a trial. It needs no fit, draws from all
channels, and must name the broken one first whenever the fault changes its maps.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from malcom.detectors import Detector
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE
from malcom.features.differences import compare_networks
from malcom.networks.capture import Network
from malcom.networks.copies import private_copy
from malcom.networks.tracing import layer_maps
from malcom.pairs import Pair, open_pair

Fault = Callable[[Tensor], Tensor]


def shuffled(values: Tensor) -> Tensor:
    order = torch.randperm(values.numel(), generator=torch.Generator().manual_seed(0))
    return values.flatten()[order].reshape(values.shape)


FAULTS: dict[str, Fault] = {
    "none": lambda values: values,
    "x3": lambda values: 3 * values,
    "x1.2": lambda values: 1.2 * values,
    "zeroed": torch.zeros_like,
    "offset": lambda values: values + values.std(),
    "shuffled": shuffled,
    "shifted": lambda values: values.roll((2, 2), (0, 1)),
    "mirrored": lambda values: values.flip(1),
}


@dataclass(frozen=True)
class Outcome:
    """Shares of the trials."""

    first: float
    among_five: float
    flagged: float


def run_trials(pair: Pair, detector: Detector, layer: str, fault: Fault, trials: int) -> Outcome:
    """The same images and channels serve for every fault in a layer."""
    fitting, random = pair.features("train"), np.random.default_rng(0)
    alive = np.flatnonzero(np.ptp(fitting.gap[:, fitting.columns(layer)], axis=0) > 0)
    channels = random.choice(alive, trials)
    indices = random.choice(
        pair.features("test").indices, trials, replace=trials > len(pair.features("test"))
    )
    images = pair.preprocessing.normalize(pair.pixels("test", indices))
    ranks, flagged = [], []
    for image, channel in zip(images, channels, strict=True):
        with _break(pair.network.model, pair.network, layer, channel, fault):
            explanation = detector.explain(image)
        ranked = explanation.contributions.sort_values("value", ascending=False)
        ranked = ranked.drop_duplicates(["layer", "channel"])
        ranks.append(np.flatnonzero((ranked["layer"] == layer) & (ranked["channel"] == channel))[0])
        flagged.append(explanation.score > detector.threshold_)
    return Outcome(*(float(np.mean(hits)) for hits in (np.equal(ranks, 0), np.less(ranks, 5), flagged)))


def broken_copy(network: Network, layer: str, channel: int, fault: Fault) -> nn.Module:
    """A copy of the model, in which the fault strikes that channel of every image."""
    model = private_copy(network.model)
    _break(model, network, layer, channel, fault)
    return model


def _break(model: nn.Module, network: Network, layer: str, channel: int, fault: Fault) -> RemovableHandle:
    tap = network.tap(layer)
    period = max(each.call_number for each in network.all_taps.values() if each.path == tap.path)
    calls: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()  # each copy of the model counts its own

    def break_channel(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        calls[module] = calls.get(module, 0) % period + 1
        if calls[module] == tap.call_number:  # a block may use one ReLU twice
            output = output.clone()
            output[:, channel] = torch.stack([fault(values) for values in output[:, channel]])
        return output

    return model.get_submodule(tap.path).register_forward_hook(break_channel)


def compare_trials(pair: Pair, layer: str, fault: Fault, trials: int, count: int) -> tuple[int, int, int]:
    """Count the trials whose maps the fault changes, those of them named first, and false reports."""
    network, random = pair.network, np.random.default_rng(0)
    tap, changed, named, false = network.tap(layer), 0, 0, 0
    for channel in random.choice(tap.layer.channels, trials).tolist():
        indices = random.choice(len(pair.images("test")), count, replace=False)
        images = pair.preprocessing.normalize(pair.pixels("test", indices))
        changes = compare_networks(network.model, broken_copy(network, layer, channel, fault), images)
        first = changes[changes["change"] > 0][["layer", "channel"]].head(1).to_numpy().tolist()
        if any(not torch.equal(fault(each), each) for each in layer_maps(network, images, tap)[:, channel]):
            changed, named = changed + 1, named + (first == [[layer, channel]])
        else:
            false += bool(first)
    return changed, named, false


def report_comparisons(pair: Pair, layers: list[str], faults: list[str], trials: int, count: int) -> None:
    print(f"{pair.name}, {trials} trials a cell, {count} images a trial.")
    print("named first / trials in which the maps change / changes reported where there are none\n")
    print("| Fault | " + " | ".join(layers) + " |\n" + "|---" * (len(layers) + 1) + "|")
    wrong = 0
    for name in faults:
        row = [compare_trials(pair, layer, FAULTS[name], trials, count) for layer in layers]
        print(f"| {name} | " + " | ".join(f"{b} / {a} / {c}" for a, b, c in row) + " |", flush=True)
        wrong += sum(changed - named + false for changed, named, false in row)
    if wrong:
        raise SystemExit(f"compare_networks was wrong in {wrong} trials.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pair", help="a built-in pair's name, or a pair file")
    parser.add_argument("--fit-size", type=int)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--layers", help="by default, all that are tapped")
    parser.add_argument("--faults", default=",".join(FAULTS), help="by default %(default)s")
    parser.add_argument("--compare", type=int, metavar="N", help="ask compare_networks, on N images a trial")
    arguments = parser.parse_args()

    pair = open_pair(arguments.pair, fit_size=arguments.fit_size)
    names = [layer.name for layer in pair.layers]
    layers, faults = arguments.layers.split(",") if arguments.layers else names, arguments.faults.split(",")
    if unknown := (set(layers) - set(names)) | (set(faults) - set(FAULTS)):
        parser.error(f"{unknown.pop()!r} is none of {', '.join([*names, *FAULTS])}")
    if arguments.compare:
        report_comparisons(pair, layers, faults, arguments.trials, arguments.compare)
        return
    detector = pair.detector("malcom")
    print(f"{pair.name}, fitted on {len(pair.features('train')):,} images, {arguments.trials} trials a cell.")
    print(f"% first / among the first five / flagged at {DEFAULT_FALSE_ALARM_RATE:.0%} false alarms\n")
    print("| Fault | " + " | ".join(layers) + " |\n" + "|---" * (len(layers) + 1) + "|")
    for name in faults:
        row = [run_trials(pair, detector, layer, FAULTS[name], arguments.trials) for layer in layers]
        cells = (f"{100 * o.first:.0f} / {100 * o.among_five:.0f} / {100 * o.flagged:.0f}" for o in row)
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
