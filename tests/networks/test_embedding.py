import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from malcom.features import Extractor
from malcom.features.inputs import TensorSource
from malcom.features.sweep import sweep
from malcom.networks.architectures import build
from malcom.networks.capture import Network
from malcom.support.errors import MalcomError
from malcom.table import FeatureTable

IMAGES = torch.randn(70, 3, 8, 8, generator=torch.Generator().manual_seed(0))  # enough to be tuned


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def with_head(*head):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head).eval()


def table_of(model, images=IMAGES, **options):
    return Extractor(Network(model, None, images[:1], "cpu", **options)).table(TensorSource(images))


def assert_close(values, expected):
    np.testing.assert_allclose(values, expected.detach().flatten(1), atol=1e-5)


def assert_head_gives_logits(table):
    weight, bias = table.head
    np.testing.assert_allclose(table.embedding @ weight.T + bias, table.logits, atol=1e-5)


@pytest.mark.parametrize("name", ["resnet-8", "densenet-bc-10"])
def test_embedding_that_is_the_last_gap_takes_no_room(name, trained):
    table = table_of(trained(build(name)))
    assert_head_gives_logits(table)
    for part in (table, table.take([3, 1]), next(table.chunks())):
        assert np.shares_memory(part.embedding, part.gap)
        assert "gap" in part.to_arrays() and "embedding" not in part.to_arrays()


@pytest.mark.parametrize("finish", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()])
@pytest.mark.parametrize("classes", [1, 3])
def test_embedding_is_the_input_of_the_last_linear_layer(finish, classes):
    model = with_head(nn.Linear(4, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, classes), finish)
    table = table_of(model)
    assert table.embedding.dtype == np.float32
    assert_close(table.embedding, model[:-2](IMAGES))
    assert_head_gives_logits(table)


def test_pointwise_convolution_on_a_pooled_map_is_a_linear_layer():
    model = with_head(nn.Tanh(), nn.Unflatten(1, (4, 1, 1)), nn.Conv2d(4, 3, 1, bias=False), nn.Flatten())
    table = table_of(model)
    assert_close(table.embedding, model[:-2](IMAGES))
    assert_head_gives_logits(table)


def test_no_head_weights_where_they_do_not_give_the_logits():
    model = with_head(nn.Linear(4, 6), nn.Linear(6, 3), Apply(lambda logits: logits / 2))
    table = table_of(model)
    assert table.head is None
    assert_close(table.embedding, model[:-2](IMAGES))


def test_classifier_without_a_linear_layer_has_the_last_gap():
    table = table_of(torchvision.models.squeezenet1_1(num_classes=3), torch.randn(2, 3, 32, 32), head=None)
    assert not table.headless
    assert table.head is None
    np.testing.assert_array_equal(table.embedding, table.gap[:, -table.layers[-1].channels :])


HEADS = {
    "nothing": ([], True),
    "a norm": ([nn.LayerNorm(4)], True),
    "a hidden layer": ([nn.Linear(4, 6), nn.ReLU(), nn.Dropout()], True),
    "a unit-length projection": ([nn.Linear(4, 6), Apply(functional.normalize)], True),
    "the same by hand": ([nn.Linear(4, 6), Apply(lambda x: x / x.norm(dim=1, keepdim=True))], True),
    "a linear layer": ([nn.Linear(4, 3)], False),
    "a temperature": ([nn.Linear(4, 3), Apply(lambda x: x / 2)], False),
    "cosines": ([Apply(lambda x: 10 * functional.normalize(x) @ torch.eye(4)[:, :3])], False),
    "a softmax": ([nn.Softmax(1)], False),
}


@pytest.mark.parametrize("name", HEADS)
def test_network_without_a_head_is_recognised(name):
    head, headless = HEADS[name]
    model = with_head(*head)
    table = table_of(model, head=None)
    assert table.headless == headless
    if headless:
        assert table.logits is None
        assert table.head is None
        assert_close(table.embedding, model(IMAGES))


def test_gate_of_a_squeeze_and_excitation_block_is_no_head():
    model = with_head()
    model.insert(2, torchvision.ops.SqueezeExcitation(4, 2))
    assert table_of(model, head=None).headless


def test_head_overrides_what_is_found():
    backbone, classifier = with_head(), with_head(nn.Linear(4, 3))
    assert_close(table_of(backbone, head=True).logits, backbone(IMAGES))
    table = table_of(classifier, head=False)
    assert table.logits is None
    assert_close(table.embedding, classifier(IMAGES))


def test_table_without_logits():
    table = table_of(with_head(nn.LayerNorm(4)), IMAGES[:4], head=None)
    assert len(table) == 4
    assert table.predictions.tolist() == [-1] * 4
    assert table.fitting_labels.tolist() == [0] * 4
    labelled = table.with_labels(table.labels, np.array([1, -1, 0, 1]))
    assert labelled.take([0, 1, 2]).fitting_labels.tolist() == [1, 2, 0]
    with pytest.raises(MalcomError, match="no head"):
        _ = table.probabilities


@pytest.mark.parametrize("head", [True, False])
def test_columns_survive_taking_and_storing(head):
    network = Network(with_head(nn.Linear(4, 6), nn.Linear(6, 3)), None, IMAGES, "cpu", head=head)
    table = Extractor(network).table(TensorSource(IMAGES)).with_labels(np.arange(70), np.arange(70) % 3)
    part = table.take([5, 1])
    assert (part.labels.tolist(), part.folder_labels.tolist()) == ([5, 1], [2, 1])
    again = FeatureTable.from_arrays(part.to_arrays(), network, labels=part.labels)
    np.testing.assert_array_equal(again.embedding, table.embedding[[5, 1]])
    assert again.folder_labels.tolist() == [5, 1]
    assert (again.headless, again.head is None) == (not head, not head)
    assert Extractor(network).table(TensorSource(IMAGES[:0])).embedding.shape == (0, 6 if head else 3)


def test_batch_size_is_honoured():
    network = Network(with_head(), None, IMAGES, "cpu", batch_size=30)
    assert [size for size, _ in sweep(network, TensorSource(IMAGES), lambda out: len(out.gap))] == [
        30,
        30,
        10,
    ]
    with pytest.raises(MalcomError, match="batch size"):
        Network(with_head(), None, IMAGES, batch_size=0)
