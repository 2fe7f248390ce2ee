"""The TIFFs that Pillow refuses or misreads, such as planar or float colour, read with tifffile."""

import logging
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from malcom.data.depth import Samples
from malcom.support.errors import MalcomError

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ZERO_IS_WHITE, GREY, RGB = 0, 1, 2
PREMULTIPLIED_ALPHA = 1
# None and Deflate. For most others tifffile needs the large package imagecodecs.
PLAIN_COMPRESSIONS = (1, 8, 32946)

# Without a handler, Python prints tifffile's log lines. The damage that they tell of gets a message here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_planar(image: Image.Image) -> bool:
    """Whether `image` is a TIFF that stores its bands one after another."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2


def needs_tifffile(image: Image.Image) -> bool:
    """Whether `image` is a TIFF whose bands Pillow would scramble or drop."""
    tags = getattr(image, "tag_v2", {})
    if image.format != "TIFF" or tags.get(ExifTags.Base.SamplesPerPixel, 1) == 1:
        return False
    if tags.get(ExifTags.Base.PhotometricInterpretation) in (ZERO_IS_WHITE, GREY):
        return tags[ExifTags.Base.SamplesPerPixel] > 2
    deep = tags.get(ExifTags.Base.BitsPerSample, (8,))[0] > 8
    return deep and is_planar(image) and tags.get(ExifTags.Base.Compression, 1) in PLAIN_COMPRESSIONS


def pages(file: IO[bytes]) -> list[int]:
    """Return the numbers of the pages of an open TIFF file, less thumbnails, pyramid levels and masks.

    In a file that is cut off, the first missing page counts too, so that reading it names the damage.
    """
    parsed = _parsed(file)
    numbers = [number for number, page in enumerate(parsed.pages) if not (page.is_reduced or page.is_mask)]
    file.seek(parsed.pages.next_page_offset)
    return (numbers or [0]) + [len(parsed.pages)] * any(file.read(parsed.tiff.offsetsize))


def is_plain(file: IO[bytes], number: int) -> bool:
    """Whether page `number` of an open TIFF file holds plain grey or RGB values, which `Tiff` can read."""
    page = _page(file, number)
    is_grey_or_rgb = (page.photometric, page.samplesperpixel) in ((GREY, 1), (RGB, 3))
    is_packed = page.compression not in PLAIN_COMPRESSIONS or page.predictor > 2
    return is_grey_or_rgb and page.bitspersample in (8, 16, 32) and not is_packed


def _page(file: IO[bytes], number: int) -> Any:
    try:
        return _parsed(file).pages[number]
    except IndexError as error:
        raise EOFError("this page and all later ones are lost") from error


def _parsed(file: IO[bytes]) -> Any:
    import tifffile

    file.seek(0)
    # With these flavours on, tifffile would give pages that lack their tags.
    return tifffile.TiffFile(file, name="image.tif", is_lsm=False, is_scanimage=False)


class Tiff:
    """Page `number` of an open TIFF file. Only its header is read until `samples` is called."""

    def __init__(self, file: IO[bytes], number: int = 0) -> None:
        import tifffile

        page = _page(file, number)
        self._page, self._decodable = page, page.compression in tifffile.TIFF.DECOMPRESSORS
        self.height, self.width = int(page.imagelength), int(page.imagewidth)
        self.orientation = int(page.tags.valueof("Orientation", 1))
        if not self.height * self.width:
            raise EOFError("it has no pixels")
        if page.photometric not in (ZERO_IS_WHITE, GREY, RGB) or page.dtype is None or page.dtype.kind == "c":
            raise MalcomError("it is a TIFF of neither grey nor RGB values. Save it as one of these")
        self._alpha = next(iter(page.extrasamples), 0) if page.samplesperpixel in (2, 4) else 0
        self._bands = page.samplesperpixel - bool(self._alpha)
        if self._bands not in (1, 3) or page.imagedepth > 1:
            raise MalcomError(
                f"it has {self._bands * page.imagedepth} bands or slices, and a network takes 1 or 3. "
                "Save those that the network was trained on"
            )

    def samples(self) -> Samples:
        """Decode it, as it is stored: not yet turned by `orientation`."""
        page = self._page
        try:
            stored = page.asarray(squeeze=False, maxworkers=1)
        except (ValueError, ImportError, NotImplementedError) as error:
            if self._decodable and isinstance(error, ValueError) and page.predictor <= 2:
                raise
            raise MalcomError(
                "its compression needs another package. Run: pip install imagecodecs"
            ) from error
        values = np.concatenate(list(stored[:, 0]), axis=-1)  # from (planes, depth, H, W, bands)
        white = 2**page.bitspersample - 1 if values.dtype.kind == "u" and values.itemsize <= 2 else None
        colour, opacity = values[..., : self._bands], None
        if self._alpha:
            opacity = (values[..., -1:] / (white or max(1, float(values[..., -1].max())))).clip(0, 1)
        if opacity is not None and self._alpha == PREMULTIPLIED_ALPHA:
            colour = colour / np.where(opacity > 0, opacity, 1)
        return Samples(colour, white, opacity, page.photometric == ZERO_IS_WHITE)
