"""The leaderboard: its means, its bootstrap against a plain one, its ties and its failures."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import malcom
from malcom.analysis.bootstrap import resampled_aurocs
from malcom.analysis.comparison import Contender, judge
from malcom.analysis.leaderboard import leaderboard, rank
from malcom.pairs import judging

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
SETS = {"a": "near", "b": "far", "c": "far"}


def entrant(name, shift, noise=0.0, paired=True, tests=150, sizes=(101, 200, 77)):
    images, own = np.random.default_rng(0), np.random.default_rng(len(name))

    def draw(count):
        return images.normal(size=count) + noise * own.normal(size=count)

    inside = draw(tests)
    return {
        ood: Contender(name, inside, draw(size) + shift * (1 + number / 2), paired)
        for number, (ood, size) in enumerate(zip(SETS, sizes, strict=True))
    }


def plain_auroc(inside, outside):
    return roc_auc_score([0] * len(inside) + [1] * len(outside), np.r_[inside, outside])


def test_the_means_are_those_of_the_sets():
    given = entrant("one", 0.5)
    a, b, c = (plain_auroc(each.in_scores, each.out_scores) for each in given.values())
    (placing,) = rank([given], SETS)
    found = placing.near.value, placing.far.value, placing.overall.value
    assert found == pytest.approx((a, (b + c) / 2, (a + b + c) / 3))
    assert (placing.rank, placing.rank_range, placing.ties_leader) == (1, (1, 1), True)
    assert rank([given], {"b": "far"})[0].near is None


def test_the_interval_is_that_of_a_plain_bootstrap_with_one_test_resample_for_all_sets():
    # Few test images: resampling them anew for each set would shrink the interval by about √3.
    given, generator = entrant("one", 0.5, tests=21), np.random.default_rng(1)
    means = []
    for _ in range(1000):
        inside = generator.choice(given["a"].in_scores, 21)
        outsides = (generator.choice(each.out_scores, len(each.out_scores)) for each in given.values())
        means.append(np.mean([np.mean(outside[:, None] > inside) for outside in outsides]))
    overall = rank([given], SETS)[0].overall
    assert (overall.low, overall.high) == pytest.approx(np.quantile(means, [0.025, 0.975]), abs=0.015)


def test_sets_of_any_size_meet_the_same_test_resample():
    few, many = (resampled_aurocs([(np.arange(21.0), np.full(size, 9.5))]) for size in (3, 1001))
    np.testing.assert_allclose(few, many)


def test_an_auroc_has_one_interval_on_the_leaderboard_and_among_the_metrics():
    field = [entrant("ours", 0.5), entrant("theirs", 0.7, 0.3, paired=False)]
    standings = {each.name: each.auroc for each in judge([each["a"] for each in field], seed=4)}
    assert {each.name: each.overall for each in rank(field, {"a": "near"}, seed=4)} == standings
    assert {each.name: each.near for each in rank(field, SETS, seed=4)} == standings


def test_ties_and_rank_ranges():
    field = [entrant("weak", 0.2), entrant("best", 1.0), entrant("close", 1.0, 0.05), entrant("same", 0.2)]
    placings = {each.name: each for each in rank(field, SETS)}
    assert [each.rank for each in placings.values()] == [1, 2, 3, 3]
    assert (placings["best"].ties, placings["weak"].ties) == (("close",), ("same",))
    assert [each.rank_range for each in placings.values()] == [(1, 2), (1, 2), (3, 4), (3, 4)]
    assert [each.ties_leader for each in placings.values()] == [True, True, False, False]


def test_pairing_tells_a_small_steady_lead_from_noise():
    assert rank([entrant("first", 1.05), entrant("second", 1.0)], SETS)[0].ties == ()
    assert rank([entrant("first", 1.05), entrant("second", 1.0, paired=False)], SETS)[0].ties == ("second",)


def test_two_detectors_of_one_name_are_refused():
    with pytest.raises(malcom.MalcomError, match="Two detectors are named one"):
        rank([entrant("one", 1), entrant("one", 2)], SETS)


def test_a_pair_ranks_what_runs_and_names_the_rest(pair_file):
    class Broken(malcom.Scorer):
        def ood_score(self, table):
            return 1 / 0

    pair = malcom.open_pair(pair_file)
    reversed_ = {
        ood: Contender("reversed", -pair.scores("malcom", "test"), -pair.scores("malcom", ood))
        for ood in pair.ood_sets
    }
    partial = {"elsewhere": Contender("partial", np.zeros(3), np.ones(3))}
    board = leaderboard(pair, [Broken, "MALCOM"], outside=[reversed_, partial])
    ours, theirs = board.placings
    assert ours.aurocs == {ood: pair.metrics("malcom", ood).auroc for ood in pair.ood_sets}
    assert (ours.name, ours.overall.value) == ("malcom", pytest.approx(1 - theirs.overall.value))
    assert (ours.fit_seconds, ours.score_seconds) == judging.seconds(pair, "malcom", ["test", *pair.ood_sets])
    assert (ours.fit_seconds > 0, theirs.fit_seconds, theirs.score_seconds) == (True, None, None)
    assert "ZeroDivisionError" in board.failures["Broken"]
    assert board.failures["partial"].startswith("partial has no scores for")


def test_only_a_new_detector_is_resampled_and_it_meets_the_same_resamples(monkeypatch):
    field = [entrant("x", 0.31), entrant("yy", 0.32, paired=False), entrant("zzz", 0.33, 0.1)]
    rank(field[:2], SETS)
    resampled = []

    def counted(sides, *more):
        resampled.extend(sides)
        return resampled_aurocs(sides, *more)

    monkeypatch.setattr("malcom.analysis.comparison.resampled_aurocs", counted)
    rank(field, SETS)
    assert len(resampled) == len(SETS)
    first, last = field[0]["a"], field[2]["a"]
    together = resampled_aurocs([(each.in_scores, each.out_scores) for each in (first, last)])
    np.testing.assert_array_equal([each.resampled for each in judge([first, last])], together)
