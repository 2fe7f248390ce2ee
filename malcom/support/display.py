"""How results show themselves in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape


def table_html(title: str, rows: Iterable[Sequence[object]], note: str = "") -> str:
    """Return a table of `rows`, each led by its name, between a `title` and a `note`. All are plain text."""
    lines = "".join(
        f"<tr>{_cell('th', name)}{''.join(_cell('td', each) for each in cells)}</tr>" for name, *cells in rows
    )
    below = f"<p><small>{escape(note)}</small></p>" if note else ""
    content = f"<p><b>{escape(title)}</b></p><table>{lines}</table>{below}"
    # Without these classes, a notebook reads what lies between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _cell(kind: str, text: object) -> str:
    return f'<{kind} style="text-align:left">{escape(str(text))}</{kind}>'
