import numpy as np
import pytest

from malcom.scorers.gaussian import Gaussian


def sample(count, width, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    mixed = random.normal(size=(count, width)) @ random.normal(size=(width, width))
    return (mixed + 3 * labels[:, None]) * np.geomspace(0.01, 10, width), labels


def fit(features, labels, **options):
    notes = []
    return Gaussian.fit(lambda: iter(np.array_split(features, 3)), labels, notes.append, **options), notes


def textbook(features, labels, diagonal=1.0):
    means = np.array([features[labels == label].mean(axis=0) for label in np.unique(labels)])
    residuals = features - means[labels]
    covariance = residuals.T @ residuals / len(features)
    covariance[np.diag_indices_from(covariance)] *= diagonal
    return means, covariance


@pytest.mark.parametrize(("count", "diagonal"), [(500, 1.0), (40, 1.0), (39, 1.05), (20, 1.05), (9, 1.05)])
def test_distances_and_contributions_follow_the_formulas(count, diagonal):
    features, labels = sample(count, 20)
    queries = sample(15, 20, seed=1)[0]
    gaussian, notes = fit(features, labels)
    means, covariance = textbook(features, labels, diagonal)
    offsets = queries[:, None] - means
    distances = np.einsum("nkd,de,nke->nk", offsets, np.linalg.inv(covariance), offsets)
    np.testing.assert_allclose(gaussian.distances(queries), distances.min(axis=1), rtol=1e-6)
    assert ["at least 40 different fitting images" in note for note in notes] == [True] * (diagonal > 1)

    values, vectors = np.linalg.eigh(covariance)
    whitening = vectors / np.sqrt(values)
    u, _, qt = np.linalg.svd(np.sqrt(np.diag(covariance))[:, None] * whitening)
    shares = (offsets[np.arange(15), distances.argmin(axis=1)] @ whitening @ qt.T @ u.T) ** 2
    np.testing.assert_allclose(gaussian.contributions(queries), shares, rtol=1e-4, atol=1e-6 * shares.max())


def test_a_nearly_dead_feature_counts_and_a_dead_one_as_if_it_had_varied_once():
    features = np.random.default_rng(0).normal(size=(1000, 3)) * [1, 1e-5, 0]
    gaussian, _ = fit(features, np.zeros(1000, int))
    faint, dead = gaussian.distances(np.array([[0, 1e-4, 0], [0, 0, 5]]))
    assert faint == pytest.approx(100, rel=0.1)
    assert dead == pytest.approx(5**2 / (1 / 3 / 1000), rel=0.1)


def test_copies_do_not_count_as_more_images():
    features, labels = sample(12, 20)
    gaussian, notes = fit(np.tile(features, (10, 1)), np.tile(labels, 10), distinct=12)
    assert "there are 12" in notes[0]
    np.testing.assert_allclose(gaussian.distances(-features), fit(features, labels)[0].distances(-features))


@pytest.mark.parametrize("copies", [1, 5])
def test_classes_without_spread_share_one_gaussian(copies):
    features = np.repeat(sample(30, 4)[0], copies, axis=0)
    gaussian, notes = fit(features, np.repeat(np.arange(30), copies))
    assert "one Gaussian" in notes[0]
    assert gaussian.distances(features).mean() == pytest.approx(4)


@pytest.mark.parametrize("predicted", [False, True])
def test_the_note_on_classes_says_what_it_counts(predicted):
    features = np.repeat(sample(30, 4)[0], 4, axis=0)
    note = fit(features, np.repeat(np.arange(30) % 20, 4), distinct=30, predicted=predicted)[1][0]
    assert "30 different fitting images (near copies count once) fall into 20 classes" in note
    assert ("the network predicts" in note) == predicted
