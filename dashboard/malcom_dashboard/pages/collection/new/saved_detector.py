"""A saved detector in place of the pair's. It has a network of its own, and so a map of its own."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import streamlit as st

from malcom.analysis.heat_maps import Picture, heat_map
from malcom.collection.projection import project
from malcom.data.preprocessing import Preprocessing
from malcom.detectors import Detector
from malcom.support.errors import CannotLocateError, MalcomError
from malcom.support.paths import user_path
from malcom.support.progress import Progress
from malcom_dashboard import jobs, look, server, ui, uploads, url, visitor, words
from malcom_dashboard.dropped_images import Drop, Files, Scored
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.collection import compute, figures
from malcom_dashboard.pages.collection.compute import NewImages
from malcom_dashboard.pages.collection.map import image_map, inside
from malcom_dashboard.pages.collection.new.compute import Judge, open_detector

STATE, REFUSAL = "saved-detector", "refused-detector"
PICTURE_SIDE = 480


@dataclass(frozen=True, eq=False)
class Saved:
    """An open detector, and the name of its file."""

    name: str
    detector: Detector

    @property
    def preprocessing(self) -> Preprocessing:
        """How it reads images."""
        assert self.detector.extractor_.preprocessing is not None
        return self.detector.extractor_.preprocessing

    @property
    def judge(self) -> Judge:
        """It judges at the rate that it was saved with."""
        calibrated = self.detector.calibrated_
        rate = None if calibrated.held_out_scores is None else calibrated.false_alarm_rate
        return Judge(calibrated, rate, self.detector.extractor_.shown_classes)

    def score(self, drops: list[Drop]) -> dict[Drop, Scored]:
        """Pass the pictures of `drops` through its network, as a job."""
        drops = list(drops)

        def work(progress: Progress) -> dict[Drop, Scored]:
            return {drop: drop.score(self.detector.extractor_, self, progress) for drop in drops}

        return jobs.run((self, *drops), "Scoring", work, keep=False, long=False)


def current() -> Saved | None:
    """Return the detector that this visitor has opened, if any."""
    return visitor.current().state.get(STATE)


def draw_inputs() -> None:
    """Draw the two ways to bring a saved detector: its path, or an upload."""

    def typed() -> None:
        if path := typed_path("detector-path"):
            _open(path)

    label = "The path of a saved detector, to judge in place of this pair's"
    st.text_input(label, key="detector-path", on_change=typed)
    uploads.emptying_box("Or upload it, together with any checkpoint that it needs", "detector", _open)


def typed_path(key: str) -> Path | None:
    """Take the path out of the text box `key`; None if that is empty."""
    text, st.session_state[key] = st.session_state[key].strip().strip("\"'"), ""
    return user_path(text).absolute() if text else None


def _open(files: Files | Path) -> None:
    try:
        visitor.current().state[STATE] = Saved(*open_detector(files, server.settings.device))
    except MalcomError as error:
        st.session_state[REFUSAL] = str(error)


def draw_choice(saved: Saved) -> None:
    """Name the `saved` detector, and offer the way back to the pair's."""
    ui.caption(f"Judged by the saved detector {saved.name}")
    st.button(
        "Use the pair's detector",
        icon=":material/close:",
        on_click=visitor.current().state.pop,
        args=(STATE, None),
    )


def draw_picture(saved: Saved, drop: Drop, index: int) -> None:
    """Draw picture `index` of `drop`, under its heat map if the `saved` detector has one."""
    picture = Picture.read(drop.images, index, saved.preprocessing, PICTURE_SIDE)
    try:
        heat = heat_map(saved.detector, picture)
        shown = heat.overlay()
        remark = "Colour shows where it is unusual." + " Defects are outlined in white." * bool(heat.defects)
    except CannotLocateError:
        shown, remark = picture.original, ""
    st.html(tag("figure.judged", figures.picture(shown, drop.images.name(index)), tag("figcaption", remark)))


def draw_map(saved: Saved, new: NewImages, kinds: list[np.ndarray], chosen: tuple[Drop, int]) -> list[str]:
    """Draw the map of the `new` images, coloured by their `kinds`. Return the ids of those in the lasso."""
    indices, origins = new.table.indices, [new.origins[index] for index in new.table.indices]
    key = ("map", id(saved), *dict.fromkeys(drop.id(0) for drop, _ in origins))
    points = jobs.run(key, "Drawing the map", partial(project, new.table.embedding), long=False).points
    source, outline = compute.read_lasso(url.get("lasso")[: url.MAX_TEXT])
    selected = inside(points, outline) if source == STATE else np.zeros(0, int)
    image_map(
        points,
        lambda places: new.images.read(indices[places], saved.preprocessing).pixels,
        key="map",
        colour=compute.kind_names(kinds, pd.RangeIndex(len(points)), "Not flagged"),
        names=[drop.images.name(index) for drop, index in origins],
        palette={"Not flagged": look.NEUTRAL},
        selected=selected,
        current=origins.index(chosen),
        height=420,
        on_lasso=lambda _, corners: url.update(lasso=compute.lasso_text(STATE, corners), page=None),
        on_pick=lambda place: setattr(uploads.tray(), "chosen", origins[place]),
    )
    ui.caption(f"A map of these {words.count(len(points), 'picture')}. A lasso narrows the list.")
    return [origins[place][0].id(origins[place][1]) for place in selected]
