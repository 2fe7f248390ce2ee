"""Whole network: what every layer makes of one image."""
