"""Sets of images that are read a batch at a time."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePath
from statistics import median_high
from typing import Any, NamedTuple, Protocol

import numpy as np

from malcom.data import cautions
from malcom.data.depth import Peak, check_scale, find_white, guess_white
from malcom.data.images import (
    DETAIL_SIDE,
    SUFFIXES_BY_FORMAT,
    Encoded,
    decoded,
    image_pages,
    image_peak,
    image_size,
)
from malcom.data.labels import checked_labels, labels_from_names
from malcom.data.layouts import find_layout, find_values
from malcom.data.locations import printable
from malcom.data.preprocessing import Preprocessing
from malcom.data.stored import StoredArray, hash_rows
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.storage import digest

Indices = Sequence[int] | np.ndarray
SIZE_SAMPLE = 32
# How many images are decoded to check a set's depth, and to find its white.
DEPTH_SAMPLE, WHITE_SAMPLE = 16, 32


class Batch(NamedTuple):
    """The pixels that `ImageSet.read` decoded, and the images that it skipped."""

    pixels: np.ndarray
    """(n, H, W, C), one for each of `indices`."""
    indices: np.ndarray
    """The images that could be read, in the order asked."""
    skipped: list[tuple[int, str]]
    """The other images, each with a message that names it."""


class Masks(Protocol):
    """Where the defects of a set's images lie."""

    def read(self, images: "ImageSet", index: int, preprocessing: Preprocessing) -> np.ndarray:
        """Return the mask of image `index` of `images`, (H, W) bools, framed by `preprocessing`."""
        ...


class ImageSet(ABC):
    """Images that are read when asked for, from any thread. `open_images` makes one.

    Attributes:
        source: where they come from, as messages name it.
        labels: (N,) int64, with -1 for an image without one; or None.
        classes: a name for each label, or None.
    """

    multi_label = False
    """Whether the source gives an image several labels. `labels` is then None."""
    masks: Masks | None = None

    def __init__(self, source: str, count: int, labels: Any = None, classes: Any = None) -> None:
        self.source = printable(source)
        if _is_multi_hot(labels, count):
            labels, self.multi_label = None, True
        self.labels, self.classes = checked_labels(labels, classes, count, source)
        self.ignored: Counter[str] = Counter()
        """How many files beside the images are not read, by kind."""
        self._count = count
        self._fingerprint: str | None = None

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<{len(self):,} images from {self.source}>"

    def name(self, index: int) -> str:
        """Return the name of image `index` within its set."""
        return f"{PurePath(self.source).name}[{index}]"

    def location(self, index: int) -> str:
        """Return the name of image `index` with the path of its set."""
        return f"{self.source}[{index}]"

    def read(self, indices: Indices, preprocessing: Preprocessing) -> Batch:
        """Decode some images and bring them to a network's size.

        Args:
            indices: which, from 0.
            preprocessing: their size, framing and number of channels.

        Returns:
            (n, H, W, C) pixels in 0..255 with their indices, and a message for each image that was skipped.
        """
        return self._read(self._checked(indices), preprocessing)

    def take(self, indices: Indices) -> "ImageSet":
        """Return the images at `indices`, in that order, as a set of their own."""
        return _Subset(self, self._checked(indices))

    def relabelled(self, names: Sequence[str | None]) -> "ImageSet":
        """Return the same images in the classes `names`, one for each; None is no class."""
        named = self.take(np.arange(len(self)))
        named.labels, named.classes = labels_from_names(names)
        return named

    def spread(self, count: int) -> np.ndarray:
        """Return the indices of up to `count` images that are evenly spread over the set."""
        return np.unique(np.linspace(0, len(self) - 1, min(len(self), count)).astype(np.int64))

    def owner(self, index: int) -> tuple["ImageSet", int]:
        """The set that an image was first opened in, before any `take` or join, and its index there."""
        return self, index

    def size_of(self, index: int) -> tuple[int, int] | None:
        """An upright image's (height, width) before preprocessing; None if it is unreadable or has none."""
        return next(iter(self._sizes(self._checked([index]))), None)

    def mask(self, index: int, preprocessing: Preprocessing) -> np.ndarray | None:
        """(H, W) bools that mark an image's defect, framed as `read` frames it; None in a set without masks.

        Raises `MaskError` for a mask that is missing, unreadable or of another size than its image.
        """
        owner, index = self.owner(index)
        return owner.masks.read(owner, index, preprocessing) if owner.masks else None

    def fingerprint(self) -> str:
        """A hash of the images and labels, wherever they lie."""
        if self._fingerprint is None:
            self._fingerprint = digest(self._hash_images(), self.labels, self.classes)
        return self._fingerprint

    def native_size(self) -> tuple[int, int] | None:
        """The typical (height, width) before preprocessing: the commonest in a sample, else the median."""
        sizes = sorted(self._sizes(self.spread(SIZE_SAMPLE)), key=lambda size: size[0] * size[1])
        if not sizes:
            return None
        commonest, count = Counter(sizes).most_common(1)[0]
        return commonest if 4 * count > len(sizes) and count > 1 else sizes[len(sizes) // 2]

    def white(self) -> float | None:
        """The value that is white, judged from a sample; None without deep images, or without one scale."""
        return find_white(self._peaks(self.spread(WHITE_SAMPLE)))

    def not_seen(self, index: int, preprocessing: Preprocessing) -> str:
        """Say what `preprocessing` crops from image `index`, as `cautions.not_seen` does; "" if little."""
        return cautions.not_seen(self.size_of(index), preprocessing) if preprocessing.crops else ""

    def warnings(self, preprocessing: Preprocessing) -> list[str]:
        """What the user should know before trusting results on this set, judged from a small sample.

        Args:
            preprocessing: how the images will be read.

        Returns:
            One message for each matter; usually none. A part from `take` gives those of its whole set.
        """
        peaks = self._peaks(self.spread(DEPTH_SAMPLE))
        return [
            *cautions.about_ignored(self.source, self.ignored),
            *cautions.about_depth(self.source, peaks, preprocessing.white),
            *[cautions.FOURTH_CHANNEL.format(self.source)] * self._is_translucent(),
        ]

    def _peaks(self, indices: np.ndarray) -> list[Peak]:
        """The brightest value of each of these images that is deeper than 8 bits."""
        return []

    def _is_translucent(self) -> bool:
        """Whether a fourth channel that may be another band changes the pixels."""
        return False

    @abstractmethod
    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch: ...

    @abstractmethod
    def _hash_images(self) -> str: ...

    @abstractmethod
    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]: ...

    def _hash_some(self, indices: np.ndarray) -> str:
        return self.fingerprint()

    def _checked(self, indices: Indices) -> np.ndarray:
        chosen = np.array(indices).reshape(-1)
        if chosen.size and (chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= len(self)):
            raise MalcomError(f"The images of {self.source} are numbered from 0 to {len(self) - 1}.")
        return chosen.astype(np.int64)


