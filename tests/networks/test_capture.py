import copy
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from malcom.networks.capture import Network
from malcom.networks.placement import resolve_device
from malcom.support.errors import MalcomError, MalcomWarning

IMAGES = torch.randn(6, 3, 8, 8, generator=torch.Generator().manual_seed(0))
both_runners = pytest.mark.parametrize("tuned", [False, True])


class Net(nn.Module):
    def __init__(self, finish=lambda logits, features: logits):
        super().__init__()
        self.conv, self.norm, self.relu = (
            nn.Conv2d(3, 4, 3, padding=1),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
        )
        self.drop, self.fc = nn.Dropout(), nn.Linear(4, 5)
        self.finish = finish

    def forward(self, x):
        maps = self.relu(self.norm(self.conv(x)))
        maps += 1
        features = self.drop(maps.mean((2, 3)))
        return self.finish(self.fc(features), features)


def run(model, layers=None, tuned=True, images=IMAGES):
    return Network(model, layers, images[:1], "cpu").runner(tuned)(images)


def state_of(model):
    return (
        {name: (t.tolist(), t.stride(), t.dtype) for name, t in model.state_dict().items()},
        [
            (m.training, list(m._forward_hooks), list(m._forward_pre_hooks), set(vars(m)))
            for m in model.modules()
        ],
    )


@both_runners
def test_taps_are_safe_from_in_place_operations(tuned):
    model = Net().eval()
    _, (normed, rectified), _ = run(model, ["norm", "relu"], tuned)
    torch.testing.assert_close(normed, model.norm(model.conv(IMAGES)))
    assert normed.min() < 0
    assert torch.equal(rectified, normed.relu())


@both_runners
def test_model_in_train_mode_is_scored_in_eval_mode_and_left_as_it_was(tuned):
    model = Net()
    model.fc.eval()
    model.conv.register_forward_hook(lambda *_: None)
    before = state_of(model)
    runner = Network(model, None, IMAGES).runner(tuned)
    logits, *_ = runner(IMAGES)
    with pytest.raises(MalcomError, match="fails on images of 2×8×8"):
        runner(IMAGES[:, :2])
    assert state_of(model) == before
    torch.testing.assert_close(logits.cpu(), copy.deepcopy(model).eval()(IMAGES))
    assert torch.equal(runner(IMAGES)[0], logits)


def test_layers_reached_through_lambdas_lists_and_methods_are_the_copys():
    class Roundabout(Net):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))
            self.steps = [self.conv, lambda x: self.norm(x), self.norm.forward]

        def forward(self, x):
            self.calls += 1
            x -= 1
            for step in self.steps:
                x = step(x)
            return self.fc(x.mean((2, 3)))

    model, images = Roundabout(), IMAGES.clone()
    before = state_of(model)
    logits, *_ = run(model, ["conv", "norm"], images=images)
    assert state_of(model) == before
    assert torch.equal(images, IMAGES)
    torch.testing.assert_close(logits, model.eval()(images))


@both_runners
def test_threads_get_their_own_maps_even_from_a_model_that_keeps_state(tuned):
    class Stateful(Net):
        def forward(self, x):
            self.kept = self.conv(x)
            time.sleep(0.001)
            return self.fc(self.kept.mean((2, 3)))

    model = Stateful()
    runner = Network(model, ["conv"], IMAGES, "cpu").runner(tuned)
    expected = [runner(image[None]) for image in IMAGES]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda i: runner(IMAGES[i % 6][None]), range(600)))
    for i, result in enumerate(results):
        torch.testing.assert_close(result, expected[i % 6])
    assert not hasattr(model, "kept")


FAULTS = {
    "weights written through .data": lambda model: model.conv.weight.data[0].zero_(),
    "statistics": lambda model: model.norm.running_mean.add_(1),
    "an attribute": lambda model: setattr(model.norm, "eps", 5.0),
    "a new module": lambda model: setattr(model, "relu", nn.Tanh()),
    "a hook": lambda model: model.conv.register_forward_hook(lambda m, i, out: out * 2),
    "a hook that needs NCHW": lambda model: model.conv.register_forward_hook(
        lambda m, i, out: out.view(len(out), -1).flip(1).view_as(out)
    ),
    "a pre-hook": lambda model: model.norm.register_forward_pre_hook(lambda m, i: -i[0]),
    "pruning": lambda model: prune.l1_unstructured(model.conv, "weight", 0.5),
    "a parametrization": lambda model: parametrizations.spectral_norm(model.conv).eval(),
}


@both_runners
@pytest.mark.parametrize("fault", FAULTS)
def test_next_runner_follows_the_live_model(fault, tuned):
    model = Net().eval()
    network = Network(model, None, IMAGES, "cpu")
    healthy, *_ = network.runner(tuned)(IMAGES)
    FAULTS[fault](model)
    faulty, *_ = network.runner(tuned)(IMAGES)
    assert not torch.allclose(healthy, faulty, atol=1e-3)
    torch.testing.assert_close(faulty, model(IMAGES))


