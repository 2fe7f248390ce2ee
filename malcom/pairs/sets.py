"""A pair's image sets and their labels, opened on first use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from malcom.data.generated import PREFIX as GENERATED
from malcom.data.generated import generate
from malcom.data.labels import class_orders, is_number, match_labels
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.detectors import DEFECT_DETECTOR
from malcom.features import Extractor
from malcom.features.inputs import SetSource
from malcom.networks.capture import Network
from malcom.pairs.definition import Definition, SetSpec, Settings
from malcom.pairs.folder_classes import nearest_name
from malcom.pairs.held_out import Divider, Division, sample
from malcom.pairs.roles import ALL_DEFECTS, Roles, find_roles, open_set
from malcom.pairs.settling import settle
from malcom.pairs.tables import NamedSets, Tables
from malcom.support.errors import MalcomError
from malcom.support.memo import Memoizing, memoized
from malcom.support.notes import Detail, some_of
from malcom.support.progress import Progress, silent
from malcom.table import NO_LABEL

IN_DISTRIBUTION = ("train", "calibration", "test")
NOISE_SETS = {"Uniform noise": "generated:uniform-noise", "Gaussian noise": "generated:gaussian-noise"}
STAND_IN_SETS = {
    "Upside down": "generated:upside-down",
    "Shuffled tiles": "generated:shuffled-tiles",
    "Blurred": "generated:blur",
}
STAND_IN_DEFECTS = {
    "Spot": "generated:spot",
    "Scratch": "generated:scratch",
    "Pasted patch": "generated:pasted-patch",
}
MAX_GENERATED = 2000
ORDER_SAMPLE = 64


@dataclass(frozen=True)
class _Drawn:
    """Some of a pair's normal images, as the sets that are searched for near copies."""

    sets: Mapping[str, ImageSet]
    roles: Roles
    settled: Preprocessing

    def preprocessing(self) -> Preprocessing:
        return self.settled

    def images(self, name: str) -> ImageSet:
        return self.sets[name]

    def folder_labels(self, name: str) -> np.ndarray:
        return self.roles.classes.labels(self.sets[name])

    labels = folder_labels


