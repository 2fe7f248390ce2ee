"""The names of a network's outputs, and which of them each of the user's images belongs to."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from malcom.data.labels import class_orders, is_number, match_labels
from malcom.data.sets import ImageSet
from malcom.pairs.definition import Definition
from malcom.pairs.folder_classes import nearest_name
from malcom.pairs.roles import Roles
from malcom.support.memo import Memoizing, memoized
from malcom.support.notes import Detail, some_of
from malcom.table import NO_LABEL, FeatureTable


class NetworkClasses(Memoizing):
    """Matches the classes of a pair's images to the outputs of a network with a head.

    Args:
        definition: the pair.
        count: how many outputs the network has.
        roles: gives the pair's images. It is called only where the pair file names no classes.
        note: receives warnings and details.
        try_sample: runs the network on a sample of some images, and returns the sample and its table.
    """

    def __init__(
        self,
        definition: Definition,
        count: int,
        roles: Callable[[], Roles],
        note: Callable[[str], None],
        try_sample: Callable[[ImageSet], tuple[ImageSet, FeatureTable]],
    ):
        super().__init__()
        self._definition, self._count, self._roles = definition, count, roles
        self._note, self._try_sample = note, try_sample

    @memoized
    def names(self) -> Sequence[str]:
        """Return a name for each output: the pair file's, else the images', else its number."""
        return list(
            self._definition.file.classes or self._names_of_the_images() or map(str, range(self._count))
        )

    def labels(self, images: ImageSet) -> np.ndarray:
        """Return (N,): the output that each of some normal `images` belongs to, or -1."""
        names = self._label_names()
        return np.full(len(images), NO_LABEL) if names is None else self._matched(images, names)

    @memoized
    def _label_names(self) -> Sequence[str] | None:
        """The class names by which images are matched to the network's outputs, if any do match."""
        train, classes = self._roles().normal["train"], self._roles().classes
        if train.multi_label:
            self._note(
                f"{train.source} is multi-label: it gives an image several labels, so the network's "
                "predictions serve as labels. To use your own, give each image one."
            )
            return self.names()
        if train.labels is None:
            self._note(Detail("The fitting images have no labels, so the network's predictions serve."))
            return self.names()
        labels, names = classes.present(train)
        counted = all(map(is_number, names)) and {*names} <= set(map(str, range(len(names) + 1)))
        if counted and self._definition.pretrained and 2 * len(names) < self._count:
            return None  # The user's 0 and 1 are not ImageNet's tench and goldfish.
        matched = self._matched(train, self.names()) != NO_LABEL
        foreign = [names[label] for label in np.unique(labels[~matched & (labels != NO_LABEL)])]
        if not foreign:
            return self.names()
        # Where some names match, the rest are misspelt or foreign: the images' own order would be a guess.
        if not matched.any() and (own := self._names_of_the_images()):
            return own
        measured = "is measured on the other classes" if matched.any() else "cannot be measured"
        text = (
            f"The network's {self._count:,} classes do not include these of {train.source}: "
            f"{some_of(foreign)}. Its predictions serve as labels for those images, and its accuracy "
            f"{measured}."
        )
        if self._definition.pretrained or len(names) == 1:
            self._note(Detail(text))
        elif near := nearest_name(foreign[0], self.names(), 0.6):
            self._note(f"{text} It has no class {foreign[0]!r}, but has {near!r}: check the spelling.")
        else:
            self._note(f"{text} If it was trained on them, list its classes in order, as classes = [...].")
        return self.names() if matched.any() else None

    @memoized
    def _names_of_the_images(self) -> Sequence[str] | None:
        """The images' own class names if they are as many as the network's, in the order that it learnt."""
        roles = self._roles()
        images = roles.normal["train"]
        if images.labels is None:
            images = roles.normal.get("test", images)

        def readings() -> Iterator[Sequence[str]]:
            if images.classes:
                yield images.classes
                yield roles.classes.names  # without unseen classes and second spellings
                if len(roles.classes.names) > self._count:
                    yield roles.classes.without_typos()

        names = next((names for names in readings() if len(names) == self._count), None)
        if names is None:
            return None
        orders = class_orders(names)
        if len(orders) == 1:
            return orders[0]
        some, table = self._try_sample(images)
        return max(
            orders, key=lambda order: np.sum(match_labels(some, order)[table.indices] == table.predictions)
        )

    def _matched(self, images: ImageSet, names: Sequence[str]) -> np.ndarray:
        labels = match_labels(images, names)
        return np.where((labels >= 0) & (labels < self._count), labels, NO_LABEL)
