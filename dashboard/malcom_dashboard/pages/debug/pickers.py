"""What the parts of Debug share: the choice of an image, a second checkpoint, and a layout."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import streamlit as st

from malcom.analysis.checkpoint_diff import second_network
from malcom.data.locations import resolve
from malcom.data.uploads import UploadFolder
from malcom.networks.capture import Network
from malcom_dashboard import jobs, pixels, server, ui, url, visitor, words
from malcom_dashboard.components.gallery import gallery
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects
from malcom_dashboard.shared.samples import sample_pixels
from malcom_dashboard.shared.subjects import Subject

IMAGES = 18
THUMBNAIL = 40
KEPT_AS = "second checkpoint"
HASH_DIGITS = 12


@dataclass(frozen=True)
class Checkpoint:
    """A pair's network with other weights. A visitor has at most one."""

    pair_id: str
    name: str
    network: Network
    key: str
    """The start of its file's SHA-256."""

    @property
    def id(self) -> str:
        """Its name in a link. That is never a path, so no link can make the server read a file."""
        return f"{self.key}-{self.name}"

    def is_named_by(self, linked: str) -> bool:
        """Whether the text `linked` of a link means this checkpoint, under any file name."""
        return linked.partition("-")[0] == self.key


def side_by_side() -> tuple[ui.Place, ui.Place]:
    """Return a narrow and a wide container. Unlike columns, they stack as soon as either is cramped."""
    row = st.container(horizontal=True, gap="medium")
    return row.container(key="narrow-side", gap="xxsmall"), row.container(key="wide-side", gap="xsmall")


def pick_image(picked: Selection) -> Subject:
    """Draw a strip of images and return the URL's, or the first."""
    linked = subjects.asked_subject(picked)
    sets = {"test": "Test images", "train": "Fitting images", picked.ood: words.ood_set(picked.ood)}
    if linked and isinstance(linked.id, int):
        sets.setdefault(linked.set, words.SET_TITLES.get(linked.set, words.ood_set(linked.set)))
    default = linked.set if linked else "test"
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        name = url.select(
            "Images", "set", sets, default, clears=("image",), width=190, label_visibility="collapsed"
        )

        def read() -> tuple[list[int], np.ndarray]:
            indices, images = sample_pixels(picked.pair, name, IMAGES)
            return indices.tolist(), pixels.shrink(images, 2 * THUMBNAIL)

        indices, thumbnails = picked.remember(("sample", name), read)
        subject = linked or subjects.from_set(picked, name, indices[0])
        if subject.set == name and subject.id not in indices:
            indices = [int(subject.id), *indices[:-1]]
            thumbnails = np.concatenate([pixels.shrink(subject.pixels[None], 2 * THUMBNAIL), thumbnails[:-1]])
        with st.container(key="wrapping-images"):
            gallery(
                thumbnails,
                indices,
                key="images",
                label="Images",
                selected=int(subject.id) if subject.set == name else None,
                titles=[words.image_title(name, index) for index in indices],
                size=THUMBNAIL,
                on_pick=lambda index: url.update(set=name, image=index),
            )
    return subject


def second_checkpoint(picked: Selection) -> Checkpoint | None:
    """Return the checkpoint that this visitor gave for `picked`'s pair, if any."""
    kept = visitor.current().state.get(KEPT_AS)
    return kept if kept and kept.pair_id == picked.id else None


def linked_checkpoint(picked: Selection, linked: str) -> Checkpoint | None:
    """Return the checkpoint that the link calls `linked`. If that is not loaded, a notice says so."""
    kept = second_checkpoint(picked)
    if kept and kept.is_named_by(linked):
        return kept
    if linked:
        key, _, name = linked.partition("-")
        which = f"the checkpoint {name} (SHA-256 {key}…)" if name else "a second checkpoint"
        notice = f"This link shows {which}, which is not loaded here."
        st.warning(words.markdown(notice), icon=":material/link_off:")
    return None


def forget_checkpoint() -> None:
    """Drop the visitor's second checkpoint."""
    visitor.current().state.pop(KEPT_AS, None)
    url.update(layer=None, channel=None, weights=None, checkpoint=None)


def ask_for_checkpoint(picked: Selection, parameter: str) -> None:
    """Draw the form for a second checkpoint of `picked`'s network. The URL's `parameter` then names it."""
    if server.settings.read_only:
        st.info(jobs.READ_ONLY, icon=":material/lock:")
        return
    st.markdown(
        "Give a second checkpoint of this network: fine-tuned, pruned, rounded to fewer bits, or broken. "
        "You will see where the two first differ, and which images get another answer."
    )
    upload = st.file_uploader("Second checkpoint", help="`.pt`, `.pth`, `.ckpt` or `.safetensors`", width=640)
    typed = (
        "" if server.settings.exposed else st.text_input("Or its path", placeholder="runs/last.pt", width=640)
    )
    if kept := second_checkpoint(picked):
        again = partial(url.update, **{parameter: kept.id})
        st.button(f"Use {words.markdown(kept.name)} again", icon=":material/history:", on_click=again)
    if upload:
        folder = UploadFolder()
        try:
            with folder.unnamed_in_errors():
                _keep(picked, folder.path / folder.add(upload.name, upload.getvalue()), parameter)
        finally:
            folder.remove()
    elif typed.strip():
        _keep(picked, resolve(typed.strip().strip("\"'")), parameter)


def _keep(picked: Selection, path: Path, parameter: str) -> None:
    with st.spinner("Reading the checkpoint"):
        network = second_network(picked.pair, path)
        with path.open("rb") as file:
            key = hashlib.file_digest(file, "sha256").hexdigest()[:HASH_DIGITS]
    kept = visitor.current().state[KEPT_AS] = Checkpoint(picked.id, path.name, network, key)
    linked = url.get(parameter)
    url.update(**{"weights": None, "checkpoint": None, parameter: kept.id})
    if "-" in linked and not kept.is_named_by(linked):
        url.drop(f"{kept.name} is not the file in the link: its contents differ.")
    st.rerun()
