"""The lessons' numbers, against the rest of the core and against plain formulas."""

import numpy as np
import pytest

import malcom
from malcom.analysis.inspection import inspect_reference
from malcom_dashboard.pages.learn.compute import chain, confidence, maps, plane, scores


def test_answers_run_from_the_surest_to_the_least_sure(pair):
    result = confidence.overconfidence(pair, "Static")
    best = pair.features("Static").probabilities.max(axis=1)
    shown = [answer.probabilities.max() for answer in result.answers]
    assert shown == sorted(shown, reverse=True)
    assert (shown[0], shown[-1]) == (best.max(), best.min())
    assert (result.sure, result.total) == ((best >= 0.9).sum(), 30)
    assert np.array_equal(result.answers[0].pixels, pair.pixels("Static", [best.argmax()])[0])


def test_an_altered_image_that_keeps_its_class_is_not_shown_as_a_mistake():
    pair = malcom.open_pair("mnist", fit_size=200, limit=60)
    table, result = pair.features("Blurred"), confidence.overconfidence(pair, "Blurred")
    originals = [malcom.data.generated.altered_set(pair.images("Blurred")).name(i) for i in table.indices]
    truth = {pair.images("test").name(i): label for i, label in enumerate(pair.labels("test"))}
    is_wrong = table.predictions != [truth[name] for name in originals]
    assert (result.total, result.still_right) == (is_wrong.sum(), (~is_wrong).sum()) and result.still_right
    wrong = pair.pixels("Blurred", table.indices[is_wrong])
    assert all((wrong == answer.pixels).all(axis=(1, 2, 3)).any() for answer in result.answers)


@pytest.mark.parametrize("hard", [False, True])
def test_the_chain_ends_in_the_pairs_own_verdicts(pair, hard):
    result = chain.chain(pair, "Faint", hard)
    for name, passage in (("test", result.normal), ("Faint", result.strange)):
        images = pair.pixels(name, range(len(pair.images(name))))
        (row,) = np.flatnonzero((images == passage.pixels).all(axis=(1, 2, 3)))
        assert passage.score == pair.scores("malcom", name)[row]
        assert passage.flagged == (pair.p_values("malcom", name)[row] <= 0.05)
    assert result.flagged == (pair.p_values("malcom", "Faint") <= 0.05).sum()


def test_shuffling_keeps_the_mean_and_adds_codes(pair):
    source = maps.example(pair)
    steps, row = maps.shuffles(source), inspect_reference(pair).row
    column = row.columns(source.layer).start + source.channel
    assert np.array_equal(steps[0].map, source.map)
    assert all(np.array_equal(np.sort(step.map, None), np.sort(source.map, None)) for step in steps)
    assert len({step.mean for step in steps}) == 1
    assert steps[0].mean == pytest.approx(row.gap[0, column], rel=1e-5)
    assert steps[0].length == row.c_x[0, column] < steps[-1].length


def test_scans_of_a_known_map():
    values = np.arange(16.0).reshape(4, 4)
    hilbert, rows = maps.scan(values, 2, "hilbert"), maps.scan(values, 2, "row")
    assert hilbert.signal.tolist() == malcom.hilbert_order(4, 4).tolist()
    assert (hilbert.longest_step, hilbert.patch, rows.longest_step, rows.patch) == (1, (2, 2), 3, (1, 4))
    assert maps.scan(values, 1, "row").map.tolist() == [[2.5, 4.5], [10.5, 12.5]]


@pytest.mark.parametrize("shape", [(1, 1), (5, 9), (28, 28)])
def test_resampling_keeps_the_mean(shape):
    values = np.random.default_rng(0).random(shape)
    for order in range(1, maps.HILBERT_ORDERS + 1):
        assert maps.scan(values, order, "hilbert").signal.mean() == pytest.approx(values.mean())


def test_lloyd_max_settles_on_the_thresholds_that_the_pair_uses(pair):
    fit = maps.settling(pair)
    errors = [step.error for step in fit.steps]
    assert np.all(np.diff(errors) <= 1e-12) and errors[-1] < errors[0]
    np.testing.assert_allclose(fit.steps[-1].thresholds, fit.source.thresholds, rtol=1e-6)


def test_distances_in_the_plane_follow_the_textbook_formula(pair):
    result, train = plane.plane(pair, "Static"), pair.features("train")
    column = train.columns(result.layer).start + result.channel
    fitting = np.column_stack([train.gap[:, column], train.tncd[:, column]])
    means = np.array([fitting[train.labels == label].mean(axis=0) for label in range(3)])
    inverse = np.linalg.inv(np.cov((fitting - means[train.labels]).T, bias=True))

    def squared(offsets):
        return np.einsum("ni,ij,nj->n", offsets, inverse, offsets)

    assert {visit.is_ood for visit in result.visits} == {False, True}
    for visit in result.visits:
        distances = squared(visit.point - means)
        assert (visit.distance**2, visit.nearest) == (pytest.approx(distances.min()), distances.argmin())
        ring = result.ellipse(visit.nearest, visit.distance)
        np.testing.assert_allclose(squared(ring - means[visit.nearest]), distances.min(), rtol=1e-6)


@pytest.mark.parametrize("scale", [0, 1e-6, 1, 1e9])
def test_a_sweep_runs_from_nothing_to_all(scale):
    random = np.random.default_rng(0)
    normal, strange = scale * random.chisquare(5, 300), scale * random.chisquare(9, 100)
    threshold = np.quantile(normal, 0.9)
    result = scores.sweep(normal, strange, threshold)
    assert (result.stops[0], result.stops[-1]) == (0, len(result.curve.thresholds) - 1)
    assert result.in_use in result.stops
    assert result.curve.accepted_out[result.in_use] == (strange <= threshold).sum()
    assert [result.normal.sum(), result.strange.sum()] == pytest.approx([1, 1])
    assert result.auroc == malcom.evaluate(normal, strange).auroc


def test_contests_start_where_malcom_is_farthest_behind(pair):
    result = scores.fusion(pair, ["Static", "Faint"])
    lags = {
        ood: max(pair.metrics(name, ood).auroc for name in scores.RIVALS) - pair.metrics("malcom", ood).auroc
        for ood in ("Static", "Faint")
    }
    assert [contest.lag for contest in result.contests] == sorted(lags.values(), reverse=True)


def test_a_contests_misses_are_malcoms_and_their_shares_add_up(pair):
    result = scores.fusion(pair, ["Faint"])
    (contest,) = result.contests
    missed, by_fused = (pair.p_values(name, "Faint") > 0.05 for name in ("malcom", "malcom-fused"))
    assert (contest.missed, contest.missed_by_fused) == (missed.sum(), by_fused.sum())
    assert (contest.rescued, contest.lost) == ((missed & ~by_fused).sum(), (by_fused & ~missed).sum())
    assert len(contest.examples) == scores.SHOWN_MISSES
    images = pair.pixels("Faint", range(contest.total))
    for miss in contest.examples:
        (row,) = np.flatnonzero((images == miss.pixels).all(axis=(1, 2, 3)))
        assert missed[row]
        assert sum(miss.shares) == pytest.approx(pair.scores("malcom-fused", "Faint")[row])
        assert miss.caught == (sum(miss.shares) > result.threshold)
