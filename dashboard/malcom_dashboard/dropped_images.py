"""A visitor's own pictures. They are read and scored by the code behind `malcom score`."""

import os
import secrets
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from malcom.analysis.heat_maps import Picture
from malcom.analysis.thumbnails import as_bytes, png_url, shrink
from malcom.data.sets import ImageSet
from malcom.data.sources import open_files
from malcom.data.uploads import UploadFolder
from malcom.features import Extractor
from malcom.features.inputs import SetSource
from malcom.pairs import Pair
from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.progress import Progress, silent
from malcom.table import FeatureTable

Files = Iterable[tuple[str, bytes]]

THUMBNAIL = 40
TILE = 66
THUMBNAIL_BATCH = 16


@dataclass(frozen=True)
class Scored:
    """The features of some dropped pictures under one network."""

    table: FeatureTable
    thumbnails: list[str]
    """A data URL for each row."""
    tiles: list[np.ndarray]
    """Small pixels (h, w, C) for each row, for a gallery."""
    left_out: dict[int, str]
    """Why each of the other images has no row, by its index."""
    warnings: list[str]
    """What may mislead in these pictures, such as another depth than that of the fitting images."""


class Drop:
    """At most `limit` images that arrived together: uploaded `files`, or a set that lies on this machine.

    `masks` has (H, W) bools for some, by name.

    Attributes:
        paths: for each image, where it lies for good; "" for an upload until `keep` has copied it.
    """

    def __init__(
        self, files: Files | ImageSet, limit: int, masks: Mapping[str, np.ndarray] | None = None
    ) -> None:
        folder = self._folder = UploadFolder()  # the files last as long as this object
        if isinstance(files, ImageSet):
            self.images, self.paths = files, list(map(files.location, range(len(files))))
        else:
            self._names = [folder.add(name, content) for name, content in files]
            paths = [folder.path / top for top in dict.fromkeys(Path(name).parts[0] for name in self._names)]
            with folder.unnamed_in_errors(), notes.collecting(lambda _: None):  # warnings about labels
                self.images = open_files(paths, confine=folder.path)
            self.paths = [""] * len(self.images)
        if len(self.images) > limit:
            folder.remove()
            raise MalcomError(
                f"These files hold {len(self.images):,} images, and this page takes {limit:,} at a time. "
                "For more, use `malcom score`."
            )
        self._masks, self._last = masks or {}, Memo(1)
        self._token = secrets.token_hex(4)

    def id(self, index: int) -> str:
        """Return the name of picture `index` in the URL's `image`."""
        return f"{self._token}-{index}"

    def keep(self, index: int, copy: Callable[[Files], list[str]]) -> str:
        """Return `paths[index]`, after having `copy` store the upload that holds that picture, if need be."""
        if not self.paths[index]:
            locations = [self.images.location(at).replace(os.sep, "/") for at in range(len(self.images))]
            name = max(filter(locations[index].startswith, self._names), key=len)
            (kept,) = copy([(name, (self._folder.path / name).read_bytes())])
            for place, location in enumerate(locations):
                if location == name or location.startswith((f"{name}/", f"{name}[")):
                    self.paths[place] = kept + location.removeprefix(name)
        return self.paths[index]

    def score(self, extractor: Extractor, key: Hashable, progress: Progress = silent) -> Scored:
        """Pass the pictures through the network of `extractor`. Only the last result is kept, under `key`."""
        scored = self._last.get(key, lambda: self._score(extractor, progress))
        return replace(scored, table=replace(scored.table, class_means=extractor.class_means))

    def _score(self, extractor: Extractor, progress: Progress) -> Scored:
        preprocessing = extractor.preprocessing
        assert preprocessing is not None
        source = SetSource(self.images, preprocessing, smallest=extractor.smallest_good)
        table = extractor.table(source, progress, "Pictures")
        thumbnails: list[str] = []
        tiles: list[np.ndarray] = []
        for start in range(0, len(table), THUMBNAIL_BATCH):
            progress("Thumbnails", start, len(table))
            batch = self.images.read(table.indices[start : start + THUMBNAIL_BATCH], preprocessing)
            thumbnails += map(png_url, shrink(batch.pixels, THUMBNAIL))
            tiles += list(as_bytes(shrink(batch.pixels, TILE)))
        left_out = {}
        for index in np.setdiff1d(np.arange(len(self.images)), table.indices).tolist():
            skipped = next(source.at(np.array([index])).batches(1))().skipped
            left_out[index] = skipped[0] if skipped else f"{self.images.name(index)} could not be scored."
        return Scored(table, thumbnails, tiles, left_out, self.images.warnings(preprocessing))

    def seen(self, pair: Pair, index: int) -> np.ndarray:
        """Return picture `index` as `pair`'s network sees it, (H, W, C)."""
        batch = self.images.read([index], pair.preprocessing)
        if batch.skipped:
            raise MalcomError(batch.skipped[0][1])
        return batch.pixels[0]

    def picture(self, pair: Pair, index: int, side: int) -> Picture:
        """Return picture `index` whole, at most `side` long, with what `pair`'s network sees of it."""
        picture = Picture.read(self.images, index, pair.preprocessing, side)
        if (mask := self._masks.get(self.images.name(index))) is None:
            return picture
        return replace(picture, mask=np.asarray(Image.fromarray(mask).resize(picture.original.shape[1::-1])))
