"""Which image Inspect shows, and the menus that choose another. A closed menu computes nothing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import streamlit as st

from malcom.data.originals import Original
from malcom.pairs import Pair, judging
from malcom.support import notes
from malcom.table import FeatureTable
from malcom_dashboard import navigation, ui, uploads, url, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.dropped_images import Drop, Scored
from malcom_dashboard.pad import paper
from malcom_dashboard.pages.inspect.compute import orders, rows_in_order
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects, verdicts
from malcom_dashboard.shared.subjects import Subject

PAGE = 48
THUMBNAIL = 56
MAX_PROBLEMS = 5

menu_gallery = partial(gallery, size=THUMBNAIL, max_height=200)


@dataclass(frozen=True)
class Shown:
    """The image on screen, with its row of features and the detector that judges it."""

    subject: Subject
    row: FeatureTable
    detector: str
    ids: list[Any]
    """The ids of all images in its set, in the URL's order."""

    def is_fitted_on(self, pair: Pair) -> bool:
        """Return whether the image is one of the fitting images of `pair`, even as an upload."""
        return bool(judging.calibrated(pair, self.detector).was_fitted_on(self.row)[0])


def shown_image(picked: Selection) -> Shown:
    """Return the image that the URL names, or else the first of its set. Only its detector is fitted."""
    pair, own = picked.pair, {}
    name = url.get_choice("set", [*picked.ood_sets, *words.SET_TITLES], picked.ood)
    picked.prepare(picked.ood, name)
    if url.get("set") == uploads.SET != name and not (own := _own_pictures(picked)):
        notes.warn("None of your files could be read, so you see one of the pair's own images.")
    detector = _working_detector(picked, [name] * (not own) + ["test"] * (not pair.has_threshold))
    if own:
        ids: list[Any] = list(own)
        drop, scored, row = own[url.get_choice("image", ids, ids[0])]
        table = scored.table
        subject = subjects.from_drop(picked, drop, int(table.indices[row]))
    else:
        table, rows = pair.features(name), _ordered_rows(picked, name, detector)
        asked = np.flatnonzero(table.indices == url.get_int("image", 0, len(pair.images(name)) - 1))
        ids, row = table.indices[rows].tolist(), int(asked[0] if len(asked) else rows[0])
        subject = subjects.from_set(picked, name, int(table.indices[row]))
    if url.get("image") not in ("", str(subject.id)):
        notes.warn("The image in this link cannot be read, so you see another.")
    return Shown(subject, table.take([row]), detector, ids)


def _working_detector(picked: Selection, sets: list[str]) -> str:
    """The URL's detector or, if that fails on `sets`, the pair's default, and then MALCOM."""
    errors: list[object] = []
    for name in dict.fromkeys([verdicts.asked_detector(picked), picked.pair.default_detector, "malcom"]):
        if not (failed := picked.fit([name], *sets)):
            ui.failures(errors, "You see another detector's verdict.")
            return name
        errors += failed.values()
    ui.failures(errors, "So there is no verdict.")
    raise ui.Halt


def _ordered_rows(picked: Selection, name: str, detector: str) -> np.ndarray:
    order = url.get_choice("order", *orders(picked.pair, name))
    key = ("rows in order", name, order, detector)
    return picked.remember(key, partial(rows_in_order, picked.pair, name, order, detector))


def _own_pictures(picked: Selection) -> dict[str, tuple[Drop, Scored, int]]:
    """The drop, its features and the row of each of the visitor's readable pictures, by id."""
    return {
        drop.id(index): (drop, scored, row)
        for drop, scored in picked.scored_uploads().items()
        for row, index in enumerate(scored.table.indices.tolist())
    }


def next_button(shown: Shown) -> None:
    """Draw the button that steps through the set of the `shown` image."""
    following = shown.ids[(shown.ids.index(shown.subject.id) + 1) % len(shown.ids)]
    step = partial(url.update, set=shown.subject.set, image=following, page=None)
    is_alone = len(shown.ids) < 2
    st.button("Next image", icon=":material/arrow_forward:", disabled=is_alone, on_click=step)


def draw_button(picked: Selection, shown: Shown) -> None:
    """Draw the button that leads to the pad. A picture of the visitor's own goes along."""
    subject = shown.subject
    is_paper_work = subject.upload and paper.is_paper_work(picked.pair, subject.pixels)
    to_pad = partial(url.update, view="draw", menu=None, **(subject.params if subject.upload else {}))
    label = "Invert and centre" if is_paper_work else "Draw your own"
    st.button(label, icon=":material/draw:", type="primary", on_click=to_pad)


def menu_buttons(shown: Shown, menus: Mapping[str, tuple[str, str]]) -> str | None:
    """Draw a button for each of `menus`, given as its label and icon. Return the URL's `menu` if it is one.

    A click also puts the image in the URL, since the first image depends on what the menus change.
    """
    opened = url.get_choice("menu", menus, None)
    for name, (label, icon) in menus.items():
        toggle = partial(url.update, menu=None if name == opened else name, **shown.subject.params)
        icon = f":material/{'close' if name == opened else icon}:"
        st.button(label, icon=icon, key=f"fold-{name}", on_click=toggle)
    return opened


