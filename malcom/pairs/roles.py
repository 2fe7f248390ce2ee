"""Which of a pair's images are normal, and which count as OOD. `held_out` then divides the normal ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pandas as pd

from malcom.data.folder_names import ANSWERS, are_answers, are_opposites, says_good
from malcom.data.labels import class_title, is_number, labels_from_names, loosely, sorted_classes
from malcom.data.sets import ImageSet, JoinedSet
from malcom.data.splits import split_of
from malcom.detectors.calibration import LEAST_CALIBRATION
from malcom.pairs.definition import Definition
from malcom.pairs.faulty import EVERY_CLASS, Signs, UnclearRoles
from malcom.pairs.folder_classes import FolderClasses, nearest_name
from malcom.pairs.own_sets import open_own_sets
from malcom.pairs.role_counts import Count, counts_beside, counts_of
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail, some_of
from malcom.support.tables import as_text
from malcom.table import NO_LABEL

__all__ = ["ALL_DEFECTS", "Roles", "UnclearRoles", "find_roles", "joined"]

UNSEEN, ALL_DEFECTS, ALL_NEW = "unseen classes", "all defects", "all new classes"
MAX_CLASS_SETS = 12
"""More new classes than this form only one OOD set, together."""
Outliers = list[tuple[ImageSet, np.ndarray]]
"""Images that are not normal, each part with its images' kinds."""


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

    def parts(self) -> dict[str, list[str]]:
        """For the set of `near` that joins others, if there is one, those others."""
        kinds = [name for name in self.near if name not in (UNSEEN, ALL_DEFECTS, ALL_NEW)]
        return {name: kinds for name in (ALL_DEFECTS, ALL_NEW) if name in self.near}

    def summary(self) -> str:
        """`counts` as a table of text."""
        rows = [(folder, role, f"{count:,}") for folder, role, count in self.counts]
        return as_text(pd.DataFrame(rows, columns=["Source", "Role", "Images"]), left=2)


def find_roles(definition: Definition, class_count: int, note: Callable[[str], None]) -> Roles:
    """Open a pair's in-distribution sources, and set aside their faulty images and unseen and new classes.

    Args:
        definition: the pair.
        class_count: how many classes the network has; 0 without a head.
        note: receives warnings and details.

    Raises:
        UnclearRoles: if names and masks leave open which images are normal.
    """
    sets = open_own_sets(definition, note)
    beside = counts_beside(list(sets.values()))
    sets["train"] = _named_after_its_folder(sets["train"], sets.get("test"))
    own = sets["train"].classes or ()
    outputs = definition.file.classes or (own if len(own) == class_count else ())
    number_names = () if definition.pretrained and class_count else outputs
    classes = FolderClasses(sets["train"], outputs, number_names)
    near, counts = {}, []
    if definition.file.unseen:
        near[UNSEEN] = _take_unseen(sets, definition.file.unseen, classes)
        counts.append(Count(some_of(definition.file.unseen), "unseen", len(near[UNSEEN])))
    faulty, unlabelled = _take_faulty(sets, definition, classes)
    for images, kinds in faulty:
        named = some_of(sorted(set(kinds) - {""})) or "those that masks mark"
        note(Detail(f"{len(images):,} images of {images.source} count as faulty: {named}."))
    classes = FolderClasses(sets["train"], outputs, number_names)
    new = _take_new_classes(sets, classes, note)
    are_defects = bool(faulty) or len(classes.names) == 1
    near |= _ood_sets(faulty + new, are_defects)

    saw_train = definition.file.network_saw_train
    if saw_train is None:
        saw_train = _saw_train(definition, classes, class_count)

    word = "good" if definition.names_defect_detector or ALL_DEFECTS in near else "normal"
    counts[:0] = [row for role, images in sets.items() for row in counts_of(images, f"{word} ({role})")]
    validation = None if definition.file.calibration else sets.get("calibration")
    if validation and ("test" not in sets or len(validation) < LEAST_CALIBRATION):
        # Too few to set the threshold, or needed to test as well: `held_out` divides them anew.
        sets["test"] = joined([sets.pop(role) for role in ("test", "calibration") if role in sets])
        counts = [row._replace(role=row.role.replace("calibration", "test")) for row in counts]
    for images, kinds in faulty + new:
        counts += counts_of(images, "faulty" if are_defects else "new class", kinds)
    counts += [row for images in unlabelled for row in counts_of(images, "left out (no class)")]
    return Roles(sets, near, classes, saw_train, (*counts, *beside))


