"""What a channel sees: its top patches among the fitting images, beside its patch in one image."""

from functools import partial

import numpy as np
import streamlit as st
from PIL import Image

from malcom.features.peaks import Patch
from malcom.pairs import debugging
from malcom.support.storage import digest
from malcom_dashboard import jobs, look, navigation, pixels, server, ui, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared.inspection import own_patch
from malcom_dashboard.shared.subjects import Subject, true_classes

PATCH_SIDE = 112
PICTURE_SIDE = 256
OWN_TILES = ("image", "own")
SEARCHING = "Finding what each channel sees, once for this pair"


def show(picked: Selection, subject: Subject, layer: str, channel: int) -> None:
    """Draw the patches of `channel` in `layer`: that of `subject`, and the top ones of `picked`'s pair."""
    pair = picked.pair
    if server.settings.read_only and not debugging.has_searched_patches(pair.tables):
        st.info(jobs.READ_ONLY, icon=":material/lock:")
        return
    work = partial(debugging.search_patches, pair.tables)
    search = partial(jobs.start, ("patch search", picked.key), SEARCHING, work, keep=False)
    jobs.wait(None if debugging.has_searched_patches(pair.tables) else search())
    key = ("own patch", digest(subject.pixels), layer, channel)
    own = picked.remember(key, partial(own_patch, pair, subject.pixels, layer, channel))
    top, tiles = _top(picked, layer, channel)
    labels, classes = true_classes(picked, "train")
    indices = [patch.index for patch in top]
    names = words.class_names(classes, [-1] * len(top) if labels is None else labels[indices])
    clicked = gallery(
        np.stack([outlined(subject.pixels, own), patch_tile(subject.pixels, own), *tiles]),
        [*OWN_TILES, *map(str, indices)],
        key="patches",
        label="Patches",
        selected=OWN_TILES[1],
        titles=["Open this image in Inspect"] * 2 + [f"Open fitting image #{i} in Inspect" for i in indices],
        captions=["This image", f"Its patch\n{cells.number(own.value)}"]
        + [f"{name}\n{cells.number(it.value)}".strip() for it, name in zip(top, names, strict=True)],
        size=78,
    )
    if top[0].value == top[-1].value and len(top) > 1:
        ui.caption(
            "This channel peaks equally high in all these fitting images, so they say nothing about it."
        )
    else:
        ui.caption(
            "The pixels that drive the channel's peak, and that peak: first in this image, then in the "
            "fitting images where it is highest. Click one to inspect it."
        )
    if clicked is not None:
        image = subject.params if clicked in OWN_TILES else {"set": "train", "image": clicked}
        navigation.go("inspect", **image, layer=layer, channel=channel, patches=1)


def _top(picked: Selection, layer: str, channel: int) -> tuple[list[Patch], np.ndarray]:
    def cut() -> tuple[list[Patch], np.ndarray]:
        top = [Patch(*row) for row in picked.pair.top_patches(layer, channel).itertuples(index=False)]
        images = picked.pair.pixels("train", [patch.index for patch in top])
        return top, np.stack(list(map(patch_tile, images, top)))

    return picked.remember(("top patches", layer, channel), cut)


def resized(picture: np.ndarray, height: int, width: int, smooth: bool = False) -> np.ndarray:
    """Return `picture` (h, w, 1 or 3), in 0..255, as uint8 (height, width, 3)."""
    image = Image.fromarray(pixels.as_bytes(np.broadcast_to(picture, (*picture.shape[:2], 3))))
    method = Image.Resampling.BILINEAR if smooth or image.width > width else Image.Resampling.NEAREST
    return np.array(image.resize((width, height), method))


def enlarged(image: np.ndarray) -> np.ndarray:
    """Return `image` (H, W, C) as RGB, with a longer side of `PICTURE_SIDE`."""
    height, width = (max(1, side * PICTURE_SIDE // max(image.shape[:2])) for side in image.shape[:2])
    return resized(image, height, width, pixels.is_photograph(image))


def outlined(image: np.ndarray, patch: Patch) -> np.ndarray:
    """Return `image` (H, W, C) as a tile, with `patch` framed and all else dimmed."""
    picture = enlarged(image)
    top, left, bottom, right = (round(edge * PICTURE_SIDE / max(image.shape[:2])) for edge in patch[2:])
    shown = picture * 0.6
    shown[max(top - 4, 0) : bottom + 4, max(left - 4, 0) : right + 4] = look.rgb(look.MAP_COLOURS[-1])
    shown[top:bottom, left:right] = picture[top:bottom, left:right]
    return _tile(shown)


def patch_tile(image: np.ndarray, patch: Patch) -> np.ndarray:
    """Return `patch` of `image` (H, W, C) in the middle of a grey square of `PATCH_SIDE`."""
    return _tile(image[patch.top : patch.bottom, patch.left : patch.right])


def _tile(crop: np.ndarray) -> np.ndarray:
    height, width = (max(1, side * PATCH_SIDE // max(crop.shape[:2])) for side in crop.shape[:2])
    tile = np.full((PATCH_SIDE, PATCH_SIDE, 3), 128, np.uint8)
    top, left = (PATCH_SIDE - height) // 2, (PATCH_SIDE - width) // 2
    tile[top : top + height, left : left + width] = resized(crop, height, width, max(crop.shape) > 32)
    return tile
