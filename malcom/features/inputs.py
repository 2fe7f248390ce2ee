"""Tensors, loaders and image sets as one thing: a stream of batches for the network."""

import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from malcom.data.cautions import about_crop
from malcom.data.originals import Original, Size, too_small
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL, draw_order

MAX_DRAWN_BYTES = 1 << 29
CHECKSUM_VALUES = 4096
EXPECTED = "a float tensor of shape (N, C, H, W), as the model takes it, or a loader of such batches"
IMAGE_KEYS = ("image", "images", "pixel_values", "img", "input", "inputs", "x")
LABEL_KEYS = ("label", "labels")
TARGET_KEYS = ("target", "targets", "y")
"""These may hold masks or boxes instead, so they count only where they hold classes."""
REREAD_IMAGES = 32

AUGMENTED = (
    "The images differ each time they are read, as with random augmentation, so they are unlike the plain "
    "images that will be judged. Give the data set the transform that you use for testing."
)
MULTI_LABEL = (
    "The labels are multi-label, with several values for each image, so the network's predictions are used "
    "as classes. If they are one-hot, pass labels.argmax(1); otherwise leave them out."
)


@dataclass(frozen=True)
class Inputs:
    """A batch, ready for the network."""

    images: torch.Tensor
    labels: np.ndarray
    indices: np.ndarray
    skipped: tuple[str, ...] = ()
    original: Callable[[int], Original] | None = None
    """Gives the picture with one of `indices` at its own size. None for images that came as tensors."""


class Source(Protocol):
    """Images that can be read in batches for the network."""

    @property
    def count(self) -> int:
        """How many images there are; 0 when that is not known."""

    def name(self, index: int) -> str:
        """Return what messages call image `index`."""
        ...

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        """Yield a function that loads each batch of up to `size` images, for worker threads to call."""


def check_seed(seed: int) -> None:
    """Refuse a `seed` that numpy's generator would not take."""
    if not isinstance(seed, Integral) or seed < 0:
        raise MalcomError(f"The seed must be a whole number, 0 or more, not {seed!r}.")


def first_image(source: Source) -> Inputs:
    """Return the first readable image of `source`, as a batch of one."""
    problems: list[str] = []
    for load in source.batches(1):
        inputs = load()
        if len(inputs.indices):
            return inputs
        problems += inputs.skipped
    raise MalcomError(f"No image could be read. {problems[0]}" if problems else "There are no images.")


class SetSource:
    """Images from files or arrays, preprocessed on the way. Any far below `smallest` in size are skipped."""

    def __init__(
        self,
        images: ImageSet,
        preprocessing: Preprocessing,
        indices: np.ndarray | None = None,
        smallest: Size | None = None,
    ):
        self._images, self._preprocessing, self._smallest = images, preprocessing, smallest
        self.indices = np.arange(len(images)) if indices is None else indices

    @property
    def count(self) -> int:
        """How many images there are, unreadable ones included."""
        return len(self.indices)

    def name(self, index: int) -> str:
        """Return the name of image `index` in its set."""
        return self._images.name(index)

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        """Yield a function that reads and normalises each batch of up to `size` images."""
        for start in range(0, self.count, size):
            yield partial(self._read, self.indices[start : start + size])

    def draw(self, count: int, seed: int) -> "SetSource":
        """Return a source of up to `count` of the images, drawn from `seed`."""
        return self.at(self.indices[draw_order(self.count, seed)[:count]])

    def at(self, indices: np.ndarray) -> "SetSource":
        """Return a source of the images with these `indices` in the set."""
        return SetSource(self._images, self._preprocessing, indices, self._smallest)

    def not_seen(self, indices: np.ndarray) -> str | None:
        """Say what the crop hid of the images with these `indices` in the set; None if that is little."""
        return about_crop(self._images.not_seen(index, self._preprocessing) for index in indices.tolist())

    def _read(self, indices: np.ndarray) -> Inputs:
        batch = self._images.read(indices, self._preprocessing)
        pixels, read = batch.pixels, np.asarray(batch.indices, dtype=np.int64)
        skipped = [message for _, message in batch.skipped]
        if self._smallest:
            causes = [
                too_small(self.name(at), self._images.size_of(at), self._smallest) for at in read.tolist()
            ]
            kept = np.array([cause is None for cause in causes], bool)
            pixels, read, skipped = pixels[kept], read[kept], [*skipped, *filter(None, causes)]
        return Inputs(
            self._preprocessing.normalize(pixels),
            np.full(len(read), NO_LABEL),
            read,
            tuple(skipped),
            partial(Original.of, self._images, preprocessing=self._preprocessing),
        )


