"""Views that respond in the browser. Each Python module loads the JavaScript and CSS files beside it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st


def declare(module_file: str, *more_scripts: str) -> Callable[..., Any]:
    """Register the component whose script and style lie beside `module_file`.

    Streamlit takes one script, which cannot import another, so dom.js and `more_scripts` are put before it.
    Each may have a style sheet of its own name.

    Returns:
        `mount(key, data, **listeners)`. A listener is named for an event of the script, and gets the event's
        value before the page runs.
    """
    path = Path(module_file)
    scripts = [*map(path.with_name, ("dom.js", *more_scripts)), path.with_suffix(".js")]
    styles = [script.with_suffix(".css") for script in scripts]
    component = st.components.v2.component(
        f"malcom_{path.stem}",
        js="\n".join(script.read_text(encoding="utf-8") for script in scripts),
        css="\n".join(style.read_text(encoding="utf-8") for style in styles if style.exists()),
    )

    def mount(key: str, data: object, **listeners: Callable[[Any], object]) -> Any:
        def relay(event: str) -> None:
            if (value := st.session_state[key].get(event)) is not None:
                listeners[event](value)

        callbacks: dict[str, Any] = {f"on_{event}_change": partial(relay, event) for event in listeners}
        return component(key=key, data=data, **callbacks)

    return mount
