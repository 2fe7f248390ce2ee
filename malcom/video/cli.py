"""`malcom video`: results on stdout, progress and warnings on stderr."""

import argparse
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from malcom.federated.rules import STRATEGIES
from malcom.federated.settings import SHARING, check_range
from malcom.support.errors import MalcomError
from malcom.video import INSTALL_COMMAND, missing_packages
from malcom.video.settings import DETECTORS, MIN_SIMILARITY, VIDEOMAE_FRAMES, VIEWS, Reading, Training

DEFAULT_PORT = 9092
FRAME_RATE = "frames a second of footage without a clock, such as folders of frames"


def main(argv: list[str]) -> int:
    """Run `malcom video` with the arguments `argv`, and return the exit status."""
    options = _parser().parse_args(argv)
    if missing := missing_packages():
        raise MalcomError(
            f"`malcom video` needs the video extra ({', '.join(missing)} not found). "
            f"In the project's folder, run: {INSTALL_COMMAND}"
        )
    given = {name: value for name, value in vars(options).items() if value is not None}
    # Paths are made absolute, so that a saved site finds its network from any folder.
    if (network := given.get("network", "")).startswith("hf:"):
        given.setdefault("snippet_frames", VIDEOMAE_FRAMES)
        if os.path.isdir(network[3:]):  # noqa: PTH112
            given["network"] = f"hf:{Path(network[3:]).resolve()}"
    elif os.path.isfile(network):  # noqa: PTH113
        given["network"] = str(Path(network).resolve())
    options.reading, options.training = (_settings(kind, given) for kind in (Reading, Training))
    check_range("The threshold", given.get("threshold", 0), 0, 1)

    from malcom.video import commands

    return getattr(commands, options.command)(options)


def _settings(kind: type, given: dict[str, Any]) -> Any:
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="malcom video",
        description="Flag odd moments in video, learned across sites that share weights but never footage.",
        epilog="FOLDER holds one subfolder of videos for each site, and anomalies.csv with the columns "
        "site,video,first_frame,last_frame.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    evaluate = command("evaluate", "train on each site's 1st, 3rd, ... video and score the others")
    evaluate.add_argument("folder", type=Path, metavar="FOLDER")
    evaluate.add_argument("--compare", action="store_true", help="also every other sharing, and the rivals")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    _add_verdict(evaluate)
    _add_reading(evaluate)
    _add_training(evaluate, SHARING)

    train = command("train", "train on all the videos and save each site")
    train.add_argument("folder", type=Path, metavar="FOLDER")
    train.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets SITE.safetensors")
    _add_reading(train)
    _add_training(train, SHARING)

    score = command("score", "list the flagged stretches of new videos")
    score.add_argument("folder", type=Path, metavar="DIR", help="the --out of a training")
    score.add_argument("site", metavar="SITE")
    score.add_argument("videos", type=Path, nargs="+", metavar="VIDEO")
    score.add_argument("--csv", action="store_true", help="print CSV")
    score.add_argument(
        "--maps", type=Path, metavar="DIR", help="write each stretch as a clip with its heat map and motion"
    )
    score.add_argument(
        "--frame-rate", type=float, metavar="X", help=f"{FRAME_RATE} (default: as in training)"
    )
    _add_verdict(score)

    demo = command("demo", "write four sites of synthetic videos, to try the other commands on")
    demo.add_argument("folder", type=Path, metavar="FOLDER")

    server = command("server", "lead a training of sites on other machines, through Flower")
    server.add_argument("--sites", type=int, required=True, metavar="N", help="how many to wait for")
    server.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help="default: %(default)s")
    server.add_argument("--port", type=int, default=DEFAULT_PORT, metavar="N", help="default: %(default)s")
    server.add_argument(
        "--patience",
        type=float,
        default=300,
        metavar="SECONDS",
        help="how long a round waits for the other sites once one has answered (default: %(default)s)",
    )
    tls = _add_tls(server)
    tls.add_argument("--certificate", type=Path, metavar="FILE", help="the server's certificate")
    tls.add_argument("--key", type=Path, metavar="FILE", help="its private key")
    tls.add_argument("--admit", type=Path, nargs="+", metavar="KEY.pub", help="let only these sites join")
    _add_training(server, SHARING[1:])

    site = command("site", "take part in a server's training with one site's videos")
    site.add_argument("folder", type=Path, metavar="FOLDER")
    site.add_argument("site", metavar="SITE")
    site.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets SITE.safetensors")
    site.add_argument(
        "--server", default=f"127.0.0.1:{DEFAULT_PORT}", metavar="HOST:PORT", help="default: %(default)s"
    )
    site.add_argument(
        "--share-scene", action="store_true", help="send one 64×64 median frame, for --similarity"
    )
    _add_tls(site).add_argument(
        "--key", type=Path, metavar="FILE", help="the site's private key, for --admit"
    )
    _add_reading(site)
    return parser


def _add_verdict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detector", choices=DETECTORS, help="default: joined; fused or caad for .npy features"
    )
    parser.add_argument(
        "--threshold", type=float, metavar="T", help="flag scores above this, not the calibrated one"
    )


def _add_tls(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("TLS and keys", "Both are needed beyond this machine.")
    group.add_argument("--insecure", action="store_true", help="start without them all the same")
    group.add_argument("--ca", type=Path, metavar="FILE", help="the certificate that signed the server's")
    return group


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = _adder(parser.add_argument_group("footage"), Reading())
    add("--clip-frames", "cut training videos into clips of this length (default: whole videos)", int)
    add("--snippet-frames", "frames in a snippet, or behind a row of an .npy file", int)
    add("--frame-rate", FRAME_RATE, float)
    add("--network", "timm:NAME, hf:NAME (VideoMAE), a built-in pair or a pair file", str)
    add("--view", "show the network how the frames change, or the frames", VIEWS)


def _add_training(parser: argparse.ArgumentParser, sharing: tuple[str, ...]) -> None:
    add = _adder(parser.add_argument_group("training"), Training())
    add("--sharing", "how a site takes in the global weights", sharing)
    add("--strategy", "the server's rule", STRATEGIES)
    add("--similarity", "average only between sites whose scenes are alike", tuple(MIN_SIMILARITY))
    defaults = ", ".join(f"{least} for {measure}" for measure, least in MIN_SIMILARITY.items())
    add("--min-similarity", f"the least similarity at which sites average (default: {defaults})", float)
    add("--rounds", "rounds of training and sharing", int)
    add("--steps", "least number of Adam steps in a round", int)
    add("--learning-rate", "Adam's learning rate", float)
    add("--eta", "the rate at which FedALA and SSALA learn W", float)
    add("--mu", "the rate at which SSALA learns A", float)
    add("--false-alarm-rate", "the share of normal snippets that the threshold is set to flag", float)
    add("--seed", "the seed of the starting weights and the batches", int)


def _adder(group: Any, defaults: Reading | Training) -> Any:
    def add(flag: str, purpose: str, kind: type | tuple[str, ...]) -> None:
        default = getattr(defaults, flag[2:].replace("-", "_"))
        text = purpose if default is None else f"{purpose} (default: {default})"
        if isinstance(kind, tuple):
            group.add_argument(flag, help=text, choices=kind, type=str.lower)
        else:
            group.add_argument(flag, help=text, type=kind, metavar={int: "N", float: "X", str: "NAME"}[kind])

    return add
