"""A pair made of a model and images that are already in memory."""

from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, SequentialSampler

from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, ImageSet
from malcom.detectors.calibration import LEAST_CALIBRATION
from malcom.features.inputs import AUGMENTED, TensorSource, collate, split_batch
from malcom.networks.loading import preprocessing_for
from malcom.pairs.definition import Definition, Settings
from malcom.pairs.pair import Pair
from malcom.pairs.pair_file import PairFile
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail
from malcom.support.storage import digest
from malcom.table import NO_LABEL

SCAN_BATCH = 64
GUESSED_PREPROCESSING = Detail(
    "The mean and std were worked out from the range of the training tensors. The sets' scores do not "
    "depend on that, but those of picture files do: pass mean= and std= to be exact."
)


def pair_from_memory(
    model: torch.nn.Module,
    train: Any,
    test: Any = None,
    ood: Mapping[str, Any] | None = None,
    *,
    near: Mapping[str, Any] | None = None,
    name: str | None = None,
    classes: Sequence[str] | None = None,
    unseen: Sequence[str | int] = (),
    pretrained: bool = False,
    network_saw_train: bool | None = None,
    head: bool | None = None,
    layers: Sequence[str] | None = None,
    size: int | tuple[int, int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    **settings: Any,
) -> Pair:
    """Make a pair from a model and images that are already in memory.

    Each set is a float tensor (N, C, H, W) as the model takes it, (images, labels), a Dataset, a loader, or a
    path.

    Args:
        model: the trained network.
        train: the images to fit on.
        test: other in-distribution images. None holds some of `train` out.
        ood: far OOD sets, by name.
        near: near OOD sets, by name.
        name: the pair's name; by default that of the model's class.
        classes: a name for each of the network's outputs.
        unseen: classes, by name or number, that are kept out of `train` and `test` and form a near OOD set.
        pretrained: the model was trained on other images than these, so some of `train` may set the
            threshold.
        network_saw_train: False if the model was not trained on `train`, which may then set the threshold.
            A model that was needs `test` for a threshold.
        head: whether the output is logits (True) or an embedding (False); None finds out.
        layers: the modules to tap, by name. None picks them.
        size: the network's input size. Needed if `train` is a path.
        mean: the mean used in training, for pixels in 0..1. Needed if any set is a path.
        std: likewise.
        settings: `seed`, `fit_size`, `limit`, `levels`, `compressor`, `device` and `batch_size`, as in
            `open_pair`.

    Returns:
        The pair. Nothing is fitted yet.
    """
    if not isinstance(model, torch.nn.Module):
        raise MalcomError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
    if not all(sets is None or isinstance(sets, Mapping) for sets in (ood, near)):
        raise MalcomError('Each OOD set needs a name, as in ood={"digits": images}.')

    in_memory: dict[str, ImageSet] = {}

    def source(role: str, images: Any, labelled: bool = True) -> str:
        if isinstance(images, str | Path):
            return str(images)
        key = f"memory:{len(in_memory)}"
        in_memory[key] = images if isinstance(images, ImageSet) else ModelInputSet(role, images, labelled)
        return key

    def named(sets: Mapping[str, Any] | None) -> dict[str, str]:
        return {str(key): source(str(key), images, labelled=False) for key, images in (sets or {}).items()}

    file = PairFile(
        name or type(model).__name__,
        Path.cwd(),
        type(model).__name__,
        layers=layers,  # type: ignore[arg-type]  # `Network` checks them
        train=source("train", train),
        test=None if test is None else source("test", test),
        near=named(near),
        far=named(ood),
        classes=None if classes is None else tuple(map(str, classes)),
        head=head,
        unseen=tuple(map(str, np.atleast_1d(np.asarray(unseen, object)))),
        network_saw_train=network_saw_train,
    )
    fitting, testing = in_memory.get(file.train), in_memory.get(file.test or "")
    # These sets give the calibration images. Augmented ones would set the threshold too high.
    few_tests = test is None or (testing is not None and len(testing) < 2 * LEAST_CALIBRATION)
    for each in (testing, fitting if few_tests else None):
        if isinstance(each, ModelInputSet) and each.is_augmented:
            raise MalcomError(f"{each.source} cannot set the threshold. {AUGMENTED}")
    guessed = mean is None and std is None
    if isinstance(fitting, ModelInputSet):
        sources = {file.test or file.train, *file.near.values(), *file.far.values()}
        if guessed and any(not each.startswith("generated:") for each in sources - in_memory.keys()):
            raise MalcomError("Images given by path need mean= and std=, as used in training.")
        channels, size = fitting.shape[0], fitting.shape[1:]
        mean, std = fitting.likely_normalization() if guessed else (mean, std)
        preprocessing = Preprocessing.from_dict({"size": size, "mean": mean, "std": std}, channels)
    else:
        preprocessing = preprocessing_for(model, {"size": size, "mean": mean, "std": std})
    notes = [note for each in in_memory.values() if isinstance(each, ModelInputSet) for note in each.notes]
    notes = [GUESSED_PREPROCESSING, *notes] if guessed else notes
    definition = Definition(file, model, preprocessing, pretrained, in_memory=in_memory, notes=notes)
    return Pair(definition, Settings(**settings))


class ModelInputSet(ImageSet):
    """Tensors that are already normalised. They are read as the pixels that would normalise to them."""

    def __init__(self, source: str, images: Any, labelled: bool = True):
        images = _without_loader(images)
        # A data set is kept as it is, so that a large one stays on disk. Anything else is copied.
        is_indexable = isinstance(images, Dataset) and not isinstance(images, IterableDataset)
        self._items = images if is_indexable else []
        labels, hashes, lows, highs = [], [], [], []
        try:
            reader = TensorSource(images, fitting=labelled)
            for load in reader.batches(SCAN_BATCH):
                batch = load()
                if not is_indexable:
                    self._items.extend(batch.images)
                values = batch.images.cpu().numpy()
                labels.append(batch.labels)
                hashes.append(digest(values))
                lows.append(values.min(axis=(0, 2, 3)))
                highs.append(values.max(axis=(0, 2, 3)))
                self.shape: tuple[int, int, int] = values.shape[1:]
        except MalcomError as error:
            raise MalcomError(f"{source}: {error}") from error
        if not labels:
            raise MalcomError(f"{source} holds no images.")
        if self.shape[0] not in (1, 3):
            raise MalcomError(f"{source} has {self.shape[0]} channels; the dashboard draws 1 or 3.")
        self._low, self._high, self._hash = np.min(lows, axis=0), np.max(highs, axis=0), digest(hashes)
        if not np.isfinite([self._low, self._high]).all():
            raise MalcomError(f"There is NaN or infinity in {source}.")
        warnings = reader.warnings()
        self.notes = [f"{source}: {warning}" for warning in warnings if labelled]
        self.is_augmented = AUGMENTED in warnings
        known = np.concatenate(labels)
        names = getattr(self._items, "classes", None) if labelled else None
        super().__init__(source, len(known), None if (known == NO_LABEL).all() else known, names)

    def likely_normalization(self) -> tuple[list[float], list[float]]:
        """The mean and std under which the darkest value here is black and the brightest white."""
        span = np.where(self._high > self._low, self._high - self._low, 1.0)
        return (-self._low / span).tolist(), (1 / span).tolist()

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        if self.shape != (expected := (preprocessing.channels, *preprocessing.size)):
            raise MalcomError(f"The images of {self.source} have the shape {self.shape}, not {expected}.")
        items = [self._items[index] for index in indices.tolist()]
        images = split_batch(collate(items))[0] if items else torch.zeros(0, *self.shape)
        images = images.flip(1) if preprocessing.bgr else images
        values = images.float().cpu().numpy() * np.reshape(preprocessing.std, (-1, 1, 1))
        values += np.reshape(preprocessing.mean, (-1, 1, 1))
        return Batch((255 * values).astype(np.float32).transpose(0, 2, 3, 1), indices, [])

    def _hash_images(self) -> str:
        return self._hash

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        return []  # the size before resizing is not known


def _without_loader(images: Any) -> Any:
    """The data set of a loader that only batches and shuffles it; anything else as it is."""
    if isinstance(images, DataLoader) and images.collate_fn is torch.utils.data.default_collate:
        plain = type(images.sampler) in (SequentialSampler, RandomSampler) and images.batch_size is not None
        if plain and isinstance(images.dataset, Sized) and len(images.sampler) == len(images.dataset):  # type: ignore[arg-type]
            return images.dataset
    return images
