"""Marks: setting and undoing them, refitting on them, and the lists that follow from them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from malcom.collection import findings
from malcom.collection.marks import FITTED, FLAGGED, image_list
from malcom.pairs import IN_DISTRIBUTION, judging
from malcom.pairs.marks_file import IGNORED, NORMAL
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom_dashboard import jobs, look, registry, ui, uploads, url, visitor, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.dropped_images import Drop
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.collection.compute import Shown
from malcom_dashboard.pages.collection.new import images as new_images
from malcom_dashboard.pages.collection.new.compute import Judge, verdict_frame
from malcom_dashboard.pages.collection.opened import Opened, is_owner, show_on_map
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import verdicts

SHOWN = 24
LASSO = ":material/lasso_select:"
FLIPS = {(FLAGGED, NORMAL), (NORMAL, FLAGGED)}
CHANGES = {
    (FLAGGED, NORMAL): "No longer flagged",
    (NORMAL, FLAGGED): "Newly flagged",
    (FLAGGED, FITTED): "Flagged before, and now fitted on",
    (FLAGGED, IGNORED): "Flagged before, and now ignored",
}


def attempt(change: Callable[..., None], *arguments: object) -> None:
    """Call `change` for a button, and say so if the marks cannot be written."""
    try:
        change(*arguments)
    except MalcomError as error:
        st.toast(words.markdown(error), icon=":material/error:", duration="infinite")


def marks_of(opened: Opened, shown: Shown, rows: np.ndarray) -> np.ndarray:
    """Return the mark of each of the `rows` of `shown`, or ""."""
    added = opened.entry.marks.of(paths) if len(paths := shown.frame["path"][len(opened.marks) :]) else []
    return np.concatenate([opened.marks, np.array(added, object)])[rows]


def normal_class(opened: Opened) -> str:
    """Return the class that is called normal, or "". Where there is one, that mark names it."""
    return next((name for name in opened.collection.classes if name.casefold() == NORMAL), "")


def labels(opened: Opened) -> pd.Series:
    """Return each row's class: that of its mark, or else of its folder."""
    named = pd.Series(opened.marks).replace({NORMAL: normal_class(opened), IGNORED: ""})
    return opened.collection.frame["label"].where(named == "", named)


