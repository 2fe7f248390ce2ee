"""The map of a collection's features."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from malcom.collection import projection
from malcom.collection.projection import project


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path))


def clusters(count, seed=0):
    labels = np.arange(count) % 4
    return 8 * np.eye(20)[labels] + np.random.default_rng(seed).normal(size=(count, 20)), labels


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_like_images_lie_together_whether_laid_out_placed_or_new(unit, monkeypatch):
    monkeypatch.setattr(projection, "MAX_ANCHORS", 100)
    monkeypatch.setattr(projection, "BATCH", 64)
    (features, labels), (new, new_labels) = clusters(200), clusters(40, seed=1)
    found = project(features * unit)
    before = found.points.copy()
    nearest = KNeighborsClassifier(3).fit(found.points[:100], labels[:100])
    assert nearest.score(found.points[100:], labels[100:]) == 1
    assert nearest.score(found.place(new * unit), new_labels) == 1
    assert np.array_equal(found.points, before)


def test_the_map_is_cached_and_the_same_without_the_cache(tmp_path, monkeypatch):
    features, steps = clusters(60)[0], []
    first = project(features, lambda *step: steps.append(step))
    assert steps[-1][1] == steps[-1][2]
    cached = project(features, lambda *_: pytest.fail("It was computed again."))
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "other"))
    for again in (cached, project(features)):
        assert np.array_equal(again.points, first.points)
        assert np.array_equal(again.place(features[:3]), first.place(features[:3]))


@pytest.mark.parametrize(
    "features",
    [
        *(clusters(count)[0] for count in (1, 2, 3, 5)),
        np.ones((2, 8)),
        np.ones((50, 8), np.float16),
        np.repeat(clusters(3)[0], 20, axis=0),
        np.arange(9.0)[:, None],
        np.array([[np.nan, 1], [np.inf, 2], [0, 3]]),
    ],
    ids=lambda features: str(features.shape),
)
def test_few_identical_or_broken_rows_get_a_place(features):
    found = project(features)
    for points in (found.points, found.place(features)):
        assert points.shape == (len(features), 2) and np.isfinite(points).all()
    assert found.place(features[:0]).shape == (0, 2)
