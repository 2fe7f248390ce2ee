"""Which of a pair's images are normal, and which count as OOD. `held_out` then divides the normal ones."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from malcom.data.labels import class_title, find_classes, is_number, labels_from_names, loosely
from malcom.data.sets import ImageSet, JoinedSet
from malcom.data.sources import open_images
from malcom.data.splits import SPLIT_WORDS
from malcom.pairs.definition import Definition, SetSpec
from malcom.pairs.folder_classes import FolderClasses, nearest_name
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail, some_of
from malcom.support.text import aligned
from malcom.table import NO_LABEL

UNSEEN, ALL_DEFECTS, ALL_NEW = "unseen classes", "all defects", "all new classes"
MAX_CLASS_SETS = 12
"""More new classes than this form only one OOD set, together."""


class UnclearRoles(MalcomError):
    """Names and masks do not tell which of `classes` are normal. `likely` is the best guess."""

    def __init__(self, reason: str, classes: Sequence[str] = (), likely: Sequence[str] = ()) -> None:
        line = json.dumps(list(likely or classes[:1]), ensure_ascii=False)
        super().__init__(
            f'{reason} Name the normal ones under [data], as in normal = {line}, or normal = ["*"] for all.'
        )
        self.reason, self.classes, self.likely = reason, list(classes), list(likely)


class Count(NamedTuple):
    """How many images of a folder or source have one role."""

    folder: str
    role: str
    count: int  # type: ignore[assignment]  # It hides tuple.count.


@dataclass(frozen=True)
class Roles:
    """A pair's in-distribution images, and the near OOD sets that were found among its sources."""

    normal: dict[str, ImageSet]
    """The set "train", and "test" and "calibration" where the sources have them. None is held out yet."""
    near: dict[str, ImageSet]
    classes: FolderClasses
    network_saw_train: bool | None
    """Whether the network was trained on "train"; None where neither the pair nor the classes tell."""
    counts: tuple[Count, ...] = ()
    """What became of every image of the sources, masks and left-out images too."""

    def summary(self) -> str:
        """`counts` as a table of text."""
        rows = [(folder, role, f"{count:,}") for folder, role, count in self.counts]
        return "\n".join(aligned([("Source", "Role", "Images"), *rows], left=2))


def open_set(definition: Definition, spec: SetSpec, split: str = "test") -> ImageSet:
    """Open one of the sources of `definition`. From a source with several splits, `split` is taken."""
    if isinstance(spec, str):
        return open_images(spec, definition.folder, split=split, confine=definition.confine)
    return spec


def find_roles(definition: Definition, class_count: int, note: Callable[[str], None]) -> Roles:
    """Open a pair's in-distribution sources, and set aside their unseen and new classes.

    Args:
        definition: the pair.
        class_count: how many classes the network has; 0 without a head.
        note: receives warnings and details.
    """
    given = _open_sources(definition, note)
    sets = given | {"train": _named_after_its_folder(given["train"], given.get("test"))}
    own = sets["train"].classes or ()
    outputs = definition.classes or (own if len(own) == class_count else ())
    number_names = () if definition.pretrained and class_count else outputs
    near = {}
    if definition.unseen:
        near[UNSEEN] = _take_unseen(
            sets, definition.unseen, FolderClasses(sets["train"], outputs, number_names)
        )
    classes = FolderClasses(sets["train"], outputs, number_names)
    near |= _take_new_classes(sets, classes, class_count, note)

    foreign = not any(map(is_number, classes.names)) and set(find_classes(classes.names, outputs)) <= {
        NO_LABEL
    }
    # No classifier is trained on one class alone.
    never_seen = definition.pretrained or (foreign and len(classes.names) == 1)
    saw_train = False if never_seen else None if foreign else True
    if definition.network_saw_train is not None:
        saw_train = definition.network_saw_train
    counts = [Count(PurePath(each.source).name, f"normal ({role})", len(each)) for role, each in sets.items()]
    counts += [Count(name, "near OOD", len(each)) for name, each in near.items()]
    return Roles(sets, near, classes, saw_train, tuple(counts))


def _open_sources(definition: Definition, note: Callable[[str], None]) -> dict[str, ImageSet]:
    given = {"train": open_set(definition, definition.train, "train")}
    for role, spec, split in (
        ("test", definition.test, "test"),
        ("calibration", definition.calibration, "validation"),
    ):
        if spec is None:
            continue
        images = open_set(definition, spec, split)
        if any(images.fingerprint() == other.fingerprint() for other in given.values()):
            note(
                f"The {role} set, {images.source}, repeats another set and is not used as such. Name "
                "other images, or none."
            )
        else:
            given[role] = images
    if "test" not in given and isinstance(definition.train, str):
        test = own_test_split(given["train"], lambda: open_set(definition, definition.train))
        if test and all(test.fingerprint() != other.fingerprint() for other in given.values()):
            given["test"] = test
    return given


def own_test_split(train: ImageSet, open_test: Callable[[], ImageSet]) -> ImageSet | None:
    """The test images of a source in MVTec's layout, whose training split has one class; else None.

    Args:
        train: the source's training split.
        open_test: opens the same source, asking for its test split.
    """
    if len(train.classes or ()) == 1:
        with suppress(MalcomError):
            if (test := open_test()).fingerprint() != train.fingerprint():
                return test
    return None


