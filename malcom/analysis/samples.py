"""Small samples: of a table's rows, and of whole feature maps."""

import numpy as np

from malcom.pairs import Pair
from malcom.table import FeatureTable, draw_order


def sample_rows(pair: Pair, name: str, at_most: int) -> FeatureTable:
    """Return the table of `pair`'s set `name`, cut to a seeded sample of `at_most` rows."""
    table = pair.features(name)
    if len(table) <= at_most:
        return table
    return table.take(np.sort(draw_order(len(table), pair.settings.seed)[:at_most]))


def table_and_maps(pair: Pair, pixels: np.ndarray) -> tuple[FeatureTable, dict[str, np.ndarray]]:
    """Run `pair`'s network on `pixels` (n, H, W, C). Return their table and each layer's maps."""
    return pair.extractor().table_and_maps(pair.preprocessing.normalize(pixels))
