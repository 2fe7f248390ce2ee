"""A small untrained network in place of the default backbone, which would have to be fetched."""

from dataclasses import replace

from torch import nn

from malcom.networks.origin import Origin

SETTINGS = {"size": 48, "mean": 0.5, "std": 0.25}


def build():
    def stage(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.ReLU())

    return nn.Sequential(stage(3, 8), stage(8, 16), nn.AdaptiveAvgPool2d(4), nn.Flatten())


def use_small_backbone(patch):
    def with_own_preprocessing(origin, *arguments):  # as pretrained weights bring theirs
        loaded = load(origin, *arguments)
        return replace(loaded, preprocessing=SETTINGS) if origin.architecture == name else loaded

    name, load = f"{__file__}:build", Origin.load
    patch.setattr(Origin, "load", with_own_preprocessing)
    patch.setattr("malcom.pairs.bare.DEFAULT_BACKBONE", name)
    patch.setattr("malcom.pairs.bare.BACKBONE_SETTINGS", SETTINGS)
