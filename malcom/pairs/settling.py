"""The preprocessing that a pair file leaves open, settled from the fitting images and the detector."""

from dataclasses import replace

from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet


def settle(given: Preprocessing, train: ImageSet, whole_picture: bool) -> Preprocessing:
    """Return the preprocessing under which a pair reads all its images, and which its detectors save.

    Args:
        given: what the pair file and the network's weights say.
        train: the fitting source. A sample of it gives the value of white, unless that is given.
        whole_picture: whether to replace a crop, which would hide a defect near the edge.
    """
    if given.legacy:
        return given
    framed = given.uncropped() if whole_picture else given
    return replace(framed, white=given.white or train.white())