class ArraySet(ImageSet):
    """Images in an array or tensor: NHWC, NCHW or NHW; 8-bit, 16-bit, or floats in 0–1 or 0–255.

    Floats that lie between the 256 levels stay float32 pixels, unless the array is in a file.
    `layout` overrules the order of axes that would be worked out.
    """

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        classes: Any = None,
        source: str = "the array",
        *,
        layout: str | None = None,
    ) -> None:
        if hasattr(images, "detach"):
            images = images.detach().cpu()
            images = images.float() if images.is_floating_point() and images.element_size() < 4 else images
        stored = isinstance(images, StoredArray)
        images = images if stored else np.asarray(images)
        if 0 in images.shape:
            raise MalcomError(f"{source} holds no images.")
        self._layout = layout or find_layout(images.shape, source)
        if self._layout == "HWC":
            images, self._layout = images[np.arange(len(images))][None], "NHWC"
        super().__init__(source, len(images), labels, classes)
        self._images = images
        self._white, whole = find_values(images, source)
        self._rounds = whole or stored

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        images, white, skipped = self._channels_last(indices), self._white, []
        if preprocessing.white and self._is_16_bit():
            white = preprocessing.white
            for index, image in zip(indices.tolist(), images, strict=True):
                try:
                    check_scale(image[..., :3], white)
                except MalcomError as error:
                    skipped.append((index, f"{self.location(index)} cannot be shown: {error}."))
            kept = ~np.isin(indices, [index for index, _ in skipped])
            images, indices = images[kept], indices[kept]
        if images.dtype != np.uint8:
            images = (images.astype(np.float32) * np.float32(255 / white)).clip(0, 255)
            images = np.rint(images).astype(np.uint8) if self._rounds else images
        return Batch(preprocessing.fit_batch(images), indices, skipped)

    def _channels_last(self, indices: np.ndarray) -> np.ndarray:
        images = self._images[indices]
        if self._layout == "NHWC":
            return images
        return images[..., None] if self._layout == "NHW" else images.transpose(0, 2, 3, 1)

    def _is_16_bit(self) -> bool:
        return bool(self._images.dtype.kind == "u" and self._images.dtype.itemsize == 2)

    def _peaks(self, indices: np.ndarray) -> list[Peak]:
        if not self._is_16_bit():
            return []
        images = (self._channels_last(index) for index in indices[:, None])
        return [Peak.of(image[..., :3], self._white) for image in images]

    def _is_translucent(self) -> bool:
        if self._layout == "NHW" or self._images.shape[self._layout.index("C")] != 4:
            return False
        images = (self._channels_last(index) for index in self.spread(SIZE_SAMPLE)[:, None])
        return any(image[..., 3].min() < self._white * 254.5 / 255 for image in images)

    def _hash_images(self) -> str:
        images = self._images
        content = images.fingerprint() if isinstance(images, StoredArray) else hash_rows(images)
        return digest(content, images.dtype.str, images.shape, self._layout, float(self._white))

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        shape = self._images.shape
        return [shape[2:4] if self._layout == "NCHW" else shape[1:3]] * len(indices)


