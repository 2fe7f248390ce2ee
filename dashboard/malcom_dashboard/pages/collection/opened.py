"""The collection of the picked pair, with its findings and marks, as every part of the page uses it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pandas as pd
import streamlit as st

from malcom.collection import findings
from malcom.collection.collection import Collection
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.pairs.marked import without_marks
from malcom.support.progress import Progress
from malcom_dashboard import jobs, pixels, registry, selection, server, url, visitor, words
from malcom_dashboard.pages.collection import compute, figures
from malcom_dashboard.selection import Selection

T = TypeVar("T")

FIRST_THUMBNAILS = 50
MAX_NAMED = 20
ANY_PICTURE = Preprocessing((112, 112), (0, 0, 0), (1, 1, 1))
OF_A_SELECTION = ("lasso", "select", "row", "page")
"""The URL parameters that say which images the grid shows."""


def is_owner() -> bool:
    """Whether this visitor may write marks and name paths: this machine's user, unless it is read-only."""
    return not (server.settings.read_only or visitor.current().remote)


def show_on_map(**params: object) -> None:
    """Go to the map, with the selection or the row that `params` name."""
    url.update(**dict.fromkeys(OF_A_SELECTION) | {"view": "map"} | params)


def name_unreadable(messages: list[str]) -> None:
    """Warn of the files that could not be read, with a message for each."""
    if len(messages) == 1:
        st.warning(f"**Left out:** {words.markdown(messages[0])}", icon=":material/broken_image:")
    elif messages:
        lines = [f"- {words.markdown(message)}" for message in messages[:MAX_NAMED]]
        lines += [f"- and {len(messages) - MAX_NAMED:,} more"] * (len(messages) > MAX_NAMED)
        heading = f"**Left out: {len(messages):,} files that could not be read.**"
        st.warning("\n".join([heading, *lines]), icon=":material/broken_image:")


@dataclass(frozen=True)
class Opened:
    """A collection whose pass through the network is done."""

    entry: registry.OfferedPair
    picked: Selection
    collection: Collection
    found: pd.DataFrame
    """A row a finding, worst first."""

    @property
    def report(self) -> pd.DataFrame:
        """The table of `malcom audit`, by row."""
        return findings.report(self.collection)

    @cached_property
    def all_marks(self) -> dict[str, str]:
        """What the file of marks holds now, also for new images."""
        return self.entry.marks.read()

    @cached_property
    def marks(self) -> np.ndarray:
        """The mark of each row, or ""."""
        marks, paths = self.entry.marks, self.collection.frame["path"]
        if not (by_key := self.all_marks):
            return np.full(len(paths), "", object)
        keys = self.collection.memo.get(marks, lambda: list(map(marks.key, paths)))
        return np.array([by_key.get(key, "") for key in keys], object)

    def computed(self, key: Hashable, title: str, work: Callable[[Progress], T]) -> T:
        """Run `work` as a job, and keep its result with the collection, which outlasts a refit."""
        memo = self.collection.memo
        return jobs.run_unless(
            memo.peek(key), (memo, key), title, lambda to: memo.get(key, partial(work, to))
        )


def current() -> Opened:
    """Open the picked pair's collection, and say what is in it. Thumbnails show while it is being read."""
    entry, top = selection.picked_entry(), st.container(gap=None)
    sentence, bars, first = top.empty(), top.container(gap=None), top.empty()

    def meanwhile(size: str, images: ImageSet, preprocessing: Preprocessing) -> None:
        sentence.html(figures.headline(entry.name, size, "The findings and the map follow."))
        batch = images.read(images.spread(FIRST_THUMBNAILS), preprocessing)
        small = pixels.shrink(batch.pixels, compute.THUMBNAIL_SIDE)
        first.html(figures.tiles(small, map(images.name, batch.indices.tolist())))

    if entry.images and not registry.already_open(entry):
        meanwhile(words.count(len(entry.images), "image"), entry.images, ANY_PICTURE)
    with bars:
        picked = selection.current()
        pair = without_marks(registry.open_entry(entry))
        collection = pair.memo.get("collection", partial(Collection.of_pair, pair))
        size, memo = partial(compute.size_in_words, classes=len(collection.classes)), collection.memo
        if (found := memo.peek("found")) is None:
            meanwhile(size(collection.frame), collection.images, collection.preprocessing)
            title, is_long = "Looking at every image, once", not collection.is_ready()
            work = partial(findings.findings, collection)
            found = jobs.run((memo, "found"), title, work, keep=False, long=is_long)
    opened = Opened(entry, picked, collection, memo.get("found", lambda: found))
    first.empty()
    unreadable, marked = len(collection.table().skipped), len(opened.all_marks)
    rest = compute.findings_in_words(found) + f" {words.count(unreadable, 'file')} could not be read." * bool(
        unreadable
    )
    rest += " There are too few images to look for odd ones." * bool(opened.report["odd"].isna().all())
    readable = size(collection.frame[["set", "ood"]].iloc[collection.table().indices])
    sentence.html(
        figures.headline(entry.name, readable, rest + f" Marked so far: {marked:,}." * bool(marked))
    )
    return opened
