"""ODIN, Gram and the Mahalanobis ensemble, against their formulas written out plainly."""

import numpy as np
import pytest
import torch
from pytorch_ood.detector import ODIN
from torch import nn

import malcom
from malcom.scorers.gram import row_sums
from malcom.scorers.own_classes import split_off
from tests.core.toys import make_pair, static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
FITTING, MIXED = stripes(150, seed=0), torch.cat([stripes(9, seed=1)[0], static(4)])


def test_odin_on_a_linear_network_has_a_known_answer():
    # The logits are (0, the sum of four pixels), and the step moves each pixel by ε away from the boundary.
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.Flatten(), nn.Linear(4, 2, bias=False))
    model[0].weight.data.fill_(1)
    model[2].weight.data = torch.tensor([[0.0] * 4, [1.0] * 4])
    images = torch.tensor([0.5, -0.25])[:, None, None, None].expand(2, 1, 2, 2)
    scores = malcom.Detector(model, "odin", temperature=2, epsilon=0.25).fit(images).score(images)
    np.testing.assert_allclose(scores, -2 * np.log(2 / (1 + np.exp(-np.array([3, 2]) / 2))), rtol=1e-6)


def test_odin_gives_the_scores_of_pytorch_ood_with_a_step_in_pixels(model, pair_file):
    pixels = {"size": 12, "mean": [0.1, 0, 0], "std": [0.5, 1, 0.25]}
    pair = make_pair(model, "train.npz", "test.npz", folder=pair_file.parent, pixels=pixels)
    images = torch.cat(list(pair.features("test").batches()))
    theirs = ODIN(model, norm_std=pixels["std"])(images).double().numpy()
    np.testing.assert_allclose(pair.scores("odin", "test"), -1000 * np.log(-3 * theirs), atol=1e-3)


def plain_row_sums(maps):
    values = maps.double().flatten(2)
    sums = [(values**p @ (values**p).mT).sum(2) for p in range(1, 11)]
    return torch.cat([each.sign() * each.abs() ** (1 / p) for p, each in enumerate(sums, 1)], 1).numpy()


def test_grams_row_sums_hold_for_huge_faint_and_dead_channels():
    maps = torch.randn(3, 4, 5, 5, generator=torch.Generator().manual_seed(0))
    maps *= torch.tensor([1e4, 1, 1e-6, 0])[:, None, None]
    np.testing.assert_allclose(row_sums(maps, 10), plain_row_sums(maps), rtol=1e-3)


def test_gram_adds_up_each_layers_deviations_from_the_predicted_classes_range(model):
    detector = malcom.Detector(model, "gram").fit(*FITTING)
    fitting, held_out = (
        FITTING[0][each.indices] for each in split_off(detector.features(FITTING[0]), 0.1, 99, 0)
    )
    layers = [model.early[0], nn.Sequential(model.early, model.late[0]), model.early]
    layers.append(nn.Sequential(model.early, model.late))

    @torch.no_grad()
    def deviations(images, layer):
        known, classes = plain_row_sums(layer(fitting)), model(fitting).argmax(1).numpy()
        for values, predicted in zip(plain_row_sums(layer(images)), model(images).argmax(1), strict=True):
            low, high = known[classes == int(predicted)].min(0), known[classes == int(predicted)].max(0)
            below, above = (low - values).clip(0), (values - high).clip(0)
            yield (below / (abs(low) + 1e-6) + above / (abs(high) + 1e-6)).sum()

    expected = sum(np.array([*deviations(MIXED, it)]) / np.mean([*deviations(held_out, it)]) for it in layers)
    np.testing.assert_allclose(detector.score(MIXED), expected, rtol=1e-2, atol=1e-2)


def test_the_ensemble_weighs_each_layers_distance_after_its_own_step(model):
    detector = malcom.Detector(model, "mahalanobis-ensemble", epsilon=0.01).fit(*FITTING)
    rows, scorer = (
        split_off(detector.features(FITTING[0]), 0.2, 99, 0)[0].indices,
        detector.calibrated_.scorer,
    )
    images, labels = FITTING[0][rows], FITTING[1][rows]

    def after_step(layer):
        known = layer(images).mean((2, 3)).detach().double()
        means = torch.stack([known[labels == label].mean(0) for label in range(3)])
        precision = torch.linalg.inv((known - means[labels]).T.cov(correction=0))

        def distance(batch):
            offsets = layer(batch).mean((2, 3)).double()[:, None] - means
            return (offsets @ precision * offsets).sum(2).amin(1)

        point = MIXED.clone().requires_grad_()
        return distance(MIXED - 0.01 * torch.autograd.grad(distance(point).sum(), point)[0].sign()).detach()

    distances = np.column_stack([after_step(model.early), after_step(nn.Sequential(model.early, model.late))])
    np.testing.assert_allclose(detector.score(MIXED), distances @ scorer.weights_ + scorer.bias_, rtol=1e-2)


def test_the_ensemble_learns_nothing_from_the_images_that_calibrate(pair_file):
    pair = malcom.open_pair(pair_file, limit=40)
    assert pair.metrics("mahalanobis-ensemble", "generated:fgsm").auroc > 0.7
    scorer = pair.detector("mahalanobis-ensemble").calibrated_.scorer
    alone = type(scorer)(seed=0).fit(pair.features("train"))
    np.testing.assert_allclose(alone.weights_, scorer.weights_, rtol=1e-6)
