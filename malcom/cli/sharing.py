"""The dashboard's views without its server: one HTML file, or a notebook's cell."""

import html
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from malcom.compression.compressors import require_lzw
from malcom.data.picture_set import PictureSet, holds_pictures, pictures_in
from malcom.data.sets import ArraySet, ImageSet
from malcom.data.sources import open_files
from malcom.pairs import IN_DISTRIBUTION, Pair
from malcom.pairs.in_memory import ModelInputSet
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.paths import user_path
from malcom.support.progress import Progress, silent
from malcom.support.storage import atomic_write

MAX_IMAGES = 100


def export(
    pair: Pair,
    path: str | Path,
    *,
    ood: str | None = None,
    images: int = 6,
    live: bool | None = None,
    progress: Progress = silent,
) -> int:
    """Write one HTML file with the lessons, Inspect, the curves and the worst mistakes of a pair.

    Args:
        pair: the network and its images.
        path: the file to write.
        ood: the OOD set to show; by default the pair's first.
        images: how many images Inspect offers, and how many mistakes are explained. The lessons show
            more. With 0 the file holds no picture and no feature map.
        live: whether the file holds the network's weights, and so a pad to draw on. By default only the
            files of the built-in offline pairs do.

    Returns:
        How many of the pair's pictures the file contains.
    """
    from malcom_dashboard import export as offline

    _check_pair(pair, "export")
    path, sets = user_path(path), list(pair.ood_sets)
    if ood is not None and ood not in sets:
        raise MalcomError(f"{pair.name} has no OOD set {ood!r}. Choose from {', '.join(sets)}.")
    if not isinstance(images, Integral) or not 0 <= images <= MAX_IMAGES:
        raise MalcomError(f"The file can show 0 to {MAX_IMAGES} images, not {images!r}.")
    outputs.check_outputs((path, outputs.PAGE))
    live = is_live(pair, int(images), live)
    ood = sets[0] if ood is None else ood
    at_hand = [name for name in sets if name == ood or not pair.sets.missing_downloads([name])]
    pair.prepare([*IN_DISTRIBUTION, *at_hand], progress)
    made = offline.export(pair, ood, at_hand, int(images), live=live, progress=progress)
    with atomic_write(path, outputs.PAGE) as scratch:
        scratch.write_text(made.html, encoding="utf-8")
    return made.pictures


def is_live(pair: Pair, images: int, live: bool | None) -> bool:
    """Return whether `export` puts the network of `pair` into a file with these `images` and `live`.

    A network that cannot go there is refused now, before any image is read.
    """
    from malcom_dashboard import engine

    if live is None:
        return images > 0 and engine.is_offline_pair(pair)
    if not isinstance(live, bool | np.bool_):
        raise MalcomError(f"live must be True, False or None, not {live!r}.")
    if live and not images:
        raise MalcomError(
            "A live file cannot be without pictures: MALCOM needs the reference image's feature maps, which "
            "show that image. Allow at least 1 image, or leave out --live."
        )
    if live:
        engine.graph_of(pair)
    return bool(live)


@dataclass(frozen=True)
class Shown:
    """A small web page that displays itself in a notebook."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        # A frame keeps the notebook's styles and ours apart. The page sets its own height.
        style = "width:100%;height:60rem;border:0"
        return f'<iframe title="MALCOM: Inspect" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def show(pair: Pair, image: Any, *, layer: str | None = None, channel: int | None = None) -> Shown:
    """Show in a notebook an image's verdict and the way to its tNCD, as on the dashboard's Inspect page.

    Args:
        pair: the network and its images.
        image: a path, a Pillow image, an array of pixels, a tensor (C, H, W) as the model takes it, or a
            set's name and an index, as in `("test", 3)`.
        layer: the tapped layer to show; by default all are on offer.
        channel: its channel to show; by default the most unusual few.

    Returns:
        An object that displays itself. Its `html` is a whole page.
    """
    from malcom_dashboard.export import chain
    from malcom_dashboard.shared.subjects import Subject

    _check_pair(pair, "show")
    names = [each.name for each in pair.layers]
    if layer is not None and layer not in names:
        raise MalcomError(f"{pair.name} has no tapped layer {layer!r}. Choose from {', '.join(names)}.")
    if channel is not None and (layer is None or not isinstance(channel, Integral)):
        raise MalcomError(f"A channel is a number, and needs its layer: one of {', '.join(names)}.")
    images, index, name = _located(pair, image)
    batch = images.read(np.array([index]), pair.preprocessing)
    if batch.skipped:
        raise MalcomError(batch.skipped[0][1])
    subject = Subject("", index, name, batch.pixels[0])
    return Shown(chain(pair, subject, layer, None if channel is None else int(channel)))


def _located(pair: Pair, image: Any) -> tuple[ImageSet, int, str]:
    """The set that holds `image`, its index there, and what to call it."""
    images: ImageSet
    name = "This image"
    match image:
        case (str(set_name), Integral() as index):
            images = pair.images(set_name)
            if not 0 <= int(index) < len(images):
                raise MalcomError(f"The set {set_name} has images 0 to {len(images) - 1}, not {index}.")
            return images, int(index), f"{set_name} #{index}"
        case str() | PathLike():
            images, name = open_files([Path(image)]), Path(image).name
        case _ if holds_pictures(image):
            images = PictureSet(pictures_in(image))
        case torch.Tensor() if image.is_floating_point():
            images = ModelInputSet("the tensor", image[None] if image.ndim == 3 else image, labelled=False)
        case np.ndarray() | torch.Tensor():
            images = ArraySet(image[None] if image.ndim < 4 else image)
        case _:
            raise MalcomError(
                "show takes a path, a Pillow image, an array, a tensor, or a set's name and an index, not a "
                f"{type(image).__name__}."
            )
    if len(images) != 1:
        raise MalcomError(f"show takes one image, and {images.source} holds {len(images):,}.")
    return images, 0, name


def _check_pair(pair: object, function: str) -> None:
    if not isinstance(pair, Pair):
        raise MalcomError(
            f"{function} takes a pair, not a {type(pair).__name__}. Make one with malcom.open_pair or "
            "malcom.pair_from_memory."
        )
    require_lzw(pair.settings.compressor, f"malcom.{function}")
