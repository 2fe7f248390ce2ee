"""Bring new pictures, and see which are unusual, where, and of what kinds."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from malcom.analysis.outlines import evenly
from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_files
from malcom.detectors.verdicts import finds_defects
from malcom.scorers.registry import DEFECT_DETECTOR
from malcom_dashboard import look, navigation, pixels, selection, server, ui, uploads, url, words
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.dropped_images import Drop, Scored
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.collection.compute import NewImages
from malcom_dashboard.pages.collection.figures import tiles
from malcom_dashboard.pages.collection.new import compute, figures, images, saved_detector
from malcom_dashboard.pages.collection.new.compute import Judge
from malcom_dashboard.pages.collection.new.saved_detector import Saved
from malcom_dashboard.pages.collection.opened import is_owner, name_unreadable, show_on_map
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import places, reasons, subjects, verdicts
from malcom_dashboard.uploads import Tray

ROWS_A_PAGE = 8
NORMAL_SHOWN = 12
LEAST_GROUPED = 8
KIND_PICTURES = 4
ORDERS = ("-score", "score", "path", "-path", "prediction", "-prediction")


def render() -> None:
    """Draw the verdicts of the picked pair's detector, or of a saved one."""
    tray = uploads.tray()
    if saved := saved_detector.current():
        words.about_defects.set(finds_defects(saved.detector.extractor_, saved.detector.calibrated_))
        with _inbox():
            saved_detector.draw_choice(saved)
            _more_ways(tray)
        _by_saved(saved, tray)
        return
    picked = selection.current()
    with _inbox():
        with st.container(horizontal=True, gap="xsmall"):
            kind: Any = "secondary" if tray.drops else "primary"
            tries_examples = st.button("Try some examples", icon=":material/casino:", type=kind)
            _more_ways(tray)
        verdicts.pick_detector(picked, "Detector")
    _name_refusals(tray)
    picked.prepare()
    picked.check_threshold()
    if tries_examples:
        _add_examples(picked, picked.ood, tray)
    if tray.drops:
        _by_pair(picked, tray)
    else:
        _what_is_normal(picked, tray)
        if picked.pair.has_threshold and picked.ood in picked.pair.sets.stored_ood_sets():
            judge, new = images.judge(picked), images.named(picked, picked.ood)
            _kinds(images.kinds(judge, new.table), new, picked.pair.preprocessing, picked.ood)


def _by_pair(picked: Selection, tray: Tray) -> None:
    pair, scored, judge = picked.pair, picked.scored_uploads(), images.judge(picked)
    frame, detector = _summary(tray, judge, scored, has_map=True), verdicts.asked_detector(picked)
    if frame.empty:
        return
    new = NewImages.of_drops(scored)
    _kinds(images.kinds(judge, new.table), new, pair.preprocessing, uploads.SET)
    drop, index = _chosen(tray, scored, frame)
    subject = subjects.from_drop(picked, drop, index)
    reasons.prepare(picked)
    with st.container(key="results"):
        card = st.container(key="card", border=True, gap="small")
        with st.container(key="list", gap="xsmall"):
            _list(tray, frame, drop.id(index), has_verdicts=bool(judge.rate))
            if judge.rate:
                _about_verdicts(judge, judge.rate, frame, verdicts.about_rate(pair, judge.rate))
        with st.container(key="beside", gap=None):
            located = places.locate(picked, subject, detector)
            if located.place:
                places.show_place(located.place, subject)
    with card:
        features = scored[drop].table.take(scored[drop].table.indices == index)
        remarks = [subjects.answer(pair, features), subjects.not_seen(pair, subject)]
        is_whole = detector == DEFECT_DETECTOR and subjects.is_whole(pair)
        seen = None if is_whole or drop.images.size_of(index) == subject.pixels.shape[:2] else subject.pixels
        row = frame.loc[[drop.id(index)]].iloc[0]
        verdict = verdicts.Verdict(detector, row.score, row.p_value, judge.rate, row.fitted_on)
        reason = reasons.of(pair, subject.pixels, features).html()
        st.html(figures.verdict_card(row.path, verdict, remarks, seen, reason))
        located.draw()
        link = subject.params | {"detector": url.get("detector") or None}
        with st.container(horizontal=True):
            navigation.link("inspect", "Show why", link | {"view": "why"}, icon=":material/troubleshoot:")
            navigation.link("inspect", "Open in Inspect", link, icon=":material/frame_inspect:")


