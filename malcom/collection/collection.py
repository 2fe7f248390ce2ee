"""Every image of some sets, with its features from one cached pass."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from malcom.collection.blur import blur
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet, JoinedSet
from malcom.features.inputs import SetSource
from malcom.features.sweep import Outputs, sweep
from malcom.networks.capture import Network
from malcom.pairs import Pair
from malcom.pairs.folder_classes import FolderClasses
from malcom.pairs.marked import without_marks
from malcom.pairs.own_sets import open_own_sets
from malcom.pairs.roles import joined
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.memo import Memoizing, memoized
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.table import FeatureTable

Columns = dict[str, np.ndarray]

VERSION, SCORES_VERSION = 1, 1
"""Raise the first with any change to `blur`, and the second with any to the other scores."""


class Collection(Memoizing):
    """Sets of images end to end. A row is a place in `images`. Only `table` runs the network.

    Args:
        sets: the images, by the name of their set.
        network: gives the features.
        preprocessing: how the images are read.
        key: a cache key for what the network computes; None keeps the features in memory only.
        ood: the names of those `sets` that are known to be OOD.

    Attributes:
        images: all the images, as one set.
        classes: the names of the classes in the sets that are not OOD.
        frame: a row an image, unreadable ones too: `set`, `path`, `label` ("" for none) and `ood`.
    """

    def __init__(
        self,
        sets: Mapping[str, ImageSet],
        network: Network,
        preprocessing: Preprocessing,
        key: str | None = None,
        ood: Iterable[str] = (),
    ):
        super().__init__()
        self.sets, self.network, self.preprocessing, self._key = dict(sets), network, preprocessing, key
        self.images = JoinedSet(list(sets.values()), " and ".join(sets))
        names = np.repeat(list(sets), list(map(len, sets.values())))
        self.frame = pd.DataFrame({"set": names, "path": _paths(self.images), "label": ""})
        self.frame["ood"] = self.frame["set"].isin(list(ood))
        self.classes: list[str] = []
        if normal := [sets[name] for name in self.frame["set"][~self.frame["ood"]].unique()]:
            classes = FolderClasses(together := joined(normal))
            self.classes = classes.names
            self.frame.loc[~self.frame["ood"], "label"] = np.array([*classes.names, ""])[
                classes.labels(together)
            ]

    @classmethod
    def of_pair(cls, pair: Pair, names: Sequence[str] | None = None, *, ood: bool = True) -> "Collection":
        """Return the images of a pair's sources, whatever their marks. The network is not run.

        Args:
            pair: gives the images and the network.
            names: take these of the pair's sets instead, split and sampled as `pair.images` gives them.
                Generated sets come only this way. Splitting runs the network.
            ood: whether to take the OOD sets that the pair file lists too.
        """
        pair = without_marks(pair)
        found: Mapping[str, ImageSet] = {}
        if names is None:
            sets = open_own_sets(pair.definition, pair.sets.notes.add)
            with suppress(MalcomError):  # Folders whose roles are unclear can still be looked at.
                found = pair.roles.near
            listed = pair.definition.file.near | pair.definition.file.far
            for name in pair.sets.stored_ood_sets() if ood else ():
                if name in listed and not pair.sets.missing_downloads([name]):
                    sets[name] = pair.sets.whole(name)
        else:
            sets = {name: pair.images(name) for name in names}
        made = cls(sets, pair.network, pair.preprocessing, pair.sets.keyed.key, pair.ood_sets)
        for name, images in found.items():
            made.frame.loc[np.setdiff1d(made.rows_of(images), [-1]), ["set", "ood"]] = name, True
        return made

    def __len__(self) -> int:
        return len(self.images)

    def cached(self, what: str, compute: Callable[[], Columns]) -> Columns:
        """Return `compute()`, a result of the features. It is kept on disk if they are, under `what`."""
        if not self._key:
            return compute()
        sets = [self._set_key(images) for images in self.sets.values()]
        return cache.arrays(digest(what, SCORES_VERSION, sets), compute)

    def rows_of(self, images: ImageSet) -> np.ndarray:
        """Return (n,): the row of each of `images`, such as `pair.images("test")`; -1 where it has none."""
        rows = dict(zip(self.frame["path"], range(len(self)), strict=True))
        return np.array([rows.get(path, -1) for path in _paths(images)], np.int64)

    def pixels(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return (n, H, W, C) in 0..255: these `rows` as the network sees them; black if unreadable."""
        batch = self.images.read(rows, self.preprocessing)
        pixels = np.zeros((len(rows), *batch.pixels.shape[1:]), batch.pixels.dtype)
        pixels[np.isin(rows, batch.indices)] = batch.pixels
        return pixels

    def is_ready(self) -> bool:
        """Return whether `table` is available without running the network."""
        return "measured" in self.memo or all(cache.has(self._set_key(each)) for each in self.sets.values())

    def table(self, progress: Progress = silent) -> FeatureTable:
        """Return the features of the readable images, without LZW lengths. Its `indices` are their rows."""
        return self._measured(progress)[0]

    def blur(self) -> np.ndarray:
        """Return (N,): how blurred each image of `table` is."""
        return self._measured(silent)[1]

    def _measured(self, progress: Progress) -> tuple[FeatureTable, np.ndarray]:
        return self.memo.get("measured", lambda: self._measure(progress))

    def _measure(self, progress: Progress) -> tuple[FeatureTable, np.ndarray]:
        parts, skipped, done = [], [], 0

        def advance(count: int) -> None:
            nonlocal done
            progress("Running the network", done := done + count, len(self))

        for images in self.sets.values():
            start = done
            columns, messages = self._columns(images, advance)
            parts += [columns | {"indices": columns["indices"] + start}] if columns else []
            skipped += messages
            done = start + len(images)
        if not parts:
            raise MalcomError(f"No image could be read. {skipped[0]}")
        columns = _joined(parts)
        blurs = columns.pop("blur")
        labels = pd.Index(self.classes).get_indexer(pd.Index(self.frame["label"]))[columns["indices"]]
        table = FeatureTable.from_arrays(columns, self.network, skipped=tuple(skipped))
        return replace(table, folder_labels=labels), blurs

    def _columns(self, images: ImageSet, advance: Callable[[int], None]) -> tuple[Columns, list[str]]:
        """The columns of one set, and a message for each image that cannot be read."""
        source, key = SetSource(images, self.preprocessing), self._set_key(images)
        with cache.exclusive([key] if self._key else []):
            if self._key and (entry := cache.load(key)):
                lacking = source.at(np.setdiff1d(source.indices, entry[0]["indices"]))
                messages = [message for load in lacking.batches(1) for message in load().skipped]
                if len(messages) == lacking.count:  # After an install, more formats can be read.
                    return entry[0], messages
            batches, messages = [], []
            advance(0)
            for rows, skipped in sweep(self.network, source, _rows):
                batches += [rows] if rows else []
                messages += skipped
                advance(len(skipped) + (len(rows["indices"]) if rows else 0))
            columns = _joined(batches) if batches else {}
            if self._key and columns:
                cache.store(key, columns, {})
            return columns, messages

    @memoized
    def _set_key(self, images: ImageSet) -> str:
        return digest("collection", VERSION, self._key, self.preprocessing.to_dict(), images.fingerprint())


def _rows(outputs: Outputs) -> Columns:
    return outputs.rows() | {"blur": blur(outputs.inputs.images)}


def _joined(parts: list[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _paths(images: ImageSet) -> list[str]:
    return [images.location(index) for index in range(len(images))]
