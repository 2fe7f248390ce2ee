"""Pictures that a visitor brought, kept in their session so that other pages can show them."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import streamlit as st

from malcom.storage import digest

if TYPE_CHECKING:
    from PIL.Image import Image

SET = "uploads"
"""Stands for them in the `set` parameter."""
MAX_KEPT = 12


@dataclass(frozen=True)
class Upload:
    name: str
    image: "Image"


def kept() -> OrderedDict[str, Upload]:
    """By id, oldest first."""
    return st.session_state.setdefault("kept-uploads", OrderedDict())


def keep(name: str, image: "Image") -> str:
    """Keep a picture, and return the id that goes in the `image` parameter."""
    id_ = digest(name, image.mode, image.size, image.tobytes())[:10]
    uploads = kept()
    uploads[id_] = Upload(name, image)
    uploads.move_to_end(id_)
    while len(uploads) > MAX_KEPT:
        uploads.popitem(last=False)
    return id_
