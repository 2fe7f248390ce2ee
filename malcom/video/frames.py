"""Frames from a video file or a folder of pictures, one at a time."""

from collections.abc import Iterable, Iterator, MutableSequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from malcom.data.images import read_image
from malcom.support.errors import MalcomError
from malcom.video.files import VIDEO_SUFFIXES, frame_files

MAX_SIDE = 384
USUAL_RATE = 10
PICKED_FRAMES = 5
# A file that ends this much before the time that its header states has been cut off.
MISSING_SECONDS = 1.0
# A pause between two frames is a jump when it is this many of the usual ones.
JUMP_FRAMES = 3.5

Size = tuple[int, int]
"""Height and width."""


def read_frames(
    path: Path,
    *,
    colour: bool = False,
    max_side: int = MAX_SIDE,
    size: Size | None = None,
    times: MutableSequence[float] | None = None,
) -> Iterator[np.ndarray]:
    """Yield the frames of `path`, upright and of one size: uint8 (H, W), or (H, W, 3) with `colour`.

    That size is `size`, or else the first frame's, shrunk until no side passes `max_side`. `times` is
    given the second at which each frame is shown, where the file says.
    """
    for picture in map(read_image, frame_files(path)) if path.is_dir() else _decoded(path, colour, times):
        if size is None:
            scale = min(1.0, max_side / max(picture.size))
            size = max(1, round(picture.height * scale)), max(1, round(picture.width * scale))
        converted = picture.convert("RGB" if colour else "L")
        yield np.asarray(converted.resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=2.0))


def write_video(path: Path, frames: Iterable[np.ndarray], rate: int = USUAL_RATE) -> None:
    """Write uint8 `frames`, grey or RGB, to `path` at `rate`, as MPEG-4, which every FFmpeg can write."""
    import av

    with av.open(str(path), "w", None if path.suffix in VIDEO_SUFFIXES else "mp4") as container:
        stream = container.add_stream("mpeg4", rate=rate, options={"qmin": "2", "qmax": "2", "threads": "1"})
        for number, frame in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            picture = av.VideoFrame.from_ndarray(frame, format="gray" if frame.ndim == 2 else "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def warnings_about_times(path: Path, times: np.ndarray) -> list[str]:
    """Return a warning if the `times` (frames,) of the video `path` jump, or an empty list.

    FFmpeg skips damaged frames silently. It is not an error, since a camera may also pause.
    """
    pauses = np.diff(times, prepend=0.0)
    jumps = pauses > JUMP_FRAMES * np.median(pauses[1:])
    jumps[0] &= pauses[0] > MISSING_SECONDS
    if not jumps.any():
        return []
    first = int(jumps.argmax())
    return [
        f"{path} has no picture for {pauses[first]:.1f} s before frame {first + 1:,}: it pauses, or is "
        "damaged there. Frames are counted as they come, from 1."
    ]


def _open(path: Path) -> Any:
    import av

    # A title need not be UTF-8. PyAV 19 allows for that by itself, and has no such option.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        # A playlist under a video's name must not make FFmpeg fetch anything.
        container = av.open(str(path.resolve()), container_options={"protocol_whitelist": "file"}, **lenient)
    except (av.FFmpegError, OSError) as error:
        raise MalcomError(f"{path} cannot be read as a video: {error.strerror}.") from error
    if not container.streams.video or container.format.name == "tty":  # FFmpeg opens a text file as a video
        container.close()
        raise MalcomError(f"{path} cannot be read as a video: it has no picture track.")
    return container


def _decoded(path: Path, colour: bool, times: MutableSequence[float] | None) -> Iterator[Image.Image]:
    import av

    with _open(path) as container:
        stream = container.streams.video[0]
        # Matroska's clock starts at 0; a broadcast's starts anywhere.
        origin = 0.0 if "matroska" in container.format.name else (container.start_time or 0) / av.time_base
        if container.format.flags & av.format.Flags.no_timestamps.value:  # FFmpeg makes up a raw stream's
            times = None
        count, start, end, end_of_any_track = 0, None, None, 0.0
        try:
            for packet in container.demux():
                if packet.pts is not None:
                    packet_end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    end_of_any_track = max(end_of_any_track, packet_end)
                for frame in packet.decode() if packet.stream is stream else ():
                    count += 1
                    if frame.time is not None:
                        start = frame.time if start is None else start
                        end = frame.time + float((frame.duration or 0) * frame.time_base)
                        if times is not None:
                            times.append(frame.time - origin)
                    pixels = frame.to_ndarray(format="rgb24" if colour else "gray")
                    yield Image.fromarray(np.rot90(pixels, round(frame.rotation / 90)))
        except av.FFmpegError as error:
            raise MalcomError(f"{path} is damaged after frame {count:,}: {error.strerror}.") from error
        if count == 0:
            raise MalcomError(f"{path} cannot be read as a video: it has no frames.")
        if start is None or end is None:
            return
        found, stated = end - start, _seconds_of_track(container, stream)
        if stated is None:
            found, stated = end_of_any_track, (container.duration or 0) / av.time_base
        if found < stated - MISSING_SECONDS:
            raise MalcomError(f"{path} is cut off: it ends after {found:.1f} s of {stated:.1f} s.")


def _seconds_of_track(container: Any, stream: Any) -> float | None:
    """How long the header says that the picture track is; None where it speaks only of the whole file."""
    if container.format.name == "avi":  # FFmpeg fits an AVI's duration to the file's size
        return float(stream.frames * stream.time_base)
    if stream.duration and container.format.name != "asf":
        return float(stream.duration * stream.time_base)
    return None
