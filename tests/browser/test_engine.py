"""The browser's network and detectors against PyTorch's."""

import base64
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

import malcom
import malcom_dashboard
from malcom.compression.lzw import trace as lzw_trace
from malcom.networks.architectures import build
from malcom.networks.capture import Network
from malcom.pairs import judging
from malcom_dashboard import engine
from malcom_dashboard.engine.graph import trace
from malcom_dashboard.shared.samples import table_and_maps
from tests.core.toys import make_model, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")

SOURCE = Path(malcom_dashboard.__file__).parent
SCORE_NOISE = 1e-3
"""As docs/method.md states it, for an image whose strings are the same."""
FLIP_NOISE = 0.02
# Playwright carries large values slowly, unless they are one string.
RUN_ALL = """async (text) => {
  const { network, pictures, count, rate } = unpackArrays(JSON.parse(text));
  const { run } = startEngine(network), size = pictures.length / count, found = [];
  for (let index = 0; index < count; index++) {
    const { layers, ...rest } = await run(pictures.subarray(index * size, (index + 1) * size), rate);
    const strings = layers.flatMap((it) => it.channels).map(({ symbols }) => String.fromCharCode(...symbols));
    const lengths = ["cx", "cxy", "cyx"].map((name) => layers.flatMap((layer) => [...layer[name]]));
    found.push({ ...rest, logits: [...rest.logits], lengths, strings: btoa(strings.join("")) });
  }
  return JSON.stringify(found);
}"""
AS_JSON = "(value) => JSON.stringify(value, (_, each) => (ArrayBuffer.isView(each) ? [...each] : each))"


def with_engine(browser):
    page = browser.new_page()
    for name in ("components/lzw.js", "components/engine.js", "engine/network.js"):
        page.add_script_tag(path=SOURCE / name)
    return page


@pytest.fixture(scope="module")
def page(browser):
    with with_engine(browser) as opened:
        yield opened


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path_factory.getbasetemp() / "engine-cache"))


def toy_pair(model=None, count=90, tested=True, **more):
    sets = stripes(count, 0), stripes(80, 1) if tested else None, {"Static": static(30)}
    return malcom.pair_from_memory(model or make_model(), *sets, **{"mean": 0, "std": 1} | more)


