"""Collection: drop in pictures, and see which are unusual, and where."""

import math
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from malcom.analysis.outlines import evenly
from malcom.pairs import judging
from malcom.scorers.registry import DEFECT_DETECTOR
from malcom_dashboard import look, navigation, pixels, selection, server, ui, uploads, url, words
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.collection import compute, figures
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import places, subjects, verdicts
from malcom_dashboard.uploads import Tray

MAX_NAMED = 20
ROWS_A_PAGE = 8
NORMAL_SHOWN = 12
ORDERS = ("-score", "score", "path", "-path", "prediction", "-prediction")


def render() -> None:
    """Draw the Collection page."""
    ui.header("collection")
    picked = selection.current()
    picked.prepare()
    picked.check_threshold()
    pair, tray = picked.pair, uploads.tray()
    detector = _inbox(picked, tray)
    if tray.refusal:
        st.warning(words.markdown(tray.refusal), icon=":material/warning:")
    if not tray.drops:
        _what_is_normal(picked, tray)
        return

    scored, rate = picked.scored_uploads(), verdicts.asked_rate(picked)
    picked.require([detector])
    frame, unreadable = compute.verdict_frame(pair, detector, rate, scored), compute.unreadable_files(scored)
    _name_unreadable([why for _, why in unreadable])
    for warning in dict.fromkeys(text for each in scored.values() for text in each.warnings):
        st.warning(words.markdown(warning), icon=":material/warning:")
    _summary(tray, frame, unreadable, look.line(detector).title if rate else "")
    if frame.empty:
        return

    newest, rows = next((drop, each.table.indices) for drop, each in scored.items() if len(each.table))
    drop, index = tray.chosen or (newest, -1)
    if index not in scored[drop].table.indices:
        drop, index = newest, int(rows[frame["score"].to_numpy()[: len(rows)].argmax()])
    subject = subjects.from_drop(picked, drop, index)
    row = frame.iloc[frame.index.tolist().index(drop.id(index))]
    with st.container(key="results"):
        card = st.container(key="card", border=True, gap="small")
        with st.container(key="list", gap="xsmall"):
            _list(tray, frame, drop.id(index), has_verdicts=bool(rate))
            if rate:
                _about_verdicts(picked, detector, rate, frame)
        with st.container(key="beside", gap=None):
            located = places.locate(picked, subject, detector)
            if located.place:
                places.show_place(located.place, subject)
    with card:
        features = scored[drop].table.take(scored[drop].table.indices == index)
        remarks = [subjects.answer(pair, features), subjects.not_seen(pair, subject)]
        seen = None if drop.images.size_of(index) == subject.pixels.shape[:2] else subject.pixels
        verdict = verdicts.Verdict(detector, row.score, row.p_value, rate)
        st.html(figures.verdict_card(row.path, verdict, remarks, seen))
        located.draw()
        link = subject.params | {"detector": url.get("detector") or None}
        with st.container(horizontal=True):
            navigation.link("inspect", "Show why", link | {"view": "why"}, icon=":material/troubleshoot:")
            navigation.link("inspect", "Open in Inspect", link, icon=":material/frame_inspect:")


def _inbox(picked: Selection, tray: Tray) -> str:
    """Draw the upload box and the choice of detector, and return the detector."""
    with st.container(key="inbox", horizontal=True, vertical_alignment="bottom"):
        label = "Drop your pictures here: JPEG, PNG and the like, or a zip of them"
        uploads.box(label, lambda: url.update(page=None))
        with st.container(width=210, gap="xsmall"):
            detector = verdicts.pick_detector(picked, "Detector")
            kind: Any = "secondary" if tray.drops else "primary"
            if st.button("Try some examples", icon=":material/casino:", width="stretch", type=kind):
                _add_examples(picked, picked.ood, tray)
    return detector


def _add_examples(picked: Selection, ood: str, tray: Tray) -> None:
    tray.add(*compute.examples(picked.pair, ood, tray.version))
    st.rerun()


