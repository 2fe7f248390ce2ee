"""The new images that can be judged and placed on the map, and their kinds."""

import numpy as np

from malcom.support.memo import Memo
from malcom.support.storage import digest
from malcom.table import FeatureTable
from malcom_dashboard import jobs, uploads
from malcom_dashboard.pages.collection.compute import YOURS, NewImages
from malcom_dashboard.pages.collection.new.compute import Judge, flagged_kinds
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import verdicts

_kinds = Memo(16)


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
