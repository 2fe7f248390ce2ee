"""Signs that the images at hand cannot keep the promised false-alarm rate. Each check returns notes."""

from collections.abc import Sequence

import numpy as np
import scipy  # it imports scipy.stats, which is slow, on first use

from malcom.data.labels import class_title
from malcom.detectors.calibration import flagging_rank
from malcom.scorers.gaussian import FLOAT32_NOISE
from malcom.splitting import identical_pairs
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail, Urgent, some_of
from malcom.table import NO_LABEL, FeatureTable

MIN_FITTING_IMAGES = 16
NEAR_CHANCE = 0.2
"""An accuracy is near chance when it covers less than this share of the way from chance to 100%."""
SIGNIFICANCE = 1e-3


def constant_means(table: FeatureTable) -> np.ndarray:
    """(D,): each channel's mean if it never varies, else NaN. Refuses a table that cannot be fitted."""
    if len(table) < 2:
        raise MalcomError(f"Fitting needs at least 2 images, and got {len(table)}.")
    low, high = table.gap.min(axis=0), table.gap.max(axis=0)
    same_means = (high - low).max() <= FLOAT32_NOISE * np.abs(high).max()
    if same_means and (table.lengths is None or not np.ptp(table.lengths, axis=0).any()):
        raise MalcomError(
            "All the fitting images are identical, at least to the network: there is no spread to learn."
        )
    return np.where(low == high, low, np.nan)


def few_images_note(gap: np.ndarray) -> str | None:
    """Return a warning if the fitting images' means `gap` (N, D) show too few images, or None."""
    if (count := len(gap) - identical_pairs(gap).shape[1]) >= MIN_FITTING_IMAGES:
        return None
    return (
        f"There are only {count} different fitting images, too few to show what is usual. Bring at least "
        f"{MIN_FITTING_IMAGES}, and if you can a few hundred."
    )


def absent_classes_note(labels: np.ndarray, count: int, names: Sequence[str] | None = None) -> str | None:
    """A note on the network's classes that no fitting image has; a detail where that is most of them.

    Args:
        labels: (N,) the fitting images' classes as the network numbers them.
        count: how many classes the network has.
        names: a name for each; by default its number.
    """
    absent = np.setdiff1d(np.arange(count), labels).tolist()
    if not absent or (labels == NO_LABEL).any():  # an image without a label may be of any class
        return None
    if 2 * len(absent) > count:
        return Detail(
            f"The fitting images are of {count - len(absent):,} of the network's {count:,} classes. Images "
            "of its other classes count as OOD."
        )
    named = some_of([class_title(names[label] if names else str(label)) for label in absent])
    return f"No fitting image is of {named}, so such images may be flagged. If they are normal, add some."


def accuracy(table: FeatureTable) -> tuple[float | None, str | None]:
    """Return the accuracy on the labelled rows of `table`, or None, and a warning if it is near chance."""
    if not (known := table.labels != NO_LABEL).any():
        return None, None
    share = float(np.mean(table.predictions[known] == table.labels[known]))
    if table.headless:  # It never learnt these classes, so a low share is no sign of a mistake.
        return share if table.class_means and len(table.class_means.labels) > 1 else None, None
    chance = 1 / table.class_count
    text = (
        f"The network's accuracy, {share:.1%}, is near chance ({chance:.1%}). Check the mean, std and size, "
        "and that the classes are in the network's order."
    )
    return share, Urgent(text) if share < chance + NEAR_CHANCE * (1 - chance) else None


def fitting_notes(table: FeatureTable) -> tuple[str, ...]:
    """Return the warnings about a `table` of fitting images whose classes have no names."""
    notes = few_images_note(table.gap), absent_classes_note(table.labels, table.class_count)
    return tuple(filter(None, notes))


def false_alarms_note(detector: str, p_values: np.ndarray, held_out: np.ndarray, rate: float) -> str | None:
    """A warning if the share of flagged test images is far from `rate`, beyond the noise of both samples.

    Args:
        detector: its name.
        p_values: (m,) of the test images.
        held_out: (n,) the calibration images' scores.
        rate: the promised false-alarm rate, at least 1 / (n + 1).
    """
    count, flagged = len(held_out), int(np.sum(p_values <= rate))
    rank = flagging_rank(rate, count)
    # Of the new scores, the number beyond the `rank`th highest of `count` old ones is beta-binomial.
    law, expected = (len(p_values), rank, count + 1 - rank), len(p_values) * rank / (count + 1)
    # Tied scores also flag less than promised, through no fault of the images.
    has_few_ties = 2 * len(np.unique(held_out)) > count
    if flagged > 1.5 * expected and scipy.stats.betabinom.sf(flagged - 1, *law) < SIGNIFICANCE:
        advice = "The calibration images are too like the fitting images, or unlike the test images."
    elif has_few_ties and flagged < expected / 2 and scipy.stats.betabinom.cdf(flagged, *law) < SIGNIFICANCE:
        advice = "It will miss more than it needs to: some calibration images may not be normal."
    else:
        return None
    return (
        f"{detector} flags {flagged / len(p_values):.1%} of the {len(p_values):,} test images, where "
        f"{rate:.1%} was promised. {advice} Calibrate on new, normal images like those it will see in use."
    )
