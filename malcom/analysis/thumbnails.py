"""Arrays as small pictures for a page."""

import base64
import io
import math
from functools import lru_cache

import numpy as np
from PIL import Image

PHOTOGRAPH_SIDE = 96
"""A picture with a longer side than this is drawn smoothly; a smaller one shows its pixels."""


def as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Pixels in 0..255, of any shape, rounded to uint8."""
    return pixels if pixels.dtype == np.uint8 else np.clip(np.rint(pixels), 0, 255).astype(np.uint8)


def png_url(pixels: np.ndarray) -> str:
    """A data URL of pixels (H, W) or (H, W, 1, 3 or 4), in 0..255."""
    return _png_url(as_bytes(pixels).tobytes(), pixels.shape)


@lru_cache(maxsize=16)  # most clicks leave most of a page's pictures as they were
def _png_url(content: bytes, shape: tuple[int, ...]) -> str:
    image = _as_image(np.frombuffer(content, np.uint8).reshape(shape))
    if image.mode == "RGB" and (colours := image.getcolors(256)):
        image = image.quantize(len(colours), dither=Image.Dither.NONE)  # a third of the bytes
    return data_url(image, "png", compress_level=3)


def _as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def data_url(image: Image.Image, kind: str, **options: int) -> str:
    """Return a data URL of `image` in the format `kind`, saved with Pillow's `options`."""
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def is_photograph(pixels: np.ndarray) -> bool:
    """Return whether `pixels` (H, W, ...) is too large for its single pixels to matter."""
    return max(pixels.shape[:2]) > PHOTOGRAPH_SIDE


def picture_url(pixels: np.ndarray) -> str:
    """Return a data URL of `pixels` (H, W, 1 or 3): a JPEG for a photograph, and otherwise a PNG."""
    if not is_photograph(pixels):
        return png_url(pixels)
    return data_url(_as_image(as_bytes(pixels)), "jpeg", quality=92, subsampling=0)


def shrink(images: np.ndarray, side: int) -> np.ndarray:
    """Images (n, H, W, ...) averaged down until neither side is longer than `side`."""
    step = math.ceil(max(images.shape[1:3]) / side)
    if step == 1:
        return images
    for axis in (1, 2):
        starts = np.arange(0, images.shape[axis], step)
        sizes = np.diff(starts, append=images.shape[axis]).astype(np.float32)
        sums = np.add.reduceat(images, starts, axis=axis, dtype=np.float32)
        images = sums / sizes.reshape(-1, *[1] * (images.ndim - axis - 1))
    return images
