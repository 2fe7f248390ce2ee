"""A small untrained network in place of the default backbone, which would have to be fetched."""

from torch import nn


def build():
    def stage(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.ReLU())

    return nn.Sequential(stage(3, 8), stage(8, 16), nn.AdaptiveAvgPool2d(4), nn.Flatten())


def use_small_backbone(patch):
    patch.setattr("malcom.pairs.bare.DEFAULT_BACKBONE", f"{__file__}:build")
    patch.setattr("malcom.pairs.bare.BACKBONE_SETTINGS", {"size": 48, "mean": 0.5, "std": 0.25})