def mark_bar(opened: Opened, shown: Shown, rows: np.ndarray) -> None:
    """Draw the buttons that mark the `rows` of `shown`, for a visitor who may."""
    own = rows[rows < len(opened.collection)]
    dropped = [origin for row in rows[rows >= len(opened.collection)] if (origin := shown.origin(row))]
    if not (is_owner() and (len(own) or dropped)):  # generated images cannot be marked
        return

    def set_marks(to: str | None) -> None:
        kept = [drop.keep(index, registry.keep_pictures) for drop, index in dropped]
        opened.entry.marks.set([*shown.frame["path"].iloc[own], *kept], to)

    def mark_class() -> None:
        if chosen := st.session_state["mark-class"]:
            st.session_state["mark-class"] = None
            attempt(set_marks, chosen)

    with st.container(key="mark-bar", horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.html(tag("b", "Mark as"), width="content")
        for mark in (NORMAL, IGNORED):
            st.button(mark.capitalize(), on_click=attempt, args=(set_marks, mark))
        classes = sorted({*opened.collection.classes, *opened.marks} - {"", NORMAL, IGNORED})
        box: dict[str, Any] = {
            "placeholder": "Class",
            "accept_new_options": True,
            "label_visibility": "collapsed",
        }
        st.selectbox(
            "Mark as the class", classes, None, key="mark-class", on_change=mark_class, width=105, **box
        )
        if any(marks_of(opened, shown, rows)):
            st.button("Unmark", on_click=attempt, args=(set_marks, None), type="tertiary")
        undo_button(opened)
    if not all(drop.paths[index] for drop, index in dropped):
        st.caption("Marking an uploaded picture keeps a copy of its upload beside the marks.")


def offer_selection(opened: Opened, shown: Shown, rows: np.ndarray) -> None:
    """Draw the download of the `rows` of `shown`, unless none of them has a path."""
    is_remote = visitor.current().remote
    if len(about := shown.frame.iloc[rows].loc[lambda frame: frame["path"] != ""]):

        def as_list() -> bytes:
            ordered = about.sort_index()
            return _list_file(ordered, labels(opened).reindex(ordered.index, fill_value=""), is_remote)

        hint = "The selected images, as a list that a pair file can name."
        ui.download("List", "selection.csv", as_list, icon=":material/download:", type="tertiary", help=hint)


def undo_button(opened: Opened) -> None:
    """Draw Undo, if there is a change of marks to take back."""
    if is_owner() and (marks := opened.entry.marks).can_undo:
        st.button("Undo", icon=":material/undo:", type="tertiary", on_click=attempt, args=(marks.undo,))


def _paths(about: pd.DataFrame, is_remote: bool) -> pd.Series:
    """A remote visitor is not told where the images lie on the server."""
    return about["name" if is_remote else "path"]


def _list_file(about: pd.DataFrame, classes: pd.Series, is_remote: bool) -> bytes:
    return image_list(_paths(about, is_remote), classes).encode("utf-8-sig")  # or Excel misreads accents


def offer_report(opened: Opened) -> None:
    """Draw the download of the table that `malcom audit` writes."""
    report = opened.report.assign(path=_paths(Shown(opened.collection).frame, visitor.current().remote))
    ui.download(
        "Findings, before marks",
        "findings.csv",
        lambda: findings.report_csv(report),
        icon=":material/download:",
        help="The table that `malcom audit` writes. Only the cleaned list follows your marks.",
    )


def selections(opened: Opened, shown: Shown) -> dict[str, tuple[str, np.ndarray]]:
    """Return titles and rows of `shown`: those whose verdict the last refit changed, then each mark's."""
    named, (_, changed) = {}, _last_refit(opened)
    for before, after in sorted(
        set(zip(changed["before"], changed["after"], strict=True)), key=lambda it: it not in FLIPS
    ):
        paths = changed["path"][(changed["before"] == before) & (changed["after"] == after)]
        title = CHANGES.get((before, after), "Flagged now, and without a verdict before")
        named[f"{before}-to-{after}"] = title, np.flatnonzero(pd.Index(shown.ids).isin(paths))
    marks = marks_of(opened, shown, np.arange(len(shown.frame)))
    for mark in sorted(set(marks) - {""}):
        named[f"marked-{mark}"] = f"Marked as {mark}", np.flatnonzero(marks == mark)
    return named


def _last_refit(opened: Opened) -> tuple[str, pd.DataFrame]:
    """The title of the detector whose verdicts were compared, and `changed_verdicts`."""
    none = "", pd.DataFrame(columns=["path", "before", "after"])
    return opened.picked.pair.sets.memo.peek("refit") or none


def render(opened: Opened) -> None:
    """Draw the cleaned list, the refit and what it changed, and the marks so far."""
    with st.container(key="corrections", horizontal=True):
        with st.container(border=True):
            _cleaned_list(opened)
        with st.container(border=True), ui.errors_as_sentences():
            _refit(opened)
    shown, placed = Shown(opened.collection), {}
    # Pictures that were dropped for another pair should not start this pair's pass.
    if uploads.tray().drops and all(map(opened.picked.pair.is_ready, IN_DISTRIBUTION)):
        shown = Shown(opened.collection, new_images.named(opened.picked, uploads.SET))
        placed = {"with": uploads.SET}
    show = partial(show_on_map, **placed)
    for place, (name, (title, rows)) in enumerate(selections(opened, shown).items()):
        if not len(some := rows[:SHOWN]):
            continue
        with st.container(key=f"group-{place}", gap="xxsmall"):
            with st.container(horizontal=True, vertical_alignment="center"):
                st.html(tag("h3", f"{title}: {len(rows):,}"), width="content")
                select = partial(show, select=name)
                st.button(
                    "Select on the map", f"select-{place}", type="tertiary", icon=LASSO, on_click=select
                )
            about: dict[str, Any] = {
                "label": title,
                "titles": shown.frame["name"].iloc[some].tolist(),
                "size": 76,
            }
            gallery(
                shown.thumbnails(some),
                some.tolist(),
                key=f"of-{place}",
                on_pick=lambda row: show(row=row),
                **about,
            )


def _cleaned_list(opened: Opened) -> None:
    frame, marks = Shown(opened.collection).frame, opened.marks
    is_kept = opened.report["keep"].reindex(frame.index, fill_value=False).to_numpy(bool)
    kept = (is_kept | (marks != "")) & (marks != IGNORED)
    faulty = np.sum(~kept & (marks == "") & ~frame["ood"])
    st.html(tag("h3", "The cleaned list"))
    left_out = {"ignored": np.sum(marks == IGNORED), "unmarked, with a finding or unreadable": faulty}
    reasons = "; ".join(f"{count:,} {why}" for why, count in left_out.items() if count)
    st.write(
        f"It has **{words.count(int(kept.sum()), 'image')}**." + f" Left out: {reasons}." * bool(reasons)
    )
    as_list = partial(_list_file, frame[kept], labels(opened)[kept], visitor.current().remote)
    with st.container(horizontal=True):
        ui.download("Cleaned list", "cleaned.csv", as_list, icon=":material/download:", type="primary")
        offer_report(opened)
    where = " Save it beside the folder or zip that you dropped." * bool(opened.entry.uploads)
    st.caption(f'A pair file can name it, as `train = "cleaned.csv"`.{where} Your files are never changed.')


def _refit(opened: Opened) -> None:
    entry, picked = opened.entry, opened.picked
    st.html(tag("h3", "Learn from the marks"))
    if not is_owner():
        st.write("Visitors cannot mark images here. To mark your own, run `malcom FOLDER` on your machine.")
        return
    marks, (title, changed) = opened.all_marks, _last_refit(opened)
    if is_stale := marks != picked.pair.sets.marks:
        st.write("The marks have changed since the detectors were fitted.")
    elif title:
        flips = sum(each in FLIPS for each in zip(changed["before"], changed["after"], strict=True))
        st.write(f"Refitted. {words.markdown(title)} changed **{words.count(flips, 'verdict')}**.")
    elif marks:
        st.write(f"The detectors are fitted with {words.count(len(marks), 'mark')} applied.")
    else:
        st.write("Nothing is marked yet. Lasso some images on the map, or answer a finding.")
    with st.container(horizontal=True, vertical_alignment="center"):
        refits = st.button(
            "Refit",
            icon=":material/refresh:",
            type="primary" if is_stale else "secondary",
            disabled=not is_stale,
        )
        undo_button(opened)
    if marks:
        ui.caption(f"The marks are kept in {entry.marks.path}")
    if refits or jobs.find(("refit", entry)):
        picked.prepare()
        asked = verdicts.asked_detector(picked), verdicts.asked_rate(picked) if url.get("rate") else None
        work = partial(_apply_marks, opened, list(uploads.tray().drops), *asked)
        jobs.run(("refit", entry), "Refitting on the marks", work, keep=False)
        st.rerun()


def _apply_marks(
    opened: Opened, drops: list[Drop], detector: str, rate: float | None, progress: Progress
) -> None:
    """Refit, and leave with the new pair which verdicts changed, also those on the pictures of `drops`."""

    def judged(picked: Selection) -> pd.Series:
        judge = Judge.of_pair(picked.pair, detector, rate or judging.usual_rate(picked.pair))
        frame = verdict_frame(judge, picked.score(drops, progress))
        return frame["ood"].map({True: FLAGGED, False: NORMAL}).mask(frame["fitted_on"], FITTED)

    picked = opened.picked
    has_pictures = picked.pair.has_threshold and any(
        len(each.table) for each in picked.score(drops, progress).values()
    )
    before = judged(picked) if has_pictures else None
    changed = registry.apply_marks(opened.entry, progress, detector, rate)
    pair = registry.open_entry(opened.entry, picked.reference).variant(detectors=[detector])
    if has_pictures:
        both = pd.DataFrame({"before": before, "after": judged(replace(picked, pair=pair))})
        both = both[(both["before"] == FLAGGED) != (both["after"] == FLAGGED)]
        changed = pd.concat([changed, both.reset_index(names="path")])
    pair.sets.memo.forget(lambda key: key == "refit")
    pair.sets.memo.get("refit", lambda: (look.line(detector).title, changed))
