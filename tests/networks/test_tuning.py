import gc
import weakref

import pytest
import torch
import torchvision
from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet

from malcom.networks import tuning
from malcom.networks.architectures import build
from malcom.networks.capture import Network
from malcom.networks.copies import private_copy
from malcom.networks.taps import list_layers

IMAGES = torch.randn(5, 3, 18, 22, generator=torch.Generator().manual_seed(0))


def sequence(**norm):
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, padding="same", dilation=2, groups=3),
        nn.BatchNorm2d(6, **norm),
        nn.ReLU(),
        nn.Conv2d(6, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def count_norms(monkeypatch, action):
    calls, original = [], nn.functional.batch_norm
    with monkeypatch.context() as patch:
        patch.setattr(nn.functional, "batch_norm", lambda *a, **k: calls.append(1) or original(*a, **k))
        return action(), len(calls)


@pytest.mark.parametrize(
    ("make", "norms_left"),
    [
        (lambda: build("resnet-14"), 0),
        (lambda: build("resnet-34", width=4), 0),
        (lambda: build("densenet-bc-16"), 3),
        (lambda: ResNet(Bottleneck, [1, 1, 1, 1], width_per_group=4), 0),
        (lambda: torchvision.models.mobilenet_v2(width_mult=0.25), 0),
        (lambda: pytest.importorskip("timm").create_model("resnet10t", channels=(8, 8, 8, 8)), 1),
        (sequence, 1),
        (lambda: sequence(affine=False), 1),
    ],
)
def test_tuned_runner_folds_norms_and_agrees_with_the_model(make, norms_left, trained, monkeypatch):
    monkeypatch.setattr(tuning, "_DENSE_BYTES", 200_000)  # So that a batch is split, unevenly.
    model = trained(make())
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    network = Network(model, None, IMAGES, "cpu", head=True)
    runner = network.runner()
    outputs, norms = count_norms(monkeypatch, lambda: runner(IMAGES))
    assert norms == norms_left
    torch.testing.assert_close(outputs, network.runner(tuned=False)(IMAGES), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(outputs[0], model(IMAGES), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_copy_that_was_moved_to_another_precision_is_tuned_too(trained, monkeypatch):
    runner = Network(trained(build("resnet-8")).double(), None, IMAGES, "cpu").runner()
    assert count_norms(monkeypatch, lambda: runner(IMAGES))[1] == 0


@pytest.mark.parametrize("make", [lambda: build("resnet-8"), lambda: build("densenet-bc-10"), sequence])
def test_a_hook_on_any_layer_survives_tuning(make, trained):
    model = trained(make())
    for layer in list_layers(model, IMAGES):
        if "+" in layer.name:
            continue
        hook = model.get_submodule(layer.name).register_forward_hook(lambda m, i, out: out.abs() + 1)
        tuned = private_copy(model)
        with torch.no_grad():
            tuning.tune(tuned, set())
            torch.testing.assert_close(tuned(IMAGES), model(IMAGES), atol=1e-4, rtol=1e-4)
        hook.remove()


def test_tapped_convolution_is_not_folded(trained, monkeypatch):
    model = trained(build("resnet-8"))
    runner = Network(model, ["layer1.0.conv1"], IMAGES, "cpu").runner()
    (_, (maps,), _), norms = count_norms(monkeypatch, lambda: runner(IMAGES))
    assert norms == 2  # the tapped block's
    expected = model.layer1[0].conv1(model.bn1(model.conv1(IMAGES)).relu())
    torch.testing.assert_close(maps, expected, atol=1e-4, rtol=1e-4)


def test_code_that_reaches_into_a_sequence_sees_its_layers_unfolded(trained):
    class Reaching(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = sequence()

        def forward(self, x):
            return self.body(x) + self.body[0](x).mean((2, 3))[:, :4] + self.body[:1](x).amax((2, 3))[:, :4]

    model = trained(Reaching())
    tuned = private_copy(model)
    with torch.no_grad():
        tuning.tune(tuned, set())
        torch.testing.assert_close(tuned(IMAGES), model(IMAGES))


def test_folded_weights_are_freed_with_their_runner(monkeypatch):
    network = Network(build("resnet-8"), None, IMAGES, "cpu")
    folded, fold = [], tuning._convolution

    def watched_fold(*layers):
        step = fold(*layers)
        folded.append(weakref.ref(step))
        return step

    monkeypatch.setattr(tuning, "_convolution", watched_fold)
    gc.disable()
    try:
        network.runner()(IMAGES)
        assert folded
        assert not any(step() for step in folded)
    finally:
        gc.enable()


def test_tuning_that_changes_results_is_dropped(trained, monkeypatch):
    monkeypatch.setattr(tuning, "_scale_and_shift", lambda norm: (norm.weight, norm.bias))
    model = trained(build("resnet-8"))
    logits, *_ = Network(model, None, IMAGES, "cpu").runner()(IMAGES)
    torch.testing.assert_close(logits, model(IMAGES))
