"""A network and its images, with every detector fitted on demand."""

import copy
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from malcom.data import downloads
from malcom.data.masks import MaskError
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.detectors import (
    DEFAULT_DETECTOR,
    DEFECT_DETECTOR,
    Detector,
    checks,
    detector_names,
    make_detector,
)
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, LEAST_CALIBRATION, check_rate, p_values
from malcom.detectors.choices import Choice, identity
from malcom.detectors.heat import SCALE_IMAGES, HeatScale
from malcom.features import Encoder, Extractor
from malcom.features.bank import Bank
from malcom.features.evidence import Evidence, weigh
from malcom.features.peaks import Patch
from malcom.networks.capture import Network
from malcom.networks.watch import WeightsWatch
from malcom.pairs import top_patches
from malcom.pairs.definition import Definition, Settings
from malcom.pairs.roles import Roles
from malcom.pairs.sets import IN_DISTRIBUTION, STAND_IN_DEFECTS, Sets
from malcom.pairs.tables import Tables, compute_tables, identify_network
from malcom.scorers import registry
from malcom.scorers.gaussian import IMAGES_A_FEATURE, SHRUNK, Shrunk
from malcom.scorers.metrics import Metrics, evaluate
from malcom.splitting import with_groups
from malcom.support.display import table_html
from malcom.support.errors import MalcomError, NotApplicableError, ScorerError, UnknownDetectorError
from malcom.support.memo import Memo, Memoizing, memoized
from malcom.support.notes import Detail, Notes
from malcom.support.progress import Progress, silent
from malcom.table import ClassMeans, FeatureTable

if TYPE_CHECKING:
    import pandas as pd

ONE_CLASS = Detail(
    "The fitting images form one class. To find small defects in such images, and to see where they lie, "
    f'write detector = "{DEFECT_DETECTOR}" at the top of the pair file.'
)
NO_THRESHOLD = (
    "has no threshold: the network has the classes of `train`, so it was probably trained on those images, "
    'and they would set the threshold too low. Under [data], add test = "FOLDER" with at least '
    f"{2 * LEAST_CALIBRATION} normal images that it was not trained on, or network_saw_train = false if it "
    "never saw `train`."
)


