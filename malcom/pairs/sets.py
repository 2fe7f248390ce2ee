"""Which images play which part. No image of a source is given two of them."""

import difflib
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from malcom.data.generated import PREFIX as GENERATED
from malcom.data.generated import generate
from malcom.data.labels import NO_LABEL, class_orders, match_labels
from malcom.data.sets import ImageSet
from malcom.data.sources import open_images
from malcom.errors import MalcomError
from malcom.features import Extractor
from malcom.features.inputs import SetSource
from malcom.memo import Memoizing, memoized
from malcom.networks.capture import Network
from malcom.pairs.definition import Definition, SetSpec, Settings

IN_DISTRIBUTION = ("train", "calibration", "test")
NOISE_SETS = {"Uniform noise": "generated:uniform-noise", "Gaussian noise": "generated:gaussian-noise"}
STAND_IN_SETS = {
    "Upside down": "generated:upside-down",
    "Shuffled tiles": "generated:shuffled-tiles",
    "Blurred": "generated:blur",
}
MAX_GENERATED = 2000
MAX_CALIBRATION = 2000
SMALL_TEST_SET = 1000
ORDER_SAMPLE = 64
HELD_OUT_RANGE = (40, 10_000)


class Sets(Memoizing):
    """A pair's image sets, opened on first use."""

    def __init__(
        self,
        definition: Definition,
        settings: Settings,
        network: Network,
        class_count: int,
        note: Callable[[str], None],
    ):
        super().__init__()
        self._definition, self._settings, self._note = definition, settings, note
        self._network, self._class_count = network, class_count
        far = dict(definition.far) if definition.near or definition.far else dict(STAND_IN_SETS)
        listed = {**definition.near, **far}
        if reserved := set(listed) & set(IN_DISTRIBUTION):
            raise MalcomError(f"An OOD set cannot be named {reserved.pop()!r}.")
        if twice := set(definition.near) & set(far):
            raise MalcomError(f"The OOD set {twice.pop()!r} is listed as both near and far.")
        self._ood: dict[str, SetSpec] = listed | {
            name: spec
            for name, spec in NOISE_SETS.items()
            if name not in listed and spec not in listed.values()
        }
        self.ood_kinds = {name: "near" if name in definition.near else "far" for name in self._ood}

    def check_name(self, name: str) -> None:
        if name not in IN_DISTRIBUTION and name not in self._ood:
            names = ", ".join([*IN_DISTRIBUTION, *self._ood])
            raise MalcomError(f"{self._definition.name} has no set {name!r}. It has: {names}.")

    def sources(self, name: str) -> list[str]:
        """The sources that must be at hand to score a set."""
        self.check_name(name)
        definition = self._definition
        specs = [definition.train, definition.test, definition.calibration, self._ood.get(name)]
        return [spec for spec in specs if isinstance(spec, str) and not spec.startswith(GENERATED)]

    @memoized
    def images(self, name: str) -> ImageSet:
        self.check_name(name)
        if name in IN_DISTRIBUTION:
            limit = {"train": self._settings.fit_size, "test": self._settings.limit}.get(name)
            return self._sample(self._split()[name], limit, name)
        spec = self._ood[name]
        if isinstance(spec, str) and spec.startswith(GENERATED):
            base = self._sample(self.images("test"), MAX_GENERATED, "generated")
            return generate(spec, base, self._settings.seed)
        images = self._open(spec)
        self._note_native_size(name, images)
        return self._sample(images, self._settings.limit, "ood")

    @memoized
    def classes(self) -> Sequence[str]:
        """A name for each of the network's outputs."""
        numbers = [str(number) for number in range(self._class_count)]
        return list(self._definition.classes or self._classes_of_the_images() or numbers)

    @memoized
    def labels(self, name: str) -> np.ndarray:
        """Each image's class as the network numbers them, or -1."""
        images = self.images(name)
        if name not in IN_DISTRIBUTION or (names := self._label_names()) is None:
            return np.full(len(images), NO_LABEL)
        labels = self._matched(images, names)
        if images.labels is not None and (
            foreign := np.sum((labels == NO_LABEL) & (images.labels != NO_LABEL))
        ):
            self._note(
                f"{foreign:,} of the {len(labels):,} {name} images are of classes that the network does not "
                "have. They count as in-distribution, but not towards its accuracy."
            )
        return labels

    @memoized
    def _label_names(self) -> Sequence[str] | None:
        """The class names by which images are matched to the network's outputs, if any do match."""
        train = self._split()["train"]
        if train.labels is None:
            self._note("The fitting images have no labels, so the network's predictions serve.")
            return self.classes()
        labels = train.labels[train.labels != NO_LABEL]
        known = self._matched(train, self.classes())[train.labels != NO_LABEL] != NO_LABEL
        if known.all():
            return self.classes()
        # Where some names match, the rest are misspelt or foreign: the images' own order would be a guess.
        if not known.any() and (own := self._classes_of_the_images()):
            return own
        example = ""
        if train.classes and known.any():
            name = train.classes[labels[~known][0]]
            near = difflib.get_close_matches(name, self.classes(), n=1)
            example = f" It has no class {name!r}" + (f", but has {near[0]!r}." if near else ".")
        self._note(
            f"The classes of {train.source} are not the network's {self._class_count:,}, so the network's "
            f"predictions serve as labels, and its accuracy cannot be measured.{example}"
        )
        return None

    @memoized
    def _classes_of_the_images(self) -> Sequence[str] | None:
        """The images' own class names if they are as many as the network's, in the order that it learnt."""
        train, test = self._split()["train"], self._split()["test"]
        images = test if train.labels is None else train
        if not images.classes or len(images.classes) != self._class_count:
            return None
        orders = class_orders(images.classes)
        if len(orders) == 1:
            return orders[0]
        sample = self._sample(images, ORDER_SAMPLE, "class order")
        table = Extractor(self._network).table(SetSource(sample, self._definition.preprocessing))
        return max(
            orders, key=lambda order: np.sum(match_labels(sample, order)[table.indices] == table.predictions)
        )

    def _matched(self, images: ImageSet, names: Sequence[str]) -> np.ndarray:
        labels = match_labels(images, names)
        return np.where((labels >= 0) & (labels < self._class_count), labels, NO_LABEL)

    @memoized
    def _split(self) -> dict[str, ImageSet]:
        definition = self._definition
        train = self._open(definition.train, "train")
        test = self._open_unless_repeated("test", definition.test, [train])
        if test is None:
            count = min(int(np.clip(len(train) // 5, *HELD_OUT_RANGE)), len(train) // 2)
            test, train = self._divide(train, count, "held out")
            self._note(
                f"There is no test set, so {len(test):,} of the training images are held out in its place. "
                "If the network was trained on them it knows them too well: accuracy and metrics will look "
                "better than they are, and new images will raise more false alarms than promised."
            )
        calibration = self._open_unless_repeated("calibration", definition.calibration, [train, test])
        if calibration is None:
            count = len(test) // 2 if len(test) < SMALL_TEST_SET else min(len(test) // 5, MAX_CALIBRATION)
            calibration, test = self._divide(test, count, "calibration")
        return {"train": train, "calibration": calibration, "test": test}

    def _open(self, spec: SetSpec, split: str = "test") -> ImageSet:
        if isinstance(spec, str):
            return open_images(spec, self._definition.folder, split=split, confine=self._definition.confine)
        return spec

    def _open_unless_repeated(
        self, role: str, spec: SetSpec | None, others: list[ImageSet]
    ) -> ImageSet | None:
        images = None if spec is None else self._open(spec, "test" if role == "test" else "validation")
        if images is not None and any(images.fingerprint() == other.fingerprint() for other in others):
            self._note(f"The {role} set, {images.source}, repeats another set and is not used as such.")
            return None
        return images

    def _divide(self, images: ImageSet, count: int, purpose: str) -> tuple[ImageSet, ImageSet]:
        if not count:
            raise MalcomError(f"{images.source} has too few images to set some aside for calibration.")
        order = self._order(len(images), purpose)
        return images.take(np.sort(order[:count])), images.take(np.sort(order[count:]))

    def _sample(self, images: ImageSet, count: int | None, purpose: str) -> ImageSet:
        if count is None or count >= len(images):
            return images
        return images.take(np.sort(self._order(len(images), purpose)[:count]))

    def _order(self, count: int, purpose: str) -> np.ndarray:
        return np.random.default_rng([self._settings.seed, zlib.crc32(purpose.encode())]).permutation(count)

    def _note_native_size(self, name: str, images: ImageSet) -> None:
        theirs, ours = images.native_size(), self._split()["test"].native_size()
        if theirs and ours and not 0.9 < min(theirs) / min(ours) < 1.1:
            self._note(
                f"The images of {name} are {theirs[0]}×{theirs[1]} pixels and the in-distribution ones "
                f"{ours[0]}×{ours[1]}. Resizing leaves traces that MALCOM detects, which flatters it."
            )
