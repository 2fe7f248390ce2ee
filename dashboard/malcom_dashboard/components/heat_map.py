"""A picture under its heat map, on which a place can be picked."""

from collections.abc import Callable, Sequence
from typing import Any

from malcom_dashboard.components import declare

COMPONENT = declare(__file__, "heat_figure.js")


def heat_figure(
    frame: dict[str, Any],
    legend: dict[str, Any],
    box: Sequence[float] | None,
    on_pick: Callable[[object], None],
) -> None:
    """Show a `frame` and a `legend` of `shared.heat`, with a `box` marked. `on_pick` gets "y,x"."""
    COMPONENT("heat-map", {"frame": frame, "legend": legend, "box": box}, place=on_pick)
