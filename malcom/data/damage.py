"""Turn what a reader raises on a bad file into a `MalcomError` that names the file."""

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
    """Raise read errors in the block as a `MalcomError` that names `path`.

    Where blocks are nested, the innermost names the file, so a damaged file of labels is named itself.
    """
    try:
        yield
    except MalcomError:
        raise
    except DAMAGE as error:
        raise MalcomError(f"{path} is cut off or damaged ({error}).") from error
    except OSError as error:
        raise MalcomError(f"{path} cannot be read: {error.strerror or error}.") from error