def _by_saved(saved: Saved, tray: Tray) -> None:
    _name_refusals(tray)
    if not tray.drops:
        st.info("The detector is open. Now bring the new images: a folder, a zip or some pictures.")
        return
    scored, judge = saved.score(tray.drops), saved.judge
    if (frame := _summary(tray, judge, scored, has_map=False)).empty:
        return
    new = NewImages.of_drops(scored)
    _kinds(kinds := images.kinds(judge, new.table), new, saved.preprocessing)
    drop, index = _chosen(tray, scored, frame)
    with st.container(key="results"):
        with st.container(key="card", border=True, gap="small"):
            row = frame.loc[[drop.id(index)]].iloc[0]
            verdict = verdicts.Verdict(saved.detector.name, row.score, row.p_value, judge.rate, row.fitted_on)
            st.html(
                figures.verdict_card(row.path, verdict, [], None, tag("p", reasons.WITHOUT_NORMAL_IMAGES))
            )
            saved_detector.draw_picture(saved, drop, index)
        listed = st.container(key="list", gap="xsmall")
        with st.container(key="beside", gap=None):
            lassoed = saved_detector.draw_map(saved, new, kinds, (drop, index))
    with listed:
        _list(tray, frame.loc[lassoed] if lassoed else frame, drop.id(index), has_verdicts=bool(judge.rate))
        if judge.rate:
            _about_verdicts(judge, judge.rate, frame)


def _inbox() -> ui.Place:
    """Draw the upload box, and return the place beside it."""
    with st.container(key="inbox", horizontal=True, vertical_alignment="bottom"):
        label = "Drop your pictures here: JPEG, PNG and the like, or a folder or a zip of them"
        uploads.box(label, lambda: url.update(page=None))
        return st.container(width=335, gap="xsmall")


def _more_ways(tray: Tray) -> None:
    """These read this machine's files, as a saved detector does for its checkpoint."""

    def read_folder() -> None:
        if path := saved_detector.typed_path("new-path"):
            tray.add(open_files(path))

    if is_owner():
        with st.popover("Saved detector"), st.container(width=380):
            saved_detector.draw_inputs()
            st.text_input("The path of a folder of new images", key="new-path", on_change=read_folder)


def _name_refusals(tray: Tray) -> None:
    for refusal in filter(None, [tray.refusal, st.session_state.pop(saved_detector.REFUSAL, "")]):
        st.warning(words.markdown(refusal), icon=":material/warning:")


def _chosen(tray: Tray, scored: Mapping[Drop, Scored], frame: pd.DataFrame) -> tuple[Drop, int]:
    """The picture that was clicked, or else the most unusual of the newest."""
    newest, rows = next((drop, each.table.indices) for drop, each in scored.items() if len(each.table))
    if tray.chosen and tray.chosen[1] in scored[tray.chosen[0]].table.indices:
        return tray.chosen
    return newest, int(rows[frame["score"].to_numpy()[: len(rows)].argmax()])


def _kinds(kinds: list[np.ndarray], new: NewImages, preprocessing: Preprocessing, name: str = "") -> None:
    """Draw the most typical images of each kind. With the URL's `name` for `new`, they lead to the map."""
    if (flagged := sum(map(len, kinds))) < LEAST_GROUPED:
        return
    title = f"{words.count(len(kinds), 'kind')} among the {flagged:,} flagged images"
    st.subheader(words.markdown(title if new.origins else f"{title} of {new.title}"))
    with st.container(key="kinds"):
        for number, kind in enumerate(kinds, 1):
            some = new.table.indices[kind[:KIND_PICTURES]]
            small = images.thumbnails(new, kind[:KIND_PICTURES], preprocessing)
            with st.container(border=True, gap="xxsmall"):
                with st.container(horizontal=True, vertical_alignment="center"):
                    st.markdown(f"**Kind {number}** · {words.count(len(kind), 'image')}", width="stretch")
                    if name:
                        params = {"with": name, "select": f"kind-{number}", "colour": "kind"}
                        st.button(
                            "On the map",
                            f"kind-{number}",
                            type="tertiary",
                            icon=":material/scatter_plot:",
                            on_click=show_on_map,
                            kwargs=params,
                        )
                st.html(tiles(small, map(new.images.name, some.tolist())))


