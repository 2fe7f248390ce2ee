"""What comes of a user's marks: the verdicts that a refit changed, and lists that a pair file can name."""

from collections.abc import Iterable

import pandas as pd

from malcom.data.list_lines import written_path
from malcom.pairs import IN_DISTRIBUTION, Pair, judging
from malcom.pairs.marks_file import IGNORED, NORMAL, Marks
from malcom.scorers.registry import Choice
from malcom.support.text import csv_text

FLAGGED, FITTED = "flagged", "fitted"


def places(pair: Pair) -> dict[str, tuple[str, int]]:
    """Return, by path, the set of each image of `pair` and its place there. Generated ones are left out."""
    sets = {name: pair.images(name) for name in reversed(_stored_sets(pair))}
    return {images.location(i): (name, i) for name, images in sets.items() for i in range(len(images))}


def changed_verdicts(
    before: Pair, after: Pair, detector: Choice | None = None, rate: float | None = None
) -> pd.DataFrame:
    """Find the images that only one of two fits of a pair flags.

    Args:
        before: the pair.
        after: the same with other marks.
        detector: None takes the pair's default.
        rate: the false-alarm rate; None takes each fit's usual one.

    Returns:
        A row an image: `path`, `before` and `after`. A verdict is "flagged" or "normal". An image that has
        none is "fitted" if the detector was fitted on it, and "ignored" if it is in no set.
    """
    choice = detector or after.default_detector
    verdicts = {"before": _verdicts(before, choice, rate), "after": _verdicts(after, choice, rate)}
    both = pd.DataFrame(verdicts).fillna(IGNORED)
    return both[(both["before"] == FLAGGED) != (both["after"] == FLAGGED)].rename_axis("path").reset_index()


def image_list(paths: Iterable[str], labels: Iterable[str], marks: Marks | None = None) -> str:
    """Return a CSV list of the images `paths` with their `labels` ("" for none), after any `marks`."""
    paths, labels = list(paths), list(labels)
    # Where a class is called normal, that mark names it.
    named = {"": "", NORMAL: next((label for label in set(labels) if label.casefold() == NORMAL), "")}
    rows = zip(paths, labels, marks.of(paths) if marks else [""] * len(paths), strict=True)
    return csv_text(
        ["path", "label"],
        (
            [written_path(path), named.get(mark, mark) or label]
            for path, label, mark in rows
            if mark != IGNORED
        ),
    )


def _stored_sets(pair: Pair) -> list[str]:
    return [*IN_DISTRIBUTION, *pair.sets.stored_ood_sets()]


def _verdicts(pair: Pair, detector: Choice, rate: float | None) -> dict[str, str]:
    """By path. A file that is in several sets takes the verdict of the first."""
    verdicts: dict[str, str] = {}
    for name in reversed(_stored_sets(pair)):
        paths = map(pair.images(name).location, pair.features(name).indices.tolist())
        if name == "train":
            verdicts |= dict.fromkeys(paths, FITTED)
        else:
            flags = judging.p_values(pair, detector, name) <= (rate or judging.usual_rate(pair))
            verdicts |= {path: FLAGGED if flag else NORMAL for path, flag in zip(paths, flags, strict=True)}
    return verdicts
