"""The lessons, in order.

Each file has a TITLE, and `build`, which computes the slide for a `Course`. NEEDS says which OOD sets that
reads. No lesson uses a term that an earlier one has not explained.
"""

from malcom_dashboard.pages.learn.lessons import (
    averaging,
    chain,
    confidence,
    fusion,
    hilbert,
    lloyd_max,
    lzw,
    mahalanobis,
    recap,
    roc,
    tncd,
)

LESSONS = {
    "chain": chain,
    "confidence": confidence,
    "averaging": averaging,
    "hilbert": hilbert,
    "lloyd-max": lloyd_max,
    "lzw": lzw,
    "tncd": tncd,
    "mahalanobis": mahalanobis,
    "roc": roc,
    "fusion": fusion,
    "recap": recap,
}
TITLES: dict[str, str] = {name: lesson.TITLE for name, lesson in LESSONS.items()}
