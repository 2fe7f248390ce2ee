"""Decode one image file as a photo viewer shows it."""

import functools
import io
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, UnidentifiedImageError

from malcom.data import depth, limits, tiff
from malcom.data.depth import BACKGROUND, Peak
from malcom.support.errors import MalcomError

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
# A large JPEG is decoded at 1/2, 1/4 or 1/8 of its size while both sides stay this long. The rule does
# not look at the network, so a file gives the same pixels whoever reads it.
DETAIL_SIDE = 1024
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
DICOM_ADVICE = "DICOM is not read: export the scans as 16-bit PNG or TIFF."
# Enough of a file's start to tell what it is.
START_BYTES = 132
# Bytes that a pixel takes, with the copies that are made on the way.
PIXEL_BYTES, DEEP_PIXEL_BYTES = 8, 32
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


Encoded = str | Path | bytes | IO[bytes]
"""An image file: its path, its bytes, or the file open at its start."""


class Budget:
    """Limits the memory that threads reserve at one time to `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.limit, self._reserved = limit, 0
        self._released = threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes are free. Work that needs more than the limit runs alone."""
        with self._released:
            self._released.wait_for(lambda: not self._reserved or self._reserved + size <= self.limit)
            self._reserved += size
        try:
            yield
        finally:
            with self._released:
                self._reserved -= size
                self._released.notify_all()


DECODING = Budget(limits.DECODING_BYTES)
"""Shared by all threads that decode pictures."""


def is_image_name(name: str) -> bool:
    """Whether the file `name` has the suffix of a format that is read."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def read_image(
    source: Encoded, name: str | None = None, side: int = DETAIL_SIDE, white: float | None = None
) -> Image.Image:
    """Decode an image file.

    Args:
        source: its path or bytes.
        name: what messages call it.
        side: a large JPEG may come back smaller, with both sides at least this long.
        white: the value that is white, if the file is deeper than 8 bits.

    Returns:
        The image upright, in mode L or RGB, with transparency on white.
    """
    with decoded(source, name, side, white) as image:
        return image


@contextmanager
def decoded(
    source: Encoded,
    name: str | None,
    side: int,
    white: float | None,
    white_of_set: Callable[[], float | None] | None = None,
    page: int = 0,
) -> Iterator[Image.Image]:
    """Yield `read_image(source, name, side, white)`, counted against the memory budget in the block.

    `white_of_set` gives the scale of a file that states none. It may decode other files. `page` chooses
    among the pictures of a TIFF.
    """
    with _opened(source, name, page) as (image, file):
        if isinstance(image, Image.Image) and image.format in ("JPEG", "MPO"):
            image.draft(None, (max(side, DETAIL_SIDE),) * 2)
        # Asked first: a thread that waits for more of the budget while it holds some could wait for ever.
        usual = white_of_set() if white_of_set and white is None and _may_lack_scale(image) else None
        with DECODING.reserve(bytes_needed(image)):
            if isinstance(image, tiff.Tiff):
                samples = image.samples()
                shown = depth.to_8_bits(samples, 255 if samples.white == 255 else white, usual)
                yield _turned(shown, image.orientation)
            elif white is not None and depth.is_deep_colour(image) and not _upper_bits_serve(image, white):
                if tiff.is_planar(image):
                    raise MalcomError("white does not apply to its compression. Save it with Deflate or none")
                shown = depth.to_8_bits(depth.colour_samples(image, file), white)
                yield _turned(shown, orientation_of(image))
            else:
                yield as_displayed(image, white, usual)


def image_size(source: Encoded, name: str | None = None, page: int = 0) -> tuple[int, int]:
    """Return the full (height, width) of the image file `source`, upright. Errors call it `name`."""
    with _opened(source, name, page) as (image, _):
        if isinstance(image, tiff.Tiff):
            turned = image.orientation in (5, 6, 7, 8)
        elif image.format == "PNG" and "exif" not in image.info:
            turned = False  # Pillow would decode it all to look for metadata behind the pixels.
        else:  # Pillow already reports a TIFF's size as turned.
            turned = image.format != "TIFF" and orientation_of(image) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def image_peak(source: Encoded, page: int = 0) -> Peak | None:
    """Return the brightest value of the file `source`, or None if it has at most 8 bits."""
    with _opened(source, None, page) as (image, file):
        if not _is_deep(image) or _is_rescaled(image):
            return None
        with DECODING.reserve(bytes_needed(image)):
            if isinstance(image, tiff.Tiff):
                samples = image.samples()
            elif depth.is_deep_colour(image):
                samples = depth.colour_samples(image, file)
            else:
                samples = depth.grey_samples(image)
            peak = Peak.of(samples.values, samples.white)
        return peak if samples.white != 255 and math.isfinite(peak.value) else None


def image_pages(source: Encoded) -> list[int]:
    """Return the numbers of the pages of the TIFF file `source`, from 0. No pixels are decoded."""
    with _opened(source, None) as (image, file):
        return tiff.pages(file) if isinstance(image, tiff.Tiff) or image.format == "TIFF" else [0]


def is_readable_format(image: Image.Image) -> bool:
    """Whether `image` was opened from a file of a format that `decoded` reads."""
    return image.format in (*_formats(), "MPO")


def pillow_decodes_otherwise(image: Image.Image) -> bool:
    """Whether Pillow's own pixels may differ from those of `decoded`, for an `image` not yet loaded."""
    is_large_jpeg = image.format in ("JPEG", "MPO") and min(image.size) >= 2 * DETAIL_SIDE
    return is_large_jpeg or image.format == "TIFF" or depth.is_deep_colour(image) or _is_rescaled(image)


