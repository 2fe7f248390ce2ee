"""A slider whose steps are all computed ahead, so the scene below it responds at once."""

from collections.abc import Callable, Sequence
from typing import Any

from malcom_dashboard.components import declare

COMPONENT = declare(__file__, "sketch.js", "heat_figure.js", "stepped_alarms.js", "stepped_what_if.js")


def stepped(
    scene: dict[str, Any],
    step: int,
    *,
    key: str,
    on_release: Callable[[int], None],
    box: Sequence[float] | None = None,
    on_place: Callable[[object], None] = lambda _: None,
) -> None:
    """Show `charts.diagnose.alarm_scene` or `charts.what_if.scene` at one of its steps.

    On the latter's heat map, `box` is marked, and `on_place` gets a picked place as "y,x".
    """

    def released(chosen: object) -> None:
        if str(chosen).isdecimal() and int(str(chosen)) < len(scene["steps"]):
            on_release(int(str(chosen)))

    COMPONENT(key, scene | {"step": step, "box": box}, step=released, place=on_place)
