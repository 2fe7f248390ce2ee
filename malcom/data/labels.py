"""Read labels as files hold them, and match them to a network's classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL

# What a table may call its column of labels, the likeliest first.
LABEL_WORDS = (
    *("label", "labels", "fine_label", "class", "target", "category", "y"),
    *("label_name", "class_name", "label_id", "class_id", "class_index"),
)
Labelling = tuple[np.ndarray | None, tuple[str, ...] | None]
"""An int64 label for each image and the names of the classes; either may be absent."""


def class_orders(classes: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the orders in which a network may have learnt the folders `classes`, the given one first.

    There is a second for numbers such as 0 to 10, which torchvision's ImageFolder sorts as text.
    """
    as_text = tuple(sorted(classes))
    differs = all(map(is_number, classes)) and as_text != tuple(classes)
    return [tuple(classes), as_text] if differs else [tuple(classes)]


def sorted_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `names`: numbers by value, and others as torchvision's ImageFolder sorts them."""
    ordered = sorted(set(names))
    return tuple(sorted(ordered, key=int) if all(map(is_number, ordered)) else ordered)


def labels_from_names(names: Sequence[str | None], also: Iterable[str] = ()) -> Labelling:
    """Return labels (N,) and classes for the images' class `names`. `also` adds empty classes."""
    spelling = {name: unicodedata.normalize("NFC", name) for name in {*names, *also} if name}
    if not any(names):
        return None, None
    classes = sorted_classes(spelling.values())
    place = {name: index for index, name in enumerate(classes)}
    return np.array([place[spelling[name]] if name else NO_LABEL for name in names], np.int64), classes


def checked_labels(labels: Any, classes: Any, count: int, source: str) -> Labelling:
    """Return int64 labels (count,) and class names for the set `source`; either may be None.

    `labels` may be numbers, a column, one-hot rows or names. `classes` names the numbers.
    """
    names = None if classes is None else tuple(map(_text, np.asarray(classes).reshape(-1).tolist()))
    if labels is None:
        return None, names
    values = np.asarray(labels.detach().cpu() if hasattr(labels, "detach") else labels)
    if values.size == count and count in (*values.shape, 1):
        values = values.reshape(count)
    elif values.ndim == 2 and len(values) == count and _is_one_hot(values):
        values = values.argmax(axis=1)
    else:
        raise MalcomError(f"{source} has {count:,} images, but labels of shape {values.shape}.")
    if values.dtype.kind in "USO":
        numbers, found = labels_from_names([_text(value) for value in values.tolist()])
        if names is None or numbers is None or found is None:
            return numbers, names or found
        return np.array([*find_classes(found, names), NO_LABEL], np.int64)[numbers], names
    if values.dtype.kind not in "biuf" or not np.all((np.abs(values) < 2.0**53) & (values == values // 1)):
        raise MalcomError(f"The labels of {source} are neither whole numbers nor names.")
    numbers = np.maximum(values.astype(np.int64), NO_LABEL)
    if names is not None and numbers.max(initial=NO_LABEL) >= len(names):
        raise MalcomError(f"{source} has the label {numbers.max()}, but names only {len(names)} classes.")
    return (numbers if (numbers >= 0).any() else None), names


def find_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Each name's index in `classes`, or -1.

    Names match whatever their case, separators or Unicode form. "tench, Tinca tinca" stands for each of its
    names, on either side, and a WordNet id such as n01440764 for the names of its ImageNet class.
    """
    if list(names) == list(classes):  # also when two classes share a name, as ImageNet's cranes do
        return list(range(len(names)))
    numbered = all(is_number(name) and int(name) < len(classes) for name in names)
    if numbered and not all(map(is_number, classes)):
        return [int(name) for name in names]
    exact = {name: index for index, name in reversed(list(enumerate(classes)))}
    loose: dict[str, int] = {}
    for index, name in enumerate(classes):
        for key in {loosely(name), *map(loosely, name.split(", "))}:
            loose[key] = NO_LABEL if key in loose else index  # A name of two classes matches neither.
    is_imagenet = len(classes) == 1000 and (loose.get("tench"), loose.get("goldfish")) == (0, 1)

    def place(name: str) -> int:
        spellings = [name, *name.split(", ")]
        wordnet_id = None if name in exact or not classes else re.match(r"n\d{8}(?!\d)", name)
        if wordnet_id and wordnet_id[0] in _imagenet_classes():
            index, description = _imagenet_classes()[wordnet_id[0]]
            if is_imagenet:
                return index
            spellings += [wordnet_id[0], description, *description.split(", ")]
        places = (exact.get(each, loose.get(loosely(each), NO_LABEL)) for each in spellings)
        return next((index for index in places if index != NO_LABEL), NO_LABEL)

    return [place(name) for name in names]


def loosely(name: str) -> str:
    """A class name without its case, separators, Unicode form and leading zeros."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    return str(int(folded)) if is_number(folded) else re.sub(r"[\s_/-]+", "", folded)


def is_number(name: str) -> bool:
    """Whether a class name is a whole number that fits a label."""
    return name.isascii() and name.isdigit() and len(name) < 19


def class_title(name: str) -> str:
    """A class's name for a sentence or a title: "cat", but "class 3"."""
    return f"class {name}" if is_number(name) else name


def readable_name(name: str) -> str:
    """Return `name`, or "tench" for a WordNet id such as n01440764."""
    found = re.fullmatch(r"n\d{8}", name) and _imagenet_classes().get(name)
    return found[1].split(", ")[0] if found else name


@cache
def _imagenet_classes() -> dict[str, tuple[int, str]]:
    """The index and names of each of ImageNet's 1,000 WordNet ids."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return {
        name: (index, info.index_to_description(index, detailed=False))
        for index, name in enumerate(info.label_names())
    }


def _is_one_hot(rows: np.ndarray) -> bool:
    return rows.dtype.kind in "biuf" and bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