class EncodedSet(ImageSet):
    """Image files, wherever they are kept. One that cannot be read is skipped."""

    def __init__(self, source: str, count: int, labels: Any = None, classes: Any = None) -> None:
        super().__init__(source, count, labels, classes)
        self._page = 0
        # Noted while decoding, so that asking for a size afterwards opens no file again.
        self._decoded_sizes = np.zeros((count, 2), np.int32)
        self._peaks_by_page = Memo()

    @abstractmethod
    def _open(self, index: int) -> AbstractContextManager[Encoded]:
        """An image's path, bytes or open file. Raises `MalcomError` when it has none."""

    def pages_of(self, index: int) -> list[int]:
        """Return the numbers of the pages of image `index`: [0], unless it is a TIFF of several."""
        if self.name(index).lower().endswith(SUFFIXES_BY_FORMAT["TIFF"]):
            with suppress(MalcomError), self._open(index) as file:  # A faulty file is named when it is read.
                return image_pages(file)
        return [0]

    def at_page(self, number: int) -> "EncodedSet":
        """Return the same files, read at their page `number`."""
        turned = copy.copy(self)
        turned._page, turned._decoded_sizes = number, np.zeros((len(self), 2), np.int32)
        return turned

    def _white_of_set(self) -> float | None:
        """For a `legacy` preprocessing: the scale of most of the files that state none."""
        peaks = self._peaks_by_page.get(self._page, lambda: self._peaks(self.spread(DEPTH_SAMPLE)))
        guesses = [guess_white(peak.value, peak.is_float) for peak in peaks if not peak.white]
        return median_high(guesses) if guesses else None

    def _peaks(self, indices: np.ndarray) -> list[Peak]:
        peaks = []
        for index in indices.tolist():
            with suppress(MalcomError), self._open(index) as file:
                peaks.append(image_peak(file, self._page))
        return [peak for peak in peaks if peak]

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        side, white = preprocessing.detail_side, preprocessing.white
        white_of_set = self._white_of_set if preprocessing.legacy else None
        pixels = np.empty((len(indices), *preprocessing.size, preprocessing.channels), np.uint8)
        readable = np.ones(len(indices), bool)
        skipped = []
        for place in np.argsort(indices, kind="stable"):  # in the order in which they are stored
            index = int(indices[place])
            try:
                with (
                    self._open(index) as file,
                    decoded(file, self.location(index), side, white, white_of_set, self._page) as image,
                ):
                    pixels[place] = preprocessing.fit_displayed(image)
                    if min(image.size) < DETAIL_SIDE:  # A larger one may have been decoded smaller.
                        self._decoded_sizes[index] = image.height, image.width
            except MalcomError as error:
                readable[place] = False
                skipped.append((index, str(error)))
        return Batch(pixels[readable], indices[readable], skipped)

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        sizes = []
        for index in indices.tolist():
            height, width = self._decoded_sizes[index].tolist()
            if height and width:
                sizes.append((height, width))
                continue
            with suppress(MalcomError), self._open(index) as file:
                sizes.append(image_size(file, page=self._page))
        return sizes


class Gathered(ImageSet):
    """Images of other sets. Image i is the image `places[i]` of the set `parts[part_numbers[i]]`."""

    def __init__(
        self, source: str, parts: Sequence[ImageSet], part_numbers: np.ndarray, places: np.ndarray
    ) -> None:
        super().__init__(source, len(places))
        self._parts, self._part_numbers, self._places = list(parts), part_numbers, places

    def name(self, index: int) -> str:
        return self._parts[self._part_numbers[index]].name(int(self._places[index]))

    def location(self, index: int) -> str:
        return self._parts[self._part_numbers[index]].location(int(self._places[index]))

    def owner(self, index: int) -> tuple[ImageSet, int]:
        return self._parts[self._part_numbers[index]].owner(int(self._places[index]))

    def _runs(self, indices: np.ndarray) -> list[tuple[ImageSet, np.ndarray, np.ndarray]]:
        """(part, indices here, indices in the part) for each run of `indices` that lies in one part."""
        runs = np.split(indices, np.flatnonzero(np.diff(self._part_numbers[indices])) + 1)
        return [(self._parts[self._part_numbers[run[0]]], run, self._places[run]) for run in runs if len(run)]

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        pixels, kept, skipped = [], [indices[:0]], []
        for part, run, places in self._runs(indices):
            batch = part._read(places, preprocessing)
            messages = dict(batch.skipped)
            lost = np.isin(places, list(messages))
            pixels.append(batch.pixels)
            kept.append(run[~lost])
            for index, place in zip(run[lost].tolist(), places[lost].tolist(), strict=True):
                message = messages[place].replace(part.location(place), self.location(index), 1)
                skipped.append((index, message))
        if len(pixels) != 1:
            empty = np.empty((0, *preprocessing.size, preprocessing.channels), np.uint8)
            pixels = [np.concatenate([empty, *pixels])]
        return Batch(pixels[0], np.concatenate(kept), skipped)

    def _peaks(self, indices: np.ndarray) -> list[Peak]:
        return [peak for part, _, places in self._runs(indices) for peak in part._peaks(places)]

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        return [size for part, _, places in self._runs(indices) for size in part._sizes(places)]


