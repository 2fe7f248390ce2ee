"""The pass through the network. Its encoder, bank and tables are computed once, and kept on disk."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace

import numpy as np
import torch

from malcom.compression import compressors
from malcom.data.generated import AlteredSet
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.features import Encoder
from malcom.features.bank import BANK_VERSION, Bank
from malcom.features.encoder import SAMPLE_IMAGES, FirstPass
from malcom.features.extractor import capture_maps, extract
from malcom.features.inputs import SetSource, TensorSource, first_image
from malcom.features.pyramid import Pyramid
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


class _Trial(TensorSource):
    """A random image, which messages must not call the user's first."""

    def name(self, index: int) -> str:
        return "a trial image"


class KeyedNetwork:
    """A pair's tapped network, with a cache key for what it computes.

    Attributes:
        key: covers the weights and the network's code. Equal weights under another `forward` are another
            network, so the answer to a trial image counts too, rounded well above float noise.
        columns: a table of no rows, with every column that the network can give.
    """

    def __init__(self, definition: Definition, settings: Settings):
        file, preprocessing = definition.file, definition.preprocessing
        shape = (1, preprocessing.channels, *preprocessing.size)
        self.network = network = Network(
            definition.model,
            file.layers,
            torch.zeros(shape),
            settings.device,
            head=file.head,
            batch_size=settings.batch_size,
        )
        self.weights = WeightsWatch(definition.model)
        trial = _Trial(torch.randn(shape, generator=torch.Generator().manual_seed(0)))
        ((outputs, _),) = sweep(network, trial, lambda outputs: outputs)
        assert outputs is not None
        answers = [
            np.abs(each).ravel() for each in (outputs.answer, *(m.cpu().numpy() for m in outputs.maps))
        ]
        code = definition.origin and definition.origin.code_file
        self.key = digest(
            FEATURES_VERSION,
            self.weights.fingerprint,
            code.read_bytes() if code else None,
            [f"{np.linspace(0, 1, len(values)) @ values:.2e}" for values in answers],
            network.headless,
            [astuple(layer) for layer in network.layers],
        )
        lengths = np.zeros((1, 3, outputs.gap.shape[1]), np.uint16)
        row = FeatureTable.from_arrays(outputs.rows(), network, lengths=lengths, patches=np.zeros((1, 1)))
        self.columns = row.take(slice(0))

    def check_weights(self) -> None:
        """Refuse to go on if the weights have changed: new results would be cached under the old key."""
        if self.weights.changed():
            raise MalcomError(
                "The model's weights or BatchNorm statistics have changed since this pair was opened. "
                "Open it again, or give it a copy of the model: copy.deepcopy(model)."
            )


