"""Lesson 5: LZW, one character at a time, on a typed text."""

from collections.abc import Sequence
from dataclasses import replace

from dashboard import words
from dashboard.charts.stage import readout, slot
from dashboard.components.slide import Frame, Slide
from dashboard.lessons.common import field, limit_hint, strong, visible
from dashboard.markup import Html, join, tag
from dashboard.selection import Selection
from malcom.compression.lzw import Phrase
from malcom.lessons.strings import MAX_CHARACTERS, Compression, clip, compress

TITLE = "LZW: a dictionary that grows as it reads"
TEXT = "banana banana banana"
LEAD = join(
    "LZW reads on while what it has read is in its dictionary. At the first thing that is new, it ",
    strong("writes one code"),
    " for the part it knew, and ",
    strong("learns"),
    " the new phrase for next time.",
)
ENTRY_SIZES = ((20, 1.45), (40, 1), (2 * MAX_CHARACTERS, 0.8))
"""The type of a dictionary with up to so many entries, in em."""


def build(picked: Selection) -> Slide:
    """Return this lesson's slide for the text in the URL. It does not use `picked`."""
    typed = field("text", "Your text", TEXT)
    slide = draw(clip(typed.text)[0])
    # A visitor's own text is shown read to the end, so that the result follows the typing.
    start = 0 if typed.text == TEXT else len(slide.frames) - 1
    return replace(slide, start=start, fields=[typed], hint=limit_hint(typed))


def draw(string: Sequence[str]) -> Slide:
    """Return the slide that compresses `string`, one character a frame."""
    if not string:
        nothing = Frame(
            "0 of 0", join("An empty text takes no codes: its LZW length is ", strong("0"), "."), {}
        )
        return Slide(LEAD, tag("p.empty", "Type something above, in any script."), "Read", [nothing])
    result, shown = compress(string), [visible(character) for character in string]
    size = next(size for most, size in ENTRY_SIZES if len(result.alphabet) + len(result.phrases) <= most)
    stage = tag(
        "div.column.lzw",
        tag("p.note", "The text, and under it the codes written"),
        tag("div.tape", slot("tape"), style=f"--cells:{len(string)}"),
        tag(
            "div.row.grow",
            tag(
                "div.column.grow",
                tag("p.note", "The dictionary: a code for each phrase"),
                tag("div.dictionary", slot("dictionary"), style=f"--size:{size}em"),
            ),
            tag("div.column", slot("counts")),
        ),
    )
    return Slide(
        LEAD, stage, "Read", [_frame(result, shown, read) for read in range(len(string) + 2)], pace=1100
    )


def _frame(result: Compression, shown: list[str], read: int) -> Frame:
    """After `read` characters; one more than there are means that the last code is written too."""
    written = [phrase for phrase in result.phrases if phrase.start + phrase.length < read]
    opened = sum(phrase.length for phrase in written)
    fresh = written[-1] if written and opened == read - 1 else None

    def state(place: int) -> str:
        return (
            "ahead" if place >= read else "newest" if place == read - 1 else "open" if place >= opened else ""
        )

    tape = join(
        (tag(f"span.{state(place)}", character) for place, character in enumerate(shown)),
        (tag("b", str(p.code), style=f"grid-column:{p.start + 1}/span {p.length}") for p in written),
    )
    entries = [visible(character) for character in result.alphabet]
    entries += ["".join(shown[p.start : p.start + p.length + 1]) for p in written if p.new_code is not None]
    marks = {fresh.code: "used", fresh.new_code: "learned"} if fresh else {}
    if not fresh and read:
        marks = {entries.index("".join(shown[opened:read])): "used"}
    slots = {
        "tape": tape,
        "dictionary": join(
            tag(f"div.entry.{marks.get(code, '')}", strong(str(code)), tag("span", entry))
            for code, entry in enumerate(entries)
        ),
        "counts": join(
            readout("read", "Characters read", str(min(read, len(shown)))),
            readout("codes", "Codes written", str(len(written))),
        ),
    }
    setting = f"{read} of {len(shown)}" if read <= len(shown) else "the end"
    return Frame(setting, _finding(result, shown, opened, read, fresh), slots)


def _finding(result: Compression, shown: list[str], opened: int, read: int, fresh: Phrase | None) -> Html:
    def quoted(start: int, stop: int) -> Html:
        return tag("span.phrase", shown[start:stop])

    if not read:
        known = words.count(len(result.alphabet), "single character")
        return join(f"The dictionary starts with the text’s {known}. Press play, or move the slider.")
    if fresh is None:
        return join(quoted(opened, read), " is in the dictionary, so read on.")
    write = join("write ", strong(str(fresh.code)), " for ", quoted(fresh.start, opened))
    if fresh.new_code is not None:
        new = quoted(fresh.start, read)
        return join(new, " is new: ", write, ", and learn ", new, " as ", strong(str(fresh.new_code)), ".")
    count = len(result.phrases)
    return join(
        "The text ends: ",
        write,
        f". {words.count(len(shown), 'character')} took {words.count(count, 'code')}, so its ",
        strong(f"LZW length is {count}"),
        ". Repeats made it shorter." if count < len(shown) else ". No learned phrase came up again.",
    )