def _saw_train(definition: Definition, classes: FolderClasses, class_count: int) -> bool | None:
    """Whether the network was trained on the training images, as far as their `classes` tell."""
    if definition.pretrained:
        # A fine-tuned model from a library has the user's classes, and few others.
        tuned = classes.are_the_networks() and 0 < class_count <= 2 * len(classes.names)
        return tuned and _may_know_classes(definition)
    if not classes.are_foreign():
        return True
    return False if len(classes.names) == 1 else None  # No classifier is trained on one class alone.


def _may_know_classes(definition: Definition) -> bool:
    """Without names, only a network of the user's own has as many classes as `train` by more than chance."""
    is_own = not definition.pretrained or bool(definition.origin and definition.origin.model_folder)
    return is_own or bool(definition.file.classes)


def _named_after_its_folder(train: ImageSet, test: ImageSet | None) -> ImageSet:
    """The images in `train/good` have no label, but are plainly of the test set's class `good`."""
    name = PurePath(train.source).name
    if train.labels is not None or test is None or split_of(name):
        return train
    if is_number(name) or loosely(name) not in map(loosely, test.classes or ()):
        return train
    return train.relabelled([name] * len(train))


def _take_faulty(
    sets: dict[str, ImageSet], definition: Definition, classes: FolderClasses
) -> tuple[Outliers, list[ImageSet]]:
    """Remove and return the faulty images, and those that have no class where classes decide the role."""
    if EVERY_CLASS in definition.file.normal:
        return [], []
    signs = {role: Signs(images, classes) for role, images in sets.items()}
    named = definition.file.normal
    found = _not_named(signs, named) if named else _faulty_by_signs(signs, definition, classes)
    faulty: Outliers = []
    unlabelled, normal = [], {}
    for role, chosen in found.items():
        images, kinds = sets[role], signs[role].kinds
        decided_by_class = chosen.any() and "" not in kinds[chosen] and any(kinds[~chosen])
        # A split that is not sorted as `train` is may hold anything. One that the user named is normal.
        unsorted = getattr(definition.file, role) is None and not (signs[role].names or signs[role].has_masks)
        is_sorted = bool(signs["train"].names) and (bool(faulty) or all(map(says_good, signs["train"].names)))
        unknown = (kinds == "") & bool(decided_by_class or (unsorted and is_sorted))
        if role == "train" and (chosen | unknown).all():
            raise signs[role].unclear("none of them seems to be", [])
        if chosen.any():
            faulty.append((images.take(np.flatnonzero(chosen)), kinds[chosen]))
        if unknown.any():
            unlabelled.append(images.take(np.flatnonzero(unknown)))
        normal[role] = signs[role].classes[~(chosen | unknown)]
        _remove(sets, role, chosen | unknown)
    _match_normal_classes(sets, normal, named, bool(faulty))
    return faulty, unlabelled


def _not_named(signs: dict[str, Signs], normal: Sequence[str]) -> dict[str, np.ndarray]:
    """For each set, (N,) bools: the images of the kinds that `normal` does not name."""
    names = sorted({name for each in signs.values() for name in (*each.names, *set(each.classes)) if name})
    for name in normal:
        if loosely(name) not in map(loosely, names):
            raise _no_such_class("normal", name, names)
    return {role: ~each.of([*normal, ""], by_class=True) for role, each in signs.items()}


