"""A network has an answer for everything."""

from collections.abc import Sequence

from malcom.analysis.inspection import has_confidence
from malcom.pairs import Pair
from malcom_dashboard import look, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute.confidence import (
    SHOWN_IMAGES,
    SURE,
    Answer,
    Overconfidence,
    overconfidence,
)
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Slide
from malcom_dashboard.shared.stage import bar, figure, picture, readout, slot

TITLE = "A network is sure even of strangers"
NEEDS = Needs.ONE_SET


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair and OOD set."""
    pair, ood = course.pair, course.ood
    return (
        draw(overconfidence(pair, ood), pair.classes, ood)
        if has_confidence(pair)
        else _without_classes(pair, ood)
    )


def draw(result: Overconfidence, classes: Sequence[str], ood: str) -> Slide:
    """Return the slide with a frame for each image of the set `ood` in `result`, named from `classes`."""
    rows = len(result.answers[0].classes)
    specimens = {label: picture(pixels, "") for label, pixels in result.specimens.items()}
    finding = join(
        f"It is at least {SURE:.0%} sure about ",
        strong(f"{result.sure:,} of these {result.total:,} strangers"),
        f", not counting {result.still_right:,} altered images that it still names rightly"
        * bool(result.still_right),
        ". The term for a stranger is ",
        strong("out of distribution"),
        " (OOD), and MALCOM’s job is to flag it.",
    )
    frames = []
    for number, answer in enumerate(result.answers, 1):
        best = int(answer.probabilities.argmax())
        stranger = join(
            figure([strong("A stranger: "), ood], picture(answer.pixels, f"An image from {ood}")),
            readout("answer", f"{words.percent(answer.probabilities[best])} sure that it is", classes[best]),
        )
        bars = join(_class_row(answer, label, classes[label], specimens) for label in answer.classes)
        frames.append(Frame(f"{number} of {len(result.answers)}", finding, {"image": stranger, "bars": bars}))
    letters = max(len(classes[label]) for answer in result.answers for label in answer.classes)
    heading = "The classes it knows" if rows == len(classes) else f"Its {rows} likeliest classes"
    middle = len(result.answers) // 2
    sureness = result.answers[middle].probabilities.max()
    asked = question(
        "How sure is it of the middle stranger?",
        {"Under 50%": sureness < 0.5, "50 to 90%": sureness < 0.9, "90% or more": True},
        f"It is {words.percent(sureness)} sure, where a blind guess would be "
        f"{words.percent(1 / len(classes))}.",
        middle,
    )
    return Slide(
        join(
            f"This network learned to sort images into {len(classes):,} kinds, called classes. ",
            strong("“None of these” is not one of them."),
            " It knows more classes than our normal images show, so it may even name a stranger rightly. "
            "But it does not say that the image is new to us."
            if result.knows_more
            else " Show it a stranger, an image unlike the normal ones, and it still has to choose.",
        ),
        tag(
            "div.row.answer",
            tag("div.column.centred", slot("image")),
            tag(
                "div.column.grow",
                tag("p.note", f"{heading}, and how sure it is of each"),
                tag("div.classes", slot("bars"), style=f"--rows:{rows};--letters:{letters}"),
            ),
        ),
        "Strangers, surest first",
        frames,
        asked,
        pace=1200,
    )


def _without_classes(pair: Pair, ood: str) -> Slide:
    """There is no confidence to show, so this slide only introduces the strangers."""
    table = pair.features(ood)
    table = table.take(slice(None, None, 1 + (len(table) - 1) // SHOWN_IMAGES))
    finding = join(
        "A stranger gets its list like any image, with no warning. The term for a stranger is ",
        strong("out of distribution"),
        " (OOD), and MALCOM’s job is to flag it.",
    )
    guesses = words.class_names(
        pair.classes, table.predictions if pair.predictions_matter else [-1] * len(table)
    )
    frames = []
    for number, (pixels, guess) in enumerate(zip(pair.pixels(ood, table.indices), guesses, strict=True), 1):
        stranger = join(
            figure([strong("A stranger: "), ood], picture(pixels, f"An image from {ood}")),
            readout("answer", "Its nearest class", guess) if guess else "",
        )
        frames.append(Frame(f"{number} of {len(table)}", finding, {"image": stranger}))
    usual, given = pair.features("test").embedding.shape[1], table.embedding.shape[1]
    asked = question(
        f"A normal image gets {usual:,} numbers. How many does the last stranger get?",
        {"None": not given, "Fewer": given < usual, "As many": True},
        f"It gets {given:,}. The network has no way to refuse an image.",
        len(frames) - 1,
    )
    return Slide(
        join(
            "Many networks sort images into kinds, called classes, and are sure even of a stranger. ",
            [strong("This one has no classifier head"), ", the part that names a class."]
            if pair.headless
            else [strong("This one’s classes say nothing about our images"), ", so we leave them aside."],
            " It describes each image by a list of numbers, its embedding.",
        ),
        tag("div.row.answer", tag("div.column.centred", slot("image"))),
        "Strangers",
        frames,
        asked,
        pace=1200,
    )


def _class_row(answer: Answer, label: int, name: str, specimens: dict[int, Html]) -> Html:
    share, is_best = answer.probabilities[label], label == answer.probabilities.argmax()
    return tag(
        "div.top" if is_best else "div",
        specimens.get(label, tag("i.blank")),
        tag("span", name),
        tag("div.track", bar(share, look.OOD_COLOUR if is_best else look.NEUTRAL)),
        tag("span", words.percent(share)),
    )
