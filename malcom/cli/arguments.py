"""What the command line accepts."""

import argparse
from collections.abc import Callable

from malcom.support.paths import user_path
from malcom.support.version import __version__

PAIR_HELP = "a built-in pair (fashion, fashion-densenet, mnist, cifar10, imagenette) or a pair file"
DETECTORS_HELP = "names that `malcom detectors` lists, FILE.py:Class, all, or everything (slow)"

Add = Callable[..., object]
"""A command's `add_argument`."""


def parse(words: list[str]) -> argparse.Namespace:
    """Parse the command line `words` into options. Without a command, it is `dashboard`."""
    parser = argparse.ArgumentParser(
        prog="malcom",
        description="Tell whether an image is unlike what a trained network has seen, and see why.",
        epilog="With no command, opens the dashboard. `malcom FOLDER` opens it on a folder of images.",
    )
    parser.add_argument("--version", action="version", version=f"malcom {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, *shared: Callable[[Add], None]) -> Add:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        for add_to in shared:
            add_to(added.add_argument)
        return added.add_argument

    add = command("dashboard", "open the dashboard in a browser", _device)
    add("pairs", nargs="*", metavar="PAIR", help=f"a folder, archive or list of images, {PAIR_HELP}")
    add("--port", type=_whole(1, 65535), metavar="N", help="default: the first free one from 8501")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1, this computer only")
    add("--read-only", action="store_true", help="for a classroom: visitors start no long job")
    add("--detectors", metavar="a,b", help=f"offer these too: {DETECTORS_HELP}")
    add("--no-browser", dest="open_browser", action="store_false", help="only print the address")

    add = command("audit", "find odd, blurry and mislabelled images, and near copies", _network)
    add("images", nargs="+", metavar="IMAGES", help="folders, archives or lists; or one pair file")
    add("--network", metavar="NAME", help="as a pair file's architecture; default: a pretrained ResNet-18")
    add("--csv", action="store_true", help="print the table, with a row for each image")
    add("--out", type=user_path, metavar="FILE.csv", help="write that table to a file")

    add = command("evaluate", "compare the detectors on a pair's OOD sets", _pair, _network, _compression)
    add("others", nargs="*", default=[], metavar="PAIR", help="more pairs, for one table of them all")
    sets = "the pair's, or generated ones such as generated:pgd and generated:blur:3; default: the pair's"
    add("--ood", action="append", metavar="a,b", help=f"the OOD sets: {sets}")
    add("--errors", action="store_true", help="also judge the detectors on the network's own errors")
    add("--severity", action="store_true", help="also follow every corruption through five severities")
    add("--detectors", metavar="a,b", help=f"{DETECTORS_HELP}; default: eight, and the pair's")
    add("--limit", type=_whole(1), metavar="N", help="score a sample of N images from each set")
    add("--repeats", type=_whole(1), default=1, metavar="N", help="mean and spread over N references")
    add("--json", action="store_true", help="print one JSON object; for several pairs, a list of those")
    add("--csv", action="store_true", help="print the metrics, with a row for each pair and OOD set")
    add("--out", type=user_path, metavar="FILE.csv", help="write that table to a file")
    add("--scores", type=user_path, metavar="FILE", help="write every image's scores as CSV")
    add("--intervals", action="store_true", help="give every AUROC's 95%% interval")
    add("--latex", type=user_path, metavar="FILE", help="write the tables as LaTeX")
    add("--plots", type=user_path, metavar="DIR", help="write the figures as SVG")

    add = command(
        "fit",
        "fit a detector on a pair or on good images, and save it",
        _pair,
        _network,
        _compression,
        _cluster,
    )
    add("--out", type=user_path, required=True, metavar="FILE")
    add("--detector", metavar="NAME", help="or FILE.py:Class; default: the pair's, as a rule malcom-fused")
    add("--false-alarm-rate", type=float, default=0.05, metavar="R", help="default: 0.05")
    add("--per-class", action="store_true", help="hold that rate within each predicted class")

    add = command("score", "give a saved detector's verdict on images", _network, _cluster)
    add("file", type=user_path, metavar="FILE", help="a detector made by malcom fit")
    add("paths", nargs="+", metavar="PATH", help="images, folders, archives, arrays or videos")
    add("--false-alarm-rate", type=float, metavar="R", help="move the threshold; default: as fitted")
    add("--csv", action="store_true", help="columns: path, prediction, score, p_value, ood, confidence")
    add("--out", type=user_path, metavar="FILE.csv", help="write those columns to a file")
    add("--resume", action="store_true", help="finish that file after an interrupted run")
    add("--regions", type=user_path, metavar="FILE.json", help="write the defects' outlines as COCO")
    add("--maps", type=user_path, metavar="DIR", help="draw each flagged image's heat map")
    add("--weights", type=user_path, metavar="FILE", help="the network's checkpoint, if it has moved")
    add("--allow-code", action="store_true", help="let the detector run the Python file that it names")
    add("--detectors", metavar="FILE.py:Class", help="your own scorer, if the detector was fitted with one")

    add = command("diff", "show where a second checkpoint differs from a pair's network", _pair, _network)
    add("--weights", type=user_path, required=True, metavar="OTHER", help="the second checkpoint")
    add("--limit", type=_whole(1), metavar="N", help="look for flips in a sample of N test images")
    add("--json", action="store_true", help="print one JSON object")

    add = command("export", "write a pair as one HTML file, or a saved patch-knn as ONNX", _pair, _network)
    add("--out", type=user_path, required=True, metavar="FILE.html|FILE.onnx")
    add(
        "--weights",
        type=user_path,
        metavar="FILE",
        help="for ONNX: the network's checkpoint, if it has moved",
    )
    add("--allow-code", action="store_true", help="for ONNX: let the detector run the file that it names")
    shown = "to inspect, and mistakes to explain; the lessons show more; 0: no picture at all; default: 6"
    add("--images", type=_whole(0, 100), default=6, metavar="N", help=shown)
    add("--ood", metavar="NAME", help="the OOD set to show, or a generated one; default: the pair's first")
    live = (
        "put the network's weights into the file, for a pad to draw on; default: only for the offline pairs"
    )
    add("--live", action=argparse.BooleanOptionalAction, help=live)

    command("detectors", "list every detector's name, with what it needs")
    command("video", "find anomalies in video, across sites")
    command("federate", "classify images across sites that share weights")

    if not words or words[0] not in (*commands.choices, "-h", "--help", "--version"):
        words = ["dashboard", *words]
    if words[0] not in commands.choices:
        return parser.parse_args(words)
    return commands.choices[words[0]].parse_intermixed_args(words[1:], argparse.Namespace(command=words[0]))


def _pair(add: Add) -> None:
    add(
        "pair",
        nargs="?",
        default="fashion",
        metavar="PAIR",
        help=f"a folder of good images, {PAIR_HELP}; default: fashion",
    )
    add("--fit-size", type=_whole(2), metavar="N", help="fit on a sample of N training images")
    add("--seed", type=_whole(0), default=0, metavar="N", help="for the samples and the reference")
    add("--download", action="store_true", help="fetch missing data sets without asking")


def _device(add: Add) -> None:
    add("--device", default="auto", help="auto (the default), cpu, cuda, cuda:1 or mps")


def _network(add: Add) -> None:
    _device(add)
    add("--batch-size", type=_whole(1), metavar="N", help="images at once; default: suits the device")


def _compression(add: Add) -> None:
    add("--levels", type=_whole(2, 256), default=4, metavar="N", help="a map's symbols; default: 4")
    add(
        "--compressor",
        type=str.lower,
        choices=["lzw", "lz78", "zlib", "bz2"],
        default="lzw",
        help="default: lzw",
    )


def _cluster(add: Add) -> None:
    add("--cluster", metavar="ADDRESS", help="run on a Dask scheduler's workers, or: local")
    add("--insecure", action="store_true", help="allow a cluster beyond this machine without TLS")


def _whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < least or (most and int(text) > most):
            bounds = f"from {least} to {most}" if most else f"of {least} or more"
            raise argparse.ArgumentTypeError(f"needs a whole number {bounds}, not {text!r}")
        return int(text)

    return convert
