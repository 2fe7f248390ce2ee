"""Where a saved detector's network comes from, and how to find it again after files have moved."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from malcom.data.locations import resolve
from malcom.networks.loading import LoadedModel, load_model, names_code
from malcom.support.paths import assets_folder


@dataclass(frozen=True)
class Origin:
    """What `load_model` needs to build a network again."""

    architecture: str
    folder: Path
    """Where a Python file or a model's folder that the architecture names is looked for."""
    weights: Path | None
    revision: str | None = None
    """The commit of a model from the Hugging Face Hub."""

    def load(self, allow_code: bool, confine: Path | None = None) -> LoadedModel:
        """Build the network and load its weights. `allow_code` and `confine` go to `load_model`."""
        return load_model(
            self.architecture,
            self.weights,
            folder=self.folder,
            allow_code=allow_code,
            revision=self.revision,
            confine=confine,
        )

    def pinned(self, loaded: LoadedModel) -> "Origin":
        """Return this origin, fixed to the revision of the model `loaded`."""
        return replace(self, revision=loaded.revision)

    @property
    def model_folder(self) -> Path | None:
        """The folder of an `hf:FOLDER` architecture."""
        library, _, name = self.architecture.strip().partition(":")
        is_folder = library == "hf" and self.revision is None and not names_code(self.architecture)
        return resolve(name.strip(), self.folder) if is_folder else None

    @property
    def code_file(self) -> Path | None:
        """The Python file of an architecture such as `net.py:build`; None for any other."""
        if not names_code(self.architecture):
            return None
        return self.folder / self.architecture.strip().rpartition(":")[0].replace("\\", "/")

    def missing_files(self) -> list[Path]:
        """Those of the Python file, the checkpoint and a model folder's config.json that are not there."""
        files = self.code_file, self.weights, self.model_folder and self.model_folder / "config.json"
        # pathlib raises on an overlong name.
        return [file for file in files if file and not os.path.isfile(file)]  # noqa: PTH113

    def to_dict(self, beside: Path) -> dict[str, Any]:
        """Return the origin as plain values, to be saved in a file in the folder `beside`."""
        weights = None if self.weights is None else _describe(self.weights, beside)
        return {
            "architecture": self.architecture,
            "folder": _describe(self.folder, beside),
            "weights": weights,
        } | ({"revision": self.revision} if self.revision else {})

    @classmethod
    def candidates(
        cls, record: Mapping[str, Any], beside: Path, weights: Path | None = None
    ) -> list["Origin"]:
        """Return the origins to try, best first; if none has all its files, the one that lacks fewest.

        Args:
            record: what `to_dict` returned.
            beside: the folder in which the saved file lies now.
            weights: a checkpoint to use in place of the recorded one.
        """
        folders = [*_places(record["folder"], beside), beside]
        files: list[Path | None] = [weights]
        if weights is None and record["weights"] is not None:
            places = list(_places(record["weights"], beside))
            files = [*places, beside / PureWindowsPath(places[-1]).name]
        origins = list(
            dict.fromkeys(
                cls(record["architecture"], folder, file, record.get("revision"))
                for folder in folders
                for file in files
            )
        )
        present = {
            (each.weights, each.code_file, each.model_folder): each
            for each in origins
            if not each.missing_files()
        }
        return list(present.values()) or [min(origins, key=lambda each: len(each.missing_files()))]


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
