"""Inspect in an exported file: a few images, each with its most unusual channels."""

from itertools import zip_longest

import numpy as np

from dashboard import pixels, words
from dashboard.charts import inspection as charts
from dashboard.charts import reasons
from dashboard.components import story
from dashboard.export.page import Option, Page, caption, terms
from dashboard.markup import Html, join, tag
from dashboard.selection import Selection
from dashboard.views import subjects
from dashboard.views.subjects import Subject
from malcom.analysis import inspection
from malcom.analysis.inspection import Inspection
from malcom.analysis.outlines import evenly
from malcom.pairs import Pair

CHANNELS = 4
"""Of each layer."""
THUMBNAIL = 128
TERMS = {
    "Test images": "normal images that MALCOM did not learn from",
    "At a rate of false alarms": "with the threshold that flags that share of normal images",
    "Signal": "a feature map, unrolled along the Hilbert curve",
    "Quantized": "rounded to symbols. The borders between symbols are called thresholds here",
    "C(x), C(xy)": "the LZW length of the string x, and of x with y after it",
    "Usual range": "the tNCDs that most normal images have in a channel",
}


def section(page: Page, picked: Selection, count: int, first: Subject | None) -> Html:
    """Return a choice of `count` images: `first`, then OOD and normal ones in turn."""
    pair, ood = picked.pair, picked.ood
    rows = {
        ood: inspection.clearest_rows(pair, ood)[:count],
        "test": evenly(np.arange(len(pair.features("test"))), count),
    }
    by_set = ([(name, int(index)) for index in pair.features(name).indices[rows[name]]] for name in rows)
    places = [place for turn in zip_longest(*by_set) for place in turn if place]
    places = [place for place in places if not first or place != (first.set, first.id)]
    chosen = [first] if first else []
    chosen += [subjects.from_set(picked, *place) for place in places[: count - len(chosen)]]
    options = [
        Option(each.name, image_view(page, pair, each, ood), thumbnail(each.pixels), _kind(pair, each))
        for each in chosen
    ]
    intro = "Follow one feature map of one image to its tNCD. The lessons under Learn explain each step."
    return join(tag("p.intro", intro), terms(TERMS), page.switch("Image", options))


def thumbnail(image: np.ndarray) -> str:
    """Return the address of a small picture of `image` (H, W, C)."""
    return pixels.picture_url(pixels.shrink(image[None], THUMBNAIL)[0])


def _kind(pair: Pair, subject: Subject) -> str:
    return "OOD" if subject.set in pair.ood_sets else "normal" if subject.set in words.SET_TITLES else "new"


def image_view(
    page: Page,
    pair: Pair,
    subject: Subject,
    ood: str | None,
    layer: str | None = None,
    channel: int | None = None,
) -> Html:
    """Return MALCOM's verdict on `subject`, and a choice of channels, or only `channel` of `layer`.

    With a set `ood`, charts show how usual each channel's tNCD is.
    """
    image = inspection.inspect_image(pair, subject.pixels)
    p = float(inspection.calibrated(pair, "malcom").p_value_table(image.row)[0])
    headline = reasons.headline(
        "malcom", p, pair.usual_rate(), subject.name, subjects.answer(pair, image.row)
    )
    layers = []
    for name in [layer] if layer else [each.name for each in pair.layers]:
        tncd = image.row.values("tncd", image.row.columns(name))[0]
        oddest = np.argsort(-inspection.usual_range(pair, name).oddness(tncd), kind="stable")[:CHANNELS]
        views = {
            each: _channel(page, pair, image, name, each, ood)
            for each in (oddest.tolist() if channel is None else [channel])
        }
        options = [
            Option(f"Channel {each}", view, thumbnail(pixels.colour_maps(image.maps[name][each])), str(each))
            for each, view in views.items()
        ]
        about = f"Its {len(options)} channels, of {len(tncd):,}, in which this image’s tNCD is most unusual:"
        layers.append(
            Option(name, join(caption(about) if channel is None else "", page.switch("Channel", options)))
        )
    return join(headline, caption("A layer, from the first to the last:"), page.switch("Layer", layers))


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
