"""The flagged stretches of a new video."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, starmap
from pathlib import Path

import numpy as np

from malcom.analysis.heat_maps import heat_colours
from malcom.scorers.places import enlarge
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.storage import atomic_write
from malcom.video.frames import USUAL_RATE, frame_rate, read_frames, write_video
from malcom.video.model import SavedSite
from malcom.video.network import SnippetNetwork, each
from malcom.video.settings import HEADS
from malcom.video.snippets import Features, is_ready_made, per_frame, video_features


@dataclass(frozen=True)
class Stretch:
    """A run of flagged frames, with its highest score."""

    first_frame: int
    last_frame: int
    """Counted from 1, both ends included."""
    peak: float
    seconds: tuple[float, float] | None = None
    """When it begins and ends, where the file says."""

    def __str__(self) -> str:
        times = " ({} to {})".format(*map(_clock, self.seconds)) if self.seconds else ""
        return f"frames {self.first_frame} to {self.last_frame}{times}, peak {self.peak:.3f}"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(max(0, round(10 * seconds)), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def stretches(flags: np.ndarray) -> list[tuple[int, int]]:
    """Return the runs of True in `flags` (frames,) as (first, last), counted from 1."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [(int(start) + 1, int(stop)) for start, stop in edges.reshape(-1, 2)]


class Scorer:
    """Scores new videos with a `saved` site. `detector` and `threshold` default to the site's own."""

    def __init__(self, saved: SavedSite, detector: str | None = None, threshold: float | None = None) -> None:
        self.saved = saved
        self.network = SnippetNetwork(saved.reading)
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
        scores, starts = self._scores_and_times(path)
        found, pause = [], 0 if starts is None else np.median(np.diff(starts))
        for first, last in stretches(scores > self.threshold):
            seconds = None if starts is None else (float(starts[first - 1]), float(starts[last - 1] + pause))
            found.append(Stretch(first, last, float(scores[first - 1 : last].max()), seconds))
        return found

    def write_maps(self, path: Path, flagged: Sequence[Stretch], folder: Path) -> None:
        """Write each of the stretches `flagged` in the video `path` to `folder`, with its heat map."""
        places, length = self.saved.model.places, self.saved.reading.snippet_frames
        assert places is not None
        heat = places.heat(path, video_features(path, self.network, length), self.network)

        def painted(number: int, frame: np.ndarray) -> np.ndarray:
            grid = places.scale.warmth(heat[number // length, None].astype(np.float32))
            colours = heat_colours(enlarge(grid, frame.shape[:2])[0])
            return np.rint(frame + (colours[..., :3] - frame) * colours[..., 3:] / 255).astype(np.uint8)

        frames, done = enumerate(read_frames(path, colour=True)), 0
        rate = int(np.clip(round(frame_rate(path) or USUAL_RATE), 1, 120))
        for stretch in flagged:
            first, last = stretch.first_frame, stretch.last_frame
            with atomic_write(folder / f"{path.name}.{first}-{last}.mp4", outputs.CLIP) as scratch:
                write_video(scratch, starmap(painted, islice(frames, first - 1 - done, last - done)), rate)
            done = last

    def _scores_and_times(self, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
        model, snippet_frames = self.saved.model, self.saved.reading.snippet_frames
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

        def score(video: Path) -> tuple[np.ndarray, Features]:
            features = video_features(video, self.network, snippet_frames)
            if features.rows.shape[1:] != model.centre.shape:
                raise MalcomError(
                    f"{video} has features of shape {features.rows.shape[1:]}, "
                    f"and {model.site} was trained on {model.centre.shape}."
                )
            heat = places.heat(video, features, self.network) if places else None
            return model.scores(features.rows, heat)[self.detector], features

        ((scores, features),) = each(score, [path])
        warn(*features.warnings)
        return per_frame(scores, features.frames, snippet_frames), features.times
