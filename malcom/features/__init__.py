"""Runs a network over images, and reduces each image to one row of the feature table."""

from malcom.features.encoder import Encoder
from malcom.features.extractor import Extractor

__all__ = ["Encoder", "Extractor"]
