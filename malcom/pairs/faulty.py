"""Tell a set's normal images from its faulty ones, by the names of their folders and by their masks."""

import json
from collections.abc import Collection, Sequence
from functools import partial
from itertools import dropwhile

import numpy as np

from malcom.data.folder_names import says_faulty, says_good, words_of
from malcom.data.folders import Layout, shared_folder
from malcom.data.labels import is_number, loosely
from malcom.data.sets import ImageSet
from malcom.data.splits import split_of
from malcom.pairs.folder_classes import FolderClasses
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of

EVERY_CLASS = "*"
OBJECT_SAMPLE = 32
NAME_SAMPLE = 200


class UnclearRoles(MalcomError):
    """Names and masks do not tell which of `classes` are normal. `likely` is the best guess."""

    def __init__(self, reason: str, classes: Sequence[str] = (), likely: Sequence[str] = ()) -> None:
        line = json.dumps(list(likely or classes[:1] or [EVERY_CLASS]), ensure_ascii=False)
        super().__init__(
            f'{reason} Name the normal ones under [data], as in normal = {line}, or normal = ["*"] for all.'
        )
        self.reason, self.classes, self.likely = reason, list(classes), list(likely)


def layout_of(images: ImageSet) -> Layout | None:
    """What else the source of `images` holds; None unless it is a folder, an archive or a list."""
    return getattr(images.owner(0)[0], "layout", None)


def paths_of(images: ImageSet) -> list[str]:
    """The path of each image's file within its source."""
    return [owner.name(index) for owner, index in map(images.owner, range(len(images)))]


class Signs:
    """What the folders and masks of `images` say about each image.

    Attributes:
        classes: (N,) each image's class, or "".
        kinds: (N,) the same, unless more is said by a folder further down, as in `cable/good` and
            `cable/bent`, by a list's column, or by the files' own names.
        names: the distinct kinds.
    """

    def __init__(self, images: ImageSet, classes: FolderClasses) -> None:
        self.images = images
        labels, names = classes.present(images)
        self.kinds = self.classes = np.array([*names, ""], object)[labels]
        layout = layout_of(images)
        self._paths = paths_of(images) if layout else []
        self._masks = layout.masks if layout and layout.masks and not layout.masks.external else None
        self._has_splits = bool(layout and layout.has_splits)
        if layout:
            start = len(shared_folder(self._paths))
            folders = [path[start:].rpartition("/")[0] for path in self._paths]
            if not any(map(_is_verdict, names)):
                self._refine(_kinds_by_folder(folders))
                if len(set(self.kinds)) == 1 and not _is_verdict(self.kinds[0]):
                    self._refine(_kinds_by_file_name(self._paths))
            within = {folder: _faulty_within_good(folder) for folder in set(folders)}
            self._refine([within[folder] for folder in folders])
            if layout.statuses:  # "crack" says more than "NG".
                listed = zip(map(layout.statuses.__getitem__, self._paths), self.kinds, strict=True)
                self._refine(["" if says_faulty(new) and says_faulty(old) else new for new, old in listed])
        self.names: list[str] = sorted(set(self.kinds) - {""})

    def _refine(self, kinds: Sequence[str]) -> None:
        self.kinds = np.array([new or old for new, old in zip(kinds, self.kinds, strict=True)], object)

    @property
    def has_masks(self) -> bool:
        """Whether masks may decide which of the images are faulty."""
        return self._masks is not None

    def of(self, names: Collection[str], by_class: bool = False) -> np.ndarray:
        """(N,) bools: the images whose kind, or else class, is one of `names`, however it is spelt."""
        wanted = set(map(loosely, names))
        found = {name for name in {*self.kinds, *self.classes} if loosely(name) in wanted}
        # To name `good` is not to name `good/rejected`.
        whole = {name for name in found if by_class and name and not says_good(name, perhaps=True)}
        pairs = zip(self.kinds, self.classes, strict=True)
        return np.array([kind in found or name in whole for kind, name in pairs], bool)

    def masks_outline_objects(self) -> bool:
        """Whether nearly every image is marked, as in a set for segmentation. Such masks show no defects."""
        sample = self.images.spread(OBJECT_SAMPLE)
        return self._has_mask().mean() >= 0.95 and all(map(self._is_marked, sample))

    def any_marked(self, chosen: np.ndarray | bool = True) -> bool:
        """Whether a mask marks anything in one of the `chosen` images."""
        return any(map(self._is_marked, np.flatnonzero(chosen & self._has_mask())))

    def marked(self, chosen: np.ndarray | bool = True) -> np.ndarray:
        """(N,) bools: those of the `chosen` images in which a mask marks anything."""
        marked = chosen & self._has_mask()
        marked[marked] = list(map(self._is_marked, np.flatnonzero(marked)))
        return marked

    def faulty(self, is_train: bool, heed_masks: bool) -> np.ndarray:
        """(N,) bools: the faulty images. Raises `UnclearRoles` where the signs conflict or fall short."""
        if not heed_masks:
            self._masks = None
        by_name = [name for name in self.names if says_faulty(name)]
        if (others := self._beside_good()) is not None:
            return self.of(others)
        # Beside other splits, a training split of one kind usually has no masks.
        if not (is_train and self._has_splits and len(self.names) < 2 and not self._has_mask().any()):
            self._check_masks_are_matched()
        if self.any_marked():
            marked, unmasked = self.marked(), ~self._has_mask()
            # In a folder of defects, a mask that is missing does not make its image normal.
            mostly = [
                name for name in self.names if len(self.names) > 1 and marked[self.kinds == name].mean() > 0.5
            ]
            return marked | (self.of(mostly) & unmasked) | self.of(by_name)
        if not by_name or (is_train and len(set(self.kinds)) == 1):
            return self.of([])
        if by_name == self.names and (not is_train or "" in self.kinds):
            return self.of(by_name)
        likely = [name for name in self.names if name not in by_name]
        raise self.unclear(f"{some_of(by_name)} sounds faulty, but no name says good", likely)

    def faulty_beside(self, known: Collection[str], train_had_faulty: bool, heed_masks: bool) -> np.ndarray:
        """(N,) bools: the faulty images of a test set, given the kinds that are `known` to be normal.

        Unless `train_had_faulty` images, a class that it lacks is left to count as a new class.
        """
        if not heed_masks or (len(known) > 1 and not train_had_faulty):
            self._masks = None
        if all(map(says_good, known)) and len(self.names) > 1 and all(map(is_number, self.names)):
            raise self.unclear("its classes are numbers", [*known, self.names[0]], also=known)
        good = [name for name in self.names if says_good(name, perhaps=train_had_faulty or len(known) == 1)]
        self._check_unmarked(list(filter(says_good, good)))
        if len(self.names) < 2:
            self._check_masks_are_matched()
        unknown = ~self.of([*known, *good, ""])
        return (unknown & ((self.kinds != self.classes) | train_had_faulty)) | self.marked(~unknown)

    def _check_masks_are_matched(self) -> None:
        """If masks alone decide, refuse a mask that matches no image: its image would pass as normal."""
        if not self._masks or any(map(_is_verdict, self.names)) or self._has_mask().all():
            return
        if mask := self._masks.first_unmatched():
            cause = f"the names of masks such as {mask} do not tell whose they are"
            raise self.unclear(f"{cause}. Name each mask as its image, or remove it", [])

    def _check_unmarked(self, good: Sequence[str]) -> None:
        """Refuse masks that mark defects in images of the kinds `good`."""
        if self.any_marked(self.of(good)):
            raise self.unclear(f"masks mark defects in {some_of(good)} too", good)

    def unclear(self, cause: str, likely: Sequence[str], also: Collection[str] = ()) -> UnclearRoles:
        """Return the error that asks which kinds are normal. It `also` offers those of other sets."""
        among = f" ({some_of(self.names)})" if self.names else ""
        reason = f"Which images of {self.images.source}{among} are normal is not clear: {cause}."
        return UnclearRoles(reason, [*also, *self.names], likely)

    def _beside_good(self) -> list[str] | None:
        """The kinds that are faulty because others are called good; None if none is called so."""
        surely = list(filter(says_good, self.names))
        good = [name for name in self.names if says_good(name, perhaps=True)]
        if not good:
            return None
        others = [name for name in self.names if name not in good]
        shown = [
            name
            for name in others
            if says_faulty(name, True) or (self.has_masks and self.any_marked(self.kinds == name))
        ]
        # Beside a/good and a/bad, a class b is another product. A folder named test may hold anything.
        nested = set(self.classes[self.kinds != self.classes]) - {""}
        unknown = [name for name in others if name not in shown]
        stray = any(split_of(name) or (nested and name in self.classes) for name in unknown)
        most_shown = bool(shown) and 3 * len(shown) >= len(others)
        if not stray and (most_shown or (surely and len(others) <= (0 if nested else 1))):
            self._check_unmarked(good)
            return others
        if surely:
            raise self.unclear(
                f"{some_of(good)} sounds good, but nothing says what {some_of(unknown)} may be", good
            )
        return None

    def _has_mask(self) -> np.ndarray:
        if not self._masks:
            return np.zeros(len(self.kinds), bool)
        return np.array([path in self._masks.places for path in self._paths], bool)

    def _is_marked(self, index: int | np.integer) -> bool:
        return bool(self._masks and self._masks.marks_anything(self._paths[index]))


