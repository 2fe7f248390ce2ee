"""The Video page's training runs. Each imports torch when it starts, so that the page opens without it."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from malcom.federated.settings import SHARING, Experiment
from malcom.support.errors import MalcomError
from malcom.support.notes import collecting, warn
from malcom.support.paths import assets_folder
from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom.video import demo
from malcom.video.files import visible
from malcom.video.folder import TABLE, read_folder
from malcom.video.frames import read_frames
from malcom_dashboard.pages.video import saved

if TYPE_CHECKING:
    from malcom.federated.classification import Outcome
    from malcom.video.evaluation import Judged
    from malcom.video.study import Study

CLASSIFIED_IMAGES = 960


def typed_folder(text: str) -> Path | None:
    """Return the folder that `text` names, which may be quoted; None if `text` is empty."""
    text = text.strip().strip("\"'")
    try:
        return Path(text).expanduser().resolve() if text else None
    except (OSError, RuntimeError, ValueError) as error:
        raise MalcomError(f"{text} is not a path: {error}.") from error


def fingerprint(folder: Path | None) -> str:
    """Return a hash that changes with any video or label in `folder`, or for None with the demo."""
    if folder is None:
        return digest(demo.VERSION)
    try:
        tops = visible(folder) if any(folder.glob("[Aa][Nn][Oo][Mm][Aa][Ll][Ii][Ee][Ss].*")) else []
        inner = [path for top in tops if top.is_dir() for path in visible(top)]
        paths = [*(top for top in tops if top.name.casefold() == TABLE), *inner]
        return digest([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths])
    except (OSError, MalcomError):  # training will say what is wrong
        return ""


def demo_stills(progress: Progress) -> dict[str, np.ndarray]:
    """Return, for each site of the demo, the middle frame of its first anomaly."""
    stills = {}
    for site, (video, *_) in read_folder(demo.demo_folder(progress)).items():
        middle = sum(video.marks[0].frames or ()) // 2
        stills[site] = next(islice(read_frames(video.path), middle, None))
    return stills


def train_sites(request: saved.Request, link: dict[str, object], progress: Progress) -> "Study":
    """Train and judge the sites of `request` under every kind of sharing, and save that with its `link`."""
    progress("Starting PyTorch", 0, 0)
    from malcom.video.study import make_study

    folder, warnings = request.folder or demo.demo_folder(progress), list[str]()
    try:
        with collecting(warnings.append):
            study = make_study(folder, request.reading, request.training, progress)
    finally:
        warn(*warnings)
    saved.save(request, study, warnings, link)
    return study


def judge_rivals(request: saved.Request, progress: Progress) -> dict[str, dict[str, "Judged"]]:
    """Return the image detectors' results for `request`, by rival and site. One view alone waits for them."""
    from malcom.video.evaluation import evaluate_rivals
    from malcom.video.footage import load_footage

    footage = load_footage(request.folder or demo.demo_folder(progress), request.reading, progress)
    return evaluate_rivals(footage, request.training, progress)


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
