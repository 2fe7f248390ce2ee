"""Tell masks from images by their names and their look, and find each mask's image."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

from malcom.data.folder_names import IMAGE_WORDS, MASK_WORDS, says_good, words_of
from malcom.data.images import is_image_name
from malcom.data.locations import printable
from malcom.data.masks import MaskFiles, look_like_masks
from malcom.data.sets import EncodedSet
from malcom.data.splits import SPLIT_WORDS

MENTIONS_MASK = re.compile("|".join(sorted(MASK_WORDS)), re.IGNORECASE)
SURE_FOLDER = ("ground", "truth")
MAX_EXTRA_WORDS = 2
"""How many words a mask's name may add to its image's, as in `007_crack_2.png`."""
Key = tuple[str, ...]
OpenFiles = Callable[[Sequence[str]], EncodedSet]


def names_masks(name: str) -> bool:
    """Whether a folder or file of this `name` may hold masks. "with_mask" may also be a class."""
    return not MASK_WORDS.isdisjoint(words_of(name))


def names_masks_of(name: str, path: str) -> bool:
    """Whether a folder `name` like "gt" or "test_masks" but not "mask_rcnn" may go with that at `path`."""
    return names_masks(name) and _folders(f"{name}/") <= _folders(f"{path}/")


def separate_masks(names: list[str], start: int, open_files: OpenFiles) -> tuple[list[str], MaskFiles | None]:
    """Return the images among the files `names`, and the masks, if there are any.

    Args:
        names: sorted paths with `/`.
        start: the length of the folder that all the names share, which is ignored.
        open_files: opens some of them.
    """
    groups = _candidates(names, start)
    suspects = {name for group in groups.values() for name in group}
    plain = [name for name in names if name not in suspects]
    masks: list[str] = []
    for (place, word), group in groups.items() if plain else ():
        if (place, words_of(word)) == ("folder", SURE_FOLDER):
            masks += group
        elif look_like_masks(open_files(group)):
            # Among drawings, which look like masks too, "mask" may be a class like any other.
            few = place == "folder" and len(suspects) <= 2 * len(plain)
            stands_out = few and not look_like_masks(open_files(plain))
            masks += group if stands_out or match_masks(plain, group) else []
    if not masks:
        return names, None
    masks = sorted(masks)
    images = sorted(set(names) - set(masks))
    return images, MaskFiles(open_files(masks), match_masks(images, masks))


def match_masks(images: Sequence[str], masks: Sequence[str], strict: bool = False) -> dict[str, list[int]]:
    """Return, for each of the `images` that has any, the places of its masks among `masks`.

    A mask goes to the image of its name whose folders are most like its own, and to none if two are equally
    so. Folders that no image lies in are passed over, unless the match is `strict`. Numbers may differ in
    their leading zeros, as long as one name fits.
    """
    by_stem: dict[Key, dict[frozenset[Key], list[str]]] = {}
    for name in images:
        by_stem.setdefault(_stem(name), {}).setdefault(_folders(name), []).append(name)
    spellings: dict[Key, list[Key]] = {}
    for stem in by_stem:
        spellings.setdefault(_unpadded(stem), []).append(stem)
    known = {folder for places in by_stem.values() for folders in places for folder in folders}
    if known & (splits := {(split,) for split in SPLIT_WORDS.values()}):
        known |= splits  # A mask stays within its split.
    found: dict[str, list[int]] = {}
    for index, name in enumerate(masks):
        for stem, folders in _readings(name, known):
            alike = spellings.get(_unpadded(stem), [])
            places = by_stem.get(alike[0] if len(alike) == 1 else stem, {})
            wanted = folders if strict else folders & known
            if fitting := [wanted] if wanted in places else [each for each in places if wanted <= each]:
                best = min(map(_unlikeliness, fitting))
                likeliest = [each for each in fitting if _unlikeliness(each) == best]
                for image in places[likeliest[0]] if len(likeliest) == 1 else ():
                    found.setdefault(printable(image), []).append(index)
                break
    return found


def _candidates(names: list[str], start: int) -> dict[tuple[str, str], list[str]]:
    """The files that may be masks, grouped by what suggests it."""
    groups: dict[tuple[str, str], list[str]] = {}
    other_formats = {name.rpartition(".")[0] for name in names if not name.lower().endswith(".png")}
    for name in names:
        sign = None
        if name[:-4] in other_formats and name.lower().endswith(".png"):
            sign = "format", "png"  # a.png beside a.jpg
        if MENTIONS_MASK.search(name, start):
            *folders, file = name[start:].split("/")
            if folder := next(filter(names_masks, folders), None):
                sign = "folder", folder
            elif word := next((word for word in words_of(file) if word in MASK_WORDS), None):
                sign = "file", word
        if sign and not name.endswith("/"):
            groups.setdefault(sign, []).append(name)
    return groups


def _readings(mask: str, known: set[Key]) -> Iterator[tuple[Key, frozenset[Key]]]:
    """What the stem and the folders of a mask's image may be, the likeliest first."""
    stem, folders, parent = _stem(mask), _folders(mask), _key(PurePosixPath(mask).parent.name)
    if parent and parent not in known:  # a folder of masks for each image, as in MVTec LOCO
        yield parent, folders - {parent}
    for dropped in range(min(MAX_EXTRA_WORDS + 1, max(1, len(stem)))):
        yield stem[: len(stem) - dropped], folders


def _unlikeliness(folders: frozenset[Key]) -> tuple[bool, bool]:
    """Of images with one name, a mask is least likely to belong to a good one or a training image."""
    return any(says_good(" ".join(folder)) for folder in folders), ("train",) in folders


def _key(name: str) -> Key:
    words = (word for word in words_of(name) if word not in MASK_WORDS and word not in IMAGE_WORDS)
    return tuple(SPLIT_WORDS.get(word, word) for word in words)


def _stem(path: str) -> Key:
    name = path.rpartition("/")[2]
    while is_image_name(name):  # twice for a.jpg.png
        name = name.rpartition(".")[0]
    return _key(name)


def _unpadded(stem: Key) -> Key:
    return tuple(word.lstrip("0") for word in stem)


def _folders(path: str) -> frozenset[Key]:
    return frozenset(filter(None, map(_key, path.split("/")[:-1])))