class TensorSource:
    """A tensor, a data set or a loader of images that are already as the model takes them."""

    def __init__(
        self, images: Any, labels: Any = None, *, fitting: bool = False, shape: tuple[int, ...] | None = None
    ):
        """`fitting` reads labels, and spools a generator to disk so that it can be gone through twice.

        Images of another (C, H, W) than `shape`, by default that of the first, are refused.
        """
        self.count = 0
        self.whole: torch.Tensor | np.ndarray | None = None
        """All the images, if they came as one tensor or array."""
        self._shape = shape
        self._fitting = fitting
        self._original_indices: np.ndarray | None = None
        self._begun: Iterator[tuple[torch.Tensor, np.ndarray]] | None = None
        self._warnings: dict[str, None] = {}
        # Checksums of each batch's images, as `draw` read them and as `batches` did afterwards.
        self._first_pass: list[np.ndarray] = []
        self._second_pass: list[np.ndarray] = []
        if labels is None and _is_one_batch(images):
            images, labels = images
        if isinstance(images, torch.Tensor | np.ndarray):
            self._loader: Iterable[Any] = [(images, labels)]
            self.count, self.whole = len(images) if images.ndim else 0, images
        elif labels is not None:
            raise MalcomError("Labels go with a tensor of images. A loader yields (images, labels) itself.")
        elif isinstance(images, Dataset):
            # With a generator of its own, or the loader would draw from the user's random stream.
            self._loader = DataLoader(images, batch_size=64, collate_fn=collate, generator=torch.Generator())
            self.count = len(images) if isinstance(images, Sized) else 0
        elif isinstance(images, str | bytes) or not isinstance(images, Iterable):
            raise MalcomError(f"The images must be {EXPECTED}, not a {type(images).__name__}.")
        else:
            spool = fitting and isinstance(images, Iterator)
            self._loader = _Spool(self._parsed(images)) if spool else images

    def name(self, index: int) -> str:
        """Return what messages call image `index`."""
        return f"image {index}"

    def not_seen(self, indices: np.ndarray) -> None:
        """Return None, whatever the `indices`: tensors are not cropped."""

    def warnings(self) -> tuple[str, ...]:
        """Return the warnings about these images and labels, once the batches have been read."""
        loader = self._loader
        if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
            augmented = _rereads_differ(loader)  # its passes may differ by the sampler alone
        else:
            augmented = self._passes_differ()
        return (*self._warnings, AUGMENTED) if augmented else tuple(self._warnings)

    def peek(self) -> torch.Tensor:
        """The first image, (1, C, H, W). `batches` carries on from here: a loader may not start anew."""
        loaded = self._parsed(self._loader)
        for images, labels in loaded:
            if len(images):
                self._begun = chain([(images, labels)], loaded)
                return images[:1].to(torch.float32, copy=True)
        raise MalcomError("There are no images.")

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        """Cut to `size` whatever the loader's own batches are, so that both give the same features."""
        held: list[tuple[torch.Tensor, np.ndarray]] = []
        held_count = done = 0
        loaded, self._begun = self._begun or self._parsed(self._loader), None
        for images, labels in loaded:
            start = 0
            while start < len(images):
                piece = slice(start, start + size - held_count)
                # A copy, because a loader may refill its buffer and a model may overwrite its input.
                held.append((images[piece].to(torch.float32, copy=True), labels[piece]))
                held_count += len(held[-1][1])
                start = piece.stop
                if held_count == size:
                    yield partial(self._joined, held, done)
                    held, held_count, done = [], 0, done + size
        if held:
            yield partial(self._joined, held, done)

    def draw(self, count: int, seed: int) -> "TensorSource":
        """Read all the images, and return a source of up to `count` of them, drawn from `seed`."""
        random = np.random.default_rng(seed)
        kept: list[tuple[float, int, torch.Tensor]] = []
        seen = 0
        for images, _ in self._parsed(self._loader):
            count = min(count, max(16, MAX_DRAWN_BYTES // (4 * images.shape[1:].numel())))
            keys = random.random(len(images))
            worst = kept[-1][0] if len(kept) == count else 1.0
            best = [row for row in np.argsort(keys)[:count] if keys[row] < worst]
            kept += [(keys[row], seen + row, images[row].clone()) for row in best]
            kept = sorted(kept, key=lambda entry: entry[0])[:count]
            seen += len(images)
            self._first_pass.append(_checksums(images))
        if not kept:
            raise MalcomError("There are no images to fit on.")
        self.count = seen
        drawn = TensorSource([image[None] for _, _, image in kept])
        drawn.count = len(kept)
        drawn._original_indices = np.array([index for _, index, _ in kept])
        return drawn

    def _joined(self, pieces: list[tuple[torch.Tensor, np.ndarray]], start: int) -> Inputs:
        images = pieces[0][0] if len(pieces) == 1 else torch.cat([images for images, _ in pieces])
        labels = np.concatenate([labels for _, labels in pieces])
        indices = np.arange(start, start + len(labels))
        if self._first_pass:
            self._second_pass.append(_checksums(images))
        return Inputs(
            images, labels, indices if self._original_indices is None else self._original_indices[indices]
        )

    def _parsed(self, loader: Iterable[Any]) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        for batch in loader:
            images, labels = split_batch(batch)
            shape = tuple(images.shape[1:])
            self._shape = self._shape or shape
            if shape != self._shape:
                raise MalcomError(f"All images must have the (C, H, W) shape {self._shape}; found {shape}.")
            yield images, as_labels(self._usable(labels, batch, len(images)), len(images))

    def _usable(self, labels: Any, batch: Any, count: int) -> Any:
        """A batch's labels, or None where the network's predictions are to serve."""
        if not self._fitting:
            return None
        if labels is None and isinstance(batch, Mapping):
            found = [key for key, value in batch.items() if _holds_classes(value, count)]
            labels = next((batch[key] for key in TARGET_KEYS if key in found), None)
            if labels is None and found:
                self._warnings[
                    f"Labels are read from the keys {', '.join(LABEL_KEYS + TARGET_KEYS)}, and the batches "
                    f"have none there, so the network's predictions are used. If {found[0]!r} holds the "
                    "labels, rename it."
                ] = None
        if _is_multi_label(labels, count):
            self._warnings[MULTI_LABEL] = None
            return None
        return labels

    def _passes_differ(self) -> bool:
        """Whether `batches` met images that `draw` did not, in whatever order they came."""
        if not self._second_pass:
            return False
        new = np.isin(np.concatenate(self._second_pass), np.concatenate(self._first_pass), invert=True)
        # A shuffled loader that drops its last, short batch leaves out other images each time.
        sizes = {len(batch) for batch in self._first_pass}
        return bool(new.sum() >= (sizes.pop() if len(sizes) == 1 and len(self._first_pass) > 1 else 1))


def _rereads_differ(loader: DataLoader) -> bool:
    """Whether a few of a loader's images come out differently when they are read twice."""
    with suppress(Exception):  # the data set may have no length, or keys that only its own sampler knows
        count = len(loader.dataset)  # type: ignore[arg-type]
        few = list(range(0, count, -(-count // REREAD_IMAGES)))
        first, second = (
            _checksums(split_batch(batch)[0])
            for batch in DataLoader(
                loader.dataset,
                batch_sampler=[few, few],
                num_workers=min(loader.num_workers, 1),  # it may open its files only in a worker
                collate_fn=loader.collate_fn,
                worker_init_fn=loader.worker_init_fn,
                multiprocessing_context=loader.multiprocessing_context,
                generator=torch.Generator(),
            )
        )
        return not np.array_equal(first, second)
    return False


def _is_one_batch(images: Any) -> bool:
    """Whether this is (images, labels), and not a list of two batches."""
    if not isinstance(images, tuple | list) or len(images) != 2 or getattr(images[0], "ndim", 0) != 4:
        return False
    if isinstance(labels := images[1], tuple | list):
        return all(np.isscalar(label) or getattr(label, "ndim", 1) == 0 for label in labels)
    return labels is None or getattr(labels, "ndim", 4) < 3


def _checksums(images: torch.Tensor) -> np.ndarray:
    values = images.flatten(1)
    sampled = values[:, :: (values.shape[1] // CHECKSUM_VALUES) | 1].float().contiguous().cpu().numpy()
    return np.array([zlib.crc32(row) for row in sampled], np.uint32)


def collate(items: list[Any]) -> Any:
    """Stack a data set's `items` into a batch, or raise a `MalcomError` that says what they must be."""
    try:
        return torch.utils.data.default_collate(items)
    except (TypeError, RuntimeError) as error:
        raise MalcomError(
            "The data set must give float (C, H, W) tensors of one size, as the model takes them, alone or "
            f"with whole-number labels. Does it lack its transform? ({error})"
        ) from error


def split_batch(batch: Any) -> tuple[torch.Tensor, Any]:
    """The images of a batch, checked, and its labels if it has any."""
    images, labels = batch, None
    if isinstance(batch, Mapping):
        images = next((batch[key] for key in IMAGE_KEYS if key in batch), None)
        labels = next((batch[key] for key in LABEL_KEYS if key in batch), None)
        if images is None:
            raise MalcomError(
                f"A batch that is a dict must hold its images under one of the keys {', '.join(IMAGE_KEYS)}; "
                f"this one has {', '.join(map(repr, batch)) or 'no keys'}."
            )
    elif isinstance(batch, tuple | list) and batch:
        images, labels = batch[0], batch[1] if len(batch) > 1 else None
    if isinstance(images, np.ndarray) and images.dtype.kind in "fiub":
        images = torch.from_numpy(np.require(images, images.dtype.newbyteorder("="), ["C", "W"]))
    if not isinstance(images, torch.Tensor):
        raise MalcomError(f"The images must be {EXPECTED}; found a {type(images).__name__}.")
    if images.ndim != 4 or 0 in images.shape[1:]:
        hint = " For one image, pass image[None]." if images.ndim == 3 else ""
        raise MalcomError(f"The images must be {EXPECTED}; found the shape {tuple(images.shape)}.{hint}")
    if not images.is_floating_point():
        raise MalcomError(f"The images are {images.dtype}. Scale and normalise them as the model expects.")
    return images.detach(), labels


def as_labels(labels: Any, count: int) -> np.ndarray:
    """Return `labels` as int64 (count,). Negative ones, and all if it is None, become -1."""
    if labels is None:
        return np.full(count, NO_LABEL)
    values = _label_array(labels)
    if values.shape not in ((count,), (count, 1)):
        raise MalcomError(f"There are {count} images, but the labels have the shape {values.shape}.")
    if values.dtype.kind not in "fiub" or not np.all(np.isfinite(values) & (values == values // 1)):
        raise MalcomError("Labels must be whole numbers, one for each image.")
    return np.maximum(values.reshape(count).astype(np.int64), NO_LABEL)  # torch's losses ignore −100


def _label_array(labels: Any) -> np.ndarray:
    try:
        return np.asarray(labels.detach().cpu() if isinstance(labels, torch.Tensor) else labels)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MalcomError(f"Labels must be whole numbers, one for each image ({error}).") from error


def _is_multi_label(labels: Any, count: int) -> bool:
    """Several values in −1..1 for each image. A data set's lists arrive transposed, as (classes, N)."""
    values = _label_array(labels)
    is_table = values.ndim == 2 and count in values.shape and values.size > count
    return is_table and values.dtype.kind in "fiub" and not (np.abs(values) > 1).any()


def _holds_classes(values: Any, count: int) -> bool:
    if values is None or getattr(values, "ndim", 0) > 2:
        return False
    try:
        return _is_multi_label(values, count) or len(as_labels(values, count)) > 0
    except MalcomError:
        return False


class _Spool:
    """Batches kept in a temporary file."""

    def __init__(self, batches: Iterable[tuple[torch.Tensor, np.ndarray]]):
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        self._count = 0
        for images, labels in batches:
            np.save(self._file, images.float().cpu().numpy())
            np.save(self._file, labels)
            self._count += 1

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        self._file.seek(0)
        for _ in range(self._count):
            yield np.load(self._file), np.load(self._file)

    def __del__(self) -> None:
        self._file.close()
