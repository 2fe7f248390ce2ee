"""One scale for all detectors: how surprising a score is among held-out in-distribution images."""

import numpy as np

TAIL_SHARE = 0.02
MIN_TAIL_IMAGES = 10


def surprise(scores: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """−log of the share of the sorted `held_out` scores that are at least as high.

    Between held-out scores the value is interpolated. Past their 98th percentile it goes on along an
    exponential tail fitted to those beyond, so that extreme images do not tie.
    """
    count = len(held_out)
    knots, first = np.unique(held_out, return_index=True)
    levels = -np.log((count - first) / (count + 1))
    in_tail = min(max(round(TAIL_SHARE * count), MIN_TAIL_IMAGES), count - 1)
    start = held_out[-in_tail - 1]
    excess = held_out[held_out > start] - start
    scale = excess.mean() if len(excess) else max(np.ptp(held_out), abs(start), 1.0)
    return np.interp(np.minimum(scores, start), knots, levels) + np.maximum(scores - start, 0) / scale
