"""OOD sets that need no data: noise, and corrupted copies of in-distribution images."""

from typing import Any

import numpy as np

from malcom.data.corruptions import CORRUPTIONS, as_pixels, blur, shuffle_tiles
from malcom.data.defects import DEFECTS, add_defect
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, ImageSet
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom.support.storage import digest

PREFIX = "generated:"
GENERATED = ("upside-down", "shuffled-tiles", "blur", "uniform-noise", "gaussian-noise", *DEFECTS)
ATTACK_STEPS = {"fgsm": 1, "pgd": 10}
SEVERITIES = (1, 2, 3, 4, 5)
GRADED = {f"{kind}:{severity}": (kind, severity) for kind in CORRUPTIONS for severity in SEVERITIES}
NOISES = ("uniform-noise", "gaussian-noise")
BLUR_PERCENT = 100 / 28  # one pixel in 28
TILES_PER_SIDE = 4
# Raise it when a kind's pixels change, so that cached features are computed again.
RECIPE = 1


def checked_kind(source: str) -> str:
    """Return what follows `PREFIX` in `source`. Refuse it unless it names a generated set."""
    kind = source.removeprefix(PREFIX)
    if kind not in (*GENERATED, *ATTACK_STEPS, *GRADED):
        raise MalcomError(
            f"There is no generated set {source!r}. Choose from {', '.join([*GENERATED, *ATTACK_STEPS])}, or "
            f"KIND:SEVERITY, with a severity from 1 to 5 and one of {', '.join(CORRUPTIONS)}."
        )
    return kind


def generate(kind: str, base: ImageSet, seed: int = 0) -> ImageSet:
    """Return a set of `kind`, one of `GENERATED` or `GRADED`, with one image for each of `base`.

    The images are made from `seed` when they are read, at the network's size.
    """
    if (kind := checked_kind(kind)) in ATTACK_STEPS:
        raise MalcomError(f"{PREFIX}{kind} attacks a network, so only a pair can make it.")
    return _GeneratedSet(kind, base, int(seed))


def altered_set(images: ImageSet) -> ImageSet | None:
    """Return the set whose pictures `images` alters one by one; None if it is noise, or not generated."""
    return images._base if isinstance(images, AlteredSet) and images._kind not in NOISES else None


class _DrawnMasks:
    def read(self, images: Any, index: int, preprocessing: Preprocessing) -> np.ndarray:
        # A defect's shape depends on nothing but its seed and the size.
        return add_defect(np.zeros((*preprocessing.size, 1)), images._kind, images._rng(index))[1]


class AlteredSet(ImageSet):
    """A generated set of `kind`, with one image for each of `base`."""

    def __init__(self, kind: str, base: ImageSet) -> None:
        super().__init__(PREFIX + kind, len(base))
        self._kind, self._base = kind, base

    def make(self, progress: Progress) -> None:
        """Make the images now, with `progress`, if that is too slow to be left until they are read."""

    def name(self, index: int) -> str:
        return f"{self._kind}[{index}]" if self._kind in NOISES else f"{self._base.name(index)}, {self._kind}"

    def warnings(self, preprocessing: Preprocessing) -> list[str]:
        return []  # They belong to the set that this one is made from.

    def size_of(self, index: int) -> None:
        return None  # It is made at whatever size it is read.

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        return [] if self._kind in NOISES else self._base._sizes(indices)


class _GeneratedSet(AlteredSet):
    def __init__(self, kind: str, base: ImageSet, seed: int) -> None:
        super().__init__(kind, base)
        self._seed = seed
        self.masks = _DrawnMasks() if kind in DEFECTS else None

    def _rng(self, index: int) -> np.random.Generator:
        """A generator for each image, so that the image is the same in any batch. Severities share it."""
        stream = len(GENERATED) if self._kind in GRADED else GENERATED.index(self._kind)
        return np.random.default_rng([self._seed % 2**64, stream, index])

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        if self._kind in NOISES:
            pixels = np.empty((len(indices), *preprocessing.size, preprocessing.channels), np.uint8)
            for image, index in zip(pixels, indices.tolist(), strict=True):
                image[:] = self._noise(self._rng(index), image.shape)
            return Batch(pixels, indices, [])
        batch = self._base.read(indices, preprocessing)
        if self._kind == "upside-down":
            pixels = batch.pixels[:, ::-1]
        elif self._kind == "blur":
            pixels = blur(batch.pixels, BLUR_PERCENT)
        else:
            pixels = batch.pixels.copy()
            for image, index in zip(pixels, batch.indices.tolist(), strict=True):
                if self._kind in DEFECTS:
                    image[:] = add_defect(image, self._kind, self._rng(index))[0]
                elif self._kind in GRADED:
                    corrupted = CORRUPTIONS[GRADED[self._kind][0]].apply(
                        image, self._strength, self._rng(index)
                    )
                    image[:] = as_pixels(corrupted, image.dtype)
                else:
                    image[:] = shuffle_tiles(image, TILES_PER_SIDE, self._rng(index))
        return batch._replace(pixels=as_pixels(pixels, batch.pixels.dtype))

    @property
    def _strength(self) -> float:
        kind, severity = GRADED[self._kind]
        return CORRUPTIONS[kind].severities[severity - 1]

    def _noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if self._kind == "uniform-noise":
            return rng.integers(0, 256, shape, np.uint8)
        # Mean 0.5 and deviation 1, clipped to 0..1, as in ODIN (Liang et al. 2018).
        return as_pixels((0.5 + rng.standard_normal(shape, np.float32)) * 255, np.uint8)

    def _hash_images(self) -> str:
        made_from = len(self) if self._kind in NOISES else self._base.fingerprint()
        recipe = (RECIPE, self._strength) if self._kind in GRADED else RECIPE
        return digest(recipe, self._kind, self._seed, made_from)
