"""Which networks go to the browser, and whose weights."""

import json
import re

import pytest
import torch
from torch import nn

import malcom
from malcom.cli import main
from malcom.support.paths import assets_folder
from malcom_dashboard import engine, server
from tests.browser.results import small_pair_file
from tests.core.toys import make_model, static, stripes
from tests.dashboard.exported import unpacked

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture(autouse=True)
def own_cache_on_loopback(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path_factory.getbasetemp() / "engine-cache"))
    monkeypatch.setattr(server.Settings, "exposed", False)


def toy_pair(model=None, **more):
    sets = stripes(90, 0), stripes(80, 1), {"Static": static(30)}
    return malcom.pair_from_memory(model or make_model(), *sets, mean=0, std=1, **more)


def toy_with(operation):
    model = make_model()
    model.early.append(last := nn.Identity())
    last.forward = operation
    return toy_pair(model, layers=["late"])


def through_a_view(x):
    x = x.clone()
    x[:, :2] *= 2
    return x


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (lambda x: x.cumsum(2).softmax(1), "uses cumsum, softmax"),
        (lambda x: x + torch.conv_transpose2d(x, torch.ones(5, 5, 1, 1)), "uses conv_transpose2d"),
        (lambda x: x + x.max(1, keepdim=True).indices, "uses max"),
        (lambda x: x if x.sum() > 0 else -x, "branches on its values"),
        (through_a_view, "changing a tensor through a view"),
        (lambda x: x + torch.tensor(x.tolist()), "change from one image to the next"),
    ],
)
def test_what_the_browser_lacks_is_named_before_any_work(tmp_path, operation, cause):
    pair = toy_with(operation)
    assert cause in engine.served(pair)["missing"]
    with pytest.raises(malcom.MalcomError, match=cause):
        malcom.export(pair, tmp_path / "toy.html", live=True)
    assert not pair.is_ready("train") and not list(tmp_path.iterdir())


def test_an_operation_whose_result_is_not_used_does_no_harm():
    assert "url" in engine.served(toy_with(lambda x: (x.cumsum(2), x)[1]))


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_NUMBERS", "too large"), ("MAX_MULTIPLICATIONS", "too slow")]
)
def test_a_network_past_a_limit_is_refused_before_any_work(tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(engine, limit, 1000)
    pair = toy_pair()
    with pytest.raises(malcom.MalcomError, match=f"{cause}.*the limit is"):
        malcom.export(pair, tmp_path / "toy.html", live=True)
    assert not pair.is_ready("train")


def test_a_live_file_cannot_be_without_pictures(tmp_path):
    with pytest.raises(malcom.MalcomError, match="reference image"):
        malcom.export(toy_pair(), tmp_path / "toy.html", images=0, live=True)


def test_a_rerun_gets_the_same_address_and_a_remote_visitor_only_public_weights(monkeypatch):
    own, built_in = toy_pair(), malcom.open_pair("mnist", fit_size=100, limit=20)
    assert engine.served(own) == engine.served(own) != engine.served(built_in)
    monkeypatch.setattr(server.Settings, "exposed", True)
    assert list(engine.served(own)) == ["missing"] and list(engine.served(built_in)) == ["url"]


def test_only_the_offline_pairs_are_live_unasked(tmp_path):
    offline = [name for name in malcom.builtin_pairs() if name != "imagenette"]
    live = [name for name in offline if engine.is_offline_pair(malcom.open_pair(name))]
    assert sorted(live) == ["fashion", "fashion-densenet", "mnist"]
    text = re.sub(
        r'"(?=images/|weights/)', f'"{assets_folder()}/', (assets_folder() / "fashion.toml").read_text()
    )
    (tmp_path / "fashion.toml").write_text(text)
    assert not engine.is_offline_pair(malcom.open_pair(tmp_path / "fashion.toml"))
    assert not engine.is_offline_pair(toy_pair(name="fashion"))


def test_the_server_thins_a_large_layers_maps_but_for_the_oddest_and_the_one_asked_for(monkeypatch):
    pair = toy_pair()
    pixels = pair.pixels("Static", [0])[0]
    whole = engine.run(pair, pixels, 0.05)["layers"][0]["channels"]
    monkeypatch.setattr("malcom_dashboard.engine.plain.SENT_CELLS", 2 * 144)

    def sent(wanted):
        channels = engine.run(pair, pixels, 0.05, wanted)["layers"][0]["channels"]
        for channel, full in zip(channels, whole, strict=True):
            step = 1 if "symbols" in channel else 2
            assert (channel["map"] == full["map"][::step, ::step]).all()
        return {number for number, channel in enumerate(channels) if "symbols" in channel}

    other = min({*range(5)} - sent(None))
    assert len(sent(None)) == 2 and sent((0, other)) == sent(None) | {other}


@pytest.mark.slow
def test_a_users_weights_go_into_a_file_only_with_live(tmp_path, capsys):
    file = small_pair_file(tmp_path)
    file.write_text(file.read_text().replace('Broken = "broken.npz"', 'Noise = "generated:uniform-noise"'))
    head = engine.packed(malcom.open_pair(file).network.head_weights[0])["base64"]
    for flags in ([], ["--live"]):
        assert main(["export", str(file), "--out", str(tmp_path / "small.html"), "--images=1", *flags]) == 0
        content = unpacked((tmp_path / "small.html").read_text(encoding="utf-8"))
        said = ["s weights" in text for text in (capsys.readouterr().out, content["body"])]
        assert [head in json.dumps(content), *said] == [bool(flags)] * 3
