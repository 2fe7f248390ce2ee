from statistics import NormalDist

import numpy as np
import pytest

from malcom.compression import quantizer
from malcom.compression.quantizer import fit_thresholds, lloyd_max_steps, quantize
from malcom.support.errors import MalcomError

NORMAL = np.array([NormalDist().inv_cdf((i + 0.5) / 100_000) for i in range(100_000)])


def symbols_used(values, levels=4):
    samples = np.asarray(values, np.float32)[None]
    return np.bincount(quantize(samples, fit_thresholds(samples, levels))[0], minlength=levels)


def test_standard_normal():
    thresholds = fit_thresholds(NORMAL[None], 4)
    assert thresholds.dtype == np.float32
    assert thresholds[0] == pytest.approx([-0.9816, 0, 0.9816], abs=5e-4)


def test_uniform_values_get_equal_cells():
    assert fit_thresholds(np.linspace(0, 8, 8001)[None], 8)[0] == pytest.approx(range(1, 8), abs=0.01)


def test_a_tie_takes_the_lower_symbol_and_nan_the_lowest():
    values = np.array([[-1, 0, 0.5, 1, 2, 2.5, np.inf, -np.inf, np.nan]])
    assert quantize(values, [[0, 1, 2]]).tolist() == [[0, 0, 1, 1, 2, 3, 3, 0, 0]]


def test_mostly_zeros_after_a_relu_still_use_every_symbol():
    assert symbols_used(np.maximum(NORMAL - 1.5, 0)).min() > 400


@pytest.mark.parametrize("outlier", [1e4, -1e4, 1e30])
def test_an_outlier_takes_one_symbol_and_leaves_the_rest_to_the_bulk(outlier):
    counts = np.sort(symbols_used([*NORMAL[::10], outlier]))
    assert counts[0] == 1
    assert counts[1] > 2000


@pytest.mark.parametrize("value", [0, 0.1, -7e9])
def test_a_constant_channel_is_all_symbol_zero(value):
    assert symbols_used([value] * 999).tolist() == [999, 0, 0, 0]


@pytest.mark.parametrize("distinct", [[0, 1], [0, 0.001, 5], [0.1, 0.2, 0.3, 1000]])
def test_few_distinct_values_get_a_symbol_each(distinct):
    assert np.count_nonzero(symbols_used(np.repeat(distinct, 50))) == len(distinct)


@pytest.mark.parametrize("levels", [2, 3, 4, 8, 16])
def test_both_lloyd_max_conditions_hold(levels):
    random = np.random.default_rng(levels)
    samples = random.standard_t(3, (20, 700)).clip(min=random.uniform(-3, 0.5, (20, 1))).astype(np.float32)
    thresholds = fit_thresholds(samples, levels)
    for values, symbols, limits in zip(samples, quantize(samples, thresholds), thresholds, strict=True):
        means = np.array([values[symbols == symbol].mean() for symbol in range(levels)])
        assert (means[:-1] + means[1:]) / 2 == pytest.approx(limits, abs=1e-5)


def test_channels_do_not_affect_each_other(monkeypatch):
    samples = np.random.default_rng(0).exponential(size=(7, 500)) ** np.arange(7)[:, None]
    together = fit_thresholds(samples)
    monkeypatch.setattr(quantizer, "_BLOCK_VALUES", 1)
    assert np.array_equal(fit_thresholds(samples), together)


def test_steps_start_spread_out_never_get_worse_and_end_at_the_fit():
    values = np.append(np.random.default_rng(1).exponential(size=999), [0, 80])
    steps = lloyd_max_steps(values, 4)
    errors = [step.error for step in steps]
    assert steps[0].centres.tolist() == [10, 30, 50, 70]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0] / 100
    assert steps[-1].thresholds == pytest.approx(fit_thresholds(values[None])[0])


@pytest.mark.parametrize(
    ("samples", "levels", "cause"),
    [
        ([[0, 1], [2, np.nan]], 4, "Channel 1"),
        ([[np.inf]], 4, "Channel 0"),
        ([1, 2], 4, "channels, samples"),
        ([[]], 4, "at least one"),
        ([[1, 2]], 1, "levels"),
    ],
)
def test_refusals(samples, levels, cause):
    with pytest.raises(MalcomError, match=cause):
        fit_thresholds(samples, levels)


def test_thresholds_of_another_layer_are_refused():
    with pytest.raises(MalcomError, match=r"\(3, 5\) and \(1, 3\)"):
        quantize(np.zeros((3, 5)), np.zeros((1, 3)))
