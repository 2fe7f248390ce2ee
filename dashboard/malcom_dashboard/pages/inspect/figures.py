"""The head of Inspect: one picture with its verdict, and the verdicts of other detectors."""

from collections.abc import Sequence

import numpy as np

from malcom.detectors.calibration import threshold
from malcom.pairs import Pair
from malcom.table import FeatureTable
from malcom_dashboard import look, pixels, words
from malcom_dashboard.components.cells import number
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.shared import reasons, subjects, verdicts
from malcom_dashboard.shared.subjects import Subject
from malcom_dashboard.shared.verdicts import Verdict

PICTURE_SIDE = 448
BINS = 44
LABEL_ROOM = 1.35
"""The axis reaches this many times as far as the threshold, so that the flagged zone holds its label."""


def verdict(pair: Pair, subject: Subject, row: FeatureTable, said: Verdict, normal: np.ndarray) -> Html:
    """Return the picture of `subject`, what is `said` of it, and its place among the `normal` scores."""
    small = pixels.shrink(subject.pixels[None], PICTURE_SIDE)
    source = pixels.picture_url(subjects.in_proportion(pair, small, [subject.full])[0])
    alt = subject.name if subjects.is_whole(pair) else f"{subject.name}, as the network is given it"
    sentences = (
        tag("p", tag("b", said.claim), said.reason),
        tag("p", subjects.answer(pair, row), " ", subjects.not_seen(pair, subject)),
        reasons.of(pair, subject.pixels, row).html(),
    )
    about = verdicts.about_rate(pair, said.rate, len(normal)) if said.rate else ""
    caption = words.say(
        f"Scores of {len(normal):,} {'held-out' if said.rate else 'test'} normal images. {about}"
    )
    return tag(
        f"div.hero.{said.kind}",
        tag("img.crisp", src=source, alt=alt),
        tag(
            "hgroup",
            tag("p.subject", subject.name, _file_name(pair, subject)),
            tag("h2", said.heading),
        ),
        tag("div.sentences", sentences, role="status"),
        tag("figure", _histogram(said, normal), tag("figcaption", caption)),
    )


def _file_name(pair: Pair, subject: Subject) -> str:
    """An upload has its name already, and a row of an array has none."""
    if subject.upload:
        return ""
    owner, index = pair.images(subject.set).owner(int(subject.id))
    return "" if (name := owner.name(index)).endswith("]") else f" · {name}"


def _histogram(said: Verdict, normal: np.ndarray) -> Html:
    """A score far beyond the sorted `normal` ones stands at the edge, and does not squeeze them."""
    limit = threshold(normal, said.rate) if said.rate else None
    low = min(normal[0], said.score)
    top = max(np.quantile(normal, 0.99), low if limit is None else low + LABEL_ROOM * (limit - low))
    span = 1.04 * (np.clip(said.score, top, 2 * top - low) - low) or 1
    counts = np.histogram(normal, BINS, (low, low + span))[0]
    bars = (tag("i", style=f"height:{count / counts.max():.0%}") for count in counts)
    at = min((said.score - low) / span, 1)
    label = tag("span", f"this image: {number(said.score)}")
    marks = [tag("b.left" if at > 0.5 else "b", label, style=f"left:{at:.1%}")]
    if limit is not None:
        edge = (limit - low) / span
        marks.insert(0, tag("u", title=f"Flagged above {number(limit)}", style=f"left:{edge:.1%}"))
    return tag(
        "div.histogram", bars, marks, role="img", aria_label=words.say("This image's score among normal ones")
    )


def listing(judged: Sequence[Verdict]) -> Html:
    """Return several detectors' verdicts on one image, side by side."""

    def item(said: Verdict) -> Html:
        result = tag("small", f"score {number(said.score)}")
        if said.kind != "scored":
            badge = tag(f"b.{said.kind}", words.say("OOD") if said.is_flagged else words.say("normal"))
            result = join(tag("small", f"p {words.p_value(said.p)}"), badge)
        dot = tag("i", style=f"background:{look.line(said.detector).colour}")
        return tag("li", dot, tag("span", said.title), result, data_detector=said.detector, title=str(said))

    return tag("ul.verdicts", map(item, judged))
