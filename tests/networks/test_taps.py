import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from malcom.networks.capture import Network
from malcom.networks.taps import find_taps, list_layers
from malcom.support.errors import MalcomError
from malcom.table import Layer

IMAGE = torch.linspace(-1, 1, 3 * 16 * 16).view(1, 3, 16, 16)


class TwiceBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.relu = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 6, 3, 2), nn.ReLU(inplace=True)
        self.fc = nn.Linear(6, 3)

    def forward(self, x):
        return self.fc(self.relu(self.conv2(self.relu(self.conv1(x)))).mean((2, 3)))


class FunctionalNet(TwiceBlock):
    def forward(self, x):
        return self.fc(functional.relu(self.conv2(functional.relu(self.conv1(x)))).mean((2, 3)))


def blank(name):
    """A torchvision model without the seconds that its random initialisation takes."""
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    for tensor in model.to_empty(device="cpu").state_dict().values():
        tensor.zero_()
    return model


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet50", "relu layer1 layer2 layer3 layer4"),
        (
            "densenet121",
            "features.relu0 features.denseblock1 features.denseblock2 features.denseblock3 features+relu",
        ),
        ("mobilenet_v2", "features.1 features.3 features.6 features.13 features"),
        ("mobilenet_v3_small", "features.0 features.1 features.3 features.8 features"),
        ("efficientnet_b0", "features.1 features.2 features.3 features.5 features"),
        ("vgg11", "features.4 features.9 features.14 features.19 features"),
        ("convnext_tiny", "features.1 features.3 features.5 features"),
        ("shufflenet_v2_x0_5", "conv1 maxpool stage2 stage3 conv5"),
    ],
)
def test_torchvision_models_are_tapped_at_the_ends_of_stages(name, expected):
    model = blank(name)
    # 32 is the hard size: the last stage is 1×1, like a pooled map.
    for size in (32, 64) if name in ("resnet50", "mobilenet_v3_small") else (32,):
        assert find_taps(model, torch.zeros(1, 3, size, size)) == expected.split()


def test_last_densenet_tap_is_the_map_that_is_pooled(trained):
    model = trained(torchvision.models.DenseNet(4, (1, 1), 8, num_classes=3))
    logits, maps, _ = Network(model, None, IMAGE).runner()(IMAGE)
    torch.testing.assert_close(model.classifier(maps[-1].mean((2, 3))), logits)


def test_module_called_twice_has_a_name_for_each_call():
    model = TwiceBlock()
    assert list_layers(model, IMAGE) == [
        Layer("conv1", 4, 14, 14),
        Layer("relu#1", 4, 14, 14),
        Layer("conv2", 6, 6, 6),
        Layer("relu#2", 6, 6, 6),
    ]
    assert find_taps(model, IMAGE) == ["relu#1", "relu#2"]
    _, (first, second), _ = Network(model, ["relu#2", "relu#1"], IMAGE).runner()(IMAGE)
    torch.testing.assert_close(first, model.conv1(IMAGE).relu())
    torch.testing.assert_close(second, model.conv2(first).relu())


def test_functional_relu_is_tapped_without_a_module():
    model = FunctionalNet()
    assert find_taps(model, IMAGE) == ["conv1+relu", "conv2+relu"]
    _, (before, after), _ = Network(model, ["conv1", "conv1+relu"], IMAGE).runner()(IMAGE)
    assert before.min() < 0
    assert torch.equal(after, before.relu())


def test_relu_after_an_in_place_sum_is_not_offered_as_the_layers_own():
    class Residual(TwiceBlock):
        def forward(self, x):
            out = self.conv1(x)
            out += x.mean()
            return self.fc(self.conv2(functional.relu(out)).mean((2, 3)))

    assert [layer.name for layer in list_layers(Residual(), IMAGE)] == ["conv1", "conv2"]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["relu"], "called 2 times.*relu#1, relu#2"),
        (["conv3"], "no layer named 'conv3'. Did you mean conv2, conv1"),
        (["fc"], "gives no feature map"),
        (["conv1", "conv1"], "named twice"),
        ([], "empty"),
        ([0], "by name"),
    ],
)
def test_wrong_layers(layers, message):
    with pytest.raises(MalcomError, match=message):
        Network(TwiceBlock(), layers, IMAGE)


def test_model_without_feature_maps_is_refused():
    with pytest.raises(MalcomError, match="no feature maps"):
        find_taps(nn.Sequential(nn.Flatten(), nn.Linear(768, 3)), IMAGE)
