"""What several lessons share."""

import unicodedata
from collections.abc import Callable, Hashable, Sequence

from dashboard import look, url
from dashboard.components.slide import Field, Slide
from dashboard.markup import Content, Html, tag
from dashboard.selection import Selection
from malcom.lessons.strings import MAX_CHARACTERS, MAX_CODE_POINTS, clip


def prepared(picked: Selection, key: Hashable, sets: Sequence[str], draw: Callable[[], Slide]) -> Slide:
    """A slide that is drawn once for a pair, after its `sets` have been through the network."""
    picked.prepare(*sets)
    return picked.computed(("lesson", key, *sets), "Preparing the lesson", lambda _: draw())


def field(name: str, label: str, default: str) -> Field:
    """Return a text field called `label` that holds the URL's parameter `name`, or `default`."""
    # One more than is ever read, so that a longer text is still known to have been cut.
    return Field(name, label, url.get(name, default)[: MAX_CODE_POINTS + 1], MAX_CODE_POINTS + 1)


def limit_hint(*fields: Field) -> str:
    """Return a hint on the length limit, which says whether any of `fields` is over it."""
    if any(clip(each.text)[1] for each in fields):
        return f"Only the first {MAX_CHARACTERS} characters are used"
    return f"Up to {MAX_CHARACTERS} characters"


def visible(character: str) -> str:
    """Return `character`, or a visible stand-in for a space, a control or a direction mark."""
    if character.isspace():
        return "␣"
    return "▯" if unicodedata.category(character[0]) in ("Cc", "Cf") else character


def strong(*content: Content) -> Html:
    """Return `content` in bold."""
    return tag("b", content)


def ink(colour: str) -> str:
    """Return the CSS for readable text on a background of `colour`."""
    red, green, blue = look.rgb(colour)
    return f"background:{colour};color:{'#111' if 0.3 * red + 0.59 * green + 0.11 * blue > 125 else '#fff'}"
