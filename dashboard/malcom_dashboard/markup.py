"""HTML in which a plain string is always text."""

import html
from collections.abc import Iterable


class Html(str):
    """Markup. Only this module should make it."""


Content = str | Iterable["Content"]


def join(*children: Content) -> Html:
    """Return `children` as one piece of HTML, with plain strings escaped."""
    return Html("".join(map(_markup, children)))


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(content)
    return join(*content)


def tag(selector: str, *children: Content, **attributes: object) -> Html:
    """`tag("p.note.wide", "text", data_id=3)`. An attribute of None is left out."""
    name, *classes = selector.split(".")
    named = {"class": " ".join(filter(None, classes)) or None} | attributes
    listed = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in named.items()
        if value is not None
    )
    return Html(f"<{name}{listed}>" + ("" if name == "img" else f"{join(*children)}</{name}>"))
