"""The page's trainings on disk, so that they outlast a restart: one file for each folder and its settings."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.paths import data_folder
from malcom.support.storage import atomic_write, checksum, digest, load_arrays, save_arrays
from malcom.video.settings import Reading, Training

if TYPE_CHECKING:
    from malcom.video.study import Study

MAX_LISTED = 6


@dataclass(frozen=True)
class Request:
    """What a training is of."""

    folder: Path | None
    """None for the demo."""
    fingerprint: str
    reading: Reading
    training: Training

    @property
    def path(self) -> Path:
        """Its file. A training on changed footage replaces the earlier one."""
        name = digest(str(self.folder), asdict(self.reading), asdict(self.training))
        return data_folder() / "video" / f"{name}.safetensors"


@dataclass(frozen=True)
class Entry:
    """A saved training of a user's folder, as the page lists it."""

    title: str
    link: dict[str, Any]
    """The page's parameters that open it."""


def save(request: Request, study: "Study", warnings: list[str], link: dict[str, object]) -> None:
    """Store the `study` for `request`, with its `warnings` and `link`. If the disk refuses, warn."""
    from malcom.video.study import pack

    arrays: dict[str, np.ndarray] = {}
    header = {"study": pack(study, arrays), "warnings": warnings, "fingerprint": request.fingerprint}
    try:
        save_arrays(request.path, arrays, header | {"checksum": checksum(arrays)})
        if request.folder:
            title = f"{request.folder.name}, {datetime.now().astimezone():%d %b %H:%M}"
            with atomic_write(request.path.with_suffix(".json")) as scratch:
                scratch.write_text(json.dumps(asdict(Entry(title, link))), encoding="utf-8")
    except MalcomError as error:
        warn(f"This training will be gone after a restart, so download its models. {error}")


def load(request: Request) -> "Study | None":
    """Return the saved study for `request` and repeat its warnings. None if the footage has changed since."""
    from malcom.video.study import unpack

    try:
        arrays, header = load_arrays(request.path)
        if header["fingerprint"] != request.fingerprint:
            warn("The videos or their labels have changed since the last training, so train again.")
            return None
        if header["checksum"] != checksum(arrays):
            raise ValueError("its numbers do not match its checksum")
        study = unpack(header["study"], arrays)
    except (MalcomError, LookupError, TypeError, ValueError):
        warn(f"The saved training {request.path} is damaged, so train again.")
        return None
    warn(*header["warnings"])
    return study


def newest() -> list[Entry]:
    """Return the latest trainings of users' folders, newest first."""
    found = []
    for path in (data_folder() / "video").glob("*.json"):
        with suppress(OSError, TypeError, ValueError):
            found.append((path.stat().st_mtime, Entry(**json.loads(path.read_bytes()))))
    return [entry for _, entry in sorted(found, key=lambda each: -each[0])[:MAX_LISTED]]
