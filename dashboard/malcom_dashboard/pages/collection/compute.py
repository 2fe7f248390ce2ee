"""The images on the map with what is known of each, and the words for what was found."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from malcom.collection.collection import Collection
from malcom.data.sets import ImageSet, JoinedSet
from malcom.detectors.calibrated import fit_scorer
from malcom.pairs import IN_DISTRIBUTION, Pair, fitting, judging
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo, memoized
from malcom.support.progress import Progress
from malcom.table import FeatureTable, draw_order, join_tables
from malcom_dashboard import pixels, words
from malcom_dashboard.dropped_images import Drop, Scored

Rows = Sequence[int] | np.ndarray

FINDINGS = {"odd": "Odd", "copy": "Near copies", "blurry": "Blurry", "mislabelled": "Suspect label"}
YOURS = "Your pictures"
EMBEDDING, TNCD = "embedding", "tncd"
THUMBNAIL_SIDE = 128
KEPT_GRIDS = 48
FOLDS = 5


@dataclass(frozen=True)
class NewImages:
    """Images that a detector judges: a visitor's, or those of an OOD set."""

    title: str
    images: ImageSet
    table: FeatureTable
    origins: Sequence[tuple[Drop, int]] = ()
    """For each of a visitor's `images`, its drop and its index there."""

    @classmethod
    def of_drops(cls, scored: Mapping[Drop, Scored]) -> "NewImages":
        """Join a visitor's `scored` pictures, oldest first, so that a further drop moves none."""
        origins: list[tuple[Drop, int]] = []
        tables = []
        for drop in (drops := list(scored)[::-1]):
            table = scored[drop].table
            tables += [replace(table, indices=table.indices + len(origins))] * bool(len(table))
            origins += [(drop, index) for index in range(len(drop.images))]
        images = JoinedSet([drop.images for drop in drops], YOURS)
        return cls(YOURS, images, join_tables(tables) if tables else table, origins)


class Shown:
    """The rows of a `collection`, and after them those of any `new` images that it lacks.

    Attributes:
        frame: `name`, `set`, `path`, `label` and `ood`, by row. Uploaded and generated images have no path.
        new_rows: the row of each image in the table of `new`.
    """

    def __init__(self, collection: Collection, new: NewImages | None = None) -> None:
        self.collection, self.new, self.frame = collection, new, _named(collection)
        self.new_rows = np.zeros(0, np.int64)
        if new and not new.origins and new.title in self.frame["set"].array:
            self.new_rows = collection.rows_of(new.images)[new.table.indices]
        elif new:
            names = [new.images.name(index) for index in range(len(new.images))]
            paths = [drop.paths[index] for drop, index in new.origins] or ""
            added = pd.DataFrame({"name": names, "set": new.title, "path": paths, "label": "", "ood": True})
            self.frame = pd.concat([self.frame, added], ignore_index=True)
            self.new_rows = len(collection) + new.table.indices

    @property
    def added(self) -> FeatureTable | None:
        """The table of the rows after the collection's, with those rows as its `indices`."""
        if self.new is None or len(self.frame) == len(self.collection):
            return None
        return replace(self.new.table, indices=self.new_rows)

    @property
    def ids(self) -> list[str]:
        """What names each row in `changed_verdicts`: its path, or a dropped picture's id."""
        dropped = [drop.id(index) for drop, index in self.new.origins] if self.new else []
        return [*self.collection.frame["path"], *dropped]

    def origin(self, row: int) -> tuple[Drop, int] | None:
        """Return the drop that the image at `row` came in, and its index there; None if it is a pair's."""
        is_dropped = self.new and self.new.origins and row >= len(self.collection)
        return self.new.origins[row - len(self.collection)] if self.new and is_dropped else None

    def pixels(self, rows: Rows) -> np.ndarray:
        """Return (n, H, W, C): the readable images at `rows`, as the network sees them."""
        collection, places = self.collection, np.asarray(rows, np.int64) - len(self.collection)
        if self.new is None or (is_own := places < 0).all():
            return collection.pixels(rows)
        found = self.new.images.read(places[~is_own], collection.preprocessing).pixels
        both = np.zeros((len(places), *found.shape[1:]), np.float32)
        both[~is_own] = found
        if is_own.any():
            both[is_own] = collection.pixels(places[is_own] + len(collection))
        return both

    def thumbnails(self, rows: Rows) -> np.ndarray:
        """Return `pixels(rows)`, small. The last ones are kept, since most clicks leave a grid as it is."""

        def read() -> np.ndarray:
            return pixels.as_bytes(pixels.shrink(self.pixels(rows), THUMBNAIL_SIDE))

        if max(rows, default=0) >= len(self.collection):
            return read()
        return self.collection.memo.get("thumbnails", lambda: Memo(KEPT_GRIDS)).get(tuple(rows), read)


@memoized
def _named(collection: Collection) -> pd.DataFrame:
    names = [images.name(index) for images in collection.sets.values() for index in range(len(images))]
    return collection.frame.assign(name=names, set=collection.frame["set"].astype(str))


def mixed(rows: np.ndarray) -> np.ndarray:
    """Return `rows` in a fixed random order, so that a grid's first page shows all their classes."""
    return rows[draw_order(len(rows), 0)]


