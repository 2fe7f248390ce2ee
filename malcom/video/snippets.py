"""A video as features: one 3×D array for every snippet of a few frames, cached on disk."""

import os
import tokenize
from array import array as typed_list
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from malcom.data.fingerprints import hash_files
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.storage import digest
from malcom.video.clock import Cut, rate_of
from malcom.video.files import frame_files, warnings_about_frames
from malcom.video.frames import PICKED_FRAMES, read_frames, warnings_about_times
from malcom.video.network import SnippetNetwork

FEATURES_VERSION = 3
BATCH = 2
SCENE_SIDE = 64
SCENE_SAMPLES = 32
CHANGE_PIXELS = 4


@dataclass(frozen=True)
class Features:
    """A video's features: one entry of `rows` for each of its T snippets."""

    rows: np.ndarray
    """(T, 3, D) float32: mean, standard deviation and maximum. (T, 1, D) for a T×D `.npy`."""
    cut: Cut
    scene: np.ndarray | None = None
    """The median frame, (64, 64) uint8. Ready-made features have none."""
    times: np.ndarray | None = None
    """(frames,): the second at which each is shown, where the file says."""
    warnings: tuple[str, ...] = ()
    """Signs of missing or stray frames. The caller raises them, as a worker thread's would be lost."""
    key: str = ""
    """A hash of the footage and its cut."""

    @property
    def frames(self) -> int:
        """The number of frames in the file."""
        return len(self.cut.owners)

    def per_frame(self, values: np.ndarray) -> np.ndarray:
        """Return (frames, ...): for each frame of the file, its snippet's entry in `values` (T, ...)."""
        return values[self.cut.owners]


@dataclass(frozen=True)
class Survey:
    """What one pass over a video's frames tells, without a network."""

    content: str
    """A hash of its files."""
    times: np.ndarray | None
    changes: np.ndarray
    """(frames,): each frame's largest local difference from the one before."""
    scene: np.ndarray

    @property
    def rate(self) -> float | None:
        """Its frames a second; None without a clock."""
        return rate_of(self.times)


def is_ready_made(path: Path) -> bool:
    """Whether `path` names an `.npy` file of features, and not footage."""
    return path.suffix.lower() == ".npy" and not os.path.isdir(path)  # noqa: PTH112


def survey(path: Path, frame_rate: float | None = None) -> Survey:
    """Survey the video or folder of frames `path`. If it has no clock, `frame_rate` gives it one."""
    content = hash_files([str(file) for file in (frame_files(path) if path.is_dir() else [path])])
    arrays = cache.arrays(digest("video survey", FEATURES_VERSION, content), lambda: _watch(path))
    if (frames := len(arrays["changes"])) == 1:
        raise MalcomError(
            f"{path} is a single picture, not a video. Give frames as a folder of files, one each."
        )
    times = arrays.get("times")
    if not rate_of(times):
        times = np.arange(frames) / frame_rate if frame_rate else None
    return Survey(content, times, arrays["changes"], arrays["scene"])


def video_features(
    path: Path, network: SnippetNetwork, rate: float | None = None, surveyed: Survey | None = None
) -> Features:
    """Return the features that `network` gives for each snippet of `path`.

    Args:
        path: a video file or a folder of frames, whose features are cached, or an `.npy` file of features.
        rate: the site's frames a second, to which the footage is brought. Footage without a clock is taken
            to have that rate. With None, frames are taken as they come.
        surveyed: the survey of `path`, if it has been made.
    """
    if not os.path.exists(path):  # noqa: PTH110 (pathlib raises on an overlong name)
        raise MalcomError(f"{path} does not exist.")
    length = network.snippet_frames
    if is_ready_made(path):
        rows = _read_npy(path)
        return Features(rows, Cut.plain(len(rows) * length, length))
    if length < PICKED_FRAMES:
        raise MalcomError(f"A snippet of {path} needs at least {PICKED_FRAMES} frames, not {length}.")
    surveyed = surveyed or survey(path, network.frame_rate)
    frames, times = len(surveyed.changes), surveyed.times
    if rate:
        clock = np.arange(frames) / rate if times is None else times
        cut = Cut.timed(path, clock, surveyed.changes, rate, length)
    else:
        cut = Cut.plain(frames, length)
    key = digest(FEATURES_VERSION, surveyed.content, cut.before, cut.after, cut.share, cut.ticks.round(3))
    rows = cache.arrays(digest("video", key, network.key), lambda: _extract(path, cut, network))["rows"]
    warnings = warnings_about_frames(path) if path.is_dir() else []
    warnings += [] if times is None else warnings_about_times(path, times)
    return Features(rows, cut, surveyed.scene, times, tuple(warnings), key)


