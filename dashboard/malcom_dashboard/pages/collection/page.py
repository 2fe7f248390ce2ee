"""Try an image: drop in pictures, and get a verdict on each."""

from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from malcom.analysis.inspection import calibrated
from malcom.detectors import DEFECT_DETECTOR
from malcom.detectors.verdicts import COLUMNS
from malcom.pairs import Pair, judging
from malcom.support.text import csv_text
from malcom.table import FeatureTable
from malcom_dashboard import look, navigation, pixels, selection, server, ui, uploads, url, words
from malcom_dashboard.markup import join, tag
from malcom_dashboard.pages.inspect.explanation import explain
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import places, subjects, verdicts
from malcom_dashboard.shared.dropped_images import Drop, Scored, example_files, example_masks
from malcom_dashboard.uploads import Tray

MAX_NAMED = 20
ROW_HEIGHT = 40
ROWS_SHOWN = 8
SEEN_SIDE = 160


def render() -> None:
    """Draw the Try an image page."""
    ui.title("Try an image", "Drop in pictures, and see whether and where they differ from normal images.")
    picked = selection.current()
    picked.prepare()
    picked.check_threshold()
    tray = uploads.tray()
    name = _inbox(picked, tray)
    if tray.refusal:
        st.warning(words.markdown(tray.refusal), icon=":material/warning:")
    if not tray.drops:
        _what_is_normal(picked, tray)
        return

    scored, rate = picked.scored_uploads(), verdicts.asked_rate(picked)
    picked.require([name])
    left_out = [
        (drop.images.name(index), why)
        for drop, each in scored.items()
        for index, why in each.left_out.items()
    ]
    _name_unreadable([why for _, why in left_out])
    for warning in dict.fromkeys(text for each in scored.values() for text in each.warnings):
        st.warning(words.markdown(warning), icon=":material/warning:")
    frames = [
        _verdicts(picked.pair, name, rate, drop, each) for drop, each in scored.items() if len(each.table)
    ]
    if not frames:
        _summary(tray, pd.DataFrame(columns=[*COLUMNS, "verdict"]), left_out)
        return
    frame = pd.concat(frames, ignore_index=True)
    listed = list(zip(frame["drop"], frame["index"], strict=True))
    oddest_of_newest = int(frames[0]["score"].argmax())
    row = frame.iloc[listed.index(tray.chosen) if tray.chosen in listed else oddest_of_newest]

    subject = subjects.from_drop(picked, row["drop"], row["index"])
    with st.container(key="results"):
        card = st.container(key="card", border=True, gap="small")
        with st.container(key="list", gap="xsmall"):
            _summary(tray, frame, left_out)
            _table(tray, picked.pair, frame)
            if len(frame) > 1 and rate:
                detector = picked.pair.detector(name, rate)
                fitted_on = [
                    detector.was_fitted_on(each.table) for each in scored.values() if len(each.table)
                ]
                scores, flags, guesses = (frame[each].to_numpy() for each in ("score", "ood", "prediction"))
                ui.caption(str(detector.drift_of(scores, flags, guesses, np.concatenate(fitted_on))))
        with st.container(key="beside", gap=None):
            located = places.locate(picked, subject, name)
            with card:
                _card(picked, row, scored[row["drop"]].table, located)
            if located.place:
                places.show_place(located.place, subject)
    if url.toggle("Show why", "why", help="Splits this picture's score into layers and channels."):
        explain(picked, subject, name, with_map=False)


def _inbox(picked: Selection, tray: Tray) -> str:
    key = f"pictures-{tray.version}"

    def dropped() -> None:
        if files := st.session_state[key]:
            tray.add([(file.name, file.getvalue()) for file in files])

    with st.container(key="inbox", horizontal=True, vertical_alignment="bottom"):
        st.file_uploader(
            "Your pictures: JPEG, PNG and the like, or a zip of them",
            accept_multiple_files=True,
            key=key,
            on_change=dropped,
            max_upload_size=server.VISITOR_MEGABYTES if server.settings.exposed else None,
        )
        with st.container(width=210, gap="xsmall"):
            name = verdicts.pick_detector(picked, "Detector")
            if st.button(
                "Try some examples",
                icon=":material/casino:",
                width="stretch",
                type="secondary" if tray.drops else "primary",
            ):
                _add_examples(picked, picked.ood, tray)
    return name


