"""Test images after an attack on the pair's own network. They are made a few at a time, and kept on disk."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from malcom import adversarial
from malcom.data.corruptions import as_pixels
from malcom.data.generated import ATTACK_STEPS, AlteredSet
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, ImageSet
from malcom.networks.capture import as_logits
from malcom.networks.copies import release
from malcom.networks.placement import exclusive
from malcom.pairs.cached_pass import KeyedNetwork
from malcom.support import cache
from malcom.support.memo import Memo
from malcom.support.progress import Progress
from malcom.support.storage import digest

RADIUS = 8
"""How far a pixel may move, of 255."""
PIECE_PIXELS, PIECE_IMAGES = 1 << 18, 64
RECIPE = 1
"""Raise it when an attack's pixels change."""


class AttackedSet(AlteredSet):
    """The images of `base` after the attack `kind`, at the size that `preprocessing` gives.

    An image is always attacked beside the same others, because a batch's float noise can flip a sign.
    """

    def __init__(self, kind: str, base: ImageSet, keyed: KeyedNetwork, preprocessing: Preprocessing) -> None:
        super().__init__(kind, base)
        self._keyed, self._preprocessing = keyed, preprocessing
        self._key = digest("attack", RECIPE, kind, keyed.key, preprocessing.to_dict())
        self._piece_size = int(np.clip(PIECE_PIXELS // np.prod(preprocessing.size), 1, PIECE_IMAGES))
        self._recent = Memo(64)

    def make(self, progress: Progress) -> None:
        what = f"Attacking the network with {self._kind.upper()}"
        for start in range(0, len(self), self._piece_size):
            self._piece(start, partial(progress, what, start, len(self)))
        progress(what, len(self), len(self))

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        pieces = [self._piece(start) for start in np.unique(indices - indices % self._piece_size).tolist()]
        made = {i: image for each in pieces for i, image in zip(each.indices, each.pixels, strict=True)}
        kept, own = indices[np.isin(indices, list(made))], self._preprocessing
        pixels = np.array([made[index] for index in kept], np.uint8).reshape(-1, *own.size, own.channels)
        if (preprocessing.size, preprocessing.channels) != (own.size, own.channels):
            pixels = preprocessing.fit_batch(pixels)
        return Batch(pixels, kept, [lost for each in pieces for lost in each.skipped if lost[0] in indices])

    def _hash_images(self) -> str:
        return digest(self._key, self._base.fingerprint())

    def _piece(self, start: int, tick: Callable[[], None] = lambda: None) -> Batch:
        def load() -> Batch:
            indices = np.arange(start, min(start + self._piece_size, len(self)))
            batch = self._base.read(indices, self._preprocessing)
            if not len(clean := as_pixels(batch.pixels, np.uint8)):
                return batch
            arrays = cache.arrays(digest(self._key, clean), lambda: {"pixels": self._attack(clean, tick)})
            return batch._replace(pixels=arrays["pixels"])

        with exclusive(self._keyed.network.device):  # before the other locks, as in a pass
            return self._recent.get(start, load)

    def _attack(self, pixels: np.ndarray, tick: Callable[[], None]) -> np.ndarray:
        """`pixels` (n, H, W, C) after the attack. `tick` is called at each step, and may stop the work."""
        self._keyed.check_weights()
        network, normalize = self._keyed.network, self._preprocessing.normalize
        move = network.placement.move

        def answer(images: Tensor) -> Tensor:
            tick()
            return network.answer(model, images.to(network.placement.dtype))

        with torch.inference_mode(False), network.placement.running():
            model = network.placement.copy(network.model, detach=True)
            images = move(normalize(pixels)).float().contiguous(memory_format=network.layout)
            ends = (np.full((1, 1, 1, pixels.shape[3]), end) for end in (0, 255))
            black, white = (normalize(end).to(images) for end in ends)
            level = (white - black) / 255
            try:
                loss = _drift(answer, images, level) if network.headless else _wrong_class(answer, images)
                attacked = adversarial.attack(
                    loss, images, RADIUS * level, ATTACK_STEPS[self._kind], (black, white)
                )
            finally:
                release(model)
            values = ((attacked - black) / level).permute(0, 2, 3, 1).cpu().numpy()
        return as_pixels(values[..., ::-1] if self._preprocessing.bgr else values, np.uint8)


def _wrong_class(answer: Callable[[Tensor], Tensor], images: Tensor) -> adversarial.Loss:
    predicted = as_logits(answer(images.clone())).argmax(1)
    return lambda moved: adversarial.against(as_logits(answer(moved)), predicted)


def _drift(answer: Callable[[Tensor], Tensor], images: Tensor, level: Tensor) -> adversarial.Loss:
    """Without a head, the attack turns the embedding away from that of the image under faint noise.

    The noise gives the first step a direction: at the image's own embedding the gradient is zero.
    """
    noise = torch.randn(images.shape[1:], generator=torch.Generator().manual_seed(0)).to(images)
    start = answer(images + 2 * level * noise)
    return lambda moved: -functional.cosine_similarity(answer(moved), start)
