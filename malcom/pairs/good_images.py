"""The good images from which `patch-knn` learns whole pictures, and how it is calibrated on the same ones.

Each is measured against banks without its own group of near copies, so it scores as a new image would. No
image need then be held out, which matters most to those who have ten.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from malcom import splitting
from malcom.data.originals import Original
from malcom.data.sets import ImageSet
from malcom.detectors.calibrated import Calibrated, fit_scorer
from malcom.features.encoder import SAMPLE_IMAGES
from malcom.features.pyramid import PYRAMID_VERSION, Pyramid
from malcom.pairs.held_out import SPLIT_VERSION, UNREADABLE, check_enough_good_images
from malcom.pairs.roles import joined
from malcom.pairs.sets import IN_DISTRIBUTION, Sets
from malcom.scorers.base import Scorer
from malcom.scorers.patch_knn import PatchKnnScorer
from malcom.support import cache
from malcom.support.memo import memoized
from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom.table import FeatureTable, draw_order, join_tables


@dataclass(frozen=True, eq=False)
class GoodImages:
    """Some of a pair's sets as one. The banks' `origins` count in `images`."""

    sets: Sets
    names: tuple[str, ...]
    images: ImageSet
    places: np.ndarray
    """For each image of the sets `names`, end to end, its place in `images`."""

    def table(self, features: Callable[[str], FeatureTable]) -> FeatureTable:
        """Return the table of `images`, from the `features` of each set."""
        tables, start = [], 0
        for name in self.names:
            table = features(name)
            tables.append(replace(table, indices=self.places[start + table.indices]))
            start += len(self.sets.images(name))
        return (table := join_tables(tables)).take(np.argsort(table.indices))

    def groups(self, network_key: str, table: Callable[[], FeatureTable]) -> np.ndarray:
        """Return (N,): the near copies among `images` share a number. They are sought in their `table`."""

        def find() -> dict[str, np.ndarray]:
            rows, groups = table(), np.full(len(self.images), UNREADABLE)
            groups[rows.indices] = splitting.near_copy_groups(rows)
            return {"groups": groups}

        groups = cache.arrays(
            digest("good images", SPLIT_VERSION, network_key, self.images.fingerprint()), find
        )
        if self.sets.leaves_one_out or len(set(groups["groups"])) < 2:
            check_enough_good_images(len(set(groups["groups"]) - {UNREADABLE}), self.images.source)
        return groups["groups"]

    def key(self, network_key: str, seed: int) -> str:
        """Return the cache key of the pyramid that the network of `network_key` gives with `seed`."""
        return digest("pyramid", PYRAMID_VERSION, SPLIT_VERSION, network_key, self.images.fingerprint(), seed)

    def pyramid(self, key: str, groups: np.ndarray, seed: int, progress: Progress) -> Pyramid:
        """Return the pyramid of `images`, which have these `groups`. It is cached under `key`."""
        keyed, preprocessing, tiling = self.sets.keyed, self.sets.preprocessing(), self.sets.tiling()
        assert tiling is not None
        readable = np.flatnonzero(groups != UNREADABLE)

        def fit() -> dict[str, np.ndarray]:
            keyed.check_weights()
            drawn = np.sort(readable[draw_order(len(readable), seed)[:SAMPLE_IMAGES]]).tolist()
            pictures = {index: Original.of(self.images, index, preprocessing) for index in drawn}
            return Pyramid.fit(
                keyed.network, tiling, preprocessing, pictures, groups, seed, progress
            ).to_arrays()

        pyramid = Pyramid.from_arrays(cache.arrays(key, fit), keyed.network.layers, preprocessing)
        return replace(pyramid, members={self.images.owner(at): int(groups[at]) for at in readable.tolist()})


@memoized
def good_images(sets: Sets) -> GoodImages:
    """Return the fitting images of `sets` and, if it `leaves_one_out`, all that were held out of them."""
    names: tuple[str, ...] = ("train",)
    if sets.leaves_one_out:
        names = IN_DISTRIBUTION[:2] if "test" in sets.roles().normal else IN_DISTRIBUTION
    images = joined([sets.images(name) for name in names])
    if len(names) == 1:
        return GoodImages(sets, names, images, np.arange(len(images)))
    # In the source's order, which shows the frames of a video.
    order = np.argsort([images.owner(index)[1] for index in range(len(images))], kind="stable")
    return GoodImages(sets, names, images.take(order), np.argsort(order))


def fit_leaving_one_out(scorer: Scorer, table: FeatureTable, rate: float, seed: int) -> Calibrated:
    """Return `scorer` fitted with `seed`, and calibrated for `rate`, on the `table` of some `GoodImages`."""
    assert table.groups is not None
    different, fitted = table.take(splitting.one_of_each(table.groups)), fit_scorer(scorer, table, seed=seed)
    assert isinstance(fitted.scorer, PatchKnnScorer)
    # Unlike held-out images, left-out ones keep the rate only roughly. The margin is the standard error of
    # their mean, in the units of the score.
    scores = fitted.scorer.fit_leaving_one_out(different) + len(different) ** -0.5
    order = np.argsort(scores)
    calibrated = replace(
        fitted, held_out_scores=scores[order], held_out_predictions=different.predictions[order]
    )
    return calibrated.at_rate(rate)
