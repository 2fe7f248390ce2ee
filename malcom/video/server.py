"""The server's side of the training. Flower's strategies merge the weights; the caller sends the messages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from malcom.federated.rules import Rule, Upload, Weights, fault
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.video.settings import MIN_SIMILARITY, Training
from malcom.video.similarity import alike_sites

Exchange = Callable[[int, Mapping[str, Weights]], Mapping[str, Upload | str]]
"""Has the sites train a round, each from its global weights. A site that fails gives the reason."""


@dataclass(frozen=True)
class Round:
    """The usable uploads of one round, by site."""

    uploads: dict[str, Upload]
    left_out: dict[str, str]
    """Why a site had no part in this round."""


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

    def run_round(self, exchange: Exchange) -> Round:
        """Have the sites train through `exchange`, merge their usable uploads, and return the round.

        A site that fails is left out with a warning. If all fail, it raises `MalcomError`.
        """
        self.rounds_done += 1
        replies = exchange(self.rounds_done, self.shared)
        uploads, left_out = {}, {}
        for site in self.partners:
            reply = replies.get(site, "it did not answer")
            if isinstance(reply, str):
                left_out[site] = reply
            elif problem := fault(reply.weights, self.start) or _odd_count(reply.examples):
                left_out[site] = f"in its upload, {problem}"
            else:
                uploads[site] = reply
        if not uploads:
            reasons = "; ".join(f"{site}: {reason}" for site, reason in left_out.items())
            raise MalcomError(f"No site gave usable weights in round {self.rounds_done} ({reasons}).")
        for site, reason in left_out.items():
            warn(f"Round {self.rounds_done} went on without the site {site}: {reason}.")
        for group, rule in self._rules.items():
            rule.merge([uploads[site] for site in group if site in uploads])
        return Round(uploads, left_out)


def _odd_count(clips: int) -> str | None:
    return None if 0 < clips < 2**31 else f"the number of clips is {clips}"


def _partners(training: Training, scenes: dict[str, np.ndarray | None]) -> dict[str, tuple[str, ...]]:
    if training.sharing == "local":
        return {site: (site,) for site in scenes}
    if training.similarity is None:
        return dict.fromkeys(scenes, tuple(scenes))
    pictures = {site: scene for site, scene in scenes.items() if scene is not None}
    if missing := [site for site in scenes if site not in pictures]:
        raise MalcomError(f"Scene similarity needs a picture from {', '.join(missing)}: see --share-scene.")
    least = (
        MIN_SIMILARITY[training.similarity] if training.min_similarity is None else training.min_similarity
    )
    return alike_sites(pictures, training.similarity, least)
