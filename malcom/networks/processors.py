"""Express a library's image transform as a `Preprocessing`, and check that both give the same pixels."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from malcom.data.preprocessing import Preprocessing
from malcom.support.errors import MalcomError

Transform = Callable[[Image.Image], Tensor]
"""From an RGB picture to a network's input, (C, H, W)."""

SAME_PIXELS = 0.005
"""The largest mean difference, of the range from black to white, that rounding explains."""
_HEIGHT, _WIDTH = 512, 768
_SPAN = 0.96  # Of the range from black to white, which a ramp covers.


def same_preprocessing(transform: Transform, stated: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the arguments of the `Preprocessing` that does what `transform` does, or None if none can.

    `stated` is what the library's settings say. Libraries add steps of their own, so where those settings
    give other pixels, the transform's effect on trial pictures is measured.
    """
    if _agrees(transform, stated, _WIDTH):
        return dict(stated)
    values = {"interpolation": stated.get("interpolation", "bilinear")} | measured_colours(transform)
    square = transform(Image.new("RGB", (_HEIGHT, _HEIGHT))).shape[1:]
    values["size"] = tuple(square)
    if transform(Image.new("RGB", (_WIDTH, _HEIGHT))).shape[1:] != square:
        # It keeps each picture whole, as an object detector's does. Here all must have one size.
        values["framing"] = "stretch"
        return values if _agrees(transform, values, _HEIGHT) else None
    height, width = (_resized_side(transform, values, axis) for axis in (0, 1))
    values["resize"] = max(min(height, width), min(square))
    for framing in ({}, {"framing": "stretch"}):
        if _agrees(transform, values | framing, _WIDTH):
            return values | framing
    return None


def measured_colours(transform: Transform) -> dict[str, Any]:
    """Return the `mean`, `std` and channel order of `transform`, from its answers to plain colours."""

    def answer(colour: str) -> np.ndarray:
        pixels = transform(Image.new("RGB", (_HEIGHT, _HEIGHT), colour)).double().numpy()
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]

    black, white, red = map(answer, ("black", "white", "red"))
    std = 1 / (white - black)
    is_bgr = len(std) == 3 and ((red - black) * std).argmax() == 2
    mean, std = (each[::-1] if is_bgr else each for each in (-black * std, std))
    # Six digits, which float32 gives exactly: 0.485 stays 0.485.
    rounded = {
        key: tuple(float(f"{v + 0:.6g}") for v in each) for key, each in (("mean", mean), ("std", std))
    }
    return rounded | ({"bgr": True} if is_bgr else {})


def _ramps(width: int) -> np.ndarray:
    """(2, H, W): one that brightens downwards, and one that brightens to the right.

    They are dithered, so that the mean of a row or column is far finer than a grey level.
    """
    ramps = np.mgrid[0 : 255 : _HEIGHT * 1j, 0 : 255 : width * 1j]
    across = np.sin(np.arange(width) / 9.0), np.sin(np.arange(_HEIGHT) / 9.0)[:, None]
    dithered = [ramp * _SPAN + 4 + 3 * wave for ramp, wave in zip(ramps, across, strict=True)]
    return np.stack(dithered).astype(np.uint8)


def _resized_side(transform: Transform, values: Mapping[str, Any], axis: int) -> int:
    """The trial picture's height or width after resizing and before any crop, from the slope of a ramp."""
    pixels = transform(Image.fromarray(_ramps(_WIDTH)[axis]).convert("RGB")).double().numpy()
    middle = len(pixels) // 2  # Green, in either order of channels.
    ramp = pixels[middle].mean(1 - axis)[2:-2] * values["std"][middle]
    slope, side = np.polyfit(np.arange(len(ramp)), ramp, 1)[0], (_HEIGHT, _WIDTH)[axis]
    return round(_SPAN * side / (side - 1) / max(slope, 1e-6))


def _agrees(transform: Transform, values: Mapping[str, Any], width: int) -> bool:
    rows, columns = _ramps(width)
    picture = Image.fromarray(np.stack([rows, columns, 255 - rows], axis=-1))
    expected = transform(picture)
    try:
        ours = Preprocessing.from_dict(values, len(expected))
    except MalcomError:
        return False
    pixels = ours.normalize(ours.fit_image(picture)[None])[0]
    if pixels.shape != expected.shape:
        return False
    # Libraries round a crop's odd margin differently, which moves every value by one step of the ramp.
    error = (pixels - expected) * max(ours.std)
    shift = error.mean((1, 2), keepdim=True)
    return bool(
        (error - shift).abs().mean() < SAME_PIXELS and shift.abs().max() < SAME_PIXELS + 1 / min(ours.size)
    )
