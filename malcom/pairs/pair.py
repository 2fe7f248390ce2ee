"""A network and its images, with every detector fitted on demand."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.detectors import Detector
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE
from malcom.features.peaks import Patch
from malcom.pairs import debugging, fitting
from malcom.pairs.cached_pass import KeyedNetwork
from malcom.pairs.definition import Definition, Settings
from malcom.pairs.roles import Roles
from malcom.pairs.sets import IN_DISTRIBUTION, Sets, checked_ood
from malcom.pairs.tables import Tables
from malcom.scorers.metrics import Metrics
from malcom.scorers.registry import Choice
from malcom.support.display import table_html
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo, Memoizing
from malcom.support.progress import Progress, silent
from malcom.table import FeatureTable


class Pair(Memoizing):
    """A network with its images, and their features, scores and metrics. `open_pair` makes one.

    Sets are named "train" (the fitting images), "calibration", "test", as in `ood_sets`, or as a generated
    source such as "generated:pgd". Everything is computed on first use and kept. Threads may share a pair.
    What it returns is shared too: copy an array before changing it.

    Args:
        definition: the network and the sources of its images.
        settings: the seed, sample sizes and so on; None takes the defaults of `open_pair`.

    Attributes:
        sets: its images, with their masks and classes.
        tables: their cached feature tables, with the encoder and the bank that made them.
        unmarked: for a pair with marks, the same without them.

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
        self.name, self.description = definition.file.name, definition.file.description
        try:
            keyed = KeyedNetwork(definition, self.settings)
        except MalcomError as error:
            raise MalcomError(f"{self.name}: {error}") from error
        self.network, self.layers, self.headless = keyed.network, keyed.network.layers, keyed.network.headless
        named, count = definition.file.classes, keyed.columns.class_count
        if named and not self.headless and len(named) != count:
            raise MalcomError(f"{self.name} names {len(named)} classes; its network has {count}.")
        self.sets = Sets(definition, self.settings, keyed)
        self.tables = Tables(self.sets, self.settings)
        self.unmarked: Pair | None = None
        self._chosen_sets: list[str] | None = None

    def variant(
        self,
        *,
        detectors: Iterable[Choice] = (),
        ood: Iterable[str] | None = None,
        defects: Iterable[str] = (),
        **changes: Any,
    ) -> "Pair":
        """Return a pair of the same network and images. This one stays as it is.

        Args:
            detectors: those that will be used, so that one pass measures every column that they need.
            ood: its OOD sets, in place of this pair's: any of those, or generated ones.
            defects: those of `sets.spare_defects` that join the OOD sets.
            changes: to `reference`, `levels`, `scan` or `compressor`, as `open_pair` takes them. Without
                any, the two pairs share all results.
        """
        if unknown := set(changes) - {"reference", "levels", "scan", "compressor"}:
            raise MalcomError(
                f"A variant changes reference, levels, scan or compressor, not {unknown.pop()}."
            )
        other = copy.copy(self)
        other.settings = replace(self.settings, **changes)
        other.tables = self.tables.variant(other.settings, detectors)
        if ood is not None or defects:
            chosen = self.ood_sets if ood is None else [ood] if isinstance(ood, str) else ood
            other._chosen_sets = checked_ood(self.sets, [*chosen, *defects])
        if other.settings != self.settings:
            other.memo = Memo()
        return other

    # Images

    @property
    def preprocessing(self) -> Preprocessing:
        """How its images are read. What the pair file leaves open is settled from the training images."""
        with suppress(MalcomError):  # Sources that are not at hand are refused when their images are needed.
            return self.sets.preprocessing()
        return self.definition.preprocessing

    @property
    def roles(self) -> Roles:
        """Which images of its sources are normal, faulty or masks. The network is not run."""
        return self.sets.roles()

    @property
    def ood_sets(self) -> dict[str, str]:
        """Each OOD set's name, and whether it is "near" or "far"."""
        kinds = self.sets.ood_kinds()
        return (
            kinds
            if self._chosen_sets is None
            else {name: kinds.get(name, "near") for name in self._chosen_sets}
        )

    @property
    def folder_classes(self) -> list[str]:
        """The classes of the training images, whether or not the network knows them; empty without labels."""
        return list(self.roles.classes.names)

    @property
    def classes(self) -> Sequence[str]:
        """A name for each prediction: the network's classes or, without a head, `folder_classes`."""
        return self.sets.classes()

    def images(self, name: str) -> ImageSet:
        """Return the set `name`, after splitting and sampling. A table's `indices` point into it.

        Splitting needs the fitting images' features, to keep near copies together. See `prepare`.
        """
        return self.sets.images(name)

    def planned_counts(self) -> dict[str, int]:
        """Return how many images fit, calibrate and test if none is a near copy. The network is not run."""
        return self.sets.divider().planned_counts()

    def labels(self, name: str) -> np.ndarray:
        """Return (N,): for each of `images(name)`, its place in `classes`, or -1."""
        return self.sets.labels(name)

    def folder_labels(self, name: str) -> np.ndarray:
        """Return (N,): for each of `images(name)`, its place in `folder_classes`, or -1."""
        return self.sets.labels(name, by_folder=True)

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

    # The pass through the network

    def is_ready(self, name: str) -> bool:
        """Return whether the table of the set `name` is available without running the network."""
        return self.tables.is_ready(name)

    def prepare(self, names: Iterable[str] | None = None, progress: Progress = silent) -> None:
        """Run the network, with `progress`, on those of the sets `names` (by default all) not yet cached."""
        prepare_together([self], names, progress)

    def features(self, name: str, detectors: Iterable[Choice] = ()) -> FeatureTable:
        """Return the table of the set `name`.

        It has `patches` only for one of `detectors`, of the `variant`'s, or the pair's default detector.
        """
        tables = self.tables.variant(self.settings, detectors)
        return tables.features(name, tables.has_patches)

    # Detectors

    @property
    def default_detector(self) -> str:
        """The one that the pair file names; else patch-knn if faulty images were found; else malcom-fused."""
        return self.sets.default_detector()

    @property
    def has_threshold(self) -> bool:
        """False if its only normal images trained the network, which scores those lower than new ones."""
        return self.sets.has_threshold()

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
            false_alarm_rate: the share of normal images to flag. With too few images for it, `patch-knn`
                warns and takes the lowest rate that they allow.
            per_class: hold that share within each predicted class.
        """
        choice = self.default_detector if name is None else name
        rate = fitting.possible_rate(self.tables, choice, false_alarm_rate)
        return fitting.detector(self.tables, choice, rate, per_class)

    def scores(self, detector: Choice, name: str) -> np.ndarray:
        """Return (N,) scores, higher for more OOD: one for each row of `features(name)`.

        Args:
            detector: a detector's name, or a `Scorer`. It is fitted on first use.
            name: the set.
        """
        return fitting.scores(self.tables, detector, name).result

    def metrics(self, detector: Choice, ood: str) -> Metrics:
        """Return the five metrics of `detector`, for the test images against the set `ood`."""
        return fitting.metrics(self.tables, detector, ood)

    def notes(self) -> list[str]:
        """Return the warnings and details about the work so far. All but a `Detail` were also raised."""
        return self.sets.notes.texts()

    # Debugging

    def top_patches(self, layer: str, channel: int, count: int = 9) -> pd.DataFrame:
        """Find the patches of the fitting images that excite a channel most, one to an image.

        Args:
            layer: any layer that gives maps, tapped or not.
            channel: its number in that layer.
            count: how many patches to return.

        Returns:
            A row a patch, highest first: `index` (in "train"), `value`, and `top`, `left`, `bottom` and
            `right`. The patch is `pixels("train", [index])[0, top:bottom, left:right]`.
        """
        found = debugging.top_patches(self.tables, layer, channel, count)
        return pd.DataFrame(found, columns=Patch._fields)

    def evidence(self, name: str, index: int, against: int | str | None = None) -> pd.DataFrame:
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
        pixels, label = self.pixels(name, [index])[0], int(self.labels(name)[index])
        return debugging.weigh(self.tables, pixels, label, against).to_frame()

    def __repr__(self) -> str:
        return f"<Pair {self.name!r}>"

    def _repr_html_(self) -> str:
        """It lists the sets, but neither runs the network nor downloads anything."""
        taps = ", ".join(f"{it.name} ({it.channels:,} × {it.height}×{it.width})" for it in self.layers)
        rows = [
            ("Input", "{} × {}×{}".format(*self.network.image_shape)),
            (
                "Output",
                "an embedding" if self.headless else f"{self.tables.columns.class_count:,} classes",
            ),
            ("Tapped layers", taps),
        ]
        try:
            if self.sets.missing_downloads(IN_DISTRIBUTION):
                rows.append(("Images", "not downloaded"))
            else:
                rows += [(folder, f"{count:,} images, {role}") for folder, role, count in self.roles.counts]
            rows += [(name, f"{kind} OOD") for name, kind in self.ood_sets.items()]
        except MalcomError as error:
            rows.append(("Error", str(error)))
        return table_html(self.name, rows, self.description)


def prepare_together(
    variants: Sequence[Pair], names: Iterable[str] | None = None, progress: Progress = silent
) -> None:
    """Compute the tables of the sets `names` (by default all) for `variants` of one pair, in one pass."""
    first, *others = variants
    if any(other.sets is not first.sets for other in others):
        raise MalcomError("Only variants of one pair can share a pass.")
    names = [*IN_DISTRIBUTION, *first.ood_sets] if names is None else names
    first.tables.prepare(
        [names] if isinstance(names, str) else names, progress, [each.tables for each in others]
    )
