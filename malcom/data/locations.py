"""Paths as people write them, and keeping them within a folder."""

import os
import unicodedata
from pathlib import Path

from malcom.support.cache import upload_folders
from malcom.support.errors import MalcomError


def resolve(source: str | Path, folder: Path = Path()) -> Path:
    """Return the path `source` from `folder`. `~` expands, and backslashes separate folders anywhere."""
    return folder / respell(str(source), folder)


def respell(name: str, folder: Path) -> str:
    """Return the spelling of the path `name` that exists in `folder`, or else its usual one.

    It tries `~`, both kinds of slash, and accents both composed and, as macOS may store them, not.
    """
    if name.isascii() and "\\" not in name and not name.startswith("~"):
        return name
    forward = name.replace("\\", "/")
    # os.path's functions, unlike Path's, take an unknown user or an overlong name without raising.
    spellings = [os.path.expanduser(forward), forward, name]  # noqa: PTH111
    spellings += [unicodedata.normalize(form, spellings[0]) for form in ("NFC", "NFD")]
    return next((found for found in spellings if os.path.exists(folder / found)), spellings[0])  # noqa: PTH110


def check_inside(path: str | Path, confine: Path | None, shown: object = None) -> None:
    """Refuse a `path` that leads out of `confine`, by `..`, from the root or through a link.

    A `confine` of None allows any path. The message names `shown`, if given, in place of `path`.
    """
    if confine is not None and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(confine)):
        raise MalcomError(f"{shown or path} leads outside the folder that may be read.")


def printable(name: str) -> str:
    """Return `name`, or a message, printable even if it is not UTF-8 and without an upload's folder."""
    for folder in tuple(upload_folders):
        name = name.replace(f"{folder}{os.sep}files{os.sep}", "")
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="replace")
