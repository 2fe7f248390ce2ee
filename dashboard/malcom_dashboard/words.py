"""Names and numbers as text for a page."""

import html
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

SET_TITLES = {"train": "Fitting images", "calibration": "Calibration images", "test": "Test images"}

# Streamlit turns arrows, dashes, :shortcodes: and addresses into other things even when they are
# escaped, since it looks for them after parsing. An empty span breaks them up, and is not copied.
_REWRITTEN = re.compile(r"(?<=[-<>~])(?=[->=])|(?<=[:@])(?=\S)|(?<=www)(?=\.)", re.IGNORECASE)

about_defects = ContextVar("about_defects", default=False)
"""Whether the page shows a search for defects. Its images are then "good" or a "defect"."""
_DEFECT_TERMS = {
    r"Out of distribution|Out-of-distribution \(OOD\)|^OOD(?= )|(?<=\. )OOD": "Defect",
    r"an out-of-distribution \(OOD\)": "a defect",
    r"out.of.distribution \(OOD\)": "defective",
    r"\bOOD\b": "defect",
    r"\bNormal\b( \(in-distribution\))?": "Good",
    r"\bnormal\b": "good",
}


@contextmanager
def saying(defects: bool) -> Iterator[None]:
    """Set `about_defects` to `defects` for a while, where no page has set it."""
    token = about_defects.set(defects)
    try:
        yield
    finally:
        about_defects.reset(token)


def say(text: str) -> str:
    """Return the dashboard's own `text` in the terms of the page's pair. Keep users' names out of it."""
    for term, instead in _DEFECT_TERMS.items() if about_defects.get() else ():
        text = re.sub(term, instead, text)
    return text


def ood_set(name: str) -> str:
    """Return the set `name` as a picker lists it."""
    return f"{'Defect' if about_defects.get() else 'OOD'}: {name}"


def markdown(text: object) -> str:
    """Text that Streamlit's labels, captions and messages show as it is."""
    parts = _REWRITTEN.split(" ".join(str(text).split()))
    return ":small[]".join(re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", part) for part in parts)


def plotly(text: object) -> str:
    """Text that Plotly shows as it is, in names, titles and hover templates."""
    return html.escape(str(text), quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def class_name(classes: Sequence[str] | None, index: int) -> str:
    """Return the name of class `index` in `classes`, or "class 3" if it has none."""
    return str(classes[index]) if classes is not None and 0 <= index < len(classes) else f"class {index}"


def class_names(classes: Sequence[str] | None, labels: Iterable[int]) -> list[str]:
    """Return the name of each of `labels` among `classes`; "" for -1, which is no class."""
    return [class_name(classes, label) if label >= 0 else "" for label in labels]


def taken_for(index: int, guess: str) -> str:
    """Return, for example, "#7, taken for Coat"; only "#7" if `guess` is empty."""
    return f"#{index}, taken for {guess}" if guess else f"#{index}"


def image_title(set_name: str, index: int) -> str:
    """For example "Test image #7"."""
    return f"{SET_TITLES[set_name].removesuffix('s') if set_name in SET_TITLES else set_name} #{index}"


def count(number: int, noun: str) -> str:
    """Return `number` with `noun`, as in "1 image" and "1,200 images"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """To one decimal, rounded down, so that only certainty reads as 100%."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


def p_value(p: float) -> str:
    """Rounded up, so that a value just above the threshold never reads as on it."""
    digits = 2 if p >= 0.1 else 3 if p >= 0.001 else 4
    return f"{math.ceil(p * 10**digits - 1e-9) / 10**digits:.{digits}f}"


def unusualness(p: float) -> str:
    """For example "more unusual than 99.6% of normal images"."""
    return say(f"more unusual than {percent(1 - p)} of normal images")


def rate(false_alarm_rate: float) -> str:
    """For example "9.09%", where `percent` would promise 9%."""
    return f"{100 * false_alarm_rate:.3g}%"


def at_rate(false_alarm_rate: float) -> str:
    """For example "at 5% false alarms"."""
    return f"at {rate(false_alarm_rate)} false alarms"


def told_apart(titles: Sequence[str], length: int = 28) -> list[str]:
    """The titles cut to about `length`. Those that would then read alike show where they differ."""
    short = [each if len(each) <= length else f"{each[: length - 11]}…{each[-10:]}" for each in titles]
    told = []
    for title, cut in zip(titles, short, strict=True):
        twins = [other for other, its in zip(titles, short, strict=True) if its == cut and other != title]
        forks = sorted({_first_difference(title, twin) for twin in twins})
        parts = [title[:8], *(title[max(0, at - 5) : at + 9] for at in forks), ""]
        told.append("…".join(parts) if twins else cut)
    return told


def _first_difference(first: str, second: str) -> int:
    return next(at for at in itertools.count() if first[at : at + 1] != second[at : at + 1])


def duration(seconds: float) -> str:
    """Return `seconds` rounded in words, as in "about 3 min"."""
    if seconds < 55:
        return f"about {max(1, round(seconds)) if seconds < 10 else 5 * round(seconds / 5)} s"
    return f"about {round(seconds / 60)} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
