"""The pictures that a visitor has uploaded, kept so that every page can show them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import streamlit as st

from malcom.data.sets import ImageSet
from malcom.support.errors import MalcomError
from malcom_dashboard import server, visitor
from malcom_dashboard.dropped_images import Drop, Files

SET = "uploads"
"""The value of the URL's `set` parameter for these pictures."""
MAX_IMAGES = 2000
MAX_IN_A_CLASSROOM = 200
MAX_DROPS = 50


@dataclass
class Tray:
    """What a visitor has dropped, newest first. It outlives the upload box, which empties between pages."""

    drops: list[Drop] = field(default_factory=list)
    version: int = 0
    """Part of widgets' keys, so that a new drop empties the box and the table's selection."""
    refusal: str = ""
    chosen: tuple[Drop, int] | None = None

    def add(self, files: Files | ImageSet, masks: Mapping[str, np.ndarray] | None = None) -> None:
        """Take `files`, as a `Drop` does, and any `masks`. `refusal` says what was not kept."""
        limit = MAX_IN_A_CLASSROOM if server.settings.read_only else MAX_IMAGES
        self.version, self.refusal, self.chosen = self.version + 1, "", None
        try:
            self.drops.insert(0, Drop(files, limit, masks))
        except MalcomError as error:
            self.refusal = str(error)
        while len(self.drops) > MAX_DROPS or sum(len(drop.images) for drop in self.drops) > limit:
            self.drops.pop()
            self.refusal = "The oldest pictures were taken off the list to make room."

    def clear(self) -> None:
        """Forget every picture."""
        self.drops, self.version, self.refusal, self.chosen = [], self.version + 1, "", None

    def find(self, id_: str) -> tuple[Drop, int] | None:
        """The drop and the index that `Drop.id` gave this id, if the picture is still here."""
        places = ((drop, index) for drop in self.drops for index in range(len(drop.images)))
        return next(((drop, index) for drop, index in places if drop.id(index) == id_), None)


def tray() -> Tray:
    """This visitor's pictures."""
    return visitor.current().state.setdefault("tray", Tray())


def box(label: str, on_drop: Callable[[], object]) -> None:
    """Draw an upload box that adds its files to this visitor's tray, and then calls `on_drop`."""
    key = f"pictures-{tray().version}"

    def dropped() -> None:
        if files := st.session_state[key]:
            tray().add([(file.name, file.getvalue()) for file in files])
            on_drop()

    megabytes = server.VISITOR_MEGABYTES if server.settings.exposed else None
    st.file_uploader(label, accept_multiple_files=True, key=key, on_change=dropped, max_upload_size=megabytes)
