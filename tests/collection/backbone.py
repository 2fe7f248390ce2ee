"""A small untrained network in place of the default backbone, which would have to be fetched."""

from dataclasses import replace

from torch import nn

from malcom.networks.loading import names_code
from malcom.networks.origin import Origin

SETTINGS = {"size": 48, "mean": 0.5, "std": 0.25}


def build():
    def stage(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.ReLU())

    return nn.Sequential(stage(3, 8), stage(8, 16), nn.AdaptiveAvgPool2d(4), nn.Flatten())


def is_this(architecture):
    """A saved detector holds the path from its own folder."""
    return architecture.endswith("backbone.py:build")


def use_small_backbone(patch):
    def as_pretrained(origin, *arguments):  # it brings its preprocessing, and needs no leave to run
        if not is_this(origin.architecture):
            return load(origin, *arguments)
        return replace(load(origin, True), preprocessing=SETTINGS)

    name, load = f"{__file__}:build", Origin.load
    patch.setattr(Origin, "load", as_pretrained)
    patch.setattr(
        "malcom.detectors.loading.names_code", lambda given: not is_this(given) and names_code(given)
    )
    patch.setattr("malcom.pairs.bare.DEFAULT_BACKBONE", name)
    patch.setattr("malcom.pairs.bare.BACKBONE_SETTINGS", SETTINGS)
