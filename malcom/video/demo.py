"""Four synthetic sites, made from the bundled images.

Clothes stroll through each scene. The anomaly is a sandal or a bag, which the bundled network has
never seen, hurrying across. The two halls look alike, and so do the two yards.
"""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from malcom.support.errors import MalcomError
from malcom.support.paths import assets_folder, cache_folder
from malcom.support.progress import Progress, silent
from malcom.support.text import csv_text
from malcom.video.folder import COLUMNS, TABLE
from malcom.video.frames import write_video
from malcom.video.settings import Reading, Training

VERSION = 2
READING = Reading(network="fashion", clip_frames=20)
TRAINING = Training(steps=5, learning_rate=2e-3)
HEIGHT, WIDTH = 72, 112
FRAMES = 120
VIDEOS = 8
SIDE = 28


@dataclass(frozen=True)
class Scene:
    """The look of one synthetic site, and which of its videos have an anomaly."""

    tiled: bool
    walkers: int
    pace: float
    """Pixels a frame."""
    with_anomaly: tuple[int, ...]
    """Which videos, counted from 1. The odd ones are those that `evaluate` trains on."""


SCENES = {
    "east-hall": Scene(True, 3, 0.7, (1, 2, 3, 4, 5, 6)),
    "west-hall": Scene(True, 4, 0.8, (1, 2, 4, 6)),
    "north-yard": Scene(False, 3, 1.1, (1, 2, 3, 4, 5, 6)),
    "south-yard": Scene(False, 4, 1.2, (1, 2, 4, 6)),
}


def demo_folder(progress: Progress = silent) -> Path:
    """The demo in the cache, written on the first call."""
    folder = cache_folder() / f"video-demo-{VERSION}"
    if not (folder / TABLE).is_file():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                write_demo(Path(scratch, "demo"), progress)
                if not (folder / TABLE).is_file():  # another process may have been quicker
                    shutil.rmtree(folder, ignore_errors=True)
                    Path(scratch, "demo").rename(folder)
        except OSError as error:
            raise MalcomError(f"The demo cannot be written to {folder}: {error.strerror}.") from error
    return folder


def write_demo(folder: Path, progress: Progress = silent) -> None:
    """Write the four sites' videos and their anomalies.csv into `folder`."""
    rows = []
    for index, (site, scene) in enumerate(SCENES.items()):
        (folder / site).mkdir(parents=True)
        background = _background(scene, np.random.default_rng(index))
        for number in range(1, VIDEOS + 1):
            progress("Making the videos", index * VIDEOS + number - 1, len(SCENES) * VIDEOS)
            name, (movers, random) = f"synthetic-{number}.mp4", cast(site, number)
            if number in scene.with_anomaly:
                # The anomaly counts while at least a third of it is in the picture.
                seen = np.flatnonzero(np.abs(movers[-1].lefts + (SIDE - WIDTH) / 2) < WIDTH / 2 + SIDE / 6)
                rows.append([site, name, seen[0] + 1, seen[-1] + 1])
            write_video(folder / site / name, _frames(background, movers, random))
    (folder / TABLE).write_text(csv_text(COLUMNS, rows), encoding="utf-8")


@dataclass(frozen=True)
class _Mover:
    image: np.ndarray
    top: int
    lefts: np.ndarray
    """(frames,): where its left edge is."""


def cast(site: str, number: int) -> tuple[list[_Mover], np.random.Generator]:
    """Return what moves in video `number` of `site`, with any anomaly last, and the video's random stream."""
    scene, index = SCENES[site], list(SCENES).index(site)
    random = np.random.default_rng([index, number])
    regulars = _images(assets_folder(), "fashion-test")[index * scene.walkers :][: scene.walkers]
    speeds = scene.pace * np.linspace(0.7, 1.2, scene.walkers)
    lanes = np.linspace(0, HEIGHT - SIDE, scene.walkers).astype(int).tolist()
    movers = [_walker(*each, random) for each in zip(regulars, speeds, lanes, strict=True)]
    if number in scene.with_anomaly:
        movers.append(_runner(_images(assets_folder(), "fashion-unseen"), scene.pace, random))
    return movers, random


@cache
def _images(folder: Path, name: str) -> np.ndarray:
    with np.load(folder / "images" / f"{name}.npz") as file:
        return file["images"][:500].reshape(-1, SIDE, SIDE).astype(np.float32)


def _background(scene: Scene, random: np.random.Generator) -> np.ndarray:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    pattern = (x // 14 + y // 12) % 2 if scene.tiled else 0.5 + 0.5 * np.sin((x + 2 * y) / 5)
    lamp_y, lamp_x = random.uniform(0, HEIGHT), random.uniform(0, WIDTH)
    lamp = np.exp(-((x - lamp_x) ** 2 + (y - lamp_y) ** 2) / 2000)
    return 18 + 30 * pattern + 30 * lamp


def _walker(image: np.ndarray, speed: float, lane: int, random: np.random.Generator) -> _Mover:
    """An image that moves to and fro in its lane, and never leaves the picture."""
    span = WIDTH - SIDE
    lefts = np.abs((random.uniform(0, 2 * span) + speed * np.arange(FRAMES)) % (2 * span) - span)
    return _Mover(image, lane, lefts)


def _runner(images: np.ndarray, pace: float, random: np.random.Generator) -> _Mover:
    speed = (pace + random.uniform(2.5, 4)) * random.choice([-1, 1])
    lefts = (WIDTH - SIDE) / 2 + speed * (np.arange(FRAMES) - random.uniform(25, FRAMES - 25))
    return _Mover(random.choice(images), int(random.integers(HEIGHT - SIDE)), lefts)


def _frames(
    background: np.ndarray, movers: list[_Mover], random: np.random.Generator
) -> Iterator[np.ndarray]:
    for time in range(FRAMES):
        canvas = np.pad(background, ((0, 0), (SIDE, SIDE + 1)))
        for mover in movers:
            left, fraction = divmod(mover.lefts[time] + SIDE, 1)
            if 0 <= left <= WIDTH + SIDE:
                image = np.zeros((SIDE, SIDE + 1))  # one column more, for a place between two pixels
                image[:, :-1] += (1 - fraction) * mover.image
                image[:, 1:] += fraction * mover.image
                area = canvas[mover.top : mover.top + SIDE, int(left) : int(left) + SIDE + 1]
                area[:] = area * (1 - np.minimum(image / 60, 1)) + image
        noisy = canvas[:, SIDE : SIDE + WIDTH] + random.normal(0, 1.5, background.shape)
        yield noisy.clip(0, 255).astype(np.uint8)
