"""The range of each measure among normal images, and the sentences for an image that lies outside."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from malcom.analysis.appearance import negatives
from malcom.analysis.appearance.measures import measure
from malcom.analysis.appearance.remarks import HARD_EDGE, MUCH, NEGATIVE, REMARKS, Remark, nothing_unusual
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.pairs import Pair
from malcom.support import cache
from malcom.support.memo import memoized
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.table import draw_order

VERSION = 1
"""Raise it with any change to the measures or to the cues of a negative."""
SAMPLE_PIXELS, SAMPLE_RANGE = 15_000_000, (300, 4000)
BATCH_PIXELS = 100_000
LEAST_IMAGES = 10
SLACK = 20
"""A sample of n images falls short of the true range, so each limit moves out by SLACK / n of its reach."""
MOST_SAID = 3


@dataclass(frozen=True)
class Limit:
    """The value of a measure beyond which a `remark` is made."""

    remark: Remark
    at: float
    reach: float
    """How far beyond `at` is "much". Its sign is that of the remark's side."""


@dataclass(frozen=True)
class Description:
    """What is visibly unusual in an image, most telling first."""

    topics: tuple[str, ...]
    sentence: str


@dataclass(frozen=True)
class Usual:
    """How normal images look."""

    limits: list[Limit]
    weights: np.ndarray
    """Of the cues of a negative."""

    @classmethod
    def fit(cls, normal: Mapping[str, np.ndarray]) -> Self:
        """Return the limits for `normal`, as `survey` gives it."""
        limits = []
        for remark in REMARKS:
            values = remark.side * normal.get(remark.measure, np.zeros(0)).astype(np.float64)
            known = values[~np.isnan(values)]
            if len(known) >= max(LEAST_IMAGES, len(values) / 2):
                at, reach = (_negative_limit if remark is NEGATIVE else _limit)(known, remark)
                limits.append(Limit(remark, remark.side * at, remark.side * reach))
        return cls(limits, normal["weights"])

    def describe(self, pixels: np.ndarray) -> list[Description]:
        """Return a description of each of `pixels` (N, H, W, C), as the network gets them."""
        found = measure(pixels) | {"upright": negatives.cues(pixels) @ self.weights}
        return [self._describe({name: it[row] for name, it in found.items()}) for row in range(len(pixels))]

    def to_dict(self) -> dict[str, Any]:
        """Return the limits with their wording, for reasons.js."""
        limits = [asdict(each.remark) | {"at": each.at, "reach": each.reach} for each in self.limits]
        wording = {"much": MUCH, "most": MOST_SAID, "nothing": self._nothing}
        return {"limits": limits, "weights": self.weights.tolist(), "hardEdge": HARD_EDGE, **wording}

    @property
    def _nothing(self) -> str:
        return nothing_unusual({limit.remark.measure for limit in self.limits})

    def _describe(self, found: Mapping[str, float]) -> Description:
        excesses = (((found[it.remark.measure] - it.at) / it.reach, it.remark) for it in self.limits)
        beyond = sorted((each for each in excesses if each[0] > 0), key=lambda each: -each[0])
        if found.get("edges", 0) > HARD_EDGE:
            beyond = [each for each in beyond if each[1].topic != "blurred"]
        implied = {topic for _, remark in beyond for topic in remark.implies}
        said: dict[str, str] = {}
        for excess, remark in beyond:
            if remark.topic not in implied and len(said) < MOST_SAID:
                said.setdefault(remark.topic, remark.sentence.replace("{}", MUCH * bool(excess > 1)))
        return Description(tuple(said), " ".join(said.values()) or self._nothing)


def survey(batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Measure `batches` of normal pixels (n, H, W, C). Return each measure (N,), and the cues' "weights"."""
    parts = [measure(pixels) | {"cues": negatives.cues(pixels)} for pixels in batches if len(pixels)]
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    found["weights"], found["upright"] = negatives.fit(found.pop("cues"))
    return found


@memoized
def usual_of(pair: Pair, progress: Progress = silent) -> Usual:
    """Return how `pair`'s fitting images look."""
    return usual_among(pair.images("train"), pair.preprocessing, progress)


def usual_among(images: ImageSet, preprocessing: Preprocessing, progress: Progress = silent) -> Usual:
    """Return how normal `images` look under `preprocessing`. A sample of them is read once, and cached."""
    area = preprocessing.size[0] * preprocessing.size[1]
    count, step = int(np.clip(SAMPLE_PIXELS // area, *SAMPLE_RANGE)), 1 + BATCH_PIXELS // area
    chosen = np.sort(draw_order(len(images), 0)[:count])

    def read(start: int) -> np.ndarray:
        progress("Measuring normal images", start, len(chosen))
        return images.read(chosen[start : start + step], preprocessing).pixels

    key = digest("appearance", VERSION, images.fingerprint(), preprocessing.to_dict())
    return Usual.fit(cache.arrays(key, lambda: survey(map(read, range(0, len(chosen), step)))))


def _limit(values: np.ndarray, remark: Remark) -> tuple[float, float]:
    """The upper limit of `values`, and the reach. No limit lies within the least difference of the median."""
    middle, high = np.quantile(values, [0.5, 1 - remark.tail]).tolist()
    reach = max((high - middle) * (1 + SLACK / len(values)), remark.least)
    return middle + reach, max(reach / 2, 3 * remark.least)


def _negative_limit(values: np.ndarray, remark: Remark) -> tuple[float, float]:
    """Far from the normal images, whose `values` lie about -1, towards their negatives, at about 1."""
    high = float(np.quantile(values, 1 - remark.tail))
    at = max(high, -high / 2) + SLACK / len(values) / 3
    return at, max(float(np.quantile(values, 0.998)) - at, 0.2)
