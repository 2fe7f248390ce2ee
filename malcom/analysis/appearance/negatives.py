"""Whether an image looks like the negative of a normal one.

A photograph's negative is often of ordinary brightness and colour. What gives it away is how they go
together: light comes from above, shadows are dull, and highlights are small. Each cue here changes its sign
when the image is inverted. A ridge regression weighs the cues so that normal images add up to about 1, and
so their negatives to about −1.
"""

import math

import numpy as np

from malcom.analysis.appearance.measures import box_mean

SIDE = 40
BINS = 5
RIDGE = 100


def cues(pixels: np.ndarray) -> np.ndarray:
    """Return (N, D) cues for `pixels` (N, H, W, C) in 0..255. Those of the negatives have the other sign."""
    planes = _small(pixels)
    grey = planes.mean(axis=0)
    tints = [planes[0] - planes[2], planes[1] - grey] if len(planes) == 3 else []
    responses = [grey, *tints]
    for plane in (grey, *tints):
        smooth = _smoothed(plane)
        smoother = _smoothed(_smoothed(smooth))
        responses += [plane - plane.mean(axis=(1, 2), keepdims=True), plane - smooth, smooth - smoother]
    padded = _padded(grey)
    responses += [padded[:, :-2, 1:-1] - padded[:, 2:, 1:-1], padded[:, 1:-1, :-2] - padded[:, 1:-1, 2:]]
    count, height, width = grey.shape
    signed = np.stack(responses, axis=1).reshape(count, len(responses), -1)
    signed /= np.abs(signed) + np.abs(signed).mean(axis=2, keepdims=True) + 0.004
    down, across = np.meshgrid(*(np.linspace(-1, 1, it + 2)[1:-1] for it in (height, width)), indexing="ij")
    places = np.stack([down**0, down, down**2, across**2]).reshape(4, -1).astype(np.float32)
    # Each response, averaged by place, and where each of the others is strong.
    found = [signed @ places.T, signed @ np.abs(signed).swapaxes(1, 2)]
    found = [each.reshape(count, -1) / (height * width) for each in found]
    return np.hstack([*found, _palette(grey, *tints)] if tints else found)


def fit(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (D,) for the cues `normal` (N, D), and each image's sum (N,) were it left out."""
    scale = np.sqrt(np.square(normal, dtype=np.float64).mean(axis=0)) + 1e-3
    scaled = normal / scale
    inverse = np.linalg.inv(scaled.T @ scaled + RIDGE * np.eye(len(scale)))
    weights, leverage = inverse @ scaled.sum(axis=0), (scaled @ inverse * scaled).sum(axis=1)
    return weights / scale, (scaled @ weights - leverage) / (1 - leverage)


def _small(pixels: np.ndarray) -> np.ndarray:
    """(C, N, h, w), stretched to -1..1, so that a dark or a pale image does not pass for a negative."""
    count, height, width, channels = pixels.shape
    tall, wide = math.ceil(height / SIDE), math.ceil(width / SIDE)
    rows = pixels[:, : height // tall * tall].reshape(count, -1, tall, width, channels).sum(2, np.float32)
    small = sum(rows[:, :, at : width // wide * wide : wide] for at in range(wide)) / np.float32(tall * wide)
    low, high = small.min(axis=(1, 2, 3), keepdims=True), small.max(axis=(1, 2, 3), keepdims=True)
    return np.ascontiguousarray(np.moveaxis((2 * small - low - high) / (high - low + 1), 3, 0))


def _padded(planes: np.ndarray) -> np.ndarray:
    return np.pad(planes, [(0, 0), (1, 1), (1, 1)], mode="edge")


def _smoothed(planes: np.ndarray) -> np.ndarray:
    return box_mean(_padded(planes))


def _palette(grey: np.ndarray, red: np.ndarray, green: np.ndarray) -> np.ndarray:
    """How much more common each colour is than its opposite."""
    axes = (grey, red / (np.abs(red) + 0.15), green / (np.abs(green) + 0.07))
    bins = np.arange(BINS, dtype=np.float32)[:, None]
    light, first, second = (
        np.maximum(0, 1 - np.abs((each.reshape(len(each), 1, -1) + 1) * ((BINS - 1) / 2) - bins))
        for each in axes
    )
    hues = (first[:, :, None] * second[:, None]).reshape(len(grey), BINS**2, -1)
    shares = np.sqrt((light @ hues.swapaxes(1, 2)).reshape(len(grey), -1) / grey[0].size + 1e-6)
    return (shares - shares[:, ::-1])[:, : BINS**3 // 2]