def _add_examples(picked: Selection, ood: str, tray: Tray) -> None:
    tray.add(*compute.examples(picked.pair, ood, tray.version))
    st.rerun()


def _what_is_normal(picked: Selection, tray: Tray) -> None:
    pair = picked.pair

    def sample() -> list[str]:
        some = pair.pixels("train", evenly(pair.features("train").indices, NORMAL_SHOWN))
        return [pixels.picture_url(each) for each in pixels.shrink(some, 256)]

    st.subheader(words.say("What counts as normal here"))
    tiles = (tag("img.crisp", alt="A fitting image", src=each) for each in picked.remember("normal", sample))
    st.html(tag("div.normal-images", tiles))
    height, width = pair.preprocessing.size
    colour = "grey" if pair.preprocessing.channels == 1 else "colour"
    how = f"resized to the same {height}×{width} {colour} pixels and judged"
    if verdicts.asked_detector(picked) == DEFECT_DETECTOR and pair.sets.tiling():
        how = "judged whole, at their own size,"
    ui.caption(
        f"Some of the images that the detectors of {pair.name} were fitted on. Yours will be {how} against "
        "these."
    )
    if server.settings.read_only:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        navigation.link(
            "your-data", words.say("Use your own normal images"), icon=":material/drive_folder_upload:"
        )
        if picked.spare_defects and not pair.tables.has_patches:
            hint = "Draws spots on test images and picks Patch k-NN, which runs the network again."
            if st.button("Find generated defects", icon=":material/target:", type="tertiary", help=hint):
                url.update(ood=picked.spare_defects[0], detector=DEFECT_DETECTOR)
                _add_examples(picked, picked.spare_defects[0], tray)


def _summary(tray: Tray, judge: Judge, scored: Mapping[Drop, Scored], has_map: bool) -> pd.DataFrame:
    """Draw what was left out and how many pictures are flagged, and return their `verdict_frame`."""
    frame, unreadable = compute.verdict_frame(judge, scored), compute.unreadable_files(scored)
    name_unreadable([why for _, why in unreadable])
    for warning in dict.fromkeys(text for each in scored.values() for text in each.warnings):
        st.warning(words.markdown(warning), icon=":material/warning:")
    counts = words.count(len(frame), "picture")
    if judge.rate and len(frame):
        counts += f", {frame['ood'].sum():,} flagged by {look.line(judge.calibrated.name).title}"
    counts += f", {len(unreadable):,} left out" if unreadable else ""
    with st.container(key="summary", horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.subheader(words.markdown(counts), width="stretch")
        if has_map and len(frame):
            params = {"with": uploads.SET, "select": "new", "colour": "set"}
            st.button("Show on the map", icon=":material/scatter_plot:", on_click=show_on_map, kwargs=params)
        as_csv = partial(compute.verdicts_csv, frame, unreadable)
        ui.download("CSV", "verdicts.csv", as_csv, icon=":material/download:")
        st.button("Clear", icon=":material/delete:", on_click=tray.clear)
    return frame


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


def _about_verdicts(judge: Judge, rate: float, frame: pd.DataFrame, about_rate: str = "") -> None:
    ui.caption(
        words.say(
            f"A picture is flagged as out of distribution (OOD) if it is more unusual than "
            f"{words.percent(1 - rate)} of {len(judge.calibrated.held_out):,} held-out normal images. "
            f"{about_rate}"
        )
    )
    if len(frame) > 1:
        ui.caption(judge.drift(frame))
