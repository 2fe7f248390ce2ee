"""The feature table: all that the detectors need to know of a set of images."""

import copyreg
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from malcom.compression.tncd import ncd_from_lengths, tncd_from_lengths
from malcom.support.errors import MalcomError

if TYPE_CHECKING:
    from torch import Tensor, nn

Rows = Sequence[int] | np.ndarray | slice
NO_LABEL = -1
CHUNK_VALUES = 1 << 19
SAME_IMAGE = 1e-5
"""An image's means move by less than this share of the largest from one batch to another."""
INPUTS = np.dtype([("read", object), ("place", np.int64)])
"""Where a row's image is found again: a function that reads images, and this image's number there."""


_DERIVED: Any = None
"""The default of a column that is made from another."""
_ABSENT: Any = None
"""The default of a column that only the scorers that declare a need for it may read."""
UNLINKED: dict[str, Any] = {"network": None, "inputs": None}
"""The fields of a table that is cut off from its network and its images."""


@dataclass(frozen=True)
class Layer:
    """A tap's name, and the shape of one image's maps there."""

    name: str
    channels: int
    height: int
    width: int


class NetworkFacts(Protocol):
    """What a table copies from the network that made it."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The tapped layers, in forward order."""
        ...

    @property
    def head_weights(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The last linear layer's weight (classes, E) and bias (classes,), or None."""
        ...

    @property
    def has_tokens(self) -> bool:
        """Whether the network is a transformer."""
        ...


class NetworkAccess(Protocol):
    """The network, for a scorer that runs it. Gradients reach `images`, which are (n, C, H, W)."""

    @property
    def model(self) -> "nn.Module":
        """A copy of the model, in eval mode."""

    @property
    def pixel_range(self) -> "tuple[Tensor, Tensor] | None":
        """The inputs for black and for white, (1, C, 1, 1) each; None for images that came as tensors."""

    @property
    def convolutions(self) -> list[str]:
        """The names of the layers that are convolutions."""

    def logits(self, images: "Tensor") -> "Tensor":
        """Return the logits (n, classes) of `images`."""

    def embedding(self, images: "Tensor") -> "Tensor":
        """Return the embedding (n, E) of `images`."""

    def maps(self, images: "Tensor", layers: Sequence[str], reduce: Callable = ...) -> "list[Tensor]":
        """Return the maps of `images` at each of `layers`, or the new tensor that `reduce` makes of them."""

    def batches(self, inputs: np.ndarray) -> "Iterator[Tensor]":
        """Yield the images of a table's column `inputs`."""

    def running(self, what: str) -> "AbstractContextManager[NetworkAccess]":
        """Give a new copy for the work `what`, with gradients switched on."""


@dataclass(frozen=True, eq=False)
class ClassMeans:
    """Predicts for a network without a head: the class whose mean embedding is nearest by angle."""

    labels: np.ndarray
    """(classes,)"""
    directions: np.ndarray
    """(classes, E) float32: the mean of each class's unit-length embeddings, scaled to unit length."""

    @classmethod
    def of(cls, table: "FeatureTable") -> "ClassMeans | None":
        """Return those of the folder classes of `table`; None if it has logits, or no labels."""
        labels = np.setdiff1d(table.folder_labels, [NO_LABEL])
        if not (table.headless and len(labels)):
            return None
        means = [_unit(table.embedding[table.folder_labels == label]).mean(axis=0) for label in labels]
        return cls(labels, _unit(np.array(means)))

    def nearest(self, embedding: np.ndarray) -> np.ndarray:
        """Return (N,) labels for an `embedding` (N, E)."""
        return self.labels[(embedding @ self.directions.T).argmax(axis=1)]


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The features of a set of images: one row an image (N) and one column a channel (D).

    The tapped layers lie side by side. `Pair.features` returns a table, and a `Scorer` reads one.

    Example:
        >>> import malcom
        >>> table = malcom.open_pair("mnist", fit_size=200, limit=50).features("test")
        >>> len(table), table.logits.shape
        (50, (50, 8))
        >>> first = table.layers[0]
        >>> table.values("tncd", table.columns(first.name)).shape == (50, first.channels)
        True
        >>> len(table.take(slice(10)))
        10
    """

    layers: tuple[Layer, ...]
    logits: np.ndarray
    """(N, classes) float32. None for a network without a head."""
    gap: np.ndarray
    """(N, D) float32: the mean of each map."""
    labels: np.ndarray
    """(N,): the true class, or -1 where none is known."""
    indices: np.ndarray
    """(N,): where each row's image is in its set. Unreadable images leave gaps."""
    lengths: np.ndarray | None = None
    """(N, 3, D) unsigned: C(x), C(xy), C(yx). None when the maps were not compressed."""
    reference_lengths: np.ndarray | None = None
    """(D,): C(y)."""
    skipped: tuple[str, ...] = ()
    """A message for each image that could not be read."""
    embedding: np.ndarray = _DERIVED
    """(N, E) float32: the input of the head's last linear layer, or a headless network's output.

    Failing both, and by default, it is a view of the last layer's columns of `gap`.
    """
    head: tuple[np.ndarray, np.ndarray] | None = None
    """The weight (classes, E) and bias (classes,), if `logits` is `embedding @ weight.T + bias`."""
    folder_labels: np.ndarray = _DERIVED
    """(N,): the user's own class, whether or not the network knows it, or -1. By default `labels`."""
    has_tokens: bool = False
    """Whether the network is a transformer."""
    class_means: ClassMeans | None = None
    """What gives `predictions` for a network without a head, once the fitting images are known."""
    patches: np.ndarray = _ABSENT
    """(N, cells) float32: each cell's distance to the bank of normal cells. None without a bank.

    At a fixed input size, those of the fitting images are too low: their own cells are in the bank.
    """
    patch_grid: np.ndarray = _ABSENT
    """(2,): the height and width of the grid that `patches` lists row by row."""
    patch_scales: np.ndarray | None = None
    """(N, scales, h, w) float32, for whole pictures: the distances at each scale. `patches` is the first."""
    patch_peaks: np.ndarray | None = None
    """(N, scales) float32, for whole pictures: each scale's largest distance."""
    spectrum: np.ndarray | None = None
    """(N, 72) float32: the picture's coarse spectrum, the same for its flipped and turned copies."""
    groups: np.ndarray | None = None
    """(N,): near copies share a number. None until `splitting.with_groups` has looked for them."""
    network: NetworkAccess = _ABSENT
    """Runs the network on other images, such as perturbed ones."""
    inputs: np.ndarray = _ABSENT
    """(N,) `INPUTS`, which `batches` reads. None if the rows' images were not kept."""

    def __post_init__(self) -> None:
        if self.embedding is None:
            object.__setattr__(self, "embedding", _last_gap(self))
        if self.folder_labels is None:
            object.__setattr__(self, "folder_labels", self.labels)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], network: NetworkFacts, **fields: Any
    ) -> "FeatureTable":
        """The table whose `to_arrays` gave `arrays`.

        Args:
            arrays: the columns, by name.
            network: the network that made them.
            fields: other fields, such as `labels`, `folder_labels` and `skipped`. Labels default to -1.
        """
        absent: dict[str, Any] = {"logits": None, "labels": np.full(len(arrays["gap"]), NO_LABEL)}
        given: dict[str, Any] = absent | dict(arrays) | fields
        return cls(network.layers, head=network.head_weights, has_tokens=network.has_tokens, **given)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What the pass through the network computed, by name, for storing. Labels are no part of it."""
        arrays = _row_columns(self) | {"labels": None, "folder_labels": None, "groups": None, "inputs": None}
        arrays |= {"reference_lengths": self.reference_lengths, "patch_grid": self.patch_grid}
        return {name: values for name, values in arrays.items() if values is not None}

    def __len__(self) -> int:
        return len(self.gap)

    @property
    def headless(self) -> bool:
        """Whether the network gives an embedding and no logits."""
        return self.logits is None

    @property
    def class_count(self) -> int:
        """How many classes the network has; 0 without a head."""
        return 0 if self.headless else self.logits.shape[1]

    @property
    def layer_names(self) -> list[str]:
        """The tapped layers' names, in running order."""
        return [layer.name for layer in self.layers]

    @property
    def model(self) -> "nn.Module":
        """A copy of the model, in eval mode, for a scorer that needs the "network"."""
        return self.network.model

    @property
    def has_own_embedding(self) -> bool:
        """Whether `embedding` is something other than the last layer's GAP."""
        return self.embedding.__array_interface__ != _last_gap(self).__array_interface__

    @property
    def predictions(self) -> np.ndarray:
        """(N,): the class with the largest logit. Without a head, the nearest folder class, or -1."""
        if self.class_means:
            return self.class_means.nearest(self.embedding)
        return np.full(len(self), NO_LABEL) if self.headless else self.logits.argmax(axis=1)

    @property
    def probabilities(self) -> np.ndarray:
        """(N, classes) float64: the softmax."""
        if self.headless:
            raise MalcomError("The network has no head, so it gives no class probabilities.")
        shares = np.exp(self.logits.astype(np.float64) - self.logits.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    @property
    def fitting_labels(self) -> np.ndarray:
        """The labels, with the network's prediction wherever there is none.

        Without a head they are the folder labels, and the images that have none form one more class.
        """
        if self.headless:
            known = self.folder_labels
            return np.where(known == NO_LABEL, known.max(initial=NO_LABEL) + 1, known)
        return np.where(self.labels == NO_LABEL, self.predictions, self.labels)

    @property
    def c_x(self) -> np.ndarray:
        """(N, D) int32: C(x), the LZW length of each map's string. Signed, so differences do not wrap."""
        return _compressed(self.lengths)[:, 0].astype(np.int32)

    @property
    def c_xy(self) -> np.ndarray:
        """(N, D) int32: C(xy), the LZW length of each string followed by the reference's."""
        return _compressed(self.lengths)[:, 1].astype(np.int32)

    @property
    def c_yx(self) -> np.ndarray:
        """(N, D) int32: C(yx), the LZW length of the reference's string followed by each."""
        return _compressed(self.lengths)[:, 2].astype(np.int32)

    @property
    def c_y(self) -> np.ndarray:
        """(D,): C(y), the LZW length of each of the reference's strings."""
        return _compressed(self.reference_lengths)

    @property
    def tncd(self) -> np.ndarray:
        """(N, D) float64, computed anew at each use; `values` gives a part of it."""
        return self.values("tncd")

    def values(self, kind: str, columns: Rows = slice(None)) -> np.ndarray:
        """Compute one kind of feature for some channels.

        Args:
            kind: "gap", "tncd", "ncd" (the textbook NCD) or "length" (C(x)).
            columns: positions, a mask or a slice, such as `table.columns(layer)`. By default all.

        Returns:
            A float64 array (N, columns).
        """
        if kind == "gap":
            return self.gap[:, columns].astype(np.float64)
        lengths = _compressed(self.lengths)[:, :, columns]
        if kind == "length":
            return lengths[:, 0].astype(np.float64)
        formula = {"tncd": tncd_from_lengths, "ncd": ncd_from_lengths}[kind]
        return formula(lengths[:, 0], self.c_y[columns], lengths[:, 1], lengths[:, 2])

    def columns(self, layer: str) -> slice:
        """Return the slice of columns that holds the channels of the layer named `layer`."""
        start = 0
        for candidate in self.layers:
            if candidate.name == layer:
                return slice(start, start + candidate.channels)
            start += candidate.channels
        names = ", ".join(candidate.name for candidate in self.layers)
        raise MalcomError(f"{layer!r} is not a tapped layer. These are: {names}.")

    def channels(self) -> list[tuple[str, int]]:
        """The layer and channel of each column."""
        return [(layer.name, channel) for layer in self.layers for channel in range(layer.channels)]

    def take(self, rows: Rows) -> "FeatureTable":
        """Return the table of some `rows`: positions, a mask or a slice."""
        columns = _row_columns(self).items()
        taken: dict[str, Any] = {name: None if values is None else values[rows] for name, values in columns}
        return replace(self, **taken)

    def read_only(self) -> "FeatureTable":
        """The same table, in views that cannot be written to. Every scorer shares it."""
        views = self.take(slice(None))
        head = self.head and (self.head[0].view(), self.head[1].view())
        for values in (*vars(views).values(), *(head or ())):
            if isinstance(values, np.ndarray) and values is not self.reference_lengths:
                values.flags.writeable = False
        return replace(views, head=head)

    def with_labels(self, labels: np.ndarray, folder_labels: np.ndarray | None = None) -> "FeatureTable":
        """The table with other labels (N,). `folder_labels` defaults to the new `labels`."""
        return replace(self, labels=labels, folder_labels=labels if folder_labels is None else folder_labels)

    def chunks(self, rows: np.ndarray | None = None) -> Iterator["FeatureTable"]:
        """The table, or some of its rows, in pieces that are small even as float64."""
        step = max(256, CHUNK_VALUES // self.gap.shape[1])
        for start in range(0, len(self if rows is None else rows), step):
            piece = slice(start, start + step)
            yield self.take(piece if rows is None else rows[piece])

    def batches(self) -> "Iterator[Tensor]":
        """Yield the rows' images in order, (n, C, H, W) at a time, as `model` takes them."""
        if self.inputs is None:
            raise MalcomError(
                'This table did not keep its images. Its scorer must have "network" in `needs`.'
            )
        return self.network.batches(self.inputs)


# A pickled table keeps its columns, and not the network or the images.
copyreg.pickle(FeatureTable, lambda table: (partial(FeatureTable, **vars(table) | UNLINKED), ()))


def _last_gap(table: FeatureTable) -> np.ndarray:
    return table.gap[:, -table.layers[-1].channels :]


def _row_columns(table: FeatureTable) -> dict[str, Any]:
    """Those with a row an image. An embedding that is a view of `gap` is None, and is not copied."""
    names = (
        "logits",
        "gap",
        "labels",
        "folder_labels",
        "indices",
        "lengths",
        "patches",
        "patch_scales",
        "patch_peaks",
        "spectrum",
        "groups",
        "inputs",
    )
    columns = {name: getattr(table, name) for name in names}
    return columns | {"embedding": table.embedding if table.has_own_embedding else None}


def join_tables(tables: Sequence[FeatureTable]) -> FeatureTable:
    """Return one table with the rows of all `tables`, which come from one extractor. It has no `groups`."""
    parts = [_row_columns(table) | {"groups": None} for table in tables]
    joined: dict[str, Any] = {
        name: None
        if any(part[name] is None for part in parts)
        else np.concatenate([it[name] for it in parts])
        for name in parts[0]
    }
    return replace(tables[0], **joined)


def draw_order(count: int, seed: int) -> np.ndarray:
    """Return the positions 0 to `count` − 1 in an order drawn from `seed`.

    The same order can be found in one sweep over a stream.
    """
    return np.argsort(np.random.default_rng(seed).random(count), kind="stable")


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(rows.dtype).tiny)


def _compressed(lengths: np.ndarray | None) -> np.ndarray:
    if lengths is None:
        raise MalcomError("This feature table has no LZW lengths: its detector did not need any.")
    return lengths
