"""Small samples: of a table's rows, and of whole feature maps."""

import numpy as np

from malcom.features import FeatureTable
from malcom.features.inputs import TensorSource, draw_order
from malcom.features.sweep import Outputs, sweep
from malcom.pairs import Pair


def sample_rows(pair: Pair, name: str, at_most: int) -> FeatureTable:
    """A seeded sample of a set's table, drawn across all of it."""
    table = pair.features(name)
    if len(table) <= at_most:
        return table
    return table.take(np.sort(draw_order(len(table), pair.settings.seed)[:at_most]))


def table_and_maps(pair: Pair, pixels: np.ndarray) -> tuple[FeatureTable, dict[str, np.ndarray]]:
    """The features of a few images (n, H, W, C), and each layer's maps (n, C, H, W), from one pass."""
    encoder = pair.encoder()

    def reduce(outputs: Outputs) -> list[np.ndarray]:
        maps = [layer_maps.cpu().numpy() for layer_maps in outputs.maps]
        inputs = outputs.inputs
        return [
            outputs.logits,
            outputs.gap,
            inputs.labels,
            inputs.indices,
            encoder.lengths(outputs.maps),
            *maps,
        ]

    source = TensorSource(pair.preprocessing.normalize(pixels))
    batches = [batch for batch, _ in sweep(pair.network, source, reduce) if batch is not None]
    logits, gap, labels, indices, lengths, *maps = map(np.concatenate, zip(*batches, strict=True))
    table = FeatureTable(pair.layers, logits, gap, labels, indices, lengths, encoder.c_y)
    return table, {layer.name: layer_maps for layer, layer_maps in zip(pair.layers, maps, strict=True)}
