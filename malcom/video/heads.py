"""The two detectors, their fusion and their loss. With m the mean row of a snippet:

CAAD   h = ReLU(W₁m + b)          s = sigmoid(u·dropout(h) + c)    α = tanh(u·h + c)
CSAD   e = fold(CBAM(rows))       z = v·ReLU(W₂[m; e] + b) + d     s* = sigmoid(z)    β = tanh(z)
Fused  f(x; r) = x − r·x(1 − x)   p = f(f(s; α); β) · f(f(s*; α); β)

They are functions of their weights, because sharing differentiates through a blend of two sets.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv1d, linear, relu
from torch.nn.utils.rnn import pad_sequence

from malcom.video.weights import ANOMALOUS_SHARE

DROPOUT = 0.75
TOP_SHARE = 6
VARIANCE_WEIGHT = 20.0
SMOOTHNESS_WEIGHT = 300.0
TINY = 1e-7

Tensors = Mapping[str, Tensor]


class HeadOutputs(NamedTuple):
    """The detectors' scores for N snippets, and the curvatures by which they are fused."""

    scores: dict[str, Tensor]
    """(N,) in 0..1 for "caad" and, with three rows, "csad" and "fused"."""
    curvatures: list[Tensor]
    """(N,) in −1..1: α and, with three rows, β."""


def predict(weights: Tensors, rows: Tensor, dropout: torch.Generator | None = None) -> HeadOutputs:
    """Score the snippets `rows` (N, 3 or 1, D) with `weights`. Training passes a `dropout` generator."""
    mean = rows[:, 0]
    hidden = relu(_dense(weights, "caad.hidden", mean))
    logit = noisy_logit = _dense(weights, "caad.out", hidden)[:, 0]
    if dropout is not None:
        kept = torch.rand(hidden.shape, generator=dropout) >= DROPOUT
        noisy_logit = _dense(weights, "caad.out", hidden * kept / (1 - DROPOUT))[:, 0]
    caad, alpha = noisy_logit.sigmoid(), logit.tanh()
    if rows.shape[1] == 1:
        return HeadOutputs({"caad": caad}, [alpha])

    joined = torch.cat([mean, _attend_and_fold(weights, rows)], dim=1)
    z = _dense(weights, "csad.out", relu(_dense(weights, "csad.hidden", joined)))[:, 0]
    csad, beta = z.sigmoid(), z.tanh()
    return HeadOutputs({"caad": caad, "csad": csad, "fused": fuse(caad, csad, alpha, beta)}, [alpha, beta])


def fuse(caad: Tensor, csad: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """Fuse the scores `caad` and `csad` with the curvatures `alpha` and `beta`, and return p (N,)."""
    return _bend(_bend(caad, alpha), beta) * _bend(_bend(csad, alpha), beta)


def loss(outputs: HeadOutputs, lengths: list[int], anomalous: Tensor) -> Tensor:
    """Return the scalar loss of clips that lie one after another in `outputs`.

    `lengths` counts each clip's snippets, and `anomalous` (clips,) holds its label.
    """

    def by_clip(values: list[Tensor]) -> Tensor:
        return pad_sequence(list(torch.stack(values, dim=1).split(lengths)), batch_first=True)

    scores = by_clip(list(outputs.scores.values()))  # (clips, longest, detectors), padded with 0
    length = torch.tensor(lengths)[:, None, None]
    position = torch.arange(scores.shape[1])[None, :, None]
    inside = position < length

    top_count = (length + TOP_SHARE - 1) // TOP_SHARE
    top = (scores.sort(dim=1, descending=True).values * (position < top_count) / top_count).sum(dim=1)
    likelihood = torch.where(anomalous[:, None], top, 1 - top)
    share = torch.where(anomalous, ANOMALOUS_SHARE, 1 - ANOMALOUS_SHARE)[:, None]
    cross_entropy = -(share * (likelihood.clamp(min=0) + TINY).log()).sum() / share.sum()

    deviations = (scores - scores.sum(dim=1, keepdim=True) / length) * inside
    variance = (deviations.square() / length)[~anomalous].sum() / (~anomalous).sum().clamp(min=1)

    steps = by_clip(outputs.curvatures).diff(dim=1) * inside[:, 1:]
    roughness = steps.square().sum() / inside[:, 1:].sum().clamp(min=1)
    return cross_entropy + VARIANCE_WEIGHT * variance + SMOOTHNESS_WEIGHT * roughness


def _dense(weights: Tensors, layer: str, values: Tensor) -> Tensor:
    return linear(values, weights[f"{layer}.weight"], weights[f"{layer}.bias"])


def _bend(x: Tensor, curvature: Tensor) -> Tensor:
    return x - curvature * x * (1 - x)


def _attend_and_fold(weights: Tensors, rows: Tensor) -> Tensor:
    """CBAM (Woo et al. 2018) over (N, 3, D), then a 1×1 convolution to (N, D)."""
    summaries = torch.stack([rows.amax(dim=2), rows.mean(dim=2)])
    row_gate = _dense(weights, "csad.row_gate_out", relu(_dense(weights, "csad.row_gate_in", summaries)))
    rows = rows * row_gate.sum(dim=0).sigmoid()[:, :, None]
    across_rows = torch.stack([rows.amax(dim=1), rows.mean(dim=1)], dim=1)
    gate = _convolve(across_rows, weights["csad.position_gate.weight"]) + weights["csad.position_gate.bias"]
    # The gate is the same for the three rows, so it may follow their weighted sum.
    folded = (rows * weights["csad.fold.weight"]).sum(dim=1) * gate.sigmoid()
    return relu(folded + weights["csad.fold.bias"])


def _convolve(signals: Tensor, kernel: Tensor) -> Tensor:
    """conv1d of (N, 2, D) with (1, 2, 7), to (N, D). As 2N groups it trains three times faster on a CPU."""
    count, channels, width = signals.shape
    kernels = kernel.transpose(0, 1).repeat(count, 1, 1)
    filtered = conv1d(signals.reshape(1, -1, width), kernels, padding="same", groups=count * channels)
    return filtered.view(signals.shape).sum(dim=1)
