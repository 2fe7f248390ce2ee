"""From any image to the tensor that a network takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from malcom.data.images import BACKGROUND, as_displayed
from malcom.errors import MalcomError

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
SETTINGS = ("size", "resize", "interpolation", "mean", "std")
MAX_SIDE = 8192
# ITU-R 601 luma in 16-bit fixed point, as in Pillow, so that arrays and files turn the same grey.
LUMA = np.array([19595, 38470, 7471], np.uint32)
# Past this many times the crop's area, only the part of a long strip that is kept gets resized.
MAX_RESIZED_AREA = 64


@dataclass(frozen=True)
class Preprocessing:
    """The shorter side to `resize` (by default, just enough to cover `size`), then the centre is cropped.

    `size` is (height, width). `mean` and `std` have one value a channel, for pixels in 0..1.
    "Pixels" are (..., H, W, C) arrays in 0..255, uint8 or float32.
    """

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = None
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        values = {key: getattr(self, key) for key in SETTINGS}
        if self.resize is None:
            del values["resize"]
        values = checked_settings(values)
        channels = max(len(values["mean"]), len(values["std"]))
        for key, value in values.items():
            per_channel = key in ("mean", "std")
            object.__setattr__(self, key, value * (channels // len(value)) if per_channel else value)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], channels: int | None = None) -> "Preprocessing":
        """Given the network's `channels`, a single mean and std serve them all."""
        given = {key: value for key, value in values.items() if value is not None}
        if unknown := [key for key in given if key not in SETTINGS]:
            raise MalcomError(f"The preprocessing has an unknown setting, {unknown[0]}.")
        if absent := [key for key in ("size", "mean", "std") if key not in given]:
            raise MalcomError(f"The preprocessing lacks {' and '.join(absent)}.")
        made = cls(**given)
        if channels is None or channels == made.channels:
            return made
        if made.channels != 1 or channels != 3:
            raise MalcomError(f"mean and std are for {made.channels} channels; the network takes {channels}.")
        return replace(made, mean=made.mean * channels)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as JSON holds them."""
        values = {key: getattr(self, key) for key in SETTINGS}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    @property
    def channels(self) -> int:
        return len(self.mean)

    def fit_image(self, image: Image.Image | np.ndarray) -> np.ndarray:
        """A Pillow image, or an (H, W) or (H, W, C) array in 0..255, as (H, W, C) pixels for the network."""
        if isinstance(image, Image.Image):
            picture = as_displayed(image)
            picture = self._fit_picture(picture.convert("L") if self.channels == 1 else picture)
            return self._to_channels(np.atleast_3d(np.array(picture)))
        if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
            raise MalcomError(
                f"An array of shape {image.shape} is not one image of height × width × channels."
            )
        return self.fit_batch(np.atleast_3d(image)[None])[0]

    def fit_batch(self, images: np.ndarray) -> np.ndarray:
        """(n, h, w, 1, 3 or 4) images in 0..255 as (n, H, W, C) pixels for the network."""
        if images.dtype != np.uint8:
            images = images.astype(np.float32, copy=False)
        if images.shape[-1] == 4:
            images = _on_background(images)
        if self.channels == 1:
            images = self._to_channels(images)
        if images.shape[1:3] != self.size:
            fitted = np.empty((len(images), *self.size, images.shape[-1]), images.dtype)
            for target, image in zip(fitted, images, strict=True):
                target[:] = self._fit_array(image)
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
        return torch.from_numpy(rows.reshape(pixels.shape)).permute(0, 3, 1, 2)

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

    def _fit_picture(self, picture: Image.Image) -> Image.Image:
        height, width = self.size
        if picture.size == (width, height):
            return picture
        # Rounded as torchvision's Resize and CenterCrop do, with which most networks were tested.
        shorter = min(picture.size)
        scales = [(self.resize or 0, shorter), (height, picture.height), (width, picture.width)]
        to, of = max(scales, key=lambda scale: scale[0] / scale[1])
        full_width, full_height = picture.width * to // of, picture.height * to // of
        left, top = round((full_width - width) / 2), round((full_height - height) / 2)
        crop = (left, top, left + width, top + height)
        resample = INTERPOLATIONS[self.interpolation]
        if full_width * full_height <= MAX_RESIZED_AREA * width * height:
            return picture.resize((full_width, full_height), resample).crop(crop)
        x0, y0, x1, y1 = (edge * of / to for edge in crop)
        return picture.resize((width, height), resample, box=(x0, y0, x1, y1))


def _on_background(images: np.ndarray) -> np.ndarray:
    opacity = images[..., 3:] / np.float32(255)
    blended = images[..., :3] * opacity + BACKGROUND * (1 - opacity)
    return np.rint(blended).astype(np.uint8) if images.dtype == np.uint8 else blended


def checked_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Any of the `SETTINGS`, checked and in the form that `Preprocessing` keeps them."""
    checked = dict(values)
    if "size" in values:
        sides = _listed(values["size"])
        if len(sides) not in (1, 2) or not all(map(_is_side, sides)):
            raise _refusal("size", f"a whole number from 1 to {MAX_SIDE}, or [height, width]", values)
        checked["size"] = (int(sides[0]), int(sides[-1]))
    if "resize" in values:
        least = min(checked.get("size", (1,)))
        if not _is_side(values["resize"]) or values["resize"] < least:
            raise _refusal("resize", f"a whole number from {least} to {MAX_SIDE}", values)
        checked["resize"] = int(values["resize"])
    if values.get("interpolation", "bilinear") not in tuple(INTERPOLATIONS):
        raise _refusal("interpolation", f"one of {', '.join(INTERPOLATIONS)}", values)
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
