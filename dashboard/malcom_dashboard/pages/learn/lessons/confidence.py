"""A network has an answer for everything."""

import numpy as np

from malcom.data.generated import altered_set
from malcom.pairs import Pair
from malcom.table import NO_LABEL
from malcom_dashboard import look, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute import SHOWN_CLASSES, SHOWN_IMAGES, Course, Needs, evenly_ranked
from malcom_dashboard.pages.learn.figures import bar, figure, picture, prose, readout, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question
from malcom_dashboard.shared.inspection import has_confidence
from malcom_dashboard.shared.subjects import guesses

TITLE = "A network is sure even of unfamiliar images"
NEEDS = Needs.ONE_SET
SURE = 0.9
THE_TERM = "Such images are called <b>out of distribution</b> (OOD), and MALCOM’s job is to flag them."


def build(course: Course) -> Slide:
    """Return the slide with a frame for each of some OOD images, from the surest to the least sure."""
    pair, ood, classes = course.pair, course.ood, course.pair.classes
    if not has_confidence(pair):
        return _without_classes(pair, ood)
    table = pair.features(ood)
    # An altered test image that keeps its class is no mistake.
    is_right = table.predictions == _original_labels(pair, ood)[table.indices]
    wrong = np.flatnonzero(~is_right | is_right.all())
    sure, still_right = (table.probabilities[wrong].max(axis=1) >= SURE).sum(), len(table) - len(wrong)
    finding = prose(
        f"It is at least {SURE:.0%} sure about <b>{sure:,} of these {len(wrong):,} unfamiliar images</b>"
        + f", not counting {still_right:,} altered images that it still names rightly" * bool(still_right)
        + f". {THE_TERM}"
    )
    shown = table.take(wrong[evenly_ranked(pair.scores("baseline", ood)[wrong], SHOWN_IMAGES)])
    answers = shown.probabilities
    likeliest = np.sort(np.argsort(-answers, kind="stable")[:, :SHOWN_CLASSES])
    specimens, frames = {label: _specimen(pair, label) for label in np.unique(likeliest)}, []
    for at, (image, shares) in enumerate(zip(pair.pixels(ood, shown.indices), answers, strict=True)):
        best = shares.argmax()
        said = readout("answer", f"{words.percent(shares[best])} sure that it is", classes[best])
        bars = (_class_row(specimens[it], classes[it], shares[it], it == best) for it in likeliest[at])
        slots = {"image": join(_unfamiliar(image, ood), said), "bars": join(bars)}
        frames.append(Frame(f"{at + 1} of {len(shown)}", finding, slots))
    sureness = answers[len(shown) // 2].max()
    asked = question(
        "How sure is it of the middle image?",
        {"Under 50%": sureness < 0.5, "50 to 90%": sureness < 0.9, "90% or more": True},
        f"It is {words.percent(sureness)} sure, where a blind guess would be "
        f"{words.percent(1 / len(classes))}.",
        len(shown) // 2,
    )
    lead = prose(
        f"This network learned to sort images into {len(classes):,} kinds, called classes. "
        "<b>“None of these” is not one of them.</b> {}",
        "It knows more classes than our normal images show, so it may even name an unfamiliar image rightly. "
        "But it does not say that the image is new to us."
        if 0 < len(pair.folder_classes) < len(classes) or pair.definition.pretrained
        else "Show it an image unlike the normal ones, and it still has to choose.",
    )
    rows, letters = likeliest.shape[1], max(len(classes[label]) for label in specimens)
    heading = "The classes it knows" if rows == len(classes) else f"Its {rows} likeliest classes"
    listing = tag(
        "div.column.grow",
        tag("p.note", f"{heading}, and how sure it is of each"),
        tag("div.classes", slot("bars"), style=f"--rows:{rows};--letters:{letters}"),
    )
    stage = tag("div.row.answer", tag("div.column.centred", slot("image")), listing)
    return Slide(lead, stage, "Images, surest first", frames, asked, stops=[len(frames) // 4], pace=1200)


def _without_classes(pair: Pair, ood: str) -> Slide:
    """There is no confidence to show, so this slide only introduces OOD images."""
    table = pair.features(ood)
    table = table.take(slice(None, None, 1 + (len(table) - 1) // SHOWN_IMAGES))
    finding, frames = prose(f"Unfamiliar images get their lists like any other. {THE_TERM}"), []
    images = pair.pixels(ood, table.indices)
    for at, (image, guess) in enumerate(zip(images, guesses(pair, table), strict=True)):
        shown = join(_unfamiliar(image, ood), readout("answer", "Its nearest class", guess) if guess else "")
        frames.append(Frame(f"{at + 1} of {len(table)}", finding, {"image": shown}))
    usual, given = pair.features("test").embedding.shape[1], table.embedding.shape[1]
    asked = question(
        f"A normal image gets {usual:,} numbers. How many does the last of these get?",
        {"None": not given, "Fewer": given < usual, "As many": True},
        f"It gets {given:,}. The network has no way to refuse an image.",
        len(frames) - 1,
    )
    lead = prose(
        "Many networks sort images into kinds, called classes, and are sure even of unfamiliar ones. {} "
        "It describes each image by a list of numbers, its embedding.",
        prose("<b>This one has no classifier head</b>, the part that names a class.")
        if pair.headless
        else prose("<b>This one’s classes say nothing about our images</b>, so we leave them aside."),
    )
    stage = tag("div.row.answer", tag("div.column.centred", slot("image")))
    return Slide(lead, stage, "Images", frames, asked, stops=[len(frames) // 2], pace=1200)


def _original_labels(pair: Pair, ood: str) -> np.ndarray:
    """For a set that alters test images, the class that each had; otherwise none."""
    images, own = pair.images(ood), pair.images("test").labels
    source = altered_set(images)
    if source is None or source.labels is None or own is None:
        return np.full(len(images), NO_LABEL)
    as_predicted = dict(zip(own.tolist(), pair.labels("test").tolist(), strict=True))
    return np.array([as_predicted[label] for label in source.labels.tolist()])


def _specimen(pair: Pair, label: int) -> Html:
    """The fitting image of a class that the network is surest of, if the class has any."""
    train = pair.features("train")
    if not len(members := np.flatnonzero(train.fitting_labels == label)):
        return tag("i.blank")
    surest = members[pair.scores("baseline", "train")[members].argmin()]
    return picture(pair.pixels("train", [train.indices[surest]])[0], "")


def _unfamiliar(image: np.ndarray, ood: str) -> Html:
    return figure([tag("b", "Unfamiliar: "), ood], picture(image, f"An image from {ood}"))


def _class_row(specimen: Html, name: str, share: float, is_best: bool) -> Html:
    track = tag("div.track", bar(share, look.OOD_COLOUR if is_best else look.NEUTRAL))
    row = specimen, tag("span", name), track, tag("span", words.percent(share))
    return tag("div.top" if is_best else "div", row)
