"""Pair files: a network, its preprocessing and its image sets, in TOML. See `docs/pair-files.md`."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, WrapValidator

from malcom.data import lenient_toml
from malcom.data.generated import PREFIX, checked_kind
from malcom.data.locations import resolve
from malcom.data.preprocessing import SETTINGS, checked_settings
from malcom.support.errors import MalcomError
from malcom.support.text import read_text
from malcom.support.user_code import CODE

MAX_BYTES = 2_000_000
OWN_SETS = ("train", "test", "calibration")
PATH_KEYS = ("architecture", "weights", *OWN_SETS, "marks")
KEYS = {
    "": ("name", "description", "detector", "model", "data"),
    "model": ("architecture", "weights", "head", *SETTINGS, "layers", "classes"),
    "data": (*OWN_SETS, "network_saw_train", "fit_size", "normal", "unseen", "marks", "near", "far"),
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


def _must_be(expected: str) -> WrapValidator:
    """Report any fault in a value as: KEY must be `expected`, not VALUE."""

    def check(value: Any, validate: Callable[[Any], Any], info: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise MalcomError(f"{info.field_name} must be {expected}, not {value!r}.") from None

    return WrapValidator(check)


def _slashed(text: str) -> str:
    """Return `text` as a path with `/` between its folders; "" if it cannot be one."""
    return "" if "\0" in text else text.strip(" \xa0").replace("\\", "/")


def _path(text: str, info: Any) -> str:
    if not (path := _slashed(text)):
        raise MalcomError(f"{info.field_name} is empty or not a path.")
    return path


def _not_generated(source: str, info: Any) -> str:
    if source.startswith(PREFIX):
        raise MalcomError(
            f"{info.field_name} cannot be a generated set; those go under [data.near] or [data.far]."
        )
    return source


def _not_code(name: str) -> str:
    if not name.strip() or CODE.fullmatch(name.strip()):
        raise MalcomError(
            f'detector must be a name, such as "patch-knn", not {name!r}. A scorer\'s file is run only when '
            "you name it on the command line or in Python."
        )
    return name.strip()


def _preprocessing(values: dict[str, Any]) -> dict[str, Any]:
    settings = checked_settings(values)
    if min(settings.get("mean", (0,))) > 1 and min(settings.get("std", (0,))) > 1:
        raise MalcomError(
            "mean and std are for pixels in 0–1, and these look like 0–255. Divide them by 255."
        )
    return settings


Text = Annotated[str, _must_be("text in quotes")]
Flag = Annotated[bool, Field(strict=True), _must_be("true or false, without quotes")]
Count = Annotated[int, Field(strict=True, ge=2), _must_be("a whole number of at least 2")]
Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
LIST_OF_NAMES = _must_be('a list of names, such as ["a", "b"]')
Names = Annotated[tuple[Name, ...], LIST_OF_NAMES]
SomeNames = Annotated[tuple[Name, ...], Field(min_length=1), LIST_OF_NAMES]
FilePath = Annotated[Text, AfterValidator(_path)]
NormalSource = Annotated[FilePath, AfterValidator(_not_generated)]


@dataclass(frozen=True)
class PairFile:
    """What a pair file says. Paths stay as written, relative to `folder`, with `/` between folders."""

    name: Text
    folder: Path
    architecture: FilePath
    weights: FilePath | None = None
    preprocessing: Annotated[dict[str, Any], AfterValidator(_preprocessing)] = field(default_factory=dict)
    """Only the settings given. `Preprocessing.from_dict` takes them, once they are complete."""
    layers: SomeNames | None = None
    train: NormalSource = ""
    test: NormalSource | None = None
    calibration: NormalSource | None = None
    near: dict[str, str] = field(default_factory=dict)
    far: dict[str, str] = field(default_factory=dict)
    classes: SomeNames | None = None
    description: Text = ""
    fit_size: Count | None = None
    head: Flag | None = None
    """False if the network's output is an embedding and not logits; None leaves it to be found out."""
    unseen: Names = ()
    """Classes that are kept out of the in-distribution sets, and form a near OOD set."""
    detector: Annotated[Text, AfterValidator(_not_code)] | None = None
    """The name of the pair's default detector; None leaves that to the layout of its images."""
    network_saw_train: Flag | None = None
    """False if the network was not trained on `train`; None leaves that to its classes."""
    normal: Names = ()
    """The classes or folders that are normal; the rest are faulty. Empty leaves that to names and masks."""
    marks: FilePath | None = None
    """A CSV file that makes images normal, ignored or of another class."""

    def to_toml(self) -> str:
        """The text of a pair file that says the same."""
        settings = {key: self.preprocessing.get(key) for key in SETTINGS}
        if isinstance(size := settings["size"], list | tuple) and size[0] == size[-1]:
            settings["size"] = size[0]
        network = {"architecture": self.architecture, "weights": self.weights, "head": self.head}
        data = {key: getattr(self, key) for key in (*OWN_SETS, "network_saw_train", "fit_size", "marks")}
        tables: dict[str, Mapping[str, Any]] = {
            "": {"name": self.name, "description": self.description or None, "detector": self.detector},
            "[model]\n": network | settings | {"layers": self.layers, "classes": self.classes},
            "[data]\n": data | {"normal": self.normal or None, "unseen": self.unseen or None},
            "[data.near]\n": self.near,
            "[data.far]\n": self.far,
        }
        return "\n".join(header + _assignments(table) for header, table in tables.items() if table)


