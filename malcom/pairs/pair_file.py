"""Pair files: a network, its preprocessing and its image sets, in TOML. See `docs/pair-files.md`."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from malcom.data import lenient_toml
from malcom.data.generated import GENERATED, PREFIX
from malcom.data.locations import resolve
from malcom.data.preprocessing import SETTINGS, checked_settings
from malcom.support.errors import MalcomError
from malcom.support.text import read_text
from malcom.support.user_code import CODE

__all__ = ["PairFile", "parse_pair_file", "read_pair_file", "resolve"]

MAX_BYTES = 2_000_000
OWN_SETS = ("train", "test", "calibration")
KEYS = {
    "": ("name", "description", "detector", "model", "data"),
    "model": ("architecture", "weights", "head", *SETTINGS, "layers", "classes"),
    "data": (*OWN_SETS, "network_saw_train", "fit_size", "normal", "unseen", "near", "far"),
}
# Other tools' words for our keys, which no likeness of spelling would find.
OTHER_WORDS = {
    "arch": "architecture",
    "checkpoint": "weights",
    "crop_mode": "framing",
    "image_size": "size",
    "input_size": "size",
    "labels": "classes",
    "network": "model",
    "ood": "far",
    "taps": "layers",
    "title": "name",
    "val": "calibration",
    "validation": "calibration",
}


@dataclass(frozen=True)
class PairFile:
    """What a pair file says. Paths stay as written, relative to `folder`, with `/` between folders."""

    name: str
    folder: Path
    architecture: str
    weights: str | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """Only the settings given. `Preprocessing.from_dict` takes them, once they are complete."""
    layers: tuple[str, ...] | None = None
    train: str = ""
    test: str | None = None
    calibration: str | None = None
    near: dict[str, str] = field(default_factory=dict)
    far: dict[str, str] = field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    description: str = ""
    fit_size: int | None = None
    head: bool | None = None
    """False if the network's output is an embedding and not logits; None leaves it to be found out."""
    unseen: tuple[str, ...] = ()
    """Classes of `train` that are kept out of fitting."""
    detector: str | None = None
    """The name of the pair's default detector."""
    network_saw_train: bool | None = None
    """False if the network was not trained on `train`, which may then set the threshold."""
    normal: tuple[str, ...] = ()
    """The classes or folders that are normal; the rest are faulty. Empty leaves that to names and masks."""

    def to_toml(self) -> str:
        """The text of a pair file that says the same."""
        settings = {key: self.preprocessing.get(key) for key in SETTINGS}
        if isinstance(size := settings["size"], list | tuple) and size[0] == size[-1]:
            settings["size"] = size[0]
        network = {"architecture": self.architecture, "weights": self.weights, "head": self.head}
        data = {key: getattr(self, key) for key in (*OWN_SETS, "network_saw_train", "fit_size")}
        tables: dict[str, Mapping[str, Any]] = {
            "": {"name": self.name, "description": self.description or None, "detector": self.detector},
            "[model]\n": network | settings | {"layers": self.layers, "classes": self.classes},
            "[data]\n": data | {"normal": self.normal or None, "unseen": self.unseen or None},
            "[data.near]\n": self.near,
            "[data.far]\n": self.far,
        }
        return "\n".join(header + _assignments(table) for header, table in tables.items() if table)


def read_pair_file(path: str | Path) -> PairFile:
    """Read and check a pair file, without opening its network or its images.

    Args:
        path: the TOML file. `~` expands.

    Returns:
        What it says. Its paths start from the file's folder.
    """
    path = resolve(path)
    return parse_pair_file(read_text(path, MAX_BYTES), path.absolute().parent, str(path))


def parse_pair_file(text: str, folder: Path, origin: str = "pair.toml") -> PairFile:
    """Check the text of a pair file.

    Args:
        text: the TOML.
        folder: where its paths start from.
        origin: the file's name, for messages. Its stem names a pair that has no name.

    Returns:
        What it says.
    """
    if len(text) > MAX_BYTES:
        raise MalcomError(f"{origin} is larger than the limit of {MAX_BYTES:,} bytes for a pair file.")
    try:
        document, paths = lenient_toml.loads(text), lenient_toml.loads(text, as_paths=True)
    except (ValueError, RecursionError) as error:
        raise MalcomError(f"{origin} is not valid TOML: {error}.{_quoted_line(text, error)}") from error
    try:
        return _interpret(document, paths, folder, PurePath(origin).stem)
    except MalcomError as error:
        raise MalcomError(f"{origin}: {error}") from error


