"""A pair with a user's marks applied, made of the sets and the cached rows of the pair without them.

That pair's split, quantizers and reference are kept, so its rows stay valid, and a verdict changes only
because of the marks. The network runs again only for a bank of normal cells, or if the reference is ignored.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from malcom import splitting
from malcom.data.generated import altered_set
from malcom.data.lists import Members
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.data.sources import open_images
from malcom.features import Encoder, Extractor
from malcom.features.encoder import FirstPass
from malcom.features.inputs import SetSource
from malcom.pairs.cached_pass import run_passes
from malcom.pairs.held_out import Divider, Division
from malcom.pairs.marks_file import IGNORED, NORMAL, Marks
from malcom.pairs.pair import Pair
from malcom.pairs.role_counts import Count
from malcom.pairs.roles import Roles, joined
from malcom.pairs.sets import IN_DISTRIBUTION, Sets
from malcom.pairs.tables import Tables
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo, memoized
from malcom.support.notes import Detail, Notes, some_of
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.table import NO_LABEL, FeatureTable, draw_order, join_tables


def without_marks(pair: Pair) -> Pair:
    """Return the pair that `with_marks` made `pair` of, or else `pair`."""
    return pair.unmarked or pair


def with_marks(pair: Pair, marks: Mapping[str, str]) -> Pair:
    """Return `pair` with `marks`, as `Marks.read` gives them, in place of any that it had."""
    pair = without_marks(pair)
    if not marks:
        return pair
    marked = copy.copy(pair)
    marked.unmarked, marked.memo = pair, Memo()
    marked.sets = MarkedSets(pair.tables.variant(replace(pair.settings, reference=None)), marks)
    marked.tables = MarkedTables(marked.sets, pair.settings)
    return marked


class MarkedSets(Sets):
    """The sets of the tables `origin` after `marks`: ignored images are gone, and others join the normal."""

    def __init__(self, origin: Tables, marks: Mapping[str, str]):
        super().__init__(replace(origin.sets.definition, notes=()), origin.settings, origin.keyed)
        self.origin, self.unmarked, self.marks = origin, origin.sets, dict(marks)
        self.definition, self.notes = self.unmarked.definition, Notes(self.unmarked.notes)
        self._key = Marks(self.definition.file.folder, self.definition.file.folder).key

    def preprocessing(self) -> Preprocessing:
        return self.unmarked.preprocessing()

    def divider(self) -> Divider:
        return self.unmarked.divider()

    def classes(self) -> Sequence[str]:
        return super().classes() if self.keyed.network.headless else self.unmarked.classes()

    def _label_names(self) -> Sequence[str] | None:
        return self.unmarked._label_names()

    def _found(self) -> dict[str, ImageSet]:
        return self.unmarked._found()

    def ood_kinds(self) -> dict[str, str]:
        kinds = self.unmarked.ood_kinds()
        for name in self.unmarked.stored_ood_sets():
            with suppress(MalcomError):  # Sources that are not at hand are refused when they are needed.
                if not len(self._left_of(name)):
                    del kinds[name]
        return kinds

    @memoized
    def roles(self) -> Roles:
        roles, (_, joining) = self.unmarked.roles(), self.joining()
        normal = {
            role: self._normal(images, joining if role == "train" else [])
            for role, images in roles.normal.items()
        }
        classes, new = roles.classes.of(normal["train"]), sum(map(len, joining))
        ignored = new + sum(map(len, roles.normal.values())) - sum(map(len, normal.values()))
        counts = [
            Count("marks", role, count) for role, count in (("normal", new), (IGNORED, ignored)) if count
        ]
        if names := sorted(set(classes.names) - set(roles.classes.names)):
            self.notes.add(Detail(f"The marks name classes that the images did not have: {some_of(names)}."))
        return replace(roles, normal=normal, classes=classes, counts=(*roles.counts, *counts))

    @memoized
    def joining(self) -> tuple[list[str], list[ImageSet]]:
        """Return the OOD sets that give images to the normal ones, and all images that join, in parts."""
        unmatched = dict(self.marks)

        def match(images: ImageSet) -> np.ndarray:
            marks = [unmatched.pop(key, IGNORED) for key in self._keys(images)]
            return np.flatnonzero(np.array(marks) != IGNORED)

        for images in self.unmarked.roles().normal.values():
            match(images)
        parts = {}
        for name in self.unmarked.stored_ood_sets():
            if unmatched and not self.missing_downloads([name]):
                images = self.unmarked.whole(name)
                if len(places := match(images)):
                    parts[name] = images.take(places)
        members, others, missing = (
            Members(partial(open_images, split="all", confine=self.definition.confine)),
            [],
            [],
        )
        for path, mark in sorted(unmatched.items()):
            try:
                images = members.find(path)
                others += [images] * (mark != IGNORED)
            except MalcomError:
                missing.append(path)
        if missing:
            self.notes.add(f"No image was found for {len(missing):,} of the marks: {some_of(missing)}.")
        return list(parts), [*parts.values(), *others]

    @memoized
    def kept(self, role: str) -> np.ndarray:
        """Return the places in the unmarked set `role` of the images that stay. They lead the marked set."""
        return np.flatnonzero(self._marks_of(self.unmarked.images(role)) != IGNORED)

    def division(self, progress: Progress = silent, patches: bool = False) -> Division:
        return self.memo.get("division", lambda: self._divide(self.unmarked.division(progress), progress))

    def _divide(self, before: Division, progress: Progress) -> Division:
        new = self._split_joining(progress) if self.joining()[1] else {}
        sets = {role: self._normal(self.unmarked.images(role), new.get(role, [])) for role in IN_DISTRIBUTION}
        for role, images in sets.items():
            if not len(images):
                raise MalcomError(f"The marks of {self.definition.file.name} ignore all its {role} images.")
        kept = self.kept("calibration")
        calibrates = np.r_[np.isin(kept, before.calibrating), np.ones(len(sets["calibration"]) - len(kept))]
        return Division(sets, np.flatnonzero(calibrates), before.notes)

    def _split_joining(self, progress: Progress) -> dict[str, list[ImageSet]]:
        """Split the images that join in the ratio of the others, with no near copy in two sets."""
        donors, parts = self.joining()
        images = joined(parts)
        run_passes([self.origin], IN_DISTRIBUTION, progress)
        new = cached_rows(self.origin, images, donors, progress)
        if new.skipped:
            self.notes.add(f"Some images that are marked normal are left out: {some_of(new.skipped)}")
        if not len(new):
            return {}
        # As a class of their own, they cannot pass for one burst.
        new = new.with_labels(new.labels, np.full(len(new), len(self.unmarked.roles().classes.names)))
        old = [_table(self.origin, role) for role in IN_DISTRIBUTION]
        old = [
            table.take(np.isin(table.indices, self.kept(role)))
            for role, table in zip(IN_DISTRIBUTION, old, strict=True)
        ]
        groups, fitting, *held_out = splitting.groups_beside(new, old)
        usable = ~np.isin(groups, np.concatenate(held_out))
        free = np.flatnonzero(usable & ~np.isin(groups, fitting))
        different, share = len(np.unique(groups[free])), len(old[1]) / max(1, len(old[0]) + len(old[1]))
        count = min(max(1, round(share * different)), different // 2)
        chosen = free[splitting.hold_out(groups[free], count, draw_order(len(free), self._settings.seed))]
        if not usable.all():
            copies = f"{np.sum(~usable):,} images that are marked normal are near copies of held-out images"
            self.notes.add(Detail(f"{copies}, and are left out."))
        rows = {
            "train": np.setdiff1d(np.flatnonzero(usable), chosen),
            "calibration": chosen[splitting.one_of_each(groups[chosen])],
        }
        return {role: [images.take(new.indices[own])] for role, own in rows.items()}

    @memoized
    def images(self, name: str) -> ImageSet:
        if name in IN_DISTRIBUTION:
            return self.division().sets[name]
        if not len(images := self._left_of(name)):
            raise MalcomError(f"The marks leave no image in the set {name!r}.")
        return images

    @memoized
    def _left_of(self, name: str) -> ImageSet:
        """What is left of an OOD set. A generated image goes with the test image that it is made of."""
        images = self.unmarked.images(name)
        original = altered_set(images)
        return _some(
            images, self._marks_of(original) != IGNORED if original else self._marks_of(images) == ""
        )

    def _normal(self, images: ImageSet, joining: Sequence[ImageSet]) -> ImageSet:
        """`images` less the ignored, then those `joining`, each of its marked or its own class."""
        classes = self.unmarked.roles().classes
        images = _some(images, self._marks_of(images) != IGNORED)
        # The folders and numbers of another source say nothing about this pair's classes.
        parts = [images, *(part.relabelled([None] * len(part)) for part in joining)]
        if not len(whole := joined(parts)):
            return images
        marks = self._marks_of(whole).tolist()
        # Where a class is called normal, that mark names it.
        known = {mark: classes.find([mark])[0] for mark in set(marks) - {""}}
        named = {
            mark: mark if at == NO_LABEL else classes.names[at]
            for mark, at in known.items()
            if at != NO_LABEL or mark != NORMAL
        }
        if not named:
            return whole
        labels, names = classes.present(whole)
        own = np.array([*names, None], object)[labels]
        return whole.relabelled([named.get(mark, name) for mark, name in zip(marks, own, strict=True)])

    def _keys(self, images: ImageSet) -> list[str]:
        return [self._key(images.location(index)) for index in range(len(images))]

    def _marks_of(self, images: ImageSet) -> np.ndarray:
        return np.array([self.marks.get(key, "") for key in self._keys(images)], object)


class MarkedTables(Tables):
    """The tables of `MarkedSets`. Their rows are taken from those of the unmarked sets."""

    sets: MarkedSets

    @memoized
    def unmarked(self) -> Tables:
        """Return the tables of the unmarked sets, under the same reference, scan and levels."""
        kept, origin = self.sets.kept("train"), self.sets.origin
        if self.reference_index >= len(kept):
            raise MalcomError("An image that joined the normal ones by its mark cannot be the reference.")
        reference = int(kept[self.reference_index])
        return origin.variant(
            replace(self.settings, reference=None if reference == origin.reference_index else reference)
        )

    def encoder(self, first_pass: FirstPass | None = None) -> Encoder:
        return self.unmarked().encoder()

    @property
    def encoder_key(self) -> str:
        return self.unmarked().encoder_key

    def _reference_order(self) -> np.ndarray:
        order, kept = self.sets.origin._reference_order(), self.sets.kept("train")
        return np.searchsorted(kept, order[np.isin(order, kept)])

    def is_ready(self, name: str) -> bool:
        if self.sets.missing_downloads([name]):
            return False
        # Splitting the images that join may need the network.
        return ("division" in self.sets.memo or not self.sets.joining()[1]) and super().is_ready(name)

    def _run(self, names: Sequence[str], progress: Progress, patches: bool, others: Sequence[Tables]) -> None:
        variants = [each for each in (self, *others) if isinstance(each, MarkedTables)]
        for name in names:
            if missing := [each for each in variants if not each.has(name)]:
                run_passes([each.unmarked() for each in missing], [name], progress)
            for each in missing:
                donors = [name, *self.sets.joining()[0]]
                rows = cached_rows(each.unmarked(), self.sets.images(name), donors, progress)
                each.keep(name, rows, in_memory=each is self)
        super()._run(names, progress, patches, others)


def cached_rows(tables: Tables, images: ImageSet, donors: Iterable[str], progress: Progress) -> FeatureTable:
    """Return the table of `images`, from the cached ones of the sets `donors` as far as those have them."""
    lacking, parts = {images.owner(index): index for index in range(len(images))}, []
    for name in donors:
        if lacking and tables.load(name):
            table, own = _table(tables, name), tables.sets.images(name)
            places = np.array([lacking.pop(own.owner(index), -1) for index in table.indices.tolist()])
            parts.append(replace(table, indices=places, skipped=()).take(places >= 0))
    if lacking:
        places = np.array(list(lacking.values()))
        table = _other_rows(tables, images.take(places), progress)
        parts.insert(0, replace(table, indices=places[table.indices]))
    table = join_tables(parts)
    return table.take(np.argsort(table.indices))


def _other_rows(tables: Tables, images: ImageSet, progress: Progress) -> FeatureTable:
    """The table of `images` that no cached set has. All such rows share one cache entry, by content."""
    owners = map(images.owner, range(len(images)))
    ids = np.array([int(owner.take([index]).fingerprint()[:15], 16) for owner, index in owners])
    extractor = Extractor(tables.network, tables.encoder())
    with cache.exclusive([key := digest("other rows", tables.encoder_key)]):
        entry = cache.load(key)
        parts = [FeatureTable.from_arrays(entry[0], tables.network)] if entry else []
        if len(new := np.flatnonzero(~np.isin(ids, entry[0]["indices"] if entry else []))):
            source = SetSource(images, tables.sets.preprocessing(), new)
            table = extractor.table(source, progress, "Running the network on the marked images")
            parts.insert(0, replace(table, indices=ids[table.indices]))
            cache.store(key, join_tables(parts).to_arrays(), {})
    known = join_tables(parts)
    row_of = {id_: row for row, id_ in enumerate(known.indices.tolist())}
    read = np.flatnonzero(np.isin(ids, known.indices))
    return replace(known.take(np.array([row_of[id_] for id_ in ids[read].tolist()], np.int64)), indices=read)


def _table(tables: Tables, name: str) -> FeatureTable:
    return tables.table(name, tables.sets.labels(name), tables.sets.labels(name, True))


def _some(images: ImageSet, chosen: np.ndarray) -> ImageSet:
    """The `chosen` (N,) of `images`; the set itself for all, so that its cached table serves."""
    return images if chosen.all() else images.take(np.flatnonzero(chosen))