class CachedPass(Memoizing):
    """What one network makes of some named sets, under one reference, scan and number of levels.

    A set's `patches` are cached apart from its other columns, because they cost more and few detectors
    need them.

    Args:
        keyed: the network.
        settings: the seed, reference, scan, levels and compressor.
        preprocessing: gives how the images are read.
        images: gives a set by its name. The encoder and the bank are learned from "train".
    """

    def __init__(
        self,
        keyed: KeyedNetwork,
        settings: Settings,
        preprocessing: Callable[[], Preprocessing],
        images: Callable[[str], ImageSet],
    ):
        super().__init__()
        self.keyed, self.network, self.settings = keyed, keyed.network, settings
        self._preprocessing, self._images = preprocessing, images

    @property
    def network_key(self) -> str:
        """A key for what the network computes from a picture, its preprocessing included."""
        return digest(self.keyed.key, self._preprocessing().to_dict())

    def source(self, name: str, indices: np.ndarray | None = None) -> SetSource:
        """Return the set `name`, or its images at `indices`, as batches for the network."""
        return SetSource(self._images(name), self._preprocessing(), indices)

    def draw_references(self, count: int) -> list[int]:
        """Return `count` readable fitting images in a seeded order. The first is the default reference."""
        source = self.source("train", self._reference_order())
        first_image(source)
        found: list[int] = []
        for load in source.batches(1):
            found += load().indices.tolist()
            if len(found) == count:
                return found
        raise MalcomError(f"{count} references were asked for, but there are {len(found)} fitting images.")

    @property
    @memoized
    def reference_index(self) -> int:
        """The reference's place among the fitting images: the chosen one, or a seeded draw."""
        chosen, count = self.settings.reference, len(self._images("train"))
        if chosen is not None and chosen >= count:
            raise MalcomError(
                f"The reference must be one of the {count:,} fitting images, not number {chosen}."
            )
        return self.draw_references(1)[0] if chosen is None else chosen

    def first_pass(self, progress: Progress = silent, bank: bool = False) -> FirstPass:
        """Return the pass over a seeded sample of the fitting images. With `bank`, it learns that too."""
        seed = self.settings.seed
        return FirstPass.over(
            self.network, self.source("train").draw(SAMPLE_IMAGES, seed), seed, progress, bank
        )

    def encoder(self, first_pass: FirstPass | None = None) -> Encoder:
        """Return the encoder. If it is not cached, `first_pass` fits it; variants can share one pass."""
        layers, scan, compressor = self.network.layers, self.settings.scan, self.settings.compressor

        def fit() -> dict[str, np.ndarray]:
            self.keyed.check_weights()
            reference = first_image(self.source("train", np.array([self.reference_index]))).images
            maps = capture_maps(self.network, reference)
            return (first_pass or self.first_pass()).encoder(maps, self.settings.levels, scan).to_arrays()

        return self.memo.get(
            "encoder",
            lambda: Encoder.from_arrays(cache.arrays(self.encoder_key, fit), layers, scan, compressor),
        )

    def bank(self, progress: Progress = silent, first_pass: FirstPass | None = None) -> Bank | Pyramid:
        """Return the bank of normal cells. If it is not cached, a `first_pass` learns it, with `progress`."""

        def fit() -> dict[str, np.ndarray]:
            self.keyed.check_weights()
            return (first_pass or self.first_pass(progress, bank=True)).bank().to_arrays()

        layers = self.network.layers
        return self.memo.get("bank", lambda: Bank.from_arrays(cache.arrays(self._bank_key, fit), layers))

    def table(
        self, name: str, labels: np.ndarray, folder_labels: np.ndarray, patches: bool = False
    ) -> FeatureTable:
        """Return the table that `run_passes` made of the set `name`, with its `patches` only if asked.

        `labels` and `folder_labels` are (N,), for all its images. They are not cached, because they change
        with the folders' names, which are no part of the key.
        """
        arrays, skipped = self.memo[self.key(name)]
        measured = self.memo[self.key(name, True)][0] if patches else arrays
        if not np.array_equal(measured["indices"], arrays["indices"]):
            raise MalcomError(
                f"The images of {self._images(name).source} have changed since they were read. "
                "Open the pair again."
            )
        table = FeatureTable.from_arrays(arrays | measured, self.network, skipped=skipped)
        return replace(table, labels=labels[table.indices], folder_labels=folder_labels[table.indices])

    def has(self, name: str, patches: bool = False) -> bool:
        """Whether the columns of the set `name`, or else its `patches`, are in memory or on disk."""
        return (key := self.key(name, patches)) in self.memo or cache.has(key)

    def load(self, name: str, patches: bool = False) -> bool:
        """Bring the columns of the set `name`, or else its `patches`, into memory. False if not cached."""
        if (key := self.key(name, patches)) not in self.memo and (entry := cache.load(key)):
            arrays, header = entry
            skipped = self._still_skipped(name, arrays["indices"]) if header.get("skipped") else ()
            if skipped is not None:
                self.memo.get(key, lambda: (arrays, skipped))
        return key in self.memo

    def keep(self, name: str, table: FeatureTable, *, patches: bool = False, in_memory: bool = True) -> None:
        """Store the columns of `table`, or else its `patches`, as those of the set `name`."""
        if not len(table):
            cause = f" {table.skipped[0]}" if table.skipped else ""
            raise MalcomError(f"No image of {self._images(name).source} could be read.{cause}")
        self.keyed.check_weights()
        key, columns = self.key(name, patches), table.to_arrays()
        arrays = {
            column: values
            for column, values in columns.items()
            if column == "indices" or column.startswith("patch") == patches
        }
        cache.store(key, arrays, {"skipped": table.skipped})
        if in_memory or not cache.has(key):
            self.memo.get(key, lambda: (arrays, table.skipped))

    @memoized
    def key(self, name: str, patches: bool = False) -> str:
        """Return the cache key of the columns of the set `name`, or else of its `patches`."""
        kind, made_with = ("patches", self._bank_key) if patches else ("table", self.encoder_key)
        return digest(kind, made_with, self._images(name).fingerprint())

    def _reference_order(self) -> np.ndarray:
        return draw_order(len(self._images("train")), self.settings.seed)

    def _still_skipped(self, name: str, read: np.ndarray) -> tuple[str, ...] | None:
        """The messages for the images that were not `read`; None if one now can be, as after an install."""
        lacking = np.setdiff1d(np.arange(len(self._images(name))), read)
        messages: list[str] = []
        for load in self.source(name, lacking).batches(1):
            if not (skipped := load().skipped):
                return None
            messages += skipped
        return tuple(messages)

    @property
    def _bank_key(self) -> str:
        fitting = self._images("train").fingerprint()
        return digest("bank", BANK_VERSION, self.network_key, fitting, self.settings.seed)

    @property
    def encoder_key(self) -> str:
        """A key for the encoder, and so for all that decides an image's row."""
        fitting, settings = self._images("train").fingerprint(), self.settings
        quantizers = digest("quantizers", self.network_key, fitting, settings.seed, settings.levels)
        other = () if settings.compressor == compressors.LZW else compressors.cache_key(settings.compressor)
        return digest("encoder", quantizers, self.reference_index, settings.scan, *other)


def run_passes(
    variants: Sequence[CachedPass], names: Sequence[str], progress: Progress, patches: bool = False
) -> None:
    """Make the missing tables of variants that share a network and sets, with one pass over each set.

    The first variant's stay in memory; the others' wait on disk until they are asked for. With `patches`, the
    same pass measures that column.
    """
    first = variants[0]

    def lacking(name: str) -> dict[str, CachedPass]:
        absent = [each for each in variants if not (each.load(name) if each is first else each.has(name))]
        return {each.key(name): each for each in reversed(absent)}

    def lacking_patches(name: str) -> list[str]:
        return [first.key(name, True)] if patches and not first.load(name, True) else []

    for name in names:
        with cache.exclusive([*lacking(name), *lacking_patches(name)]):
            missing, measures = list(lacking(name).values()), bool(lacking_patches(name))
            if not missing and not measures:
                continue
            first.keyed.check_weights()
            first_pass = first.first_pass(progress, bank=measures)
            encoders: list[Encoder | None] = [variant.encoder(first_pass) for variant in missing]
            bank = first.bank(progress, first_pass) if measures else None
            del first_pass  # its sample is large
            if isinstance(images := first._images(name), AlteredSet):
                images.make(progress)
            what = f"Running the network on {SET_TITLES.get(name, name)}"
            tables = extract(first.network, encoders or [None], first.source(name), progress, what, bank=bank)
            if measures:
                first.keep(name, tables[0], patches=True)
            for variant in missing:
                variant.keep(name, tables.pop(0), in_memory=variant is first)
