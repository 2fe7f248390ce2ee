"""The pairs made on *Your data*: how to use the picked one, and a list to rename and remove them."""

import os
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

import streamlit as st

from malcom.data.locations import resolve
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, rate_in_words
from malcom.pairs import IN_DISTRIBUTION, Pair, judging, saved
from malcom.pairs.good_images import good_images
from malcom.pairs.marked import without_marks
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom_dashboard import jobs, look, navigation, registry, selection, ui, url, visitor, words
from malcom_dashboard.fitted_files import DetectorDownload, detector_download
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.your_data import figures
from malcom_dashboard.pages.your_data.form import MAX_NAME, offer_test_images

DOWNLOAD = ":material/download:"

_downloads: "WeakKeyDictionary[Pair, DetectorDownload]" = WeakKeyDictionary()


def hold(owner: visitor.Visitor, pair: Pair, fitted: DetectorDownload) -> str:
    """Keep a fitted pair in memory for one visitor, and return its id."""
    pair.name, _downloads[pair] = fitted.file.name, fitted
    return registry.add_own(pair, owner)


def pick(id_: str | None) -> None:
    """Put a pair in the URL, or None for the default one."""
    url.update(**dict.fromkeys([*selection.OF_A_PAIR, "ood"]), pair=id_)


def draw_ready(entry: registry.OfferedPair, picked: selection.Selection) -> None:
    """Draw the picked pair's figures, files and commands."""
    picked.prepare()
    pair, done = picked.pair, _fitted_files(entry)
    name, rate = pair.default_detector, picked.rate if pair.has_threshold else DEFAULT_FALSE_ALARM_RATE
    values = {"Detector": look.line(name).title}
    accuracy = judging.accuracy(pair)
    if accuracy is not None and judging.predictions_matter(pair) and pair.has_threshold:
        values[judging.accuracy_title(pair)] = f"{accuracy:.1%}"
    fitted_on = good_images(pair.sets).names if pair.sets.leaves_one_out else ["train"]
    values["Fitted on"] = words.count(sum(len(pair.features(each)) for each in fitted_on), "image")
    if pair.has_threshold and "test" not in fitted_on:
        flagged = judging.p_values(pair, name, "test") <= rate
        values["Test images flagged"] = f"{flagged.sum():,} of {len(flagged):,}"
    st.html(figures.facts(values))
    if pair.has_threshold:
        count = judging.calibration_count(pair)
        ui.caption(
            words.say(
                f"False alarms on new normal images: {rate_in_words(rate, count)}, with a threshold set on "
                f"{count:,} calibration images."
            )
        )
    else:
        st.info(selection.NO_VERDICTS, icon=":material/rule:")
    with st.container(horizontal=True, vertical_alignment="center"):
        if not pair.has_threshold:
            offer_test_images()
        if st.button("Judge new pictures", type="primary" if pair.has_threshold else "secondary"):
            navigation.go("collection", view="new")
        navigation.link("inspect", "Inspect", icon=":material/frame_inspect:")
        st.caption(f"It is picked in the sidebar. {_lifetime(entry)}", width="stretch")

    toml, detector = f"{done.stem}.toml", f"{done.stem}.detector.safetensors"
    weights = done.file.weights
    with st.container(key="halves-ready", horizontal=True, gap="medium"):
        if done.detector:
            with st.container(gap="xsmall"):
                megabytes = max(len(done.detector) / 1e6, 0.1)
                content = partial(_detector_at, registry.open_entry(entry), done, rate)
                ui.download(f"Detector ({megabytes:,.1f} MB)", detector, content, icon=DOWNLOAD)
                at_home = weights and Path(weights).is_relative_to(Path.home())
                beside = f" Save it beside {Path(weights).name}." if weights and not at_home else ""
                ui.caption(
                    f"Gives verdicts {words.at_rate(rate)}, without the dashboard or the training "
                    f"images.{beside}"
                )
                _command("score", detector, "PICTURES")
        with st.container(gap="xsmall"):
            ui.download(
                "Pair file", toml, lambda: done.file.to_toml().encode(errors="replace"), icon=DOWNLOAD
            )
            if entry.saved:
                ui.caption("The saved pair file works in every command that takes a pair.")
                if pair.has_threshold:
                    usual = judging.usual_rate(pair) if pair.sets.leaves_one_out else DEFAULT_FALSE_ALARM_RATE
                    other_rate = ["--false-alarm-rate", repr(rate)] * (rate != usual)
                    _command("fit", str(entry.source), "--out", detector, *other_rate)
                else:
                    _command("evaluate", str(entry.source))
            else:
                needs = f"Save it beside {', '.join(done.uploaded)}." if done.uploaded else ""
                ui.caption(f"Opens this pair again, with every page. {needs}")
                _command(toml)


