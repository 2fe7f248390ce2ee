"""Inspect: follow one feature map of one image to its tNCD."""

from functools import partial

import numpy as np
import streamlit as st

from malcom.analysis import inspection
from malcom.analysis.inspection import ChannelStory, Inspection
from malcom.pairs import Pair
from malcom.support.memo import Memo
from malcom_dashboard import jobs, navigation, pixels, selection, server, ui, url, words
from malcom_dashboard.attempts import scores_by_detector
from malcom_dashboard.components import cells
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.pages.inspect import figures as charts
from malcom_dashboard.pages.inspect import pickers
from malcom_dashboard.pages.inspect.story import deepest_zoom, opening_view, story_rows
from malcom_dashboard.pages.inspect.story import view as story_view
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import patches, verdicts
from malcom_dashboard.shared.subjects import Subject, answer, not_seen

PHOTOGRAPH_SIDE = 512
ADOPTING = "Runs the network over the sets again. Others' views stay as they are."


def render() -> None:
    """Draw the Inspect page."""
    ui.title(
        "Inspect", "MALCOM spots unfamiliar images by how well their feature maps compress. Follow one map."
    )
    picked = selection.current()
    pair, set_name = picked.pair, pickers.asked_set(picked)
    picked.prepare(picked.ood, *([] if pickers.is_upload(picked, set_name) else [set_name]))
    asked = verdicts.asked_detector(picked)
    failed = picked.fit([asked, *pair.detector_names()])
    detector = next((name for name in (asked, pair.default_detector) if name not in failed), "malcom")
    picked.require([detector])
    picked.check_threshold()

    top = st.container(key="verdict", gap="xxsmall")
    with st.container(key="pickers"):
        first, second, third = st.columns([9, 9, 3.8], gap="medium")
    with first, st.container(gap="xxsmall"):
        subject = pickers.pick_image(picked, set_name, detector)
    image = _inspected(picked, "image", (subject.set, subject.id), subject.pixels)
    with top:
        _verdicts(picked, subject, image, asked, detector)

    def untapped(layer: str) -> np.ndarray:
        last: Memo = st.session_state.setdefault("inspected-layer", Memo(1))
        key = (picked.key, subject.set, subject.id, layer)
        return last.get(
            key, lambda: np.nan_to_num(inspection.maps_at(pair, subject.pixels, layer), posinf=0, neginf=0)
        )

    with second, st.container(gap="xxsmall"):
        layer, channel = pickers.pick_channel(picked, image, untapped)
    if layer not in pair.layers:
        _untapped(picked, subject, layer.name, channel, untapped(layer.name)[channel])
        return
    with third, st.container(gap="xxsmall"):
        preview = pickers.pick_reference(picked)

    scored = shown = inspection.channel_story(pair, image, layer.name, channel)
    reference = inspection.inspect_reference(pair)
    banner = st.empty()
    if preview is not None:
        reference = _inspected(picked, "preview", preview, pair.pixels("train", [preview])[0])
        shown = inspection.channel_story(pair, image, layer.name, channel, reference)
        with banner:
            _offer_adoption(preview, scored, shown, set=subject.set, image=subject.id, channel=channel)

    if pixels.is_photograph(image.pixels):
        _photographs(shown, image.pixels, reference.pixels, f"{layer.name}, channel {channel}")
    heading = f"Layer {layer.name}, channel {channel}: tNCD {shown.tncd:.3f}"
    other = "Reference" if preview is None else "Preview"
    rows = story_view(shown, (image.pixels, reference.pixels), heading, other, _view(shown))
    story_rows(rows, on_zoom=lambda zoom, at: url.update(zoom=zoom, at=at))
    _arithmetic(picked, subject, shown, scored, image.row.columns(layer.name).start + channel)
    with st.container(gap="xsmall"), ui.errors_as_sentences():
        if url.toggle(f"**What channel {channel} sees**", "patches"):
            patches.show(picked, subject, layer.name, channel)
    _all_channels(pair, image, layer.name, channel)
    _links(subject)


def _untapped(picked: Selection, subject: Subject, layer: str, channel: int, values: np.ndarray) -> None:
    """No quantizer was fitted for such a layer, so it has a map and patches but no string."""
    st.subheader(f"Layer {words.markdown(layer)}, channel {channel}")
    span = f"Its map, from {cells.number(values.min())} to {cells.number(values.max())}. Yellow is high."
    figures = [ui.captioned(subject.pixels, "This image", crisp=not pixels.is_photograph(subject.pixels))]
    st.html(tag("div.photographs.small", figures, ui.captioned(pixels.colour_maps(values), span, crisp=True)))
    ui.caption("This layer is not tapped: no detector reads it, so it has no tNCD.")
    st.subheader("What it sees")
    with st.container(gap="xsmall"), ui.errors_as_sentences():
        patches.show(picked, subject, layer, channel)
    _links(subject)


def _inspected(picked: Selection, role: str, identity: object, picture: np.ndarray) -> Inspection:
    """The session keeps its last image's maps, so that a click on a channel needs no forward pass."""
    last: Memo = st.session_state.setdefault(f"inspected-{role}", Memo(1))
    return last.get((picked.key, identity), lambda: inspection.inspect_image(picked.pair, picture))


