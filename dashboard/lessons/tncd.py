"""Lesson 6: the tNCD of two typed strings, under several translations."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from dashboard import look, words
from dashboard.charts.stage import slot
from dashboard.components.slide import Frame, Slide
from dashboard.lessons.common import field, ink, limit_hint, strong, visible
from dashboard.markup import Html, join, tag
from dashboard.selection import Selection
from malcom.lessons.strings import Comparison, Reading, beyond_one, clip, compare

TITLE = "tNCD: a distance measured by compression"
X, Y = "ha ha ha ha ha ha ha ha", "HA-HA-HA-HA-HA-HA-HA-HA"
NAMES = {
    "exact": "As typed",
    "caseless": "Ignore capitals",
    "kind": "Letter, digit, other",
    "spaces": "Only spaces",
}
LEAD = join(
    "After reading one string, LZW needs few codes for a similar one. But first a ",
    strong("translation"),
    " decides which differences count. In MALCOM each channel is a translation, x is the new image, "
    "and y one fixed normal image.",
)


def build(picked: Selection) -> Slide:
    """Return this lesson's slide for the two strings in the URL. It does not use `picked`."""
    x, y = field("x", "x", X), field("y", "y", Y)
    return replace(draw(clip(x.text)[0], clip(y.text)[0]), fields=[x, y], hint=limit_hint(x, y))


def draw(x: Sequence[str], y: Sequence[str]) -> Slide:
    """Return the slide that compares `x` and `y`, with a frame for each translation."""
    if not x or not y:
        frames = [Frame(name, join("A distance needs two strings."), {}) for name in NAMES.values()]
        return Slide(LEAD, tag("p.empty", "Type something in both boxes."), "Translation", frames, pace=None)
    frames = []
    for translation, name in NAMES.items():
        result = compare(x, y, translation)
        frames.append(Frame(name, _finding(result), {"strings": _strings(result), "sum": _formula(result)}))
    notes = tag(
        "p.note.ends",
        tag("span", "Each block is one LZW code"),
        tag("span", "tNCD: translated normalized compression distance"),
    )
    stage = tag(
        "div.column.spread",
        tag("div", notes, tag("div.strings", slot("strings"))),
        tag("div.formula", slot("sum")),
    )
    return Slide(LEAD, stage, "Translation", frames, pace=None)


def _strings(result: Comparison) -> Html:
    x, y = result.x, result.y
    colours = look.symbol_colours(max(2, 1 + max(*x.symbols, *y.symbols)))
    rows = {
        "x alone": (x, x.alone),
        "y alone": (y, y.alone),
        "x after y": (x, x.after_other),
        "y after x": (y, y.after_other),
    }
    sizes = f"--cells:{max(len(x.symbols), len(y.symbols))};--cuts:{max(len(s) for _, s in rows.values())}"
    return join(
        join(
            tag("span", label),
            tag("div.cells", _blocks(reading, starts, colours), style=sizes),
            tag("b", words.count(len(starts), "code"), data_value=label),
        )
        for label, (reading, starts) in rows.items()
    )


def _blocks(reading: Reading, starts: list[int], colours: list[str]) -> Html:
    """A block for each code. A pale one is the end of the other string's last code, and costs nothing."""
    cells = [
        tag("i", visible(character), style=ink(colours[symbol]))
        for character, symbol in zip(reading.characters, reading.symbols, strict=True)
    ]
    return join(
        tag("span" if start in starts else "span.free", cells[start:stop])
        for start, stop in pairwise(sorted({0, *starts, len(cells)}))
    )


def _formula(result: Comparison) -> Html:
    def fraction(above: str, below: str) -> Html:
        return tag("span.fraction", tag("span", above), tag("span", below))

    c_x, c_y, c_xy, c_yx = result.lengths
    equals = tag("span", "=")
    return join(
        tag("span", strong("tNCD")),
        equals,
        fraction("the larger count after the other", "the larger count alone"),
        equals,
        fraction(str(max(c_yx - c_y, c_xy - c_x)), str(max(c_x, c_y))),
        equals,
        tag("b.result", f"{result.tncd:.2f}", data_value="tncd"),
    )


def _finding(result: Comparison) -> Html:
    if result.tncd > 1:
        beyond = join("as here")
    else:
        x, y, value = beyond_one()
        beyond = join(tag("span.phrase", x), " against ", tag("span.phrase", y), f" gives {value:.2f}")
    twins = result.x.symbols == result.y.symbols
    return join(
        "Translated, the two are the same, yet they score "
        if twins
        else "Lower is more alike, but even x against itself scores ",
        tag("b", f"{result.x_against_itself:.2f}", data_value="itself"),
        strong(", not 0"),
        ": LZW learns only one character more with each code. It can also ",
        strong("pass 1"),
        " when the other’s phrases mislead it: ",
        beyond,
        ".",
    )
