"""LZW, one character at a time, on a typed text. components/slide_typed.js draws it as one types."""

from malcom_dashboard.markup import Html, join
from malcom_dashboard.pages.learn.compute.strings import MAX_CHARACTERS, MAX_CODE_POINTS, compress
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, question, strong
from malcom_dashboard.pages.learn.slide import Field, Slide

TITLE = "Compressing with a dictionary"
NEEDS = Needs.NO_SET
TEXT = "banana banana banana"
ASKED = "a" * 21
LIMITS = {"characters": MAX_CHARACTERS, "codePoints": MAX_CODE_POINTS}


def build(_: Course | None = None) -> Slide:
    """Return this lesson's slide, which is the same for every course."""
    lead = join(
        strong("LZW"),
        " (Lempel, Ziv and Welch) is the compressor. It reads on while what it has read is in its "
        "dictionary. At the first new thing it ",
        strong("writes one code"),
        " for the part it knew, and learns the new phrase. The count of codes is the ",
        strong("LZW length"),
        ".",
    )
    lengths = [phrase.length for phrase in compress(ASKED).phrases]
    asked = question(
        f"How many codes do {len(ASKED)} a’s in a row take?",
        {str(count): count == len(lengths) for count in sorted({1, 2, len(lengths), len(ASKED)})},
        f"Each phrase is one longer than the last: {' + '.join(map(str, lengths))} = {len(ASKED)}.",
        len(ASKED) + 1,
        text=ASKED,
    )
    typed = {"lesson": "lzw", "limits": LIMITS}
    return Slide(
        lead, Html(), "Read", [], asked, pace=1100, fields=[Field("text", "Your text", TEXT)], typed=typed
    )