def _interpret(document: dict[str, Any], paths: dict[str, Any], folder: Path, stem: str) -> PairFile:
    """`paths` is the same document, read with its backslashes kept."""
    _check_keys(document, "")
    model, data = _table(document, "model"), _table(document, "data")
    for section, key in (("model", "architecture"), ("data", "train")):
        if key not in document[section]:
            raise MalcomError(f'[{section}] lacks {key} = "...".')
    sources = {key: _path(paths["data"][key], key) for key in OWN_SETS if key in data}
    if generated := [key for key, source in sources.items() if source.startswith(PREFIX)]:
        raise MalcomError(
            f"{generated[0]} cannot be a generated set; those go under [data.near] or [data.far]."
        )
    near, far = (_ood_sets(data.get(key, {}), paths["data"].get(key, {}), key) for key in ("near", "far"))
    _check_set_names([*near, *far])
    fit_size = data.get("fit_size")
    if fit_size is not None and (type(fit_size) is not int or fit_size < 2):
        raise MalcomError(f"fit_size must be a whole number of at least 2, not {fit_size!r}.")
    for table, key in ((model, "head"), (data, "network_saw_train")):
        if not isinstance(table.get(key, True), bool):
            raise MalcomError(f"{key} must be true or false, without quotes, not {table[key]!r}.")
    return PairFile(
        name=_text(document.get("name", ""), "name") or stem,
        description=_text(document.get("description", ""), "description"),
        folder=folder,
        architecture=_path(paths["model"]["architecture"], "architecture"),
        weights=_path(paths["model"]["weights"], "weights") if "weights" in model else None,
        preprocessing=_preprocessing(model),
        layers=_names(model, "layers"),
        classes=_names(model, "classes"),
        train=sources["train"],
        test=sources.get("test"),
        calibration=sources.get("calibration"),
        near=near,
        far=far,
        fit_size=fit_size,
        head=model.get("head"),
        unseen=() if data.get("unseen") == [] else _names(data, "unseen") or (),
        normal=() if data.get("normal") == [] else _names(data, "normal") or (),
        detector=_detector(document["detector"]) if "detector" in document else None,
        network_saw_train=data.get("network_saw_train"),
    )


def _table(document: dict[str, Any], section: str) -> dict[str, Any]:
    if not isinstance(document.get(section), dict):
        raise MalcomError(f"there is no [{section}] section.")
    _check_keys(document[section], section)
    return document[section]


def _check_keys(table: Mapping[str, Any], section: str) -> None:
    homes = {key: home for home, keys in KEYS.items() for key in keys}
    for key in table:
        if key in KEYS[section]:
            continue
        meant = OTHER_WORDS.get(key.lower()) or _closest(key.lower(), homes)
        if meant is None:
            advice = f"The keys there are {', '.join(KEYS[section])}."
        elif homes[meant] == section:
            advice = f"Did you mean {meant}?"
        else:
            advice = f"{meant} belongs {_place(homes[meant])}."
        raise MalcomError(f"the key {key!r} is unknown {_place(section)}. {advice}")


def _place(section: str) -> str:
    return f"under [{section}]" if section else "at the top"


def _closest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(known), n=1, cutoff=0.65)), None)


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise MalcomError(f"{key} must be text in quotes, not {value!r}.")
    return value


def _detector(value: Any) -> str:
    name = _text(value, "detector").strip()
    if not name or CODE.fullmatch(name):
        raise MalcomError(
            f'detector must be a name, such as "patch-knn", not {value!r}. A scorer\'s file is run only when '
            "you name it on the command line or in Python."
        )
    return name


def _path(value: Any, key: str) -> str:
    path = _text(value, key).strip(" \xa0").replace("\\", "/")
    if not path or "\0" in path:
        raise MalcomError(f"{key} is empty or not a path.")
    return path


def _names(table: Mapping[str, Any], key: str) -> tuple[str, ...] | None:
    if key not in table:
        return None
    values = table[key]
    if not isinstance(values, list) or not values or not all(type(value) in (str, int) for value in values):
        raise MalcomError(f'{key} must be a list of names, such as ["a", "b"], not {values!r}.')
    return tuple(map(str, values))


def _preprocessing(model: Mapping[str, Any]) -> dict[str, Any]:
    settings = checked_settings({key: model[key] for key in SETTINGS if key in model})
    if min(settings.get("mean", (0,))) > 1 and min(settings.get("std", (0,))) > 1:
        raise MalcomError(
            "mean and std are for pixels in 0–1, and these look like 0–255. Divide them by 255."
        )
    return settings


def _ood_sets(table: Any, paths: Any, section: str) -> dict[str, str]:
    if not isinstance(table, dict):
        raise MalcomError(f'{section} must be a section, [data.{section}], with lines of NAME = "path".')
    sets = {}
    for name, value in zip(table, paths.values(), strict=True):
        if isinstance(value, dict):
            raise MalcomError(
                f"the set {name!r} needs a path. If its name holds a dot, put the name in quotes."
            )
        if name in KEYS["data"] and name not in OWN_SETS and not isinstance(value, str):
            raise MalcomError(f"{name} belongs under [data], above [data.{section}].")
        sets[name] = source = _path(value, name)
        if source.startswith(PREFIX) and source.removeprefix(PREFIX) not in GENERATED:
            raise MalcomError(f"there is no set {source!r}. The generated ones are {', '.join(GENERATED)}.")
    return sets


def _check_set_names(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        plain = unicodedata.normalize("NFC", name).strip()
        if not plain:
            raise MalcomError("an OOD set has an empty name.")
        if plain.lower() in OWN_SETS:
            raise MalcomError(f"an OOD set cannot be called {name!r}: that key belongs under [data] itself.")
        if plain in seen:
            raise MalcomError(f"two OOD sets are called {name!r}. Give each a name of its own.")
        seen.add(plain)


def _quoted_line(text: str, error: Exception) -> str:
    place = re.search(r"at line (\d+)", str(error)) if isinstance(error, tomllib.TOMLDecodeError) else None
    lines = re.split(r"\r\n?|\n", text)
    return f" The line reads: {lines[int(place[1]) - 1].strip()[:200]}" if place else ""


def _assignments(table: Mapping[str, Any]) -> str:
    return "".join(f"{_key(key)} = {_value(value)}\n" for key, value in table.items() if value is not None)


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else lenient_toml.quoted(key)


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return lenient_toml.quoted(str(value)) if isinstance(value, str | PurePath) else str(value)
