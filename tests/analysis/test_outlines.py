import numpy as np
import pytest

from malcom.analysis.outlines import BINS, RESOLUTION, histogram, outline
from malcom.scorers.metrics import curve, evaluate


def envelope(x, y):
    """The lowest and highest point of a line in each column of a picture RESOLUTION wide."""
    columns = np.floor(x * RESOLUTION).astype(int)
    crossings = np.arange(1, RESOLUTION)
    at_edges = np.interp(crossings / RESOLUTION - 1e-12, x, y)
    columns, y = np.concatenate([columns, crossings - 1, crossings]), np.concatenate([y, at_edges, at_edges])
    low, high = np.ones(RESOLUTION + 1), np.zeros(RESOLUTION + 1)
    np.minimum.at(low, columns, y)
    np.maximum.at(high, columns, y)
    return low, high


@pytest.mark.parametrize("shift", [0, 1.5, 5])
def test_100000_scores_make_light_curves_that_look_the_same(shift):
    random = np.random.default_rng(0)
    inside, outside = random.normal(size=60_000), random.normal(shift, size=40_000)
    drawn, full, metrics = outline(inside, outside), curve(inside, outside), evaluate(inside, outside)
    np.testing.assert_allclose(envelope(drawn.roc.x, drawn.roc.y), envelope(full.fpr, full.tpr), atol=1e-6)

    precision, recall = full.precision_recall_in()
    stairs = np.repeat(recall, 2)[:-1], np.repeat(precision, 2)[1:]
    np.testing.assert_allclose(envelope(drawn.pr_in.x, drawn.pr_in.y), envelope(*stairs), atol=1e-6)

    for line, area in (
        (drawn.roc, metrics.auroc),
        (drawn.pr_in, metrics.aupr_in),
        (drawn.pr_out, metrics.aupr_out),
    ):
        assert len(line.x) <= 4 * RESOLUTION + 5
        assert np.diff(line.x) @ (line.y[1:] + line.y[:-1]) / 2 == pytest.approx(area, abs=1 / RESOLUTION)
        assert line.point_95 in zip(line.x, line.y, strict=True)
    assert drawn.roc.point_95 == pytest.approx((1 - metrics.tnr_at_tpr95, 0.95))
    assert drawn.pr_out.point_95[0] == pytest.approx(metrics.tnr_at_tpr95)


def test_equal_scores_draw_the_diagonal_and_level_precision():
    drawn = outline(np.ones(900), np.ones(100))
    assert (drawn.roc.x.tolist(), drawn.roc.y.tolist()) == ([0, 1], [0, 1])
    assert drawn.pr_in.y[1:].tolist() == [0.9, 0.9]
    assert drawn.pr_out.y[1:].tolist() == [0.1, 0.1]
    assert drawn.histogram.in_shares.max() == drawn.histogram.out_shares.max() == 1


@pytest.mark.parametrize(
    ("bend", "shift", "scale"),
    [
        (lambda z: z, 2, "linear"),
        (lambda z: 1e-9 * z, 2, "linear"),
        (lambda z: np.exp(2 * z), 2, "log"),
        (lambda z: np.exp(2 * z) - 5, 2, "compressed"),
        (lambda z: -np.exp(-2 * z), 2, "compressed"),
        (lambda z: 1e3 + z, 1e9, "compressed"),
    ],
)
def test_histograms_stay_readable_whatever_the_tails(bend, shift, scale):
    random = np.random.default_rng(1)
    inside, outside = bend(random.normal(size=5000)), bend(random.normal(shift, size=3000))
    threshold = np.quantile(inside, 0.95)
    found = histogram(inside, outside, threshold)
    assert found.scale == scale
    assert found.in_shares.max() < (0.35 if shift > 100 else 0.15)
    for scores, shares in (inside, found.in_shares), (outside, found.out_shares):
        counts = np.bincount(np.searchsorted(found.edges[1:-1], scores), minlength=BINS)
        np.testing.assert_allclose(shares, counts / len(scores))
    assert len(found.ticks) >= 2
    for score, position in [*found.ticks.items(), (threshold, found.threshold_position)]:
        assert np.interp(score, found.edges, np.arange(BINS + 1)) == pytest.approx(position, abs=0.2)
