"""What is wrong in a collection: odd images, near copies, blurry images and suspect labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from malcom.collection import scores
from malcom.collection.collection import Collection, Columns
from malcom.collection.neighbours import nearest, points_of
from malcom.data.splits import split_of
from malcom.support.errors import MalcomError
from malcom.support.memo import memoized
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.support.tables import as_csv
from malcom.table import NO_LABEL, FeatureTable

KINDS = ("odd", "copy", "blurry", "mislabelled")
ODD = 2.25
"""Standard deviations."""
BLURRY, BLURRIER = -2.5, 2.0
"""A blurry image's score is above the first, and by the second above that of the sharpest quarter."""
MISLABELLED = 1.75
"""The log odds against the label: about 6 to 1."""


class _Audit(NamedTuple):
    report: pd.DataFrame
    findings: pd.DataFrame


def report(collection: Collection, progress: Progress = silent) -> pd.DataFrame:
    """Return the table of `malcom.audit` for the readable images that are not OOD, indexed by their rows."""
    return _audit(collection, progress).report


def findings(collection: Collection, progress: Progress = silent) -> pd.DataFrame:
    """Return a row a finding, worst first: `kind`, `row`, `severity` (1 at the threshold) and `text`.

    A group of copies is one finding, whose `row` is the best of them.
    """
    return _audit(collection, progress).findings


def evidence(collection: Collection, kind: str, row: int, count: int = 4) -> tuple[str, np.ndarray]:
    """Return a caption, and the rows of up to `count` images to show beside the finding `kind` on `row`."""
    table = report(collection)
    own = table.loc[row]
    is_copy = table["copy_group"].isin([own["copy_group"]]) & table["copy_group"].notna()
    if kind == "copy":
        caption, is_shown = "Its copies", is_copy
    elif kind == "blurry":
        caption, is_shown = "The nearest sharp images", ~table["findings"].str.contains("blurry")
    elif kind == "mislabelled":
        caption = f"The nearest images of {own['suggested_label']}"
        is_shown = table["label"] == own["suggested_label"]
    else:
        caption, is_shown = "The nearest images", ~is_copy
    return caption, nearest(collection, row, count, table.index[is_shown].to_numpy())


def report_csv(table: pd.DataFrame) -> str:
    """Return a `report` as CSV text."""
    return as_csv(table.assign(keep=np.where(table["keep"], "true", "false")))


@memoized
def _audit(collection: Collection, progress: Progress) -> _Audit:
    table = collection.table(progress)
    places = np.flatnonzero(~collection.frame["ood"].to_numpy()[table.indices])
    if not len(places):
        raise MalcomError("None of the normal images could be read.")
    labels = table.folder_labels[places]
    scored = collection.cached(digest("scores", places, labels), lambda: _scores(table, places, progress))
    groups, odd, log_odds, others = (scored[name] for name in ("groups", "odd", "log_odds", "others"))
    blur = collection.blur()[places].astype(np.float64)

    frame = collection.frame.loc[table.indices[places], ["path", "label"]]
    severity = pd.DataFrame(
        {
            "odd": odd / ODD,
            "copy": np.bincount(groups)[groups] > 1,
            "blurry": 1 + blur - max(BLURRY, np.quantile(blur, 0.25) + BLURRIER),
            "mislabelled": np.where((others != NO_LABEL) & (odd < ODD), log_odds / MISLABELLED, 0),
        },
        frame.index,
        dtype=float,
    )
    has = severity >= 1
    frame = frame.assign(
        odd=odd,
        blurry=blur,
        mislabelled=np.where(labels == NO_LABEL, np.nan, scipy.special.expit(log_odds)),
        suggested_label=np.where(has["mislabelled"], np.array([*collection.classes, ""], object)[others], ""),
        copy_group=pd.Series(pd.factorize(groups[has["copy"]])[0] + 1, frame.index[has["copy"]], "Int64"),
        findings=[
            ";".join(kind for kind, is_found in zip(KINDS, row, strict=True) if is_found)
            for row in has.to_numpy()
        ],
        keep=~has.any(axis=1),
    )
    faults = has.drop(columns="copy")
    found = [
        (kind, row, severity.at[row, kind], _text(frame, kind, row))
        for kind in faults.columns
        for row in faults.index[faults[kind]]
    ]
    counts, labels_of, paths = faults.sum(axis=1), frame["label"].to_dict(), frame["path"].to_dict()
    blurs = frame["blurry"].round(3).to_dict()
    for members in frame.groupby("copy_group").groups.values():
        splits = {row: _split(collection, row) for row in members}
        by_label = frame.loc[members].groupby("label")["mislabelled"].mean().fillna(0).to_dict()
        # Of equally good copies the training image stays, since the network may have learned it.
        best = min(
            members,
            key=lambda row: (
                counts[row],
                by_label[labels_of[row]],
                splits[row] != "train",
                -_area(collection, row),
                blurs[row],
                len(paths[row]),  # "a.jpg" before "a copy.jpg"
            ),
        )
        frame.at[best, "keep"] = not counts[best]
        across = sorted(set(splits.values()), key=lambda name: (name != "train", name))
        text = f"{len(members):,} near copies" + f", across {' and '.join(across)}" * (len(across) > 1)
        labelled = [str(label) for label in by_label if label]
        text += f", with different labels: {' and '.join(labelled)}" * (len(labelled) > 1)
        is_worse = len(across) > 1 or len(labelled) > 1
        found.append(("copy", best, np.log10(5 * len(members)) + is_worse, f"{text}."))
    listed = pd.DataFrame(found, columns=["kind", "row", "severity", "text"])
    return _Audit(frame, listed.sort_values("severity", ascending=False, kind="stable", ignore_index=True))


def _scores(table: FeatureTable, places: np.ndarray, progress: Progress) -> Columns:
    assert table.spectrum is not None
    points, labels = points_of(table, places), table.folder_labels[places]
    progress("Looking for near copies", 0, 3)
    groups = scores.copy_groups(points, table.spectrum[places], labels)
    progress("Looking for odd images", 1, 3)
    odd = scores.oddness(points, groups, labels)
    progress("Checking the labels", 2, 3)
    log_odds, others = scores.label_scores(points, groups, labels)
    # An image that is nearly odd may belong to no class, so that another label would be no better.
    log_odds[log_odds > 0] *= np.clip(ODD + 0.5 - odd, 0, 1)[log_odds > 0]
    return {"groups": groups, "odd": odd, "log_odds": log_odds, "others": others}


def _text(frame: pd.DataFrame, kind: str, row: int) -> str:
    if kind == "mislabelled":
        return f"Labelled {frame['label'][row]}, but looks like {frame['suggested_label'][row]}."
    return "Unlike the other images." if kind == "odd" else "Much less sharp than the other images."


def _split(collection: Collection, row: int) -> str:
    """The split that an image's folders name, or else its set."""
    folders = str(collection.frame.at[row, "path"]).replace("\\", "/").split("/")[-2::-1]
    own = str(collection.frame.at[row, "set"])
    return next(filter(None, map(split_of, folders)), own) if own == "train" else own


def _area(collection: Collection, row: int) -> int:
    return int(np.prod(collection.images.size_of(row) or 0))
