"""Every kind of sharing on one folder, without the features and uploads behind them."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.support.tables import as_csv
from malcom.video.evaluation import Judged, Maps, evaluate_sharing, pick
from malcom.video.footage import load_footage
from malcom.video.model import SavedSite, migrate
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
    saved: dict[str, SavedSite]

    def zipped(self) -> bytes:
        """Return a zip archive of the sites' files, as `malcom video score` reads them."""
        with tempfile.TemporaryDirectory() as folder:
            for site in self.saved.values():
                site.save(Path(folder, "sites"))
            return Path(shutil.make_archive(f"{folder}/all", "zip", Path(folder, "sites"))).read_bytes()


@dataclass(frozen=True)
class Study:
    """The results on one folder: a run for each kind of sharing, and the scenes' similarity."""

    scored: dict[str, list[Path]]
    """Each site's 2nd, 4th, ... video."""
    runs: dict[str, Run]
    scenes: dict[str, np.ndarray]
    similarities: dict[str, np.ndarray]
    """A matrix for each measure. It and `scenes` are empty for ready-made features."""
    maps: dict[str, list[Maps]]
    """For each scored video. Empty for ready-made features."""
    times: dict[str, list[np.ndarray | None]]
    """(frames,) for each scored video that has a clock."""

    def methods(self, detector: str) -> dict[str, dict[str, Judged]]:
        """Return the results by kind of sharing, then by site, for `detector`."""
        return {kind: pick(run.judged, detector) for kind, run in self.runs.items()}


def results_csv(methods: Mapping[str, Mapping[str, Judged]]) -> str:
    """Return a row for each site and each of the `methods`, whose results are by site."""
    rows = [
        {"site": site, "method": name, **judged.to_dict()}
        for name, sites in methods.items()
        for site, judged in sites.items()
    ]
    return as_csv(pd.DataFrame(rows))


def make_study(folder: Path, reading: Reading, training: Training, progress: Progress = silent) -> Study:
    """Read `folder` as `reading` says, and evaluate `training` under every kind of sharing."""
    footage = load_footage(folder, reading, progress)
    known, scored = footage.halves()
    runs = {}
    for sharing, evaluation in evaluate_sharing(footage, training, progress).items():
        trained = evaluation.trained
        rounds = {site: list(path) for site, path in trained.paths.items()}
        saved = {site: SavedSite(it, reading, footage.network_key) for site, it in trained.models.items()}
        runs[sharing] = Run(
            evaluation.judged, trained.losses, trained.partners, rounds, *project_paths(trained.paths), saved
        )
    scenes = {site: known.scene(site) for site in known.sites} if footage.network else {}
    return Study(
        {site: [video.path for video in videos] for site, videos in scored.sites.items()},
        runs,
        scenes,
        {measure: similarity_matrix(scenes, measure) for measure in MEASURES} if scenes else {},
        evaluation.maps,
        {site: [video.features.times for video in videos] for site, videos in scored.sites.items()},
    )


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return a study, or the part `value` of one, as JSON. Its arrays go into `arrays`, each one once."""
    if isinstance(value, np.ndarray):
        arrays[name := digest(value)] = value
        return ["array", name]
    if isinstance(value, SavedSite):
        own, header = value.stored()
        return ["site", [value.model.site, pack(own, arrays), header]]
    if isinstance(value, Study | Run | Judged | Maps):
        return [
            type(value).__name__,
            {it.name: pack(getattr(value, it.name), arrays) for it in fields(value)},
        ]
    if isinstance(value, dict):  # as pairs, which keep their order
        return ["dict", [[key, pack(each, arrays)] for key, each in value.items()]]
    if isinstance(value, list | tuple):
        return [type(value).__name__, [pack(each, arrays) for each in value]]
    return ["path", str(value)] if isinstance(value, Path) else ["plain", value]


def unpack(packed: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return what `pack` turned into `packed` and `arrays`."""
    match packed:
        case ["array", name]:
            return arrays[name]
        case ["site", [site, own, header]]:
            return SavedSite.of(site, own := unpack(own, arrays), migrate(own, header))
        case ["dict", pairs]:
            return {key: unpack(each, arrays) for key, each in pairs}
        case ["list" | "tuple" as kind, items]:
            return (list if kind == "list" else tuple)(unpack(each, arrays) for each in items)
        case ["path" | "plain" as kind, value]:
            return Path(value) if kind == "path" else value
    kinds = {kind.__name__: kind for kind in (Study, Run, Judged, Maps)}
    return kinds[packed[0]](**{name: unpack(each, arrays) for name, each in packed[1].items()})
