"""All that can be said about how an image looks. These are observations: none says what caused a score."""

from collections.abc import Collection
from dataclasses import dataclass

MUCH = "much "
HARD_EDGE = 0.9
"""No blur leaves a step between neighbouring pixels that is more than this share of an image's range."""


@dataclass(frozen=True)
class Remark:
    """The sentence for a `measure` above (`side` 1) or below (-1) its range, with {} where `MUCH` may go."""

    topic: str
    """One remark is made on a topic, however many measures support it."""
    measure: str
    side: int
    least: float
    """The smallest difference from the normal median that is worth a remark."""
    sentence: str
    implies: tuple[str, ...] = ()
    """Topics that follow from this one, and so go unsaid."""
    tail: float = 0.001
    """The share of normal images beyond the limit. All tails together must stay under a tenth."""


_DIMMED = ("dark background", "flat", "dull", "negative")
_SOFTENED = ("flat", "sharp", "negative")
_ROUGHENED = ("sharp", "blurred", "colourful", "full", "negative")
_BLURRED = "It is {}smoother or more blurred than normal images."
_NOISY = "It is {}noisier than normal images."

NEGATIVE = Remark(
    "negative",
    "upright",
    -1,
    0,
    "Its negative, with light and dark swapped, looks {}more like the normal images.",
    ("bright",),
    0.055,
)
REMARKS = (
    NEGATIVE,
    Remark("dark", "brightness", -1, 8, "It is {}darker than normal images.", _DIMMED),
    Remark(
        "dark",
        "highlights",
        -1,
        16,
        "Its brightest parts are {}darker than those of normal images.",
        _DIMMED,
        0.005,
    ),
    Remark("bright", "brightness", 1, 8, "It is {}brighter than normal images."),
    Remark("bright", "highlights", 1, 16, "Its brightest parts are {}brighter than those of normal images."),
    Remark("dark background", "background", -1, 16, "Its background is {}darker than that of normal images."),
    Remark(
        "bright background", "background", 1, 16, "Its background is {}brighter than that of normal images."
    ),
    Remark("flat", "contrast", -1, 4, "It has {}less contrast than normal images."),
    Remark("harsh", "contrast", 1, 4, "It has {}more contrast than normal images."),
    Remark("dull", "colour", -1, 5, "It is {}less colourful than normal images."),
    Remark("colourful", "colour", 1, 5, "It is {}more colourful than normal images."),
    Remark("tinted", "red", 1, 8, "Its colours are {}warmer than those of normal images."),
    Remark("tinted", "red", -1, 8, "It is {}bluer than normal images."),
    Remark("tinted", "green", 1, 5, "It is {}greener than normal images."),
    Remark("tinted", "green", -1, 5, "It is {}more purple than normal images."),
    Remark("blurred", "blur", 1, 0.3, _BLURRED, _SOFTENED),
    Remark("blurred", "fine lines", -1, 0.3, _BLURRED, _SOFTENED, 0.005),
    Remark("blurred", "fine dots", -1, 0.3, _BLURRED, _SOFTENED, 0.005),
    Remark("blurred", "edges", -1, 0.05, _BLURRED, _SOFTENED),
    Remark("sharp", "blur", -1, 0.3, "It has {}finer, sharper detail than normal images."),
    Remark("noisy", "grain", 1, 0.4, _NOISY, _ROUGHENED),
    Remark("noisy", "rim grain", 1, 2.5, _NOISY, _ROUGHENED, 0.002),
    Remark("noisy", "colour grain", 1, 0.4, _NOISY, _ROUGHENED),
    Remark("empty", "fill", -1, 0.03, "It fills {}less of the frame than normal images do."),
    Remark("full", "fill", 1, 0.03, "It fills {}more of the frame than normal images do."),
)
_CHECKED = {
    "brightness": "brightness",
    "background": "background",
    "contrast": "contrast",
    "colour": "colour",
    "blur": "sharpness",
    "grain": "noise",
    "fill": "size in the frame",
}


def nothing_unusual(measures: Collection[str]) -> str:
    """Return the sentence for an image that lies within the ranges of `measures`."""
    if not (names := [name for measure, name in _CHECKED.items() if measure in measures]):
        return "There are too few normal images to judge its brightness, colour or sharpness."
    return f"Nothing stands out in its {', '.join(names[:-1])} or {names[-1]}."
