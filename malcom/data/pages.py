"""Count each page of a TIFF file as an image."""

from collections.abc import Iterator

import numpy as np

from malcom.data.depth import Peak
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, EncodedSet, ImageSet
from malcom.support.storage import digest


def with_pages(images: ImageSet) -> ImageSet:
    """Return `images` with an image for each page of its TIFF files, named as `scan.tif[0]`.

    Only the headers of TIFF files are read. A set that has none of several pages is returned as it is.
    """
    if not isinstance(images, EncodedSet):
        return images
    several = {index: pages for index in range(len(images)) if (pages := images.pages_of(index)) != [0]}
    return _Pages(images, several) if several else images


class _Pages(ImageSet):
    def __init__(self, files: EncodedSet, several: dict[int, list[int]]) -> None:
        pages = [several.get(index, (0,)) for index in range(len(files))]
        self._counts = np.array([len(numbers) for numbers in pages])
        self._indices, self._numbers = np.repeat(np.arange(len(files)), self._counts), np.concatenate(pages)
        self._files = files
        self._at_page = {number: files.at_page(number) for number in np.unique(self._numbers).tolist()}
        super().__init__(files.source, len(self._indices))
        self.labels = None if files.labels is None else files.labels[self._indices]
        self.classes, self.multi_label = files.classes, files.multi_label
        self.ignored, self.masks = files.ignored, files.masks

    def name(self, index: int) -> str:
        return self._files.name(int(self._indices[index])) + self._page_name(index)

    def location(self, index: int) -> str:
        return self._files.location(int(self._indices[index])) + self._page_name(index)

    def owner(self, index: int) -> tuple[ImageSet, int]:
        return self._at_page[self._numbers[index]], int(self._indices[index])

    def _page_name(self, index: int) -> str:
        return f"[{self._numbers[index]}]" if self._counts[self._indices[index]] > 1 else ""

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        pixels = np.empty((len(indices), *preprocessing.size, preprocessing.channels), np.uint8)
        readable, skipped = np.ones(len(indices), bool), []
        for place, (files, own) in enumerate(self._each(indices)):
            batch, index = files._read(own, preprocessing), int(indices[place])
            if batch.skipped:
                readable[place] = False
                file = files.location(int(own[0]))
                skipped.append((index, batch.skipped[0][1].replace(file, self.location(index), 1)))
            else:
                pixels[place] = batch.pixels[0]
        return Batch(pixels[readable], indices[readable], skipped)

    def _each(self, indices: np.ndarray) -> Iterator[tuple[ImageSet, np.ndarray]]:
        return ((files, np.array([own])) for files, own in map(self.owner, indices.tolist()))

    def _peaks(self, indices: np.ndarray) -> list[Peak]:
        return [peak for files, own in self._each(indices) for peak in files._peaks(own)]

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        return [size for files, own in self._each(indices) for size in files._sizes(own)]

    def _hash_images(self) -> str:
        return self._hash_some(np.arange(len(self)))

    def _hash_some(self, indices: np.ndarray) -> str:
        files = self._indices[indices]
        return digest(self._files._hash_some(np.unique(files)), files, self._numbers[indices])
