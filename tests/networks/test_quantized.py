import copy

import numpy as np
import pytest
import torch
from torch import nn

import malcom
from malcom.networks.capture import Network
from malcom.networks.checkpoints import read_weights, weights_fingerprint
from malcom.support.errors import MalcomError

quantization = pytest.importorskip("torch.ao.quantization")
pytestmark = pytest.mark.filterwarnings("ignore")  # torch deprecates its quantized tensors.

IMAGES = torch.rand(64, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(trained):
    blocks = (layer for n in (3, 8) for layer in (nn.Conv2d(n, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    return trained(nn.Sequential(quantization.QuantStub(), *blocks, *head, quantization.DeQuantStub()))


def quantize(model, fuse=True):
    other = copy.deepcopy(model)
    if fuse:
        quantization.fuse_modules(other, [["1", "2", "3"], ["4", "5", "6"]], inplace=True)
    other.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    quantization.prepare(other, inplace=True)(IMAGES)
    return quantization.convert(other, inplace=True)


@pytest.mark.parametrize(("fuse", "layers"), [(False, "0123456"), (True, "036")])
def test_quantized_copy_differs_by_rounding_only(fuse, layers, model):
    changes = malcom.compare_networks(model, quantize(model, fuse), IMAGES[:8])
    medians = changes[changes.change > 0].groupby("layer").change.median()
    assert list(medians.index) == ["(output)", *layers, "7"]
    assert medians.max() < 0.1


def test_quantized_copy_gives_its_own_maps_and_logits(model):
    other = quantize(model)
    network = Network(other, None, IMAGES)
    logits, maps, embedding = network.runner()(IMAGES)
    assert [layer.height for layer in network.layers] == [8, 4]
    expected = other(IMAGES), other[:7](IMAGES).dequantize(), other[:9](IMAGES).dequantize()
    torch.testing.assert_close((logits, maps[-1], embedding), expected)


def test_quantized_copy_is_fitted_saved_and_told_from_another(model, tmp_path):
    other = quantize(model)
    detector = malcom.Malcom(other).fit(IMAGES)
    assert detector.score(IMAGES[:5] * 0.2).min() > detector.score(IMAGES[:5]).max()
    detector.save(path := tmp_path / "d.safetensors")
    np.testing.assert_allclose(malcom.load(path, other).score(IMAGES[:5]), detector.score(IMAGES[:5]))
    before = weights_fingerprint(other)
    other[9].set_weight_bias(other[9].weight(), other[9].bias() + 1)
    assert weights_fingerprint(other) != before


def test_quantized_checkpoint_is_refused_for_what_it_is(model, tmp_path):
    torch.save(quantize(model).state_dict(), tmp_path / "int8.pt")
    with pytest.raises(MalcomError, match="holds quantized weights"):
        read_weights(tmp_path / "int8.pt")
