"""Open images in whichever format they come. `docs/images.md` lists the formats."""

import gzip
import os
import tarfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from malcom.data import archives, cautions, cifar, downloads, generated, idx, tiff
from malcom.data.damage import reporting_damage
from malcom.data.folders import FileSet, Listing, arrange, count_ignored, list_folder, masks_nearby, own_masks
from malcom.data.images import image_size, is_image_name, what_else
from malcom.data.lists import LIST_SUFFIXES, open_list
from malcom.data.locations import check_inside, printable, resolve
from malcom.data.numpy_files import open_npy, open_npz
from malcom.data.sets import EncodedSet, ImageSet, JoinedSet, with_pages
from malcom.data.splits import UNNAMED, WHOLE, check_no_demand, demanded_split, files_of_split
from malcom.data.svhn import open_mat
from malcom.support.errors import MalcomError
from malcom.support.notes import collecting

FIRST_BYTES = {
    "npy": (b"\x93NUMPY",),
    "zip": (b"PK\3\4", b"PK\5\6"),
    "parquet": (b"PAR1",),
    "compressed tar": (b"BZh", b"\xfd7zXZ"),
    "cifar": tuple(bytes([0x80, protocol]) for protocol in range(2, 6)),
}
FORMATS = (
    "a folder, an image, a zip or tar archive, .npy, .npz, CIFAR's batches, SVHN's .mat, an idx file, "
    "parquet, or a list in .txt or .csv"
)


def open_images(
    source: str | Path, folder: Path = Path(), *, split: str | None = None, confine: Path | None = None
) -> ImageSet:
    """Open a set of images in any of the formats in `docs/images.md`. No image is decoded yet.

    Args:
        source: a path, or a built-in set such as `torchvision:cifar10-test`.
        folder: where a relative path starts from.
        split: "train", "test", "validation" or "all", for a source that holds several. A source that
            ends in its own choice, as `mnist.npz#test` does, overrules it. "all" is for scoring: labels
            that make no sense are then dropped and not refused.
        confine: a folder outside of which nothing is read.

    Returns:
        The images, with their labels and class names if the source has any.
    """
    text = str(source)
    if text.startswith(generated.PREFIX):
        raise MalcomError(
            f"{text} is made from a pair's test images, so it serves only as an OOD set of a pair."
        )
    if text.startswith(downloads.PREFIX):
        path, split = downloads.locate(text)
        confine = None
    elif not text.strip() or "\0" in text:
        raise MalcomError(f"{text!r} is not a path to images.")
    else:
        path = resolve(source, folder)
        whole, demand = demanded_split(text)
        if demand and not os.path.lexists(path):
            path, split = resolve(whole, folder), demand
    check_inside(path, confine, text)
    opener = partial(_open_path, path, folder, confine)
    return _open_whole(opener) if split == WHOLE else opener(split)


def _open_path(path: Path, folder: Path, confine: Path | None, split: str | None) -> ImageSet:
    with reporting_damage(path):
        if path.is_dir():
            return with_pages(_open_folder(path, split, confine))
        if path.is_file():
            return with_pages(_open_file(path, folder, split, confine))
        raise MalcomError(f"{path} is not a file or folder." if path.exists() else f"{path} does not exist.")


def _open_whole(open_split: Callable[[str], ImageSet]) -> ImageSet:
    """Every image of a source, with the label that it has in its own split."""
    images = open_split("all")
    layout = getattr(images.owner(0)[0], "layout", None)
    if images.labels is not None or (layout and not layout.has_splits):
        return images
    names = {}
    for split in ("train", "validation", "test", UNNAMED):
        with suppress(MalcomError), collecting(lambda _: None):
            part = open_split(f"#{split}")
            for index, label in enumerate([] if part.labels is None else part.labels.tolist()):
                if label >= 0:
                    names[part.location(index)] = part.classes[label] if part.classes else str(label)
    return images.relabelled([names.get(images.location(i)) for i in range(len(images))]) if names else images


def open_files(
    paths: Iterable[str | Path | ImageSet] | str | Path, *, confine: Path | None = None
) -> ImageSet:
    """Any mix of sources as one set, in the order given, each image named by its path.

    Args:
        paths: one or more of what `open_images` takes, or sets that are open already.
        confine: a folder outside of which nothing is read.

    Returns:
        The images, without labels. A path that cannot be opened counts as one, which is skipped when read.
    """
    parts: list[ImageSet] = []
    for path in [paths] if isinstance(paths, str | Path) else paths:
        try:
            if isinstance(path, ImageSet):
                parts.append(path)
            elif is_image_name(str(path)) and os.path.isfile(path):  # noqa: PTH113
                check_inside(path, confine)
                # under its name exactly as given
                parts.append(with_pages(FileSet(Path(), [str(path)], str(path))))
            else:
                parts.append(open_images(path, split="all", confine=confine))
        except MalcomError as error:
            parts.append(_Unopened(str(path), str(error)))
    if not parts:
        raise MalcomError("No image files were given.")
    return JoinedSet(parts, parts[0].source if len(parts) == 1 else f"{len(parts):,} paths")


