"""Makes the whole page take a dropped folder or archive, and hands it to one of Streamlit's upload boxes.

Such a box forgets a dropped folder's subfolders, and sends each file by itself. So a folder goes as a tar.
"""

from collections.abc import Callable

import streamlit as st

from malcom_dashboard import server
from malcom_dashboard.components import declare

_mount = declare(__file__)


def folder_drop(box: str, invitation: str) -> None:
    """Draw the `invitation`. What arrives goes to the upload box in the container whose key is `box`."""
    with st.container(width="content"):
        _mount("folder-drop", {"box": f".st-key-{box}", "invitation": invitation})


def upload_box(box: str, on_drop: Callable[[list[tuple[str, bytes]]], None]) -> None:
    """Draw a box for `folder_drop` that shows only while it sends. `on_drop` gets names and contents."""
    key = f"sent-{st.session_state.setdefault(f'{box}-taken', 0)}"

    def take() -> None:
        if files := st.session_state[key]:
            st.session_state[f"{box}-taken"] += 1
            on_drop([(file.name, file.getvalue()) for file in files])

    megabytes = server.VISITOR_MEGABYTES if server.settings.exposed else None
    with st.container(key=box):
        st.file_uploader(
            "Sending your images",
            accept_multiple_files=True,
            key=key,
            on_change=take,
            max_upload_size=megabytes,
        )
