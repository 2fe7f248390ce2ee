"""A video as features: one 3×D array for every snippet of a few frames, cached on disk."""

import os
import tokenize
from array import array as typed_list
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from malcom.data.fingerprints import hash_files
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.storage import digest
from malcom.video.files import frame_files, warnings_about_frames
from malcom.video.frames import PICKED_FRAMES, cut_snippets, read_frames, warnings_about_times
from malcom.video.network import SnippetNetwork

FEATURES_VERSION = 2
BATCH = 2
SCENE_SIDE = 64
SCENE_SAMPLES = 32


@dataclass(frozen=True)
class Features:
    """A video's features: one entry of `rows` for each of its T snippets."""

    rows: np.ndarray
    """(T, 3, D) float32: mean, standard deviation and maximum. (T, 1, D) for a T×D `.npy`."""
    frames: int
    scene: np.ndarray | None
    """The median frame, (64, 64) uint8. Ready-made features have none."""
    times: np.ndarray | None = None
    """(frames,): the second at which each is shown, where the file says."""
    warnings: tuple[str, ...] = ()
    """Signs of missing or stray frames. The caller raises them, as a worker thread's would be lost."""


def is_ready_made(path: Path) -> bool:
    """Whether `path` names an `.npy` file of features, and not footage."""
    return path.suffix.lower() == ".npy" and not os.path.isdir(path)  # noqa: PTH112


def video_features(path: Path, network: SnippetNetwork, snippet_frames: int) -> Features:
    """Return the features that `network` gives for each `snippet_frames` frames of `path`.

    `path` is a video file or a folder of frames, whose features are cached, or an `.npy` file of features.
    """
    if not os.path.exists(path):  # noqa: PTH110 (pathlib raises on an overlong name)
        raise MalcomError(f"{path} does not exist.")
    if is_ready_made(path):
        rows = _read_npy(path)
        return Features(rows, len(rows) * snippet_frames, None)
    if snippet_frames < PICKED_FRAMES:
        raise MalcomError(f"A snippet of {path} needs at least {PICKED_FRAMES} frames, not {snippet_frames}.")
    content = hash_files([str(file) for file in (frame_files(path) if path.is_dir() else [path])])
    key = digest("video", FEATURES_VERSION, content, network.key, snippet_frames)
    arrays = cache.arrays(key, lambda: _extract(path, network, snippet_frames))
    frames, times = int(arrays["frames"][0]), arrays.get("times")
    if frames == 1:
        raise MalcomError(
            f"{path} is a single picture, not a video. Give frames as a folder of files, one each."
        )
    warnings = warnings_about_frames(path) if path.is_dir() else []
    warnings += [] if times is None else warnings_about_times(path, times)
    return Features(arrays["rows"], frames, arrays["scene"], times, tuple(warnings))


def per_frame(snippet_values: np.ndarray, frames: int, snippet_frames: int) -> np.ndarray:
    """Repeat each of `snippet_values` (T,) for its `snippet_frames` frames, and return (frames,)."""
    return np.repeat(snippet_values, snippet_frames)[:frames]


def smoothed(scores: np.ndarray) -> np.ndarray:
    """Return `scores` (T,), each averaged with its neighbours by the weights 1 4 6 4 1."""
    return np.convolve(np.pad(scores, 2, mode="edge"), np.array([1, 4, 6, 4, 1]) / 16, mode="valid")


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


def _extract(path: Path, network: SnippetNetwork, snippet_frames: int) -> dict[str, np.ndarray]:
    sampler, times = _SceneSampler(), typed_list("d")
    # One growing buffer: small arrays kept between large passing ones would fragment the heap.
    buffer, shape = bytearray(), (3, 0)
    frames = map(sampler.watch, read_frames(path, times=times))
    snippets = cut_snippets(frames, snippet_frames, network.stages().frames)
    while batch := list(islice(snippets, BATCH)):
        rows = network.stages().rows(np.stack(batch))
        if not np.isfinite(rows).all():
            raise MalcomError(f"The network {network.name} gave NaN or infinity for {path}.")
        buffer += rows.tobytes()
        shape = rows.shape[1:]
    rows = np.frombuffer(buffer, np.float32).reshape(-1, *shape)
    timed = {"times": np.sort(times)} if len(times) == sampler.count else {}
    return {"rows": rows, "frames": np.array([sampler.count]), "scene": sampler.median()} | timed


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
