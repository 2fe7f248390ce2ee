"""Divide a pair's normal images into those that fit, calibrate and test, with no near copy in two sets.

Copies show only in the network's features. So the sets are first drawn as if there were none, and the
fitting and calibration images go through the network, as they must anyway. If the held-out images then
prove independent, the draw stands and has cost nothing. Otherwise the sets are drawn again, by groups.
"""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from malcom import splitting
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.detectors.calibration import LEAST_CALIBRATION
from malcom.detectors.checks import MIN_FITTING_IMAGES
from malcom.pairs.cached_pass import CachedPass, KeyedNetwork, run_passes
from malcom.pairs.definition import Settings
from malcom.pairs.roles import Roles, joined
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.memo import Memoizing
from malcom.support.notes import Detail
from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom.table import FeatureTable

Places = dict[str, np.ndarray]
"""For each set, its images' places among all the normal images."""

SPLIT_VERSION = 1
"""Raise this with any change to which images count as near copies."""
PRECEDENCE = ("train", "calibration", "test")
"""A group with images in several sources belongs to the first of these."""
UNREADABLE = -1
INDEPENDENT_SHARE = 0.95
"""A draw stands if this share of its held-out images is independent. Real data sets hold a few copies."""
PROBED_TEST_IMAGES = 200
MAX_CALIBRATION = 2000
SMALL_TEST_SET = 1000
SPARE_SHARE, MAX_SPARE = 0.4, 199
"""How many training images may calibrate. Too few calibration images cost more than too few to fit on."""
STEADY_CALIBRATION = 79
"""With half as many, a tenth of all thresholds for 5% would flag under 1.4%, and a tenth over 9.6%."""
HELD_OUT_RANGE = (40, 10_000)
MIN_FITTING_GROUPS = 10
MIN_GOOD_IMAGES = 5
"""For a detector that is calibrated by leaving out one at a time."""


@dataclass(frozen=True)
class Division:
    """A pair's in-distribution sets."""

    sets: dict[str, ImageSet]
    calibrating: np.ndarray
    """The places in "calibration" of the images that set the threshold."""
    notes: tuple[str, ...]