def _is_verdict(name: str) -> bool:
    """Whether `name` says good or faulty."""
    return says_good(name) or says_faulty(name)


def _kinds_by_file_name(paths: Sequence[str]) -> list[str]:
    """Each file's name less its numbers, if most are like `good_1.jpg` and `defect_1.jpg`; else ""."""

    def kind(path: str) -> str:
        words = words_of(path.rpartition("/")[2].rpartition(".")[0])
        return "_".join(word for word in words if not word.isdigit()) if any(map(str.isdigit, words)) else ""

    is_good, is_faulty = partial(says_good, perhaps=True), partial(says_faulty, perhaps=True)
    sample = [kind(path) for path in paths[:: 1 + len(paths) // NAME_SAMPLE]]
    if 2 * sum(is_good(name) or is_faulty(name) for name in sample) > len(sample):
        kinds = list(map(kind, paths))
        if any(map(is_good, set(kinds))) and any(map(is_faulty, set(kinds))):
            return kinds
    return [""] * len(paths)


def _faulty_within_good(folder: str) -> str:
    """The first faulty folder below a good one on the path `folder`, as in `good/rejected`; else ""."""
    below = dropwhile(lambda name: not says_good(name, perhaps=True), folder.split("/"))
    return next(filter(says_faulty, below), "")


def _kinds_by_folder(folders: Sequence[str]) -> list[str]:
    """For each path, its first folder that is called good or faulty, or lies beside a good one; else ""."""
    ways = {folder: folder.split("/") for folder in set(folders)}
    with_good = {
        tuple(way[:depth]) for way in ways.values() for depth, name in enumerate(way) if says_good(name)
    }

    def kind(way: list[str]) -> str:
        for depth, name in enumerate(way):
            if not split_of(name) and (says_faulty(name) or tuple(way[:depth]) in with_good):
                return name
        return ""

    found = {folder: kind(way) for folder, way in ways.items()}
    return [found[folder] for folder in folders]