def _open_file(path: Path, folder: Path, split: str | None, confine: Path | None) -> ImageSet:
    kind = _kind_of_file(path)
    if kind not in ("list", "npz", "zip", "tar", "compressed tar"):
        check_no_demand(split, path)
    match kind:
        case "image":
            return FileSet(path.parent, [path.name], str(path))
        case "list":
            return open_list(path, partial(open_images, split="all", confine=confine), folder, confine, split)
        case "npy":
            return open_npy(path, confine, labelled=split != "all")
        case "npz":
            return open_npz(path, split)
        case "zip":
            return archives.open_zip(path, split)
        case "tar" | "compressed tar":
            return _open_tar(path, kind != "tar", split)
        case "mat":
            return open_mat(path)
        case "cifar":
            return cifar.open_batch(path, confine)
        case "idx":
            return idx.open_idx(path, confine)
        case "parquet":
            from malcom.data.parquet import ParquetSet

            return ParquetSet([path], str(path))
    raise MalcomError(f"{path} is damaged, or in no known format. Images can be {FORMATS}.")


def _kind_of_file(path: Path) -> str | None:
    """Go by a file's name where that is sure, and otherwise by its first bytes."""
    if is_image_name(path.name):
        return "image"
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    if start[257:262] != b"ustar" and not start.startswith(tiff.STARTS) and (cause := what_else(start)):
        raise MalcomError(f"{path} {cause}")
    suffix = path.suffix.lower()
    if suffix in LIST_SUFFIXES:
        return "list"
    if suffix == ".mat":
        return "mat"
    if start[257:262] == b"ustar":
        return "tar"
    if start.startswith(idx.GZIP_MAGIC):
        with gzip.open(path) as stream:
            return "idx" if idx.starts_as_idx(stream.read(4)) else "compressed tar"
    if cifar.BATCH_NAME.fullmatch(path.name):
        return "cifar"
    if idx.starts_as_idx(start):
        return "idx"
    for kind, starts in FIRST_BYTES.items():
        if start.startswith(starts):
            return "npz" if (kind, suffix) == ("zip", ".npz") else kind
    with suppress(MalcomError):
        image_size(path)
        return "image"
    return "tar" if suffix == ".tar" else None


def _open_tar(path: Path, compressed: bool, split: str | None) -> ImageSet:
    try:
        return archives.open_tar(path, compressed, split)
    except archives.NoImages:
        if batches := cifar.open_batch_archive(path, split):
            return batches
        raise


def _open_folder(path: Path, split: str | None, confine: Path | None) -> ImageSet:
    listing = list_folder(path, confine, split)
    images = [name for name in listing.files if is_image_name(name)]
    if shards := [name for name in listing.files if name.lower().endswith(".parquet")]:
        from malcom.data.parquet import has_images, open_shards

        shards = [name for name in shards if has_images(path / name)]
    if images and not shards:
        return _open_image_files(path, listing, split, confine)
    if unreadable := [name for name in listing.files if name.endswith("/")]:
        raise MalcomError(f"The folder {path / unreadable[0]} cannot be read. Check its permissions.")
    if images and split != "all":
        raise MalcomError(
            f"{path} holds both image files, such as {printable(images[0])}, and parquet files of images, "
            f"such as {printable(shards[0])}. Name a folder or file of one kind, or move the others out."
        )
    if images:
        files = with_pages(_open_image_files(path, listing, split, confine))
        return JoinedSet([files, open_shards(path, shards, split)], str(path))
    if shards:
        return open_shards(path, shards, split)
    homes = {(path / name).parent for name in listing.files if cifar.BATCH_NAME.fullmatch(Path(name).name)}
    if len(homes) == 1:
        return cifar.open_batch_folder(homes.pop(), split, confine)
    # torchvision keeps each idx file both packed and unpacked.
    found = {
        name.removesuffix(".gz"): name for name in reversed(listing.files) if idx.IMAGES_NAME.search(name)
    }
    chosen = files_of_split(sorted(found.values()), split, path)[0] if found else []
    if len(chosen) == 1:
        return idx.open_idx(path / chosen[0], confine)
    if chosen and split == "all":
        return JoinedSet([idx.open_idx(path / name, confine) for name in chosen], str(path))
    advice = "".join(
        f" To use another kind of file, such as {printable(name)}, name it." for name in listing.files[:1]
    )
    raise MalcomError(cautions.about_no_images(path, count_ignored(listing.files, [], path), advice))


def _open_image_files(path: Path, listing: Listing, split: str | None, confine: Path | None) -> FileSet:
    images = [name for name in listing.files if is_image_name(name) or name.endswith("/")]
    open_some = partial(FileSet, path, source=str(path))
    names, labelling, layout = arrange(listing._replace(files=images), path, split, False, open_some)
    if not layout.masks and split not in ("all", "train", "#train"):
        layout = layout._replace(masks=masks_nearby(path, names, confine))
    files = FileSet(path, names, str(path), *labelling)
    files.layout, files.masks = layout, own_masks(names, layout)
    files.ignored = count_ignored(listing.files, names, path)
    return files


class _Unopened(EncodedSet):
    """A placeholder for a path that could not be opened, so that it is reported in its turn."""

    def __init__(self, source: str, message: str) -> None:
        super().__init__(source, 1)
        self._message = printable(message)

    def location(self, index: int) -> str:
        return self.source

    def _open(self, index: int) -> NoReturn:
        raise MalcomError(self._message)

    def _hash_images(self) -> str:
        return "unreadable"
