"""A pair's feature tables. Their columns follow from what is stated, never from what was called before."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from malcom.features import Extractor
from malcom.features.bank import Bank
from malcom.features.encoder import FirstPass
from malcom.features.pyramid import Pyramid
from malcom.features.rereading import rereadable, with_network
from malcom.pairs.cached_pass import CachedPass, run_passes
from malcom.pairs.definition import Settings
from malcom.pairs.good_images import good_images
from malcom.pairs.sets import Sets
from malcom.scorers import registry
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo, memoized
from malcom.support.progress import Progress, silent
from malcom.table import ClassMeans, FeatureTable


class Tables(CachedPass):
    """The feature tables of `sets` under one reference, scan and number of levels, as `settings` give."""

    def __init__(self, sets: Sets, settings: Settings):
        super().__init__(sets.keyed, settings, sets.preprocessing, sets.images)
        self.sets, self.columns = sets, with_network(sets.keyed.columns, self.network, None, None)
        self._patches_asked = False

    def variant(self, settings: Settings, detectors: Iterable[registry.Choice] = ()) -> "Tables":
        """Return the tables under `settings`, with the columns that `detectors` need too."""
        other = copy.copy(self)
        other._patches_asked |= any(map(_needs_patches, detectors))
        if settings != self.settings:
            other.settings, other.memo = settings, Memo()
        return other

    @property
    def has_patches(self) -> bool:
        """Whether a pass measures `patches`: for the pair's default detector, or for those of `variant`."""
        return self._patches_asked or _needs_patches(
            self.sets.definition.file.detector or self.sets.default_detector()
        )

    def is_ready(self, name: str) -> bool:
        """Return whether the table of the set `name` is available without running the network."""
        if self.sets.missing_downloads([name]) or not self.sets.divider().is_cached():
            return False
        kinds = {False, self.has_patches}
        return all(self.has(each, patches) for each in self._needed([name]) for patches in kinds)

    def prepare(
        self, names: Iterable[str], progress: Progress = silent, others: Sequence["Tables"] = ()
    ) -> None:
        """Run the network on those of the sets `names` that are not cached, here or in some `others`."""
        needed = self._needed(names)
        for name in needed:
            self.sets.check_source(name)  # a bad set is refused before any long work
        patches = any(each.has_patches for each in (self, *others))
        self.sets.division(progress, patches)
        if patches and self.sets.tiling() and not all(self.has(name, True) for name in needed):
            self.bank(progress)  # first, because it makes passes of its own
        self._run(needed, progress, patches, others)

    def _run(
        self, names: Sequence[str], progress: Progress, patches: bool, others: Sequence["Tables"]
    ) -> None:
        run_passes([self, *others], names, progress, patches)

    def bank(self, progress: Progress = silent, first_pass: FirstPass | None = None) -> Bank | Pyramid:
        if not self.sets.tiling():
            return super().bank(progress, first_pass)
        good, groups = good_images(self.sets), self.good_groups(progress)
        return self.memo.get(
            "bank", lambda: good.pyramid(self._bank_key, groups, self.settings.seed, progress)
        )

    @memoized
    def good_groups(self, progress: Progress = silent) -> np.ndarray:
        """Return `GoodImages.groups`. A pass that finds them reports its `progress`."""
        good, labels = good_images(self.sets), self.sets.labels

        def rows() -> FeatureTable:
            self._run(good.names, progress, False, ())
            return good.table(lambda name: self.table(name, labels(name), labels(name, True)))

        return good.groups(self.network_key, rows)

    @property
    def _bank_key(self) -> str:
        if not self.sets.tiling():
            return super()._bank_key
        return good_images(self.sets).key(self.network_key, self.settings.seed)

    @memoized
    def features(self, name: str, patches: bool = False) -> FeatureTable:
        """Return the table of the set `name`, with its `patches` only if asked."""
        table = self._labelled(name, patches)
        if table.skipped:
            listed = " ".join(table.skipped[:3]) + (" And more." if len(table.skipped) > 3 else "")
            self.sets.notes.add(f"Skipped {len(table.skipped):,} of the images of {name}: {listed}")
        table, (_, read) = replace(table, class_means=self.class_means()), rereadable(self.source(name))
        return with_network(table, self.network, self.sets.preprocessing(), read)

    @memoized
    def class_means(self) -> ClassMeans | None:
        """Return the means that give the predictions of a network without a head; None if it has one."""
        return ClassMeans.of(self._labelled("train", False)) if self.columns.headless else None

    @memoized
    def predictions_matter(self) -> bool:
        """Return whether the classes say anything about the images, as ImageNet's do not about bottles."""
        sets, has_classes = self.sets, len(self.sets.roles().classes.names) > 1
        if self.columns.headless:
            return has_classes
        if sets.finds_defects or not sets.definition.pretrained:
            return not sets.finds_defects
        if (knows := sets.network_knows_classes()) or has_classes:
            return bool(knows)
        confidence = [chunk.probabilities.max(axis=1) for chunk in self.features("train").chunks()]
        return bool(np.median(np.concatenate(confidence)) > 0.5)

    def extractor(self, patches: bool | None = None) -> Extractor:
        """Return what turns any images into such a table: with `patches` if asked, or if it `has_patches`."""
        sets = self.sets
        return Extractor(
            self.network,
            self.encoder(),
            self.keyed.weights,
            sets.preprocessing(),
            sets.classes(),
            sets.definition.origin,
            self.class_means(),
            self.bank() if (self.has_patches if patches is None else patches) else None,
            self.predictions_matter(),
        )

    def _labelled(self, name: str, patches: bool) -> FeatureTable:
        tables = copy.copy(self)
        tables._patches_asked |= patches
        tables.prepare([name])
        return self.table(name, self.sets.labels(name), self.sets.labels(name, True), patches)

    def _needed(self, names: Iterable[str]) -> list[str]:
        """Without a head, any set's predictions come from the fitting images."""
        return list(dict.fromkeys(["train", *names] if self.columns.headless else names))


def _needs_patches(choice: registry.Choice) -> bool:
    """False also for a detector that cannot be found: that is reported when it is used."""
    with suppress(MalcomError):
        return "patches" in registry.find(choice, run_files=False).needs
    return False
