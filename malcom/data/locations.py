"""Paths as people write them, and keeping them within a folder."""

import os
import unicodedata
from pathlib import Path

from malcom.errors import MalcomError


def resolve(source: str | Path, folder: Path = Path()) -> Path:
    """Where a path leads from `folder`. `~` expands, and backslashes separate folders on any system.

    Accents match whether they are stored composed or, as macOS may, decomposed.
    """
    text = str(source)
    forward = text.replace("\\", "/")
    spellings = [forward, text, *(unicodedata.normalize(form, forward) for form in ("NFC", "NFD"))]
    # os.path's functions, unlike Path's, take an unknown user or an overlong name without raising.
    paths = [folder / os.path.expanduser(spelling) for spelling in dict.fromkeys(spellings)]  # noqa: PTH111
    return next(filter(os.path.exists, paths), paths[0])


def check_inside(path: str | Path, confine: Path | None, shown: object = None) -> None:
    """Refuse a path that leads out of `confine`, be it by `..`, from the root or through a link."""
    if confine is not None and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(confine)):
        raise MalcomError(f"{shown or path} leads outside the folder that may be read.")


def printable(name: str) -> str:
    """A file name that can be printed, even when its bytes are not UTF-8."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="replace")
