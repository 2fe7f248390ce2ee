"""The names of a network's outputs, and which of them each of the user's images belongs to."""

from collections.abc import Callable, Sequence

import numpy as np

from malcom.data.labels import class_orders, find_classes
from malcom.data.sets import ImageSet
from malcom.pairs.definition import Definition
from malcom.pairs.folder_classes import nearest_name
from malcom.pairs.roles import Roles
from malcom.support.notes import Detail, some_of
from malcom.table import NO_LABEL, FeatureTable

Trial = Callable[[ImageSet], tuple[ImageSet, FeatureTable]]
"""Runs the network on a sample of some images, and returns the sample and its table."""


def match_labels(images: ImageSet, classes: Sequence[str]) -> np.ndarray:
    """Return the index in `classes` of each of the `images`, int64 (N,); -1 for no class or another.

    Names match as in `find_classes`. Numbers without names stay as they are.
    """
    if images.labels is None:
        return np.full(len(images), NO_LABEL, np.int64)
    if images.classes is None:
        return np.where(images.labels < len(classes), images.labels, NO_LABEL)
    places = find_classes(images.classes, [str(name) for name in classes])
    return np.array([*places, NO_LABEL], np.int64)[images.labels]


def label_names(
    roles: Roles, outputs: Sequence[str], definition: Definition, trial: Trial, note: Callable[[str], None]
) -> Sequence[str] | None:
    """Return the class names that match images to the network's `outputs`; None if no class matches.

    `note` is told of images whose labels cannot be used.
    """
    train = roles.normal["train"]
    if train.multi_label:
        note(
            f"{train.source} is multi-label: it gives an image several labels, so the network's "
            "predictions serve as labels. To use your own, give each image one."
        )
        return outputs
    if train.labels is None:
        if not definition.names_defect_detector:
            note(Detail("The fitting images have no labels, so the network's predictions serve."))
        return outputs
    labels, names = roles.classes.present(train)
    counted = {*names} <= set(map(str, range(len(names) + 1)))
    if counted and definition.pretrained and 2 * len(names) < len(outputs):
        return None  # The user's 0 and 1 are not ImageNet's tench and goldfish.
    matched = match_labels(train, outputs) != NO_LABEL
    foreign = [names[label] for label in np.unique(labels[~matched & (labels != NO_LABEL)])]
    if not foreign:
        return outputs
    # Where some names match, the rest are misspelt or foreign: the images' own order would be a guess.
    if not matched.any() and (own := names_of_images(roles, len(outputs), trial)):
        return own
    if definition.names_defect_detector and len(names) == 1:
        return None  # "good" is no class that the network should know
    measured = "is measured on the other classes" if 2 * len(foreign) < len(names) else "cannot be measured"
    text = (
        f"The network's {len(outputs):,} classes do not include these of {train.source}: {some_of(foreign)}. "
        f"Its predictions serve as labels for those images, and its accuracy {measured}."
    )
    if definition.pretrained or len(names) == 1:
        note(Detail(text))
    elif near := nearest_name(foreign[0], outputs, 0.6):
        note(f"{text} It has no class {foreign[0]!r}, but has {near!r}: check the spelling.")
    else:
        note(f"{text} If it was trained on them, list its classes in order, as classes = [...].")
    return outputs if matched.any() else None


def names_of_images(roles: Roles, count: int, trial: Trial) -> Sequence[str] | None:
    """Return the images' own class names, in the order that the network learnt, if there are `count`."""
    images = roles.normal["train"]
    if images.labels is None:
        images = roles.normal.get("test", images)
    if not images.classes:
        return None
    # The second leaves out unseen classes and second spellings.
    names = images.classes if len(images.classes) == count else roles.classes.names
    if len(names) > count:
        names = roles.classes.without_typos()
    if len(names) != count:
        return None
    if len(orders := class_orders(names)) == 1:
        return orders[0]
    some, table = trial(images)
    return max(orders, key=lambda order: sum(match_labels(some, order)[table.indices] == table.predictions))