def as_displayed(image: Image.Image, white: float | None = None, usual: float | None = None) -> Image.Image:
    """Any Pillow image as upright, opaque, 8-bit L or RGB. `white` and `usual` go to `depth.to_8_bits`."""
    white = None if _is_rescaled(image) else white
    image.load()
    if depth.is_deep_grey(image):
        return _turned(depth.to_8_bits(depth.grey_samples(image), white, usual), orientation_of(image))
    return _turned(_opaque(image), orientation_of(image))


def what_else(start: bytes) -> str | None:
    """Say what kind of unreadable file begins with the bytes `start`, as in "is empty."; None if unknown."""
    if not start:
        return "is empty."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data. Run: git lfs pull"
    if is_dicom(start):
        return f"is a DICOM file. {DICOM_ADVICE}"
    if start[4:8] == b"ftyp" and start[8:12] in HEIF_BRANDS and "HEIF" not in _formats():
        return "is a HEIC image. To read those, run: pip install pillow-heif"
    return None


def is_dicom(start: bytes) -> bool:
    """Whether a file whose first `START_BYTES` are `start` is DICOM."""
    return start[128:132] == b"DICM"


def bytes_needed(image: Image.Image | tiff.Tiff) -> int:
    """Return how much of the budget `DECODING` it takes to decode `image`."""
    return image.height * image.width * (DEEP_PIXEL_BYTES if _is_deep(image) else PIXEL_BYTES)


def _is_deep(image: Image.Image | tiff.Tiff) -> bool:
    return isinstance(image, tiff.Tiff) or depth.is_deep_grey(image) or depth.is_deep_colour(image)


def _upper_bits_serve(image: Image.Image, white: float) -> bool:
    """Of planar colour, Pillow gives only the upper 8 bits, which are all that this `white` needs."""
    return white == 65535 and tiff.is_planar(image)


def _may_lack_scale(image: Image.Image | tiff.Tiff) -> bool:
    return isinstance(image, tiff.Tiff) or (image.format == "TIFF" and image.mode in ("I", "F"))


def _is_rescaled(image: Image.Image | tiff.Tiff) -> bool:
    """Whether this is a PGM file that names its own white, which Pillow moves to 65,535."""
    return any(tile.codec_name.startswith("ppm") for tile in getattr(image, "tile", None) or ())


def _turned(shown: Image.Image, orientation: int) -> Image.Image:
    if orientation in UPRIGHT:
        shown = shown.transpose(UPRIGHT[orientation])
        shown.info = {}  # or a second call would turn it again
    return shown


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, from 1 to 8."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose metadata is damaged.
        return 1


def _opaque(image: Image.Image) -> Image.Image:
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
def _opened(
    source: Encoded, name: str | None, page: int = 0
) -> Iterator[tuple[Image.Image | tiff.Tiff, IO[bytes]]]:
    """Read an image's header; whatever goes wrong with it, here or in the block, names the file."""
    name = name or (str(source) if isinstance(source, str | Path) else "The image")
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    with ExitStack() as stack:
        try:
            file = stack.enter_context(Path(source).open("rb")) if isinstance(source, str | Path) else source
        except FileNotFoundError as error:
            raise MalcomError(f"{name} does not exist.") from error
        except (OSError, ValueError) as error:
            raise MalcomError(f"{name} cannot be read: {getattr(error, 'strerror', error)}.") from error
        with _naming(name, file):
            image = _header(file, page)
        limits.check_pixels(image.height, image.width, name)
        with _naming(name, file, f" ({image.width:,}×{image.height:,} pixels)"):
            yield image, file


def _header(file: IO[bytes], page: int) -> Image.Image | tiff.Tiff:
    if page and tiff.is_plain(file, page):  # Pillow would parse all the pages before it, for each page.
        return tiff.Tiff(file, page)
    try:
        image = Image.open(file, formats=_formats())
        if page:
            image.seek(page)
    except (UnidentifiedImageError, SyntaxError):  # The second is Pillow's word for a later page.
        file.seek(0)
        if file.read(4) in tiff.STARTS:
            return tiff.Tiff(file, page)
        raise
    return tiff.Tiff(file, page) if tiff.needs_tifffile(image) else image


@contextmanager
def _naming(name: str, file: IO[bytes], size: str = "") -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        file.seek(0)
        cause = what_else(file.read(START_BYTES)) or "is damaged, or not an image in a known format."
        raise MalcomError(f"{name} {cause}") from error
    except Image.DecompressionBombError as error:
        raise MalcomError(f"{name} has more pixels than the limit of {limits.MAX_PIXELS:,}.") from error
    except MemoryError as error:
        raise MalcomError(
            f"{name}{size} is too large for the memory that is free. Save it smaller."
        ) from error
    except MalcomError as error:
        raise MalcomError(f"{name} cannot be shown: {error}.") from error
    except Exception as error:  # Each decoder has errors of its own.
        raise MalcomError(f"{name} is cut off or damaged ({error}).") from error
