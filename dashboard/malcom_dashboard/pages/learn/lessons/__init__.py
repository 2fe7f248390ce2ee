"""The lessons, in order.

Each file has a TITLE, and `build`, which computes the slide for a `Course`. NEEDS says which OOD sets that
reads. No lesson uses a term that an earlier one has not explained.
"""

from importlib import import_module

NAMES = (
    "chain",
    "confidence",
    "averaging",
    "hilbert",
    "lloyd-max",
    "lzw",
    "tncd",
    "mahalanobis",
    "roc",
    "fusion",
    "recap",
    "draw",
)
LESSONS = {name: import_module(f"{__name__}.{name.replace('-', '_')}") for name in NAMES}
TITLES: dict[str, str] = {name: lesson.TITLE for name, lesson in LESSONS.items()}
