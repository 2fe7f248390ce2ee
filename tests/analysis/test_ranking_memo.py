"""A ranking that reuses resamples is the ranking made afresh."""

import numpy as np

from malcom.analysis import leaderboard
from malcom.analysis.comparison import Contender
from malcom.support.memo import Memo


def test_only_a_new_detector_is_resampled_and_the_placings_are_the_same(monkeypatch):
    generator, sets, memo = np.random.default_rng(0), {"a": "near", "b": "far"}, Memo()
    entrants = [
        {ood: Contender(name, inside, generator.normal(0.5, size=30), name != "y") for ood in sets}
        for name, inside in zip("xyz", generator.normal(size=(3, 40)), strict=True)
    ]
    expected = leaderboard.rank(entrants, sets)
    leaderboard.rank(entrants[:2], sets, memo=memo)
    counts, resample = [], leaderboard.judge

    def counted(sides, *more):
        counts.append(len(sides))
        return resample(sides, *more)

    monkeypatch.setattr(leaderboard, "judge", counted)
    assert leaderboard.rank(entrants, sets, memo=memo) == expected
    assert counts == [1, 1]
