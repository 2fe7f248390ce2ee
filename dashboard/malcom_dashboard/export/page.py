"""Markup and components, collected and written as one HTML page. There page.js takes Streamlit's place."""

import base64
import gzip
import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import streamlit as st

from malcom_dashboard import look, server, words
from malcom_dashboard.components import Component, chart
from malcom_dashboard.markup import Content, Html, join, tag
from malcom_dashboard.shared.verdicts import Verdict

HERE = Path(__file__).parent
STYLES = ("style", "components/reasons", "pages/inspect/chain/figures", "export/page")
FONTS = Path(st.__file__).parent / "static/static/media"
POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:; "
    "font-src data:; worker-src blob:"
)
"""The browser itself then refuses any request."""
# Pictures and packed arrays, many of which come again too far apart for gzip to notice.
_LONG = re.compile(r"[A-Za-z0-9+/=]{200,}")
_THEME = {
    "primaryColor": "primary-color",
    "backgroundColor": "background-color",
    "secondaryBackgroundColor": "secondary-background-color",
    "textColor": "text-color",
    "borderColor": "border-color",
}


@dataclass(frozen=True)
class Option:
    """One choice of a switch: its label, what it shows, and a picture to stand for it."""

    label: str
    markup: Html
    picture: str | None = None
    caption: str | None = None


class Page:
    """The components and data of a page, collected while its markup is built."""

    def __init__(self) -> None:
        self._views: list[dict[str, Any]] = []
        self._components: dict[str, Component] = {}

    def mount(self, component: Component, data: Mapping[str, Any]) -> Html:
        """Return the place in which `component` will draw `data`."""
        self._components[component.name] = component
        return self._place(component.name, data)

    def switch(self, label: str, options: Sequence[Option], chosen: int = 0, kind: str = "pills") -> Html:
        """Return a row of buttons over the `chosen` one of `options`. The URL keeps a choice of "tabs"."""
        listed = [asdict(option) for option in options]
        return self._place("switch", {"label": label, "kind": kind, "options": listed, "chosen": chosen})

    def chart(self, figure: look.Figure, sentence: str) -> Html:
        """Return the place for `figure`, over its caption."""
        return join(self.mount(chart.COMPONENT, chart.view(figure, sentence)), caption(sentence))

    def _place(self, name: str, data: Mapping[str, Any]) -> Html:
        self._views.append({"name": name, "data": data})
        return tag("div", data_view=len(self._views) - 1, data_component=name)

    def html(self, title: str, body: Html, with_font: bool = True) -> str:
        """Return the whole file, with `body` as its content. A notebook's frame needs no font."""
        parts = {name: {"style": it.style, "isolated": it.isolated} for name, it in self._components.items()}
        content = _interned(json.dumps({"body": body, "views": self._views, "parts": parts}, allow_nan=False))
        scripts = "".join(f"COMPONENTS.{name} = {it.function};\n" for name, it in self._components.items())
        styles = "\n".join(_read(f"{name}.css") for name in STYLES)
        plotly = _plotly() if chart.COMPONENT.name in parts else ""
        return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
{tag("title", title.encode(errors="replace").decode())}
<link rel="icon" href="data:image/svg+xml;base64,{_base64(_read("logo.svg").encode())}">
<style>{_theme()} {_font() if with_font else ""} {styles}</style>
<main><p>Opening… This file needs JavaScript: if it stays like this, open it in a web browser.</p></main>
<script type="text/plain" id="content">{_packed(content.encode())}</script>
<script type="text/plain" id="plotly">{plotly}</script>
<script>"use strict";
const COMPONENTS = {{}};
{scripts}{_read("components/dom.js")}{_read("export/page.js")}</script>
</html>
"""


def caption(*sentence: Content) -> Html:
    """Return how to read the picture above."""
    return tag("p.caption", sentence)


def headline(verdict: Verdict, name: str, details: Content) -> Html:
    """Return the `verdict` on the image `name`, over its `details`."""
    first = tag("p", tag("b", verdict.claim), verdict.reason)
    return tag(f"div.headline.{verdict.kind}", first, tag("p", f"{name}. ", details), role="status")


def terms(meanings: Mapping[str, str]) -> Html:
    """Return a list of terms with their `meanings`, to stand before the view that uses them."""
    items = (tag("li", tag("b", term), f": {words.say(meaning)}") for term, meaning in meanings.items())
    return tag("ul.terms", items)


def _interned(text: str) -> str:
    """A JSON list of the long runs in `text`, and on a second line `text` with their numbers between NULs."""
    numbers: dict[str, int] = {}
    short = _LONG.sub(lambda run: f"\0{numbers.setdefault(run[0], len(numbers))}\0", text)
    return f"{json.dumps(list(numbers))}\n{short}"


def _theme() -> str:
    themes = tomllib.loads((server.SCRIPT.parent / ".streamlit/config.toml").read_text("utf-8"))["theme"]
    light, dark = (
        "".join(f"--st-{name}:{themes[kind][key]};" for key, name in _THEME.items())
        for kind in ("light", "dark")
    )
    return f":root{{{light}}} @media (prefers-color-scheme: dark) {{:root{{{dark}}}}}"


def _font() -> str:
    """The dashboard's own typeface, for whose widths the slides are laid out."""
    return "".join(
        f'@font-face{{font-family:"Source Sans";font-weight:100 900;'
        f"src:url(data:font/woff2;base64,{_base64(file.read_bytes())})}}"
        for file in FONTS.glob("SourceSansVF-Upright*.woff2")
    )


@cache
def _plotly() -> str:
    return _packed(chart.PLOTLY.read_bytes())


def _read(name: str) -> str:
    return (HERE.parent / name).read_text(encoding="utf-8")


def _packed(content: bytes) -> str:
    return _base64(gzip.compress(content, compresslevel=6, mtime=0))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
