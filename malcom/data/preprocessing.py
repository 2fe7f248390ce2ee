"""From any image to the tensor that a network takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from malcom.data.depth import BACKGROUND
from malcom.data.pillow_images import displayed
from malcom.support.errors import MalcomError

if TYPE_CHECKING:
    import torch

INTERPOLATIONS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
    "lanczos": Image.Resampling.LANCZOS,
    "box": Image.Resampling.BOX,
    "hamming": Image.Resampling.HAMMING,
}
FRAMINGS = ("crop", "stretch", "pad")
SETTINGS = ("size", "resize", "interpolation", "framing", "white", "mean", "std", "bgr")
FIELDS = (*SETTINGS, "legacy")
# Left out of `to_dict` at these values, so that files and cache keys that do not use them stay the same.
OMITTED_DEFAULTS = {"framing": "crop", "white": None, "bgr": False, "legacy": False}
MAX_SIDE = 8192
MAX_WHITE = 2**64
# ITU-R 601 luma in 16-bit fixed point, as in Pillow, so that arrays and files turn the same grey.
LUMA = np.array([19595, 38470, 7471], np.uint32)
# Past this many times the crop's area, only the part of a long strip that is kept gets resized.
MAX_RESIZED_AREA = 64


class ChannelMismatch(MalcomError):
    """The mean and std are for another number of channels than the network takes."""


@dataclass(frozen=True)
class Preprocessing:
    """How an image is resized and normalised for a network.

    "Pixels" are (..., H, W, C) arrays in 0..255, uint8 or float32.

    Args:
        size: the network's (height, width), or one number for both.
        mean: one value a channel, for pixels in 0..1.
        std: likewise.
        resize: the image is resized as if the shorter side of `size` were this long, and its centre is cut
            out. None resizes straight to `size`.
        interpolation: a name in `INTERPOLATIONS`, in any case.
        framing: for an image of other proportions than `size`. "crop" keeps its centre, "stretch" changes
            its proportions, and "pad" adds borders in the colour of `mean`.
        white: the value that is white in files deeper than 8 bits. None goes by each file alone.
        bgr: the network takes blue, green, red. Pixels, `mean` and `std` stay in the order red, green, blue.
        legacy: gives the pixels on which detectors of formats 1 and 2 were fitted. An image that already
            has `size` is not framed, and without `white` a TIFF of floats is scaled like the rest of its set.
    """

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = None
    interpolation: str = "bilinear"
    framing: str = "crop"
    white: float | None = None
    bgr: bool = False
    legacy: bool = False

    def __post_init__(self) -> None:
        values = checked_settings(vars(self))
        channels = max(len(values["mean"]), len(values["std"]))
        for key, value in values.items():
            per_channel = key in ("mean", "std")
            object.__setattr__(self, key, value * (channels // len(value)) if per_channel else value)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], channels: int | None = None) -> "Preprocessing":
        """The inverse of `to_dict`.

        Args:
            values: the constructor's arguments by name. None stands for the default.
            channels: how many the network takes. A single mean and std then serve them all.
        """
        given = {key: value for key, value in values.items() if value is not None}
        if unknown := [key for key in given if key not in FIELDS]:
            raise MalcomError(f"The preprocessing has an unknown setting, {unknown[0]}.")
        if absent := [key for key in ("size", "mean", "std") if key not in given]:
            raise MalcomError(f"The preprocessing lacks {' and '.join(absent)}.")
        made = cls(**given)
        if channels is None or channels == made.channels:
            return made
        if made.channels != 1 or channels != 3:
            raise ChannelMismatch(
                f"mean and std are for {made.channels} channels; the network takes {channels}."
            )
        return replace(made, mean=made.mean * channels)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as JSON holds them."""
        items = [(key, getattr(self, key)) for key in FIELDS]
        kept = [item for item in items if item not in OMITTED_DEFAULTS.items()]
        return {key: list(value) if isinstance(value, tuple) else value for key, value in kept}

    @property
    def channels(self) -> int:
        """1 for grey, 3 for colour."""
        return len(self.mean)

    @property
    def detail_side(self) -> int:
        """A decoder may shrink a large picture while both its sides stay this long."""
        return max(*self.size, self.resize or 0)

    @property
    def crops(self) -> bool:
        """Whether some pictures lose their edges."""
        return self.framing == "crop" or (self.resize or 0) > min(self.size)

    def uncropped(self) -> "Preprocessing":
        """Return the same preprocessing, but with a framing that shows the network all of any picture."""
        return replace(self, framing="stretch", resize=None) if self.crops else self

    def kept_share(self, height: int, width: int) -> float:
        """Return the share of a `height` × `width` image that the network sees, from 0 to 1."""
        full_height, full_width = self._resized(height, width)
        return min(1, self.size[0] / full_height) * min(1, self.size[1] / full_width)

    def frame(self, height: int, width: int) -> tuple[float, float, float, float]:
        """Where the network's input lies on an image of this size.

        Returns:
            (top, left, bottom, right), with the image from 0 to 1 on both axes. A crop lies within that
            range, and padding reaches beyond it.
        """
        full = self._resized(height, width)
        (top, bottom), (left, right) = (
            (start / whole, (start + side) / whole)
            for whole, side in zip(full, self.size, strict=True)
            for start in [round((whole - side) / 2) if whole >= side else -((side - whole) // 2)]
        )
        return top, left, bottom, right

    def fit_image(self, image: Image.Image | np.ndarray) -> np.ndarray:
        """A Pillow image, or an (H, W) or (H, W, C) array in 0..255, as (H, W, C) pixels for the network."""
        if isinstance(image, Image.Image):
            with displayed(image, "The image", self.detail_side, self.white) as picture:
                return self.fit_displayed(picture)
        if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
            raise MalcomError(
                f"An array of shape {image.shape} is not one image of height × width × channels."
            )
        return self.fit_batch(np.atleast_3d(image)[None])[0]

    def fit_displayed(self, picture: Image.Image) -> np.ndarray:
        """An upright, opaque `picture` in mode L or RGB as (H, W, C) pixels for the network."""
        picture = self._fit_picture(picture.convert("L") if self.channels == 1 else picture)
        return self._padded(self._to_channels(np.atleast_3d(np.array(picture))))

    def fit_batch(self, images: np.ndarray) -> np.ndarray:
        """(n, h, w, 1, 3 or 4) images in 0..255 as (n, H, W, C) pixels for the network."""
        if images.dtype != np.uint8:
            images = images.astype(np.float32, copy=False)
        if images.shape[-1] == 4:
            images = _on_background(images)
        if self.channels == 1:
            images = self._to_channels(images)
        if not self._is_framed(*images.shape[1:3]):
            fitted = np.empty((len(images), *self.size, self.channels), images.dtype)
            for target, image in zip(fitted, images, strict=True):
                target[:] = self._padded(self._to_channels(self._fit_array(image)))
            images = fitted
        return np.ascontiguousarray(self._to_channels(images))

    def normalize(self, pixels: np.ndarray) -> "torch.Tensor":
        """(n, H, W, C) pixels as a float32 (n, C, H, W) tensor, channels-last in memory."""
        import torch

        count, height, width, channels = pixels.shape
        if channels != self.channels:
            raise MalcomError(f"The pixels have {channels} channels; the network takes {self.channels}.")
        # Whole rows at a time: broadcasting over a last axis of 3 is several times slower.
        rows = pixels.astype(np.float32, order="C").reshape(count * height, width * channels)
        rows /= np.float32(255)
        rows -= np.array(self.mean * width, np.float32)
        rows /= np.array(self.std * width, np.float32)
        values = rows.reshape(pixels.shape)
        return torch.from_numpy(values[..., ::-1].copy() if self.bgr else values).permute(0, 3, 1, 2)

    def _is_framed(self, height: int, width: int) -> bool:
        """Whether framing would leave an image of this size as it is."""
        return (height, width) == self.size == self._resized(height, width)

    def _to_channels(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[-1] == self.channels:
            return pixels
        if self.channels == 3:
            return np.concatenate([pixels] * 3, axis=-1)
        if pixels.dtype == np.uint8:
            return ((pixels @ LUMA + 0x8000) >> 16).astype(np.uint8)[..., None]
        return (pixels @ (LUMA / 65536)).astype(np.float32)[..., None]

    def _fit_array(self, image: np.ndarray) -> np.ndarray:
        if image.dtype == np.uint8 and image.shape[-1] == 3:
            return np.asarray(self._fit_picture(Image.fromarray(image)))
        planes = [self._fit_picture(Image.fromarray(plane)) for plane in np.moveaxis(image, -1, 0)]
        return np.stack([np.asarray(plane) for plane in planes], axis=-1).clip(0, 255)

    def _scale(self, height: int, width: int) -> tuple[int, int]:
        """(to, of): the factor, as a fraction, by which an image is resized in its own proportions."""
        scales = [(self.size[0], height), (self.size[1], width)]
        if self.framing == "crop":
            scales.insert(0, (self.resize or 0, min(height, width)))
            return max(scales, key=lambda scale: scale[0] / scale[1])
        to, of = min(scales, key=lambda scale: scale[0] / scale[1])
        return to * (self.resize or min(self.size)), of * min(self.size)

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        """An image's (height, width) before its centre is cut out."""
        if self.legacy and (height, width) == self.size:
            return self.size
        if self.framing == "stretch":
            height, width = self.size
        # Rounded as torchvision's Resize and CenterCrop do, with which most networks were tested.
        to, of = self._scale(height, width)
        return max(1, height * to // of), max(1, width * to // of)

    def _fit_picture(self, picture: Image.Image) -> Image.Image:
        """At `size`, or smaller where it is still to be padded."""
        if self._is_framed(picture.height, picture.width):
            return picture
        full_height, full_width = self._resized(picture.height, picture.width)
        height, width = min(self.size[0], full_height), min(self.size[1], full_width)
        left, top = round((full_width - width) / 2), round((full_height - height) / 2)
        crop = (left, top, left + width, top + height)
        resample = INTERPOLATIONS[self.interpolation]
        if self.framing != "crop" or full_width * full_height <= MAX_RESIZED_AREA * width * height:
            return picture.resize((full_width, full_height), resample).crop(crop)
        to, of = self._scale(picture.height, picture.width)
        x0, y0, x1, y1 = (edge * of / to for edge in crop)
        return picture.resize((width, height), resample, box=(x0, y0, x1, y1))

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        """The borders have the mean colour, which is zero once normalised, as a convolution's padding is."""
        height, width = pixels.shape[:2]
        if (height, width) == self.size:
            return pixels
        colour = np.rint(255 * np.clip(self.mean, 0, 1))
        frame = np.full((*self.size, self.channels), colour, pixels.dtype)
        top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
        frame[top : top + height, left : left + width] = pixels
        return frame


def _on_background(images: np.ndarray) -> np.ndarray:
    opacity = images[..., 3:] / np.float32(255)
    blended = images[..., :3] * opacity + BACKGROUND * (1 - opacity)
    return np.rint(blended).astype(np.uint8) if images.dtype == np.uint8 else blended


def checked_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Check `values`, any of the `SETTINGS` by name, and return them as `Preprocessing` keeps them."""
    checked = dict(values)
    if "size" in values:
        sides = _listed(values["size"])
        if len(sides) not in (1, 2) or not all(map(_is_side, sides)):
            raise _refusal("size", f"a whole number from 1 to {MAX_SIDE}, or [height, width]", values)
        checked["size"] = (int(sides[0]), int(sides[-1]))
    if values.get("resize") is not None:
        least = min(checked.get("size", (1,)))
        if not _is_side(values["resize"]) or values["resize"] < least:
            raise _refusal("resize", f"a whole number from {least} to {MAX_SIDE}", values)
        checked["resize"] = int(values["resize"])
    for key, choices in (("interpolation", INTERPOLATIONS), ("framing", FRAMINGS)):
        if key in values:
            checked[key] = str(values[key]).strip().lower()
            if checked[key] not in choices:
                raise _refusal(key, f"one of {', '.join(choices)}", values)
    if (white := values.get("white")) is not None:
        if not _is_number(white) or not 0 < white < MAX_WHITE:
            raise _refusal("white", "a number above 0, such as 4095 for 12 bits", values)
        checked["white"] = int(white) if white == int(white) else float(white)
    if not isinstance(values.get("bgr", False), bool):
        raise _refusal("bgr", "true or false", values)
    for key in ("mean", "std"):
        if key in values:
            numbers = _listed(values[key])
            if len(numbers) not in (1, 3) or not all(map(_is_number, numbers)):
                raise _refusal(key, "one number, or three for red, green and blue", values)
            checked[key] = tuple(map(float, numbers))
    if min(checked.get("std", (1,))) <= 0:
        raise _refusal("std", "above 0", values)
    return checked


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(value) < math.inf  # type: ignore[operator]


def _is_side(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= MAX_SIDE


def _refusal(key: str, expected: str, values: Mapping[str, Any]) -> MalcomError:
    return MalcomError(f"{key} must be {expected}, not {values[key]!r}.")
