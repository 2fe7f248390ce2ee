"""Collection's sentence, its first thumbnails, and the cards of one image and of one finding."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from malcom_dashboard import look, pixels
from malcom_dashboard.markup import Content, Html, tag
from malcom_dashboard.pages.collection.compute import FINDINGS

NORMAL_SHADES = (look.IN_COLOUR, "#7CCBD6", "#14606E")
OOD_COLOURS = (look.OOD_COLOUR, "#7B4FD0", "#E6B400", "#C2185B", "#6B9E1F", "#8C6D31")


def headline(name: str, size: str, rest: str) -> Html:
    """Return the sentence on the `size` of the collection `name`, and the `rest`."""
    return tag("p.headline", tag("b", f"{name}: {size}."), " ", rest, role="status")


def set_colours(frame: pd.DataFrame) -> dict[str, str]:
    """Return a colour for each set in a `Shown.frame`: shades of the normal colour, and others for OOD."""
    normal, ood = (frame["set"][frame["ood"] == is_ood].unique() for is_ood in (False, True))
    return dict(zip(normal, NORMAL_SHADES, strict=False)) | dict(zip(ood, OOD_COLOURS, strict=False))


def picture(image: np.ndarray, name: str) -> Html:
    """Return an `image` (H, W, C) that fills the width it is given."""
    return tag("img.crisp", alt=name, title=name, src=pixels.picture_url(image))


def tiles(images: Iterable[np.ndarray], names: Iterable[str]) -> Html:
    """Return a grid of `images`."""
    return tag("div.tiles", map(picture, images, names))


def image_card(image: np.ndarray, about: pd.Series, mark: str, remarks: Sequence[Content]) -> Html:
    """Return an `image` beside its row `about` of `Shown.frame`, its `mark` and some `remarks`."""
    facts = [f"Class: {about['label']}" * bool(about["label"]), f"Set: {about['set']}" * bool(about["ood"])]
    lines = [
        tag("p.name", about["name"]),
        (tag("p", each) for each in [*facts, *remarks] if each),
        _mark(mark),
    ]
    return tag("div.image-card", picture(image, about["name"]), tag("div", lines))


def finding(kind: str, text: str, mark: str, caption: str, images: np.ndarray, about: pd.DataFrame) -> Html:
    """Return a finding on the first of `images`. The others are its evidence, under `caption`."""
    first, *others = map(picture, images, about["name"])
    captions = about["name" if kind == "copy" else "label"][1:]
    labelled = [tag("figure", each, tag("figcaption", it)) for each, it in zip(others, captions, strict=True)]
    said = [tag("h3", FINDINGS[kind]), tag("p.name", about["name"].iloc[0]), tag("p", text), _mark(mark)]
    evidence = tag("div.evidence", tag("p", caption), tag("div", labelled))
    return tag("article.finding", first, tag("div", said), evidence)


def _mark(mark: str) -> Content:
    return tag("p.mark", f"Marked as {mark}") if mark else ""
