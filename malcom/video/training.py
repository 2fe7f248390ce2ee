"""All the sites and their server in one process."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from malcom.federated.rules import Upload
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.progress import Progress, silent
from malcom.video import join
from malcom.video.clips import Clips, alarm_threshold, snippets_needed
from malcom.video.footage import Footage
from malcom.video.model import SiteModel, below_1
from malcom.video.motion import Motion
from malcom.video.network import each
from malcom.video.passes import Passes
from malcom.video.places import Places
from malcom.video.server import Server
from malcom.video.settings import HEADS, UNTAUGHT, Training
from malcom.video.site import Site
from malcom.video.weights import flatten, initial_weights

MAX_PATH_POINTS = 50
CHECKED_SNIPPETS = 1024
CHECKED_CLIPS, CHECKED_ODD_SNIPPETS = 50, 4096


@dataclass(frozen=True)
class Trained:
    """Each site's model, and the history of its training."""

    models: dict[str, SiteModel]
    partners: dict[str, tuple[str, ...]]
    """The sites that each site averaged with."""
    losses: dict[str, np.ndarray]
    """(rounds,): a site's mean training loss; NaN where it was left out."""
    paths: dict[str, dict[int, np.ndarray]]
    """A site's flattened weights after a round; round 0 is the common start."""


def train(footage: Footage, training: Training, progress: Progress = silent) -> Trained:
    """Train every site on all of its `footage` with the settings `training`, and return the models."""
    sites = {name: Site(name, footage.clips(name), training) for name in footage.sites}
    rows, width = next(iter(sites.values())).centre.shape
    scenes = {name: footage.scene(name) if training.similarity else None for name in sites}
    server = Server(training, initial_weights(rows, width, training.seed), scenes)
    with_anomalies = {name for name, site in sites.items() if len(site.anomalous)}
    cannot_learn = [name for name in sites if with_anomalies.isdisjoint(server.partners[name])]
    if footage.network is None:  # with pictures, patch-knn and motion need no anomaly
        if not with_anomalies:
            raise MalcomError(
                "No training video holds an anomaly, so there is nothing to learn. See anomalies.csv."
            )
        for name in cannot_learn:
            warn(f"The site {name} has no anomalous clip and shares with none that has, so it cannot learn.")

    def train_site(number: int, site: Site) -> Upload:
        return site.train(number, server.shared[site.name])

    losses = {name: np.full(training.rounds, np.nan) for name in sites}
    paths = {name: {0: flatten(server.start)} for name in sites}
    stride = -(-training.rounds // MAX_PATH_POINTS)
    for number in range(1, training.rounds + 1):
        progress("Training rounds", number - 1, training.rounds)
        # The steps are so small that more threads would only fight over the interpreter.
        uploads = each(partial(train_site, number), sites.values(), workers=1)
        for name, upload in server.merge(dict(zip(sites, uploads, strict=True))).items():
            losses[name][number - 1] = upload.loss
            if (training.rounds - number) % stride == 0:
                paths[name][number] = flatten(upload.weights)
    models = each(lambda site: site.finish(server.shared[site.name]), sites.values(), workers=1)
    progress("Training rounds", training.rounds, training.rounds)
    completed = {}
    for model in models:
        if footage.network and model.site in cannot_learn:
            warn(
                f"The site {model.site} has no anomalous clip in its training videos, so it goes without "
                f"{', '.join(HEADS)}."
            )
            model = replace(model, thresholds={})
        completed[model.site] = complete(model, footage, training, progress)
    return Trained(completed, server.partners, losses, paths)


def complete(
    model: SiteModel, footage: Footage, training: Training, progress: Progress = silent
) -> SiteModel:
    """Return `model` with all that its site learns alone, from its `footage` under `training`.

    That is patch-knn's bank, the usual motion, their join and their thresholds. The thresholds come from all
    the normal clips, each scored as if it were new: a few held-out clips show too little of what is normal.
    """
    videos, clips, network = footage.sites[model.site], footage.clips(model.site), footage.network
    rate, length = training.false_alarm_rate, footage.reading.snippet_frames
    if network is None:
        if None in model.thresholds.values():
            warn(
                f"The site {model.site} gets no threshold, as it has too few normal clips to keep any out of "
                f"training. {clips.shortage(rate, length)}"
            )
        return model
    normal = clips.snippets(np.flatnonzero(~clips.anomalous))
    if (lacking := snippets_needed(rate) - len(normal)) > 0:
        warn(
            f"The site {model.site} gets no threshold for {100 * rate:g}% false alarms. It needs at least "
            f"{lacking * length:,} more frames in normal clips, and several times that for a steady one. "
            f"Its footage allows --false-alarm-rate {math.ceil(1000 / (len(normal) + 1)) / 1000:g} or more."
        )
    checked = _checked(clips, normal, rate)
    passes = Passes(videos, network, f"Normal places at {model.site}", progress, cells=True)
    folds, is_odd = passes.folds(normal), ~np.isin(checked, normal)
    places, heat = Places.learn(passes, normal, checked, folds, training.seed)
    passes = replace(passes, title=f"Usual motion at {model.site}")
    motion, speeds = Motion.learn(passes, normal, checked, folds)

    look = model.look(model.unsmoothed(clips.rows[checked], heat))
    owners = np.searchsorted(clips.bounds[:, 1], checked, "right")
    weights = join.learn_weights({"look": look, "motion": speeds}, owners, is_odd)
    model = replace(model, places=places, motion=motion, join=weights, rate=footage.rates[model.site])
    # Unsmoothed: neighbours are so alike that the smoothed scores of a few clips spread too little.
    raw = model.unsmoothed(clips.rows[checked], heat, speeds)
    thresholds = {name: alarm_threshold(below_1(raw[name][~is_odd]), rate) for name in UNTAUGHT}
    return replace(model, thresholds=model.thresholds | thresholds)


def _checked(clips: Clips, normal: np.ndarray, false_alarm_rate: float) -> np.ndarray:
    """The snippets to score as if new: some of the `normal` ones, and anomalous clips for the join."""

    def evenly(items: np.ndarray, most: int) -> np.ndarray:
        return items[np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]

    odd = evenly(np.flatnonzero(clips.anomalous), CHECKED_CLIPS)
    odd = odd[np.cumsum(np.diff(clips.bounds[odd])) <= CHECKED_ODD_SNIPPETS]
    can_compare = min(len(odd), (~clips.anomalous).sum()) >= join.CLIPS_OF_A_KIND
    drawn = evenly(normal, max(CHECKED_SNIPPETS, snippets_needed(false_alarm_rate)))
    return np.union1d(drawn, clips.snippets(odd)) if can_compare else drawn


def project_paths(paths: Mapping[str, Mapping[int, np.ndarray]]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Project the sites' weight `paths` on their two principal axes, with the start at the origin.

    Returns each site's (points, 2), and the axes' shares of the variance (2,).
    """
    from sklearn.decomposition import PCA

    pca = PCA(2, svd_solver="randomized", random_state=0)
    points = pca.fit_transform(np.stack([weights for path in paths.values() for weights in path.values()]))
    ends = np.cumsum([len(path) for path in paths.values()])[:-1]
    return dict(zip(paths, np.split(points - points[0], ends), strict=True)), pca.explained_variance_ratio_