def size_in_words(frame: pd.DataFrame, classes: int) -> str:
    """Count some rows of a collection's `frame`: "1,200 images in 5 classes, and 300 in 1 OOD set"."""
    ood = frame["set"][frame["ood"]]
    text = words.count(len(frame) - len(ood), "image") + f" in {classes:,} classes" * (classes > 1)
    return text + words.say(f", and {len(ood):,} in {words.count(ood.nunique(), 'OOD set')}") * bool(len(ood))


def findings_in_words(found: pd.DataFrame) -> str:
    """For example "Found: 3 odd images and 1 suspect label."."""
    counts = found["kind"].value_counts()
    nouns = {"odd": "odd image", "copy": "group", "blurry": "blurry image", "mislabelled": "suspect label"}
    parts = [
        words.count(counts[kind], noun) + " of near copies" * (kind == "copy")
        for kind, noun in nouns.items()
        if kind in counts
    ]
    if not parts:
        return "Nothing wrong was found."
    return f"Found: {' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))}."


def at_fault(report: pd.DataFrame, kind: str, row: int | None = None) -> np.ndarray:
    """Return the rows of the audit's `report` with a finding of `kind`, or only those of the one at `row`.

    Of near copies, the one to keep is left out.
    """
    if row is not None and kind != "copy":
        return np.array([row])
    if row is not None:
        return report.index[report["copy_group"].isin([report["copy_group"][row]])].drop([row]).to_numpy()
    return report.index[report["findings"].str.contains(kind) & ~report["keep"]].to_numpy()


def kind_names(kinds: list[np.ndarray], rows: pd.Index, others: str = "") -> pd.Series:
    """Return "Kind 1" and so on for those of `rows` that are in one of `kinds`, and `others` for the rest."""
    names = pd.Series(others, rows)
    for number, kind in enumerate(kinds, 1):
        names[kind] = f"Kind {number}"
    return names.astype(pd.CategoricalDtype([*(f"Kind {at + 1}" for at in range(len(kinds))), others]))


def features(table: FeatureTable, source: str) -> np.ndarray:
    """Return the columns of `table` that a map is drawn from: `EMBEDDING`, `TNCD` or a layer's means."""
    if source == TNCD:
        return np.concatenate([chunk.tncd.astype(np.float32) for chunk in table.chunks()])
    return table.embedding if source == EMBEDDING else table.gap[:, table.columns(source)]


def lasso_text(source: str, outline: np.ndarray) -> str | None:
    """Return the URL's `lasso` for an `outline` (k, 2) on the map of `source`; None for an empty one."""
    return f"{source}_" + "*".join(f"{value:g}" for value in outline.ravel()) if len(outline) else None


def read_lasso(text: str) -> tuple[str, np.ndarray]:
    """Return the source and the outline in a `lasso_text`; "" and an empty one for any other text."""
    source, _, corners = text.rpartition("_")
    with suppress(ValueError):
        return source, np.asarray_chkfinite(corners.split("*"), float).reshape(-1, 2)
    return "", np.zeros((0, 2))


def sets_in(collection: Collection, pair: Pair) -> list[str]:
    """Return the names of those sets of `pair` whose images `collection` has."""
    return [*IN_DISTRIBUTION, *(name for name in pair.ood_sets if name in collection.frame["set"].array)]


def by_row(
    collection: Collection, pair: Pair, values: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return sorted rows of `collection` and their `values`, which are given for tables of `pair`, by set."""
    rows = np.concatenate(
        [collection.rows_of(pair.images(name))[pair.features(name).indices] for name in values]
    )
    rows, first = np.unique(rows, return_index=True)
    return rows[rows >= 0], np.concatenate(list(values.values()))[first[rows >= 0]]


def scores(collection: Collection, pair: Pair, detector: str, progress: Progress) -> pd.Series:
    """Return the scores that `detector` gives the rows of `collection`, from fits that never saw them."""
    _, *others = sets_in(collection, pair)
    values = {name: pair.scores(detector, name) for name in others}
    scorer = fitting.scorer_for(pair.tables, detector)
    if not (pair.roles.network_saw_train or "patches" in scorer.needs or scorer.runs_network):
        train = replace(pair.features("train"), groups=(groups := fitting.fitting_groups(pair.tables)))
        held_out, folds = fitting.held_out(pair.tables), np.unique(groups, return_inverse=True)[1] % FOLDS
        values["train"] = np.full(len(train), np.nan)
        for fold in np.unique(folds).tolist():
            progress("Fits that each leave out some fitting images", fold, FOLDS)
            with suppress(MalcomError):  # too few images are left, and these get no score
                fitted = fit_scorer(scorer, train.take(folds != fold), held_out, judging.usual_rate(pair))
                values["train"][folds == fold] = fitted.score(train.take(folds == fold))
    rows, found = by_row(collection, pair, values)
    return pd.Series(found, rows)


def predictions(collection: Collection, pair: Pair) -> pd.Series:
    """Return the class that `pair` gives each row of `collection`; none if its classes say nothing."""
    if not judging.predictions_matter(pair):
        return pd.Series([], dtype=str)
    table = replace(collection.table(), class_means=pair.tables.class_means())
    return pd.Series(words.class_names(pair.classes, table.predictions), table.indices)