def smoothed(scores: np.ndarray) -> np.ndarray:
    """Return `scores` (T,), each averaged with its neighbours by the weights 1 4 6 4 1."""
    return np.convolve(np.pad(scores, 2, mode="edge"), np.array([1, 4, 6, 4, 1]) / 16, mode="valid")


def trimmed(scores: np.ndarray) -> np.ndarray:
    """Return `smoothed(scores)`, lowered where smoothing has carried a high score past its ends.

    A stretch above any threshold then begins and ends with a snippet whose own score is above it.
    """

    def reach(own: np.ndarray, smooth: np.ndarray) -> np.ndarray:
        steps = zip(own.tolist(), smooth.tolist(), strict=True)
        levels = accumulate(steps, lambda level, step: min(max(level, step[0]), step[1]), initial=-np.inf)
        return np.fromiter(levels, float)[1:]

    smooth = smoothed(scores)
    return np.minimum(reach(scores, smooth), reach(scores[::-1], smooth[::-1])[::-1])


class _SceneSampler:
    """Counts the frames that pass, and keeps a bounded, evenly spaced sample of them."""

    def __init__(self) -> None:
        self.count = 0
        self._stride = 1
        self._kept: list[np.ndarray] = []

    def watch(self, frame: np.ndarray) -> np.ndarray:
        if self.count % self._stride == 0:
            small = Image.fromarray(frame).resize((SCENE_SIDE, SCENE_SIDE), Image.Resampling.BILINEAR)
            self._kept.append(np.asarray(small))
            if len(self._kept) == SCENE_SAMPLES:
                self._kept, self._stride = self._kept[::2], self._stride * 2
        self.count += 1
        return frame

    def median(self) -> np.ndarray:
        return np.median(self._kept, axis=0).round().astype(np.uint8)


def _watch(path: Path) -> dict[str, np.ndarray]:
    sampler, times, changes = _SceneSampler(), typed_list("d"), typed_list("f", [0])
    for one, other in pairwise(map(sampler.watch, read_frames(path, times=times))):
        difference = Image.fromarray(np.abs(np.subtract(other, one, dtype=np.float32)))
        changes.append(np.asarray(difference.reduce(CHANGE_PIXELS)).max())
    timed = {"times": np.sort(times)} if len(times) == sampler.count else {}
    return {"changes": np.array(changes), "scene": sampler.median()} | timed


def _extract(path: Path, cut: Cut, network: SnippetNetwork) -> dict[str, np.ndarray]:
    # One growing buffer: small arrays kept between large passing ones would fragment the heap.
    buffer, shape = bytearray(), (3, 0)
    snippets = cut.pictures(path, network.stages().frames)
    while batch := list(islice(snippets, BATCH)):
        rows = network.stages().rows(np.stack(batch))
        if not np.isfinite(rows).all():
            raise MalcomError(f"The network {network.name} gave NaN or infinity for {path}.")
        buffer += rows.tobytes()
        shape = rows.shape[1:]
    return {"rows": np.frombuffer(buffer, np.float32).reshape(-1, *shape)}


def _read_npy(path: Path) -> np.ndarray:
    try:
        # Mapped, so that a header which promises more than the file holds allocates nothing.
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, OverflowError, tokenize.TokenError) as error:
        raise MalcomError(f"{path} cannot be read as an array of numbers: {error}.") from error
    if array.dtype.kind not in "fiu":
        raise MalcomError(f"{path} holds {array.dtype} values, not numbers.")
    shaped = array[:, None] if array.ndim == 2 else array
    if shaped.ndim != 3 or shaped.shape[1] not in (1, 3) or shaped.size == 0:
        raise MalcomError(f"{path} has the shape {array.shape}; features are T×3×D or T×D, a row a snippet.")
    with np.errstate(over="ignore"):
        rows = np.array(shaped, dtype=np.float32, order="C")
    if not np.isfinite(rows).all():
        raise MalcomError(f"{path} holds NaN or infinity.")
    return rows