_VALIDATOR = TypeAdapter(PairFile)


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
        return _VALIDATOR.validate_python(
            _fields(document, paths, PurePath(origin).stem) | {"folder": folder}
        )
    except ValidationError as error:
        raise MalcomError(f"{origin}: {error.errors()[0]['ctx']['error']}") from None
    except MalcomError as error:
        raise MalcomError(f"{origin}: {error}") from None


def _fields(document: dict[str, Any], paths: dict[str, Any], stem: str) -> dict[str, Any]:
    """Flatten the sections into a `PairFile`'s fields. `paths` is `document` with its backslashes kept."""
    _check_keys(document, "")
    fields = document | ({"name": stem} if document.get("name", "") == "" else {})
    for section, required in (("model", "architecture"), ("data", "train")):
        if not isinstance(table := document.get(section), dict):
            raise MalcomError(f"there is no [{section}] section.")
        _check_keys(table, section)
        if required not in table:
            raise MalcomError(f'[{section}] lacks {required} = "...".')
        fields |= table | {key: path for key, path in paths[section].items() if key in PATH_KEYS}
    fields["preprocessing"] = {key: fields[key] for key in SETTINGS if key in fields}
    return fields | _ood_sets(document["data"], paths["data"])


def _check_keys(table: Mapping[str, Any], section: str) -> None:
    homes = {key: home for home, keys in KEYS.items() for key in keys}
    for key in (key for key in table if key not in KEYS[section]):
        close = difflib.get_close_matches(key.lower(), homes, n=1, cutoff=0.65)
        if (meant := OTHER_WORDS.get(key.lower(), close[0] if close else None)) is None:
            advice = f"The keys there are {', '.join(KEYS[section])}."
        elif homes[meant] == section:
            advice = f"Did you mean {meant}?"
        else:
            advice = f"{meant} belongs {_place(homes[meant])}."
        raise MalcomError(f"the key {key!r} is unknown {_place(section)}. {advice}")


def _place(section: str) -> str:
    return f"under [{section}]" if section else "at the top"


def _ood_sets(data: dict[str, Any], paths: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Check [data.near] and [data.far]. Their keys are the user's own, so no schema knows them."""
    sets: dict[str, dict[str, str]] = {"near": {}, "far": {}}
    seen = set()
    for kind in filter(data.__contains__, sets):
        if not isinstance(data[kind], dict):
            raise MalcomError(f'{kind} must be a section, [data.{kind}], with lines of NAME = "path".')
        for name, value in zip(data[kind], paths[kind].values(), strict=True):
            plain = unicodedata.normalize("NFC", name).strip()
            if not plain:
                raise MalcomError("an OOD set has an empty name.")
            if plain.lower() in OWN_SETS or (name in KEYS["data"] and not isinstance(value, str)):
                raise MalcomError(
                    f"an OOD set cannot be called {name!r}: that key belongs under [data], "
                    f"above [data.{kind}]."
                )
            if plain in seen:
                raise MalcomError(f"two OOD sets are called {name!r}. Give each a name of its own.")
            if not isinstance(value, str) or not (source := _slashed(value)):
                advice = (
                    " If its name holds a dot, put the name in quotes." if isinstance(value, dict) else ""
                )
                raise MalcomError(f"the set {name!r} needs a path in quotes.{advice}")
            if source.startswith(PREFIX):
                checked_kind(source)
            seen.add(plain)
            sets[kind][name] = source
    return sets


def _quoted_line(text: str, error: Exception) -> str:
    place = re.search(r"at line (\d+)", str(error))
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
