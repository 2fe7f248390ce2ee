"""The Video page's training runs. Each imports torch when it starts, so that the page opens without it."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from malcom.federated.settings import SHARING, Experiment
from malcom.support.errors import MalcomError
from malcom.support.paths import assets_folder
from malcom.support.progress import Progress
from malcom.video import demo
from malcom.video.files import visible
from malcom.video.folder import read_folder
from malcom.video.frames import read_frames
from malcom.video.settings import Reading, Training

if TYPE_CHECKING:
    from malcom.federated.classification import Outcome
    from malcom.video.study import Study

CLASSIFIED_IMAGES = 960


def typed_folder(text: str) -> Path | None:
    """Return the folder that `text` names, which may be quoted; None if `text` is empty."""
    text = text.strip().strip("\"'")
    try:
        return Path(text).expanduser().resolve() if text else None
    except (OSError, RuntimeError, ValueError) as error:
        raise MalcomError(f"{text} is not a path: {error}.") from error


def fingerprint(folder: Path) -> Hashable:
    """Return a value that changes with any video or label in `folder`."""
    try:
        tops = visible(folder) if any(folder.glob("[Aa][Nn][Oo][Mm][Aa][Ll][Ii][Ee][Ss].*")) else []
        paths = [*tops, *(path for top in tops if top.is_dir() for path in visible(top))]
        return folder, hash(tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths))
    except (OSError, MalcomError):  # training will say what is wrong
        return folder


def demo_stills(progress: Progress) -> dict[str, np.ndarray]:
    """Return, for each site of the demo, the middle frame of its first anomaly."""
    stills = {}
    for site, (video, *_) in read_folder(demo.demo_folder(progress)).items():
        middle = sum(video.marks[0].frames or ()) // 2
        stills[site] = next(islice(read_frames(video.path), middle, None))
    return stills


def train_sites(folder: Path | None, reading: Reading, training: Training, progress: Progress) -> "Study":
    """Train and judge the sites in `folder`, or with None those of the demo, under every kind of sharing."""
    progress("Starting PyTorch", 0, 0)
    from malcom.video.study import make_study

    return make_study(folder or demo.demo_folder(progress), reading, training, progress)


def train_classifiers(experiment: Experiment, progress: Progress) -> tuple[list[str], dict[str, "Outcome"]]:
    """Run `experiment` on built-in images. Return the classes, and the outcome of each kind of sharing."""
    progress("Starting PyTorch", 0, 0)
    from malcom.federated.classification import Labelled, evaluate

    data = Labelled.read(assets_folder() / "images" / "fashion-train.npz", CLASSIFIED_IMAGES)
    outcomes: dict[str, Outcome] = {}

    def report(what: str, done: int, total: int) -> None:
        progress(what, len(outcomes) * total + done, len(SHARING) * total)

    for sharing in SHARING:
        outcomes[sharing] = evaluate(data, replace(experiment, sharing=sharing), report)
    return list(data.classes), outcomes
