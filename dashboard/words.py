"""Names and numbers as a page says them."""

import html
import math
import re
from collections.abc import Sequence

FALSE_ALARM_RATE = 0.05
SET_TITLES = {"train": "Fitting images", "calibration": "Calibration images", "test": "Test images"}

# Streamlit turns arrows, dashes, :shortcodes: and addresses into other things even when they are
# escaped, since it looks for them after parsing. An invisible word joiner breaks them up.
_REWRITTEN = re.compile(r"(?<=<)(?=[-=])|(?<=[-~>])(?=[>=])|(?<=\s-)(?=-\s)|(?<=[:@])(?=\S)|(?<=www)(?=\.)")


def markdown(text: object) -> str:
    """Text that Streamlit's labels, captions and messages show as it is."""
    one_line = " ".join(str(text).split())
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", _REWRITTEN.sub("\u2060", one_line))


def plotly(text: object) -> str:
    """Text that Plotly shows as it is, in names, titles and hover templates."""
    return html.escape(str(text), quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def class_name(classes: Sequence[str] | None, index: int) -> str:
    return str(classes[index]) if classes is not None and 0 <= index < len(classes) else f"class {index}"


def set_title(name: str) -> str:
    return SET_TITLES.get(name, name)


def count(number: int, noun: str) -> str:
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
    return f"more unusual than {percent(1 - p)} of normal images"


def verdict(p: float, false_alarm_rate: float = FALSE_ALARM_RATE) -> str:
    return f"{'Out of distribution' if p <= false_alarm_rate else 'Looks normal'}: {unusualness(p)}."


def duration(seconds: float) -> str:
    if seconds < 55:
        return f"about {max(1, round(seconds)) if seconds < 10 else 5 * round(seconds / 5)} s"
    return f"about {round(seconds / 60)} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