class _Subset(Gathered):
    def __init__(self, whole: ImageSet, indices: np.ndarray) -> None:
        super().__init__(whole.source, [whole], np.zeros(len(indices), np.int8), indices)
        self.labels = None if whole.labels is None else whole.labels[indices]
        self.classes, self.multi_label, self._whole = whole.classes, whole.multi_label, whole

    def take(self, indices: Indices) -> ImageSet:
        chosen = self._checked(indices)
        part = _Subset(self._whole, self._places[chosen])
        part.labels, part.classes = None if self.labels is None else self.labels[chosen], self.classes
        return part

    def warnings(self, preprocessing: Preprocessing) -> list[str]:
        return self._whole.warnings(preprocessing)

    def _hash_images(self) -> str:
        return digest(self._whole._hash_some(self._places), self._places)


class JoinedSet(Gathered):
    """Several sets end to end, without labels. Each image is named by its location."""

    def __init__(self, parts: Sequence[ImageSet], source: str) -> None:
        places = [np.arange(len(part)) for part in parts]
        part_numbers = np.repeat(np.arange(len(parts)), list(map(len, places)))
        super().__init__(source, parts, part_numbers, np.concatenate(places))
        for part in parts:
            self.ignored.update(part.ignored)
        # A file that its folder ignores is read after all where it is named too.
        folders = {Path(part.source).absolute() for part in parts if part.ignored}
        named = {Path(part.source).absolute() for part in parts} if folders else set()
        self.ignored -= Counter(path.suffix.lower() for path in named if not folders.isdisjoint(path.parents))

    def name(self, index: int) -> str:
        return self.location(index)

    def _is_translucent(self) -> bool:
        return any(part._is_translucent() for part in self._parts)

    def _hash_images(self) -> str:
        return digest([part.fingerprint() for part in self._parts])


def with_pages(images: ImageSet) -> ImageSet:
    """Return `images` with an image for each page of its TIFF files, named as `scan.tif[0]`.

    Only the headers of TIFF files are read. A set that has none of several pages is returned as it is.
    """
    if not isinstance(images, EncodedSet):
        return images
    several = {index: pages for index in range(len(images)) if (pages := images.pages_of(index)) != [0]}
    return _Pages(images, several) if several else images


class _Pages(Gathered):
    def __init__(self, files: EncodedSet, several: dict[int, list[int]]) -> None:
        pages = [several.get(index, (0,)) for index in range(len(files))]
        self._files, self._counts, self._numbers = files, list(map(len, pages)), np.concatenate(pages)
        numbers, part_numbers = np.unique(self._numbers, return_inverse=True)
        places = np.repeat(np.arange(len(files)), self._counts)
        super().__init__(files.source, list(map(files.at_page, numbers.tolist())), part_numbers, places)
        self.labels = None if files.labels is None else files.labels[places]
        self.classes, self.multi_label = files.classes, files.multi_label
        self.ignored, self.masks = files.ignored, files.masks

    def name(self, index: int) -> str:
        return super().name(index) + self._page_name(index)

    def location(self, index: int) -> str:
        return super().location(index) + self._page_name(index)

    def _page_name(self, index: int) -> str:
        return f"[{self._numbers[index]}]" if self._counts[self._places[index]] > 1 else ""

    def _hash_images(self) -> str:
        return self._hash_some(np.arange(len(self)))

    def _hash_some(self, indices: np.ndarray) -> str:
        files = self._places[indices]
        return digest(self._files._hash_some(np.unique(files)), files, self._numbers[indices])


def _is_multi_hot(labels: Any, count: int) -> bool:
    if getattr(labels, "ndim", 0) != 2 or len(labels) != count or labels.shape[1] < 2:
        return False
    return bool(((labels == 0) | (labels == 1)).all() and (labels.sum(1) != 1).any())
