"""The whole method on two images, a normal one and an OOD one, from pixels to verdict."""

from dataclasses import dataclass

import numpy as np

from malcom.analysis import inspection
from malcom.analysis.inspection import ChannelStory
from malcom.pairs import Pair
from malcom_dashboard.pages.compare.mistakes import operating_point

HARD = 0.1
"""The rank, as a share from the lowest score, of an OOD image that counts as hard."""


@dataclass(frozen=True)
class Passage:
    """One image's way along the chain."""

    pixels: np.ndarray
    story: ChannelStory
    score: float
    flagged: bool


@dataclass(frozen=True)
class Chain:
    """Two images on one channel, with MALCOM's threshold and how many of the OOD set it flags."""

    normal: Passage
    strange: Passage
    channels: int
    """Of all tapped layers."""
    threshold: float | None
    """None if the pair has none. Nothing is flagged then."""
    flagged: int
    total: int


def chain(pair: Pair, ood: str, hard: bool = False, rate: float | None = None) -> Chain:
    """Follow `pair`'s test image of median score and a clear image of `ood`, or a `hard` one.

    The channel is of the first layer: where the OOD image's tNCD is most unusual, among the half in which
    the normal image's map has most to show. The false-alarm `rate` is by default the usual one.
    """
    rate, layer = inspection.rate_or_usual(pair, rate), pair.layers[0].name
    threshold = operating_point(pair, "malcom", ood, rate).threshold if rate else None
    limit = np.inf if threshold is None else threshold
    inside, outside = pair.scores("malcom", "test"), pair.scores("malcom", ood)
    typical = np.argsort(inside, kind="stable")[len(inside) // 2]
    row = np.argsort(outside, kind="stable")[int(HARD * len(outside))]
    row = row if hard else inspection.clearest_rows(pair, ood)[0]
    strange, normal = (
        inspection.inspect_image(pair, pair.pixels(name, pair.features(name).indices[[at]])[0])
        for name, at in ((ood, row), ("test", typical))
    )
    columns = strange.row.columns(layer)
    oddness = inspection.usual_range(pair, layer).oddness(strange.row.values("tncd", columns)[0])
    lengths = normal.row.c_x[0, columns]
    channel = int(np.where(lengths >= np.median(lengths), oddness, -1).argmax())

    def passage(image: inspection.Inspection, score: float) -> Passage:
        story = inspection.channel_story(pair, image, layer, channel)
        return Passage(image.pixels, story, float(score), bool(score > limit))

    return Chain(
        passage(normal, inside[typical]),
        passage(strange, outside[row]),
        sum(each.channels for each in pair.layers),
        threshold,
        int((outside > limit).sum()),
        len(outside),
    )
