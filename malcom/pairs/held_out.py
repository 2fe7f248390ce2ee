"""Divide a pair's normal images into those that fit, calibrate and test."""

import zlib
from collections.abc import Callable

import numpy as np

from malcom.data.sets import ImageSet
from malcom.detectors.calibration import LEAST_CALIBRATION
from malcom.detectors.checks import MIN_FITTING_IMAGES
from malcom.pairs.roles import joined
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail

MAX_CALIBRATION = 2000
SMALL_TEST_SET = 1000
LENT_SHARE, MAX_LENT = 0.4, 199
"""Of the training images, to calibrate on. Few calibration images cost more detections than few to fit on."""
HELD_OUT_RANGE = (40, 10_000)
KNOWN_TOO_WELL = (
    "If the network was trained on them it knows them too well: accuracy and metrics will look better than "
    "they are, and new images will raise more false alarms than promised. In that case, name as test at "
    f"least {2 * LEAST_CALIBRATION} images that it was not trained on."
)


def sample(images: ImageSet, count: int | None, seed: int, purpose: str) -> ImageSet:
    """Return at most `count` of `images`, in their own order, drawn from `seed` and `purpose`."""
    return images if count is None or count >= len(images) else _divide(images, count, seed, purpose)[0]


def hold_out(
    sets: dict[str, ImageSet], never_seen: bool, may_lend: bool, seed: int, note: Callable[[str], None]
) -> None:
    """Add the test and calibration images that `sets` lacks.

    Args:
        never_seen: the network is known not to have been trained on the training images.
        may_lend: it is not known to have been, so they may calibrate if the test images are too few.
    """

    def tell(text: str) -> None:
        note(Detail(text) if never_seen else f"{text} {KNOWN_TOO_WELL}")

    if "test" not in sets:
        total = len(sets["train"])
        count = min(int(np.clip(total // 5, *HELD_OUT_RANGE)), total // 2)
        fewer = (total - LEAST_CALIBRATION) // 5
        scarce = may_lend and "calibration" not in sets and count < 2 * LEAST_CALIBRATION
        if scarce and total - fewer >= LEAST_CALIBRATION + MIN_FITTING_IMAGES:
            count = fewer
        sets["test"], sets["train"] = _divide(sets["train"], count, seed, "held out")
        tell(f"There is no test set, so {count:,} of the training images are held out in its place.")
    if "calibration" in sets:
        return
    train, test = sets["train"], sets["test"]
    count = len(test) // 2 if len(test) < SMALL_TEST_SET else min(len(test) // 5, MAX_CALIBRATION)
    # With 19, 39, 59 ... images, a rate of 5% is met exactly; those in between only make it stricter.
    step = LEAST_CALIBRATION + 1
    wanted = max(step, (min(int(LENT_SHARE * len(train)), MAX_LENT) + 1) // step * step) - 1
    lent = int(np.clip(len(train) - MIN_FITTING_IMAGES, 0, wanted))
    lacking = max(0, LEAST_CALIBRATION - lent)
    if count >= LEAST_CALIBRATION or not may_lend or lacking >= len(test):
        sets["calibration"], sets["test"] = _divide(test, count, seed, "calibration")
        return
    parts = []
    for role, count in (("train", lent), ("test", lacking)):
        if count:
            part, sets[role] = _divide(sets[role], count, seed, "calibration")
            parts.append(part)
    sets["calibration"] = joined(parts)
    if lent:
        tell(
            f"The {len(test)} test images are too few to calibrate on, so {lent:,} of the training images "
            "are kept out of the fit to set the threshold."
        )


def _divide(images: ImageSet, count: int, seed: int, purpose: str) -> tuple[ImageSet, ImageSet]:
    if not count:
        raise MalcomError(f"{images.source} has too few images to set some aside for calibration.")
    order = np.random.default_rng([seed, zlib.crc32(purpose.encode())]).permutation(len(images))
    return images.take(np.sort(order[:count])), images.take(np.sort(order[count:]))
