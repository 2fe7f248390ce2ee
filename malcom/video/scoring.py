"""The flagged stretches of a new video."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, starmap
from pathlib import Path

import numpy as np

from malcom.analysis.heat_maps import heat_colours
from malcom.scorers.places import enlarge
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.storage import atomic_write
from malcom.video.clock import rate_of
from malcom.video.flow import draw_arrows
from malcom.video.frames import USUAL_RATE, read_frames, write_video
from malcom.video.model import SavedSite
from malcom.video.motion import arrow_lines, flows_of
from malcom.video.network import SnippetNetwork, each
from malcom.video.settings import HEADS
from malcom.video.snippets import Features, is_ready_made, video_features


@dataclass(frozen=True)
class Stretch:
    """A run of flagged frames, with its highest score."""

    first_frame: int
    last_frame: int
    """Counted from 1, both ends included."""
    peak: float
    seconds: tuple[float, float] | None = None
    """When it begins and ends, where the file says."""
    reason: str = ""
    """Its "look", "motion" or "look and motion". Empty for a detector that has no such parts."""

    def __str__(self) -> str:
        times = " ({} to {})".format(*map(_clock, self.seconds)) if self.seconds else ""
        why = f", for its {self.reason}" if self.reason else ""
        return f"frames {self.first_frame} to {self.last_frame}{times}, peak {self.peak:.3f}{why}"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(max(0, round(10 * seconds)), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def flagged_stretches(
    scores: np.ndarray, threshold: float, parts: Mapping[str, np.ndarray], times: np.ndarray | None
) -> list[Stretch]:
    """Return the runs of frames whose `scores` (frames,) pass `threshold`, in order.

    A run's reason is the one of `parts` (frames,) that passes most often, and any that passes half as often.
    `times` (frames,) are in seconds.
    """
    found, pause = [], 0 if times is None else np.median(np.diff(times))
    edges = np.flatnonzero(np.diff(scores > threshold, prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        seconds = None if times is None else (float(times[start]), float(times[stop - 1] + pause))
        passes = {name: (part[start:stop] > threshold).sum() for name, part in parts.items()}
        reason = " and ".join(name for name, count in passes.items() if 2 * count >= max(passes.values()))
        found.append(Stretch(start + 1, stop, float(scores[start:stop].max()), seconds, reason))
    return found


class Scorer:
    """Scores new videos with a `saved` site. `detector` and `threshold` default to the site's own.

    `frame_rate` is that of videos without a clock, which by default have the rate that they had in training.
    """

    def __init__(
        self,
        saved: SavedSite,
        detector: str | None = None,
        threshold: float | None = None,
        frame_rate: float | None = None,
    ) -> None:
        self.saved = saved
        self.network = SnippetNetwork(
            replace(saved.reading, frame_rate=frame_rate or saved.reading.frame_rate)
        )
        self.detector = saved.model.choose(detector)
        threshold = saved.model.thresholds[self.detector] if threshold is None else threshold
        if threshold is None:
            raise MalcomError(
                f"{saved.model.site} has no threshold, as it had too few normal clips. Train it with more, "
                "or give one with --threshold."
            )
        self.threshold = threshold

    def flagged(self, path: Path) -> list[Stretch]:
        """Return the stretches of the video `path` that score above the threshold, in order."""
        scores, parts, times = self._score(path)
        return flagged_stretches(scores, self.threshold, parts, times)

    def write_maps(self, path: Path, flagged: Sequence[Stretch], folder: Path) -> None:
        """Write each of the stretches `flagged` in the video `path` to `folder`, with its heat and motion."""
        model = self.saved.model
        places, features = model.places, video_features(path, self.network, model.rate)
        assert places is not None
        heat = places.heat(path, features, self.network)
        arrows = model.motion.arrows(flows_of(path, features, places.size)) if model.motion else None

        def painted(number: int, frame: np.ndarray) -> np.ndarray:
            snippet = features.cut.owners[number]
            grid = places.scale.warmth(heat[snippet, None].astype(np.float32))
            colours = heat_colours(enlarge(grid, frame.shape[:2])[0])
            picture = np.rint(frame + (colours[..., :3] - frame) * colours[..., 3:] / 255).astype(np.uint8)
            if arrows is not None:
                draw_arrows(picture, arrow_lines(arrows[snippet], model.speed_limit))
            return picture

        frames, done = enumerate(read_frames(path, colour=True)), 0
        rate = int(np.clip(round(rate_of(features.times) or model.rate or USUAL_RATE), 1, 120))
        for stretch in flagged:
            first, last = stretch.first_frame, stretch.last_frame
            with atomic_write(folder / f"{path.name}.{first}-{last}.mp4", outputs.CLIP) as scratch:
                write_video(scratch, starmap(painted, islice(frames, first - 1 - done, last - done)), rate)
            done = last

    def _score(self, path: Path) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray | None]:
        """Each frame's score, its parts, and its time."""
        model = self.saved.model
        places = None if self.detector in HEADS else model.places
        if is_ready_made(path):
            if places:
                raise MalcomError(
                    f"{self.detector} needs pictures, and {path} holds features. Add --detector fused."
                )
        elif self.saved.network_key is None:
            raise MalcomError(f"{model.site} was trained on .npy features, and {path} is not such a file.")
        elif self.saved.network_key != self.network.key:
            raise MalcomError(f"The network {self.network.name} has changed since {model.site} was trained.")

        def score(video: Path) -> tuple[np.ndarray, dict[str, np.ndarray], Features]:
            features = video_features(video, self.network, model.rate)
            if features.rows.shape[1:] != model.centre.shape:
                raise MalcomError(
                    f"{video} has features of shape {features.rows.shape[1:]}, "
                    f"and {model.site} was trained on {model.centre.shape}."
                )
            heat = (
                places.heat(video, features, self.network) if places and self.detector != "motion" else None
            )
            speeds = None
            if places and model.motion and self.detector != "patch-knn":
                speeds = model.motion.scores(flows_of(video, features, places.size))
            raw = model.unsmoothed(features.rows, heat, speeds)
            return model.finished(raw)[self.detector], model.parts(self.detector, raw), features

        ((scores, parts, features),) = each(score, [path])
        warn(*features.warnings)
        if features.times is not None and model.rate is None:
            warn(
                f"The site {model.site} has no recorded frame rate, so footage at another rate than its own "
                "is misjudged. Train it again; for folders of frames, with --frame-rate."
            )
        by_frame = {name: features.per_frame(part) for name, part in parts.items()}
        return features.per_frame(scores), by_frame, features.times
