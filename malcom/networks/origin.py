"""Where a saved detector's network comes from, and how to find it again after files have moved."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from malcom.data.locations import resolve
from malcom.networks.loading import LoadedModel, load_model, names_code
from malcom.support.paths import assets_folder


@dataclass(frozen=True)
class Origin:
    """The arguments with which `load_model` builds a network again."""

    architecture: str
    folder: Path
    """Where a Python file or a model's folder that the architecture names is looked for."""
    weights: Path | None
    revision: str | None = None
    """The commit of a model from the Hugging Face Hub."""
    size: tuple[int, int] | None = None
    """The images' height and width, for an architecture that is built for one size."""

    def load(self, allow_code: bool, confine: Path | None = None) -> LoadedModel:
        """Build the network and load its weights. `allow_code` and `confine` go to `load_model`."""
        return load_model(**vars(self), allow_code=allow_code, confine=confine)

    def pinned(self, loaded: LoadedModel) -> "Origin":
        """Return this origin, fixed to the revision and size of the model `loaded`."""
        return replace(self, revision=loaded.revision, size=loaded.size)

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

    def to_dict(self, beside: Path | None) -> dict[str, Any]:
        """Return the origin as plain values, with no absolute path: a saved file may be given away.

        Args:
            beside: the folder of the file that they are saved in. None is for a download, which may be put
                anywhere: relative paths then stay as they are, and start from the file.
        """
        architecture, folder = self.architecture.strip(), self.folder if beside else None
        if (part := self.code_file or self.model_folder) is None:
            folder = None
        else:
            named = architecture.rpartition(":")[0] if self.code_file else architecture.partition(":")[2]
            if PureWindowsPath(named.strip()).anchor or PureWindowsPath(named).parts[0] == "..":
                part = part.resolve()
                architecture, folder = architecture.replace(named, part.name, 1), part.parent
        record = {
            "architecture": architecture,
            "folder": _describe(folder, beside) if folder else {"relative": "."},
            "weights": self.weights and _describe(self.weights, beside),
        }
        return record | {key: value for key in ("revision", "size") if (value := getattr(self, key))}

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
        size = tuple(record["size"]) if "size" in record else None
        origins = [
            cls(record["architecture"], folder, file, record.get("revision"), size)
            for folder, file in product(folders, files)
        ]
        present = {
            (each.weights, each.code_file, each.model_folder): each
            for each in origins
            if not each.missing_files()
        }
        return list(present.values()) or [min(origins, key=lambda each: len(each.missing_files()))]


def _describe(path: Path, beside: Path | None) -> dict[str, str]:
    if beside is None and not path.is_absolute():
        return {"relative": path.as_posix()}
    path, home = path.resolve(), Path.home().resolve()
    if path.is_relative_to(assets_folder()):
        return {"built_in": path.relative_to(assets_folder()).as_posix()}
    # From outside the home folder, a relative path into it would spell out the home folder's path.
    if path.is_relative_to(home) and not (beside and beside.resolve().is_relative_to(home)):
        return {"home": path.relative_to(home).as_posix()}
    if beside is None or path.anchor != beside.resolve().anchor:
        return {"relative": path.name}
    return {"relative": PurePath(os.path.relpath(path, beside.resolve())).as_posix()}


def _places(record: Mapping[str, str], beside: Path) -> Iterator[Path]:
    """Only files of earlier versions have "absolute"."""
    bases = {"built_in": assets_folder(), "relative": beside, "home": Path.home(), "absolute": Path()}
    return ((base / record[key]).resolve() for key, base in bases.items() if key in record)
