"""A bare folder, archive or list of images as a pair, on a pretrained backbone."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from malcom.data.splits import WHOLE, demanded_split
from malcom.pairs.faulty import EVERY_CLASS
from malcom.pairs.pair_file import PairFile
from malcom.scorers.registry import DEFECT_DETECTOR
from malcom.support.paths import user_path

DEFAULT_BACKBONE = "timm:resnet18.a1_in1k"
BACKBONE_SETTINGS: dict[str, Any] = {"size": 160, "framing": "stretch"}
"""The preprocessing in which the default backbone differs from its library's."""
START_BYTES = 1 << 16


def holds_images(path: str | Path) -> bool:
    """Whether `path` exists, and is no pair file. Those name an architecture, whatever their suffix."""
    path = _without_split(path)[0]
    if path.suffix.lower() != ".toml" and os.path.isfile(path):  # noqa: PTH113
        with suppress(OSError), path.open("rb") as file:
            start = file.read(START_BYTES).replace(b"\0", b"")  # the zeros of UTF-16
            return not re.search(rb"architecture\W?\s*=", start)
    return os.path.isdir(path)  # noqa: PTH112


def bare_pair_file(path: str | Path, network: str | None = None) -> PairFile:
    """Return the pair in which all images of `path` are normal, on `network` or the default backbone."""
    whole, split = _without_split(path)
    return PairFile(
        name=whole.name or str(whole),
        folder=whole.parent,
        architecture=network or DEFAULT_BACKBONE,
        preprocessing={} if network else dict(BACKBONE_SETTINGS),
        train=f"{whole.as_posix()}{split or WHOLE}",
        network_saw_train=False,
        normal=(EVERY_CLASS,),
    )


def defects_pair_file(path: str | Path) -> PairFile:
    """Return the pair that finds defects, from the good images at `path` and any faulty ones beside them."""
    whole, split = _without_split(path)
    return PairFile(
        name=whole.name or str(whole),
        folder=whole.parent,
        architecture=DEFAULT_BACKBONE,
        train=f"{whole.as_posix()}{split or ''}",
        detector=DEFECT_DETECTOR,
        network_saw_train=False,
    )


def _without_split(path: str | Path) -> tuple[Path, str | None]:
    """The absolute path, and any split that it demands, as `photos#test` does."""
    source, split = (path, None) if os.path.lexists(user_path(path)) else demanded_split(str(path))
    return Path(os.path.abspath(user_path(source))), split  # noqa: PTH100 (it also folds ..)


def fetch_notice(architecture: str) -> str | None:
    """Return a sentence for the user if `architecture` is timm's, and its weights must be downloaded."""
    from huggingface_hub import try_to_load_from_cache

    library, _, name = architecture.partition(":")
    with suppress(ValueError):  # a bad name is reported when the network is loaded
        if (
            library == "timm"
            and "." in name
            and not try_to_load_from_cache(f"timm/{name}", "model.safetensors")
        ):
            return f"Fetching the pretrained backbone {name} from Hugging Face, once"
    return None