def _named_after_its_folder(train: ImageSet, test: ImageSet | None) -> ImageSet:
    """The images in `train/good` have no label, but are plainly of the test set's class `good`."""
    name = PurePath(train.source).name
    if train.labels is not None or test is None or name.lower() in SPLIT_WORDS:
        return train
    if is_number(name) or loosely(name) not in map(loosely, test.classes or ()):
        return train
    named = train.take(np.arange(len(train)))
    named.labels, named.classes = np.zeros(len(train), np.int64), (name,)
    return named


def _take_unseen(sets: dict[str, ImageSet], unseen: Sequence[str], classes: FolderClasses) -> ImageSet:
    """Remove these classes from all of `sets`, and return their images."""
    present = {role: classes.present(images) for role, images in sets.items()}
    everything = list(dict.fromkeys(name for _, names in present.values() for name in names))
    if not everything:
        raise MalcomError(f"unseen names classes, but the images of {sets['train'].source} have none.")
    wanted = set()
    for name in unseen:
        number = classes.find([name])[0]
        same = [
            other
            for other, theirs in zip(everything, classes.find(everything), strict=True)
            if theirs == number and (number != NO_LABEL or loosely(other) == loosely(name))
        ]
        if not same:
            near = nearest_name(name, everything, 0.6)
            advice = f"Did you mean {near!r}?" if near else f"They have: {some_of(everything)}."
            raise MalcomError(f"unseen names {name!r}, but the images have no such class. {advice}")
        wanted.update(same)
    if wanted >= set(present["train"][1]):
        raise MalcomError(f"unseen names every class of {sets['train'].source}. Leave one to fit on.")
    parts = []
    for role, (labels, names) in present.items():
        chosen = np.array([*(name in wanted for name in names), False])[labels]
        parts.append(sets[role].take(np.flatnonzero(chosen)))
        _remove(sets, role, chosen)
    return joined(parts)


def _take_new_classes(
    sets: dict[str, ImageSet], classes: FolderClasses, class_count: int, note: Callable[[str], None]
) -> dict[str, ImageSet]:
    """Remove the classes that the training images lack from the other sets, and return them as OOD sets."""
    parts: dict[str, list[ImageSet]] = {}
    together = []
    for role in [role for role in sets if role != "train"]:
        images = sets[role]
        labels, names = classes.present(images)
        new = [index for index, number in enumerate(classes.find(names)) if number == NO_LABEL]
        if not classes.names:
            if 1 < len(names) != class_count:
                note(
                    f"The training images have no classes, so all classes of {images.source} count as "
                    f"normal: {some_of(names)}. If some are not, name only the normal images as {role}."
                )
            continue
        numbered = all(map(is_number, names)), all(map(is_number, classes.names))
        if not new or (len(new) == len(names) and numbered[0] != numbered[1]):
            continue  # Numbers cannot be compared with names.
        for index in new:
            title = class_title(names[index])
            parts.setdefault(title, []).append(images.take(np.flatnonzero(labels == index)))
        chosen = np.isin(labels, new)
        together.append(images.take(np.flatnonzero(chosen)))
        note(_new_classes_note(images, [names[index] for index in new], chosen, classes.names))
        _remove(sets, role, chosen)
    found = {title: joined(each) for title, each in parts.items()} if len(parts) <= MAX_CLASS_SETS else {}
    if len(classes.names) == 1 and parts:
        return {ALL_DEFECTS: joined(together)} | found
    return {ALL_NEW: joined(together)} | found if len(parts) > 1 else found


def _new_classes_note(images: ImageSet, new: list[str], chosen: np.ndarray, known: Sequence[str]) -> str:
    text = (
        f"{chosen.sum():,} of the {len(images):,} images of {images.source} are of classes that the training "
        f"images lack: {some_of(new)}. They count as near OOD, and do not set the threshold."
    )
    for name in new[:MAX_CLASS_SETS]:
        if not is_number(name) and (near := nearest_name(name, known)):
            return f"{text} If {name!r} is the training images' {near!r}, spell the two alike."
    if chosen.all():
        return f"{text} If they are normal, name their classes as in the training images: {some_of(known)}."
    return Detail(text)


def _remove(sets: dict[str, ImageSet], role: str, chosen: np.ndarray) -> None:
    if chosen.all():
        del sets[role]
    elif chosen.any():
        sets[role] = sets[role].take(np.flatnonzero(~chosen))


def joined(parts: Sequence[ImageSet]) -> ImageSet:
    """The parts as one set, with their labels."""
    parts = [part for part in parts if len(part)]
    if len(parts) == 1:
        return parts[0]
    joined = JoinedSet(parts, " and ".join(dict.fromkeys(part.source for part in parts)))
    labels = [np.full(len(part), NO_LABEL) if part.labels is None else part.labels for part in parts]
    if any(part.classes for part in parts):
        joined.labels, joined.classes = labels_from_names(
            [
                part.classes[label] if part.classes and label != NO_LABEL else None
                for part, own in zip(parts, labels, strict=True)
                for label in own.tolist()
            ]
        )
    elif any(part.labels is not None for part in parts):
        joined.labels = np.concatenate(labels)
    return joined
