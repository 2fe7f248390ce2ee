"""What a program can see of the `malcom` that is imported: names, flags, keys, columns and scores.

The files in interface-1/ are what the first release gave. To pin a later release, run
`python -m tests.released.observing NEW_FOLDER` on its code.
"""

import argparse
import ast
import inspect
import io
import json
import os
import pkgutil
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
from malcom.detectors import DETECTORS, make_detector
from tests.core.toys import NETWORK_SOURCE, Toy, static, stripes

WEIGHTS = Path(__file__).parent / "format-1" / "toy.safetensors"
HELD_OUT_COUNTS = (100, 250)
"""`malcom-fused` takes its scales from the calibration images once there are 200."""

DOCUMENTED = """
    analysis.ablation:ablate analysis.ablation:run_studies
    analysis.comparison:Contender analysis.comparison:difference analysis.comparison:judge
    compression.coder:LayerCoder compression.hilbert:hilbert_order compression.kernel:lzw_length
    compression.quantizer:fit_thresholds compression.quantizer:quantize
    compression.tncd:tncd compression.tncd:tncd_from_lengths
    data.downloads:download data.preprocessing:Preprocessing data.sources:open_images
    detectors:DETECTORS detectors:Detector detectors.pooled:Pooling
    networks.taps:find_taps networks.taps:list_layers pair_file:read_pair_file pairs:prepare_together
    video.evaluation:evaluate video.footage:load_footage video.settings:Reading video.settings:Training
""".split()  # noqa: SIM905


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


# Python


def parameters(function):
    """Each as "name", "name=default", "*name" or "**name", with "*" before the keyword-only ones."""
    texts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(text.startswith("*") for text in texts):
            texts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = getattr(each.default, "__name__", None) or repr(each.default)
        texts.append(stars + each.name + ("" if each.default is each.empty else f"={default}"))
    return texts


def members(label, owner, names=None):
    """Each public method's parameters, and None for each attribute. Reading them must not fail."""
    values = {name: getattr(owner, name) for name in names or dir(owner) if not name.startswith("_")}
    return {
        f"{label}.{name}": parameters(value) if inspect.isroutine(value) else None
        for name, value in values.items()
    }


def names(folder, detectors):
    """By import path, and for the instances that the docs use."""
    found = {}
    for path in [*(f"malcom:{name}" for name in malcom.__all__), *(f"malcom.{each}" for each in DOCUMENTED)]:
        value = pkgutil.resolve_name(path)
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        found[path] = parameters(value) if callable(value) and not is_error else None
    for name in detectors:
        detector = DETECTORS[name](toy_model()).fit(*stripes(90, seed=0)).calibrate(stripes(30, seed=1)[0])
        found |= members(name, detector)
    found |= members("Detector", malcom.Detector)

    def documented(path):
        return pkgutil.resolve_name(f"malcom.{path}")

    file = write_pair(folder / "names")
    pair = malcom.open_pair(file)
    scores = pair.scores("malcom", "test"), pair.scores("malcom", "Static")
    instances = {
        "pair": pair,
        "table": pair.features("test"),
        "explanation": pair.detector("malcom").explain(new_images()[0]),
        "metrics": malcom.evaluate(*scores),
        "pair_file": documented("pair_file:read_pair_file")(file),
        "preprocessing": pair.preprocessing,
        "pooling": documented("detectors.pooled:Pooling")(("gap",), ("late",)),
        "contender": documented("analysis.comparison:Contender")("malcom", *scores),
        "coder": documented("compression.coder:LayerCoder")(np.zeros((1, 3)), np.zeros((1, 4), int), 2, 2),
        "reading": documented("video.settings:Reading")(),
        "training": documented("video.settings:Training")(),
    }
    for label, instance in instances.items():
        found |= members(label, instance)
    return found | members("images", pair.images("test"), ["labels", "classes", "name", "take", "read"])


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
    detector = make_detector(name, toy_model()).fit(*stripes(300, seed=0))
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
        for name in DETECTORS:
            found[f"{name} on tensors, {count} held out"] = scores_on_tensors(name, count)
            found[f"{name} in a pair, {count} held out"] = scores_in_pair(name, pair)
    return {key: [float(f"{value:.8g}") for value in values] for key, values in found.items()}


# The pages

URL_READERS = {"get": 0, "get_int": 0, "get_choice": 0} | dict.fromkeys(
    ["select", "multiselect", "number", "toggle", "text"], 1
)
"""The functions of dashboard/url.py that read a parameter, and which argument names it."""
URL_TUPLES = {"BOX", "TYPED"}
"""Constants whose names a page reads in a loop."""


def addresses():
    """The pages' paths, the lessons, and the parameters that the dashboard's source reads."""
    import malcom_dashboard as dashboard
    from malcom_dashboard.navigation import VIEWS
    from malcom_dashboard.pages.learn.lessons import LESSONS

    read = set()
    for file in Path(dashboard.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(ast.Attribute(ast.Name("url"), function), given) if function in URL_READERS:
                    place = URL_READERS[function]
                    read.update(each.value for each in given[place:][:1] if isinstance(each, ast.Constant))
                case ast.Assign([ast.Name(name)], ast.Tuple() as values) if name in URL_TUPLES:
                    read.update(ast.literal_eval(values))
    return {"pages": list(VIEWS), "lessons": list(LESSONS), "parameters": sorted(read)}


def write_pins(target):
    from tests.released.own_detector import Spread

    target.mkdir()  # pins are never written over
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MALCOM_CACHE"], folder = scratch, Path(scratch)
        pins = {
            "names": names(folder, DETECTORS),
            "arguments": arguments(),
            "outputs": outputs(folder),
            "scores": scores(folder),
            "addresses": addresses(),
        }
    own = Spread(toy_model()).fit(*stripes(300, seed=0)).calibrate(stripes(100, seed=1)[0])
    own.save(target / "spread.detector")
    pins["scores"]["spread"] = [*own.score(new_images()), own.threshold_]
    for name, values in pins.items():
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
        (target / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    print(f"Pinning {malcom.__file__}")
    write_pins(Path(sys.argv[1]))
