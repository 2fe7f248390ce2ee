"""The tNCD of two typed strings, under several translations. components/slide_typed.js draws it."""

from malcom_dashboard import look
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute.strings import beyond_one, compare
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, ink, question, strong
from malcom_dashboard.pages.learn.lessons.lzw import LIMITS
from malcom_dashboard.pages.learn.slide import Field, Slide

TITLE = "A distance measured by compression"
NEEDS = Needs.NO_SET
X, Y = "ha ha ha ha ha ha ha ha", "HA-HA-HA-HA-HA-HA-HA-HA"
NAMES = {
    "exact": "As typed",
    "caseless": "Ignore capitals",
    "kind": "Letter, digit, other",
    "spaces": "Only spaces",
}
SHADES = 64


def build(_: Course | None = None) -> Slide:
    """Return this lesson's slide, which is the same for every course."""
    lead = join(
        "After one text, or string, LZW needs fewer codes for a similar one. A ",
        strong("translation"),
        " first rewrites both, to hide differences that don’t matter. Hence ",
        strong("tNCD"),
        ": translated normalized compression distance. In MALCOM a channel translates, x is the new image, "
        "and y is one fixed normal image, the ",
        strong("reference"),
        ".",
    )
    itself, (x, y, beyond) = compare(X, X, "exact").tncd, beyond_one()
    answer = join(
        f"It is {itself:.2f}, as LZW learns slowly. It can also pass 1: ",
        tag("span.phrase", x),
        " against ",
        tag("span.phrase", y),
        f" gives {beyond:.2f}.",
    )
    choices = {"0": itself == 0, "Between 0 and 1": itself < 1, "1 or more": True}
    asked = question("What is the tNCD of a string and its exact copy?", choices, answer, 0, x=X, y=X)
    inks = [ink(colour) for colour in look.symbol_colours(SHADES)]
    typed = {"lesson": "tncd", "limits": LIMITS, "translations": NAMES, "inks": inks}
    fields = [Field("x", "x", X), Field("y", "y", Y)]
    return Slide(lead, Html(), "Translation", [], asked, pace=None, fields=fields, typed=typed)
