"""Buttons that save the page's charts as SVG: on white, with a legend, and saying how they were made."""

from collections.abc import Mapping

from malcom.analysis.tables import Facts, fact_lines
from malcom_dashboard import words
from malcom_dashboard.components import declare

_mount = declare(__file__)


def svg_buttons(charts: Mapping[str, str], subject: str, facts: Facts) -> None:
    """Draw a button for each of `charts` (titles by key). Each file names `subject` and `facts`."""
    data = {
        "charts": [
            {"key": key, "label": label, "title": words.plotly(f"{label} · {subject}")}
            for key, label in charts.items()
        ],
        "footer": fact_lines(facts),
        "facts": dict(facts),
    }
    _mount(key="save-svg", data=data)
