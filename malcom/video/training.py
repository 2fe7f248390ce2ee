"""All the sites and their server in one process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from malcom.federated.rules import Upload
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.progress import Progress, silent
from malcom.video.footage import Footage
from malcom.video.model import SiteModel
from malcom.video.network import each
from malcom.video.passes import Passes
from malcom.video.places import Places, heat_as_if_new
from malcom.video.server import Server
from malcom.video.settings import Training
from malcom.video.site import Site
from malcom.video.weights import flatten, initial_weights

MAX_PATH_POINTS = 50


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
    if footage.network is None:  # with pictures, patch-knn needs no anomaly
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
        completed[model.site] = model = complete(model, footage, training, progress)
        if model.places and model.site in cannot_learn:
            warn(f"The site {model.site} has no anomalous clip to learn from, so only patch-knn runs there.")
            completed[model.site] = replace(model, thresholds={"patch-knn": model.thresholds["patch-knn"]})
    return Trained(completed, server.partners, losses, paths)


def complete(
    model: SiteModel, footage: Footage, training: Training, progress: Progress = silent
) -> SiteModel:
    """Return `model` with its site's own patch-knn bank, fitted on `footage` under `training`."""
    videos, clips, network = footage.sites[model.site], footage.clips(model.site), footage.network
    fitted, held_out = map(clips.snippets, clips.split_normal(training.false_alarm_rate, training.seed))
    if not len(held_out):
        warn(
            f"The site {model.site} gets no threshold, as it has too few normal clips to keep any out of "
            f"training. {clips.shortage(training.false_alarm_rate, footage.reading.snippet_frames)}"
        )
    if network is None:
        return model
    passes = Passes(videos, network, f"Normal places at {model.site}", progress, cells=True)
    places = Places.learn(passes, clips.rows, fitted, held_out, training.seed)
    heat = heat_as_if_new(places.bank, passes, held_out)
    return replace(model, places=places).calibrated(clips, training, heat)


def project_paths(paths: Mapping[str, Mapping[int, np.ndarray]]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Project the sites' weight `paths` on their two principal axes, with the start at the origin.

    Returns each site's (points, 2), and the axes' shares of the variance (2,).
    """
    from sklearn.decomposition import PCA

    pca = PCA(2, svd_solver="randomized", random_state=0)
    points = pca.fit_transform(np.stack([weights for path in paths.values() for weights in path.values()]))
    ends = np.cumsum([len(path) for path in paths.values()])[:-1]
    return dict(zip(paths, np.split(points - points[0], ends), strict=True)), pca.explained_variance_ratio_
