"""What the command line accepts."""

import argparse
from collections.abc import Callable

from malcom.support.paths import user_path
from malcom.support.version import __version__

PAIR_HELP = "a built-in pair (fashion, fashion-densenet, mnist, cifar10, imagenette) or a pair file"

DETECTORS_HELP = "names that `malcom detectors` lists, FILE.py:Class, or all"


def parse(words: list[str]) -> argparse.Namespace:
    """Parse the command line `words` into options. Without a command, it is `dashboard`."""
    parser = argparse.ArgumentParser(
        prog="malcom",
        description="Tell whether an image is unlike what a trained network has seen, and see why.",
        epilog="With no command, opens the dashboard.",
    )
    parser.add_argument("--version", action="version", version=f"malcom {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.add_argument("--device", default="auto", help="auto (the default), cpu, cuda, cuda:1 or mps")
        return added

    dashboard = command("dashboard", "open the dashboard in a browser")
    dashboard.add_argument("pairs", nargs="*", metavar="PAIR", help=PAIR_HELP)
    dashboard.add_argument(
        "--port", type=_whole(1, 65535), metavar="N", help="default: the first free one from 8501"
    )
    dashboard.add_argument(
        "--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1, this computer only"
    )
    dashboard.add_argument(
        "--read-only", action="store_true", help="for a classroom: visitors start no long job"
    )
    dashboard.add_argument("--detectors", metavar="a,b", help=f"offer these too: {DETECTORS_HELP}")
    dashboard.add_argument("--no-browser", action="store_true", help="only print the address")

    evaluate = command("evaluate", "compare the detectors on a pair's OOD sets")
    _add_pair(evaluate)
    evaluate.add_argument(
        "--detectors", metavar="a,b", help=f"{DETECTORS_HELP}; default: eight, and the pair's"
    )
    evaluate.add_argument(
        "--limit", type=_whole(1), metavar="N", help="score a sample of N images from each set"
    )
    evaluate.add_argument(
        "--repeats", type=_whole(1), default=1, metavar="N", help="mean and spread over N references"
    )
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument(
        "--scores", type=user_path, metavar="FILE", help="write every image's scores as CSV"
    )
    evaluate.add_argument("--intervals", action="store_true", help="give every AUROC's 95%% interval")
    evaluate.add_argument("--latex", type=user_path, metavar="FILE", help="write the tables as LaTeX")
    evaluate.add_argument("--plots", type=user_path, metavar="DIR", help="write the figures as SVG")

    fit = command("fit", "fit and calibrate a detector on a pair, and save it")
    _add_pair(fit)
    fit.add_argument("--out", type=user_path, required=True, metavar="FILE")
    fit.add_argument(
        "--detector", metavar="NAME", help="or FILE.py:Class; default: the pair's, as a rule malcom-fused"
    )
    fit.add_argument("--false-alarm-rate", type=float, default=0.05, metavar="R", help="default: 0.05")
    fit.add_argument("--per-class", action="store_true", help="hold that rate within each predicted class")

    score = command("score", "give a saved detector's verdict on images")
    score.add_argument("file", type=user_path, metavar="FILE", help="a detector made by malcom fit")
    score.add_argument("paths", nargs="+", metavar="PATH", help="images, folders, archives or arrays")
    score.add_argument("--csv", action="store_true", help="columns: path, prediction, score, p_value, ood")
    score.add_argument("--out", type=user_path, metavar="FILE.csv", help="write those columns to a file")
    score.add_argument("--resume", action="store_true", help="finish that file after a kill")
    score.add_argument("--maps", type=user_path, metavar="DIR", help="draw each flagged image's heat map")
    score.add_argument(
        "--weights", type=user_path, metavar="FILE", help="the network's checkpoint, if it has moved"
    )
    score.add_argument(
        "--allow-code", action="store_true", help="let the detector run the Python file that it names"
    )
    score.add_argument(
        "--detectors", metavar="FILE.py:Class", help="the scorer that it was fitted with, if that is your own"
    )

    diff = command("diff", "show where a second checkpoint differs from a pair's network")
    _add_pair(diff)
    diff.add_argument(
        "--weights", type=user_path, required=True, metavar="OTHER", help="the second checkpoint"
    )
    diff.add_argument(
        "--limit", type=_whole(1), metavar="N", help="look for flips in a sample of N test images"
    )
    diff.add_argument("--json", action="store_true", help="print one JSON object")

    export = command("export", "write the lessons and a pair's results as one HTML file, to share")
    _add_pair(export)
    export.add_argument("--out", type=user_path, required=True, metavar="FILE.html")
    export.add_argument(
        "--images",
        type=_whole(0, 100),
        default=6,
        metavar="N",
        help="to inspect, and mistakes to explain; the lessons show more; 0: no picture at all; default: 6",
    )
    export.add_argument("--ood", metavar="NAME", help="the OOD set to show; default: the pair's first")

    for each in (evaluate, fit, score, diff, export):
        each.add_argument(
            "--batch-size", type=_whole(1), metavar="N", help="images at once; default: suits the device"
        )

    for each in (fit, score):
        each.add_argument("--cluster", metavar="ADDRESS", help="run on a Dask scheduler's workers, or: local")
        each.add_argument(
            "--insecure", action="store_true", help="allow a cluster beyond this machine without TLS"
        )

    listing = "list every detector's name, with what it needs"
    commands.add_parser("detectors", help=listing, description=f"{listing.capitalize()}.")
    commands.add_parser("video", help="find anomalies in video, across sites")
    commands.add_parser("federate", help="classify images across sites that share weights")

    if not words or words[0] not in (*commands.choices, "-h", "--help", "--version"):
        words = ["dashboard", *words]
    if words[0] not in commands.choices:
        return parser.parse_args(words)
    return commands.choices[words[0]].parse_intermixed_args(words[1:], argparse.Namespace(command=words[0]))


def _add_pair(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pair", nargs="?", default="fashion", metavar="PAIR", help=f"{PAIR_HELP}; default: fashion"
    )
    parser.add_argument(
        "--fit-size", type=_whole(2), metavar="N", help="fit on a sample of N training images"
    )
    parser.add_argument(
        "--seed", type=_whole(0), default=0, metavar="N", help="for the samples and the reference"
    )
    parser.add_argument("--download", action="store_true", help="fetch missing data sets without asking")


def _whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < least or (most and int(text) > most):
            bounds = f"from {least} to {most}" if most else f"of {least} or more"
            raise argparse.ArgumentTypeError(f"needs a whole number {bounds}, not {text!r}")
        return int(text)

    return convert
