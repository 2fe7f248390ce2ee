"""Pictures dropped on *Try an image*. They are read and scored by the code behind `malcom score`."""

import io
import secrets
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from malcom.analysis.heat_maps import Picture, as_whole
from malcom.analysis.thumbnails import as_bytes, png_url, shrink
from malcom.data.masks import MaskError
from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_files
from malcom.data.uploads import UploadedSet, UploadFolder, safe_name
from malcom.features.inputs import SetSource
from malcom.pairs import Pair
from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.progress import Progress, silent
from malcom.table import FeatureTable

THUMBNAIL = 40
TILE = 66
THUMBNAIL_BATCH = 16
EXAMPLES_OF_A_KIND = 3
MAX_EXAMPLE_SIDE = 2048


@dataclass(frozen=True)
class Scored:
    """What one pair's network made of some dropped pictures."""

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
    """Files that arrived together, at most `limit` images. `masks` has (H, W) bools for some, by name."""

    def __init__(
        self, files: Iterable[tuple[str, bytes]], limit: int, masks: Mapping[str, np.ndarray] | None = None
    ) -> None:
        folder = UploadFolder()
        paths = [folder.path / folder.add(safe_name(name).name, content) for name, content in files]
        with folder.unnamed_in_errors(), notes.collecting(lambda _: None):  # warnings about labels
            self.images = UploadedSet(open_files(paths, confine=folder.path), folder)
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

    def score(self, pair: Pair, key: Hashable, progress: Progress = silent) -> Scored:
        """Pass the pictures through the pair's network. Only the last result is kept, under `key`."""
        return self._last.get(key, lambda: self._score(pair, progress))

    def _score(self, pair: Pair, progress: Progress) -> Scored:
        table = pair.tables.extractor().table(
            SetSource(self.images, pair.preprocessing), progress, "Pictures"
        )
        thumbnails: list[str] = []
        tiles: list[np.ndarray] = []
        for start in range(0, len(table), THUMBNAIL_BATCH):
            progress("Thumbnails", start, len(table))
            batch = self.images.read(table.indices[start : start + THUMBNAIL_BATCH], pair.preprocessing)
            thumbnails += map(png_url, shrink(batch.pixels, THUMBNAIL))
            tiles += list(as_bytes(shrink(batch.pixels, TILE)))
        left_out = {
            index: dict(self.images.read([index], pair.preprocessing).skipped).get(
                index, f"{self.images.name(index)} could not be scored."
            )
            for index in np.setdiff1d(np.arange(len(self.images)), table.indices).tolist()
        }
        return Scored(table, thumbnails, tiles, left_out, self.images.warnings(pair.preprocessing))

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


def example_files(pair: Pair, ood: str, seed: int) -> list[tuple[str, bytes]]:
    """Return (name, PNG bytes) for a few of `pair`'s images from `ood` and from the test set.

    They are drawn from `seed`, and not chosen for their verdicts.
    """
    files = []
    for name in (ood, "test"):
        for index, title in _example_names(pair, name, seed).items():
            whole, margins = _uncropping(pair, name, index)
            for pixels in pair.images(name).read([index], whole).pixels:
                _picture(np.pad(pixels, [*margins, (0, 0)], "edge")).save(content := io.BytesIO(), "PNG")
                files.append((title, content.getvalue()))
    return files


def example_masks(pair: Pair, ood: str, seed: int) -> dict[str, np.ndarray]:
    """Return the masks (H, W) of those of `example_files(pair, ood, seed)` that have one, by name."""
    masks = {}
    for index, title in _example_names(pair, ood, seed).items():
        whole, margins = _uncropping(pair, ood, index)
        with suppress(MaskError):  # the pair's notes name it
            if (mask := pair.images(ood).mask(index, whole)) is not None:
                masks[title] = np.pad(mask, margins)
    return masks


def _uncropping(pair: Pair, name: str, index: int) -> tuple[Preprocessing, list[tuple[int, int]]]:
    """How to read an image, and what margins to add, so that its file gives the network the same pixels."""
    owner, own_index = pair.images(name).owner(index)
    usual = pair.preprocessing
    if size := owner.size_of(own_index):
        return as_whole(usual, size, MAX_EXAMPLE_SIDE), [(0, 0), (0, 0)]
    # A generated image is made at the network's size, so the crop must find something else to take.
    top, left, bottom, right = usual.frame(*usual.size)
    spans = zip(usual.size, (top, left), (bottom, right), strict=True)
    return usual, [
        (round(side * start / (end - start)), round(side * (1 - end) / (end - start)))
        for side, start, end in spans
    ]


def _example_names(pair: Pair, name: str, seed: int) -> dict[int, str]:
    drawn = np.random.default_rng(seed).permutation(len(pair.images(name)))[:EXAMPLES_OF_A_KIND]
    title = "Normal image" if name == "test" else safe_name(name).name
    return {index: f"{title} {index}.png" for index in drawn.tolist()}


def _picture(seen: np.ndarray) -> Image.Image:
    return Image.fromarray(as_bytes(seen[..., 0] if seen.shape[-1] == 1 else seen))
