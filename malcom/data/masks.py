"""Masks that mark defects, in whatever colours and format they were saved."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from statistics import median

import numpy as np
from PIL import Image

from malcom.data.images import _opened, _turned, orientation_of
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import EncodedSet, ImageSet
from malcom.support.errors import MalcomError

SAMPLE = 8
FLAT_COLOURS, FLAT_SHARE = 4, 0.6
"""In a mask, unlike a photograph, so few colours cover this share of the pixels."""
MAX_LABELS = 32
NOISE = 16
"""How far JPEG strays from a plain colour, of 255."""
BLACK = (0, 0, 0, 255)
Colour = tuple[float, ...]


class MaskError(MalcomError):
    """An image's mask is missing, unreadable or of another size."""


class MaskFiles:
    """Mask `files`. `places` says which of them belong to an image, by that image's name.

    `external` masks lie outside their images' source. They outline defects, but mark no image as faulty.
    """

    def __init__(self, files: EncodedSet, places: Mapping[str, Sequence[int]], external: bool = False):
        self.files, self.places, self.external = files, places, external

    def marks_anything(self, name: str) -> bool:
        """Whether the image `name` has a mask that is not blank. An unreadable mask is not blank."""
        return any(map(self._is_drawn, self.places.get(name, ())))

    def first_unmatched(self) -> str | None:
        """The name of a mask that is not blank and belongs to no image, if there is one."""
        unmatched = set(range(len(self.files))).difference(*self.places.values())
        return next(map(self.files.name, filter(self._is_drawn, sorted(unmatched))), None)

    def _is_drawn(self, place: int) -> bool:
        try:
            values, lossy = _decoded(self.files, place)
        except MaskError:
            return True
        return bool(np.abs(values - values[0, 0]).max() > (NOISE if lossy else 0))

    def read(self, images: ImageSet, index: int, preprocessing: Preprocessing) -> np.ndarray:
        """Return all masks of image `index` of `images` as one, (H, W) bools, framed by `preprocessing`."""
        if not (places := self.places.get(images.name(index))):
            raise MaskError(f"{images.location(index)} has no mask.")
        outlines, wanted = [], images.size_of(index)
        for place in places:
            values, lossy = _decoded(self.files, place)
            if (size := values.shape[:2]) != (wanted := wanted or size):
                raise MaskError(
                    f"The mask {self.files.location(place)} is {size[1]}×{size[0]} pixels, and its image "
                    f"{wanted[1]}×{wanted[0]}."
                )
            outlines.append(_marked(values, lossy, self._background))
        framed = replace(preprocessing, mean=(0,), std=(1,), interpolation="bilinear")
        return framed.fit_image(np.any(outlines, axis=0).astype(np.uint8) * 255)[..., 0] > 127

    @cached_property
    def _background(self) -> Colour:
        """The usual background colour, judged from several masks: one defect may cover most of a picture."""
        drawn = (values for values in _sample(self.files) if (values != values[0, 0]).any())
        votes = Counter(_border_colours(values).most_common(1)[0][0] for values in drawn)
        # Black is usual, so it wins unless it is rare.
        return BLACK if 3 * votes[BLACK] >= votes.total() else votes.most_common(1)[0][0]


def look_like_masks(files: EncodedSet) -> bool:
    """Whether most of a sample of `files` consist of a few plain colours."""
    shares = []
    for values in _sample(files):
        step = max(1, min(values.shape[:2]) // 64)
        counts = np.unique(_codes(values[::step, ::step]), return_counts=True)[1]
        shares.append(np.sort(counts)[-FLAT_COLOURS:].sum() / counts.sum())
    return bool(shares) and median(shares) >= FLAT_SHARE


def _sample(files: EncodedSet) -> Iterator[np.ndarray]:
    for index in files.spread(SAMPLE).tolist():
        with suppress(MaskError):
            yield _decoded(files, index)[0]


def _decoded(files: EncodedSet, index: int) -> tuple[np.ndarray, bool]:
    """A mask's values, upright and at their own depth, as (H, W, 4) RGBA; and whether its format is lossy."""
    try:
        with files._open(index) as file, _opened(file, files.location(index)) as (opened, _):
            if isinstance(opened, Image.Image):
                image, lossy = _turned(opened, orientation_of(opened)), opened.format in ("JPEG", "MPO")
                deep = image.mode.startswith(("I", "F"))
                values = np.asarray(image if deep else image.convert("RGBA"))
                if image.mode == "P" and (values == values[0, 0]).all():  # numbers, saved with no palette
                    values = np.asarray(image)
            else:
                values, lossy = opened.samples().values, False
    except MalcomError as error:
        raise MaskError(str(error)) from error
    values = np.atleast_3d(values).astype(np.int16 if values.dtype == np.uint8 else np.float32)
    if values.shape[2] < 4:
        colour = values if values.shape[2] == 3 else values[..., :1].repeat(3, axis=2)
        values = np.dstack([colour, np.full(values.shape[:2], 255, values.dtype)])
    values[values[..., 3] == 0] = 0
    return values, lossy


def _codes(values: np.ndarray) -> np.ndarray:
    """A number for each pixel's colour."""
    return values @ 256.0 ** np.arange(4)


def _border_colours(values: np.ndarray) -> Counter[Colour]:
    return Counter(map(tuple, np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).tolist()))


def _marked(values: np.ndarray, lossy: bool, usual: Colour) -> np.ndarray:
    """(H, W) bools: where a mask differs from its background. A soft edge is cut halfway."""
    from scipy import ndimage

    border, plain = _border_colours(values), bool((values == values[0, 0]).all())
    wholly_marked = plain and values[0, 0, 3] > 0 and tuple(values[0, 0]) != BLACK
    background = usual if usual in border or wholly_marked else border.most_common(1)[0][0]
    # On a transparent background, only opacity counts.
    channels = slice(3, 4) if background[3] == 0 else slice(4)
    distance = np.abs(values[..., channels] - np.array(background[channels], np.float32)).max(axis=2)
    levels = np.unique(distance)
    if lossy:  # By the strength nearby, since one region may be dark red and another white.
        nearby = ndimage.maximum_filter(ndimage.uniform_filter(distance, 3), 7)
        return (2 * distance > nearby) & (distance > max(levels[-1] / 4, NOISE))
    if len(levels) <= 2 or (levels[-1] < 128 and (levels == levels.round()).all()):
        return distance > 0
    if len(levels) > MAX_LABELS:
        return 2 * distance > levels[-1]
    # Each colour is a label, but for the shades that occur only along the edge of a stronger one.
    inner = ndimage.minimum_filter(distance, 3) == ndimage.maximum_filter(distance, 3)
    solid = np.isin(distance, np.unique(distance[inner]))
    return (distance > 0) & (solid | (2 * distance > ndimage.maximum_filter(distance, 5)))
