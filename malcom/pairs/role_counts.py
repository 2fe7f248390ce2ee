"""The short table that shows, before a fit, what each folder is taken for."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from malcom.data.folders import shared_folder
from malcom.data.mask_names import names_masks
from malcom.data.sets import ImageSet
from malcom.pairs.faulty import layout_of, paths_of
from malcom.table import NO_LABEL

MAX_CLASSES_NAMED = 4
MAX_ROWS = 12
"""A set with more kinds of image than this gets one row for all."""


class Count(NamedTuple):
    """How many images of a folder or source have one role. `folder` starts with the source's own name."""

    folder: str
    role: str
    count: int  # type: ignore[assignment]  # It hides tuple.count.


def counts_of(images: ImageSet, role: str, kinds: np.ndarray | None = None) -> list[Count]:
    """One row for `images`, or one for each of their `kinds`."""
    if kinds is None or len(names := sorted(set(kinds))) > MAX_ROWS:
        return [Count(_title(images), role, len(images))]
    parts = (images.take(np.flatnonzero(kinds == name)) for name in names)
    return [Count(_title(part), role, len(part)) for part in parts]


def counts_beside(sets: Sequence[ImageSet]) -> list[Count]:
    """Rows for the masks of the sources of `sets`, and for their images that are in no split."""
    rows = []
    for images in sets:
        if not (layout := layout_of(images)):
            continue
        if layout.masks:
            files = layout.masks.files
            folders = Counter(map(_masks_folder, paths_of(files)))
            folders = folders if len(folders) <= MAX_ROWS else Counter({"": len(files)})
            rows += [Count(_within(files, name), "masks", count) for name, count in folders.items()]
        rows += [Count(_within(images, name), "left out", count) for name, count in layout.left_out.items()]
    return list(dict.fromkeys(rows))


def _masks_folder(path: str) -> str:
    """`path` down to its folder of masks; "" for a mask that lies beside its image."""
    folders = [] if PurePath(path).is_absolute() else path.split("/")[:-1]
    depth = next((depth + 1 for depth, name in enumerate(folders) if names_masks(name)), 0)
    return "/".join(folders[:depth])


def _title(images: ImageSet) -> str:
    """The deepest folder that holds all of `images`, with their classes unless its name says them."""
    paths = paths_of(images) if layout_of(images) else [""]
    folder = shared_folder(paths)
    title = _within(images, "" if PurePath(folder).is_absolute() else folder)
    labels = [] if images.labels is None else np.unique(images.labels[images.labels != NO_LABEL]).tolist()
    names = [images.classes[label] if images.classes else str(label) for label in labels]
    if not names or (len(names) == 1 and names[0] in title.split("/")):
        return title
    return f"{title} ({', '.join(names) if len(names) <= MAX_CLASSES_NAMED else f'{len(names):,} classes'})"


def _within(images: ImageSet, folder: str) -> str:
    name = PurePath(images.source).name or images.source
    return f"{name}{folder}" if folder.startswith(" ") else f"{name}/{folder}".rstrip("/")
