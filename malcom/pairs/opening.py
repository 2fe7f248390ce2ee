"""From a pair's name or file to a Pair."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from malcom.compression.compressors import LZW, Compressor
from malcom.data.locations import check_inside, resolve
from malcom.data.preprocessing import Preprocessing
from malcom.networks.loading import LoadedModel, names_code, preprocessing_for
from malcom.networks.origin import Origin
from malcom.pairs import saved
from malcom.pairs.bare import defects_pair_file, holds_images
from malcom.pairs.definition import Definition, Settings
from malcom.pairs.guesses import confirm_guesses
from malcom.pairs.marked import with_marks
from malcom.pairs.marks_file import Marks
from malcom.pairs.pair import Pair
from malcom.pairs.pair_file import PairFile, read_pair_file
from malcom.support.errors import MalcomError
from malcom.support.paths import assets_folder, user_path

DEFAULT_PAIR = "fashion"


def builtin_pairs() -> dict[str, PairFile]:
    """Return the pair file of each built-in pair, by the name that `open_pair` takes, the default first."""
    return {name: read_pair_file(path) for name, path in _builtin_paths().items()}


def find_pair_file(pair: str | Path) -> PairFile:
    """Read the pair file of `pair`: a built-in pair's name, or a path. Images give a pair for defects."""
    built_in = _builtin_paths()
    if isinstance(pair, str) and pair in built_in:
        return read_pair_file(built_in[pair])
    if holds_images(pair):
        return defects_pair_file(pair)
    path = user_path(pair)
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a path that cannot be looked at)
        raise MalcomError(
            f"{pair} is neither a pair file nor a built-in pair ({', '.join(built_in)}), nor a folder."
        )
    return saved.read(path)


def _builtin_paths() -> dict[str, Path]:
    paths = assets_folder().glob("*.toml")
    ordered = sorted(paths, key=lambda path: (not path.stem.startswith(DEFAULT_PAIR), len(path.stem)))
    return {path.stem: path for path in ordered}


def open_pair(
    pair: str | Path | PairFile = DEFAULT_PAIR,
    *,
    seed: int = 0,
    fit_size: int | None = None,
    limit: int | None = None,
    levels: int = 4,
    scan: str = "hilbert",
    compressor: Compressor = LZW,
    reference: int | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    head: bool | None = None,
    allow_code: bool = True,
    confine: Path | None = None,
) -> Pair:
    """Open a network with its images. Images are read when they are first needed.

    Args:
        pair: a name in `builtin_pairs()`, the path of a pair file, or a `PairFile`. A folder of good
            images, or in MVTec's layout, opens as a pair for `patch-knn` on a pretrained ResNet-18.
        seed: decides the samples, the calibration images and the reference.
        fit_size: fit on a sample of this many training images.
        limit: score a sample of this many images from the test set and from each OOD set.
        levels: how many symbols a feature map is quantized to.
        scan: the order in which a map's cells are read: "hilbert", "row" or "column".
        compressor: "lzw", "lz78", "zlib", "bz2", or a function from bytes (a symbol each) to a length.
        reference: which fitting image is the reference; None draws one.
        device: where the network runs; "auto" takes a GPU if there is one.
        batch_size: how many images go through the network at a time; None chooses.
        head: whether the output is logits (True) or an embedding (False); None leaves it to the file.
        allow_code: whether the file may name Python code. Pass False for a file that is not yours.
        confine: a folder outside of which the file may name nothing.

    Returns:
        The pair, with its network loaded.

    Example:
        >>> pair = open_pair("mnist", fit_size=200, limit=50)
        >>> len(pair.images("train")), len(pair.images("test"))
        (200, 50)
    """
    file = pair if isinstance(pair, PairFile) else find_pair_file(pair)
    fit_size = file.fit_size if fit_size is None else fit_size
    head = file.head if head is None else head
    settings = Settings(seed, fit_size, limit, levels, scan, reference, device, batch_size, compressor)
    weights = None if file.weights is None else resolve(file.weights, file.folder).absolute()
    if weights and confine and not weights.resolve().is_relative_to(confine.resolve()):
        raise MalcomError(f"The weights {file.weights} are not among the uploaded files.")
    marks = named_marks(file, confine)
    marked = marks.read() if marks else {}
    origin = Origin(file.architecture, file.folder.absolute(), weights, size=file.preprocessing.get("size"))
    try:
        loaded = origin.load(allow_code, confine)
        preprocessing = _preprocessing(file, loaded)
    except MalcomError as error:
        raise MalcomError(f"{file.name}: {error}") from error
    classes = file.classes or (None if head is False or not loaded.classes else tuple(loaded.classes))
    file = replace(file, folder=origin.folder, head=head, classes=classes)
    pretrained = weights is None and not names_code(file.architecture)
    definition = Definition(file, loaded.model, preprocessing, pretrained, origin.pinned(loaded), confine)
    opened = Pair(definition, settings)
    confirm_guesses(opened, loaded)
    if marks and not os.path.lexists(marks.path):
        opened.sets.notes.add(f"{file.name} has no marks yet: {marks.path} does not exist.")
    return with_marks(opened, marked)


def named_marks(file: PairFile, confine: Path | None = None) -> Marks | None:
    """Return the marks that the pair `file` names, if any. They must lie inside `confine`."""
    if file.marks is None:
        return None
    check_inside(path := resolve(file.marks, file.folder), confine, file.marks)
    return Marks(path, file.folder)


def _preprocessing(file: PairFile, loaded: LoadedModel) -> Preprocessing:
    """The file's values over those that pretrained weights bring."""
    values: dict[str, Any] = loaded.preprocessing | file.preprocessing
    reframed = "size" in file.preprocessing or file.preprocessing.get("framing") in ("stretch", "pad")
    if reframed and "resize" not in file.preprocessing:
        values.pop("resize", None)  # it belonged to another size, or would still cut off the edges
    if missing := [key for key in ("size", "mean", "std") if key not in values]:
        raise MalcomError(
            f"{loaded.why_no_preprocessing}[model] needs {' and '.join(missing)}, as used in training. "
            "For images that were only scaled to 0..1, write mean = 0 and std = 1."
        )
    return preprocessing_for(loaded.model, values)
