"""The pictures that a visitor has uploaded, kept so that every page can show them."""

import tarfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import streamlit as st
from streamlit.typing import UploadedFile

from malcom.data.sets import ImageSet
from malcom.support.errors import MalcomError
from malcom_dashboard import server, visitor
from malcom_dashboard.dropped_images import Drop, Files

SET = "uploads"
"""The value of the URL's `set` parameter for these pictures."""
MAX_IMAGES = 2000
MAX_IN_A_CLASSROOM = 200
MAX_DROPS = 50
PACKED_FOLDER = "dropped folder.tar"
"""The name under which Collection's folder_drop.js sends a folder."""


@dataclass
class Tray:
    """What a visitor has dropped, newest first. It outlives the upload box, which empties between pages."""

    drops: list[Drop] = field(default_factory=list)
    version: int = 0
    """Counts the changes, so that each set of examples is another."""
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

    def dropped(files: Files) -> None:
        tray().add(files)
        on_drop()

    emptying_box(label, "pictures", dropped)


def emptying_box(label: str, name: str, on_drop: Callable[[Files], object]) -> None:
    """Draw an upload box called `name` that hands its files to `on_drop`, and is then empty again."""
    key = f"{name}-{st.session_state.setdefault(f'{name}-taken', 0)}"

    def take() -> None:
        if files := st.session_state[key]:
            st.session_state[f"{name}-taken"] += 1
            on_drop(each for file in files for each in _unpacked(file))

    megabytes = server.VISITOR_MEGABYTES if server.settings.exposed else None
    st.file_uploader(label, accept_multiple_files=True, key=key, on_change=take, max_upload_size=megabytes)


def _unpacked(file: UploadedFile) -> Iterator[tuple[str, bytes]]:
    if file.name != PACKED_FOLDER:
        yield file.name, file.getvalue()
        return
    try:
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
            for member in archive:
                if member.isreg() and not member.issparse() and (content := archive.extractfile(member)):
                    yield member.name, content.read()
    except tarfile.TarError as error:
        raise MalcomError(f"The folder did not arrive whole: {error}.") from error
