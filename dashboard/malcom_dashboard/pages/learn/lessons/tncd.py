"""The tNCD of two typed strings, under several translations. slide_typed.js draws it as one types."""

from malcom.compression.tncd import tncd
from malcom_dashboard import look
from malcom_dashboard.markup import Html
from malcom_dashboard.pages.learn.compute import Course, Needs
from malcom_dashboard.pages.learn.figures import ink, prose
from malcom_dashboard.pages.learn.slide import Slide, question

TITLE = "A distance measured by compression"
NEEDS = Needs.NO_SET
LEAD = prose(
    "Having read one text, or string, LZW needs fewer codes for a similar one. A <b>translation</b> first "
    "rewrites both, to hide differences that don’t matter. Hence <b>tNCD</b>: translated normalized "
    "compression distance. MALCOM’s translation rewrites an image as a feature map’s symbols: x for the new "
    "image, and y for one fixed normal image, the <b>reference</b>."
)
X, Y = "ha ha ha ha ha ha ha ha", "HA-HA-HA-HA-HA-HA-HA-HA"
BEYOND_ONE = ("aaaaaaa", "bbbabba")
"""Two of the shortest strings whose tNCD passes 1."""
TRANSLATIONS = {
    "exact": ("As typed", "Nothing is rewritten."),
    "caseless": ("Ignore capitals", "Capitals become small letters."),
    "kind": ("Letter, digit, other", "Letters become a, digits 1, and the rest a dot."),
    "spaces": ("Only spaces", "All but spaces become dots."),
}
"""The name and the rule of each translation in typed_text.js."""
SHADES = 64


def build(_: Course | None = None) -> Slide:
    """Return this lesson's slide, which is the same for every course."""
    itself = distance(X, X)
    answer = prose(
        f"It is {itself:.2f}, as LZW learns slowly. It can also pass 1: <span class=phrase>{{}}</span> "
        f"against <span class=phrase>{{}}</span> gives {distance(*BEYOND_ONE):.2f}.",
        *BEYOND_ONE,
    )
    choices = {"0": itself == 0, "Between 0 and 1": itself < 1, "1 or more": True}
    asked = question("What is the tNCD of a string and its exact copy?", choices, answer, 0, x=X, y=X)
    inks = list(map(ink, look.symbol_colours(SHADES)))
    typed = {"lesson": "tncd", "translations": TRANSLATIONS, "inks": inks}
    fields = [{"name": name, "label": name, "start": text} for name, text in (("x", X), ("y", Y))]
    return Slide(LEAD, Html(), "Translation", [], asked, pace=None, fields=fields, typed=typed)


def distance(x: str, y: str) -> float:
    """Return the tNCD of two texts, with each letter as a symbol."""
    alphabet = sorted({*x, *y})
    return tncd(list(map(alphabet.index, x)), list(map(alphabet.index, y)), len(alphabet))
