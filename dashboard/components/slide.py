"""One lesson as a slide. All its frames are drawn ahead, so the slider responds at once."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field

from dashboard.components import declare
from dashboard.markup import Html

_mount = declare(__file__)


@dataclass(frozen=True)
class Frame:
    """What a slide shows at one setting of its control."""

    setting: str
    """What the control reads here."""
    finding: Html
    """What this frame shows, in a sentence."""
    slots: dict[str, Html]


@dataclass(frozen=True)
class Field:
    """A text box. `name` is its parameter in the URL."""

    name: str
    label: str
    text: str
    max_length: int


@dataclass(frozen=True)
class Slide:
    """A lesson's opening text, its stage, and the frames that its control steps through."""

    lead: Html
    stage: Html
    """What all frames share, with a slot for each thing that changes."""
    control: str
    frames: list[Frame]
    start: int = 0
    pace: int | None = 400
    """Milliseconds a frame when playing. With None, the frames are choices side by side."""
    fields: list[Field] = field(default_factory=list)
    hint: str = ""
    """Beside the fields."""


def show(
    slide: Slide,
    lesson: str,
    titles: Mapping[str, str],
    frame: int,
    on_change: Callable[[str, int | None, Mapping[str, str]], None],
) -> None:
    """Draw `slide` at `frame`, as the `lesson` among `titles`.

    `on_change` gets the lesson wanted, its frame (None for its start) and the texts typed.
    """
    data = asdict(slide) | {"lesson": lesson, "lessons": list(titles.items()), "frame": frame}
    _mount("slide", data, view=lambda wanted: on_change(wanted["lesson"], wanted["frame"], wanted["texts"]))
