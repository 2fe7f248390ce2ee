"""Inspect in an exported file: a few images, each with its most unusual channels."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from malcom.analysis import inspection
from malcom.analysis.inspection import Inspection
from malcom.analysis.outlines import evenly
from malcom.pairs import Pair
from malcom_dashboard import pixels, ui, words
from malcom_dashboard.export.page import Option, Page, caption, terms
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.inspect import figures as charts
from malcom_dashboard.pages.inspect import story
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects, verdicts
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
    options = [
        Option(
            each.name,
            image_view(page, pair, each, ood, elsewhere if place else view),
            thumbnail(each.pixels),
            _kind(pair, each),
        )
        for place, each in enumerate(chosen)
    ]
    intro = "Follow one feature map of one image to its tNCD. The lessons under Learn explain each step."
    return join(tag("p.intro", intro), terms(TERMS), page.switch("Image", options))


def thumbnail(image: np.ndarray) -> str:
    """Return the address of a small picture of `image` (H, W, C)."""
    return pixels.picture_url(pixels.shrink(image[None], THUMBNAIL)[0])


def _kind(pair: Pair, subject: Subject) -> str:
    return "OOD" if subject.set in pair.ood_sets else "normal" if subject.set in words.SET_TITLES else "new"


def image_view(page: Page, pair: Pair, subject: Subject, ood: str | None, view: View) -> Html:
    """Return the verdict on `subject`, and a choice of layers and channels that opens on the `view`'s.

    With a set `ood`, charts show how usual each channel's tNCD is. Without, the `view`'s are the only choice.
    """
    image, detector = inspection.inspect_image(pair, subject.pixels), view.detector or pair.default_detector
    scores = inspection.calibrated(pair, detector).score_table(image.row)
    verdict = verdicts.judge(pair, detector, scores, inspection.rate_or_usual(pair, view.rate))[0]
    tapped = [each.name for each in pair.layers]
    opened = view.layer or tapped[0]
    names = [opened] if view.layer and ood is None else list(dict.fromkeys([*tapped, opened]))
    layers = []
    for name in names:
        channel = view.channel if name == opened else None
        shown = (
            _channels(page, pair, image, name, channel, ood)
            if name in tapped
            else _untapped(pair, subject, name, channel)
        )
        layers.append(Option(name, shown))
    return join(
        verdicts.headline(verdict, subject.name, subjects.answer(pair, image.row)),
        caption("A layer, from the first to the last:"),
        page.switch("Layer", layers, chosen=names.index(opened)),
    )


def _channels(
    page: Page, pair: Pair, image: Inspection, layer: str, asked: int | None, ood: str | None
) -> Html:
    tncd = image.row.values("tncd", image.row.columns(layer))[0]
    channels = np.argsort(-inspection.usual_range(pair, layer).oddness(tncd), kind="stable")[
        :CHANNELS
    ].tolist()
    about = f"Its {len(channels)} channels, of {len(tncd):,}, in which this image’s tNCD is most unusual"
    if asked is not None and ood is None:
        channels, about = [asked], ""
    elif asked is not None and asked not in channels:
        channels, about = [*channels, asked], f"{about}, and channel {asked}"
    options = [
        Option(
            f"Channel {each}",
            _channel(page, pair, image, layer, each, ood),
            thumbnail(pixels.colour_maps(image.maps[layer][each])),
            str(each),
        )
        for each in channels
    ]
    chosen = 0 if asked is None else channels.index(asked)
    return join(caption(f"{about}:") if about else "", page.switch("Channel", options, chosen=chosen))


def _untapped(pair: Pair, subject: Subject, layer: str, channel: int | None) -> Html:
    maps = np.nan_to_num(inspection.maps_at(pair, subject.pixels, layer), posinf=0, neginf=0)
    channel = (
        int(np.square(maps, dtype=np.float64).mean(axis=(1, 2)).argmax()) if channel is None else channel
    )
    figures = [
        ui.captioned(subject.pixels, "This image", crisp=not pixels.is_photograph(subject.pixels)),
        ui.captioned(pixels.colour_maps(maps[channel]), "Its map. Yellow is high.", crisp=True),
    ]
    return join(
        tag("h3", f"Layer {layer}, channel {channel}"),
        tag("div.photographs.small", figures),
        caption("This layer is not tapped: no detector reads it, so it has no tNCD."),
    )


def _channel(page: Page, pair: Pair, image: Inspection, layer: str, channel: int, ood: str | None) -> Html:
    told, reference = (
        inspection.channel_story(pair, image, layer, channel),
        inspection.inspect_reference(pair),
    )
    heading = f"Layer {layer}, channel {channel}: tNCD {told.tncd:.3f}"
    rows = story.view(told, (image.pixels, reference.pixels), heading, "Reference", story.opening_view(told))
    steps = [
        tag("div", tag("h3", title), markup, caption(sentence))
        for title, markup, sentence in charts.arithmetic(told)
    ]
    overview = join()
    if ood is not None:
        columns, usual = image.row.columns(layer), inspection.usual_range(pair, layer)
        normal, others = (
            pair.features(name).values("tncd", [columns.start + channel])[:, 0] for name in ("test", ood)
        )
        placed = page.chart(
            charts.placement_figure(told, normal, others, ood), charts.placement_sentence(told.tncd, normal)
        )
        steps.append(tag("div", tag("h3", "Is that unusual?"), placed))
        tncd = image.row.values("tncd", columns)[0]
        every = page.chart(
            charts.channels_figure(tncd, usual, channel), charts.channels_sentence(tncd, usual)
        )
        overview = join(tag("h3", f"Every channel of layer {layer}"), every)
    return join(page.mount(story.COMPONENT, rows), tag("div.beside", steps), overview)
