"""Frames from a video file or a folder of pictures, one at a time."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from malcom.errors import MalcomError

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".gif", ".h264", ".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"}
)
PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
MAX_SIDE = 384
# A file that ends this much before the time that its header states has been cut off.
MISSING_SECONDS = 1.0

Size = tuple[int, int]
"""Height and width."""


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
    """The pictures of a folder, with frame2 before frame10."""
    pictures = [path for path in visible(folder) if path.suffix.lower() in PICTURE_SUFFIXES]
    return sorted(pictures, key=_numeric_order)


def read_frames(
    path: Path, *, colour: bool = False, max_side: int = MAX_SIDE, size: Size | None = None
) -> Iterator[np.ndarray]:
    """Upright uint8 frames, (H, W) or in colour (H, W, 3), all of one size.

    That size is `size`, or else the first frame's, shrunk until no side passes `max_side`.
    """
    for picture in _pictures(path) if path.is_dir() else _decoded(path, colour):
        if size is None:
            scale = min(1.0, max_side / max(picture.size))
            size = max(1, round(picture.height * scale)), max(1, round(picture.width * scale))
        converted = picture.convert("RGB" if colour else "L")
        yield np.asarray(converted.resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=2.0))


def frame_rate(path: Path) -> float | None:
    """Frames a second, where the file says."""
    if path.is_dir() or path.suffix.lower() == ".npy":
        return None
    with _open(path) as container:
        rate = container.streams.video[0].average_rate
        return float(rate) if rate else None


def _numeric_order(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def _pictures(folder: Path) -> Iterator[Image.Image]:
    from malcom.data.images import read_image

    files = frame_files(folder)
    if not files:
        raise MalcomError(f"{folder} holds no pictures, so it cannot be read as the frames of a video.")
    return map(read_image, files)


def _open(path: Path) -> Any:
    import av

    try:
        # A playlist under a video's name must not make FFmpeg fetch anything.
        container = av.open(
            str(path.resolve()), container_options={"protocol_whitelist": "file"}, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError) as error:
        raise MalcomError(f"{path} cannot be read as a video: {error.strerror}.") from error
    if not container.streams.video:
        container.close()
        raise MalcomError(f"{path} cannot be read as a video: it has no picture track.")
    return container


def _decoded(path: Path, colour: bool) -> Iterator[Image.Image]:
    import av

    with _open(path) as container:
        stream = container.streams.video[0]
        count, start, end = 0, None, None
        try:
            for frame in container.decode(stream):
                count += 1
                if frame.time is not None:
                    start = frame.time if start is None else start
                    end = frame.time + float((frame.duration or 0) * frame.time_base)
                pixels = frame.to_ndarray(format="rgb24" if colour else "gray")
                yield Image.fromarray(np.rot90(pixels, round(frame.rotation / 90)))
        except av.FFmpegError as error:
            raise MalcomError(f"{path} is damaged after frame {count:,}: {error.strerror}.") from error
        if count == 0:
            raise MalcomError(f"{path} cannot be read as a video: it has no frames.")
        stated = _stated_seconds(container, stream)
        if start is not None and end is not None and end - start < stated - MISSING_SECONDS:
            raise MalcomError(f"{path} is cut off: it ends after {end - start:.1f} s of {stated:.1f} s.")


def _stated_seconds(container: Any, stream: Any) -> float:
    """How long the header says that the picture track is; 0 where it does not say."""
    if container.format.name == "avi":  # FFmpeg fits an AVI's duration to the file's size
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    alone = len(container.streams) == 1 and not container.start_time
    return (container.duration or 0) / 1e6 if alone else 0.0
