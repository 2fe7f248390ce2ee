"""The first lesson: the whole chain, in everyday words."""

from collections.abc import Sequence

import numpy as np

from malcom.analysis.outlines import evenly
from malcom_dashboard import look, pixels
from malcom_dashboard.markup import Content, Html, join, tag
from malcom_dashboard.pages.learn.compute.chain import Chain, Passage, chain
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, number, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Question, Slide
from malcom_dashboard.shared.stage import Plot, padded, picture, slot

TITLE = "Is this image unlike the others?"
NEEDS = Needs.ONE_SET
STEPS = ("Image", "Pattern", "Unrolled", "Rounded", "Compressed", "Score")
MAX_POINTS = 300


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair and OOD set."""
    return draw(chain(course.pair, course.ood, rate=course.rate))


def draw(result: Chain) -> Slide:
    """Return the slide with a frame for each link of the chain in `result`."""
    normal, strange = result.normal.story.c_x, result.strange.story.c_x
    findings = [
        "A neural network has learned from images like the first, which we call normal. The second is a "
        "stranger. Move the slider to follow both.",
        f"Inside, the network looks for {result.channels:,} patterns. This shows where it finds one of them.",
        "That square is unrolled into one long line of numbers.",
        "Each number is rounded to one of a few colours, so that stretches of the line repeat exactly.",
        f"What repeats can be written briefly, as in a zip file. The two lines shrink to {normal:,} and "
        f"{strange:,} pieces.",
        "The further an image’s numbers are from those of normal images, the higher its score."
        + (
            ""
            if result.threshold is None
            else f" Above {number(result.threshold)}, MALCOM flags it as a stranger."
        ),
    ]
    lead = join(
        strong("MALCOM"),
        " warns when a network meets something new. It asks how well the network’s patterns compress, and "
        "how far that is from usual. Hence its name: ",
        tag(
            "i",
            strong("MA"),
            "ha",
            strong("L"),
            "anobis distance with ",
            strong("COM"),
            "pressive-complexity pooling",
        ),
        ".",
    )
    pieces = [join(strong(f"{length:,}"), tag("span", "pieces")) for length in (normal, strange)]
    return chain_slide(result, lead, STEPS, findings, pieces, will_it_flag(result, "this stranger"))


def will_it_flag(result: Chain, which: str) -> Question:
    """Return the question whether the OOD image in `result`, called `which`, is flagged."""
    if result.threshold is None:
        strange, normal = result.strange.score, result.normal.score
        choices = {"Yes": strange > normal, "No": True}
        answer = f"It scores {number(strange)}, and the normal image {number(normal)}."
        return question(f"Will {which} get the higher score?", choices, answer, len(STEPS) - 1)
    flagged = result.strange.flagged
    answer = (
        f"It scores {number(result.strange.score)}, {'above' if flagged else 'not above'} "
        f"{number(result.threshold)}. MALCOM flags {result.flagged:,} of {result.total:,} such strangers."
    )
    return question(f"Will MALCOM flag {which}?", {"Yes": flagged, "No": not flagged}, answer, len(STEPS) - 1)


def chain_slide(
    result: Chain,
    lead: Html,
    steps: Sequence[str],
    findings: Sequence[str],
    measures: Sequence[Html],
    asked: Question,
) -> Slide:
    """Return a slide that lights each of `steps` in turn. `measures` fill the two images' fifth links."""
    passages = {"Normal": result.normal, "Stranger": result.strange}
    span = padded(np.concatenate([each.story.image.signal for each in passages.values()]), 0.08)
    tracks = [
        tag(
            "div.links",
            tag("b.who", name, style=f"color:{colour}"),
            _pictures(passage, span),
            tag("div.link.worded", measure),
            tag("div.link.worded", slot(name.lower())),
        )
        for (name, passage), measure, colour in zip(
            passages.items(), measures, (look.IN_COLOUR, look.OOD_COLOUR), strict=True
        )
    ]
    frames = []
    for at, finding in enumerate(findings):
        titles = (tag("b.step.here" if each == at else "span.step", step) for each, step in enumerate(steps))
        slots = {
            name.lower(): _verdict(result, each, name, at == len(steps) - 1)
            for name, each in passages.items()
        }
        frames.append(Frame(f"{at + 1} of {len(steps)}", join(finding), slots | {"titles": join(titles)}))
    stage = tag("div.chain", tag("div.links", tag("span"), slot("titles")), tracks)
    return Slide(lead, stage, "Step", frames, asked, pace=3500)


def _pictures(passage: Passage, span: tuple[float, float]) -> list[Html]:
    trail, levels = passage.story.image, len(passage.story.thresholds) + 1
    places = evenly(np.arange(len(trail.signal)), MAX_POINTS)
    plot = Plot((-1, len(trail.signal)), span)
    links: list[Content] = [
        picture(passage.pixels, "The image"),
        picture(pixels.colour_maps(trail.map, *span), "Where the network finds one pattern"),
        plot.line(np.column_stack([places, trail.signal[places]]), look.ACCENT, "thin"),
        picture(
            pixels.colour_symbols(trail.symbols.reshape(trail.map.shape), levels),
            "The rounded line, in rows like a text",
        ),
    ]
    return [tag("div.link", link) for link in links]


def _verdict(result: Chain, passage: Passage, name: str, is_told: bool) -> Html:
    if not is_told:
        return tag("b.aside", "?")
    score = tag("b", number(passage.score), data_value=f"{name.lower()}-score")
    if result.threshold is None:
        return score
    return join(score, tag("span.flagged", "flagged") if passage.flagged else tag("span", "let in"))