class Divider(Memoizing):
    """Makes a pair's `Division`. What it learns from the network is cached.

    Args:
        roles: the pair's normal images.
        settings: give the seed and the number of fitting images.
        keyed: the network, whose features show the near copies.
        preprocessing: how the images are read.
        leaves_one_out: the pair's detector learns from all training images, and is calibrated on those too.
    """

    def __init__(
        self,
        roles: Roles,
        settings: Settings,
        keyed: KeyedNetwork,
        preprocessing: Preprocessing,
        leaves_one_out: bool = False,
    ):
        super().__init__()
        self._leaves_one_out = leaves_one_out
        self._settings, self._keyed, self._preprocessing = settings, keyed, preprocessing
        self._classes, self._saw_train = roles.classes, roles.network_saw_train
        self._sources = {role: roles.normal[role] for role in PRECEDENCE if role in roles.normal}
        ends = np.cumsum([len(images) for images in self._sources.values()])
        self._count = int(ends[-1])
        self._given = dict(zip(self._sources, np.split(np.arange(self._count), ends[:-1]), strict=True))
        self._drawn, self._notes = self._draw(self._given, np.arange(self._count))

    def planned_counts(self) -> dict[str, int]:
        """How many images each set has if none is a near copy."""
        return {role: len(self._drawn[role]) for role in PRECEDENCE}

    def is_cached(self) -> bool:
        """Whether `divide` can do without the network."""
        if "division" in self.memo:
            return True
        entry = cache.load(self._key("draw"))
        return entry is not None and (not len(entry[0]["suspects"]) or cache.has(self._key("groups")))

    def divide(self, progress: Progress, patches: bool) -> Division:
        """Return the sets. The pass reports its `progress`, and with `patches` measures that column too."""
        return self.memo.get("division", lambda: self._divide(progress, patches))

    def _divide(self, progress: Progress, patches: bool) -> Division:
        checked = cache.arrays(self._key("draw"), lambda: self._check_draw(progress, patches))
        if not len(suspects := checked["suspects"]):
            return Division(self._sets(self._drawn), checked["calibrating"], self._notes)
        found = cache.arrays(self._key("groups"), lambda: {"groups": self._find_groups(suspects, progress)})
        return self._divide_by(found["groups"])

    @cached_property
    def _checked(self) -> Places:
        """The sets that the first pass reads. Test images that also calibrate need no check of their own."""
        checked = {role: self._drawn[role] for role in ("train", "calibration")}
        if "test" in self._given and not np.isin(self._drawn["calibration"], self._given["test"]).all():
            checked["test"] = self._sample(self._drawn["test"], PROBED_TEST_IMAGES, "test")
        return checked

    def _check_draw(self, progress: Progress, patches: bool) -> dict[str, np.ndarray]:
        """Return the images that may calibrate, and as `suspects` a set with too few independent images."""
        tables = self._measure(self._checked, progress, patches)
        found = {"suspects": np.zeros(0, np.int64)}
        for role in [role for role in reversed(PRECEDENCE[1:]) if role in tables]:
            places, rows = self._checked[role], splitting.independent_rows(tables[role], tables["train"])
            least = INDEPENDENT_SHARE * len(tables[role])
            if role == "calibration":
                found["calibrating"] = tables[role].indices[rows]
                least = max(least, min(len(places), LEAST_CALIBRATION))
            if len(rows) < least:
                found["suspects"] = places
        return found

    def _find_groups(self, suspects: np.ndarray, progress: Progress) -> np.ndarray:
        """Return a group number for each normal image, or `UNREADABLE`."""
        places = dict(self._checked)
        rest = np.setdiff1d(np.arange(self._count), np.concatenate(list(places.values())))
        if len(rest):
            places["the other normal images"] = rest
        tables = self._measure(places, progress, patches=False)
        read = np.concatenate([places[name][table.indices] for name, table in tables.items()])

        def column(name: str) -> np.ndarray:
            return np.concatenate([getattr(table, name) for table in tables.values()])

        first = tables["train"]
        logits = None if first.headless else column("logits")
        table = FeatureTable(first.layers, logits, column("gap"), column("folder_labels"), read)  # type: ignore[arg-type]
        table = replace(table, spectrum=column("spectrum"))
        table = table.take(np.argsort(read))  # in the sources' order, which shows the frames of a video
        groups = np.full(self._count, UNREADABLE)
        groups[table.indices] = splitting.near_copy_groups(table, np.isin(table.indices, suspects))
        return groups

    def _divide_by(self, groups: np.ndarray) -> Division:
        given: Places = {}
        notes: list[str] = []
        taken = [UNREADABLE]
        for role, places in self._given.items():
            free = ~np.isin(groups[places], taken)
            if repeated := int(np.sum(~free & (groups[places] != UNREADABLE))):
                notes.append(
                    f"{repeated:,} of the {len(places):,} {role} images ({self._sources[role].source}) are "
                    "copies or near copies of images in another set, and are left out."
                )
            if free.any():
                given[role] = places[free]
            taken += np.unique(groups[places]).tolist()
        if self._saw_train and len(given) == 1 < len(self._given):
            raise MalcomError(f"{notes[-1]} Name as test some images that the network was not trained on.")
        drawn, drawing_notes = self._draw(given, groups)
        drawn["calibration"] = drawn["calibration"][splitting.one_of_each(groups[drawn["calibration"]])]
        used = np.concatenate(list(given.values()))
        if (different := len(np.unique(groups[used]))) < len(used):
            notes.append(
                f"The {len(used):,} normal images show {different:,} different pictures: some form groups of "
                "near copies, such as bursts, video frames or augmented copies. Each group stays in one set, "
                "and counts once for the threshold."
            )
            if len(drawn["calibration"]) < LEAST_CALIBRATION:
                notes.append(
                    "If the groups are kinds of image and not copies, give each kind a class folder."
                )
        readable = drawn["calibration"]
        for role, places in self._given.items():  # so that each unreadable file is reported
            drawn[role] = np.union1d(drawn[role], places[groups[places] == UNREADABLE])
        calibrating = np.flatnonzero(np.isin(drawn["calibration"], readable))
        return Division(self._sets(drawn), calibrating, (*map(Detail, notes), *drawing_notes))

    def _draw(self, given: Places, groups: np.ndarray) -> tuple[Places, tuple[str, ...]]:
        """Add the test and calibration images that `given` lacks. All counts here are of `groups`."""
        sets, notes = dict(given), []

        def size(role: str) -> int:
            return len(np.unique(groups[sets[role]]))

        def take(role: str, count: int, purpose: str) -> np.ndarray:
            places = sets[role]
            if not count:
                raise MalcomError(
                    f"{self._sources.get(role, self._sources['train']).source} has too few different images "
                    "to set some aside for calibration."
                )
            chosen = splitting.hold_out(
                groups[places], count, _order(len(places), self._settings.seed, purpose)
            )
            sets[role] = places[~chosen]
            return places[chosen]

        if self._leaves_one_out:  # This split serves the other detectors, and takes no test image.
            sets["train"] = self._sample(sets["train"], self._settings.fit_size, "train")
            check_enough_good_images(size("train"), self._sources["train"].source)
            if "test" not in sets:
                count = min(int(np.clip(size("train") // 5, *HELD_OUT_RANGE)), size("train") // 4)
                sets["test"] = take("train", count, "held out")
            count = min(_to_spare(size("train")), size("train") // 2)
            sets["calibration"] = take("train", count, "calibration")
            return sets, ()
        train_may_calibrate = not self._saw_train
        least_fitting = MIN_FITTING_IMAGES if size("train") == len(sets["train"]) else MIN_FITTING_GROUPS
        if "test" not in sets:
            total = size("train")
            count = min(int(np.clip(total // 5, *HELD_OUT_RANGE)), total // 2)
            fewer = (total - LEAST_CALIBRATION) // 5
            scarce = train_may_calibrate and "calibration" not in sets and count < 2 * LEAST_CALIBRATION
            if scarce and total - fewer >= LEAST_CALIBRATION + least_fitting:
                count = fewer
            sets["test"] = take("train", count, "held out")
        if "calibration" not in sets:
            train, test = size("train"), size("test")
            count = test // 2 if test < SMALL_TEST_SET else min(test // 5, MAX_CALIBRATION)
            spare = int(np.clip(train - least_fitting, 0, _to_spare(train)))
            lacking = max(0, LEAST_CALIBRATION - spare)
            if count >= LEAST_CALIBRATION or not train_may_calibrate or lacking >= test:
                sets["calibration"] = take("test", count, "calibration")
                more = min(_to_spare(train + test), STEADY_CALIBRATION, count + spare) - count
                # More images steady the threshold. A pair that was saved in format 1 keeps its verdicts.
                if (
                    more > 0
                    and train_may_calibrate
                    and "test" not in given
                    and not self._preprocessing.legacy
                ):
                    sets["calibration"] = np.union1d(sets["calibration"], take("train", more, "calibration"))
            else:
                wanted_of = {"train": spare, "test": lacking}
                parts = [take(role, count, "calibration") for role, count in wanted_of.items() if count]
                sets["calibration"] = np.sort(np.concatenate(parts))
                if spare and "test" in given:
                    notes.append(
                        f"The test images are too few to calibrate on, so {len(parts[0]):,} of the training "
                        "images are kept out of the fit to set the threshold."
                    )
        if "test" not in given:
            cause = "No test image is left" if "test" in self._given else "There is no test set"
            held_out = len(given["train"]) - len(sets["train"])
            notes.append(f"{cause}, so {held_out:,} of the training images are held out in its place.")
        sets["train"] = self._sample(sets["train"], self._settings.fit_size, "train")
        return sets, tuple(map(self._with_risk, notes))

    def _with_risk(self, note: str) -> str:
        """The note on held-out training images, as a warning unless the network never saw them."""
        if self._saw_train is False:
            return Detail(note)
        if self._saw_train:
            return f"{note} The network was trained on them, which flatters its accuracy and the metrics."
        return (
            f"{note} If the network was trained on them, new images will raise more false alarms than "
            "promised: name other images as test. If not, write network_saw_train = false under [data]."
        )

    def _sample(self, places: np.ndarray, count: int | None, purpose: str) -> np.ndarray:
        return np.sort(places[_order(len(places), self._settings.seed, purpose)[:count]])

    def _sets(self, places: Places) -> dict[str, ImageSet]:
        sets = {}
        for name, wanted in places.items():
            parts = []
            for images, own in zip(self._sources.values(), self._given.values(), strict=True):
                chosen = np.flatnonzero(np.isin(own, wanted))
                parts.append(images if len(chosen) == len(images) else images.take(chosen))
            sets[name] = joined(parts)
        return sets

    def _pass_over(self, sets: dict[str, ImageSet]) -> CachedPass:
        return CachedPass(self._keyed, self._settings, lambda: self._preprocessing, sets.__getitem__)

    def _measure(self, places: Places, progress: Progress, patches: bool) -> dict[str, FeatureTable]:
        sets = self._sets(places)
        run_passes([cached := self._pass_over(sets)], list(places), progress, patches)
        labels = {name: self._classes.labels(images) for name, images in sets.items()}
        return {name: cached.table(name, labels[name], labels[name]) for name in sets}

    @cached_property
    def _draw_key(self) -> str:
        sets = self._sets(self._checked)
        fingerprints = [images.fingerprint() for images in sets.values()]
        return digest(SPLIT_VERSION, self._pass_over(sets).network_key, fingerprints, self._checked["train"])

    def _key(self, stage: str) -> str:
        whole = [images.fingerprint() for images in self._sources.values()] if stage == "groups" else None
        return digest(stage, self._draw_key, whole)


def check_enough_good_images(count: int, source: str) -> None:
    """Refuse `source` if its `count` of different images is too low to leave one out at a time."""
    if count < MIN_GOOD_IMAGES:
        raise MalcomError(
            f"Finding defects takes at least {MIN_GOOD_IMAGES} different good images, and {source} has "
            f"{count}. Near copies count as one."
        )


def sample(images: ImageSet, count: int | None, seed: int, purpose: str) -> ImageSet:
    """Return at most `count` of `images`, in their own order, drawn from `seed` and `purpose`."""
    if count is None or count >= len(images):
        return images
    return images.take(np.sort(_order(len(images), seed, purpose)[:count]))


def _to_spare(count: int) -> int:
    """How many of `count` training images may calibrate. With 19, 39, 59 ..., a rate of 5% is met exactly."""
    step = LEAST_CALIBRATION + 1
    return max(step, (min(int(SPARE_SHARE * count), MAX_SPARE) + 1) // step * step) - 1


def _order(count: int, seed: int, purpose: str) -> np.ndarray:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())]).permutation(count)
