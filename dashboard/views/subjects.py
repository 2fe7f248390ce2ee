"""Images of a pair's sets, or a visitor's, as Diagnose and What if pick them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dashboard import pixels, uploads, url, words
from dashboard.components.gallery import gallery
from dashboard.selection import Selection

THUMBNAIL_SIDE = 112


@dataclass(frozen=True)
class Subject:
    set: str
    id: int | str
    name: str
    pixels: np.ndarray

    @property
    def params(self) -> dict[str, object]:
        """What names it in a link."""
        return {"set": self.set, "image": self.id}


def from_set(picked: Selection, name: str, index: int) -> Subject:
    return Subject(name, index, f"{words.set_title(name)} #{index}", picked.pair.pixels(name, [index])[0])


def asked_subject(picked: Selection) -> Subject | None:
    """The image that the URL names, if there is such an image."""
    name = url.get("set", picked.ood)
    if name in picked.ood_sets or name in words.SET_TITLES:
        index = url.get_int("image", 0, len(picked.pair.images(name)) - 1)
        return None if index is None else from_set(picked, name, index)
    if name == uploads.SET and (upload := uploads.kept().get(url.get("image"))):
        return Subject(name, url.get("image"), upload.name, picked.pair.preprocessing.fit_image(upload.image))
    return None


def thumbnails(picked: Selection, name: str, indices: Sequence[int]) -> np.ndarray:
    return pixels.as_bytes(pixels.shrink(picked.pair.pixels(name, indices), THUMBNAIL_SIDE))


def show_rows(
    picked: Selection,
    name: str,
    rows: np.ndarray,
    detector: str,
    *,
    key: str,
    label: str,
    selected: int | None = None,
    max_height: int | None = None,
    on_pick: Callable[[int], None] | None = None,
) -> None:
    """Rows of a set's table, each over the network's guess. A click puts the image in the URL."""
    if not len(rows):
        return
    pair = picked.pair
    table = pair.features(name).take(rows)
    indices = table.indices.tolist()
    guesses = [words.class_name(pair.classes, guess) for guess in table.predictions]
    titles = [
        f"#{index}, taken for {guess}: {words.unusualness(p)}"
        for index, guess, p in zip(indices, guesses, pair.p_values(detector, name)[rows], strict=True)
    ]
    gallery(
        thumbnails(picked, name, indices),
        indices,
        key=key,
        label=label,
        titles=titles,
        captions=guesses,
        selected=selected,
        size=54,
        max_height=max_height,
        on_pick=on_pick or (lambda index: url.update(set=name, image=index)),
    )