def _add_examples(picked: Selection, ood: str, tray: Tray) -> None:
    drawn = picked.pair, ood, tray.version
    tray.add(example_files(*drawn), example_masks(*drawn))
    st.rerun()


def _what_is_normal(picked: Selection, tray: Tray) -> None:
    pair = picked.pair

    def sample() -> list[str]:
        indices = pair.features("train").indices
        some = pair.pixels("train", indices[:: max(1, len(indices) // 12)][:12])
        return [pixels.picture_url(each) for each in pixels.shrink(some, 256)]

    st.subheader("What counts as normal here")
    tiles = (tag("img.crisp", alt="A fitting image", src=each) for each in picked.remember("normal", sample))
    st.html(tag("div.normal-images", tiles))
    height, width = pair.preprocessing.size
    colour = "grey" if pair.preprocessing.channels == 1 else "colour"
    ui.caption(
        f"Some of the images that the detectors of {pair.name} were fitted on. Yours will be cut to the same "
        f"{height}×{width} {colour} pixels and judged against these."
    )
    if server.settings.read_only:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        navigation.link("your-model", "Use your own network and images", icon=":material/network_node:")
        if picked.spare_defects and not pair.tables.has_patches:
            hint = "Draws spots on test images and picks Patch k-NN, which runs the network again."
            if st.button("Find generated defects", icon=":material/target:", type="tertiary", help=hint):
                url.update(ood=picked.spare_defects[0], detector=DEFECT_DETECTOR)
                _add_examples(picked, picked.spare_defects[0], tray)


def _verdicts(pair: Pair, detector: str, rate: float | None, drop: Drop, scored: Scored) -> pd.DataFrame:
    table = scored.table
    judged = verdicts.judge(pair, detector, calibrated(pair, detector).score_table(table), rate)
    return pd.DataFrame(
        {
            "path": [drop.images.name(index) for index in table.indices.tolist()],
            "prediction": subjects.guesses(pair, table),
            "score": [each.score for each in judged],
            "p_value": [each.p for each in judged],
            "ood": [each.is_flagged for each in judged],
            "verdict": judged,
            "drop": np.full(len(table), drop, object),
            "index": table.indices,
            "picture": scored.thumbnails,
        }
    )


def _name_unreadable(messages: list[str]) -> None:
    if len(messages) == 1:
        st.warning(f"**Left out:** {words.markdown(messages[0])}", icon=":material/broken_image:")
    elif messages:
        lines = [f"- {words.markdown(message)}" for message in messages[:MAX_NAMED]]
        lines += [f"- and {len(messages) - MAX_NAMED:,} more"] * (len(messages) > MAX_NAMED)
        heading = f"**Left out: {len(messages):,} files that could not be read.**"
        st.warning("\n".join([heading, *lines]), icon=":material/broken_image:")


def _card(picked: Selection, row: pd.Series, table: FeatureTable, located: places.Located) -> None:
    features, seen = table.take(table.indices == row["index"]), located.subject.pixels
    verdict, figure = row["verdict"], join()
    if row["drop"].images.size_of(row["index"]) != seen.shape[:2]:
        title, small = "As the network sees it", pixels.shrink(seen[None], SEEN_SIDE)[0]
        figure = ui.captioned(small, title, alt=title, crisp=not pixels.is_photograph(seen))
    heading = {"ood": "Out of distribution", "normal": "Looks normal", "scored": "No verdict"}[verdict.kind]
    lines = [
        tag("p.name", row["path"]),
        tag(f"h2.{verdict.kind}", heading),
        tag("p", tag("b", verdict.claim), verdict.reason),
        tag("p", subjects.answer(picked.pair, features)),
        tag("p", subjects.not_seen(picked.pair, located.subject)),
    ]
    st.html(tag("div.verdict-card", figure, lines, role="status"))
    located.draw()
    asked = st.session_state.pop("leave-for-inspect", False)
    if st.button("Open in Inspect", icon=":material/frame_inspect:", type="primary") or asked:
        navigation.go(
            "inspect",
            set=uploads.SET,
            image=row["drop"].id(row["index"]),
            detector=url.get("detector") or None,
        )


def _summary(tray: Tray, frame: pd.DataFrame, left_out: list[tuple[str, str]]) -> None:
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        counts = f"**{words.count(len(frame), 'picture')}**"
        if len(frame) and (first := frame["verdict"][0]).rate:
            counts += f", {int(frame['ood'].sum()):,} flagged by {words.markdown(first.title)}"
        st.markdown(counts + (f", {len(left_out):,} left out" if left_out else ""), width="stretch")
        ui.download("CSV", "verdicts.csv", partial(_as_csv, frame, left_out), icon=":material/download:")
        st.button("Clear", icon=":material/delete:", on_click=tray.clear)


def _as_csv(frame: pd.DataFrame, left_out: list[tuple[str, str]]) -> str:
    """The rows of `malcom score --csv`, then one for each file that has an error and no verdict."""
    rows = [
        (path, guess, it.score, *((it.p, str(it.is_flagged).lower()) if it.rate else ("", "")), "")
        for path, guess, it in frame[["path", "prediction", "verdict"]].itertuples(index=False)
    ]
    rows += [(path, "", "", "", "", why) for path, why in left_out]
    return csv_text([*COLUMNS, "error"], rows)


def _table(tray: Tray, pair: Pair, frame: pd.DataFrame) -> None:
    key, title, rate = f"verdicts-{tray.version}", frame["verdict"][0].title, frame["verdict"][0].rate

    def choose(position: int) -> None:
        tray.chosen = (frame["drop"][position], frame["index"][position])

    def selected() -> None:
        for position, _ in st.session_state[key].selection.cells:
            choose(position)

    def opened() -> None:
        choose(st.session_state["inspect-row"].row)
        st.session_state["leave-for-inspect"] = True

    shown = frame[["picture", "path", "prediction"]].assign(
        verdict=frame["ood"].map({True: "OOD", False: "normal"}),
        unusual=[float(words.percent(1 - p).rstrip("%")) for p in frame["p_value"]],
        score=frame["score"],
        inspect=":material/frame_inspect:",
    )
    if not rate:
        shown = shown.assign(verdict="", unusual=np.nan)
    ood_style = f"color: {look.OOD_COLOUR}; font-weight: bold"
    columns = st.column_config
    st.dataframe(
        shown.style.map(lambda verdict: ood_style if verdict == "OOD" else "", subset=["verdict"]),
        key=key,
        hide_index=True,
        row_height=ROW_HEIGHT,
        height="content" if len(shown) <= ROWS_SHOWN else (ROWS_SHOWN + 1) * ROW_HEIGHT,
        on_select=selected,
        selection_mode="single-cell",
        column_order=["picture", "path", "verdict", "unusual", "score", "prediction", "inspect"],
        column_config={
            "picture": columns.ImageColumn("Picture", width=56),
            "path": columns.TextColumn("File", width=170),
            "verdict": columns.TextColumn("Verdict", width=60) if rate else None,
            "unusual": columns.NumberColumn("More unusual than", format="%.1f%%", width=122)
            if rate
            else None,
            "score": columns.NumberColumn("Score", format="%.2f", width=62),
            "prediction": columns.TextColumn("Taken for", width=100) if shown["prediction"].any() else None,
            "inspect": columns.ButtonColumn(
                "Inspect", width=58, type="tertiary", on_click=opened, key="inspect-row"
            ),
        },
    )
    about = "Click a row to see it, or a heading to sort."
    if rate:
        about += (
            f" {title} compares each picture with {judging.calibration_count(pair):,} held-out normal images, and "
            f"flags it as OOD past {words.percent(1 - rate)} of them. {verdicts.about_rate(pair, rate)}"
        )
    ui.caption(about)
