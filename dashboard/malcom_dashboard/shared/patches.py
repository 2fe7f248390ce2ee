"""What a channel sees: its top patches among the fitting images, beside its patch in one image."""

from functools import partial

import numpy as np
import streamlit as st

from malcom.analysis.inspection import own_patch
from malcom.features.peaks import Patch
from malcom.support.storage import digest
from malcom_dashboard import jobs, navigation, server, ui, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.pages.debug import figures as charts
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared.subjects import Subject, true_classes

OWN_TILES = ("image", "own")
SEARCHING = "Finding what each channel sees, once for this pair"


def show(picked: Selection, subject: Subject, layer: str, channel: int) -> None:
    """Draw the patches of `channel` in `layer`: that of `subject`, and the top ones of `picked`'s pair."""
    pair = picked.pair
    if server.settings.read_only and not pair.has_searched_patches():
        st.info(jobs.READ_ONLY, icon=":material/lock:")
        return
    search = partial(jobs.start, ("patch search", picked.key), SEARCHING, pair.search_patches, keep=False)
    jobs.wait(None if pair.has_searched_patches() else search())
    key = ("own patch", digest(subject.pixels), layer, channel)
    own = picked.remember(key, partial(own_patch, pair, subject.pixels, layer, channel))
    top, tiles = _top(picked, layer, channel)
    labels, classes = true_classes(picked, "train")
    indices = [patch.index for patch in top]
    names = words.class_names(classes, [-1] * len(top) if labels is None else labels[indices])
    clicked = gallery(
        np.stack([charts.outlined(subject.pixels, own), charts.patch_tile(subject.pixels, own), *tiles]),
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
        return top, np.stack(list(map(charts.patch_tile, images, top)))

    return picked.remember(("top patches", layer, channel), cut)
