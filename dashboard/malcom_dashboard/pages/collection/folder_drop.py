"""Makes the whole page take a dropped folder or archive, and hands it to one of Streamlit's upload boxes.

Such a box forgets a dropped folder's subfolders, and sends each file by itself. So a folder goes as a tar.
"""

import streamlit as st

from malcom_dashboard import uploads
from malcom_dashboard.components import declare

_mount = declare(__file__)


def folder_drop(box: str, invitation: str) -> None:
    """Draw the `invitation`. What arrives goes to the upload box in the container whose key is `box`."""
    with st.container(width="content"):
        _mount(
            "folder-drop", {"box": f".st-key-{box}", "invitation": invitation, "name": uploads.PACKED_FOLDER}
        )
