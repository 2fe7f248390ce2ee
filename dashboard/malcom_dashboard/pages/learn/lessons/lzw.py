"""LZW, one character at a time, on a typed text. slide_typed.js draws it as one types."""

from malcom.compression.lzw import trace
from malcom_dashboard.markup import Html
from malcom_dashboard.pages.learn.compute import Course, Needs
from malcom_dashboard.pages.learn.figures import prose
from malcom_dashboard.pages.learn.slide import Slide, question

TITLE = "Compressing with a dictionary"
NEEDS = Needs.NO_SET
LEAD = prose(
    "<b>LZW</b> (Lempel, Ziv and Welch) is the compressor. It reads on while what it has read is in its "
    "dictionary. At the first new thing it <b>writes one code</b> for the part it knew, and learns the new "
    "phrase. The count of codes is the <b>LZW length</b>."
)
REPEATS = 21


def build(_: Course | None = None) -> Slide:
    """Return this lesson's slide, which is the same for every course."""
    lengths = [phrase.length for phrase in trace([0] * REPEATS, 2)]
    asked = question(
        f"How many codes do {REPEATS} a’s in a row take?",
        {str(count): count == len(lengths) for count in sorted({1, 2, len(lengths), REPEATS})},
        f"Each phrase is one longer than the last: {' + '.join(map(str, lengths))} = {REPEATS}.",
        REPEATS + 1,
        text="a" * REPEATS,
    )
    fields = [{"name": "text", "label": "Your text", "start": "banana banana banana"}]
    return Slide(LEAD, Html(), "Read", [], asked, pace=1100, fields=fields, typed={"lesson": "lzw"})
