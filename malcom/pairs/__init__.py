"""A pair is a network and its images. It splits the images into sets, and caches their feature tables."""

from malcom.pairs.opening import builtin_pairs, open_pair
from malcom.pairs.pair import Pair, prepare_together
from malcom.pairs.sets import IN_DISTRIBUTION

__all__ = ["IN_DISTRIBUTION", "Pair", "builtin_pairs", "open_pair", "prepare_together"]
