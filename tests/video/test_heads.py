import math

import numpy as np
import pytest
import torch
from torch import nn

from malcom.video import heads
from malcom.video.weights import ANOMALOUS_SHARE, initial_weights


def random_weights(rows, width):
    generator = torch.Generator().manual_seed(0)
    shapes = {name: array.shape for name, array in initial_weights(rows, width, 0).items()}
    return {name: 0.2 * torch.randn(shape, generator=generator).double() for name, shape in shapes.items()}


def plain_snippet(w, rows):
    """One snippet, formula by formula, with torch's own convolutions."""

    def dense(layer, x):
        return w[f"{layer}.weight"] @ x + w[f"{layer}.bias"]

    def conv(layer, x, padding):
        return nn.functional.conv1d(x, w[f"{layer}.weight"], w[f"{layer}.bias"], padding=padding)

    def gate(x):
        return dense("csad.row_gate_out", dense("csad.row_gate_in", x).relu())

    def f(x, r):
        return x - r * x * (1 - x)

    logit = dense("caad.out", dense("caad.hidden", rows[0]).relu())
    attended = rows * (gate(rows.amax(1)) + gate(rows.mean(1))).sigmoid()[:, None]
    attended = (
        attended * conv("csad.position_gate", torch.stack([attended.amax(0), attended.mean(0)]), 3).sigmoid()
    )
    e = conv("csad.fold", attended, 0).relu()[0]
    z = dense("csad.out", dense("csad.hidden", torch.cat([rows[0], e])).relu())
    s, alpha, s_star, beta = logit.sigmoid(), logit.tanh(), z.sigmoid(), z.tanh()
    return torch.cat([s, s_star, f(f(s, alpha), beta) * f(f(s_star, alpha), beta), alpha, beta])


@pytest.mark.parametrize("width", [1, 5, 16])
def test_the_batched_detectors_are_the_formulas(width):
    weights = random_weights(3, width)
    weights["csad.fold.bias"] = weights["csad.fold.bias"].abs()  # so that the ReLU passes something
    rows = torch.randn(9, 3, width, generator=torch.Generator().manual_seed(1)).double()
    outputs = heads.predict(weights, rows)
    found = torch.stack([*outputs.scores.values(), *outputs.curvatures], dim=1)
    assert list(outputs.scores) == ["caad", "csad", "fused"]
    torch.testing.assert_close(found, torch.stack([plain_snippet(weights, snippet) for snippet in rows]))


def test_one_row_runs_caad_alone():
    outputs = heads.predict(random_weights(1, 6), torch.ones(2, 1, 6).double())
    assert list(outputs.scores) == ["caad"]
    assert len(outputs.curvatures) == 1


def test_dropout_drops_three_quarters_of_s_and_nothing_of_alpha():
    weights = {name: torch.zeros_like(array) for name, array in random_weights(1, 2).items()}
    weights["caad.hidden.bias"] += 1
    weights["caad.out.weight"] += 1 / 128
    outputs = heads.predict(weights, torch.zeros(4000, 1, 2).double(), torch.Generator().manual_seed(0))
    logits = outputs.scores["caad"].logit()
    assert logits.mean() == pytest.approx(1, abs=0.01)
    assert logits.var() == pytest.approx(0.75 / 0.25 / 128, rel=0.1)
    assert outputs.curvatures[0].tolist() == pytest.approx([math.tanh(1)] * 4000)


def test_fusion_has_known_values_and_is_not_monotone():
    def fused(logit):
        logit = torch.tensor(logit)
        return float(heads.fuse(logit.sigmoid(), logit.sigmoid(), logit.tanh(), logit.tanh()))

    assert fused(0.0) == 0.25
    assert fused(-3.0) < fused(-2.0) < fused(-1.0) > fused(0.0) > fused(0.75) < fused(3.0)
    # f(f(0.5; 1); −1) = f(0.25; −1) = 0.4375, and f(f(1; 1); −1) = 1.
    assert heads.fuse(*torch.tensor([0.5, 1.0, 1.0, -1.0])) == 0.4375


def test_the_loss_of_ragged_clips_is_the_plain_sum():
    lengths, labels = [1, 6, 7, 13, 2], np.array([True, False, True, False, False])
    random = np.random.default_rng(0)
    scores, curvatures = (
        random.uniform(0.05, 0.95, (3, sum(lengths))),
        random.uniform(-1, 1, (2, sum(lengths))),
    )

    def clips(values):
        return np.split(values, np.cumsum(lengths)[:-1])

    expected = 0
    for values in scores:
        tops = np.array([np.sort(clip)[::-1][: math.ceil(len(clip) / 6)].mean() for clip in clips(values)])
        shares = np.where(labels, ANOMALOUS_SHARE, 1 - ANOMALOUS_SHARE)
        expected += np.average(-np.log(np.where(labels, tops, 1 - tops)), weights=shares)
        expected += 20 * np.array([clip.var() for clip in clips(values)])[~labels].mean()
    for values in curvatures:
        expected += 300 * np.mean(np.concatenate([np.diff(clip) for clip in clips(values)]) ** 2)

    outputs = heads.HeadOutputs(
        dict(zip("abc", torch.tensor(scores), strict=True)), list(torch.tensor(curvatures))
    )
    assert heads.loss(outputs, lengths, torch.tensor(labels)).item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("score", [0.0, 1.0])
@pytest.mark.parametrize("anomalous", [False, True])
def test_the_loss_is_finite_for_saturated_scores_of_single_snippets(score, anomalous):
    outputs = heads.HeadOutputs({"caad": torch.tensor([score])}, [torch.ones(1)])
    assert heads.loss(outputs, [1], torch.tensor([anomalous])).isfinite()
