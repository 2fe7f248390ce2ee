"""Small made-up defects on normal images, each with its mask."""

import numpy as np

DEFECTS = ("spot", "scratch", "pasted-patch")
CONTRAST = (70, 125)
"""How far a spot or a scratch differs from the picture beneath it, of 255."""


def add_defect(pixels: np.ndarray, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw one defect at a random place.

    Args:
        pixels: one image, (H, W, C) in 0..255.
        kind: one of `DEFECTS`.
        rng: draws the defect's place, size and colour.

    Returns:
        The spoilt image, and (H, W) bools that are True on the defect.
    """
    height, width, channels = pixels.shape
    side = min(height, width)
    row, column = (int(rng.uniform(0.2, 0.8) * length) for length in (height, width))
    down, right = np.ogrid[-row : height - row, -column : width - column]
    angle = rng.uniform(0, np.pi)
    along, across = down * np.sin(angle) + right * np.cos(angle), down * np.cos(angle) - right * np.sin(angle)
    if kind == "spot":
        radius = max(1.0, rng.uniform(0.04, 0.08) * side)
        mask = np.hypot(along, across * rng.uniform(1, 1.5)) <= radius
    elif kind == "scratch":
        reach = rng.uniform(0.12, 0.25) * side
        bend = rng.uniform(-0.3, 0.3) * along**2 / reach
        mask = (np.abs(along) <= reach) & (np.abs(across - bend) <= max(0.6, side / 200))
    else:
        half_height, half_width = np.maximum(1, rng.uniform(0.06, 0.12, 2) * side)
        mask = (np.abs(down) <= half_height) & (np.abs(right) <= half_width)

    if kind == "pasted-patch":
        # From elsewhere in the picture and turned, so that it shows even on an even grain.
        rows = (right + rng.integers(height)).clip(0, height - 1)
        columns = (rng.integers(width) - down).clip(0, width - 1)
        paint = pixels[rows, columns]
    else:
        beneath = pixels[mask].mean(axis=0)
        away = -1 if beneath.mean() > 127 else 1
        paint = np.rint(beneath + away * rng.uniform(*CONTRAST, channels)).clip(0, 255)
    return np.where(mask[..., None], paint, pixels).astype(pixels.dtype), mask
