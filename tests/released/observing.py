"""What a program can see of the `malcom` that is imported: flags, keys, columns and scores.

The files in interface-1/ are what the first release gave. To pin a later release, run
`python -m tests.released.observing NEW_FOLDER` on its code.
"""

import argparse
import io
import json
import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file

import malcom
from malcom.cli import main
from malcom.scorers.registry import USUAL
from tests.core.toys import NETWORK_SOURCE, Toy, static, stripes

WEIGHTS = Path(__file__).parent / "format-1" / "toy.safetensors"
HELD_OUT_COUNTS = (100, 250)
"""`malcom-fused` takes its scales from the calibration images once there are 200."""

# Inputs


def toy_model():
    model = Toy()
    model.load_state_dict(load_file(WEIGHTS))
    return model.eval()


def new_images():
    return torch.cat([stripes(15, seed=5)[0], static(5)])


def write_pair(folder, held_out=HELD_OUT_COUNTS[0]):
    """A pair file whose test images split into `held_out` for calibrating and as many for testing."""
    folder.mkdir(parents=True)
    (folder / "net.py").write_text(NETWORK_SOURCE)
    shutil.copy(WEIGHTS, folder / "net.safetensors")
    sets = {"train": stripes(300, 0), "test": stripes(2 * held_out, 1), "static": (static(10), None)}
    for name, (images, labels) in sets.items():
        pixels = (255 * images.permute(0, 2, 3, 1)).round().to(torch.uint8).numpy()
        np.savez(folder / f"{name}.npz", images=pixels, **({} if labels is None else {"labels": labels}))
    (folder / "toy.toml").write_text(
        '[model]\narchitecture = "net.py:Toy"\nweights = "net.safetensors"\nsize = 12\nmean = 0\nstd = 1\n'
        '[data]\ntrain = "train.npz"\ntest = "test.npz"\n[data.far]\nStatic = "static.npz"\n'
    )
    return folder / "toy.toml"


def write_sites(folder):
    """Two sites of ready-made features, with an anomaly in half of the videos."""
    random, rows = np.random.default_rng(0), ["site,video,first_frame,last_frame"]
    for site in ("a", "b"):
        (folder / site).mkdir(parents=True)
        for number in range(16):
            features = random.normal(size=(40, 3, 8))
            if number < 8:
                features[10:20] += 3
                rows.append(f"{site},{number:02}.npy,51,100")
            np.save(folder / site / f"{number:02}.npy", features)
    (folder / "anomalies.csv").write_text("\n".join(rows))
    return folder


# The command line


def run(*words):
    with redirect_stdout(io.StringIO()) as out:
        assert main([str(word) for word in words]) == 0
    return out.getvalue()


def arguments():
    """For each command, its flags and its positional arguments by number."""
    parsers, original = [], argparse.ArgumentParser.__init__

    def record(parser, *args, **kwargs):
        original(parser, *args, **kwargs)
        parsers.append(parser)

    with mock.patch.object(argparse.ArgumentParser, "__init__", record):
        for words in (["--help"], ["video", "--help"]):
            with suppress(SystemExit):
                run(*words)
    found = {}
    for parser in parsers:
        positionals = [action for action in parser._actions if not action.option_strings]
        for action in parser._actions:
            for key in action.option_strings or [f"#{positionals.index(action) + 1}"]:
                found[f"{parser.prog} {key}"] = {
                    "nargs": action.nargs,
                    "default": action.default,
                    "required": action.required and action.nargs not in ("*", "?"),
                    "choices": action.choices and list(action.choices),
                }
    return found


def key_paths(value, start=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{start}[]")}
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in key_paths(item, f"{start}.{key}")}
    return {start}


def outputs(folder):
    """The JSON keys and the CSV columns of each command that has any."""
    file, sites = write_pair(folder / "outputs"), write_sites(folder / "sites")
    report = run("evaluate", file, "--json", "--repeats", 2, "--scores", folder / "scores.csv")
    run("fit", file, "--out", folder / "saved")
    verdicts = run("score", folder / "saved", file.parent / "static.npz", "--csv", "--allow-code")
    brief = ("--rounds", 1, "--steps", 1)
    video_report = run("video", "evaluate", sites, "--json", *brief)
    run("video", "train", sites, "--out", folder / "trained", *brief)
    stretches = run("video", "score", folder / "trained", "a", sites / "a" / "00.npy", "--csv")
    tables = {
        "evaluate --scores": (folder / "scores.csv").read_text(),
        "score --csv": verdicts,
        "video score --csv": stretches,
    }
    return {
        "evaluate --json": sorted(key_paths(json.loads(report))),
        "video evaluate --json": sorted(key_paths(json.loads(video_report))),
    } | {command: text.splitlines()[0].split(",") for command, text in tables.items()}


# Scores


def scores_on_tensors(name, held_out):
    detector = malcom.Detector(toy_model(), name).fit(*stripes(300, seed=0))
    detector.calibrate(stripes(held_out, seed=1)[0])
    return [*detector.score(new_images()), detector.threshold_]


def scores_in_pair(name, pair):
    return [*pair.scores(name, "test")[:15], *pair.scores(name, "Static"), pair.detector(name).threshold_]


def scores(folder):
    """Each list ends with the threshold."""
    found = {}
    for count in HELD_OUT_COUNTS:
        pair = malcom.open_pair(write_pair(folder / str(count), count))
        assert len(pair.images("calibration")) == count
        for name in USUAL:
            found[f"{name} on tensors, {count} held out"] = scores_on_tensors(name, count)
            found[f"{name} in a pair, {count} held out"] = scores_in_pair(name, pair)
    return {key: [float(f"{value:.8g}") for value in values] for key, values in found.items()}


def write_pins(target):
    target.mkdir()  # pins are never written over
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MALCOM_CACHE"], folder = scratch, Path(scratch)
        pins = {"arguments": arguments(), "outputs": outputs(folder), "scores": scores(folder)}
    for name, values in pins.items():
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
        (target / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    print(f"Pinning {malcom.__file__}")
    write_pins(Path(sys.argv[1]))
