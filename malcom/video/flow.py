"""Optical flow, by OpenCV's DIS (Kroeger et al. 2016): where each pixel of a frame has gone in the next."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

CELL_PIXELS = 6
MIN_SIDE = 32
ODD_COLOUR = (0, 230, 255)


def velocities(frames: Sequence[np.ndarray], ticks: float) -> np.ndarray:
    """Return (h, w, 2): each place's mean pixels a tick, rightward and down, in grey `frames` over `ticks`.

    A place is 2×2 cells, and overlaps its neighbours. Skipping frames would lose the fastest objects.
    """
    import cv2

    height, width = frames[0].shape
    moved = sum(
        (_flow(*pair, finest=0) for pair in pairwise(frames)), np.zeros((height, width, 2), np.float32)
    )
    grid = [side + 1 for side in grid_of((height, width))]
    cells = cv2.resize(moved / (ticks or 1), grid[::-1], interpolation=cv2.INTER_AREA)
    return (cells[1:, 1:] + cells[1:, :-1] + cells[:-1, 1:] + cells[:-1, :-1]) / 4


def grid_of(size: Sequence[int]) -> tuple[int, int]:
    """Return the (h, w) of `velocities` for frames of this `size`."""
    height, width = (max(1, round(side / CELL_PIXELS) - 1) for side in size)
    return height, width


def in_between(one: np.ndarray, other: np.ndarray) -> Callable[[float], np.ndarray]:
    """Return a function from a share of the time between the grey frames `one` and `other` to its picture."""
    import cv2

    forward, backward = _flow(one, other, finest=1), _flow(other, one, finest=1)
    pixels = np.moveaxis(np.indices(one.shape, np.float32)[::-1], 0, -1)

    def moved(frame: np.ndarray, flow: np.ndarray) -> np.ndarray:
        sources = (pixels - flow).astype(np.float32)
        return cv2.remap(frame, sources[..., 0], sources[..., 1], cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)

    def picture(share: float) -> np.ndarray:
        flow = (1 - share) * forward - share * backward
        mixed = (1 - share) * moved(one, share * flow) + share * moved(other, (share - 1) * flow)
        return mixed.round().astype(np.uint8)

    return picture


def draw_arrows(picture: np.ndarray, lines: np.ndarray) -> None:
    """Draw on the RGB `picture` the odd ones of `lines` (n, 5), as `arrow_lines` gives them."""
    import cv2

    for ends in lines[lines[:, 4] > 0, :4]:
        tail, tip = (ends.reshape(2, 2) * picture.shape[1::-1]).round().astype(int).tolist()
        cv2.arrowedLine(picture, tail, tip, ODD_COLOUR, 1, cv2.LINE_AA, tipLength=0.3)


def _flow(one: np.ndarray, other: np.ndarray, finest: int) -> np.ndarray:
    """(H, W, 2), worked out on frames that are halved `finest` times."""
    import cv2

    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(finest)
    margins = [(0, max(0, MIN_SIDE - side)) for side in one.shape]
    flow = search.calc(np.pad(one, margins, "edge"), np.pad(other, margins, "edge"), None)  # type: ignore[call-overload]
    return flow[: one.shape[0], : one.shape[1]]
