"""A reason in plain words: what is visibly unusual in an image, beside the nearest normal pictures."""

import base64
import json
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from malcom.analysis.appearance.usual import usual_of
from malcom.analysis.outlines import evenly
from malcom.analysis.thumbnails import data_url
from malcom.pairs import Pair, judging
from malcom.table import FeatureTable
from malcom_dashboard import pixels, words
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import inspection

NEAREST = 3
MAX_PICTURES = 120
MAX_PAYLOAD_BYTES = 300_000
THUMBNAIL_SIDE = 96
CAPTION = "Nearest normal images"
ABOUT = "Measured on the pixels that the network gets. It need not be the cause of the score."
WITHOUT_NORMAL_IMAGES = (
    "A saved detector holds no normal images, so there are none to compare its looks with."
)


@dataclass(frozen=True)
class Reason:
    """A `sentence` on how an image looks, and the data URLs of the `nearest` fitting images."""

    sentence: str
    nearest: list[str]

    def html(self) -> Html:
        """Return the sentence beside the pictures, as reasons.js draws them too."""
        pictures = (tag("img", src=source, alt="A similar image") for source in self.nearest)
        beside = tag("div.nearest", tag("div", pictures), tag("span", words.say(CAPTION)))
        return tag("div.reason", tag("p", self.sentence, data_role="reason", title=ABOUT), beside)


def prepare(picked: Selection) -> None:
    """Measure the normal images of the `picked` pair, with a progress bar if that takes a while."""
    picked.computed("usual looks", words.say("Measuring normal images"), partial(usual_of, picked.pair))


def of(pair: Pair, image: np.ndarray, row: FeatureTable) -> Reason:
    """Return the reason for an `image` (H, W, C) as `pair`'s network gets it, whose features are `row`."""
    indices = pair.features("train").indices[nearest(pair, row, NEAREST)[0]]
    return Reason(sentences(pair, image[None])[0], list(map(_thumbnail, pair.pixels("train", indices))))


def sentences(pair: Pair, images: np.ndarray) -> list[str]:
    """Return what is visibly unusual in each of `images` (N, H, W, C), against `pair`'s fitting images."""
    return [words.say(each.sentence) for each in usual_of(pair).describe(images)]


def nearest(pair: Pair, row: FeatureTable, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` rows of `pair`'s fitting table that are nearest to `row`, and their distances."""
    rows, distances = judging.calibrated(pair, "knn").scorer.neighbours(row, count)  # type: ignore[attr-defined]
    return rows[0], distances[0]


def payload(pair: Pair) -> dict[str, Any]:
    """Return all that reasons.js needs for `pair`. Pictures fill what is left of `MAX_PAYLOAD_BYTES`."""
    layers = [
        {
            name: _packed(values, "<f8")
            for name, values in asdict(inspection.usual_range(pair, it.name)).items()
        }
        | {"blank": inspection.blank_length(it)}
        for it in pair.layers
    ]
    usual = usual_of(pair).to_dict()
    usual["nothing"] = words.say(usual["nothing"])
    for limit in usual["limits"]:
        limit["sentence"] = words.say(limit["sentence"])
    found = {"usual": usual, "layers": layers, "nearest": NEAREST}
    found |= {
        "shape": [*pair.preprocessing.size, pair.preprocessing.channels],
        "caption": words.say(CAPTION),
        "about": ABOUT,
    }
    room = MAX_PAYLOAD_BYTES - len(json.dumps(found | {"pictures": []}))
    return found | {"pictures": _pictures(pair, room)}


def _pictures(pair: Pair, room: int) -> list[dict[str, str]]:
    """Fitting images, each with its last layer's channel means. None is read that may not fit the `room`."""
    train, pictures, largest = pair.features("train"), [], 0
    rows = np.random.default_rng(0).permutation(evenly(np.arange(len(train)), MAX_PICTURES))
    table = train.take(rows)
    for index, means in zip(table.indices, table.gap[:, table.columns(pair.layers[-1].name)], strict=True):
        if room < 2 * largest:
            break
        direction = np.rint(127 * means / (np.abs(means).max() or 1))
        picture = {"url": _thumbnail(pair.pixels("train", [index])[0]), "gap": _packed(direction, "i1")}
        size = len(json.dumps(picture)) + 2
        room, largest = room - size, max(largest, size)
        pictures += [picture] * (room >= 0)
    return pictures


def _thumbnail(image: np.ndarray) -> str:
    if not pixels.is_photograph(image):
        return pixels.png_url(image)
    small = pixels.as_bytes(pixels.shrink(image[None], THUMBNAIL_SIDE)[0])
    return data_url(Image.fromarray(small if small.shape[2] == 3 else small[..., 0]), "jpeg", quality=75)


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
