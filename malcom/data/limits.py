"""What is too large to be a real data set. `docs/images.md` states these limits."""

from malcom.support.errors import MalcomError

MAX_PIXELS = 300_000_000
MAX_IMAGE_BYTES = 2 * 10**9
# What all threads together may take to decode pictures. A larger picture is decoded alone.
DECODING_BYTES = 2**30
MAX_FILES = 20_000_000
MAX_LIST_BYTES = 2 * 10**9
MAX_UNPACKED_BYTES = 10**12
# Below this size, any packing ratio is accepted: a few blank images pack a thousandfold.
ALWAYS_UNPACKED_BYTES = 10**9
MAX_PACKING_RATIO = 200


def check_file_count(count: int, source: object) -> None:
    """Refuse `source` if its `count` of files is over `MAX_FILES`."""
    if count > MAX_FILES:
        raise MalcomError(f"{source} holds more than the limit of {MAX_FILES:,} files.")


def check_unpacked_size(unpacked: int, packed: int, source: object) -> None:
    """Refuse `source` if `unpacked` bytes are too many, in all or for its `packed` size."""
    if unpacked > MAX_UNPACKED_BYTES:
        raise MalcomError(f"{source} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes.")
    if unpacked > max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * packed):
        raise MalcomError(
            f"{source} unpacks to more than the limit of {MAX_PACKING_RATIO} times its size. "
            "If you trust it, unpack it yourself."
        )


def check_pixels(height: int, width: int, source: object) -> None:
    """Refuse the image `source` if `height` × `width` is over `MAX_PIXELS`."""
    if height * width > MAX_PIXELS:
        raise MalcomError(f"{source} has {width:,}×{height:,} pixels, over the limit of {MAX_PIXELS:,}.")
