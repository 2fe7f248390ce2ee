"""Which files are footage, and the order of the frames in a folder."""

import re
from collections import Counter
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

from malcom.support.errors import MalcomError

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265"}
    | {".hevc", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
    | {".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
NOTE_SUFFIXES = frozenset({".csv", ".db", ".ini", ".json", ".log", ".m", ".md", ".srt", ".txt", ".xml"})
WHOLE_NUMBER = re.compile(r"([0-9]+)")
DECIMAL = re.compile(r"([0-9]+(?:\.[0-9]+)?)")


def visible(folder: Path) -> list[Path]:
    """What a folder holds, in name order, without what operating systems leave there."""
    try:
        return sorted(
            (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir"))),
            key=lambda path: path.name,
        )
    except OSError as error:
        raise MalcomError(f"{folder} cannot be read: {error.strerror}.") from error


def frame_files(folder: Path) -> list[Path]:
    """The pictures of a folder, with frame2 before frame10, and 0.05 before 0.1."""
    entries = visible(folder)
    if video := next((path for path in entries if path.suffix.lower() in VIDEO_SUFFIXES), None):
        raise MalcomError(
            f"{folder} holds the video {video.name}, but a folder is read as the frames of one video. "
            "Name each video itself, or put it directly in its site's folder."
        )
    pictures = [path for path in entries if path.suffix.lower() in PICTURE_SUFFIXES]
    if not pictures:
        raise MalcomError(f"{folder} holds no pictures, so it cannot be read as the frames of a video.")
    # A fraction that ends in 0, as in cam1.10, is a count or has a fixed width.
    decimals = all(
        len(DECIMAL.findall(it.stem)) == 1 and not re.search(r"\.\d+0(?!\d)", it.stem) for it in pictures
    )

    def order(path: Path) -> list[Any]:
        parts = (DECIMAL if decimals else WHOLE_NUMBER).split(path.stem.casefold())
        return [Decimal(part) if position % 2 else part for position, part in enumerate(parts)]

    pictures.sort(key=order)
    for one, other in pairwise(pictures):
        if one.stem == other.stem:
            raise MalcomError(f"{one} and {other.name} look like one frame twice. Keep one.")
    return pictures


def warnings_about_frames(folder: Path) -> list[str]:
    """Return warnings if the names in `folder` suggest a stray picture or a missing frame."""
    pictures = frame_files(folder)
    examples = {DECIMAL.sub("0", path.name.casefold()): path.name for path in reversed(pictures)}
    if len(examples) > 1:
        one, other, *_ = sorted(examples.values())
        return [f"{folder} mixes kinds of names, as {one} and {other}. All are taken as frames."]
    numbers = [WHOLE_NUMBER.findall(path.stem) for path in pictures]
    if len(numbers) < 2 or any(
        each[:-1] != numbers[0][:-1] or "." in path.stem for each, path in zip(numbers, pictures, strict=True)
    ):
        return []
    steps = [int(later[-1]) - int(earlier[-1]) for earlier, later in pairwise(numbers)]
    ((usual, _),) = Counter(steps).most_common(1)
    for path, step in zip(pictures, steps, strict=False):
        if step >= 2 * usual:
            return [
                f"The numbers in {folder} jump after {path.name}. Frames are counted as they come, from 1."
            ]
    return []
