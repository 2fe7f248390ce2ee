"""From images to one small row of numbers each: the only place where the network is run."""

from malcom.features.encoder import Encoder
from malcom.features.extractor import Extractor
from malcom.features.table import FeatureTable

__all__ = ["Encoder", "Extractor", "FeatureTable"]
