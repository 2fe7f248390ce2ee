"""Hugging Face's image data sets: parquet files with a column of encoded images."""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache

from malcom.data import limits
from malcom.data.fingerprints import check_unchanged, file_state, hash_files
from malcom.data.labels import LABEL_WORDS
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, EncodedSet, ImageSet, JoinedSet
from malcom.data.splits import SPLIT_WORDS, files_of_split
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of

IMAGE_COLUMNS = ("image", "img", "images", "picture", "jpg", "png")
# Row groups last read are kept up to this size, since a batch seldom ends where a group does.
KEPT_BYTES = 256 << 20


def has_images(path: Path) -> bool:
    """Whether the parquet file `path` has a column of images. A damaged file counts as having one."""
    try:
        return _image_column(pq.read_schema(path)) is not None
    except (pa.ArrowException, OSError):
        return True  # A damaged shard must be reported, not passed over.


def open_shards(folder: Path, shards: list[str], split: str | None) -> ImageSet:
    """Open those `shards` of `folder`, named like `digits/train-0.parquet`, that belong to `split`.

    Shards of several configs are refused, unless `split` is "all".
    """
    before_split = re.compile(rf"(.*)(?<![a-z0-9])(?:{'|'.join(SPLIT_WORDS)})(?![a-z0-9])", re.IGNORECASE)
    chosen, source = files_of_split(shards, split, folder)
    configs: dict[str, list[Path]] = {}
    for name in shards:
        if found := before_split.match(name):
            configs.setdefault(found[1].rstrip("/-_.") or ".", []).append(folder / name)
        elif name in chosen:  # Its folder is its config, but for partitions such as year=2020.
            configs.setdefault(re.sub(r"/?([^/]*=[^/]*/)*[^/]*$", "", name) or ".", []).append(folder / name)
    if len(configs) == 1:
        return ParquetSet([folder / name for name in chosen], source)
    if split == "all":
        return JoinedSet(
            [ParquetSet(paths, str(folder / name)) for name, paths in configs.items()], str(folder)
        )
    first = next(iter(configs.values()))[0]
    raise MalcomError(
        f"{folder} holds several configs ({some_of(list(configs))}). Name the folder or file of one, such as "
        f"{first if first.parent == folder else first.parent}"
    )


class ParquetSet(EncodedSet):
    """Shards end to end. Images are read a row group at a time."""

    def __init__(self, shards: Sequence[Path], source: str) -> None:
        self._states = {shard.absolute(): file_state(shard) for shard in shards}
        self._groups: list[tuple[Path, Any, str, int]] = []
        # A group over the limit counts as the limit, so that it is kept too, alone.
        self._kept: LRUCache[int, pa.ChunkedArray] = LRUCache(
            KEPT_BYTES, lambda group: min(group.nbytes, KEPT_BYTES)
        )
        self._lock = threading.Lock()
        labelling = [self._add_shard(shard) for shard in self._states]
        counts = [metadata.row_group(group).num_rows for _, metadata, _, group in self._groups]
        self._starts = np.cumsum([0, *counts])
        if not self._starts[-1]:
            raise MalcomError(f"{source} holds no images.")
        if len({tuple(classes) for _, classes in labelling if classes}) > 1:
            raise MalcomError(f"The parquet files of {source} name different classes.")
        values = [value for labels, _ in labelling for value in labels]
        absent = "" if any(isinstance(value, str) for value in values) else -1
        labels = [absent if value is None or value != value else value for value in values]
        classes = next((classes for _, classes in labelling if classes), None)
        super().__init__(source, int(self._starts[-1]), labels, classes)

    def _add_shard(self, shard: Path) -> tuple[list[Any], list[str] | None]:
        """Note its row groups, and return its labels and class names."""
        try:
            with pq.ParquetFile(shard) as file:
                schema, metadata = file.schema_arrow, file.metadata
                column = _image_column(schema)
                if column is None:
                    raise MalcomError(f"{shard} has no column of images, only {', '.join(schema.names)}.")
                groups = range(metadata.num_row_groups)
                size = sum(metadata.row_group(group).total_byte_size for group in groups)
                limits.check_unpacked_size(size, shard.stat().st_size, shard)
                limits.check_file_count(metadata.num_rows, shard)
                self._groups += [(shard, metadata, column, group) for group in groups]
                label, classes = _label_column(schema)
                self.multi_label |= label is None and _has_lists_of_labels(schema)
                return file.read([label])[0].to_pylist() if label else [None] * metadata.num_rows, classes
        except (pa.ArrowException, OSError) as error:
            raise MalcomError(f"{shard} is cut off, damaged or not a parquet file ({error}).") from error

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        for owner in np.unique(np.searchsorted(self._starts, indices, side="right") - 1):
            shard = self._groups[owner][0]
            check_unchanged(shard, self._states[shard])
        return super()._read(indices, preprocessing)

    def _open(self, index: int) -> nullcontext[bytes]:
        owner = int(np.searchsorted(self._starts, index, side="right")) - 1
        try:
            cell = self._row_group(owner)[index - int(self._starts[owner])].as_py()
        except (pa.ArrowException, OSError) as error:
            raise MalcomError(f"{self.location(index)} lies in a damaged row group ({error}).") from error
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if content is None:
            raise MalcomError(f"{self.location(index)} has no image embedded in its row.")
        return nullcontext(content)

    def _row_group(self, owner: int) -> pa.ChunkedArray:
        with self._lock:
            if owner not in self._kept:
                shard, metadata, column, group = self._groups[owner]
                with pq.ParquetFile(shard, metadata=metadata) as file:
                    self._kept[owner] = file.read_row_group(group, [column], use_threads=False)[0]
            return self._kept[owner]

    def _hash_images(self) -> str:
        return hash_files([str(shard) for shard in self._states])


def _image_column(schema: pa.Schema) -> str | None:
    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    names = [field.name for field in schema if holds_bytes(field.type)]
    return next((name for name in names if name.lower() in IMAGE_COLUMNS), names[0] if names else None)


def _has_lists_of_labels(schema: pa.Schema) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return any(field.name.lower() in LABEL_WORDS and isinstance(field.type, lists) for field in schema)


def _label_column(schema: pa.Schema) -> tuple[str | None, list[str] | None]:
    """The column with a usual name, or else the only one whose classes the metadata names."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = {name: spec["names"] for name, spec in features.items() if "names" in spec}
    except (TypeError, KeyError, ValueError, AttributeError):
        classes = {}
    flat = {field.name.lower(): field.name for field in schema if not pa.types.is_nested(field.type)}
    usual = [flat[word] for word in LABEL_WORDS if word in flat]
    named = [name for name in flat.values() if name in classes]
    column = usual[0] if usual else named[0] if len(named) == 1 else None
    return column, classes.get(column)
