"""`joined`: the higher of a snippet's look and its motion, each over its usual level and times its weight.

Motion is learned place by place, so its weight grows with the site's normal footage. Where the site has
enough labelled clips, the part that tells them apart worse is turned down, though never off.
"""

from collections.abc import Mapping

import numpy as np

PARTS = ("look", "motion")
USUAL_PERCENTILE = 90
MOTION_EVIDENCE = 20
"""With this many normal snippets, motion counts half."""
CLIPS_OF_A_KIND = 10
"""Fewer normal or anomalous clips cannot tell which part is better."""
HANDICAPS = [(1, 1), *(pair for share in (0.85, 0.7, 0.5) for pair in ((share, 1), (1, share)))]
TIE = 0.01


def learn_weights(parts: Mapping[str, np.ndarray], clips: np.ndarray, is_odd: np.ndarray) -> dict[str, float]:
    """Return the factor for each of `parts`, which are scores (n,) of training snippets as if they were new.

    `clips` (n,) numbers each snippet's clip, and `is_odd` (n,) says whether that holds an anomaly.
    """
    from malcom.scorers.metrics import evaluate

    scores = np.column_stack([parts[name] for name in PARTS])
    normal = scores[~is_odd]
    usual = np.percentile(normal, USUAL_PERCENTILE, axis=0).clip(min=[1e-6, 1])  # 1 is the usual speed
    weights = np.array([1, len(normal) / (len(normal) + MOTION_EVIDENCE)]) / usual
    by_kind = [
        np.array([scores[clips == clip].max(axis=0) for clip in np.unique(clips[kind])])
        for kind in (~is_odd, is_odd)
    ]
    if min(map(len, by_kind)) >= CLIPS_OF_A_KIND:
        aucs = np.array(
            [
                evaluate(*((peaks * weights * each).max(axis=1) for peaks in by_kind)).auroc
                for each in HANDICAPS
            ]
        )
        weights *= HANDICAPS[int(np.argmax(aucs >= aucs.max() - TIE))]
    return dict(zip(PARTS, weights.tolist(), strict=True))
