"""Choose between the training and test images of a source that holds both."""

import re
import warnings
from collections.abc import Mapping
from typing import TypeVar

from malcom.errors import MalcomError, MalcomWarning

T = TypeVar("T")
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "t10k": "test",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
}
STAND_INS = {"test": "validation"}


def choose_split(parts: Mapping[str, T], split: str | None, source: object) -> T:
    """The only part, or else the one for `split`; with none asked for, the training images."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    if split is None and "train" in parts:
        other = next(name for name in sorted(parts) if name != "train")
        message = (
            f"{source} holds several splits; its training images are used. For another: {source}#{other}"
        )
        warnings.warn(message, MalcomWarning, stacklevel=2)
        return parts["train"]
    for name in (split, SPLIT_WORDS.get(split or ""), STAND_INS.get(split or "")):
        if name in parts:
            return parts[name]
    names = sorted(parts)
    raise MalcomError(f"{source} holds the splits {', '.join(names)}. Name one, as in {source}#{names[0]}")


def files_of_split(names: list[str], split: str | None, source: object) -> list[str]:
    """Those of the files, named like `data/test-00001.parquet`, that belong to `split`."""
    groups: dict[str, list[str]] = {}
    for name in names:
        words = reversed(re.findall(r"[a-z0-9]+", name.lower()))
        group = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), "other")
        groups.setdefault(group, []).append(name)
    return names if split == "all" else choose_split(groups, split, source)