def test_removed_layer_is_named():
    model = Net()
    network = Network(model, ["relu"], IMAGES)
    del model.relu
    with pytest.raises(MalcomError, match="no longer has the layer 'relu'"):
        network.runner()


@pytest.mark.parametrize("size", [(7, 7), (14, 14), (5, 9), (1, 1)])
def test_any_rectangle(size):
    _, (maps,), _ = run(Net(), images=torch.randn(2, 3, *size))
    assert maps.shape == (2, 4, *size)


def test_images_of_another_size_are_refused():
    with pytest.raises(MalcomError, match="must be 3×8×8"):
        Network(Net(), None, IMAGES).runner()(torch.zeros(2, 3, 9, 9))


@pytest.mark.parametrize(
    "finish",
    [
        lambda logits, features: (logits, features),
        lambda logits, features: [features, logits],
        lambda logits, features: (logits.softmax(1), logits, logits.sum(), None),
        lambda logits, features: {"embedding": features, "out": logits},
        lambda logits, features: {"logits": logits + 0, "other": features * 2},
        lambda logits, features: namedtuple("Output", "logits other")(logits + 0, features * 2),
        lambda logits, features: logits[:, :, None, None],
        lambda logits, features: logits.softmax(1),
        lambda logits, features: nn.functional.log_softmax(logits, dim=1),
        lambda logits, features: logits[:, :, None, None].softmax(1).flatten(1),
        lambda logits, features: logits.sigmoid(),
    ],
)
def test_logits_are_found_in_any_output(finish):
    model = Net().eval()
    expected = model(IMAGES)
    model.finish = finish
    torch.testing.assert_close(run(model)[0], expected)


@pytest.mark.parametrize(
    "finish",
    [
        lambda logit: logit[:, 0],
        nn.Sigmoid(),
        nn.LogSigmoid(),
        torch.sigmoid_,
        lambda logit: logit.sigmoid().squeeze(),
        lambda logit: logit.sigmoid().view(-1),
    ],
)
def test_one_logit_becomes_two_classes(finish):
    model = Net().eval()
    expected = model(IMAGES)[:, 0].sigmoid()
    model.finish = lambda logits, features: finish(logits[:, :1] + 0)
    torch.testing.assert_close(run(model)[0].softmax(1)[:, 1], expected)


def test_layer_that_returns_a_tuple_is_tapped():
    class Pooling(Net):
        def forward(self, x):
            return self.fc(self.pool(self.conv(x))[0].mean((2, 3)))

    model = Pooling()
    model.pool = nn.MaxPool2d(2, return_indices=True)
    torch.testing.assert_close(run(model, ["pool"])[1][0], model.pool(model.conv(IMAGES))[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_run_in_float32(dtype):
    model = Net().to(dtype).eval()
    before = state_of(model)
    with torch.autocast("cpu"):
        logits, maps, _ = run(model)
    assert maps[0].dtype == torch.float32
    assert state_of(model) == before
    torch.testing.assert_close(logits, model.float()(IMAGES))


def test_model_that_insists_on_its_precision_keeps_it():
    model = Net().double().eval()
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    torch.testing.assert_close(run(model)[0], model(IMAGES).float())


def test_model_that_calls_view_runs_untuned():
    class Viewing(Net):
        def forward(self, x):
            return self.conv(x).view(len(x), -1)[:, :5]

    model = Viewing()
    torch.testing.assert_close(run(model)[0], model(IMAGES))


def test_auto_falls_back_to_the_cpu_when_the_model_fails_on_the_card(monkeypatch):
    # The meta device stands in for a card: it, too, refuses to mix with CPU tensors.
    monkeypatch.setattr("malcom.networks.placement.resolve_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())
    portable, tied = Net(), Net(lambda logits, features: logits + torch.ones(5))
    assert Network(portable, None, IMAGES).device.type == "meta"
    with pytest.warns(MalcomWarning, match="fails on meta.*runs on the CPU"):
        assert Network(tied, None, IMAGES).device.type == "cpu"
    assert portable.conv.weight.is_cpu


def test_data_parallel_is_seen_through():
    model = Net().eval()
    torch.testing.assert_close(run(nn.DataParallel(model), ["conv"])[0], model(IMAGES))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        pytest.param(
            lambda: torch.jit.trace(Net().eval(), IMAGES),
            "TorchScript",
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch.jit.trace is gone"),
        ),
        (lambda: Net().state_dict(), "must be a torch.nn.Module"),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3)), "one row of class scores"),
        (lambda: nn.Sequential(nn.Conv2d(1, 4, 3)), "fails on images of 3×8×8"),
        (lambda: nn.Sequential(nn.LazyConv2d(4, 3)), "without weights"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(MalcomError, match=message):
        Network(make(), None, IMAGES, head=True)


@pytest.mark.parametrize(("name", "message"), [("gpu", "not a device"), ("cuda:99", "not available")])
def test_wrong_devices(name, message):
    with pytest.raises(MalcomError, match=message):
        resolve_device(name)
