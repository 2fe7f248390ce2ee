"""A detector's heat map, laid over the original picture."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import scipy  # its parts are imported on first use
from PIL import Image

from malcom.analysis.thumbnails import as_bytes, is_photograph
from malcom.data.masks import MaskError
from malcom.data.originals import Original
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.detectors import Detector, regions
from malcom.detectors.heat import HeatScale
from malcom.features.bank import Bank
from malcom.features.pyramid import Places
from malcom.support.errors import CannotLocateError, MalcomError

MAX_SIDE = 1024
MIN_SIDE = 224
"""Smaller pictures are enlarged by a whole factor, so that an outline is thinner than their pixels."""
RAMP = {0.8: (255, 235, 90, 0), 1.1: (255, 210, 40, 95), 1.8: (250, 100, 20, 125), 3.0: (215, 0, 60, 135)}
"""The overlay's red, green, blue and opacity at each warmth. Normal images seldom pass 1."""
OUTLINE = (0, 230, 255)
FOUND, FOUND_EDGE = (255, 255, 255), (0, 0, 0)
"""A region's outline is white with a black edge, which shows on any picture and any heat."""
HATCH_PIXELS = 6
CLOSE_UP = 2.5
"""A close-up is this many times as wide as the box that it shows."""

Box = tuple[float, float, float, float]
"""(top, left, bottom, right), with a picture from 0 to 1 on both axes."""


