"""The cached pass: a pair's encoder and feature tables, computed once and kept on disk."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Protocol

import numpy as np
import torch

from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.features import Encoder
from malcom.features.bank import BANK_VERSION, Bank
from malcom.features.encoder import SAMPLE_IMAGES, FirstPass
from malcom.features.extractor import capture_maps, extract
from malcom.features.inputs import SetSource, TensorSource, first_image
from malcom.features.sweep import sweep
from malcom.networks.capture import Network
from malcom.networks.watch import WeightsWatch
from malcom.pairs.definition import Definition, Settings
from malcom.support import cache
from malcom.support.errors import MalcomError
from malcom.support.memo import Memoizing, memoized
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.table import FeatureTable, draw_order

FEATURES_VERSION = 4
"""Raise this with any change that alters a feature table, readers and generated sets included."""

SET_TITLES = {
    "train": "the fitting images",
    "calibration": "the calibration images",
    "test": "the test images",
}


class NamedSets(Protocol):
    """The sets of which `Tables` makes tables."""

    def preprocessing(self) -> Preprocessing:
        """How the images are read."""
        ...

    def images(self, name: str) -> ImageSet:
        """Return the set `name`."""
        ...

    def labels(self, name: str) -> np.ndarray:
        """Return (N,): the classes of the set `name` as the network numbers them, or -1."""
        ...

    def folder_labels(self, name: str) -> np.ndarray:
        """Return (N,): the user's own classes of the set `name`, or -1."""
        ...


class _Trial(TensorSource):
    """An image of our own making, which messages must not call the user's first."""

    def name(self, index: int) -> str:
        return "a trial image"


def identify_network(
    definition: Definition, network: Network, weights: WeightsWatch
) -> tuple[str, FeatureTable]:
    """Return a key for what `network` computes, and a table of no rows with all of a pair's columns.

    Equal weights under another `forward` are another network, so its answer to a probe counts too,
    rounded well above float noise.

    The key also covers `weights`, and the code in `definition`.
    """
    probe = torch.randn(1, *network.image_shape, generator=torch.Generator().manual_seed(0))
    try:
        ((outputs, _),) = sweep(network, _Trial(probe), lambda outputs: outputs)
    except MalcomError as error:
        raise MalcomError(f"{definition.name}: {error}") from error
    assert outputs is not None
    answers = [
        np.abs(values).ravel() for values in (outputs.answer, *(maps.cpu().numpy() for maps in outputs.maps))
    ]
    behaviour = [f"{np.linspace(0, 1, len(values)) @ values:.2e}" for values in answers]
    code = definition.origin and definition.origin.code_file
    key = digest(
        FEATURES_VERSION,
        weights.fingerprint,
        code.read_bytes() if code else None,
        behaviour,
        network.headless,
        [astuple(layer) for layer in network.layers],
    )
    lengths = np.zeros((1, 3, outputs.gap.shape[1]), np.uint16)
    table = FeatureTable.from_arrays(outputs.rows(), network, lengths=lengths, patches=np.zeros((1, 1)))
    return key, table.take(slice(0))


