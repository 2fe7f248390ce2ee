"""Open images in whichever format they come. `docs/images.md` lists the formats."""

import lzma
import os
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from malcom.data import cifar, downloads, generated
from malcom.data.folders import FileSet, Listing, arrange, list_folder
from malcom.data.images import is_image_name
from malcom.data.locations import check_inside, printable, resolve
from malcom.data.numpy_files import open_npy, open_npz
from malcom.data.sets import EncodedSet, ImageSet, JoinedSet
from malcom.data.svhn import open_mat
from malcom.errors import MalcomError

DAMAGE = (
    EOFError,
    ValueError,
    struct.error,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


def open_images(source, folder=Path(), *, split=None, confine=None):
    if str(source).startswith(downloads.PREFIX):
        path, split = downloads.locate(str(source))
    else:
        path = resolve(source, folder)
    if path.is_dir():
        listing = list_folder(path, confine)
        names, labelling = arrange(
            Listing([n for n in listing.files if is_image_name(n)], []), path, split, False
        )
        return FileSet(path, names, str(path), *labelling)
    if path.suffix == ".npz":
        return open_npz(path, split)
    return FileSet(Path(), [str(path)], str(path))


def open_files(paths):
    return JoinedSet([open_images(path, split="all") for path in paths], "the files")
