import pytest
import torch

from malcom.networks.architectures import PaddedShortcut, build, build_for
from malcom.networks.capture import Network
from malcom.support.errors import MalcomError


@pytest.mark.parametrize(
    ("name", "parameters", "taps"),
    [
        (
            "densenet-bc-100",
            769_162,
            {"conv1": (24, 32), "trans1": (108, 16), "trans2": (150, 8), "relu": (342, 8)},
        ),
        ("resnet-20", 269_722, {"relu": (16, 32), "layer1": (16, 32), "layer2": (32, 16), "layer3": (64, 8)}),
        (
            "resnet-34",
            21_282_122,
            {
                "relu": (64, 32),
                "layer1": (64, 32),
                "layer2": (128, 16),
                "layer3": (256, 8),
                "layer4": (512, 4),
            },
        ),
    ],
)
def test_published_sizes_and_standard_taps(name, parameters, taps):
    model = build(name)
    assert sum(weight.numel() for weight in model.parameters()) == parameters
    layers = Network(model, None, torch.zeros(1, 3, 32, 32)).layers
    assert [(layer.name, (layer.channels, layer.height)) for layer in layers] == list(taps.items())


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        (
            "densenet-bc-100",
            ["block3.layer.15.conv2.weight", "trans2.bn1.running_var", "bn1.bias", "fc.bias"],
        ),
        ("resnet-20", ["layer3.2.bn2.weight", "linear.weight"]),
        ("resnet-34", ["layer2.0.shortcut.0.weight", "layer4.0.shortcut.1.bias", "layer3.5.conv1.weight"]),
    ],
)
def test_names_are_those_of_the_published_checkpoints(name, keys):
    with torch.device("meta"):
        assert set(keys) <= set(build(name).state_dict())


def test_padded_shortcut_keeps_even_pixels_between_zeros():
    result = PaddedShortcut(2)(torch.arange(16.0).view(1, 1, 4, 4))
    assert result[0].flatten(1).tolist() == [[0, 0, 0, 0], [0, 2, 8, 10], [0, 0, 0, 0]]


@pytest.mark.parametrize("name", ["resnet-14", "densenet-bc-16"])
def test_sizes_come_from_the_weights(name):
    weights = build(name, channels=1, classes=7, width=12).state_dict()
    model = build_for(name, weights)
    model.load_state_dict(weights)
    assert model.eval()(torch.zeros(2, 1, 28, 28)).shape == (2, 7)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("resnet-18", "torchvision:resnet18"),
        ("resnet-2", "6n"),
        ("densenet-bc-121", "6n"),
        ("resnet-60002", "limit"),
    ],
)
def test_impossible_depths(name, advice):
    with pytest.raises(MalcomError, match=advice):
        build(name)
