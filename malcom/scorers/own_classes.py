"""Which classes the user has, and which of the network's outputs stand for them."""

import numpy as np

from malcom.splitting import hold_out, one_of_each, with_groups
from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL, FeatureTable, draw_order


def groups_of(table: FeatureTable) -> np.ndarray:
    """Return (N,) numbers that near copies share. A count of images is a count of these."""
    return np.asarray(with_groups(table).groups)


def split_off(table: FeatureTable, share: float, most: int, seed: int) -> tuple[FeatureTable, FeatureTable]:
    """Return the rest of `table`, and a `share` of its images, at `most`, drawn from `seed`.

    Near copies stay together, and only one of each group is in the second table.
    """
    table = with_groups(table)
    groups = groups_of(table)
    if (count := len(np.unique(groups))) < 3:
        raise MalcomError(f"It needs at least 3 different fitting images, and there are {count}.")
    held = hold_out(groups, int(np.clip(share * count, 1, most)), draw_order(len(table), seed))
    return table.take(~held), table.take(np.flatnonzero(held)[one_of_each(groups[held])])


def is_own_classifier(table: FeatureTable) -> bool:
    """Return whether the images span most of the network's classes, by their labels or else as predicted."""
    if table.headless:
        return False
    classes = table.labels if len(np.unique(table.folder_labels)) > 1 else table.predictions
    return 2 * len(np.unique(classes[classes != NO_LABEL])) > table.class_count


def own_classes(table: FeatureTable) -> np.ndarray:
    """Return each image's class, (N,) and never negative.

    Predictions replace missing labels only on the user's own classifier. On any other network the
    images without a label form one class.
    """
    if is_own_classifier(table):
        return table.fitting_labels
    known = table.folder_labels
    return np.where(known == NO_LABEL, known.max(initial=NO_LABEL) + 1, known)


def own_outputs(table: FeatureTable) -> np.ndarray:
    """Return the network's outputs that stand for the user's classes; none if it does not know them.

    Each class is matched with its commonest prediction. The network knows a class if no other class has
    that match and half of the class's images get it. It must know most classes, and there must be two.
    Near copies count once.
    """
    classes = own_classes(table)
    if is_own_classifier(table):
        return np.unique(classes)
    if table.headless or len(np.unique(classes)) < 2:
        return np.zeros(0, np.int64)
    different = one_of_each(groups_of(table))
    classes, predictions = classes[different], table.predictions[different]
    counts = np.stack(
        [
            np.bincount(predictions[classes == each], minlength=table.class_count)
            for each in np.unique(classes)
        ]
    )
    matches, hits, sizes = counts.argmax(axis=1), counts.max(axis=1), counts.sum(axis=1)
    # One image of each class picks the match, so it is no evidence for it.
    known = (np.bincount(matches)[matches] == 1) & (hits > 1) & (2 * (hits - 1) >= sizes - 1)
    return np.unique(matches) if known.mean() > 0.5 else np.zeros(0, np.int64)
