"""Pictures of made-up parts, and a detector for them on a small network."""

import numpy as np
from PIL import Image

SIZE = (100, 150)


def part(seed, size=SIZE):
    """A grey surface with a grain of its own."""
    random = np.random.default_rng(seed)
    return (random.normal(130, 6, (*size, 3)) + random.uniform(-3, 3)).clip(0, 255).astype(np.uint8)


def with_speck(picture, row, column, side=6):
    spoilt = picture.copy()
    spoilt[row : row + side, column : column + side] = (255, 0, 20)
    return spoilt


def write(folder, pictures):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number:03}.png")
    return folder


def use_small_banks(patch):
    """With small tiles too, so that a picture of `SIZE` has seams."""
    patch.setattr("malcom.features.bank.BANK_CELLS", 150)
    patch.setattr("malcom.features.pyramid.SAMPLE_CELLS", 3000)
    patch.setattr("malcom.features.tiles.TILE_SIDE", 64)
    patch.setattr("malcom.features.tiles.MARGIN", 16)
