"""Views that respond in the browser. Each Python module loads the JavaScript and CSS files beside it."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import streamlit as st


class Component:
    """A script and its style. Calling it draws it on a dashboard page; an exported file embeds it."""

    def __init__(self, name: str, scripts: list[Path], isolated: bool, holds: Sequence["Component"]) -> None:
        styles = [script.with_suffix(".css") for script in scripts]
        self.name, self.isolated = name, isolated
        held = [
            f"const {it.name.upper()} = {{ style: {json.dumps(it.style)}, mount: {it.function} }};"
            for it in holds
        ]
        self.script = "\n".join([*held, *(script.read_text(encoding="utf-8") for script in scripts)])
        self.style: str = "\n".join(it.read_text(encoding="utf-8") for it in styles if it.exists())

    @property
    def function(self) -> str:
        """A JavaScript expression for the script's default export, which keeps the script's names private."""
        return f"(() => {{\n{self.script.replace('export default ', 'return ')}\n}})()"

    @cached_property
    def _registered(self) -> Callable[..., Any]:
        return st.components.v2.component(
            f"malcom_{self.name}", js=self.script, css=self.style, isolate_styles=self.isolated
        )

    def __call__(self, key: str, data: object, **listeners: Callable[[Any], object]) -> Any:
        """Draw `data`. A listener is named for an event of the script, and runs before the page does."""

        def relay(event: str) -> None:
            if (value := st.session_state[key].get(event)) is not None:
                listeners[event](value)

        callbacks: dict[str, Any] = {f"on_{event}_change": partial(relay, event) for event in listeners}
        return self._registered(key=key, data=data, **callbacks)


def declare(
    module_file: str, *more_scripts: str, isolated: bool = True, holds: Sequence[Component] = ()
) -> Component:
    """Return the component whose script and style lie beside `module_file`.

    Streamlit takes one script, which cannot import another, so dom.js and `more_scripts` are put before it.
    Each may have a style sheet of its own name. One that is not `isolated` shares the page's styles.
    The script can mount each component that it `holds`, by its name in capitals.
    """
    path = Path(module_file)
    names = ("dom.js", *more_scripts, f"{path.stem}.js")
    scripts = [
        own if (own := path.with_name(name)).exists() else Path(__file__).with_name(name) for name in names
    ]
    return Component(path.stem, scripts, isolated, holds)
