"""Choose between the training and test images of a source that holds both.

A split is None, "all", a preference such as "test", or a demand such as "#test" that must be met.
"""

import re
from collections.abc import Mapping
from typing import TypeVar

from malcom.data.folder_names import IMAGE_WORDS, words_of
from malcom.support.errors import MalcomError
from malcom.support.notes import warn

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
UNNAMED = "other"
WHOLE = "#all"
"""Demands the images of all splits, with whatever labels they have."""
SUBSTITUTES = {"test": "validation", "validation": "test"}
# As in train_images, seg_test and test_public, but not in bullet_train or test_tube.
FILLER_WORDS = {*IMAGE_WORDS, "data", "dataset", "set", "split", "seg", "public"}


class NoSuchSplit(MalcomError):
    """A source lacks the split that was demanded of it."""


def split_of(folder: str) -> str | None:
    """The split that a `folder` such as "valid" or "train2017" holds; None if its name is no split's."""
    words = [word for word in words_of(folder) if word not in FILLER_WORDS and not word.isdigit()]
    return SPLIT_WORDS.get("".join(words))


def demanded_split(source: str) -> tuple[str, str | None]:
    """Split a `source` such as "mnist.npz#test" into ("mnist.npz", "#test"); else (source, None)."""
    path, _, word = source.rpartition("#")
    name = {**SPLIT_WORDS, UNNAMED: UNNAMED, "all": "all"}.get(word.lower())
    return (path, f"#{name}") if path and name else (source, None)


def choose_split(parts: Mapping[str, T], split: str | None, source: object) -> T:
    """Return the one of `parts` for `split`, or the only one; for None, the training images.

    A test and a validation split substitute for each other. `source` names the set in messages.
    """
    names = sorted(parts)
    if split and split.startswith("#"):
        if split[1:] not in parts:
            raise NoSuchSplit(f"{source} has no {split[1:]} split.")
        return parts[split[1:]]
    if len(parts) == 1:
        return parts[names[0]]
    if split is None and "train" in parts:
        other = next(name for name in names if name != "train")
        warn(f"{source} holds several splits; the training one is used. For another: {source}#{other}")
        return parts["train"]
    for name in (split, SUBSTITUTES.get(split or "")):
        if name and name in parts:
            return parts[name]
    raise MalcomError(f"{source} holds the splits {', '.join(names)}. Name one, as in {source}#{names[0]}")


def check_no_demand(split: str | None, source: object) -> None:
    """Refuse a `split` such as "#test" for a `source` that has no splits."""
    choose_split({UNNAMED: None}, split, source)


def files_of_split(
    names: list[str], split: str | None, source: object, default: str = UNNAMED
) -> tuple[list[str], str]:
    """Return those file `names` of `source`, like `data/test-00001.parquet`, that belong to `split`.

    A file whose name states no split belongs to `default`. Also return a name for the set of those files,
    such as `data#test`, so that no two splits' images share a location.
    """
    groups: dict[str, list[str]] = {}
    for name in names:
        words = reversed(re.findall(r"[a-z0-9]+", name.lower()))
        group = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), default)
        groups.setdefault(group, []).append(name)
    if split == "all":
        return names, str(source)
    chosen = choose_split({group: group for group in groups}, split, source)
    return groups[chosen], f"{source}#{chosen}" if len(groups) > 1 else str(source)
