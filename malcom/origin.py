"""Where a saved detector's network comes from, and how to find it again after files have moved."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from malcom.networks.loading import LoadedModel, load_model, names_code
from malcom.paths import assets_folder


@dataclass(frozen=True)
class Origin:
    architecture: str
    folder: Path
    """Where a Python file that the architecture names is looked for."""
    weights: Path | None

    def load(self, allow_code: bool) -> LoadedModel:
        return load_model(self.architecture, self.weights, folder=self.folder, allow_code=allow_code)

    @property
    def code_file(self) -> Path | None:
        if not names_code(self.architecture):
            return None
        return self.folder / self.architecture.strip().rpartition(":")[0].replace("\\", "/")

    def to_dict(self, beside: Path) -> dict[str, Any]:
        """For a file in the folder `beside`."""
        weights = None if self.weights is None else _describe(self.weights, beside)
        return {
            "architecture": self.architecture,
            "folder": _describe(self.folder, beside),
            "weights": weights,
        }

    @classmethod
    def candidates(
        cls, record: Mapping[str, Any], beside: Path, weights: Path | None = None
    ) -> list["Origin"]:
        """The places worth trying, best first; if nothing is left in any of them, the recorded one."""
        folders = [*_places(record["folder"], beside), beside]
        files: list[Path | None] = [weights]
        if weights is None and record["weights"] is not None:
            places = list(_places(record["weights"], beside))
            files = [*places, beside / PureWindowsPath(places[-1]).name]
        origins = list(
            dict.fromkeys(cls(record["architecture"], folder, file) for folder in folders for file in files)
        )
        present = [
            origin
            for origin in origins
            if all(map(os.path.isfile, filter(None, (origin.weights, origin.code_file))))
        ]
        return (
            list({(origin.weights, origin.code_file): origin for origin in present}.values()) or origins[:1]
        )


def _describe(path: Path, beside: Path) -> dict[str, str]:
    path = path.resolve()
    if path.is_relative_to(assets_folder()):
        return {"built_in": path.relative_to(assets_folder()).as_posix()}
    try:
        return {"relative": Path(os.path.relpath(path, beside.resolve())).as_posix(), "absolute": str(path)}
    except ValueError:  # on another drive
        return {"absolute": str(path)}


def _places(record: Mapping[str, str], beside: Path) -> Iterator[Path]:
    for key, base in (("built_in", assets_folder()), ("relative", beside), ("absolute", Path())):
        if key in record:
            yield (base / record[key]).resolve()
