"""A pair is a network and its images. It splits the images into sets, and caches their feature tables."""

from malcom.pairs.definition import Definition, Settings
from malcom.pairs.opening import DEFAULT_PAIR, builtin_pairs, open_pair
from malcom.pairs.pair import Pair, prepare_together
from malcom.pairs.sets import IN_DISTRIBUTION

__all__ = [
    "DEFAULT_PAIR",
    "IN_DISTRIBUTION",
    "Definition",
    "Pair",
    "Settings",
    "builtin_pairs",
    "open_pair",
    "prepare_together",
]
