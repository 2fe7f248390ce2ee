"""A pair's image sets and their labels, opened on first use."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from malcom.data import downloads
from malcom.data.corruptions import CORRUPTIONS
from malcom.data.generated import ATTACK_STEPS, GRADED, checked_kind, generate
from malcom.data.generated import PREFIX as GENERATED
from malcom.data.masks import MaskError
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.features import Extractor
from malcom.features.bank import CellReader
from malcom.features.inputs import SetSource
from malcom.features.tiles import Tiling
from malcom.pairs.attacked import AttackedSet
from malcom.pairs.cached_pass import KeyedNetwork
from malcom.pairs.definition import Definition, Settings
from malcom.pairs.held_out import Divider, Division, sample
from malcom.pairs.network_classes import label_names, match_labels, names_of_images
from malcom.pairs.roles import ALL_DEFECTS, Roles, find_roles
from malcom.scorers import registry
from malcom.support.errors import MalcomError, UnknownDetectorError
from malcom.support.memo import Memoizing, memoized
from malcom.support.notes import Detail, Notes
from malcom.support.progress import Progress, silent
from malcom.table import NO_LABEL, FeatureTable

IN_DISTRIBUTION = ("train", "calibration", "test")
NOISE_SETS = {"Uniform noise": "generated:uniform-noise", "Gaussian noise": "generated:gaussian-noise"}
DEFAULT_FAR_SETS = {
    "Upside down": "generated:upside-down",
    "Shuffled tiles": "generated:shuffled-tiles",
    "Blurred": "generated:blur",
}
GENERATED_DEFECTS = {
    "Spot": "generated:spot",
    "Scratch": "generated:scratch",
    "Pasted patch": "generated:pasted-patch",
}
ATTACKS = {f"{kind.upper()} attack": GENERATED + kind for kind in ATTACK_STEPS}
GRADED_SETS = {
    f"{CORRUPTIONS[kind].title} {severity}": (kind, severity) for kind, severity in GRADED.values()
}
"""The corruption and the severity of the sets with names such as "Blur 3"."""
SPARE_SETS = (
    GENERATED_DEFECTS
    | ATTACKS
    | {name: f"{GENERATED}{kind}:{severity}" for name, (kind, severity) in GRADED_SETS.items()}
)
"""The sources of the sets that any pair makes on request, by name. A source serves as a name too."""
MAX_GENERATED = 2000
ORDER_SAMPLE = 64


class Sets(Memoizing):
    """A pair's image sets, opened on first use, and the `notes` about them. Its variants share these."""

    def __init__(self, definition: Definition, settings: Settings, keyed: KeyedNetwork):
        super().__init__()
        self.definition, self.keyed, self._settings = definition, keyed, settings
        self.notes = Notes()
        self.marks: dict[str, str] = {}
        for note in definition.notes:
            self.notes.add_lasting(note)
        self._near, self._listed = _listed_sets(definition)
        self._count = keyed.columns.class_count

    # What the sources hold. None of this runs the network.

    @memoized
    def roles(self) -> Roles:
        """Return the normal and the faulty images of the pair's sources."""
        return find_roles(self.definition, self._count, self.notes.add_lasting)

    @memoized
    def preprocessing(self) -> Preprocessing:
        """Return how all images are read. The fitting images settle what the pair file leaves open."""
        given, train = self.definition.preprocessing, self.roles().normal["train"]
        if given.legacy:
            return given
        if self._is_for_defects() and "framing" not in self.definition.file.preprocessing:
            given = given.uncropped()  # a crop would hide a defect near the edge
        return replace(given, white=given.white or train.white())

    def ood_kinds(self) -> dict[str, str]:
        """Return each OOD set's name, and whether it is "near" or "far". The near ones come first."""
        found: dict[str, ImageSet] = {}
        with suppress(MalcomError):  # Sources that are not at hand are refused when their images are needed.
            found = self._found()
        near = dict.fromkeys([*self.definition.file.near, *found, *self._near], "near")
        return near | {name: "far" for name in self._listed if name not in near}

    def stored_ood_sets(self) -> list[str]:
        """Return the names of the OOD sets that are not generated."""
        return [name for name in self.ood_kinds() if not self._listed.get(name, "").startswith(GENERATED)]

    @memoized
    def whole(self, name: str) -> ImageSet:
        """Return one of `stored_ood_sets`, before sampling."""
        return self.definition.open(self._listed[name]) if name in self._listed else self._found()[name]

    @property
    def spare_defects(self) -> list[str]:
        """The sets of generated defects that the pair does not list. They can still be used by name."""
        return [name for name in GENERATED_DEFECTS if name not in self.ood_kinds()]

    @property
    def finds_defects(self) -> bool:
        """Whether the pair looks for defects in one kind of thing, so that classes say nothing."""
        return self._is_for_defects() and len(self.roles().classes.names) < 2

    @memoized
    def tiling(self) -> Tiling | None:
        """Return how `patch-knn` cuts whole pictures; None if the pair fixes their size or framing."""
        given, network = self.definition.file.preprocessing, self.keyed.network
        is_fixed = given.keys() & {"size", "resize", "legacy"} or given.get("framing", "stretch") != "stretch"
        if is_fixed or self.definition.origin is None or self.definition.preprocessing.framing == "pad":
            return None
        return Tiling.of(network, CellReader.choose(network))

    @property
    def leaves_one_out(self) -> bool:
        """Whether `patch-knn` is fitted and calibrated on the same images, and needs none held out."""
        if not self._is_for_defects() or self.tiling() is None:
            return False
        return not self.roles().network_saw_train and "calibration" not in self.roles().normal

    def default_detector(self) -> str:
        """Return the pair file's detector; else patch-knn if faulty images were found; else malcom-fused."""
        if (named := self.definition.file.detector) is None:
            return registry.DEFECT_DETECTOR if self._is_for_defects() else registry.DEFAULT_DETECTOR
        try:
            return registry.find(named, run_files=False).name
        except UnknownDetectorError as error:
            raise UnknownDetectorError(f"{self.definition.file.name}: {error}") from None

    def has_threshold(self) -> bool:
        """Return False if the only normal images trained the network, which scores those too low."""
        if self.definition.file.test is not None and self.missing_downloads(["test"]):
            return True
        return not self.roles().network_saw_train or len(self.roles().normal) > 1

    def missing_downloads(self, names: Iterable[str] | None = None) -> dict[str, downloads.Download]:
        """Return what must be fetched, by source, to score the sets `names`: by default all."""
        file = self.definition.file
        sources = [file.train, file.test, file.calibration]
        for name in self._listed if names is None else names:
            self.check_name(name)
            sources.append(self._listed.get(name))
        return {source: download for source in sources if source and (download := downloads.missing(source))}

    @memoized
    def check_name(self, name: str) -> None:
        """Refuse a name that is none of the pair's sets."""
        if name in IN_DISTRIBUTION or name in self._listed or name in SPARE_SETS:
            return
        if str(name).startswith(GENERATED):
            checked_kind(name)
        elif name not in self._found():
            names = ", ".join([*IN_DISTRIBUTION, *self.ood_kinds()])
            raise MalcomError(f"{self.definition.file.name} has no set {name!r}. It has: {names}.")

    def check_source(self, name: str) -> None:
        """Refuse the set `name` if its source cannot be opened."""
        self.check_name(name)
        self.divider()
        if name in self._listed and not self._listed[name].startswith(GENERATED):
            self.images(name)

    @memoized
    def divider(self) -> Divider:
        """Return the `Divider`, which splits the normal images into those that fit, calibrate and test."""
        return Divider(self.roles(), self._settings, self.keyed, self.preprocessing(), self.leaves_one_out)

    # The sets. Dividing the normal images runs the network, to keep near copies together.

    def division(self, progress: Progress = silent, patches: bool = False) -> Division:
        """Return the in-distribution sets. A pass reports its `progress`, and also measures `patches`."""
        # The banks for whole pictures are learned later: they need the groups of near copies.
        division = self.divider().divide(progress, (patches or self._is_for_defects()) and not self.tiling())
        for note in division.notes:
            self.notes.add_lasting(note)
        return division

    @memoized
    def images(self, name: str) -> ImageSet:
        """Return the set `name`, after splitting and sampling."""
        self.check_name(name)
        seed, limit = self._settings.seed, self._settings.limit
        if name in IN_DISTRIBUTION:
            images = sample(self.division().sets[name], limit if name == "test" else None, seed, name)
        elif source := generated_source(self, name):
            kind, base = checked_kind(source), sample(self.images("test"), MAX_GENERATED, seed, "generated")
            if kind in ATTACK_STEPS:
                images = AttackedSet(kind, base, self.keyed, self.preprocessing())
            else:
                images = generate(kind, base, seed)
        else:
            images = self.whole(name)
            self.notes.add_lasting(_size_note(name, images, self.roles(), self.definition.preprocessing))
            images = sample(images, limit, seed, "ood")
        for warning in images.warnings(self.preprocessing()):
            self.notes.add_lasting(warning)
        return images

    def has_masks(self, name: str) -> bool:
        """Return whether `name` is an OOD set whose defects are marked."""
        return name not in IN_DISTRIBUTION and self.images(name).owner(0)[0].masks is not None

    def mask(self, name: str, index: int) -> np.ndarray | None:
        """Return (H, W) bools: the defect in image `index` of the set `name`. None without a usable mask."""
        try:
            return self.images(name).mask(index, self.preprocessing()) if self.has_masks(name) else None
        except MaskError as error:
            self.notes.add_lasting(f"{error} That image is left out of the pixel AUROC.")
            return None

    # Classes

    @memoized
    def classes(self) -> Sequence[str]:
        """Return a name for each of the network's outputs: the pair file's, the images', or its number.

        Without a head, return the folder classes.
        """
        if self.keyed.network.headless:
            return list(self.roles().classes.names)
        trial = partial(_try_sample, self, self._settings.seed)
        named = self.definition.file.classes or names_of_images(self.roles(), self._count, trial)
        return list(named or map(str, range(self._count)))

    @memoized
    def labels(self, name: str, by_folder: bool = False) -> np.ndarray:
        """Return (N,): the place of each image of the set `name` in `classes`, or `by_folder`; or -1."""
        images = self.images(name)
        if name not in IN_DISTRIBUTION:
            return np.full(len(images), NO_LABEL)
        return self.roles().classes.labels(images) if by_folder else self.labels_of(images)

    def labels_of(self, images: ImageSet) -> np.ndarray:
        """Return (N,): the place in `classes` of each of some normal `images`, or -1."""
        if self.keyed.network.headless:
            return self.roles().classes.labels(images)
        names = self._label_names()
        return np.full(len(images), NO_LABEL) if names is None else match_labels(images, names)

    @memoized
    def network_knows_classes(self) -> bool | None:
        """Return whether most classes of the training images are the network's; None if they have none."""
        train = self.roles().normal["train"]
        own = self.roles().classes.labels(train)
        classes = np.setdiff1d(own, [NO_LABEL])
        known = np.intersect1d(classes, own[self.labels_of(train) != NO_LABEL])
        return 2 * len(known) > len(classes) if len(classes) else None

    @memoized
    def _label_names(self) -> Sequence[str] | None:
        trial = partial(_try_sample, self, self._settings.seed)
        return label_names(self.roles(), self.classes(), self.definition, trial, self.notes.add_lasting)

    def _is_for_defects(self) -> bool:
        if self.definition.file.detector is None:
            with suppress(MalcomError):
                return ALL_DEFECTS in self.roles().near
        return self.definition.names_defect_detector

    @memoized
    def _found(self) -> dict[str, ImageSet]:
        """The OOD sets that lay among the in-distribution sources, under names that are still free."""
        found: dict[str, ImageSet] = {}
        for name, images in self.roles().near.items():
            while name in (*IN_DISTRIBUTION, *self._listed, *found):
                name += " (class)"
            found[name] = images
        return found