class Sets(Memoizing):
    """A pair's image sets, opened on first use. `tables_of` serves to find their near copies."""

    def __init__(
        self,
        definition: Definition,
        settings: Settings,
        network: Network,
        class_count: int,
        note: Callable[[str], None],
        tables_of: Callable[[NamedSets], Tables],
    ):
        super().__init__()
        self._tables_of = tables_of
        self._definition, self._settings, self._note = definition, settings, note
        self._network, self._class_count = network, class_count
        near, far = definition.near, definition.far
        if not near and not far:
            finds_defects = (definition.detector or "").lower() == DEFECT_DETECTOR
            near, far = (STAND_IN_DEFECTS, {}) if finds_defects else ({}, STAND_IN_SETS)
        self._near, listed = near, {**near, **far}
        if reserved := set(listed) & set(IN_DISTRIBUTION):
            raise MalcomError(f"An OOD set cannot be named {reserved.pop()!r}.")
        if twice := set(near) & set(far):
            raise MalcomError(f"The OOD set {twice.pop()!r} is listed as both near and far.")
        self._listed: dict[str, SetSpec] = listed | {
            name: spec
            for name, spec in NOISE_SETS.items()
            if name not in listed and spec not in listed.values()
        }

    def ood_kinds(self) -> dict[str, str]:
        """Each OOD set's name, and whether it is "near" or "far". The near ones come first."""
        found: dict[str, ImageSet] = {}
        with suppress(MalcomError):  # Sources that are not at hand are refused when their images are needed.
            found = self._found()
        near = dict.fromkeys([*self._definition.near, *found, *self._near], "near")
        return near | {name: "far" for name in self._listed if name not in near}

    def has_defects(self) -> bool:
        """Whether the images are laid out as MVTec's: one class to fit on, and others among the test set."""
        with suppress(MalcomError):
            return ALL_DEFECTS in self.roles().near
        return False

    def preprocessing(self) -> Preprocessing:
        """How all the pair's images are read. It is settled from the fitting source, once that is at hand."""
        with suppress(MalcomError):  # Sources that are not at hand are refused when their images are needed.
            return self._settled()
        return self._definition.preprocessing

    @memoized
    def roles(self) -> Roles:
        """The normal and the faulty images of the pair's sources. The network is not run."""
        return find_roles(self._definition, self._class_count, self._note)

    def planned_counts(self) -> dict[str, int]:
        """How many images fit, calibrate and test if none is a near copy."""
        return self._divider().planned_counts()

    def is_divided(self) -> bool:
        """Whether the in-distribution sets are known without running the network."""
        return "division" in self.memo or self._divider().is_cached()

    def division(self, progress: Progress = silent, patches: bool = False) -> Division:
        """The in-distribution sets. Finding them may run the network, with `progress` and for `patches`."""

        def divide() -> Division:
            division = self._divider().divide(progress, patches or self._finds_defects())
            for note in division.notes:
                self._note(note)
            return division

        return self.memo.get("division", divide)

    def check_source(self, name: str) -> None:
        """Refuse the set `name` if its source cannot be opened. The network is not run."""
        self.check_name(name)
        self._divider()
        if name not in IN_DISTRIBUTION and not str(self._spec(name)).startswith(GENERATED):
            self.images(name)

    @memoized
    def check_name(self, name: str) -> None:
        """Refuse a name that is none of the pair's sets."""
        if name not in [*IN_DISTRIBUTION, *self._listed, *STAND_IN_DEFECTS] and name not in list(
            self._found()
        ):
            names = ", ".join([*IN_DISTRIBUTION, *self.ood_kinds()])
            raise MalcomError(f"{self._definition.name} has no set {name!r}. It has: {names}.")

    def sources(self, name: str) -> list[str]:
        """Return the sources that must be available to score the set `name`."""
        self.check_name(name)
        definition = self._definition
        specs = [definition.train, definition.test, definition.calibration, self._listed.get(name)]
        return [spec for spec in specs if isinstance(spec, str) and not spec.startswith(GENERATED)]

    @memoized
    def images(self, name: str) -> ImageSet:
        """Return the set `name`, after splitting and sampling."""
        self.check_name(name)
        images = self._chosen(name)
        for warning in images.warnings(self.preprocessing()):
            self._note(warning)
        return images

    def _chosen(self, name: str) -> ImageSet:
        if name in IN_DISTRIBUTION:
            limit = self._settings.limit if name == "test" else None
            return self._sample(self.division().sets[name], limit, name)
        spec = self._spec(name)
        if isinstance(spec, str) and spec.startswith(GENERATED):
            base = self._sample(self.images("test"), MAX_GENERATED, "generated")
            return generate(spec, base, self._settings.seed)
        images = open_set(self._definition, spec)
        self._note_native_size(name, images)
        return self._sample(images, self._settings.limit, "ood")

    def _spec(self, name: str) -> SetSpec:
        return self._listed[name] if name in self._listed else (STAND_IN_DEFECTS | self._found())[name]

    @memoized
    def classes(self) -> Sequence[str]:
        """A name for each of the network's outputs; without a head, the folder classes."""
        if self._network.headless:
            return self.folder_classes()
        numbers = [str(number) for number in range(self._class_count)]
        return list(self._definition.classes or self._classes_of_the_images() or numbers)

    @memoized
    def labels(self, name: str) -> np.ndarray:
        """(N,): each image's class as `classes` numbers them, or -1."""
        images = self.images(name)
        return self.labels_of(images) if name in IN_DISTRIBUTION else np.full(len(images), NO_LABEL)

    def labels_of(self, images: ImageSet) -> np.ndarray:
        """Return (N,): the class of each of some normal `images` as `classes` numbers them, or -1."""
        if self._network.headless:
            return self.roles().classes.labels(images)
        names = self._label_names()
        return np.full(len(images), NO_LABEL) if names is None else self._matched(images, names)

    @memoized
    def network_knows_classes(self) -> bool | None:
        """Whether most classes of the training images are the network's; None if they have no classes."""
        train = self.roles().normal["train"]
        own = self.roles().classes.labels(train)
        classes = np.setdiff1d(own, [NO_LABEL])
        known = np.intersect1d(classes, own[self.labels_of(train) != NO_LABEL])
        return 2 * len(known) > len(classes) if len(classes) else None

    def folder_classes(self) -> list[str]:
        """The classes of the training images, whether or not the network knows them."""
        return list(self.roles().classes.names)

    @memoized
    def folder_labels(self, name: str) -> np.ndarray:
        """Return (N,): the place in `folder_classes` of each image of the set `name`, or -1."""
        images = self.images(name)
        if name not in IN_DISTRIBUTION:
            return np.full(len(images), NO_LABEL)
        return self.roles().classes.labels(images)

    @memoized
    def _label_names(self) -> Sequence[str] | None:
        """The class names by which images are matched to the network's outputs, if any do match."""
        train, classes = self.roles().normal["train"], self.roles().classes
        if train.multi_label:
            self._note(
                f"{train.source} is multi-label: it gives an image several labels, so the network's "
                "predictions serve as labels. To use your own, give each image one."
            )
            return self.classes()
        if train.labels is None:
            self._note(Detail("The fitting images have no labels, so the network's predictions serve."))
            return self.classes()
        labels, names = classes.present(train)
        counted = all(map(is_number, names)) and {*names} <= set(map(str, range(len(names) + 1)))
        if counted and self._definition.pretrained and 2 * len(names) < self._class_count:
            return None  # The user's 0 and 1 are not ImageNet's tench and goldfish.
        matched = self._matched(train, self.classes()) != NO_LABEL
        foreign = [names[label] for label in np.unique(labels[~matched & (labels != NO_LABEL)])]
        if not foreign:
            return self.classes()
        # Where some names match, the rest are misspelt or foreign: the images' own order would be a guess.
        if not matched.any() and (own := self._classes_of_the_images()):
            return own
        measured = "is measured on the other classes" if matched.any() else "cannot be measured"
        text = (
            f"The network's {self._class_count:,} classes do not include these of {train.source}: "
            f"{some_of(foreign)}. Its predictions serve as labels for those images, and its accuracy "
            f"{measured}."
        )
        if self._definition.pretrained or len(names) == 1:
            self._note(Detail(text))
        elif near := nearest_name(foreign[0], self.classes(), 0.6):
            self._note(f"{text} It has no class {foreign[0]!r}, but has {near!r}: check the spelling.")
        else:
            self._note(f"{text} If it was trained on them, list its classes in order, as classes = [...].")
        return self.classes() if matched.any() else None

    @memoized
    def _classes_of_the_images(self) -> Sequence[str] | None:
        """The images' own class names if they are as many as the network's, in the order that it learnt."""
        roles = self.roles()
        images = roles.normal["train"]
        if images.labels is None:
            images = roles.normal.get("test", images)

        def readings() -> Iterator[Sequence[str]]:
            if images.classes:
                yield images.classes
                yield roles.classes.names  # without unseen classes and second spellings
                if len(roles.classes.names) > self._class_count:
                    yield roles.classes.without_typos()

        names = next((names for names in readings() if len(names) == self._class_count), None)
        if names is None:
            return None
        orders = class_orders(names)
        if len(orders) == 1:
            return orders[0]
        some = self._sample(images, ORDER_SAMPLE, "class order")
        table = Extractor(self._network).table(SetSource(some, self.preprocessing()))
        return max(
            orders, key=lambda order: np.sum(match_labels(some, order)[table.indices] == table.predictions)
        )

    def _matched(self, images: ImageSet, names: Sequence[str]) -> np.ndarray:
        labels = match_labels(images, names)
        return np.where((labels >= 0) & (labels < self._class_count), labels, NO_LABEL)

    @memoized
    def _divider(self) -> Divider:
        roles, preprocessing, tables_of = self.roles(), self.preprocessing(), self._tables_of
        steady = not preprocessing.legacy  # a pair that was saved without it keeps its verdicts
        return Divider(
            roles, self._settings, lambda sets: tables_of(_Drawn(sets, roles, preprocessing)), steady
        )

    @memoized
    def _settled(self) -> Preprocessing:
        whole_picture = self._finds_defects() and not self._definition.keeps_framing
        return settle(self._definition.preprocessing, self.roles().normal["train"], whole_picture)

    def _finds_defects(self) -> bool:
        named = self._definition.detector
        return named.strip().lower() == DEFECT_DETECTOR if named else self.has_defects()

    @memoized
    def _found(self) -> dict[str, ImageSet]:
        """The OOD sets that lay among the in-distribution sources, under names that are still free."""
        found: dict[str, Any] = {}
        for name, images in self.roles().near.items():
            while name in (*IN_DISTRIBUTION, *self._listed, *found):
                name += " (class)"
            found[name] = images
        return found

    def _sample(self, images: ImageSet, count: int | None, purpose: str) -> ImageSet:
        return sample(images, count, self._settings.seed, purpose)

    def _note_native_size(self, name: str, images: ImageSet) -> None:
        normal = self.roles().normal
        theirs, ours = images.native_size(), normal.get("test", normal["train"]).native_size()
        if theirs and ours and not 0.9 < min(theirs) / min(ours) < 1.1:
            text = (
                f"The images of {name} are {theirs[0]}×{theirs[1]} pixels and the in-distribution ones "
                f"{ours[0]}×{ours[1]}. Resizing leaves traces that MALCOM detects, which flatters it."
            )
            # Photographs come in all sizes, and shrinking both leaves much the same traces.
            both_shrink = min(*theirs, *ours) > min(self._definition.preprocessing.size)
            self._note(
                Detail(text) if both_shrink else f"{text} For a fair figure, bring images of one size."
            )
