"""`motion`: how many times faster a place moves than is usual there, in that direction.

The usual speed is Σs⁴ / Σs³ over the speeds s in normal clips, so that what stands still does not lower it.
A place where little has moved takes its row's, since a row lies at about one distance from the camera. A row
where little has moved takes the whole scene's.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from malcom.support import cache
from malcom.support.storage import digest
from malcom.video.flow import CELL_PIXELS, grid_of, velocities
from malcom.video.frames import Size
from malcom.video.passes import Passes
from malcom.video.snippets import Features

MOTION_VERSION = 1
"""Raise this with any change to the flow or the fit, so that cached ones are made again."""
ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.array([np.cos(ANGLES), np.sin(ANGLES)], np.float32)
POWER = 3
PLACE_BLUR, ROW_BLUR, DIRECTION_BLUR = 0.8, 1.5, 1.6
MOVING = 0.25
"""A place moves when it passes this share of the scene's usual speed."""
SPEED_EVIDENCE, DIRECTION_EVIDENCE = 10, 30
"""Having moved in this many snippets, a place's own speed, or direction, counts half."""
WRONG_WAY = 0.5
"""In a direction that nothing takes, this share of the usual speed counts as usual."""
SLOWEST = 0.05
"""Pixels a tick. Less is noise."""
MAX_FOLDS = 6
MAX_ARROWS, ARROW_TICKS, SHOWN_RATIO = 24, 5, 0.5


