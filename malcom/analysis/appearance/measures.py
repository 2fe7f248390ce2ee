"""Visible properties of images, each as one number."""

import numpy as np
import torch

from malcom.collection.blur import blur

BLANK = 4
"""An image whose grey levels span no more than this has no sharpness and no fill."""
PLAIN_WITHIN, PLAIN_SHARE = 12, 0.5
"""A background is plain if that share of the rim lies within so many grey levels of its median."""


def measure(pixels: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure, (N,), of `pixels` (N, H, W, C) in 0..255. NaN means that it does not apply."""
    planes = np.ascontiguousarray(np.moveaxis(pixels, 3, 0), np.float32)
    grey = planes.mean(axis=0)
    span = np.ptp(grey, axis=(1, 2))
    sides = grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]
    rim = np.hstack(sides)
    background = _ranked(rim, 0.5)
    is_plain = (np.abs(rim - background[:, None]) <= PLAIN_WITHIN).mean(axis=1) >= PLAIN_SHARE
    apart = np.abs(grey - background[:, None, None])
    fill = (4 * apart > apart.max(axis=(1, 2), keepdims=True) + 0.1).mean(axis=(1, 2))
    found = {
        "brightness": grey.mean(axis=(1, 2)),
        "highlights": _ranked(planes.max(axis=0), 0.998),
        "background": background,
        "contrast": grey.std(axis=(1, 2)),
        "fill": np.where(is_plain & (span > BLANK), fill, np.nan),
    }
    if len(planes) == 3:
        red, green, blue = planes
        found["colour"] = np.ptp(planes, axis=0).mean(axis=(1, 2))
        found["red"] = (red - blue).mean(axis=(1, 2))
        found["green"] = (green - grey).mean(axis=(1, 2))
    if min(grey.shape[1:]) < 5:
        return found
    found |= {name: np.where(span > BLANK, each, np.nan) for name, each in _sharpness(grey, span).items()}
    found["grain"] = _grain(grey)
    found["rim grain"] = _ranked(np.hstack([np.abs(np.diff(side, 2)) for side in sides]), 0.4)
    if len(planes) == 3:
        found["colour grain"] = _grain(red - 2 * green + blue) / 6**0.5
    return found


def box_mean(planes: np.ndarray) -> np.ndarray:
    """Return the means of all 3×3 squares in `planes` (N, H, W), (N, H - 2, W - 2)."""
    rows = planes[:, :-2] + planes[:, 1:-1] + planes[:, 2:]
    return (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]) / 9


def _sharpness(grey: np.ndarray, span: np.ndarray) -> dict[str, np.ndarray]:
    """`blur` tells a moderate blur. A slight one shows in fine detail, and a strong one in the edges."""

    def power(*orders: tuple[int, int]) -> np.ndarray:
        powers = [np.square(_differences(grey, *each)).mean(axis=(1, 2)) for each in orders]
        return 1e-3 + np.sum(powers, axis=0)

    steepest = np.maximum(*(np.abs(np.diff(grey, axis=axis)).max(axis=(1, 2)) for axis in (1, 2)))
    return {
        "blur": blur(torch.from_numpy(grey[:, None])),
        "fine lines": np.log(power((4, 0), (0, 4)) / power((1, 0), (0, 1))),
        "fine dots": np.log(power((2, 2)) / power((1, 1))),
        "edges": steepest / np.maximum(span, BLANK),
    }


def _differences(planes: np.ndarray, down: int, across: int) -> np.ndarray:
    return np.diff(np.diff(planes, down, axis=1), across, axis=2)


def _grain(planes: np.ndarray) -> np.ndarray:
    """The roughness of the smoothest parts, by a filter that is blind to slopes and to straight edges."""
    return _ranked(box_mean(np.abs(_differences(planes, 2, 2))), 0.05) / 6


def _ranked(values: np.ndarray, share: float) -> np.ndarray:
    """For each image, the value that `share` of its values lie below."""
    flat = values.reshape(len(values), -1)
    return np.sort(flat, axis=1)[:, int(share * flat.shape[1])]
