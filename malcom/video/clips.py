"""What a site trains on: clips, each known only as normal or as holding an anomaly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from malcom.video.snippets import Features

HELD_OUT_SHARE = 5


@dataclass(frozen=True)
class Clips:
    """A site's training snippets, grouped into clips that are labelled normal or anomalous."""

    rows: np.ndarray
    """(snippets, 3 or 1, D): the training videos, one after another."""
    bounds: np.ndarray
    """(clips, 2): each clip's first snippet, and the one after its last."""
    anomalous: np.ndarray
    """(clips,) bool."""

    def snippets(self, clips: np.ndarray) -> np.ndarray:
        """The indices of these clips' snippets."""
        return np.concatenate([np.arange(0), *(np.arange(*self.bounds[clip]) for clip in clips)])

    def split_normal(self, false_alarm_rate: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the normal clips to fit on, and of those held out for the threshold.

        A fifth of them is held out, or more if the rate needs it, but none if that would be over half. They
        are consecutive, so that few of them border on a fitted clip.

        `false_alarm_rate` sets how many are needed, and `seed` where their run starts.
        """
        normal = np.flatnonzero(~self.anomalous)
        order = np.roll(normal, np.random.default_rng(seed).integers(len(normal)))
        snippets = np.cumsum(np.diff(self.bounds[order])[:, 0])
        enough = int(np.searchsorted(snippets, snippets_needed(false_alarm_rate))) + 1
        count = max(enough, len(normal) // HELD_OUT_SHARE) if enough <= len(normal) / 2 else 0
        return np.sort(order[count:]), np.sort(order[:count])

    def shortage(self, false_alarm_rate: float, snippet_frames: int) -> str:
        """Return what is lacking for a threshold at `false_alarm_rate`, with snippets of `snippet_frames`."""
        lengths, needed = np.diff(self.bounds[~self.anomalous])[:, 0], snippets_needed(false_alarm_rate)
        more = max(1, 2 * math.ceil(needed / lengths.mean()) - len(lengths))
        if lengths.sum() > 4 * needed and lengths.max() > needed:
            return "Cut its videos into shorter clips, as with --clip-frames 30, or add a normal video."
        frames = round(more * lengths.mean()) * snippet_frames
        return f"It needs at least {frames:,} more normal frames, and several times that for a steady one."


def snippets_needed(false_alarm_rate: float) -> int:
    """Return the fewest normal snippets from which a threshold for `false_alarm_rate` can be set."""
    return math.ceil(1 / false_alarm_rate - 1e-9) - 1


def alarm_threshold(normal_scores: np.ndarray, false_alarm_rate: float) -> float | None:
    """Return the score that held-out snippets pass at `false_alarm_rate`, from their `normal_scores` (T,).

    It is None if they are too few for that rate.
    """
    from malcom.detectors.calibration import threshold

    if len(normal_scores) < snippets_needed(false_alarm_rate):
        return None
    return threshold(np.sort(normal_scores), max(false_alarm_rate, 1 / (len(normal_scores) + 1)))


def cut_clips(
    videos: Sequence[tuple[Features, np.ndarray | None]], snippet_frames: int, clip_frames: int | None
) -> Clips:
    """Cut `videos` into clips of `clip_frames` frames, or keep them whole for None.

    Each video is its features, for snippets of `snippet_frames`, and its anomalous frames (bool) or None.
    A snippet belongs to the clip in which it starts. A video whose anomaly has no frame numbers stays
    whole, since none of its parts could be labelled.
    """
    bounds, anomalous, offset = [], [], 0
    for features, truth in videos:
        count = len(features.rows)
        length = clip_frames if clip_frames and truth is not None else count * snippet_frames
        _, starts = np.unique(np.arange(count) * snippet_frames // length, return_index=True)
        for start, stop in zip(starts, [*starts[1:], count], strict=True):
            bounds.append((offset + start, offset + stop))
            anomalous.append(truth is None or truth[features.cut.frames_of(start, stop)].any())
        offset += count
    rows = np.concatenate([features.rows for features, _ in videos])
    return Clips(rows, np.array(bounds, dtype=np.int64), np.array(anomalous, dtype=bool))
