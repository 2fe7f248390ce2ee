import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from malcom import MalcomError
from malcom.cli import main
from malcom.federated import classification
from malcom.federated.classification import Labelled, embed, evaluate, initial_weights
from malcom.federated.settings import Experiment
from malcom.federated.sharing import Blend
from malcom.federated.splits import deal
from malcom.support.paths import assets_folder

SMALL = Experiment(sites=4, rounds=3)
LABELS = np.arange(5000) % 10


@pytest.fixture(scope="module")
def clothes():
    return Labelled.read(assets_folder() / "images" / "fashion-train.npz", 600)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("split", ["pathological", "dirichlet"])
def test_every_image_goes_to_one_site_and_sites_are_unequal(split, seed):
    parts = deal(LABELS, 20, split, seed)
    assert sorted(np.concatenate(parts)) == list(range(5000))
    counts = np.array([np.bincount(LABELS[part], minlength=10) for part in parts])
    assert 8 <= counts.sum(axis=1).min() < counts.sum(axis=1).max() / 2
    assert ((counts > 0).sum(axis=1) == 2).all() == (split == "pathological")
    assert np.median(np.sort(counts)[:, -2:].sum(axis=1) / counts.sum(axis=1)) > 0.7


def test_a_split_that_cannot_be_made_says_why():
    with pytest.raises(MalcomError, match="10 classes need at least 5 sites"):
        deal(LABELS, 4, "pathological", 0)
    with pytest.raises(MalcomError, match="50 images of 10 classes cannot be dealt out"):
        deal(LABELS[:50], 20, "dirichlet", 0)


def test_the_network_is_the_protocols():
    weights = initial_weights(3, 10, 0)
    pooled = nn.ReLU(), nn.MaxPool2d(2)
    plain = nn.Sequential(nn.Conv2d(3, 32, 5), *pooled, nn.Conv2d(32, 64, 5), *pooled)
    names = {"0": "conv1", "3": "conv2"}
    plain.load_state_dict({key: weights[names[key[0]] + key[1:]] for key in plain.state_dict()})
    pixels = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    maps = plain((torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5)
    wanted = (maps.movedim(1, 3).flatten(1) @ weights["hidden.weight"].T + weights["hidden.bias"]).relu()
    torch.testing.assert_close(embed(weights, pixels), wanted, atol=1e-5, rtol=1e-4)
    assert sum(array.numel() for array in weights.values()) == 878_538


def test_an_epoch_is_torchs_own_sgd(clothes):
    start, labels = initial_weights(1, 8, 0), torch.from_numpy(clothes.labels)
    batches = [(clothes.pixels[at : at + 10], labels[at : at + 10]) for at in (0, 10, 20)]
    plain = {name: array.clone().requires_grad_() for name, array in start.items()}
    optimizer = torch.optim.SGD(plain.values(), 0.005)
    for pixels, wanted in batches:
        optimizer.zero_grad()
        logits = embed(plain, pixels) @ plain["head.weight"].T + plain["head.bias"]
        nn.functional.cross_entropy(logits, wanted).backward()
        optimizer.step()
    torch.testing.assert_close(classification.sgd_epoch(start, batches), plain, atol=1e-7, rtol=1e-5)


def test_a_kept_gain_does_not_multiply_the_weights_anew_in_each_round():
    local, gain = torch.tensor([1.0, -3.0]), torch.tensor([2.0, 0.0])
    for _ in range(200):
        blend = Blend(local, local, torch.full((2,), 0.5), gain)
        local = blend.without_gain(blend.theta() + 0.01)
    assert local.tolist() == pytest.approx([3, -1], abs=1e-3)


@pytest.mark.slow
def test_a_blend_beats_averaging_and_only_ssala_learns_a_gain(clothes, monkeypatch):
    averaged, fedala, ssala = (
        evaluate(clothes, replace(SMALL, sharing=kind)) for kind in ("global", "fedala", "ssala")
    )
    assert ssala.accuracies[-1] > averaged.accuracies[-1] + 0.1 < fedala.accuracies[-1]
    assert (averaged.mixes == 1).all() and (fedala.gains == 1).all()
    assert fedala.mixes.min() < 1 < ssala.gains.max()
    monkeypatch.setattr(classification, "MU", 0)
    assert evaluate(clothes, SMALL).accuracies == fedala.accuracies


def test_test_images_teach_nothing(clothes):
    clothes = replace(clothes, pixels=clothes.pixels[:160], labels=clothes.labels[:160])
    parts = deal(clothes.labels, SMALL.sites, SMALL.split, SMALL.seed)
    pixels = clothes.pixels.copy()
    pixels[np.concatenate([part[round(0.75 * len(part)) :] for part in parts])] = 0
    one, other = (evaluate(it, replace(SMALL, rounds=2)) for it in (clothes, replace(clothes, pixels=pixels)))
    assert np.array_equal(one.gains, other.gains) and one.accuracies != other.accuracies


def test_the_command_prints_what_the_core_computes(clothes, tmp_path, capsys):
    file = tmp_path / "clothes.npz"
    np.savez(file, images=clothes.pixels[:120], labels=clothes.labels[:120])
    words = ["federate", "evaluate", str(file), "--sites", "4", "--rounds", "1", "--sharing", "local"]
    assert main([*words, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    wanted = evaluate(Labelled.read(file), replace(SMALL, rounds=1, sharing="local"))
    assert (report["accuracy_by_round"], report["images_by_site"]) == (
        wanted.accuracies,
        wanted.counts.tolist(),
    )
    assert main(words) == 0
    assert capsys.readouterr().out.split()[-2:] == ["1", f"{100 * report['accuracy']:.1f}"]

    np.savez(file, images=clothes.pixels)
    assert main(words) == 2
    assert "clothes.npz needs labels of two classes or more" in capsys.readouterr().err