def _what_is_normal(picked: Selection, tray: Tray) -> None:
    pair = picked.pair

    def sample() -> list[str]:
        some = pair.pixels("train", evenly(pair.features("train").indices, NORMAL_SHOWN))
        return [pixels.picture_url(each) for each in pixels.shrink(some, 256)]

    st.subheader("What counts as normal here")
    tiles = (tag("img.crisp", alt="A fitting image", src=each) for each in picked.remember("normal", sample))
    st.html(tag("div.normal-images", tiles))
    height, width = pair.preprocessing.size
    colour = "grey" if pair.preprocessing.channels == 1 else "colour"
    ui.caption(
        f"Some of the images that the detectors of {pair.name} were fitted on. Yours will be resized to the "
        f"same {height}×{width} {colour} pixels and judged against these."
    )
    if server.settings.read_only:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        navigation.link("your-data", "Use your own normal images", icon=":material/drive_folder_upload:")
        if picked.spare_defects and not pair.tables.has_patches:
            hint = "Draws spots on test images and picks Patch k-NN, which runs the network again."
            if st.button("Find generated defects", icon=":material/target:", type="tertiary", help=hint):
                url.update(ood=picked.spare_defects[0], detector=DEFECT_DETECTOR)
                _add_examples(picked, picked.spare_defects[0], tray)


def _name_unreadable(messages: list[str]) -> None:
    if len(messages) == 1:
        st.warning(f"**Left out:** {words.markdown(messages[0])}", icon=":material/broken_image:")
    elif messages:
        lines = [f"- {words.markdown(message)}" for message in messages[:MAX_NAMED]]
        lines += [f"- and {len(messages) - MAX_NAMED:,} more"] * (len(messages) > MAX_NAMED)
        heading = f"**Left out: {len(messages):,} files that could not be read.**"
        st.warning("\n".join([heading, *lines]), icon=":material/broken_image:")


def _summary(tray: Tray, frame: pd.DataFrame, unreadable: list[tuple[str, str]], judge: str) -> None:
    """`judge` is the detector's title, or empty if the pair gives no verdicts."""
    counts = words.count(len(frame), "picture")
    counts += f", {frame['ood'].sum():,} flagged by {judge}" if judge and len(frame) else ""
    counts += f", {len(unreadable):,} left out" if unreadable else ""
    with st.container(key="summary", horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.subheader(words.markdown(counts), width="stretch")
        as_csv = partial(compute.verdicts_csv, frame, unreadable)
        ui.download("CSV", "verdicts.csv", as_csv, icon=":material/download:")
        st.button("Clear", icon=":material/delete:", on_click=tray.clear)


def _list(tray: Tray, frame: pd.DataFrame, chosen: str, has_verdicts: bool) -> None:
    order, pages = url.get_choice("sort", ORDERS, ORDERS[0]), math.ceil(len(frame) / ROWS_A_PAGE)
    page = url.get_int("page", 1, pages) or 1
    ordered = frame.sort_values(order.lstrip("-"), ascending=order[0] != "-", kind="stable")
    shown = ordered.iloc[(page - 1) * ROWS_A_PAGE : page * ROWS_A_PAGE]
    ledger(
        figures.pictures_table(shown, has_verdicts, bool(frame["prediction"].any()), order),
        key="pictures",
        selected=chosen,
        on_pick=lambda id_: setattr(tray, "chosen", tray.find(id_)),
        on_sort=lambda name: url.update(sort=f"-{name}" if order == name else name, page=None),
    )
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        where = f"Page {page:,} of {pages:,}. " * (pages > 1)
        st.caption(f"{where}Click a row to see it, or a heading to sort.", width="stretch")
        if pages > 1:
            ui.page_buttons("", page, pages, lambda to: url.update(page=to))


def _about_verdicts(picked: Selection, detector: str, rate: float, frame: pd.DataFrame) -> None:
    pair = picked.pair
    ui.caption(
        f"A picture is flagged as out of distribution (OOD) if it is more unusual than "
        f"{words.percent(1 - rate)} of {judging.calibration_count(pair):,} held-out normal images. "
        f"{verdicts.about_rate(pair, rate)}"
    )
    if len(frame) > 1:
        ui.caption(compute.drift(pair, detector, rate, frame))
