"""Confirm on labelled images what a checkpoint does not record, or refuse to guess."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from malcom.features.inputs import SetSource
from malcom.networks.fine_tuned import Guess
from malcom.networks.loaded import LoadedModel
from malcom.pairs.pair import Pair
from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL

SAMPLE_IMAGES = 256
LEAST_IMAGES = 20
BATCH = 16
SAME_LOGITS = 0.02
"""A choice whose logits differ from the guess's by less than this share need not be ruled out."""


def confirm_guesses(pair: Pair, loaded: LoadedModel) -> None:
    """Raise a `MalcomError` unless the training images of `pair` confirm each guess made for `loaded`."""
    for guess in loaded.guesses:
        if cause := _why_unconfirmed(pair, guess):
            assert pair.definition.origin is not None
            assumed, *others = (f"+{choice}" for choice in guess.choices)
            raise MalcomError(
                f"{pair.name}: a checkpoint does not record {guess.what}, and {cause}. Say how it was "
                f'trained: architecture = "{pair.definition.origin.architecture.strip()}{assumed}", or '
                f"{', '.join(others)} in place of {assumed}."
            )


def _why_unconfirmed(pair: Pair, guess: Guess) -> str | None:
    """Why `guess` is not confirmed, or None. Training leaves the true choice with the lowest loss."""
    unlabelled = "there are too few images of the network's classes to find out"
    if pair.headless:
        return unlabelled
    train = pair.roles.normal["train"]
    known = pair.sets.labels_of(train)
    source = SetSource(train, pair.preprocessing).draw(SAMPLE_IMAGES, pair.settings.seed)
    batches, labels = [], []
    for load in source.batches(BATCH):
        inputs = load()
        own = known[inputs.indices]
        if (usable := own != NO_LABEL).any():
            batches.append(guess.logits(inputs.images[torch.from_numpy(usable)]))
            labels += own[usable].tolist()
    if len(labels) < LEAST_IMAGES:
        return unlabelled
    (assumed, *others), truth = torch.cat(batches, 1), torch.tensor(labels)
    beats_chance = (assumed.argmax(1) == truth).sum() > np.bincount(labels).max()

    def is_settled(other: Tensor) -> bool:
        excess = _losses(other, truth) - _losses(assumed, truth)
        is_worse = excess.mean() > excess.std() / len(excess) ** 0.5
        return bool(is_worse or (other - assumed).norm() <= SAME_LOGITS * assumed.norm())

    if beats_chance and all(map(is_settled, others)):
        return None
    return f"{len(labels)} labelled images do not confirm the usual choice"


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Each image's cross-entropy, at the best temperature: larger logits alone must not win."""
    scales = 2 ** torch.linspace(-2, 6, 65) / logits.std(1).mean()
    return min(
        (functional.cross_entropy(scale * logits, labels, reduction="none") for scale in scales), key=sum
    )
