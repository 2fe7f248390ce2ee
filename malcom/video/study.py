"""Every kind of sharing and the rivals on one folder, without the features and weights behind them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from malcom.support.progress import Progress, silent
from malcom.video.evaluation import Judged, evaluate_rivals, evaluate_sharing
from malcom.video.footage import load_footage
from malcom.video.settings import Reading, Training
from malcom.video.similarity import MEASURES, similarity_matrix
from malcom.video.training import project_paths


@dataclass(frozen=True)
class Run:
    """One kind of sharing. Each mapping is by site."""

    judged: dict[str, dict[str, Judged]]
    losses: dict[str, np.ndarray]
    partners: dict[str, tuple[str, ...]]
    path_rounds: dict[str, list[int]]
    path_points: dict[str, np.ndarray]
    path_variance: np.ndarray


@dataclass(frozen=True)
class Study:
    """The results on one folder: a run for each kind of sharing, the rivals, and the scenes' similarity."""

    scored: dict[str, list[Path]]
    """Each site's 2nd, 4th, ... video."""
    runs: dict[str, Run]
    rivals: dict[str, dict[str, Judged]]
    scenes: dict[str, np.ndarray]
    similarities: dict[str, np.ndarray]
    """A matrix for each measure. It and `scenes` are empty for ready-made features."""


def make_study(folder: Path, reading: Reading, training: Training, progress: Progress = silent) -> Study:
    """Read `folder` as `reading` says, and evaluate the rivals and `training` under every kind of sharing."""
    footage = load_footage(folder, reading, progress)
    known, scored = footage.halves()
    runs = {}
    for sharing, evaluation in evaluate_sharing(footage, training, progress).items():
        trained = evaluation.trained
        rounds = {site: list(path) for site, path in trained.paths.items()}
        runs[sharing] = Run(
            evaluation.judged, trained.losses, trained.partners, rounds, *project_paths(trained.paths)
        )
    scenes = {site: known.scene(site) for site in known.sites} if footage.network else {}
    return Study(
        {site: [video.path for video in videos] for site, videos in scored.sites.items()},
        runs,
        evaluate_rivals(footage, training, progress),
        scenes,
        {measure: similarity_matrix(scenes, measure) for measure in MEASURES} if scenes else {},
    )
