"""Runs a network over images, and reduces each image to one row of the feature table."""

from malcom.features.encoder import Encoder
from malcom.features.extractor import Extractor
from malcom.features.table import FeatureTable

__all__ = ["Encoder", "Extractor", "FeatureTable"]
