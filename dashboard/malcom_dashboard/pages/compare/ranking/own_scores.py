"""Take a file of a visitor's own scores, to be ranked beside ours. It stays in that visitor's session."""

from dataclasses import replace
from functools import partial

import streamlit as st

from malcom.analysis.comparison import Contender
from malcom_dashboard import look, ui, words
from malcom_dashboard.look import LineStyle
from malcom_dashboard.pages.compare import csv_files, widgets
from malcom_dashboard.pages.compare.outside_scores import (
    ANY_OOD_SET,
    MAX_MEGABYTES,
    OutsideScores,
    read_score_file,
)
from malcom_dashboard.pages.compare.ranking.compute import OwnDetector, Upload
from malcom_dashboard.selection import Selection

OWN_COLOURS = (look.ACCENT, "#7A9A01", "#E0245E", "#00B8C4")


def own_detectors(picked: Selection, toolbar: ui.Place) -> list[OwnDetector]:
    """Offer an upload in `toolbar`, and return the columns of the uploaded file that are to be compared."""
    uploads: dict[str, Upload] = st.session_state.setdefault("own scores", {})
    key = f"own-scores-{picked.id}"

    def changed() -> None:
        uploads.clear()
        if file := st.session_state[key]:
            uploads[picked.id] = Upload(file.file_id, file.name, file.getvalue(), picked.ood)

    with toolbar.popover("Add your own scores", icon=":material/upload_file:"):
        st.markdown(
            "Fill in the template's last column, higher for more OOD, to be compared image by image. "
            "A file with just the columns `ood` (1 or 0) and `score` works too, unpaired."
        )
        template = partial(csv_files.template_csv, picked.pair, widgets.scored_sets(picked))
        ui.download("Template (CSV)", "template.csv", template)
        file = st.file_uploader(
            "Your scores", ["csv", "tsv", "txt"], key=key, on_change=changed, max_upload_size=MAX_MEGABYTES
        )
        upload = uploads.get(picked.id)
        if upload and not file:  # the box is empty after a visit to another page
            label = f"Remove {words.markdown(upload.name)}"
            st.button(label, icon=":material/close:", on_click=uploads.clear)
    found: list[OwnDetector] = []
    with st.container(key="own-detectors", gap="xsmall"), ui.errors_as_sentences():
        if upload:
            with st.container(horizontal=True):
                columns = _choose_columns(picked, upload)
                _choose_set(picked, upload)
            for number, column in enumerate(columns):
                with ui.errors_as_sentences():
                    found.append(_introduce(picked, upload, column, OWN_COLOURS[number]))
    return found


def _choose_columns(picked: Selection, upload: Upload) -> list[str]:
    read = partial(read_score_file, upload.content, upload.name, picked.pair)
    columns = upload.results.get("file", read).columns
    if len(columns) == 1:
        return columns
    new = [column for column in columns if column not in picked.detectors] or columns
    label = f"Columns of {words.markdown(upload.name)} to compare"
    default = new[:2] if upload.columns is None else upload.columns
    labels = dict(zip(columns, words.told_apart(columns, 16), strict=True))
    key, most = f"columns-{upload.id}", len(OWN_COLOURS)
    upload.columns = st.multiselect(label, columns, default, labels.__getitem__, key=key, max_selections=most)
    return upload.columns


def _choose_set(picked: Selection, upload: Upload) -> None:
    """Ask which OOD set the scores are for, if the file names none. The default is the set at upload."""
    if ANY_OOD_SET in upload.results["file"].sets:
        names, key = list(picked.ood_sets), f"set-{upload.id}"
        label = f"The OOD scores of {words.markdown(upload.name)} are for"
        upload.ood = st.selectbox(label, names, names.index(upload.ood), key=key, width=320)


def _introduce(picked: Selection, upload: Upload, column: str, colour: str) -> OwnDetector:
    """Say how a column was read, and offer to reverse its direction."""
    scores = upload.results.get(("column", column), lambda: upload.results["file"].read(column))
    own = OwnDetector(upload, scores, LineStyle(f"{column} (yours)", colour), higher_is_in=False)
    if (contender := own.contender(picked.pair, picked.ood)) is None:
        covered = ", ".join(own.contenders(picked.pair, picked.ood_sets))
        text = f"{upload.name} has no {column!r} scores for {picked.ood}, only for {covered}."
        st.info(words.markdown(text), icon=":material/info:")
        return replace(own, higher_is_in=upload.reversed.get(column, False))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{words.markdown(column)}**: {words.markdown(_reading(picked, scores, contender))}")
        label = f"Higher {words.markdown(column)} means normal"
        is_reversed = st.toggle(label, upload.reversed.get(column, False), key=f"turn-{upload.id}-{column}")
    upload.reversed[column] = is_reversed
    if not is_reversed and (auroc := own.metrics(contender).auroc) < 0.5:
        st.warning(
            f"{words.markdown(column)} is worse than chance here (AUROC {100 * auroc:.1f}). If it is a "
            "confidence, higher for normal images, use the switch above: its AUROC is then "
            f"{100 - 100 * auroc:.1f}.",
            icon=":material/swap_vert:",
        )
    return replace(own, higher_is_in=is_reversed)


def _reading(picked: Selection, scores: OutsideScores, contender: Contender) -> str:
    counts = f"{len(contender.in_scores):,} normal and {len(contender.out_scores):,} OOD scores"
    skipped = f" {words.count(scores.empty_cells, 'empty cell')} skipped." if scores.empty_cells else ""
    if contender.paired:
        return f"{counts}, matched to ours image by image.{skipped}"
    if scores.indices is not None:
        ours = " and ".join(f"{len(picked.pair.features(name)):,}" for name in ("test", picked.ood))
        why = f"they do not cover our {ours} images"
    else:
        why = "the file does not say which images they are"
    return f"{counts}, compared unpaired: {why}.{skipped}"
