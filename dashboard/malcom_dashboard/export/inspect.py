"""Inspect in an exported file: a few images, each with its most unusual channels."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from malcom.analysis.outlines import evenly
from malcom.pairs import Pair, judging
from malcom_dashboard import pixels, words
from malcom_dashboard.export.page import Option, Page, caption, headline, terms
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.inspect.chain import figures, story
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import inspection, reasons, subjects, verdicts
from malcom_dashboard.shared.inspection import Inspection
from malcom_dashboard.shared.subjects import Subject

CHANNELS = 4
"""Of each layer."""
THUMBNAIL = 128
TERMS = {
    "Test images": "normal images that no detector learned from",
    "At a rate of false alarms": "with the threshold that flags that share of normal images",
    "Signal": "a feature map, unrolled along the Hilbert curve",
    "Quantized": "rounded to symbols. The borders between symbols are called thresholds here",
    "C(x), C(xy)": "the LZW length of the string x, and of x with y after it",
    "Usual range": "the tNCDs that most normal images have in a channel",
}


@dataclass(frozen=True)
class View:
    """What a visitor has on screen. Each None stands for the default."""

    detector: str | None = None
    rate: float | None = None
    subject: Subject | None = None
    layer: str | None = None
    channel: int | None = None


def section(page: Page, picked: Selection, count: int, view: View) -> Html:
    """Return a choice of `count` images: that of the `view`, then OOD and normal ones in turn."""
    first, elsewhere = view.subject, replace(view, layer=None, channel=None)
    pair, ood = picked.pair, picked.ood
    rows = {
        ood: inspection.clearest_rows(pair, ood, view.detector or pair.default_detector)[:count],
        "test": evenly(np.arange(len(pair.features("test"))), count),
    }
    by_set = ([(name, int(index)) for index in pair.features(name).indices[rows[name]]] for name in rows)
    places = [place for turn in zip_longest(*by_set) for place in turn if place]
    places = [place for place in places if not first or place != (first.set, first.id)]
    chosen = [first] if first else []
    chosen += [subjects.from_set(picked, *place) for place in places[: count - len(chosen)]]
    options = []
    for place, each in enumerate(chosen):
        shown = image_view(page, pair, each, ood, elsewhere if place else view)
        kind = "OOD" if each.set in pair.ood_sets else "normal" if each.set in words.SET_TITLES else "new"
        options.append(Option(each.name, shown, thumbnail(each.pixels), words.say(kind)))
    return join(figures.INTRO, terms(TERMS), page.switch("Image", options))


def thumbnail(image: np.ndarray) -> str:
    """Return the data URL of a small picture of `image` (H, W, C)."""
    return pixels.picture_url(pixels.shrink(image[None], THUMBNAIL)[0])


def image_view(page: Page, pair: Pair, subject: Subject, ood: str | None, view: View) -> Html:
    """Return the verdict on `subject`, and a choice of layers and channels that opens on the `view`'s.

    With a set `ood`, charts show how usual each channel's tNCD is. Without, the `view`'s are the only choice.
    """
    image = inspection.inspect_image(pair, subject.pixels, full=subject.full)
    detector = view.detector or pair.default_detector
    scores = judging.calibrated(pair, detector).score(image.row)
    fitted_on = bool(judging.calibrated(pair, detector).was_fitted_on(image.row)[0])
    verdict = verdicts.judge(pair, detector, scores, inspection.rate_or_usual(pair, view.rate), fitted_on)[0]
    tapped = [each.name for each in pair.layers]
    opened = view.layer or tapped[0]
    names = [opened] if view.layer and ood is None else list(dict.fromkeys([*tapped, opened]))
    layers = []
    for name in names:
        channel = view.channel if name == opened else None
        if name in tapped:
            layers.append(Option(name, _channels(page, pair, image, name, channel, ood)))
        else:
            layers.append(Option(name, _untapped(pair, subject, name, channel)))
    return join(
        headline(verdict, subject.name, subjects.answer(pair, image.row)),
        reasons.of(pair, subject.pixels, image.row).html(),
        caption("A layer, from the first to the last:"),
        page.switch("Layer", layers, chosen=names.index(opened)),
    )


def _channels(
    page: Page, pair: Pair, image: Inspection, layer: str, asked: int | None, ood: str | None
) -> Html:
    ranks = inspection.telling_ranks(pair, layer, image.row)
    channels = np.argsort(-ranks, kind="stable")[:CHANNELS].tolist()
    about = f"Its {len(channels)} most unusual channels, of {len(ranks):,}, that have something to show"
    if asked is not None and ood is None:
        channels, about = [asked], ""
    elif asked is not None and asked not in channels:
        channels, about = [*channels, asked], f"{about}, and channel {asked}"
    options = []
    for each in channels:
        shown, picture = _channel(page, pair, image, layer, each, ood), image.maps[layer][each]
        options.append(Option(f"Channel {each}", shown, thumbnail(pixels.colour_maps(picture)), str(each)))
    chosen = 0 if asked is None else channels.index(asked)
    return join(caption(f"{about}:") if about else "", page.switch("Channel", options, chosen=chosen))


def _untapped(pair: Pair, subject: Subject, layer: str, channel: int | None) -> Html:
    maps = np.nan_to_num(inspection.maps_at(pair, subject.pixels, layer), posinf=0, neginf=0)
    channel = int(inspection.strengths(maps).argmax()) if channel is None else channel
    return figures.untapped(subject.pixels, layer, channel, maps[channel])


def _channel(page: Page, pair: Pair, image: Inspection, layer: str, channel: int, ood: str | None) -> Html:
    told = inspection.channel_story(pair, image, layer, channel)
    reference = inspection.inspect_reference(pair)
    rows = page.mount(story.COMPONENT, story.view(told, (image.pixels, reference.pixels), layer, channel))
    charts = ood and {
        f"Channel {channel} in other images": figures.placement_chart(pair, told, layer, channel, ood),
        f"Every channel of layer {layer}": figures.channels_chart(pair, image, layer, channel),
    }
    placed = (tag("div", tag("h3", title), page.chart(*chart)) for title, chart in (charts or {}).items())
    return join(rows, figures.arithmetic(told), tag("div.beside", placed))