def assert_agrees_on_200_images(page, name):
    pair = malcom.open_pair(name, fit_size=700, limit=100)
    pixels = np.concatenate([pair.pixels(each, range(100)) for each in ("test", next(iter(pair.ood_sets)))])
    asked = {"network": engine.embedded(pair), "pictures": pixels, "count": len(pixels), "rate": 0.05}
    found = json.loads(page.evaluate(RUN_ALL, json.dumps(engine.packed(asked))))
    table, maps = table_and_maps(pair, pixels)
    assert np.abs(np.array([each["logits"] for each in found]) - table.logits).max() < 1e-3
    assert [each["prediction"] for each in found] == table.predictions.tolist()

    coders = pair.tables.encoder().coders
    ours = np.hstack(
        [it.symbols(own).reshape(200, -1) for it, own in zip(coders, maps.values(), strict=True)]
    )
    theirs = np.stack([np.frombuffer(base64.b64decode(each["strings"]), np.uint8) for each in found])
    starts = np.cumsum([0, *(it.order.size for it in coders for _ in range(it.channels))])[:-1]
    same = np.logical_and.reduceat(ours == theirs, starts, axis=1)
    assert same.all(axis=1).mean() > 0.8 and same.mean() > 0.998
    exact = (np.array([each["lengths"] for each in found]) == table.lengths).all(axis=1)
    assert exact[same].all()

    assert list(found[0]["verdicts"]) == ["baseline", "mahalanobis", "malcom"]
    for detector in found[0]["verdicts"]:
        expected = judging.calibrated(pair, detector).judge(table)
        score, p, flagged = np.array([[*each["verdicts"][detector].values()] for each in found]).T
        error = np.abs(score - expected["score"]) / np.maximum(np.abs(score), 1)
        kept = same.all(axis=1) | (detector != "malcom")
        assert error[kept].max() < SCORE_NOISE and error.max() < FLIP_NOISE
        assert np.mean(p == expected["p_value"]) >= 0.98 and np.array_equal(flagged, p <= 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fashion", "mnist", "fashion-densenet"])
def test_the_offline_pairs_give_pytorchs_logits_lengths_and_scores(page, name):
    assert_agrees_on_200_images(page, name)


@pytest.mark.slow
def test_firefox_gives_them_too(firefox):
    with with_engine(firefox) as page:
        assert_agrees_on_200_images(page, "fashion")


def headless():
    model = make_model()
    model.head = nn.Linear(7, 6)
    return toy_pair(model, head=False)


def with_a_dead_channel():
    model = make_model()
    model.early[1].bias.data[2] = -100
    return toy_pair(model)


def with_bgr():
    pair = toy_pair()
    preprocessing = replace(pair.preprocessing, mean=(0.1, 0.2, 0.3), std=(1, 2, 3), bgr=True)
    return malcom.Pair(replace(pair.definition, preprocessing=preprocessing), pair.settings)


def assert_alike(one, other, path="result"):
    if isinstance(one, dict):
        assert one.keys() == other.keys(), path
        for key in one:
            assert_alike(one[key], other[key], f"{path}.{key}")
    elif isinstance(one, list) and isinstance(one[0], dict):
        for each, its in zip(one, other, strict=True):
            assert_alike(each, its, path)
    elif one is None or isinstance(one, str):
        assert one == other, path
    else:
        assert one == pytest.approx(other, rel=1e-3, abs=1e-5), path


@pytest.mark.parametrize(
    ("make", "rate"),
    [
        pytest.param(toy_pair, 0.05, id="plain"),
        pytest.param(lambda: toy_pair(count=30), 0.3, id="few images"),
        pytest.param(lambda: toy_pair(tested=False), None, id="no threshold"),
        pytest.param(headless, 0.05, id="no head"),
        pytest.param(with_a_dead_channel, 0.05, id="dead channel"),
        pytest.param(lambda: toy_pair().variant(levels=9, scan="column"), 0.05, id="other strings"),
        pytest.param(with_bgr, 0.05, id="bgr"),
    ],
)
def test_the_worker_and_the_server_give_the_same_result(page, make, rate):
    pair = make()
    for name in ("test", "Static"):
        pixels = pair.pixels(name, [1])[0, ::-1]  # flipped, or it might tie with a calibration image
        sent = {"network": engine.embedded(pair), "pixels": pixels, "plain": engine.run(pair, pixels, rate)}
        both = f"""async ([text, rate]) => {{
          const {{ network, pixels, plain }} = unpackArrays(JSON.parse(text));
          const {{ milliseconds, ...fast }} = await startEngine(network).run(pixels, rate);
          return ({AS_JSON})([fast, plain]);
        }}"""
        fast, plain = json.loads(page.evaluate(both, [json.dumps(engine.packed(sent)), rate]))
        assert_alike(fast, plain)
    assert ("baseline" in fast["verdicts"]) != pair.headless
    assert fast["verdicts"]["malcom"]["flagged"] == (rate is not None)


def test_only_the_newest_picture_waits_and_a_bad_one_stops_nothing(page):
    answers = page.evaluate(
        """async (network) => {
          const { run } = startEngine(network), pixels = new Uint8Array(12 * 12 * 3);
          const burst = await Promise.all([0, 1, 2, 3].map((shade) => run(pixels.fill(80 * shade))));
          const bad = [pixels.subarray(1), Float32Array.from(pixels).fill(NaN)];
          const failures = bad.map((each) => run(each).catch(String));
          return [burst, await Promise.all(failures), await run(pixels)];
        }""",
        engine.embedded(toy_pair()),
    )
    (first, *skipped, last), failures, again = answers
    assert skipped == [None, None]
    assert first["verdicts"] != last["verdicts"] == again["verdicts"]
    assert "takes 432 pixel values, not 431" in failures[0] and "not finite" in failures[1]


def test_a_script_that_cannot_start_is_an_error_each_time(page):
    failing = "() => startEngine({ script: 'broken(' }).run(new Uint8Array(1)).catch(String)"
    assert all("could not be started" in page.evaluate(failing) for _ in range(2))


def test_lzw_cuts_the_same_phrases(page):
    random = np.random.default_rng(0)
    for levels, length in [(2, 0), (2, 1), (2, 300), (4, 784), (256, 2000), (3, 40)]:
        string = random.integers(0, levels, length).repeat(random.integers(1, 4, length)).tolist()
        phrases = page.evaluate("([string, levels]) => lzwPhrases(string, levels)", [string, levels])
        assert [tuple(phrase.values()) for phrase in phrases] == lzw_trace(string, levels)


class Does(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(*middle, channels=8):
    head = nn.Conv2d(channels, 6, 1), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(24, 4)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), *middle, *head)


def in_place(x):
    total = torch.zeros(x.shape)
    total += x
    return total.mul_(2).sub_(x.sigmoid(), alpha=3).relu_()


