"""The server's side of the training. Flower's strategies merge the weights; the caller sends the messages."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from malcom.federated.rules import Rule, Upload, Weights, fault
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.video.settings import MIN_SIMILARITY, Training
from malcom.video.similarity import similarity_matrix


class Server:
    """`scenes` names the sites, and holds their median frames if `training` uses scene similarity."""

    def __init__(self, training: Training, start: Weights, scenes: Mapping[str, np.ndarray | None]) -> None:
        self.start = start
        self.rounds_done = 0
        self.partners = _partners(training, dict(sorted(scenes.items())))
        self._rules = {group: Rule(training.strategy, start) for group in set(self.partners.values())}

    @property
    def shared(self) -> dict[str, Weights]:
        """Each site's global weights."""
        return {site: self._rules[group].weights for site, group in self.partners.items()}

    def merge(self, replies: Mapping[str, Upload | str]) -> dict[str, Upload]:
        """Merge the usable uploads among one round's `replies`, and return them by site.

        A site that failed replies with the reason, and is left out with a warning. At least one must succeed.
        """
        self.rounds_done += 1
        uploads, left_out = {}, {}
        for site in self.partners:
            reply = replies.get(site, "it did not answer")
            if isinstance(reply, str):
                left_out[site] = reply
            elif problem := fault(reply.weights, self.start):
                left_out[site] = f"in its upload, {problem}"
            elif not 0 < reply.examples < 2**31:
                left_out[site] = f"in its upload, the number of clips is {reply.examples}"
            else:
                uploads[site] = reply
        if not uploads:
            reasons = "; ".join(f"{site}: {reason}" for site, reason in left_out.items())
            raise MalcomError(f"No site gave usable weights in round {self.rounds_done} ({reasons}).")
        for site, reason in left_out.items():
            warn(f"Round {self.rounds_done} went on without the site {site}: {reason}.")
        for group, rule in self._rules.items():
            rule.merge([uploads[site] for site in group if site in uploads])
        return uploads


def _partners(training: Training, scenes: dict[str, np.ndarray | None]) -> dict[str, tuple[str, ...]]:
    """The sites that each site averages with, itself included."""
    if training.sharing == "local":
        return {site: (site,) for site in scenes}
    if training.similarity is None:
        return dict.fromkeys(scenes, tuple(scenes))
    pictures = {site: scene for site, scene in scenes.items() if scene is not None}
    if missing := [site for site in scenes if site not in pictures]:
        raise MalcomError(f"Scene similarity needs a picture from {', '.join(missing)}: see --share-scene.")
    measure, least = training.similarity, training.min_similarity
    is_alike = similarity_matrix(pictures, measure) >= (MIN_SIMILARITY[measure] if least is None else least)
    return {site: tuple(compress(scenes, row)) for site, row in zip(scenes, is_alike, strict=True)}
