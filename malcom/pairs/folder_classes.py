"""The user's own classes: those that the training images have, whether or not the network knows them."""

import difflib
from collections.abc import Sequence

import numpy as np

from malcom.data.labels import find_classes, is_number, loosely
from malcom.data.sets import ImageSet
from malcom.table import NO_LABEL

TYPO_SHARE = 0.2
"""A name may be a typo for a similar name if it has at most this share of that name's images."""


class FolderClasses:
    """Numbers the classes of `train`, and finds them again in other sets.

    Args:
        train: the training images.
        outputs: the network's class names, if known. Names of one output are one class, and names of two
            outputs are two, however alike they are.
        number_names: what labels that are bare numbers stand for, if known.
    """

    def __init__(self, train: ImageSet, outputs: Sequence[str] = (), number_names: Sequence[str] = ()):
        self._outputs, self._number_names = outputs, number_names
        labels, names = self.present(train)
        sizes = np.bincount(labels[labels != NO_LABEL], minlength=len(names)).tolist()
        places = find_classes(names, outputs)
        spellings: dict[int | str, list[int]] = {}
        for index, (name, place) in enumerate(zip(names, places, strict=True)):
            spellings.setdefault(loosely(name) if place == NO_LABEL else place, []).append(index)
        groups = sorted((max(group, key=sizes.__getitem__), group) for group in spellings.values())
        self.names = [names[commonest] for commonest, _ in groups]
        self._sizes = [sum(sizes[index] for index in group) for _, group in groups]
        self._places = [places[commonest] for commonest, _ in groups]

    def of(self, train: ImageSet) -> "FolderClasses":
        """Return the classes of other training images, `train`, for the same network."""
        return FolderClasses(train, self._outputs, self._number_names)

    def present(self, images: ImageSet) -> tuple[np.ndarray, list[str]]:
        """(N,) each image's place among the names of the classes that `images` has, or -1; and the names."""
        if images.labels is None:
            return np.full(len(images), NO_LABEL), []
        numbers, known = np.unique(images.labels[images.labels != NO_LABEL]), images.classes
        known_names = self._number_names if known is None else known
        names = [known_names[n] if n < len(known_names) else str(n) for n in numbers.tolist()]
        return np.where(images.labels == NO_LABEL, NO_LABEL, np.searchsorted(numbers, images.labels)), names

    def find(self, names: Sequence[str]) -> list[int]:
        """Each name's place in `self.names`, or -1."""
        by_place = {place: number for number, place in enumerate(self._places) if place != NO_LABEL}
        by_name = {loosely(name): number for number, name in enumerate(self.names)}
        found = []
        for name, place in zip(names, find_classes(names, self._outputs), strict=True):
            number = by_name.get(loosely(name), NO_LABEL)
            told_apart = NO_LABEL not in (number, place) and self._places[number] != NO_LABEL
            found.append(by_place.get(place, NO_LABEL if told_apart else number))
        return found

    def are_the_networks(self) -> bool:
        """Whether there are several classes, and each is one of the network's outputs."""
        return len(self._places) > 1 and NO_LABEL not in self._places

    def are_foreign(self) -> bool:
        """Whether the classes have names, not numbers, and none is one of the network's outputs."""
        return not any(map(is_number, self.names)) and set(self._places) <= {NO_LABEL}

    def labels(self, images: ImageSet) -> np.ndarray:
        """Return the place in `self.names` of each of `images`, or -1, as int64 (N,)."""
        labels, names = self.present(images)
        return np.array([*self.find(names), NO_LABEL], np.int64)[labels]

    def without_typos(self) -> list[str]:
        """The names, less those that look like a rare misspelling of another."""
        sized = list(zip(self.names, self._sizes, strict=True))
        return [
            name
            for name, size in sized
            if not nearest_name(name, [other for other, larger in sized if size <= TYPO_SHARE * larger])
        ]


def nearest_name(name: str, names: Sequence[str], likeness: float = 0.8) -> str | None:
    """The one of `names` that `name` may be a misspelling of. `likeness` runs from 0 to 1."""
    spelt = {loosely(other): other for other in names}
    near = difflib.get_close_matches(loosely(name), spelt, n=1, cutoff=likeness)
    return spelt[near[0]] if near else None
