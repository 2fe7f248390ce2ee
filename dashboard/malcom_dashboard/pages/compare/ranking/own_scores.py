"""A visitor's own scores on the Compare page. They stay in that visitor's session."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np
import streamlit as st

from malcom.analysis.comparison import Contender
from malcom.scorers.metrics import evaluate
from malcom.support.memo import Memo
from malcom_dashboard import ui, words
from malcom_dashboard.look import LineStyle
from malcom_dashboard.pages.compare import csv_files, results
from malcom_dashboard.pages.compare.figures import OWN_COLOURS
from malcom_dashboard.pages.compare.outside_scores import (
    ANY_OOD_SET,
    MAX_MEGABYTES,
    OutsideScores,
    read_score_file,
)
from malcom_dashboard.selection import Selection

T = TypeVar("T")


@dataclass
class Upload:
    """An uploaded file of scores, with the visitor's choices about it."""

    id: str
    name: str
    content: bytes
    ood: str
    """The OOD set that scores belong to if the file names none."""
    # Widgets forget their values on another page, so the choices are kept here.
    columns: list[str] | None = None
    turned: dict[str, bool] = field(default_factory=dict)
    results: Memo = field(default_factory=Memo)


@dataclass(frozen=True)
class OwnDetector:
    """One column of an uploaded file, shown as a detector."""

    upload: Upload
    scores: OutsideScores
    style: LineStyle
    higher_is_in: bool

    def against(self, picked: Selection, ood: str) -> Contender | None:
        """None if the file has no scores for this OOD set."""
        if ood != self.upload.ood and ood not in self.scores.scores:
            return None

        def match() -> Contender | None:
            found = self.scores.against(picked.pair, ood, self.higher_is_in)
            return found and replace(found, name=self.style.title)

        return self.once("contender", ood, match)

    def as_compared(self) -> OutsideScores:
        """Return the scores as the page uses them: under its title, higher for more OOD, by set's name."""

        def named(by_set: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {self.upload.ood if name == ANY_OOD_SET else name: each for name, each in by_set.items()}

        sign, given = -1 if self.higher_is_in else 1, self.scores
        scores = {name: sign * each for name, each in named(given.scores).items()}
        return replace(
            given, name=self.style.title, scores=scores, indices=given.indices and named(given.indices)
        )

    def once(self, what: str, ood: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, kept with the upload for this column and direction, `what` and `ood`."""
        return self.upload.results.get((what, self.scores.name, self.higher_is_in, ood), compute)


def own_detectors(picked: Selection) -> list[OwnDetector]:
    """Draw the panel that takes a file, and return the columns of it that are to be compared."""
    uploads: dict[str, Upload] = st.session_state.setdefault("own scores", {})
    key = f"own-scores-{picked.id}"

    def changed() -> None:
        uploads.clear()
        if file := st.session_state[key]:
            uploads[picked.id] = Upload(file.file_id, file.name, file.getvalue(), picked.ood)

    with st.expander("Add your own detector's scores", icon=":material/upload_file:", key="own-panel"):
        how, where = st.columns(2, gap="medium")
        how.markdown(
            "Fill in the template's last column, higher for more OOD, to be compared image by image. "
            "A file with just the columns `ood` (1 or 0) and `score` works too, unpaired."
        )
        with how:
            template = partial(csv_files.template_csv, picked.pair, results.scored_sets(picked))
            ui.download("Template (CSV)", "template.csv", template)
        file = where.file_uploader(
            "Your scores", ["csv", "tsv", "txt"], key=key, on_change=changed, max_upload_size=MAX_MEGABYTES
        )
        upload = uploads.get(picked.id)
        if upload and not file:  # the visitor has been to another page
            where.button(
                f"Remove {words.markdown(upload.name)}", icon=":material/close:", on_click=uploads.clear
            )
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
    columns = upload.results.get(
        "file", lambda: read_score_file(upload.content, upload.name, picked.pair)
    ).columns
    if len(columns) == 1:
        return columns
    new = [column for column in columns if column not in picked.detectors] or columns
    label = f"Columns of {words.markdown(upload.name)} to compare"
    default = new[:2] if upload.columns is None else upload.columns
    labels = dict(zip(columns, words.told_apart(columns, 16), strict=True))
    upload.columns = st.multiselect(
        label,
        columns,
        default,
        labels.__getitem__,
        key=f"columns-{upload.id}",
        max_selections=len(OWN_COLOURS),
    )
    return upload.columns


def _choose_set(picked: Selection, upload: Upload) -> None:
    """Scores that name no OOD set belong to one: at first, that on screen when they were uploaded."""
    if ANY_OOD_SET in upload.results["file"].sets:
        names, key = list(picked.ood_sets), f"set-{upload.id}"
        label = f"The OOD scores of {words.markdown(upload.name)} are for"
        upload.ood = st.selectbox(label, names, names.index(upload.ood), key=key, width=320)


def _introduce(picked: Selection, upload: Upload, column: str, colour: str) -> OwnDetector:
    """Say how a column was understood, and offer to turn it round."""
    scores = upload.results.get(("column", column), lambda: upload.results["file"].read(column))
    own = OwnDetector(upload, scores, LineStyle(f"{column} (yours)", colour), higher_is_in=False)
    if (contender := own.against(picked, picked.ood)) is None:
        covered = ", ".join(name for name in picked.ood_sets if own.against(picked, name))
        text = f"{upload.name} has no {column!r} scores for {picked.ood}, only for {covered}."
        st.info(words.markdown(text), icon=":material/info:")
        return replace(own, higher_is_in=upload.turned.get(column, False))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{words.markdown(column)}**: {words.markdown(_reading(picked, scores, contender))}")
        label = f"Higher {words.markdown(column)} means normal"
        turned = st.toggle(label, upload.turned.get(column, False), key=f"turn-{upload.id}-{column}")
    upload.turned[column] = turned
    auroc = own.once("metrics", picked.ood, lambda: evaluate(contender.in_scores, contender.out_scores)).auroc
    if auroc < 0.5 and not turned:
        st.warning(
            f"{words.markdown(column)} is worse than chance here (AUROC {100 * auroc:.1f}). If it is a "
            "confidence, higher for normal images, use the switch above: its AUROC is then "
            f"{100 - 100 * auroc:.1f}.",
            icon=":material/swap_vert:",
        )
    return replace(own, higher_is_in=turned)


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
