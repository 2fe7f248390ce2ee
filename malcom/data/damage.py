"""What readers raise on a bad file, as one sentence that names it."""

import gzip
import lzma
import struct
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from malcom.support.errors import MalcomError

DAMAGE = (
    *(EOFError, ValueError, NotImplementedError, struct.error, tokenize.TokenError),
    *(zlib.error, lzma.LZMAError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile),
)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """The innermost names the file: labels beside the images are blamed for their own damage."""
    try:
        yield
    except MalcomError:
        raise
    except DAMAGE as error:
        raise MalcomError(f"{path} is cut off or damaged ({error}).") from error
    except OSError as error:
        raise MalcomError(f"{path} cannot be read: {error.strerror or error}.") from error
