"""The new images that can be judged and placed on the map, and their kinds."""

import numpy as np

from malcom.data.preprocessing import Preprocessing
from malcom.support.memo import Memo
from malcom.support.storage import digest
from malcom.table import FeatureTable
from malcom_dashboard import jobs, pixels, uploads
from malcom_dashboard.pages.collection.compute import THUMBNAIL_SIDE, YOURS, NewImages
from malcom_dashboard.pages.collection.new.compute import Judge, flagged_kinds
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import verdicts

_kinds, _thumbnails = Memo(16), Memo(64)


def on_offer(picked: Selection) -> dict[str, str]:
    """Return the title of the visitor's pictures, if there are any, and of each OOD set, by name."""
    return ({uploads.SET: YOURS} if uploads.tray().drops else {}) | {name: name for name in picked.ood_sets}


def named(picked: Selection, name: str) -> NewImages:
    """Return those of `on_offer` that are called `name`."""
    if name == uploads.SET:
        picked.prepare()
        return NewImages.of_drops(picked.scored_uploads())
    picked.prepare(name)
    return NewImages(name, picked.pair.images(name), picked.pair.features(name))


def judge(picked: Selection) -> Judge:
    """Return the detector that the URL asks for, at its rate."""
    picked.prepare()
    picked.require([detector := verdicts.asked_detector(picked)])
    return Judge.of_pair(picked.pair, detector, verdicts.asked_rate(picked))


def kinds(by: Judge, table: FeatureTable) -> list[np.ndarray]:
    """Return `flagged_kinds`, from a job if they are not known yet."""
    key = digest(by.calibrated.name, by.rate, by.calibrated.held_out_scores, table.embedding)

    def work(_: object) -> list[np.ndarray]:
        return _kinds.get(key, lambda: flagged_kinds(by, table))

    return jobs.run_unless(_kinds.peek(key), key, "Grouping the flagged images", work)


def thumbnails(new: NewImages, places: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return small pixels for some `places` in the table of `new`. The last ones are kept."""

    def read() -> np.ndarray:
        return pixels.shrink(new.images.read(new.table.indices[places], preprocessing).pixels, THUMBNAIL_SIDE)

    return _thumbnails.get(digest(new.table.gap[places]), read)