ACTIVATIONS = [
    *(nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(0.2, True), nn.PReLU(8), nn.ELU(0.7), nn.SELU(), nn.CELU(0.5)),
    *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(True), nn.Mish(), nn.Softplus(2), nn.Sigmoid(), nn.Tanh()),
    *(nn.Hardswish(True), nn.Hardsigmoid(), nn.Hardtanh(-0.2, 0.3)),
]
POOLS = [
    *(nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d((2, 3), 1, dilation=2)),
    *(nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)),
    *(nn.AdaptiveAvgPool2d((5, 3)), nn.AdaptiveMaxPool2d(4), nn.ReflectionPad2d((1, 2, 0, 3))),
    *(nn.ReplicationPad2d(2), nn.Upsample(scale_factor=2), nn.Upsample(size=(20, 9), mode="bilinear")),
]
NORMS = [
    *(nn.BatchNorm2d(8), nn.BatchNorm2d(8, affine=False), nn.BatchNorm2d(8, track_running_stats=False)),
    *(nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, affine=True), nn.LayerNorm([8, 13, 18])),
    nn.LocalResponseNorm(4, alpha=2),
]
CONVOLUTIONS = [
    *(nn.Conv2d(8, 8, (1, 5), (2, 1), (0, 2)), nn.Conv2d(8, 8, 3, dilation=2), nn.Conv2d(8, 8, 3, groups=8)),
    *(nn.Conv2d(8, 8, 4, padding="same", groups=2), nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect")),
    nn.Sequential(nn.Conv2d(8, 14, 3, groups=2), nn.BatchNorm2d(14), nn.Conv2d(14, 8, 1, stride=2)),
]
FUNCTIONS = [
    in_place,
    lambda x: functional.pad(x[:, 2:6, ::2, 1::3], (1, 0, 0, 2, 3, 1), value=0.5),
    lambda x: torch.cat([x[:, :, 3:], 1 - x[:, :, :2]], -2).transpose(2, 3),
    lambda x: x * x.mean((2, 3), keepdim=True).sigmoid() + x.amax(1, keepdim=True) - x.sum() / 900,
    lambda x: torch.stack(x.chunk(2, 1)[::-1], 2).flatten(1, 2) / (x.abs() + 1).sqrt(),
    lambda x: torch.max(x, 1, keepdim=True)[0] * torch.full_like(x, 0.3) + 2 / (x.max() + x.abs()),
    lambda x: functional.channel_shuffle(x[:, :4].repeat(1, 2, 1, 1), 2),
]


class SideBySide(nn.ModuleList):
    """Each part is a tapped layer, and all reach the logits."""

    def forward(self, x):
        return sum(functional.adaptive_avg_pool2d(part(x.clone()), 2) for part in self)


def side_by_side(parts):
    return around(SideBySide(map(nn.Sequential, parts))), [f"1.{number}" for number in range(len(parts))]


NETWORKS = {
    "activations": lambda: side_by_side(ACTIVATIONS),
    "pools": lambda: side_by_side(POOLS),
    "norms": lambda: side_by_side(NORMS),
    "convolutions": lambda: side_by_side(CONVOLUTIONS),
    "functions": lambda: side_by_side(list(map(Does, FUNCTIONS))),
    "probabilities": lambda: (around().extend([nn.BatchNorm1d(4), nn.LogSoftmax(1)]), None),
    "one sigmoid": lambda: (around().extend([nn.Linear(4, 1, bias=False), nn.Sigmoid()]), None),
    "channels last": lambda: (around(nn.AdaptiveAvgPool2d(1)).to(memory_format=torch.channels_last), None),
    "convnext": lambda: (
        ConvNeXt([CNBlockConfig(8, 16, 1), CNBlockConfig(16, None, 1)], layer_scale=1),
        None,
    ),
    "resnet-20": lambda: (build("resnet-20", width=4), None),
    "densenet": lambda: (build("densenet-bc-16", width=8), None),
    "mobilenet": lambda: (torchvision.models.mobilenet_v3_small(num_classes=4, width_mult=0.25), None),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", NETWORKS)
def test_any_plain_network_gives_pytorchs_maps_and_logits(page, name):
    torch.manual_seed(0)
    (model, taps), image = NETWORKS[name](), torch.randn(1, 3, 13, 18)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
        for _ in range(20):  # for batch norm's statistics
            model(torch.randn(4, 3, 13, 18))
    network = Network(model.eval(), taps, image, "cpu", head=True)
    graph, expected = trace(network), network.runner(tuned=False)(image)
    asked = {"steps": graph.steps, "image": image.numpy(), "ends": [graph.logits, *graph.maps]}
    run = f"""(text) => {{
      const {{ steps, image, ends }} = unpackArrays(JSON.parse(text)), network = buildNetwork(steps);
      network(image.toReversed());
      const results = network(image);
      return ({AS_JSON})(ends.map((end) => results[end]));
    }}"""
    found = json.loads(page.evaluate(run, json.dumps(engine.packed(asked), allow_nan=False)))
    for values, tensor in zip(found, [expected.logits, *expected.maps], strict=True):
        assert np.abs(values - tensor.numpy().ravel()).max() < 1e-4 * tensor.abs().max()
