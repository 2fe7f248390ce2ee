"""The pad, with pictures that a clicker steps through."""

import numpy as np
from PIL import Image, ImageDraw

from malcom.pairs import judging
from malcom_dashboard import pixels
from malcom_dashboard.markup import join, tag
from malcom_dashboard.pad import pad
from malcom_dashboard.pages.learn.compute import Course, Needs, plainly
from malcom_dashboard.pages.learn.figures import number, prose
from malcom_dashboard.pages.learn.slide import Frame, Slide, question
from malcom_dashboard.shared import inspection

TITLE = "Your turn"
NEEDS = Needs.ONE_SET
LEAD = "<b>Draw on the picture</b>, and watch it all follow."
BASELINE = f" <b>Baseline</b> is {plainly('baseline')}."
LINE = [(0.2, 0.3), (0.8, 0.2)]
ZIGZAG = [*LINE, (0.15, 0.55), (0.85, 0.45), (0.15, 0.8), (0.85, 0.72)]
PEN, FINER = 0.05, 8
"""The pen's width as a share of the side, and how many times finer than the image a line is drawn."""


def build(course: Course) -> Slide:
    """Return the slide: a normal image, with a line, with a zigzag, and a blank sheet."""
    pair = course.pair
    image = pair.pixels("test", pair.features("test").indices[pad.normal_rows(pair)[:1]])[0]
    pictures = {"Normal": image, "One line": scribbled(image, LINE), "A zigzag": scribbled(image, ZIGZAG)}
    malcom = judging.calibrated(pair, "malcom")
    plain, line, zigzag = (
        malcom.score(inspection.inspect_image(pair, it).row)[0] for it in pictures.values()
    )
    findings = {
        "Normal": f"Before you draw on it, this normal image scores {number(plain)}.",
        "One line": f"One line takes the score from {number(plain)} to {number(line)}.",
        "A zigzag": f"The zigzag takes the score from {number(plain)} to {number(zigzag)}.",
        "A blank sheet": "Draw anything, or take a photograph. How low a score can you get?",
    }
    if course.rate:
        limit = inspection.threshold_at(pair, "malcom", course.rate)
        ask, is_so = "Will MALCOM flag the image with a zigzag on it?", zigzag > limit
        answer = f"It scores {number(zigzag)}, and the threshold is {number(limit)}."
    else:
        ask, is_so = "Will a zigzag score higher than one line?", zigzag > line
        answer = f"It scores {number(zigzag)}, and the line {number(line)}."
    frames = [Frame(setting, join(finding), {}) for setting, finding in findings.items()]
    asked = question(ask, {"Yes": is_so, "No": True}, answer, 2)
    drawing = pad.in_slide(pair, course.rate, pictures)
    lead = prose(LEAD + BASELINE * judging.applies(pair, "baseline"))
    return Slide(lead, tag("div.drawing"), "Start from", frames, asked, stops=[1], pace=None, pad=drawing)


def scribbled(image: np.ndarray, points: list[tuple[float, float]]) -> np.ndarray:
    """Return `image` (H, W, C) with a line through `points`, in white or black: whichever shows more."""
    height, width, _ = image.shape
    sheet = Image.new("L", (FINER * width, FINER * height))
    corners = [(x * sheet.width, y * sheet.height) for x, y in points]
    ImageDraw.Draw(sheet).line(corners, 255, max(1, round(PEN * min(sheet.size))), "curve")
    cover = np.asarray(sheet.reduce(FINER))[..., None] / 255
    ink = 0 if (cover * (image - 127.5)).sum() > 0 else 255
    return pixels.as_bytes(image + cover * (ink - image.astype(float)))
