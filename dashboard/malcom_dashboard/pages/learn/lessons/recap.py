"""The whole chain again, now by its proper names."""

import numpy as np

from malcom_dashboard.pages.learn.compute import Course, Needs
from malcom_dashboard.pages.learn.figures import number, prose
from malcom_dashboard.pages.learn.lessons.chain import chain_slide, follow
from malcom_dashboard.pages.learn.slide import Slide

TITLE = "The whole chain, once more"
NEEDS = Needs.ONE_SET
LEAD = prose(
    "Every channel gives an image two numbers: its <b>GAP</b> says how strong the pattern is, and its "
    "<b>tNCD</b> how it is laid out. MALCOM needs no new training for this, and has never seen an OOD image."
)
HARD = 0.1
"""The share of the OOD set that scores below this lesson's image."""


def build(course: Course) -> Slide:
    """Return the first lesson's chain for an OOD image with a low score."""
    scores = course.pair.scores("malcom", course.ood)
    chain = follow(course, np.argsort(scores, kind="stable")[int(HARD * len(scores))])
    count, limit = chain.channels, chain.threshold
    findings = {
        "Image": "A typical normal image, and an OOD image that is harder to spot than the one at the start.",
        "Feature map": f"Each of the {count:,} channels gives a feature map. Its average, the GAP, is kept.",
        "Hilbert scan": "The Hilbert curve unrolls the map, and keeps neighbours together.",
        "Symbols": "Lloyd-Max’s borders turn the line into a string of symbols.",
        "LZW, tNCD": "LZW compresses that string alone and after the reference image’s. The tNCD says how "
        "little that helps.",
        "Distance²": f"The squared Mahalanobis distance of all {2 * count:,} GAPs and tNCDs is the score."
        + ("" if limit is None else f" Above the threshold, {number(limit)}, MALCOM flags the image as OOD."),
    }
    return chain_slide(chain, LEAD, findings, "OOD", [f"{it.tncd:.2f}" for it in chain.stories], "tNCD")
