"""Pictures of more than 8 bits: their true values, and the scale from those to 0..255."""

import re
import sys
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from malcom.data.layouts import DIMMEST_PEAK
from malcom.support.errors import MalcomError

BACKGROUND = 255
# Resampling and calibration leave values a little past black or white. Up to this share, they are clipped.
OVERSHOOT = 0.1
# What sensors of 8 to 16 bits make white, whatever file their values are saved in.
SENSOR_WHITES = (255, 1023, 4095, 16383, 65535)
# This share of a set's pictures must stay below its white: a stray file must not darken all the others.
BELOW_WHITE = 0.9
# A picture is on a larger scale if it passes white by over 2 bits, and this share of it would be clipped.
MUCH_CLIPPED = 0.25
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class Samples(NamedTuple):
    """A picture's values as its file holds them."""

    values: np.ndarray
    """(H, W, 1 or 3)."""
    white: float | None
    """What the file's depth makes white. None for floats and wide integers, where it says nothing."""
    opacity: np.ndarray | None = None
    """(H, W, 1), from 0 to 1."""
    zero_is_white: bool = False


class Peak(NamedTuple):
    """The brightest value of a picture that is deeper than 8 bits."""

    value: float
    white: float | None
    """The value of white by its file's bit depth; None for floats and wide integers."""
    is_float: bool
    darkest: float

    @classmethod
    def of(cls, values: np.ndarray, white: float | None) -> "Peak":
        """Return the peak of a picture with these `values`, whose file states `white`."""
        return cls(float(values.max()), white, values.dtype.kind == "f", float(values.min()))


def is_deep_grey(image: Image.Image) -> bool:
    """Whether `image` has more than 8 bits of grey, which Pillow's own conversion would clip."""
    return image.mode.startswith("I") or image.mode == "F"


def is_deep_colour(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet has 16 bits of colour, of which Pillow keeps the upper 8."""
    tiles = getattr(image, "tile", None)
    return bool(tiles and image.format in ("PNG", "TIFF") and DEEP_COLOUR.fullmatch(_raw_mode(tiles[0].args)))


def grey_samples(image: Image.Image) -> Samples:
    """The values of an image for which `is_deep_grey` holds."""
    tags = dict(getattr(image, "tag_v2", {}))
    values = np.asarray(image)[..., None]
    white = None
    if image.mode.startswith("I;16") or image.format in ("PNG", "PPM"):
        white = 1 if image.mode == "F" else 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    opacity = values != image.info["transparency"] if "transparency" in image.info else None
    return Samples(values, white, opacity, tags.get(ExifTags.Base.PhotometricInterpretation) == 0)


def colour_samples(image: Image.Image, file: IO[bytes]) -> Samples:
    """The values of an image for which `is_deep_colour` holds. `file` is the one it was opened from."""
    upper = np.asarray(image).astype(np.uint16)
    # Told the other byte order, Pillow keeps the lower 8 bits.
    file.seek(0)
    again: Any = Image.open(file, formats=[str(image.format)])
    again.seek(image.tell())
    again.tile = [tile._replace(args=_swapped(tile.args)) for tile in again.tile]
    values = upper << 8 | np.asarray(again)
    return Samples(values[..., :3], 65535, values[..., 3:] / 65535 if image.mode == "RGBA" else None)


def guess_white(peak: float, is_float: bool) -> float:
    """Guess the value of white, 1, 255 or 65,535, for values up to `peak`. It is 1 only if `is_float`."""
    if is_float and peak < DIMMEST_PEAK:
        return 1
    return 255 if peak <= 255 * (1 + OVERSHOOT * is_float) else 65535


def find_white(peaks: Sequence[Peak]) -> float | None:
    """Return the value of white for a set, given the `peaks` of a sample of its deep pictures.

    It is 1, or the least of `SENSOR_WHITES` that holds their values. None if no such scale serves them all.
    """
    kinds = {(peak.white, peak.is_float) for peak in peaks}
    whites = {_white_of([peak for peak in peaks if (peak.white, peak.is_float) == kind]) for kind in kinds}
    return whites.pop() if len(whites) == 1 else None


def _white_of(peaks: Sequence[Peak]) -> float | None:
    """The value of white for pictures that share one file depth and type."""
    top = float(np.quantile([peak.value for peak in peaks], BELOW_WHITE, method="higher"))
    stated, is_float = peaks[0].white, peaks[0].is_float
    if top <= 0 or min(peak.darkest for peak in peaks) < -OVERSHOOT * top:
        return None
    whites = (1,) if is_float and top < DIMMEST_PEAK else SENSOR_WHITES
    white = next((white for white in whites if top <= white * (1 + OVERSHOOT * is_float)), None)
    return white and min(white, stated or white)


def check_scale(values: np.ndarray, white: float) -> None:
    """Refuse a picture whose `values` are on another scale than `white`, not merely dark or glaring."""
    low, high = float(values.min()), float(values.max())
    is_larger = high > 4 * (white + 1) and np.mean(values > white) > MUCH_CLIPPED
    is_0_to_1 = values.dtype.kind == "f" and low >= -OVERSHOOT and 0 < high <= 1 + OVERSHOOT
    if is_larger or (is_0_to_1 and white > SENSOR_WHITES[0]):
        raise MalcomError(
            f"its values run from {low:,.6g} to {high:,.6g}, and white is {white:,}. Save it on the scale of "
            "the fitting images, or set white under [model] in the pair file and fit again"
        )


def to_8_bits(samples: Samples, white: float | None = None, usual: float | None = None) -> Image.Image:
    """Scale a picture to an opaque L or RGB image.

    Args:
        samples: its values.
        white: the pair's or the detector's. Brighter values are clipped, unless `check_scale` refuses them.
        usual: the white of the picture's set, should neither the user nor the file state one.
    """
    values = samples.values
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise MalcomError(f"its values run from {low} to {high}")
    if white is None:
        white = samples.white or usual or guess_white(high, values.dtype.kind == "f")
        if not -OVERSHOOT * min(white, high) <= low <= high <= white * (1 + OVERSHOOT):
            raise MalcomError(
                f"its values run from {low:.6g} to {high:.6g}, and not from 0 to {white:,}. "
                "Set white, under [model] in the pair file, to the value that is white"
            )
    else:
        check_scale(values, white)
    if values.shape[-1] == 3 and values.dtype == np.uint16 and white == 65535:
        levels = (values >> 8).astype(np.float32)  # as Pillow does, so that every layout gives the same
    else:
        levels = values.astype(np.float32)
        levels *= np.float32(255 / white)
        np.rint(levels.clip(0, 255, out=levels), out=levels)
    if samples.zero_is_white:  # which Pillow heeds up to 8 bits only
        levels = 255 - levels
    if samples.opacity is not None:
        levels = np.rint(BACKGROUND + (levels - BACKGROUND) * samples.opacity)
    return Image.fromarray((levels if levels.shape[-1] == 3 else levels[..., 0]).astype(np.uint8))


def _raw_mode(arguments: Any) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _swapped(arguments: Any) -> Any:
    mode = DEEP_COLOUR.sub(lambda parts: parts[1] + OTHER_BYTE_ORDER[parts[2]], _raw_mode(arguments))
    return (mode, *arguments[1:]) if isinstance(arguments, tuple) else mode
