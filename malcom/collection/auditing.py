"""From paths or a pair to the table of what is wrong in their images."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from malcom.collection import findings
from malcom.collection.collection import Collection
from malcom.data.sources import open_images
from malcom.data.splits import WHOLE, demanded_split
from malcom.pairs import Pair, builtin_pairs, open_pair
from malcom.pairs.bare import bare_pair_file, fetch_notice, holds_images
from malcom.pairs.roles import joined
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.terminal import print_note

Images = str | Path | Sequence[str | Path] | Pair


def audit(
    images: Images, network: str | None = None, *, device: str = "auto", batch_size: int | None = None
) -> pd.DataFrame:
    """Find the odd, blurry and mislabelled images of a collection, and its near copies.

    Args:
        images: a folder, an archive or a list, or several; or a pair or its file, whose normal images count.
        network: as a pair file's `architecture`. None takes a pretrained ResNet-18, fetched on first use.
        device: where the network runs; "auto" takes a GPU if there is one.
        batch_size: how many images go through the network at a time; None chooses.

    Returns:
        A row for each readable image: `path`, `label`, the scores `odd`, `blurry` and `mislabelled`,
        `suggested_label`, `copy_group`, `findings` and `keep`. `attrs["skipped"]` names the other files.

    Example:
        >>> import malcom
        >>> report = malcom.audit("photos/")  # doctest: +SKIP
        >>> cleaned = report.path[report.keep]  # doctest: +SKIP
    """
    collection = open_collection(images, network, device=device, batch_size=batch_size)
    table = findings.report(collection).reset_index(drop=True)
    table.attrs = {"skipped": list(collection.table().skipped)}
    warn(*(f"Skipped: {why}" for why in table.attrs["skipped"]))
    return table


def open_collection(images: Images, network: str | None = None, **options: Any) -> Collection:
    """Return the collection that `audit` judges. `options` go to `open_pair`. The network is not run."""
    given: list[Any] = list(images) if isinstance(images, list | tuple) else [images]
    if not given or not all(isinstance(each, str | os.PathLike | Pair) for each in given):
        raise MalcomError("Give the path of a folder, an archive or a list of images, or a pair.")
    if network is not None and not isinstance(network, str):
        raise MalcomError(
            "network is a name, as in a pair file. For a model, pass malcom.pair_from_memory(...)."
        )
    if pairs := list(filter(_is_pair, given)):
        if network or len(given) > 1:
            raise MalcomError(f"{pairs[0]} is a pair, which names its own network and images. Give it alone.")
        pair = pairs[0] if isinstance(pairs[0], Pair) else open_pair(pairs[0], **options)
        collection = Collection.of_pair(pair, ood=False)
    else:
        # Opened here, and not by the pair, so that the paths stay as they were given.
        parts = [open_images(path if demanded_split(str(path))[1] else f"{path}{WHOLE}") for path in given]
        file = replace(bare_pair_file(given[0], network), folder=Path.cwd())  # where `network` may lie
        if notice := fetch_notice(file.architecture):
            print_note(notice)
        pair = open_pair(file, **options)
        collection = Collection(
            {"train": joined(parts)}, pair.network, pair.preprocessing, pair.sets.keyed.key
        )
    for each in collection.sets.values():
        warn(*each.warnings(collection.preprocessing))
    return collection


def _is_pair(given: Any) -> bool:
    if isinstance(given, Pair):
        return True
    return not holds_images(given) and (given in builtin_pairs() or Path(given).suffix.lower() == ".toml")
