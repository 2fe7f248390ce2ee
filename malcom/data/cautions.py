"""The warnings that concern a whole set of images. `ImageSet.warnings` gathers them."""

from collections.abc import Sequence
from statistics import median

from malcom.data.preprocessing import Preprocessing

# Photographs of 3:2 lose about half of their area to the usual crop, and their subject is in the centre.
ORDINARY_PROPORTIONS = 1.6
# The share of a sample from which a matter is one of the whole set.
COMMON = 1 / 3


def about_framing(source: str, sizes: Sequence[tuple[int, int]], preprocessing: Preprocessing) -> list[str]:
    """A warning if the crop drops most of many of the images whose (height, width) are given."""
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