class Tables(Memoizing):
    """The feature tables of one network and its sets, under one reference, scan and number of levels."""

    def __init__(
        self,
        network: Network,
        weights: WeightsWatch,
        network_key: str,
        settings: Settings,
        sets: NamedSets,
    ):
        super().__init__()
        self.network, self.sets, self._settings = network, sets, settings
        self._weights, self._network_key = weights, network_key
        self.seed = settings.seed

    @property
    def network_key(self) -> str:
        """A key for what the network computes from a picture, its preprocessing included."""
        return digest(self._network_key, self.sets.preprocessing().to_dict())

    def source(self, name: str, indices: np.ndarray | None = None) -> SetSource:
        """Return the set `name`, or its images at `indices`, as batches for the network."""
        return SetSource(self.sets.images(name), self.sets.preprocessing(), indices)

    def draw_references(self, count: int) -> list[int]:
        """The first `count` readable fitting images in a seeded order."""
        source = self.source("train", draw_order(len(self.sets.images("train")), self._settings.seed))
        first_image(source)
        found: list[int] = []
        for load in source.batches(1):
            found += load().indices.tolist()
            if len(found) == count:
                return found
        raise MalcomError(f"{count} references were asked for, but there are {len(found)} fitting images.")

    @memoized
    def reference_index(self) -> int:
        """Return the reference's place among the fitting images: the chosen one, or a seeded draw."""
        chosen, count = self._settings.reference, len(self.sets.images("train"))
        if chosen is not None and chosen >= count:
            raise MalcomError(
                f"The reference must be one of the {count:,} fitting images, not number {chosen}."
            )
        return self.draw_references(1)[0] if chosen is None else chosen

    def encoder(self, first_pass: FirstPass | None = None) -> Encoder:
        """Return the encoder. If it is not cached, `first_pass` fits it; variants can share one pass."""
        layers, scan = self.network.layers, self._settings.scan

        def fit() -> dict[str, np.ndarray]:
            self.check_weights()
            reference = first_image(self.source("train", np.array([self.reference_index()]))).images
            maps = capture_maps(self.network, reference)
            return (first_pass or self.first_pass()).encoder(maps, self._settings.levels, scan).to_arrays()

        return self.memo.get(
            "encoder", lambda: Encoder.from_arrays(cache.arrays(self._encoder_key(), fit), layers, scan)
        )

    def bank(self, first_pass: FirstPass | None = None) -> Bank:
        """The bank of normal cells. `first_pass` learns it, should it not be in the cache."""

        def fit() -> dict[str, np.ndarray]:
            self.check_weights()
            return (first_pass or self.first_pass(bank=True)).bank().to_arrays()

        layers = self.network.layers
        return self.memo.get("bank", lambda: Bank.from_arrays(cache.arrays(self._bank_key(), fit), layers))

    def first_pass(self, progress: Progress = silent, bank: bool = False) -> FirstPass:
        """Return the pass over a seeded sample of the fitting images. With `bank`, it learns that too."""
        seed = self._settings.seed
        drawn = self.source("train").draw(SAMPLE_IMAGES, seed)
        return FirstPass.over(self.network, drawn, seed, progress, bank)

    def is_ready(self, name: str, patches: bool = False) -> bool:
        """Whether the table of the set `name`, with its `patches` if asked, is in memory or on disk."""
        if patches and not (("patches", name) in self.memo or cache.has(self.patches_key(name))):
            return False
        return ("table", name) in self.memo or cache.has(self.table_key(name))

    def with_patches(self, name: str) -> FeatureTable | None:
        """The table and its `patches`, which are cached apart from it; None if a pass is needed."""
        if ("patches", name) not in self.memo:
            table, entry = self.table(name), cache.load(self.patches_key(name))
            if table is None or entry is None or not np.array_equal(entry[0]["indices"], table.indices):
                return None
            return self._join(name, table, entry[0])
        return self.memo[("patches", name)]

    def keep_patches(self, name: str, measured: FeatureTable) -> None:
        """Store the `patches` of `measured`, and add them to the set's table, which is kept already."""
        self.check_weights()
        columns = {key: getattr(measured, key) for key in ("patches", "patch_grid", "indices")}
        table = self.table(name)
        if table is None or not np.array_equal(table.indices, measured.indices):
            source = self.sets.images(name).source
            raise MalcomError(
                f"The images of {source} have changed since they were read. Open the pair again."
            )
        cache.store(self.patches_key(name), columns, {})
        self._join(name, table, columns)

    def _join(self, name: str, table: FeatureTable, columns: dict[str, np.ndarray]) -> FeatureTable:
        joined = replace(table, patches=columns["patches"], patch_grid=columns["patch_grid"])
        return self.memo.get(("patches", name), lambda: joined)

    def table(self, name: str) -> FeatureTable | None:
        """Return the table of the set `name` from memory or disk; None if the network must run first."""
        if ("table", name) not in self.memo:
            if (entry := cache.load(self.table_key(name))) is None:
                return None
            arrays, header = entry
            skipped = self._still_skipped(name, arrays["indices"]) if header["skipped"] else ()
            if skipped is None:
                return None
            table = self._labelled(name, FeatureTable.from_arrays(arrays, self.network, skipped=skipped))
            return self.memo.get(("table", name), lambda: table)
        return self.memo[("table", name)]

    def keep(self, name: str, table: FeatureTable, in_memory: bool) -> None:
        """Store `table` as that of the set `name`. It stays `in_memory` if asked, or if the disk refused
        it."""
        if not len(table):
            cause = f" {table.skipped[0]}" if table.skipped else ""
            raise MalcomError(f"No image of {self.sets.images(name).source} could be read.{cause}")
        self.check_weights()
        table = replace(table, patches=None, patch_grid=None)  # type: ignore[arg-type]
        cache.store(self.table_key(name), table.to_arrays(), {"skipped": table.skipped})
        if in_memory or not cache.has(self.table_key(name)):
            self.memo.get(("table", name), lambda: self._labelled(name, table))

    def check_weights(self) -> None:
        """Refuse to go on if the weights have changed: new results would be cached under the old key."""
        if self._weights.changed():
            raise MalcomError(
                "The model's weights or BatchNorm statistics have changed since this pair was opened. "
                "Open it again, or give it a copy of the model: copy.deepcopy(model)."
            )

    def _labelled(self, name: str, table: FeatureTable) -> FeatureTable:
        """Labels are not cached: they change with the folders' names, which are no part of the key."""
        labels, folder_labels = self.sets.labels(name), self.sets.folder_labels(name)
        return replace(table, labels=labels[table.indices], folder_labels=folder_labels[table.indices])

    def _still_skipped(self, name: str, read: np.ndarray) -> tuple[str, ...] | None:
        """The messages for the files as they lie now; None if one can now be read, as after an install."""
        lacking = np.setdiff1d(np.arange(len(self.sets.images(name))), read)
        messages: list[str] = []
        for load in self.source(name, lacking).batches(1):
            if not (skipped := load().skipped):
                return None
            messages += skipped
        return tuple(messages)

    @memoized
    def table_key(self, name: str) -> str:
        """Return the cache key of the table of the set `name`."""
        return digest("table", self._encoder_key(), self.sets.images(name).fingerprint())

    @memoized
    def patches_key(self, name: str) -> str:
        """Return the cache key of the `patches` column of the set `name`."""
        return digest("patches", self._bank_key(), self.sets.images(name).fingerprint())

    def _bank_key(self) -> str:
        fitting = self.sets.images("train").fingerprint()
        return digest("bank", BANK_VERSION, self.network_key, fitting, self._settings.seed)

    @memoized
    def _encoder_key(self) -> str:
        fitting, settings = self.sets.images("train").fingerprint(), self._settings
        quantizers = digest("quantizers", self.network_key, fitting, settings.seed, settings.levels)
        return digest("encoder", quantizers, self.reference_index(), settings.scan)


