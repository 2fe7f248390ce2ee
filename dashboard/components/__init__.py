"""Views that respond in the browser. Each Python module loads the JavaScript and CSS files beside it."""

from pathlib import Path
from typing import Any

import streamlit as st


def declare(module_file: str, *more_scripts: str) -> Any:
    """Register the component whose script and style lie beside `module_file`; returns its mounter.

    Streamlit takes one script, which cannot import another, so `more_scripts` are put before it.
    """
    path = Path(module_file)
    scripts = [*map(path.with_name, more_scripts), path.with_suffix(".js")]
    return st.components.v2.component(
        f"malcom_{path.stem}",
        js="\n".join(script.read_text(encoding="utf-8") for script in scripts),
        css=path.with_suffix(".css").read_text(encoding="utf-8"),
    )
