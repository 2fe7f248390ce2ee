"""What the user is told of a set of images: its warnings, and what the crop hides."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

from malcom.data.depth import Peak, find_white
from malcom.data.images import DICOM_ADVICE
from malcom.data.preprocessing import Preprocessing

# The usual crop, 224 of 256 pixels, takes just under this share of a square picture.
MUCH_CROPPED = 0.25
DICOM = "DICOM"
MAX_KINDS_NAMED = 6
FOURTH_CHANNEL = (
    "The images in {} have a fourth channel, which is taken for transparency. If it is another band, such "
    "as infrared, save only the three that the network takes."
)


def not_seen(size: tuple[int, int] | None, preprocessing: Preprocessing) -> str:
    """Say what `preprocessing` crops from a picture of `size` (height, width); "" if that is little.

    The words follow "not seen:", as in "43% of the picture, mostly at the left and right".
    """
    if size is None or (lost := round(1 - preprocessing.kept_share(*size), 2)) < MUCH_CROPPED:
        return ""
    top, left, bottom, right = preprocessing.frame(*size)
    above, beside = max(0, 1 - (bottom - top)), max(0, 1 - (right - left))
    if min(above, beside) > max(above, beside) / 2:
        return f"{lost:.0%} of the picture, along all its edges"
    where = "top and bottom" if above > beside else "left and right"
    return f"{min(lost, 0.99):.0%} of the picture, {'mostly ' * (min(above, beside) > 0)}at the {where}"


def about_crop(each_not_seen: Iterable[str]) -> str | None:
    """Sum up what `not_seen` says of each of some pictures; None if the crop took little of any."""
    counts = Counter(each_not_seen)
    total, cropped = counts.total(), counts.total() - counts.pop("", 0)
    if not cropped:
        return None
    usual = f"{'most often ' * (len(counts) > 1)}{counts.most_common(1)[0][0]}"
    which = "" if cropped == total else f" in {cropped:,} of {total:,} pictures"
    return (
        f"Not seen{which}, because of the crop: {usual}. To judge whole pictures, set "
        'framing = "stretch" and no resize under [model] in the pair file, and fit again.'
    )


def about_depth(source: str, peaks: Sequence[Peak], white: float | None) -> list[str]:
    """A warning if deep images are on another scale than the fitting images.

    Args:
        source: what the set is called.
        peaks: those of a sample of its deep images.
        white: the value that is white; None if the fitting images did not settle that.
    """
    if not peaks:
        return []
    top = max(peak.value for peak in peaks)
    if white is not None:
        # A dark or a clipped image may be just what is unusual. Only a gross mismatch gets a warning.
        if top > white / 255 and median(peak.value for peak in peaks) <= 4 * white:
            return []
        return [
            f"white is {white:,}, but the values of a sample of the images in {source} reach {top:,.6g}. "
            "Save these images on the same scale as the others, or set white under [model] in the pair file."
        ]
    if any(peak.white != 65535 for peak in peaks) or (found := find_white(peaks)) in (None, 65535):
        return []
    return [
        f"The images in {source} are read with 65,535 as white, but a sample of them reaches only "
        f"{top:,.6g}, so the network sees them dark or nearly black. Set white = {found} under [model] in "
        "the pair file and fit again or, if they are that dark, white = 65535."
    ]


def about_no_images(source: object, ignored: Counter[str], advice: str) -> str:
    """Say that `source` holds no images, with `advice`; or that its `ignored` files are DICOM."""
    if any(DICOM in kind for kind in ignored):
        return about_ignored(str(source), ignored)[0]
    return f"{source} holds no image files.{advice}"


def about_ignored(source: str, ignored: Counter[str]) -> list[str]:
    """Return a warning if `source` has files that are not read. `ignored` counts them by kind."""
    if not ignored:
        return []
    kinds = [f"{n:,} {kind or 'without a suffix'}" for kind, n in ignored.most_common(MAX_KINDS_NAMED)]
    listed = ", ".join(kinds + ["and others"] * (len(ignored) > MAX_KINDS_NAMED))
    has_dicom = any(DICOM in kind for kind in ignored)
    advice = DICOM_ADVICE if has_dicom else "Save any images among them as PNG or TIFF."
    return [
        f"Files in {source} are ignored, as they are not image files that can be read: {listed}. {advice}"
    ]