@dataclass(frozen=True)
class Picture:
    """An image as the user sees it, and as the network does."""

    original: np.ndarray
    """(h, w, 3) uint8: upright, whole, and at most `MAX_SIDE` on a side."""
    pixels: np.ndarray
    """(H, W, C): the network's input."""
    frame: Box
    """Where `pixels` lies on `original`. Padding reaches beyond 0 and 1."""
    mask: np.ndarray | None = None
    """(h, w) bools: the true defect."""
    full: Original | None = None
    """Reads it at its own size, for a detector that judges whole pictures. None stands for `pixels`."""

    @classmethod
    def read(
        cls,
        images: ImageSet,
        index: int,
        preprocessing: Preprocessing,
        side: int = MAX_SIDE,
        is_judged_whole: bool = False,
    ) -> "Picture":
        """Return image `index` of `images`, at most `side` long, for a network with this `preprocessing`.

        A generated image is made at the network's size, unless it `is_judged_whole`.
        """
        pixels, full = _read(images, index, preprocessing), Original.of(images, index, preprocessing)
        owner, own_index = images.owner(index)
        if (size := full.size if is_judged_whole else owner.size_of(own_index)) is None:
            return replace(cls.of_pixels(pixels, images.mask(index, preprocessing)), full=full)
        whole = replace(as_whole(preprocessing, size, side), mean=(0, 0, 0), std=(1,))
        mask = None
        with suppress(MaskError):  # A normal image has none, and a pair names the faulty ones.
            mask = images.mask(index, whole)
        plain = cls.of_pixels(_read(images, index, whole), mask)
        return replace(plain, pixels=pixels, frame=preprocessing.frame(*size), full=full)

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, mask: np.ndarray | None = None) -> "Picture":
        """Return the picture that is nothing but the network's `pixels` (H, W, C), with its `mask` (H, W)."""
        factor = -(-MIN_SIDE // max(pixels.shape[:2]))
        colour = np.broadcast_to(np.rint(pixels).astype(np.uint8), (*pixels.shape[:2], 3))
        mask = None if mask is None else mask.repeat(factor, 0).repeat(factor, 1)
        return cls(colour.repeat(factor, 0).repeat(factor, 1), pixels, (0, 0, 1, 1), mask)

    def with_pixels(self, pixels: np.ndarray) -> "Picture":
        """Return the picture whose input is `pixels` (H, W, C). They cover the part that the crop keeps."""
        order = int(is_photograph(pixels))
        laid = np.stack([self.lay(plane, order) for plane in np.moveaxis(pixels.astype(np.float32), 2, 0)], 2)
        original = as_bytes(np.where(np.isnan(laid), self.original, laid))
        return replace(self, original=original, pixels=pixels, full=None)

    def close_up(self, box: Box) -> tuple[np.ndarray, Box]:
        """Return a square of `original` around a `box` on it, and where the box lies in that square."""
        size = np.array(self.original.shape[:2])
        low, high = np.reshape(box, (2, 2)) * size
        side = int(np.clip(CLOSE_UP * max(high - low), 1, min(size)))
        top, left = corner = np.clip(np.rint((low + high - side) / 2), 0, size - side).astype(int)
        y0, x0, y1, x1 = np.clip((np.array([low, high]) - corner) / side, 0, 1).ravel().tolist()
        return self.original[top : top + side, left : left + side], (y0, x0, y1, x1)

    def lay(self, values: np.ndarray, order: int = 1) -> np.ndarray:
        """Return `values` (H, W) over the input as (h, w) over `original`, with NaN where that is cut off.

        They are interpolated linearly or, at `order` 0, not at all.
        """
        height, width = self.original.shape[:2]
        down, across = self.to_input((np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width)
        places = np.meshgrid(down * values.shape[0] - 0.5, across * values.shape[1] - 0.5, indexing="ij")
        laid = scipy.ndimage.map_coordinates(values, places, np.float32, order=order, mode="nearest")
        laid[(down < 0) | (down > 1)] = laid[:, (across < 0) | (across > 1)] = np.nan
        return laid

    def to_input(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where a place on `original` lies on the network's input, both from 0 to 1."""
        top, left, bottom, right = self.frame
        return (y - top) / (bottom - top), (x - left) / (right - left)

    def box_of(self, row: int, column: int, grid: tuple[int, int], reach: int = 0) -> Box:
        """Return where a cell of the input's `grid`, with `reach` cells around it, lies on `original`."""
        top, left, bottom, right = self.frame
        ys = top + np.clip([row - reach, row + reach + 1], 0, grid[0]) / grid[0] * (bottom - top)
        xs = left + np.clip([column - reach, column + reach + 1], 0, grid[1]) / grid[1] * (right - left)
        y0, y1, x0, x1 = np.clip([*ys, *xs], 0, 1).tolist()
        return y0, x0, y1, x1


@dataclass(frozen=True)
class HeatMap:
    """Where a detector finds a picture unusual."""

    picture: Picture
    warmth: np.ndarray
    """(h, w) over `picture.original`: 0 is usual, and normal images seldom pass 1. NaN is unjudged."""
    judges_places: bool = False
    """Whether the detector scores each place. If not, the heat only spreads the whole image's score."""
    finding: regions.Finding | None = None
    """For a detector that outlines defects."""

    @classmethod
    def blank(cls, picture: Picture) -> "HeatMap":
        """Return a map of `picture` with no heat, which still shows its crop and its outline."""
        return cls(picture, picture.lay(np.zeros((1, 1))))

    @property
    def hot_share(self) -> float:
        """How much of the judged part is hotter than normal images usually get, from 0 to 1."""
        return float(np.mean(self.warmth[~np.isnan(self.warmth)] > 1))

    @property
    def hottest(self) -> tuple[float, float]:
        """The (y, x) of the hottest place, from 0 to 1."""
        row, column = np.unravel_index(np.nanargmax(self.warmth), self.warmth.shape)
        return float((row + 0.5) / self.warmth.shape[0]), float((column + 0.5) / self.warmth.shape[1])

    @property
    def unjudged_share(self) -> float:
        """How much of the picture the crop cut off, from 0 to 1."""
        return float(np.isnan(self.warmth).mean())

    @property
    def defects(self) -> list[regions.Region]:
        """The regions that the detector outlines."""
        return self.finding.regions if self.finding else []

    def found(self) -> np.ndarray:
        """Return (h, w) bools: the `defects` on `picture.original`. The smallest still gets a pixel."""
        inside = np.zeros(self.warmth.shape, bool)
        scale = np.divide(inside.shape, self.finding.size if self.finding else 1)
        for region in self.defects:
            top, left = np.floor(scale * (region.top, region.left)).astype(int)
            bottom, right = np.ceil(scale * (region.bottom, region.right)).astype(int)
            box, mask = inside[top:bottom, left:right], Image.fromarray(region.mask.astype(np.float32))
            box |= np.asarray(mask.resize(box.shape[::-1], Image.Resampling.BOX)) > 0
        return inside

    def overlay(self, heat: bool = True, outline: bool = True) -> np.ndarray:
        """Return (h, w, 3) uint8: the picture with its `heat`, hatched where unjudged.

        With `outline`, the defects that were found and the true ones are outlined.
        """
        shown, unjudged = self.picture.original.astype(np.float32), np.isnan(self.warmth)
        thickness = max(1, round(max(unjudged.shape) / 300))
        if heat:
            colours = heat_colours(np.nan_to_num(self.warmth))
            shown += (colours[..., :3] - shown) * colours[..., 3:] / 255
        stripes = np.indices(unjudged.shape).sum(axis=0) // (HATCH_PIXELS * thickness) % 2
        grey = 0.35 * shown.mean(axis=2) + 60 + 35 * stripes
        shown[unjudged] = grey[unjudged, None]
        if outline and (mask := self.picture.mask) is not None:
            shown[scipy.ndimage.binary_dilation(mask, iterations=thickness) & ~mask] = OUTLINE
        if outline and (found := self.found()).any():
            away = scipy.ndimage.distance_transform_edt(~found)
            shown[~found & (away <= thickness + 1)] = FOUND_EDGE
            shown[~found & (away <= thickness)] = FOUND
            found[thickness:-thickness, thickness:-thickness] = False
            shown[found] = FOUND  # closes the outline along the picture's border
        return np.rint(shown).astype(np.uint8)


def as_whole(preprocessing: Preprocessing, size: tuple[int, int], side: int = MAX_SIDE) -> Preprocessing:
    """Return the `preprocessing` that reads all of a picture of `size`, at most `side` long."""
    height, width = np.maximum(1, np.rint(np.array(size) * min(1, side / max(size)))).astype(int).tolist()
    return replace(
        preprocessing, size=(height, width), resize=None, framing="stretch", interpolation="bilinear"
    )


def heat_map(detector: Detector, picture: Picture, rate: float | None = None) -> HeatMap:
    """Return the heat of `picture` under a `detector` that was made from a pair, or saved from one.

    Its regions are those at the false-alarm `rate`, by default the detector's own.

    Raises:
        CannotLocateError: the detector cannot locate, or has no scale for the colours.
    """
    scale, extractor, fitted = colour_scale(detector), detector.extractor_, detector.calibrated_
    assert extractor.preprocessing is not None
    if rate is not None and regions.has_regions(fitted):
        fitted = fitted.at_rate(rate, fitted.per_class)
    size, finding = picture.original.shape[:2], None
    if extractor.judges_whole and picture.full:
        finding = regions.find_in(extractor, fitted, picture.full)
        return HeatMap(picture, scale.warmth(finding.heat_at(size)), True, finding)
    table, maps = extractor.table_and_maps(extractor.preprocessing.normalize(picture.pixels[None]))
    warmth = picture.lay(scale.warmth(fitted.locate(table, maps, extractor.image_size)[0]))
    if regions.has_regions(fitted) and isinstance(extractor.bank, Bank) and table.patches is not None:
        cells = table.patches.reshape(extractor.bank.reader.grid)
        (finding,) = regions.findings(fitted, table, [Places(size, picture.frame, cells)])
    return HeatMap(picture, warmth, fitted.scorer.locates_from_table, finding)


def heat_colours(warmth: np.ndarray) -> np.ndarray:
    """Return the overlay's red, green, blue and opacity, (..., 4) in 0..255, for `warmth` of any shape."""
    return np.stack([np.interp(warmth, list(RAMP), band) for band in np.transpose([*RAMP.values()])], -1)


def colour_scale(detector: Detector) -> HeatScale:
    """Return the `detector`'s heat on normal images, or raise CannotLocateError with the way to get it."""
    detector.calibrated_.check_locates()
    if (scale := detector.heat_scale()) is None or detector.extractor_.preprocessing is None:
        raise CannotLocateError(
            f"This {detector.name} detector does not know how hot normal images get, so a map's colours "
            "would mean nothing. Fit it again with `malcom fit`."
        )
    return scale


def _read(images: ImageSet, index: int, preprocessing: Preprocessing) -> np.ndarray:
    batch = images.read([index], preprocessing)
    if batch.skipped:
        raise MalcomError(batch.skipped[0][1])
    return batch.pixels[0]