def compute_tables(
    variants: Sequence[Tables], names: Sequence[str], progress: Progress, patches: bool = False
) -> None:
    """Make the missing tables of variants that share a network and sets, with one pass over each set.

    The first variant's stay in memory; the others' wait on disk until they are asked for. With `patches`, the
    same pass measures that column.
    """
    first = variants[0]

    def lacking(name: str) -> dict[str, Tables]:
        absent = [
            each
            for each in variants
            if not each.is_ready(name) or (each is first and each.table(name) is None)
        ]
        return {each.table_key(name): each for each in reversed(absent)}

    def lacking_patches(name: str) -> list[str]:
        return [first.patches_key(name)] if patches and first.with_patches(name) is None else []

    for name in names:
        with cache.exclusive([*lacking(name), *lacking_patches(name)]):
            missing, measures = list(lacking(name).values()), bool(lacking_patches(name))
            if not missing and not measures:
                continue
            first.check_weights()
            first_pass = first.first_pass(progress, bank=measures)
            encoders: list[Encoder | None] = [variant.encoder(first_pass) for variant in missing]
            bank = first.bank(first_pass) if measures else None
            del first_pass  # its sample is large
            what = f"Running the network on {SET_TITLES.get(name, name)}"
            tables = extract(first.network, encoders or [None], first.source(name), progress, what, bank=bank)
            measured = tables[0] if bank else None
            for variant in missing:
                variant.keep(name, tables.pop(0), in_memory=variant is first)
            if measured is not None:
                first.keep_patches(name, measured)