@dataclass(frozen=True, eq=False)
class Motion:
    """A site's usual motion. It is made of the site's footage, and is never uploaded."""

    usual: np.ndarray
    """(h, w, 8) float32: each place's usual pixels a tick in each of `DIRECTIONS`."""

    @classmethod
    def learn(
        cls, passes: Passes, normal: np.ndarray, checked: np.ndarray, folds: np.ndarray
    ) -> tuple["Motion", np.ndarray]:
        """Return the motion of those `checked` snippets of `passes` that are `normal`, and the scores (n,).

        Each of `checked`, which is sorted, is scored against the motion in the other `folds`.
        """

        def own_flows(index: int, own: np.ndarray) -> np.ndarray:
            return flows_of(passes.videos[index].path, passes.videos[index].features, passes.size, own)

        def learned() -> dict[str, np.ndarray]:
            flows, is_normal = np.array(passes.by_video(checked, own_flows)), np.isin(checked, normal)
            ranks = np.searchsorted(np.unique(folds[checked[is_normal]]), folds[checked]) % MAX_FOLDS
            scores = np.empty(len(checked))
            for is_own in (ranks == rank for rank in np.unique(ranks)):
                others = is_normal & ~is_own
                scores[is_own] = cls.of(flows[others if others.any() else is_normal]).scores(flows[is_own])
            return {"usual": cls.of(flows[is_normal]).usual, "scores": scores}

        arrays = cache.arrays(digest("motion", MOTION_VERSION, passes.key, normal, checked), learned)
        return cls(arrays["usual"]), arrays["scores"]

    @classmethod
    def of(cls, flows: np.ndarray) -> "Motion":
        """Return the usual motion of normal snippets with these `flows` (n, h, w, 2)."""
        flows = flows.astype(np.float32)
        speeds = np.linalg.norm(flows, axis=-1)
        sums = _power_sums(speeds)
        scene = max(sums[0].sum() / sums[1].sum(), SLOWEST)
        moves = (speeds > MOVING * scene).sum(axis=0, dtype=float)

        def towards(wider: np.ndarray | float, gather: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            trust = gather(moves) / (gather(moves) + SPEED_EVIDENCE)
            return trust * gather(sums[0]) / gather(sums[1]) + (1 - trust) * wider

        rows = towards(scene, lambda each: gaussian_filter(each.sum(axis=1), ROW_BLUR)[:, None])
        places = towards(rows, lambda each: gaussian_filter(each, PLACE_BLUR))

        by_direction = np.array([_power_sums(flows @ direction) for direction in DIRECTIONS.T])
        blurred = gaussian_filter(by_direction, DIRECTION_BLUR, axes=(2, 3))
        taken = blurred[:, 0] / blurred[:, 1]
        nearby = gaussian_filter(moves, DIRECTION_BLUR)
        trust = nearby / (nearby + DIRECTION_EVIDENCE)
        shares = trust * np.maximum(taken / taken.max(axis=0), WRONG_WAY) + 1 - trust
        return cls(np.moveaxis(np.maximum(places, SLOWEST) * shares, 0, -1).astype(np.float32))

    def scores(self, flows: np.ndarray) -> np.ndarray:
        """Return (T,) for `flows` (T, h, w, 2): the highest ratio of a place's speed to its usual one."""
        return np.array([self._ratios(flow).max() for flow in flows], float)

    def arrows(self, flows: np.ndarray) -> np.ndarray:
        """Return (T, h', w', 3) to draw `flows`: each block of places' oddest velocity, and its ratio.

        The velocities are in widths and heights of the frame, over `ARROW_TICKS`.
        """
        height, width = self.usual.shape[:2]
        side = -(-max(height, width) // MAX_ARROWS)
        rows, columns = (np.linspace(0, each, -(-each // side), endpoint=False) for each in (height, width))
        blocks = np.add.outer(
            (np.searchsorted(rows, range(height), "right") - 1) * len(columns),
            np.searchsorted(columns, range(width), "right") - 1,
        ).ravel()
        lasts = np.cumsum(np.bincount(blocks)) - 1
        scale = ARROW_TICKS / CELL_PIXELS / np.array([width + 1, height + 1])
        found = np.empty((len(flows), len(rows), len(columns), 3), np.float16)
        for flow, arrows in zip(flows, found, strict=True):
            ratios = self._ratios(flow).ravel()
            oddest = np.lexsort((ratios, blocks))[lasts]
            arrows.reshape(-1, 3)[:] = np.column_stack([flow.reshape(-1, 2)[oddest] * scale, ratios[oddest]])
        return found

    def _ratios(self, flow: np.ndarray) -> np.ndarray:
        return (flow @ DIRECTIONS / self.usual).max(axis=-1)


def arrow_lines(arrows: np.ndarray, limit: float) -> np.ndarray:
    """Return (n, 5) for what moves in one snippet's `arrows`: x and y of tail and of tip, and whether odd.

    The frame runs from 0 to 1. An arrow is odd if its ratio is above `limit`.
    """
    ys, xs = np.nonzero(arrows[..., 2] > min(SHOWN_RATIO, limit))
    middles = (np.column_stack([xs, ys]) + 0.5) / arrows.shape[1::-1]
    halves, ratios = arrows[ys, xs, :2].astype(float) / 2, arrows[ys, xs, 2]
    return np.column_stack([middles - halves, middles + halves, ratios > limit])[np.argsort(ratios)]


def flows_of(path: Path, features: Features, size: Size, numbers: Iterable[int] | None = None) -> np.ndarray:
    """Return (T, h, w, 2) float16: the `velocities` of each snippet of the video `path`, or of `numbers`.

    `features` are the video's, and its frames are brought to `size`.
    """
    wanted = [*map(int, range(len(features.rows)) if numbers is None else numbers)]

    def measured() -> dict[str, np.ndarray]:
        flows = np.empty((len(wanted), *grid_of(size), 2), np.float16)
        for index, snippet in enumerate(features.cut.own_frames(path, size, wanted)):
            flows[index] = velocities(*snippet)
        return {"flows": flows}

    return cache.arrays(digest("flows", MOTION_VERSION, features.key, size, wanted), measured)["flows"]


def _power_sums(speeds: np.ndarray) -> np.ndarray:
    """(2, h, w): the two sums whose ratio is the usual one of `speeds` (n, h, w)."""
    speeds = np.maximum(speeds, 1e-4)
    weights = speeds**POWER
    return np.array([(weights * speeds).sum(axis=0, dtype=float), weights.sum(axis=0, dtype=float)])
