"""The first lesson: the whole chain on a normal image and an OOD one, in everyday words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from malcom.analysis.outlines import evenly
from malcom_dashboard import look, pixels
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import Course, Needs, strong_on_object
from malcom_dashboard.pages.learn.figures import Plot, number, padded, picture, prose, slot
from malcom_dashboard.pages.learn.slide import Frame, Question, Slide, question
from malcom_dashboard.shared import inspection
from malcom_dashboard.shared.inspection import ChannelStory

TITLE = "Is this image unlike the others?"
NEEDS = Needs.ONE_SET
LEAD = prose(
    "<b>MALCOM</b> warns when a network meets something new. It asks how well the network’s patterns "
    "compress, and how far that is from usual. Hence its name: <i><b>MA</b>ha<b>L</b>anobis distance with "
    "<b>COM</b>pressive-complexity pooling</i>."
)
LAST_STEP = 5
MAX_POINTS = 300


@dataclass(frozen=True)
class Chain:
    """A normal image and an OOD one on one channel, with MALCOM's scores."""

    pixels: Sequence[np.ndarray]
    stories: Sequence[ChannelStory]
    scores: Sequence[float]
    channels: int
    """Of all tapped layers."""
    threshold: float | None
    ood_scores: np.ndarray
    """Of the whole OOD set."""


def build(course: Course) -> Slide:
    """Return the slide with a frame for each link of the chain."""
    chain = follow(course, inspection.clearest_rows(course.pair, course.ood)[0])
    lengths, limit = [f"{story.c_x:,}" for story in chain.stories], chain.threshold
    findings = {
        "Image": "A neural network has learned from images like the first, which we call normal. The second "
        "is unfamiliar to it. Press Next to follow both.",
        "Pattern": f"Inside, the network looks for {chain.channels:,} patterns. This square shows one of "
        "them: yellow where it is strong, purple where it is weak.",
        "Unrolled": "That square is unrolled into one long line of numbers.",
        "Rounded": "Each number is rounded to one of a few colours, so that stretches of the line repeat "
        "exactly.",
        "Compressed": "What repeats can be written briefly, as in a zip file. The two lines shrink to "
        f"{lengths[0]} and {lengths[1]} pieces.",
        "Score": "The further an image’s numbers are from those of normal images, the higher its score."
        + ("" if limit is None else f" Above {number(limit)}, MALCOM flags the image."),
    }
    return chain_slide(chain, LEAD, findings, "Unfamiliar", lengths, "pieces")


def follow(course: Course, row: int) -> Chain:
    """Follow the test image of median score, and the image in `row` of the OOD set's table.

    The channel is of the first layer: where the OOD image's tNCD is most unusual, among those in which both
    maps have something to show. Those that are strong on the object come first.
    """
    pair, layer = course.pair, course.pair.layers[0].name
    inside, outside = pair.scores("malcom", "test"), pair.scores("malcom", course.ood)
    typical = np.argsort(inside, kind="stable")[len(inside) // 2]
    normal = inspection.inspect_row(pair, "test", typical)
    ood = inspection.inspect_row(pair, course.ood, row)
    ranks = inspection.telling_ranks(pair, layer, ood.row, normal.row)
    channel = int(
        np.lexsort([-ranks, ~(strong_on_object(normal.maps[layer], normal.pixels) & (ranks >= 0))])[0]
    )
    return Chain(
        [normal.pixels, ood.pixels],
        [inspection.channel_story(pair, image, layer, channel) for image in (normal, ood)],
        [inside[typical], outside[row]],
        sum(each.channels for each in pair.layers),
        inspection.threshold_at(pair, "malcom", course.rate) if course.rate else None,
        outside,
    )


def chain_slide(
    chain: Chain, lead: Html, findings: dict[str, str], ood_name: str, measures: Sequence[str], unit: str
) -> Slide:
    """Return a slide that lights each step of `findings` in turn. `measures` fill the two fifth links."""
    span = padded(np.concatenate([story.image.signal for story in chain.stories]), 0.08)
    rows = [("normal", "Normal", look.IN_COLOUR), ("ood", ood_name, look.OOD_COLOUR)]
    tracks = [
        tag(
            "div.links",
            tag("b.who", name, style=f"color:{colour}"),
            (tag("div.link", link) for link in _pictures(chain.pixels[row], chain.stories[row], span)),
            tag("div.link.worded", tag("b", measures[row]), tag("span", unit)),
            tag("div.link.worded", slot(kind)),
        )
        for row, (kind, name, colour) in enumerate(rows)
    ]
    frames = []
    for at, (here, finding) in enumerate(findings.items()):
        slots = {"titles": join(tag("b.step.here" if it == here else "span.step", it) for it in findings)}
        for (kind, _, _), score in zip(rows, chain.scores, strict=True):
            slots[kind] = _verdict(score, chain.threshold) if at == LAST_STEP else tag("b.aside", "?")
        frames.append(Frame(f"{at + 1} of {len(findings)}", join(finding), slots))
    stage = tag("div.chain", tag("div.links", tag("span"), slot("titles")), tracks)
    return Slide(lead, stage, "Step", frames, _question(chain), pace=3500)


def _question(chain: Chain) -> Question:
    (normal, ood), limit = chain.scores, chain.threshold
    if limit is None:
        answer = f"It scores {number(ood)}, and the normal image {number(normal)}."
        ask = "Will the second image get the higher score?"
        return question(ask, {"Yes": ood > normal, "No": True}, answer, LAST_STEP)
    answer = (
        f"It scores {number(ood)}, {'above' if ood > limit else 'not above'} {number(limit)}. MALCOM flags "
        f"{(chain.ood_scores > limit).sum():,} of {len(chain.ood_scores):,} such images."
    )
    return question("Will MALCOM flag the second image?", {"Yes": ood > limit, "No": True}, answer, LAST_STEP)


def _pictures(image: np.ndarray, story: ChannelStory, span: tuple[float, float]) -> list[Html]:
    trail, plot = story.image, Plot((-1, len(story.order)), span)
    places = evenly(np.arange(len(trail.signal)), MAX_POINTS)
    symbols = pixels.colour_symbols(trail.symbols.reshape(trail.map.shape), len(story.thresholds) + 1)
    return [
        picture(image, "The image"),
        picture(pixels.colour_maps(trail.map, *span), "Where the network finds one pattern"),
        plot.line(np.column_stack([places, trail.signal[places]]), look.ACCENT, "thin"),
        picture(symbols, "The rounded line, in rows like a text"),
    ]


def _verdict(score: float, threshold: float | None) -> Html:
    if threshold is None:
        return tag("b", number(score))
    verdict = tag("span.flagged", "flagged") if score > threshold else tag("span", "let in")
    return join(tag("b", number(score)), verdict)
