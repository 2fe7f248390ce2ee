"""One lesson as a slide. All its frames are drawn ahead, so the slider responds at once."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from malcom_dashboard.components import declare
from malcom_dashboard.markup import Content, Html, join
from malcom_dashboard.pad.pad import COMPONENT as PAD

COMPONENT = declare(__file__, "lzw.js", "typed_text.js", "slide_typed.js", holds=[PAD])


@dataclass(frozen=True)
class Frame:
    """What a slide shows at one setting of its control."""

    setting: str
    """What the control reads here."""
    finding: Html
    """What this frame shows, in a sentence."""
    slots: dict[str, Html]


@dataclass(frozen=True)
class Question:
    """Something to predict. A choice takes the slide to `frame`, with `texts` typed, and gives the answer."""

    ask: str
    choices: list[str]
    right: int
    answer: Html
    frame: int
    texts: dict[str, str]


def question(ask: str, choices: Mapping[str, object], answer: Content, frame: int, **texts: str) -> Question:
    """Return a question whose right choice is the first that is true. `frame` and `texts` try it out."""
    right = next(place for place, is_right in enumerate(choices.values()) if is_right)
    return Question(ask, list(choices), right, join(answer), frame, texts)


@dataclass(frozen=True)
class Slide:
    """A lesson's opening text, its stage, the frames that its control steps through, and its question."""

    lead: Html
    stage: Html
    """What all frames share, with a slot for each thing that changes."""
    control: str
    frames: list[Frame]
    question: Question
    start: int = 0
    stops: list[int] | None = None
    """The frames that Next plays to after `start`, before it gives the answer. None means every frame."""
    pace: int | None = 400
    """Milliseconds a frame when playing. With None, the frames are choices side by side."""
    fields: list[dict[str, str]] = field(default_factory=list)
    """Text boxes, each with a `label`, a text to `start` with, and the `name` of its URL parameter."""
    typed: dict[str, Any] | None = None
    """Settings with which slide_typed.js makes the stage and the frames from the fields' texts."""
    pad: dict[str, Any] | None = None
    """The data of a pad on the stage. The script also needs its "place", beside the slide's own data."""


def view(slide: Slide, lesson: str, titles: Mapping[str, str]) -> dict[str, Any]:
    """Return what the script draws for `slide`, as the `lesson` among `titles`."""
    return asdict(slide) | {"lesson": lesson, "lessons": list(titles.items())}