class Pair(Memoizing):
    """A network with its images, from which it computes features, scores and metrics. `open_pair` makes
    one.

    Sets are named "train" (the fitting images), "calibration", "test", or as in `ood_sets`. Everything is
    computed on first use and kept. Threads may share a pair. What it returns is shared too: copy an array
    before changing it.

    Args:
        definition: the network and the sources of its images.
        settings: the seed, sample sizes and so on; None takes the defaults of `open_pair`.

    Example:
        >>> import malcom
        >>> pair = malcom.open_pair("mnist", fit_size=200, limit=50)
        >>> pair.scores("malcom", "test").shape
        (50,)
        >>> pair.metrics("malcom", "Uniform noise").auroc > 0.99
        True
    """

    def __init__(self, definition: Definition, settings: Settings | None = None):
        super().__init__()
        self.definition, self.settings = definition, settings or Settings()
        self.name, self.description = definition.name, definition.description
        example = torch.zeros(1, definition.preprocessing.channels, *definition.preprocessing.size)
        try:
            self.network = Network(
                definition.model,
                definition.layers,
                example,
                self.settings.device,
                head=definition.head,
                batch_size=self.settings.batch_size,
            )
        except MalcomError as error:
            raise MalcomError(f"{self.name}: {error}") from error
        self.layers, self.headless = self.network.layers, self.network.headless
        self._weights = WeightsWatch(definition.model)
        self._network_key, self._columns = identify_network(definition, self.network, self._weights)
        self.class_count = self._columns.class_count
        if definition.classes and not self.headless and len(definition.classes) != self.class_count:
            raise MalcomError(
                f"{self.name} names {len(definition.classes)} classes; its network has {self.class_count}."
            )
        self._notes = Notes()
        self._seconds: dict[tuple[Detector, str | None], float] = {}
        for note in definition.notes:
            self._notes.add(note)
        tables_of = partial(Tables, self.network, self._weights, self._network_key, self.settings)
        self._sets = Sets(
            definition, self.settings, self.network, self.class_count, self._notes.add, tables_of
        )
        self._tables = self._tables_under(self.settings)
        self._asked_for_patches = False
        self._asked_sets: dict[str, str] = {}

    def variant(
        self, *, detectors: Iterable[Choice] = (), defects: Iterable[str] = (), **changes: Any
    ) -> "Pair":
        """Return a pair of the same network and images, with `changes` to `reference`, `levels` or `scan`."""
        if unknown := set(changes) - {"reference", "levels", "scan"}:
            raise MalcomError(f"A variant changes reference, levels or scan, not {unknown.pop()}.")
        other = self.extended(detectors, defects)
        if not changes:
            return other
        other.memo, other.settings = Memo(), replace(self.settings, **changes)
        other._tables, other._seconds = self._tables_under(other.settings), {}
        return other

    def extended(self, detectors: Iterable[Choice] = (), defects: Iterable[str] = ()) -> "Pair":
        """Return a pair that shares all results with this one and does more, at no cost to this one's users.

        Args:
            detectors: as for `expect`.
            defects: those of `spare_defects` that join its OOD sets.
        """
        other = copy.copy(self)
        other.expect(detectors)
        other._asked_sets = self._asked_sets | dict.fromkeys(defects, "near")
        return other

    @property
    def sets(self) -> Any:  # TEMPORARY
        """The pair's sets."""
        return _Temporary(self)

    tables = sets

    # Images

    @property
    def preprocessing(self) -> Preprocessing:
        """How its images are read. What the pair leaves open is settled from the training images."""
        return self._sets.preprocessing()

    @property
    def roles(self) -> Roles:
        """Which images of its sources are normal, faulty or masks. The network is not run."""
        return self._sets.roles()

    @property
    def predictions_matter(self) -> bool:
        """Whether `classes` say anything about its images, as ImageNet's do not about bottles on a line."""
        if self.headless:
            return len(self.folder_classes) > 1
        if self.finds_defects or not self.definition.pretrained:
            return not self.finds_defects
        if len(self.folder_classes) > 1:
            return bool(self._sets.network_knows_classes())
        return self._sets.network_knows_classes() or self._is_mostly_sure()

    @property
    def ood_sets(self) -> dict[str, str]:
        """Each OOD set's name, and whether it is "near" or "far"."""
        return self._sets.ood_kinds() | self._asked_sets

    @property
    def spare_defects(self) -> list[str]:
        """The sets of generated defects that the pair does not list. They can still be used by name."""
        return [name for name in STAND_IN_DEFECTS if name not in self._sets.ood_kinds()]

    @property
    def finds_defects(self) -> bool:
        """Whether it looks for defects in one kind of thing, so that the network's classes say nothing."""
        return self.default_detector == DEFECT_DETECTOR and len(self.folder_classes) < 2

    @property
    def is_one_class(self) -> bool:
        """Whether the training images have one class or, on a pretrained network, none."""
        return len(self.folder_classes) == 1 or (self.definition.pretrained and not self.folder_classes)

    @property
    def folder_classes(self) -> list[str]:
        """The classes of the training images, whether or not the network knows them; empty without labels."""
        return self._sets.folder_classes()

    @property
    def classes(self) -> Sequence[str]:
        """A name for each prediction: the network's classes or, without a head, `folder_classes`."""
        return self._sets.classes()

    def images(self, name: str) -> ImageSet:
        """Return the set `name`, after splitting and sampling. A table's `indices` point into it.

        Splitting needs the fitting images' features, to keep near copies together. See `prepare`.
        """
        return self._sets.images(name)

    def planned_counts(self) -> dict[str, int]:
        """Return how many images fit, calibrate and test if none is a near copy. The network is not run."""
        return self._sets.planned_counts()

    def labels(self, name: str) -> np.ndarray:
        """Return (N,): for each of `images(name)`, its place in `classes`, or -1."""
        return self._sets.labels(name)

    def labels_of(self, images: ImageSet) -> np.ndarray:
        """Return `labels` for some of the `images` in `roles.normal`."""
        return self._sets.labels_of(images)

    def folder_labels(self, name: str) -> np.ndarray:
        """Return (N,): for each of `images(name)`, its place in `folder_classes`, or -1."""
        return self._sets.folder_labels(name)

    def pixels(self, name: str, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Read some images as the network sees them, before normalising.

        Args:
            name: the set.
            indices: (n,) places in `images(name)`.

        Returns:
            Pixels (n, H, W, C) in 0..255.
        """
        batch = self.images(name).read(np.asarray(indices, dtype=np.int64), self.preprocessing)
        if batch.skipped:
            raise MalcomError(batch.skipped[0][1])
        return batch.pixels

    def has_masks(self, name: str) -> bool:
        """Whether `name` is an OOD set whose defects are marked."""
        return name not in IN_DISTRIBUTION and self.images(name).owner(0)[0].masks is not None

    def mask(self, name: str, index: int) -> np.ndarray | None:
        """(H, W) bools: the defect in `pixels(name, [index])`. None without a mask; a faulty one is noted."""
        try:
            return self.images(name).mask(index, self.preprocessing) if self.has_masks(name) else None
        except MaskError as error:
            self._notes.add(f"{error} That image is left out of the pixel AUROC.")
            return None

    def missing_downloads(self, names: Iterable[str] | None = None) -> dict[str, downloads.Download]:
        """Return what must be fetched, by source, to score the sets `names`: by default all."""
        sources = dict.fromkeys(source for name in self._all(names) for source in self._sets.sources(name))
        return {source: download for source in sources if (download := downloads.missing(source))}

    # The pass through the network

    @property
    def reference_index(self) -> int:
        """Which of `images("train")` is the reference."""
        return self._tables.reference_index()

    def draw_references(self, count: int) -> list[int]:
        """Return `count` seeded choices for `variant(reference=...)`. The first is the default."""
        return self._tables.draw_references(count)

    def encoder(self) -> Encoder:
        """Return the quantizers and the reference's strings, which turn maps into LZW lengths."""
        return self._tables.encoder()

    def bank(self, progress: Progress = silent) -> Bank:
        """Return the bank of normal cells, learned with `progress`. Its `origins` are in "train"."""
        return self._tables.bank(self._tables.first_pass(progress, bank=True))

    @property
    def has_patches(self) -> bool:
        """Whether its tables have `patches`: from the start, or since a detector that needs them was used."""
        default = self.definition.detector or self.default_detector
        return self._asked_for_patches or any(map(_uses_bank, [default, *registry.registered]))

    def expect(self, detectors: Iterable[Choice]) -> None:
        """Say which `detectors` will be used, so that `prepare` measures all that they need in one pass."""
        self._asked_for_patches |= any(map(_uses_bank, detectors))

    def extractor(self) -> Extractor:
        """Return the extractor that turns any images into a table for this pair's detectors."""
        return self._extractor(self.has_patches)

    def is_ready(self, name: str) -> bool:
        """Whether the table of the set `name` is available without running the network."""
        if self.missing_downloads([name]) or not self._sets.is_divided():
            return False
        return all(self._tables.is_ready(each, self.has_patches) for each in self._all([name]))

    def prepare(self, names: Iterable[str] | None = None, progress: Progress = silent) -> None:
        """Run the network on those of the sets `names` (by default all) that are not cached."""
        prepare_together([self], names, progress)

    def features(self, name: str, detectors: Iterable[Choice] = ()) -> FeatureTable:
        """Return the table of the set `name`."""
        self.expect(detectors)
        return self._features(name, self.has_patches)

    @memoized
    def _features(self, name: str, patches: bool) -> FeatureTable:
        self.prepare([name])
        table = self._tables.with_patches(name) if patches else self._tables.table(name)
        assert table is not None
        if table.skipped:
            listed = " ".join(table.skipped[:3]) + (" And more." if len(table.skipped) > 3 else "")
            self._notes.add(f"Skipped {len(table.skipped):,} of the images of {name}: {listed}")
        return replace(table, class_means=self._class_means()) if self.headless else table

    # Debugging

    def top_patches(self, layer: str, channel: int, count: int = 9) -> "pd.DataFrame":
        """Find the patches of the fitting images that excite a channel most, one to an image.

        Args:
            layer: any layer that gives maps, tapped or not.
            channel: its number in that layer.
            count: how many patches to return.

        Returns:
            A row a patch, highest first: `index` (in "train"), `value`, and `top`, `left`, `bottom` and
            `right`. The patch is `pixels("train", [index])[0, top:bottom, left:right]`.
        """
        import pandas as pd

        found = top_patches.find(self._tables, layer, channel, count)
        return pd.DataFrame(found, columns=Patch._fields)

    def search_patches(self, progress: Progress = silent) -> None:
        """Make the pass over the fitting images that `top_patches` needs, unless it is cached."""
        top_patches.search(self._tables, progress)

    def has_searched_patches(self) -> bool:
        """Whether that pass is cached."""
        return top_patches.is_searched(self._tables)

    def evidence(self, name: str, index: int, against: int | str | None = None) -> "pd.DataFrame":
        """Split the lead of an image's predicted class over another among the tapped channels.

        Args:
            name: the set.
            index: the image's place in `images(name)`.
            against: the other class, by number or name. None takes the true class if the prediction is
                wrong, and otherwise the runner-up.

        Returns:
            A row a channel: `layer`, `channel`, `value` and `exact`. Its `attrs` hold `predicted`, `against`,
            `lead` and `bias`. The exact values and `bias` add up to `lead`; the others are estimates.
        """
        return self.weigh(self.pixels(name, [index])[0], int(self.labels(name)[index]), against).to_frame()

    def weigh(self, pixels: np.ndarray, label: int = -1, against: int | str | None = None) -> Evidence:
        """Return `evidence` cell by cell, for `pixels` (H, W, C) of class `label`, `against` another."""
        classes = list(self.classes)
        other = classes.index(against) if isinstance(against, str) and against in classes else against
        if other is not None and not (isinstance(other, Integral) and other in range(len(classes))):
            raise MalcomError(
                f"{against!r} is neither the name nor the number of one of {len(classes)} classes."
            )
        image = self.preprocessing.normalize(pixels[None])
        return weigh(self.network, image, self._class_means(), label, None if other is None else int(other))

    # Detectors

    @property
    def default_detector(self) -> str:
        """The one that the pair file names; else patch-knn for MVTec's layout, and malcom-fused otherwise."""
        if (named := self.definition.detector) is None:
            return DEFECT_DETECTOR if self._sets.has_defects() else DEFAULT_DETECTOR
        try:
            return make_detector(named, run_files=False).name
        except UnknownDetectorError as error:
            raise UnknownDetectorError(f"{self.name}: {error}") from None

    def detector_names(self, everything: bool = False) -> list[str]:
        """Return those that apply here of `detector_names(everything)` and the pair's default detector."""
        names = dict.fromkeys([*detector_names(everything), self.default_detector])
        return [name for name in names if self.applies(name)]

    def applies(self, detector: Choice) -> bool:
        """Return False if `detector` needs what this network lacks. One that is merely broken applies."""
        try:
            self._unfitted(detector)
        except ScorerError as error:
            return not isinstance(error, NotApplicableError)
        return True

    def check_applies(self, detector: Choice) -> None:
        """Raise NotApplicableError, with the cause, if `detector` needs what this network lacks."""
        self._unfitted(detector)

    def detector(
        self,
        name: Choice | None = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        *,
        per_class: bool = False,
    ) -> Detector:
        """Return a detector that is fitted on "train", calibrated on "calibration", and can score files.

        Args:
            name: a detector's name, or a `Scorer`. None takes `default_detector`.
            false_alarm_rate: the share of normal images to flag.
            per_class: hold that share within each predicted class.
        """
        self.check_threshold()
        check_rate(false_alarm_rate, sys.maxsize)  # a rate outside 0 to 1 is refused before any long work
        choice = self.default_detector if name is None else name
        self._asked_for_patches |= self._unfitted(choice).uses_bank
        try:
            check_rate(false_alarm_rate, self.calibration_count())
        except MalcomError as error:
            raise MalcomError(" ".join([str(error), *self._sets.division().notes])) from None
        detector = self.fitted(choice)
        detector.false_alarm_rate_ = float(false_alarm_rate)
        return detector.split_by_class(self._held_out()) if per_class else detector

    def fitted(self, name: Choice) -> Detector:
        """Return the detector `name` for scores and heat maps. Its verdicts hold only if `has_threshold`."""
        fitted = self._fitted(name)
        detector = copy.copy(fitted)  # the caller may calibrate it anew
        detector.predictions_matter_ = self.predictions_matter
        if detector.locates():
            detector.heat_scale_ = lambda: self._heat_scale(fitted)
        return detector.attach(self._extractor(detector.uses_bank))

    @property
    def has_threshold(self) -> bool:
        """False if its only normal images trained the network, which scores those lower than new ones."""
        definition = self.definition
        if definition.test is not None and self.missing_downloads(["test"]):
            return True
        return not self.roles.network_saw_train or len(self.roles.normal) > 1

    def check_threshold(self) -> None:
        """Raise MalcomError, which names the line to add, unless `has_threshold`."""
        if not self.has_threshold:
            raise MalcomError(f"{self.name} {NO_THRESHOLD}")

    def usual_rate(self) -> float:
        """A false-alarm rate of 5%, or the lowest that too few calibration images allow."""
        count = len(self._held_out())
        if (lowest := 1 / (count + 1)) > DEFAULT_FALSE_ALARM_RATE:
            self._notes.add(
                f"With {count} calibration images, no image can be flagged at a false-alarm rate under "
                f"{lowest:.1%}. A rate of {DEFAULT_FALSE_ALARM_RATE:.0%} needs at least {LEAST_CALIBRATION}: "
                "bring more normal images."
            )
        return max(DEFAULT_FALSE_ALARM_RATE, lowest)

    def false_alarms(self, detector: Choice, rate: float = DEFAULT_FALSE_ALARM_RATE) -> float | None:
        """Measure a detector's false alarms on the test images.

        Args:
            detector: a detector's name, or a `Scorer`.
            rate: the false-alarm rate for which its threshold is set.

        Returns:
            The share of test images flagged; None if there are too few calibration images to flag any.
        """
        p = self.p_values(detector, "test")
        return None if rate < 1 / (self.calibration_count() + 1) else float(np.mean(p <= rate))

    def calibration_count(self) -> int:
        """How many images set the threshold: the calibration images, with near copies counted as one."""
        return len(self._held_out())

    def uses_reference(self, detector: Choice) -> bool:
        """Return whether the scores of `detector` depend on the reference image."""
        return self._unfitted(detector).compresses

    def scores(self, detector: Choice, name: str) -> np.ndarray:
        """Return (N,) scores, higher for more OOD: one for each row of `features(name)`.

        Args:
            detector: a detector's name, or a `Scorer`. It is fitted on first use.
            name: the set.
        """
        self._sets.check_name(name)
        return self._scores(self._fitted(detector), name)

    def p_values(self, detector: Choice, name: str) -> np.ndarray:
        """Turn a set's scores into p-values.

        Args:
            detector: a detector's name, or a `Scorer`.
            name: the set.

        Returns:
            (N,): for each of `scores`, the share of calibration images that score at least as high. The image
            itself counts as one of them, so it is never 0.
        """
        self.check_threshold()
        return p_values(self.scores(detector, name), self._fitted(detector).calibration())

    def metrics(self, detector: Choice, ood: str) -> Metrics:
        """Return the five metrics of `detector`, for the test images against the set `ood`."""
        scores = self.scores(detector, "test"), self.scores(detector, ood)
        return self.memo.get(("metrics", self._fitted(detector), ood), lambda: evaluate(*scores))

    def seconds(self, detector: Choice, names: Sequence[str]) -> tuple[float, float]:
        """Return how long `detector` took to fit and calibrate, and to score the sets `names`.

        Each is timed when the pair first does that work. The pass through the network is left out.
        """
        fitted = self._fitted(detector)
        for name in names:
            self.scores(detector, name)
        return self._seconds[fitted, None], sum(self._seconds[fitted, name] for name in names)

    @memoized
    def accuracy(self) -> float | None:
        """On the test images; None unless the network knows most of their classes.

        Without a head it is the accuracy of the nearest folder class; None with fewer than two classes.
        """
        if self._sets.network_knows_classes() is False:
            return None
        accuracy, doubt = checks.accuracy(self.features("test"))
        self._notes.add(doubt)
        return accuracy

    @property
    def accuracy_title(self) -> str:
        """What to call `accuracy` where it is shown."""
        return "Nearest-class accuracy" if self.headless else "Test accuracy"

    def notes(self) -> list[str]:
        """Return the warnings and details about the work so far. All but a `Detail` were also raised."""
        return self._notes.texts()

    def __repr__(self) -> str:
        return f"<Pair {self.name!r}>"

    def _repr_html_(self) -> str:
        """It lists the sets, but neither runs the network nor downloads anything."""
        taps = ", ".join(f"{it.name} ({it.channels:,} × {it.height}×{it.width})" for it in self.layers)
        rows = [
            ("Input", "{} × {}×{}".format(*self.network.image_shape)),
            ("Output", "an embedding" if self.headless else f"{self.class_count:,} classes"),
            ("Tapped layers", taps),
        ]
        try:
            if self.missing_downloads(IN_DISTRIBUTION):
                rows.append(("Images", "not downloaded"))
            else:
                rows += [(folder, f"{count:,} images, {role}") for folder, role, count in self.roles.counts]
            rows += [(name, f"{kind} OOD") for name, kind in self.ood_sets.items()]
        except MalcomError as error:
            rows.append(("Error", str(error)))
        return table_html(self.name, rows, self.description)

    def _unfitted(self, choice: Choice) -> Detector:
        settings = {key: getattr(self.settings, key) for key in ("levels", "seed", "device")}
        settings |= {"layers": self._columns.layer_names, "head": not self._columns.headless}
        detector = make_detector(choice, self.definition.model, **settings)
        if detector.scorer:
            detector.scorer.check_applies(self._columns)
        return detector

    def _fitted(self, choice: Choice) -> Detector:
        detector = self._unfitted(choice)
        self._asked_for_patches |= detector.uses_bank
        key: Any = ("fitted", type(detector), detector.name, detector.scorer and identity(detector.scorer))
        return self.memo.get(key, lambda: self._fit(detector))

    def _fit(self, detector: Detector) -> Detector:
        held_out, remarks, train = (
            self._held_out(),
            self._check_images(),
            self._grouped(self.features("train")),
        )
        if detector.scorer:
            detector.scorer.warm_up()
        start = time.perf_counter()
        detector.fit_table(train, held_out=held_out)
        detector.calibrate_table(held_out, self.usual_rate())
        self._seconds[detector, None] = time.perf_counter() - start
        for note in detector.notes_:
            self._notes.add(self._few_images_note() if isinstance(note, Shrunk) else note)
        detector.notes_ += remarks
        return detector

    @memoized
    def _scores(self, fitted: Detector, name: str) -> np.ndarray:
        table, start = self.features(name), time.perf_counter()
        scores = fitted.score_table(table)
        self._seconds[fitted, name] = time.perf_counter() - start
        scores.flags.writeable = False
        if name == "test" and self.has_threshold:
            held_out = fitted.calibration()
            note = checks.false_alarms_note(
                fitted.name, p_values(scores, held_out), held_out, self.usual_rate()
            )
            self._notes.add(note, topic="false alarms")
        return scores

    @memoized
    def _class_means(self) -> ClassMeans | None:
        if not self.headless:
            return None
        self.prepare(["train"])
        table = self._tables.table("train")
        assert table is not None
        return ClassMeans.of(table)

    @memoized
    def _heat_scale(self, fitted: Detector) -> HeatScale:
        extractor, seed = self._extractor(fitted.uses_bank), self.settings.seed
        detector = copy.copy(fitted).attach(extractor)
        if detector.locates_from_table:
            return detector.measure_heat_scale(self._held_out())
        normal = self._tables.source("calibration").draw(SCALE_IMAGES, seed)
        return HeatScale.of(extractor.each_batch(normal, detector.locate_table))

    def _extractor(self, patches: bool) -> Extractor:
        known = self._weights, self.preprocessing, self.classes, self.definition.origin, self._class_means()
        return Extractor(self.network, self.encoder(), *known, self.bank() if patches else None)

    def _held_out(self) -> FeatureTable:
        return self._independent(self.features("calibration"))

    @memoized
    def _grouped(self, train: FeatureTable) -> FeatureTable:
        return with_groups(train)

    @memoized
    def _independent(self, calibration: FeatureTable) -> FeatureTable:
        kept = np.isin(calibration.indices, self._sets.division().calibrating)
        return calibration if kept.all() else calibration.take(kept)

    @memoized
    def _is_mostly_sure(self) -> bool:
        confidence = [chunk.probabilities.max(axis=1) for chunk in self.features("train").chunks()]
        return bool(np.median(np.concatenate(confidence)) > 0.5)

    @memoized
    def _check_images(self) -> tuple[str, ...]:
        """Tell, and return, what is amiss with the fitting and calibration images for any detector."""
        train = self.features("train")
        absent = checks.absent_classes_note(train.labels, self.class_count, self.classes)
        notes = checks.few_images_note(train.gap), None if self.definition.unseen else absent
        for note in notes:
            self._notes.add(note)
        if self.is_one_class and not self.has_patches:
            self._notes.add(ONE_CLASS)
        return tuple(filter(None, notes))

    def _few_images_note(self) -> str:
        """One note for all detectors, where each would give its own count."""
        images, channels = self.features("train").gap.shape
        return Detail(
            f"A Gaussian model needs {IMAGES_A_FEATURE} different fitting images for each feature: "
            f"{IMAGES_A_FEATURE * 2 * channels:,} for MALCOM here. Where {images:,} were too few, {SHRUNK}"
        )

    def _tables_under(self, settings: Settings) -> Tables:
        return Tables(self.network, self._weights, self._network_key, settings, self._sets)

    def _all(self, names: Iterable[str] | None) -> list[str]:
        if names is None:
            return [*IN_DISTRIBUTION, *self.ood_sets]
        listed = [names] if isinstance(names, str) else list(names)
        # Without a head, any set's predictions come from the fitting images.
        return list(dict.fromkeys(["train", *listed])) if self.headless else listed


def prepare_together(
    variants: Sequence[Pair], names: Iterable[str] | None = None, progress: Progress = silent
) -> None:
    """Compute the tables of the sets `names` (by default all) for `variants` of one pair, in one pass."""
    first = variants[0]
    if any(variant._sets is not first._sets for variant in variants):
        raise MalcomError("Only variants of one pair can share a pass.")
    wanted = first._all(names)
    for name in wanted:
        first._sets.check_source(name)  # a bad set is refused before any long work
    first._sets.division(progress, first.has_patches)
    compute_tables([variant._tables for variant in variants], wanted, progress, first.has_patches)


def _uses_bank(choice: Choice) -> bool:
    """False also for a detector that cannot be had: that is reported when it is used."""
    try:
        return make_detector(choice, run_files=False).uses_bank
    except MalcomError:
        return False


class _Temporary:  # TEMPORARY
    def __init__(self, pair: Pair):
        self._pair = pair

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pair, name)