def checked_ood(sets: Sets, names: list[str]) -> list[str]:
    """Return `names`, unless there is none, or one is no OOD set of `sets` and no generated one."""
    for name in names:
        sets.check_name(name)
    if not names or not set(names).isdisjoint(IN_DISTRIBUTION):
        raise MalcomError(f"Choose one or more OOD sets, such as: {', '.join(sets.ood_kinds())}.")
    return names


def generated_source(sets: Sets, name: str) -> str | None:
    """Return the source that `sets` has for `name`, such as "generated:fgsm"; None if it is not generated."""
    source = sets._listed.get(name, name if name in sets.ood_kinds() else SPARE_SETS.get(name, name))
    return source if source.startswith(GENERATED) else None


def _try_sample(sets: Sets, seed: int, images: ImageSet) -> tuple[ImageSet, FeatureTable]:
    some = sample(images, ORDER_SAMPLE, seed, "class order")
    return some, Extractor(sets.keyed.network).table(SetSource(some, sets.preprocessing()))


def _listed_sets(definition: Definition) -> tuple[dict[str, str], dict[str, str]]:
    """The sources of the near OOD sets and of all, by name: the pair file's, or else generated ones."""
    near, far = definition.file.near, definition.file.far
    if not near and not far:
        near, far = (GENERATED_DEFECTS, {}) if definition.names_defect_detector else ({}, DEFAULT_FAR_SETS)
    listed = near | far
    if reserved := set(listed) & set(IN_DISTRIBUTION):
        raise MalcomError(f"An OOD set cannot be named {reserved.pop()!r}.")
    if twice := set(near) & set(far):
        raise MalcomError(f"The OOD set {twice.pop()!r} is listed as both near and far.")
    for name, source in NOISE_SETS.items():
        if source not in listed.values():
            listed.setdefault(name, source)
    return near, listed


def _size_note(name: str, images: ImageSet, roles: Roles, preprocessing: Preprocessing) -> str | None:
    """A note if the OOD set `name` had another size than the normal images before it was resized."""
    theirs, ours = images.native_size(), roles.normal.get("test", roles.normal["train"]).native_size()
    if not theirs or not ours or 0.9 < min(theirs) / min(ours) < 1.1:
        return None
    text = (
        f"The images of {name} are {theirs[0]}×{theirs[1]} pixels and the in-distribution ones "
        f"{ours[0]}×{ours[1]}. Resizing leaves traces that MALCOM detects, which flatters it."
    )
    # Photographs come in all sizes, and shrinking both leaves much the same traces.
    both_shrink = min(*theirs, *ours) > min(preprocessing.size)
    return Detail(text) if both_shrink else f"{text} For a fair figure, bring images of one size."
