"""The false-alarm slider. All its steps are computed ahead, so the scene below it responds at once."""

from collections.abc import Callable
from typing import Any

from malcom_dashboard.components import declare

COMPONENT = declare(__file__, "stepped.js")


def show(scene: dict[str, Any], step: int, on_release: Callable[[int], object]) -> None:
    """Draw an `alarm_scene` at one `step`. `on_release` gets the step at which the slider is let go."""
    steps = {str(each): each for each in range(len(scene["steps"]))}
    COMPONENT("alarms", scene | {"step": step}, step=lambda at: at in steps and on_release(steps[at]))
