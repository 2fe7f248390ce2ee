"""Give a Pillow image the pixels that its file would get."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image

from malcom.data import images
from malcom.data.depth import SENSOR_WHITES
from malcom.support.errors import MalcomError

_guard = threading.Lock()
# Threads cannot share an image's open file, so each image that is being read has a lock.
_reading: "WeakValueDictionary[int, threading.RLock]" = WeakValueDictionary()


@contextmanager
def displayed(picture: Image.Image, name: str, side: int, white: float | None) -> Iterator[Image.Image]:
    """Yield `picture` as `images.decoded` yields a file, with the same `side` and `white`.

    One that is not loaded yet is decoded from its file and stays unloaded, so a long list of them takes no
    memory. Messages call it `name` if it has no file name.
    """
    name = str(getattr(picture, "filename", "") or name)
    with _guard:
        lock = _reading.setdefault(id(picture), threading.RLock())
    with lock, ExitStack() as stack:
        if (file := _unread_file(picture)) is not None:
            stack.callback(file.seek, file.tell())
        if (source := file or _unchanged_file(picture)) is not None:
            yield stack.enter_context(images.decoded(source, name, side, white, page=picture.tell()))
        else:
            stack.enter_context(images.DECODING.reserve(images.bytes_needed(picture)))
            yield _own_pixels(picture, name, white)


def _unread_file(picture: Any) -> Any:
    """The open file of a picture that Pillow has not decoded yet, or None."""
    if not images.is_readable_format(picture) or picture.fp is None or getattr(picture.fp, "closed", False):
        return None
    # WebP and AVIF list no tiles until they are loaded, and Pillow has no public way to ask.
    is_unread = bool(picture.tile) or picture._im is None
    return picture.fp if is_unread and (picture.format == "TIFF" or not picture.tell()) else None


def _unchanged_file(picture: Any) -> Path | None:
    """The file of a loaded picture that nobody has drawn on, where Pillow's own pixels would not serve."""
    if images.is_readable_format(picture) and picture.filename:
        format_ = "JPEG" if picture.format == "MPO" else picture.format
        # The file may be gone or replaced by now. The picture's own pixels are then all there is.
        with suppress(Exception), Image.open(picture.filename, formats=[format_]) as again:
            again.seek(picture.tell() if picture.format == "TIFF" else 0)
            if images.pillow_decodes_otherwise(again) and again.tell() == picture.tell():
                with images.DECODING.reserve(images.bytes_needed(again)):
                    again.load()  # which may change the size of a rotated TIFF
                    if (again.size, again.tobytes()) == (picture.size, picture.tobytes()):
                        return Path(picture.filename)
    return None


def _own_pixels(picture: Image.Image, name: str, white: float | None) -> Image.Image:
    try:
        shown = images.as_displayed(picture, white)
    except MalcomError as error:
        raise MalcomError(f"{name} cannot be shown: {error}.") from error
    except Exception as error:  # Each decoder has errors of its own.
        is_closed = getattr(picture, "fp", True) is None
        cause = "pass it inside its with block, or call its load() there" if is_closed else error
        raise MalcomError(f"{name} is cut off, damaged or closed ({cause}).") from error
    if white is None or not SENSOR_WHITES[0] < white <= SENSOR_WHITES[-2] or shown.mode != "RGB":
        return shown
    if 0 < np.max(shown.getextrema()) <= white // 256:
        raise MalcomError(
            f"{name} seems to hold only the upper 8 bits of a 16-bit colour file, since Pillow drops the "
            f"others on converting or copying, and white is {white:,}. Pass Image.open(path) as it is, or a "
            "uint16 array."
        )
    return shown
