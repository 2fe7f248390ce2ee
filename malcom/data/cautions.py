"""The warnings that concern a whole set of images. `ImageSet.warnings` gathers them."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median

from malcom.data.images import DICOM_ADVICE, Peak
from malcom.data.preprocessing import Preprocessing

# Photographs of 3:2 lose about half of their area to the usual crop, and their subject is in the centre.
ORDINARY_PROPORTIONS = 1.6
# The share of a sample from which a matter is one of the whole set.
COMMON = 1 / 3
# Data of 14 bits or fewer stays under this share of a 16-bit file's white.
DARK = 1 / 4
DICOM = "DICOM"
MAX_KINDS_NAMED = 6


def about_framing(source: str, sizes: Sequence[tuple[int, int]], preprocessing: Preprocessing) -> list[str]:
    """Return a warning if `preprocessing` crops away most of many images, or an empty list.

    `sizes` holds the (height, width) of a sample of the set called `source`.
    """
    if preprocessing.framing != "crop":
        return []
    frame = preprocessing.size[1] / preprocessing.size[0]
    cut = [
        share
        for height, width in sizes
        if not 1 / ORDINARY_PROPORTIONS <= width / height / frame <= ORDINARY_PROPORTIONS
        and (share := preprocessing.kept_share(height, width)) <= 0.5
    ]
    if not cut or len(cut) < COMMON * len(sizes):
        return []
    return [
        f"The centre crop keeps only {median(cut):.0%} of the wide or tall images in {source}, so whatever "
        'lies outside it passes unseen. To see them whole, set framing = "stretch" or "pad" under [model] '
        "in the pair file, and fit again."
    ]


def about_depth(source: str, peaks: Sequence[Peak], white: float | None, usual: float | None) -> list[str]:
    """A warning if deep images come out nearly black, or mostly too bright.

    Args:
        source: what the set is called.
        peaks: those of a sample of its deep images.
        white: the user's setting.
        usual: the white of the files that state none.
    """
    if not peaks:
        return []
    top = max(peak.value for peak in peaks)
    if white is not None:
        # The user has chosen, and may want a dark or a clipped image. Only a gross misfit is named.
        if top > white / 255 and median(peak.value for peak in peaks) <= 4 * white:
            return []
        return [
            f"white is {white:,}, but the values of a sample of the images in {source} reach {top:,.6g}. "
            "Save these images on the same scale as the others, or correct white."
        ]
    dark = [peak.value for peak in peaks if (peak.white or usual) == 65535 and peak.value < DARK * 65535]
    # A single dark picture among bright ones is only a dark picture.
    if len(dark) < len(peaks) or top <= 0:
        return []
    bits = max(8, 2 * math.ceil(math.log2(top + 1) / 2))
    return [
        f"The images in {source} are read with 65,535 as white, but a sample of them reaches only "
        f"{top:,.6g}, so the network sees them dark or nearly black. If they hold {bits}-bit data, set "
        f"white = {2**bits - 1} under [model] in the pair file and fit again; if not, set white = 65535."
    ]


def about_fourth_band(source: str, translucent: bool) -> list[str]:
    """Return a warning if the arrays of `source` are `translucent`, or an empty list."""
    message = (
        f"The images in {source} have a fourth channel, which is taken for transparency. If it is another "
        "band, such as infrared, save only the three that the network takes."
    )
    return [message] if translucent else []


def about_ignored(source: str, ignored: Counter[str]) -> list[str]:
    """Return a warning if `source` has files that are not read. `ignored` counts them by kind."""
    if not ignored:
        return []
    kinds = [
        f"{count:,} {kind or 'without a suffix'}" for kind, count in ignored.most_common(MAX_KINDS_NAMED)
    ]
    listed = ", ".join(kinds + ["and others"] * (len(ignored) > MAX_KINDS_NAMED))
    advice = (
        DICOM_ADVICE
        if any(DICOM in kind for kind in ignored)
        else "Save any images among them as PNG or TIFF."
    )
    return [
        f"Files in {source} are ignored, as they are not image files that can be read: {listed}. {advice}"
    ]
