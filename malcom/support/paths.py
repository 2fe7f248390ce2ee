"""Where things lie on disk."""

import os
from pathlib import Path

import platformdirs

from malcom.support.errors import MalcomError


def bundle_root() -> Path:
    """The folder that holds `dashboard/` and `assets/`: inside an installed package, or the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parent


def assets_folder() -> Path:
    """The folder with the networks and images of the built-in pairs."""
    return bundle_root() / "assets"


def cache_folder() -> Path:
    """The folder for results that can be computed again. `MALCOM_CACHE` moves it."""
    return Path(os.environ.get("MALCOM_CACHE") or platformdirs.user_cache_path("malcom")).expanduser()


def data_folder() -> Path:
    """The folder for downloaded data sets and saved pairs. `MALCOM_DATA` moves it."""
    return Path(os.environ.get("MALCOM_DATA") or platformdirs.user_data_path("malcom")).expanduser()


def user_path(path: str | Path) -> Path:
    """A path as typed, with `~` for the home folder: no shell expands it in `--out=~/file` or in Python."""
    if not isinstance(path, str | os.PathLike):
        raise MalcomError(f"A path is needed here, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on "~draft.csv")
