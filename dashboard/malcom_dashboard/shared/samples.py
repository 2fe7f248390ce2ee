"""Small samples: of a table's rows, and of whole feature maps."""

from collections.abc import Sequence

import numpy as np

from malcom.data.originals import Original
from malcom.pairs import Pair
from malcom.support.errors import MalcomError
from malcom.table import FeatureTable, draw_order


def sample_rows(pair: Pair, name: str, at_most: int) -> FeatureTable:
    """Return the table of `pair`'s set `name`, cut to a seeded sample of `at_most` rows."""
    table = pair.features(name)
    if len(table) <= at_most:
        return table
    return table.take(np.sort(draw_order(len(table), pair.settings.seed)[:at_most]))


def sample_pixels(pair: Pair, name: str, at_most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and pixels (n, H, W, C) of a seeded sample of `at_most` of `pair`'s set `name`.

    It needs no feature table. Unreadable images are left out.
    """
    images = pair.images(name)
    batch = images.read(np.sort(draw_order(len(images), pair.settings.seed)[:at_most]), pair.preprocessing)
    if not len(batch.indices):
        raise MalcomError(f"No image of {images.source} could be read.")
    return np.asarray(batch.indices), batch.pixels


def table_and_maps(
    pair: Pair, pixels: np.ndarray, originals: Sequence[Original] = ()
) -> tuple[FeatureTable, dict[str, np.ndarray]]:
    """Run `pair`'s network on `pixels` (n, H, W, C). Return their table and each layer's maps.

    `patch-knn` may judge their `originals`.
    """
    return pair.tables.extractor().table_and_maps(pair.preprocessing.normalize(pixels), originals)