def _photographs(story: ChannelStory, image: np.ndarray, reference: np.ndarray, channel: str) -> None:
    """The image at a size to be seen, then it and the reference under their maps, on one colour scale."""
    maps = np.stack([story.image.map, story.reference.map])
    shares = (maps - maps.min()) / (np.ptp(maps) or 1)
    # The lower a value, the more of the photograph shows through.
    washes = np.concatenate([pixels.colour_maps(shares, 0, 1), 110 + 110 * shares[..., None]], axis=-1)

    def figure(picture: np.ndarray, caption: str, wash: np.ndarray | None = None) -> Html:
        source = pixels.picture_url(pixels.shrink(picture[None], PHOTOGRAPH_SIDE)[0])
        over = "" if wash is None else tag("img.wash", src=pixels.png_url(wash), alt="")
        return tag(
            "figure", tag("div", tag("img", src=source, alt=caption), over), tag("figcaption", caption)
        )

    figures = [
        figure(image, "This image, as the network is given it"),
        figure(image, f"Under the map of {channel}. Yellow is high.", washes[0]),
        figure(reference, "The reference, under the same channel's map", washes[1]),
    ]
    st.html(tag("div.photographs", figures))


def _view(story: ChannelStory) -> tuple[int, int]:
    zoom = url.get_int("zoom", 0, deepest_zoom(len(story.order)))
    at = url.get_int("at", 0, len(story.order) - 1)
    return opening_view(story) if zoom is None or at is None else (zoom, at)


def _verdicts(picked: Selection, subject: Subject, image: Inspection, asked: str, leading: str) -> None:
    pair, rate = picked.pair, verdicts.asked_rate(picked)
    row = image.row if subject.row is None else pair.features(subject.set).take([subject.row])
    scores, failed = scores_by_detector(pair, row, asked)
    names = sorted(scores, key=lambda name: name != leading)
    judged = [verdicts.judge(pair, name, scores[name], rate)[0] for name in names]
    lead = judged[0]
    said = tag(f"b.{lead.kind}", lead.claim), lead.reason, " ", not_seen(pair, subject)
    st.html(tag("p.headline", tag("span.subject", subject.name), " ", answer(pair, row), " ", said))
    st.html(verdicts.listing(judged))
    ui.failures(failed.values())
    if rate:
        ui.caption(
            f"p is the share of {pair.calibration_count():,} held-out normal images that a detector finds at "
            f"least as unusual. At {rate:.3g} or less it calls the image out-of-distribution (OOD). "
            + verdicts.about_rate(pair, rate)
        )


def _offer_adoption(preview: int, scored: ChannelStory, shown: ChannelStory, **view: object) -> None:
    """`view` is pinned in the URL on adopting, since what is shown by default depends on the reference."""
    read_only = server.settings.read_only
    with st.container(horizontal=True, wrap=False, vertical_alignment="center", key="preview"):
        st.markdown(
            f"Against fitting image #{preview} this tNCD would be **{shown.tncd:.3f}**, "
            f"not {scored.tncd:.3f}. Verdicts and usual ranges change only if you adopt it.",
            width="stretch",
        )
        hint = jobs.READ_ONLY if read_only else ADOPTING
        adopt = partial(url.update, ref=preview, preview=None, **view)
        st.button("Adopt and refit", type="primary", disabled=read_only, help=hint, on_click=adopt)
        st.button("Cancel", on_click=lambda: url.update(preview=None))


def _arithmetic(
    picked: Selection, subject: Subject, shown: ChannelStory, scored: ChannelStory, column: int
) -> None:
    pair = picked.pair
    with st.container(key="arithmetic"):
        *columns, placement = st.columns([5, 5.4, 6], gap="medium")
    for place, (title, markup, sentence) in zip(columns, charts.arithmetic(shown), strict=True):
        with place:
            st.subheader(title)
            st.html(markup)
            ui.caption(sentence)
    with placement:
        st.subheader("Is that unusual?")
        ood = subject.set if subject.set in pair.ood_sets else picked.ood
        normal, others = (pair.features(name).values("tncd", [column])[:, 0] for name in ("test", ood))
        against = "" if shown is scored else " against the reference in use"
        sentence = charts.placement_sentence(scored.tncd, normal, against)
        ui.chart(charts.placement_figure(scored, normal, others, ood), sentence, key="placement")
        if subject.row is not None:
            in_table = pair.features(subject.set).take([subject.row]).values("tncd", [column])[0, 0]
            if in_table != scored.tncd:
                ui.caption(
                    f"It was scored as {in_table:.3f}: a value lies so near a threshold that rounding in a "
                    "batch gave it the other symbol."
                )


def _all_channels(pair: Pair, image: Inspection, layer: str, channel: int) -> None:
    tncd = image.row.values("tncd", image.row.columns(layer))[0]
    usual = inspection.usual_range(pair, layer)
    st.subheader(f"Every channel of layer {words.markdown(layer)}")
    sentence = f"{charts.channels_sentence(tncd, usual)} Click a dot to follow that channel."
    figure = charts.channels_figure(tncd, usual, channel)
    ui.chart(figure, sentence, key="all-channels", on_point=lambda dot: url.update(channel=dot["customdata"]))


def _links(subject: Subject) -> None:
    with st.container(horizontal=True):
        navigation.link("debug", "The whole network", subject.params, icon=":material/grid_view:")
        navigation.link(
            "debug", "Why this class?", subject.params | {"view": "classes"}, icon=":material/help:"
        )
        navigation.link("compare", "How good are the detectors overall?", icon=":material/show_chart:")
        navigation.link("learn", "New to this? Take the lesson", icon=":material/school:")
