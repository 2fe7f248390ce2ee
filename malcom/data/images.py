"""Decode one image file as a photo viewer shows it."""

import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from malcom.data import limits
from malcom.errors import MalcomError

# Not all that Pillow knows: it would hand PostScript, for one, to an outside program.
SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2", ".j2k"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in SUFFIXES_BY_FORMAT.values() for suffix in suffixes)
BACKGROUND = 255
# A large JPEG is decoded at 1/2, 1/4 or 1/8 of its size while both sides stay this long. The rule does
# not look at the network, so a file gives the same pixels whoever reads it.
DETAIL_SIDE = 1024
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_image(source: str | Path | bytes, name: str | None = None, side: int = DETAIL_SIDE) -> Image.Image:
    """Decode a file or its bytes: upright, 8-bit, mode L or RGB, transparency on white.

    `name` is for messages. A large JPEG may come back smaller, with both sides at least `side`.
    """
    with _opened(source, name) as image:
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (max(side, DETAIL_SIDE),) * 2)
        image.load()
        return as_displayed(image)


def image_size(source: str | Path | bytes, name: str | None = None) -> tuple[int, int]:
    """(height, width) of the upright image at its full size."""
    with _opened(source, name) as image:
        # Pillow already reports a TIFF's size as turned.
        turned = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def as_displayed(image: Image.Image) -> Image.Image:
    """Any Pillow image as upright, opaque, 8-bit L or RGB."""
    image.load()
    turn = UPRIGHT.get(_orientation(image))
    shown = _opaque_8_bit(image)
    if turn is not None:
        shown = shown.transpose(turn)
        shown.info = {}  # or a second call would turn it again
    return shown


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose metadata is damaged.
        return 1


def _opaque_8_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        return _deep_grey(image)
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        layer = image.convert("LA" if image.mode == "La" else "RGBA")
        background = Image.new(mode, image.size, (BACKGROUND,) * len(mode))
        background.paste(layer.convert(mode), mask=layer.getchannel("A"))
        return background
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            inks = io.BytesIO(image.info["icc_profile"])
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply(image)
    return image if image.mode == mode else image.convert(mode)


def _deep_grey(image: Image.Image) -> Image.Image:
    """Scale more than 8 bits of grey down; Pillow's own conversion clips them."""
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if image.mode.startswith("I;16") or image.format in ("PNG", "PPM"):
        white = 1 if image.mode == "F" else 65535
    else:
        white = 1 if image.mode == "F" and high <= 1 else 255 if high <= 255 else 65535
    if not 0 <= low <= high <= white:
        raise MalcomError(f"its values run from {low} to {high}, which is no known range of grey")
    grey = np.rint(values.astype(np.float32) * np.float32(255 / white)).astype(np.uint8)
    if image.format == "TIFF" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey  # Zero is white, which Pillow heeds up to 8 bits only.
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = BACKGROUND
    return Image.fromarray(grey)


@functools.cache
def _formats() -> tuple[str, ...]:
    """Set Pillow up, and name the formats that this installation decodes."""
    if Image.MAX_IMAGE_PIXELS is not None:  # Its own limit refuses a 200-megapixel phone photograph.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.MAX_PIXELS)
    Image.init()
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return tuple(name for name in SUFFIXES_BY_FORMAT if name in Image.OPEN)


@contextmanager
def _opened(source: str | Path | bytes, name: str | None) -> Iterator[Image.Image]:
    """Open an image; whatever goes wrong with it, here or in the block, names the file."""
    name = name or ("The image" if isinstance(source, bytes) else str(source))
    try:
        file: BinaryIO = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    except FileNotFoundError as error:
        raise MalcomError(f"{name} does not exist.") from error
    except (OSError, ValueError) as error:
        raise MalcomError(f"{name} cannot be read: {getattr(error, 'strerror', error)}.") from error
    with file:
        try:
            image = Image.open(file, formats=_formats())
        except UnidentifiedImageError as error:
            file.seek(0)
            raise MalcomError(f"{name} {_why_unknown(file.read(64))}") from error
        except Image.DecompressionBombError as error:
            raise MalcomError(f"{name} has more pixels than the limit of {limits.MAX_PIXELS:,}.") from error
        except Exception as error:  # Each decoder has errors of its own.
            raise MalcomError(f"{name} is cut off or damaged ({error}).") from error
        limits.check_pixels(image.height, image.width, name)
        try:
            yield image
        except MalcomError as error:
            raise MalcomError(f"{name} cannot be shown: {error}.") from error
        except Exception as error:
            raise MalcomError(f"{name} is cut off or damaged ({error}).") from error


def _why_unknown(start: bytes) -> str:
    if not start:
        return "is empty."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the image. Run: git lfs pull"
    if start[4:8] == b"ftyp" and start[8:12] in HEIF_BRANDS and "HEIF" not in _formats():
        return "is a HEIC image. To read those, run: pip install pillow-heif"
    return "is damaged, or not an image in a known format."
