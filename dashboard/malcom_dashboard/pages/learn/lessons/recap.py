"""The last lesson: the whole chain again, now by its proper names."""

from malcom_dashboard.markup import join, tag
from malcom_dashboard.pages.learn.compute.chain import Chain, chain
from malcom_dashboard.pages.learn.lessons.chain import chain_slide, will_it_flag
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, number, strong
from malcom_dashboard.pages.learn.slide import Slide

TITLE = "The whole chain, once more"
NEEDS = Needs.ONE_SET
STEPS = ("Image", "Feature map", "Hilbert scan", "Symbols", "LZW, tNCD", "Distance²")


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair and OOD set."""
    return draw(chain(course.pair, course.ood, hard=True, rate=course.rate))


def draw(result: Chain) -> Slide:
    """Return the slide with a frame for each link of the chain in `result`."""
    limit = result.threshold
    findings = [
        "A typical normal image, and a harder stranger than at the start.",
        f"Each of the {result.channels:,} channels gives a feature map. Its average, the GAP, is kept.",
        "The Hilbert curve unrolls the map, and keeps neighbours together.",
        "Lloyd-Max’s borders turn the line into a string of symbols.",
        "LZW compresses that string alone and after the reference image’s. The tNCD says how little that "
        "helps.",
        f"The squared Mahalanobis distance of all {2 * result.channels:,} GAPs and tNCDs is the score."
        + ("" if limit is None else f" Above the threshold, {number(limit)}, MALCOM flags the image as OOD."),
    ]
    lead = join(
        "Every channel gives an image two numbers: its ",
        strong("GAP"),
        " says how strong the pattern is, and its ",
        strong("tNCD"),
        " how it is laid out. MALCOM needs no new training for this, and has never seen a stranger.",
    )
    stories = (result.normal.story, result.strange.story)
    measures = [join(strong(f"{each.tncd:.2f}"), tag("span", "tNCD")) for each in stories]
    return chain_slide(result, lead, STEPS, findings, measures, will_it_flag(result, "this harder stranger"))