def pick_image(picked: Selection, shown: Shown) -> None:
    """Draw the choice of a set, an order and an image."""
    pair, subject, name = picked.pair, shown.subject, shown.subject.set
    sets = {
        picked.ood: words.ood_set(picked.ood),
        "test": words.say("Normal: test images"),
        "train": words.say("Normal: fitting images"),
    }
    if uploads.tray().drops:
        sets.setdefault(uploads.SET, "Your pictures")
    sets.setdefault(
        name, words.say("Normal: calibration images") if name == "calibration" else words.ood_set(name)
    )
    with st.container(key="selects", horizontal=True, gap="xsmall"):
        url.select("Set", "set", sets, name, clears=("image", "page"))
        if not subject.upload:
            url.select("Order", "order", *orders(pair, name), clears=("image", "page"))
    at, pages = shown.ids.index(subject.id), math.ceil(len(shown.ids) / PAGE)
    page = url.get_int("page", 1, pages) or at // PAGE + 1
    ids = shown.ids[(on_page := slice((page - 1) * PAGE, page * PAGE))]
    if subject.upload:
        own, fitted = list(_own_pictures(picked).values())[on_page], judging.calibrated(pair, shown.detector)
        full = (Original.of(drop.images, it.table.indices[row], pair.preprocessing) for drop, it, row in own)
        tiles = subjects.in_proportion(pair, np.stack([scored.tiles[row] for _, scored, row in own]), full)
        names = [drop.images.name(int(scored.table.indices[row])) for drop, scored, row in own]
        scores = np.concatenate([fitted.score(scored.table.take([row])) for _, scored, row in own])
    else:
        rows = _ordered_rows(picked, name, shown.detector)[on_page]
        tiles, scores = thumbnails(picked, name, ids), pair.scores(shown.detector, name)[rows]
        names = list(map(words.taken_for, ids, subjects.guesses(pair, pair.features(name).take(rows))))
    judged = verdicts.judge(pair, shown.detector, scores, verdicts.asked_rate(picked))
    menu_gallery(
        tiles,
        ids,
        key="images",
        label="Images",
        selected=shown.ids[at],
        on_pick=lambda id_: url.update(image=id_),
        titles=[f"{name}. {verdict}" for name, verdict in zip(names, judged, strict=True)],
        marked=[verdict.is_flagged for verdict in judged],
    )
    caption = f"A red corner: {judged[0].title} flags the image." if judged[0].rate else "Click an image."
    pager(caption, page, pages, lambda to: url.update(page=to))


def thumbnails(picked: Selection, name: str, indices: list[int]) -> np.ndarray:
    """Return a gallery's tiles for the images `indices` of the set `name`. They are read once."""
    read = partial(subjects.thumbnails, picked, name, indices, THUMBNAIL * 3 // 2)
    return picked.remember(("thumbnails", name, *indices), read)


def pager(caption: str, page: int, pages: int, turn: Callable[[int], None]) -> None:
    """Draw a gallery's `caption` and, if it has several `pages`, the buttons that `turn` them."""
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        ui.caption(caption + f" Page {page} of {pages:,}." * (pages > 1))
        if pages > 1:
            ui.page_buttons("page", page, pages, turn)


def _is_paper_work(pair: Pair, drop: Drop) -> bool:
    """Whether `drop` is one picture on a ground that the pad must first turn black."""
    if len(drop.images) != 1:
        return False
    read = drop.images.read([0], pair.preprocessing)
    return not read.skipped and paper.is_paper_work(pair, read.pixels[0])


def bring_picture(picked: Selection, _: Shown) -> None:
    """Draw the box for the visitor's own pictures, and what was wrong with the last ones."""
    tray = uploads.tray()

    def dropped() -> None:
        if tray.drops and _is_paper_work(picked.pair, tray.drops[0]):
            url.update(view="draw", menu=None, set=uploads.SET, image=tray.drops[0].id(0), page=None)
        elif tray.drops:
            url.update(set=uploads.SET, image=None, page=None)

    uploads.box("Drop in a picture (JPEG, PNG and the like), several, or a zip of them", dropped)
    problems = [tray.refusal] * bool(tray.refusal)
    if tray.drops:
        newest = picked.scored_uploads()[tray.drops[0]]
        problems += [*newest.warnings, *(f"Left out: {why}" for why in newest.left_out.values())]
        params: dict[str, object] = {"view": "new", "detector": url.get("detector") or None}
        navigation.link("collection", "All your pictures in one table", params, icon=":material/table_rows:")
    for problem in problems[:MAX_PROBLEMS]:
        st.warning(words.markdown(problem), icon=":material/warning:")
