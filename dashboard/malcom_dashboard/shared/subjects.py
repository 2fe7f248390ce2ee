"""Images of a pair's sets, or a visitor's, as the pages pick them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from malcom.analysis.heat_maps import Picture
from malcom.data.labels import readable_name
from malcom.data.originals import Original
from malcom.pairs import Pair, judging
from malcom.table import FeatureTable
from malcom_dashboard import pixels, uploads, url, words
from malcom_dashboard.dropped_images import Drop
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.selection import Selection

THUMBNAIL_SIDE = 112


@dataclass(frozen=True)
class Subject:
    """The image that a page shows: its set, its name and its pixels (H, W, C)."""

    set: str
    id: int | str
    name: str
    pixels: np.ndarray
    upload: tuple[Drop, int] | None = None
    full: Original | None = None
    """Reads it at its own size."""

    @property
    def params(self) -> dict[str, object]:
        """What names it in a link."""
        return {"set": self.set, "image": self.id}


def from_set(picked: Selection, name: str, index: int) -> Subject:
    """Return image `index` of the `picked` pair's set `name`."""
    pair = picked.pair
    title = words.image_title(name, index)
    labels, classes = true_classes(picked, name)
    if labels is not None and labels[index] >= 0:
        title += f" ({words.class_name(classes, labels[index])})"
    full = Original.of(pair.images(name), index, pair.preprocessing)
    return Subject(name, index, title, pair.pixels(name, [index])[0], full=full)


def from_drop(picked: Selection, drop: Drop, index: int) -> Subject:
    """Return picture `index` of `drop`, as the `picked` pair's network sees it."""
    seen, full = drop.seen(picked.pair, index), Original.of(drop.images, index, picked.pair.preprocessing)
    return Subject(uploads.SET, drop.id(index), drop.images.name(index), seen, (drop, index), full)


def picture(picked: Selection, subject: Subject, side: int) -> Picture:
    """Return the whole of `subject`, at most `side` long, with what the `picked` pair's network sees of it.

    It may be called from a job.
    """
    if subject.upload:
        return subject.upload[0].picture(picked.pair, subject.upload[1], side)
    pair = picked.pair
    return Picture.read(pair.images(subject.set), int(subject.id), pair.preprocessing, side, is_whole(pair))


def is_whole(pair: Pair) -> bool:
    """Return whether `pair` looks for defects in whole pictures, at their own size."""
    return pair.sets.finds_defects and pair.sets.tiling() is not None


def true_classes(picked: Selection, name: str) -> tuple[np.ndarray | None, Sequence[str] | None]:
    """Each image's label, and the labels' names. An OOD set has classes of its own, or none."""
    pair = picked.pair
    classes: Sequence[str] | None
    if name not in words.SET_TITLES:
        labels, classes = pair.images(name).labels, pair.images(name).classes
    elif (pair.folder_labels(name) >= 0).sum() > (pair.labels(name) >= 0).sum():
        labels, classes = pair.folder_labels(name), pair.folder_classes  # The network lacks some of these.
    else:
        labels, classes = pair.labels(name), pair.classes
    return labels, classes and [readable_name(each) for each in classes]


def shown_classes(pair: Pair) -> Sequence[str] | None:
    """Return the names of `pair`'s predictions; None where they say nothing about its images."""
    return pair.classes if judging.predictions_matter(pair) else None


def guesses(pair: Pair, table: FeatureTable) -> list[str]:
    """Return the class that `pair` gives each row of `table`: "" for none, or if it would mean nothing."""
    if not judging.predictions_matter(pair):
        return [""] * len(table)
    return words.class_names(pair.classes, table.predictions)


def answer(pair: Pair, row: FeatureTable) -> Html:
    """Return a sentence on the class that `pair` gives a `row` of one image; empty if it gives none."""
    label, guess = row.labels[0], row.predictions[0]
    if not guesses(pair, row)[0]:
        return join()
    name, truth = tag("b", words.class_name(pair.classes, guess)), ""
    if label >= 0:
        truth = ", rightly" if label == guess else f", but it is {pair.classes[label]}"
    if row.headless:
        return join("Its nearest class is ", name, f"{truth}.")
    return join("The network says ", name, f", {words.percent(row.probabilities.max())} sure{truth}.")


def not_seen(pair: Pair, subject: Subject) -> Html:
    """Return a sentence on what `pair`'s crop hides of `subject`; empty if that is little."""
    drop, index = subject.upload or (None, int(subject.id))
    hidden = (drop.images if drop else pair.images(subject.set)).not_seen(index, pair.preprocessing)
    return join(tag("b", "Not seen: "), f"{hidden}.") if hidden else join()


def asked_subject(picked: Selection) -> Subject | None:
    """The image that the URL names, if there is such an image."""
    name = url.get("set", picked.ood)
    if name in picked.ood_sets or name in words.SET_TITLES:
        index = url.get_int("image", 0, len(picked.pair.images(name)) - 1)
        return None if index is None else from_set(picked, name, index)
    if name == uploads.SET and (found := uploads.tray().find(url.get("image"))):
        return from_drop(picked, *found)
    return None


def thumbnails(
    picked: Selection, name: str, indices: Sequence[int], side: int = THUMBNAIL_SIDE
) -> np.ndarray:
    """Return the images `indices` of `picked`'s set `name`, uint8 (n, h, w, C), at most `side` long."""
    pair = picked.pair
    small = pixels.as_bytes(pixels.shrink(pair.pixels(name, indices), side))
    return in_proportion(
        pair, small, (Original.of(pair.images(name), at, pair.preprocessing) for at in indices)
    )


def in_proportion(pair: Pair, images: np.ndarray, originals: Iterable[Original | None]) -> np.ndarray:
    """Return `images` (n, H, W, C) in the usual proportions of their `originals`, if `pair` judges those."""
    aspects = [each.size[1] / each.size[0] for each in originals if each] if is_whole(pair) else []
    return pixels.stretch(images, float(np.median(aspects))) if aspects else images
