"""Open a pair's train, test and calibration sources, with the splits that they bring along."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from malcom.data import downloads
from malcom.data.sets import ImageSet
from malcom.data.splits import NoSuchSplit, demanded_split
from malcom.pairs.definition import Definition
from malcom.pairs.faulty import layout_of
from malcom.support.errors import MalcomError
from malcom.support.notes import collecting


def open_own_sets(definition: Definition, note: Callable[[str], None]) -> dict[str, ImageSet]:
    """The sets "train", and "test" and "calibration" if they are named or are splits of `train`'s source."""
    sets = {"train": definition.open(definition.file.train, "train")}
    for role, source, split in (
        ("test", definition.file.test, "test"),
        ("calibration", definition.file.calibration, "validation"),
    ):
        if source is None:
            continue
        images = definition.open(source, split)
        if _repeats(images, sets.values()):
            note(
                f"The {role} set, {images.source}, repeats another set and is not used as such. Name "
                "other images, or none."
            )
        else:
            sets[role] = images
    # A validation split that is the only other one has to test as well.
    for role, split in (("test", "#test"), ("test", "#validation"), ("calibration", "#validation")):
        if role not in sets and (own := _own_split(definition, split, sets)):
            sets[role] = own
    return sets


def _own_split(definition: Definition, split: str, sets: dict[str, ImageSet]) -> ImageSet | None:
    """That `split` of `train`'s source, unless the pair chose one split or already uses these images."""
    source, layout = definition.file.train, layout_of(sets["train"])
    if source in definition.in_memory or source.startswith(downloads.PREFIX) or demanded_split(source)[1]:
        return None
    if layout and not layout.has_splits:
        return None
    try:
        with collecting(lambda _: None):  # Opening the training split gave the same warnings.
            images = definition.open(source, split)
    except NoSuchSplit:
        return None
    others = [other for role, other in sets.items() if role != "train" and layout]
    if _repeats(images, sets.values()) or any(_share_files(images, other) for other in others):
        return None
    for other_source in (*definition.file.near.values(), *definition.file.far.values()):
        if other_source.startswith(source.rstrip("/")):
            with suppress(MalcomError), collecting(lambda _: None):  # It is refused when it is needed.
                if _repeats(images, [definition.open(other_source)]):
                    return None
    return images


def _repeats(images: ImageSet, others: Iterable[ImageSet]) -> bool:
    return any(len(images) == len(other) and images.fingerprint() == other.fingerprint() for other in others)


def _share_files(images: ImageSet, other: ImageSet) -> bool:
    return not set(map(images.location, range(len(images)))).isdisjoint(
        map(other.location, range(len(other)))
    )