def draw_list() -> None:
    """Draw the list of this visitor's pairs, if there are any."""
    entries, unreadable = registry.own_entries(), registry.unreadable_saved()
    if not (entries or unreadable):
        return
    with st.container(key="own-pairs", border=True, gap="xsmall"):
        st.html(tag("h2.own-step", "Your pairs"))
        if problem := st.session_state.pop("own-problem", None):
            st.error(words.markdown(problem), icon=":material/error:")
        for id_ in [*entries, *unreadable]:
            entry = entries.get(id_)
            name = entry.name if entry else id_
            where = unreadable.get(id_) or (str(entry.source) if entry and entry.saved else "In memory")
            with st.container(
                key=f"listed-pair-{id_}", horizontal=True, vertical_alignment="center", gap="xsmall"
            ):
                st.html(tag("p.own-pair", tag("b", name), tag("small", where)), width="stretch")
                if entry:
                    if st.button("Pick", key=f"pick-{id_}", disabled=url.get("pair") == id_):
                        pick(id_)
                        st.rerun()
                    _offer_rename(id_, name)
                _offer_removal(id_, name, is_saved=entry is None or entry.saved)


def _offer_rename(id_: str, name: str) -> None:
    box, typed = f"renaming-{id_}", f"new-name-{id_}-{name}"
    with st.popover("Rename", key=box, on_change="rerun"), st.form(f"rename-{id_}", border=False):
        st.text_input("New name", name, max_chars=MAX_NAME, key=typed)
        rename = partial(_change, box, lambda: registry.rename_own(id_, st.session_state[typed]))
        st.form_submit_button("Save the name", type="primary", on_click=rename)


def _offer_removal(id_: str, name: str, is_saved: bool) -> None:
    def remove() -> None:
        registry.remove_own(id_)
        if url.get("pair") == id_:
            pick(None)

    box = f"removing-{id_}"
    with st.popover("Remove", key=box, on_change="rerun"):
        st.markdown(f"Remove **{words.markdown(name)}**?")
        ui.caption(
            "This deletes its pair file, its detector and the copies of your uploads, and cannot be undone. "
            "Files and folders that you gave as paths stay as they are. A downloaded detector then needs "
            "its checkpoint beside it."
            if is_saved
            else "It cannot be brought back."
        )
        st.button("Remove for good", f"remove-{id_}", on_click=_change, args=(box, remove), type="primary")


def _change(box: str, action: Callable[[], None]) -> None:
    st.session_state[box] = False
    try:
        action()
    except MalcomError as error:  # a callback has no place on the page
        st.session_state["own-problem"] = str(error)


def _fitted_files(entry: registry.OfferedPair) -> DetectorDownload:
    pair = registry.open_entry(entry)
    file = entry.file or _downloads[without_marks(pair)].file

    def make(report: Progress) -> DetectorDownload:
        pair.prepare(IN_DISTRIBUTION, report)
        absolute = saved.with_paths(file, lambda path: resolve(path, file.folder).as_posix())
        return _downloads.setdefault(
            pair, detector_download(pair, absolute if entry.file and not entry.uploads else file)
        )

    done = jobs.run_unless(_downloads.get(pair), ("download", entry, id(pair)), "Fitting the detector", make)
    is_marked = pair.sets.marks and not visitor.current().remote
    marks = entry.marks.path.as_posix() if is_marked else done.file.marks
    return replace(done, file=replace(done.file, name=entry.name, marks=marks))


def _detector_at(pair: Pair, done: DetectorDownload, rate: float) -> bytes:
    if rate != DEFAULT_FALSE_ALARM_RATE:
        done = detector_download(pair, done.file, rate)
    assert done.detector is not None
    return done.detector


def _lifetime(entry: registry.OfferedPair) -> str:
    if entry.saved:
        return "It is saved on this machine, and will be here after a restart."
    until = "you leave" if visitor.current().remote else "the dashboard stops"
    return f"It is not saved: it lasts, for you alone, until {until}."


def _command(*arguments: str) -> None:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    st.code(join(["malcom", *arguments]), language=None, wrap_lines=True)