def _faulty_by_signs(
    signs: dict[str, Signs], definition: Definition, classes: FolderClasses
) -> dict[str, np.ndarray]:
    """For each set, (N,) bools: the images that their folders' names or their masks show to be faulty."""
    train = signs["train"]
    heed_masks = not train.masks_outline_objects()
    finds_defects = definition.names_defect_detector
    learnt = _may_know_classes(definition) and not finds_defects and classes.are_the_networks()
    if learnt and heed_masks and train.any_marked():
        if definition.file.classes:
            raise train.unclear("the network knows these classes, but masks mark defects in some", [])
        learnt = False  # Only the number of classes suggested it.
    found = {"train": train.of([]) if learnt else train.faulty(True, heed_masks)}
    if not learnt and not found["train"].any():
        # Names like yes and no may be a verdict, but do not say on what. 0 and 1 are ordinary labels too.
        in_words = not definition.file.detector and are_answers(train.names) and not is_number(train.names[0])
        if in_words or (finds_defects and are_opposites(train.names)):
            raise train.unclear("these are opposites, but neither name says good", [])
    known = set(train.kinds[~found["train"]]) - {""}
    had_faulty = bool(found["train"].any())
    return found | {
        role: other.faulty_beside(known, had_faulty, heed_masks) if known else other.faulty(False, heed_masks)
        for role, other in signs.items()
        if role != "train"
    }


def _match_normal_classes(
    sets: dict[str, ImageSet], classes: dict[str, np.ndarray], named: Sequence[str], has_faulty: bool
) -> None:
    """Make `test/ok` one class with `train/good`, or with a `train` that has no classes."""
    own = set(classes["train"]) - {""}
    others = {name for role in sets if role != "train" for name in set(classes[role])} - {""}
    if not own:
        if has_faulty and len(others) == 1:
            sets["train"] = sets["train"].relabelled([*others] * len(sets["train"]))
        return
    spelt, named = set(map(loosely, own)), list(map(loosely, named))
    synonyms = {
        name
        for name in others
        if loosely(name) not in spelt
        and (
            loosely(name) in named
            or says_good(name, perhaps=len(own) == 1)
            or (has_faulty and name.lower() in ANSWERS)  # the "no" of a column headed defective
        )
    }
    common = own.pop() if len(own) == 1 else None
    for role in sets:
        if synonyms.intersection(classes[role]):
            sets[role] = sets[role].relabelled(
                [common if name in synonyms else name for name in classes[role]]
            )


def _no_such_class(key: str, name: str, names: Sequence[str]) -> MalcomError:
    near = nearest_name(name, names, 0.6)
    advice = f"Did you mean {near!r}?" if near else f"They have: {some_of(names) or 'none'}."
    return MalcomError(f"{key} names {name!r}, but the images have no such class. {advice}")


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
            raise _no_such_class("unseen", name, everything)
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
    sets: dict[str, ImageSet], classes: FolderClasses, note: Callable[[str], None]
) -> Outliers:
    """Remove the classes that the training images lack from the other sets, and return them."""
    found = []
    for role in [role for role in sets if role != "train" and classes.names]:
        images = sets[role]
        labels, names = classes.present(images)
        new = [index for index, number in enumerate(classes.find(names)) if number == NO_LABEL]
        numbered = all(map(is_number, names)), all(map(is_number, classes.names))
        if not new or (len(new) == len(names) and numbered[0] != numbered[1]):
            continue  # Numbers cannot be compared with names.
        chosen = np.isin(labels, new)
        found.append((images.take(np.flatnonzero(chosen)), np.array(names, object)[labels[chosen]]))
        note(_new_classes_note(images, [names[index] for index in new], chosen, classes.names))
        _remove(sets, role, chosen)
    return found


def _ood_sets(outliers: Outliers, are_defects: bool) -> dict[str, ImageSet]:
    """A set for each kind, if they are few, and one of all together."""
    names = sorted_classes(kind for _, kinds in outliers for kind in set(kinds) if kind)
    found = {
        class_title(name): joined([images.take(np.flatnonzero(kinds == name)) for images, kinds in outliers])
        for name in (names if len(names) <= MAX_CLASS_SETS else ())
    }
    if not outliers or (len(names) == 1 and not are_defects):
        return found
    return {ALL_DEFECTS if are_defects else ALL_NEW: joined([images for images, _ in outliers])} | found


def _new_classes_note(images: ImageSet, new: list[str], chosen: np.ndarray, known: Sequence[str]) -> str:
    kind = "faulty" if len(known) == 1 else "near OOD"
    text = (
        f"{chosen.sum():,} of the {len(images):,} images of {images.source} are of classes that the training "
        f"images lack: {some_of(new)}. They count as {kind}, and do not set the threshold."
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
