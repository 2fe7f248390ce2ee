"""A channel that fired on few of the fitting images does not lift normal images above OOD ones."""

import numpy as np
import pytest

from malcom.scorers.gaussian import Gaussian


def fit(features, **options):
    return Gaussian.fit(lambda: iter([features]), np.zeros(len(features), int), lambda _: None, **options)


def fired_faintly_once(count, width):
    features = np.random.default_rng(0).normal(size=(count, width))
    features[:, 0] = 0
    features[0, 0] = 1e-3
    return features


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize(("count", "width"), [(60, 200), (60, 40), (60, 25)])
def test_an_ordinary_firing_scores_below_ood_images_and_a_strong_one_above_normal_ones(count, width, copies):
    gaussian = fit(np.tile(fired_faintly_once(count, width), (copies, 1)), distinct=count)
    normal = np.random.default_rng(1).normal(size=(100, width))
    ood = 5 * normal
    normal[:, 0], ood[:, 0] = 1, 0
    woken = normal.copy()
    woken[:, 0] = 30
    assert gaussian.distances(normal).max() < gaussian.distances(ood).min()
    assert gaussian.distances(normal).max() < gaussian.distances(woken).min()


def test_one_firing_among_few_images_gives_four_fifths_of_the_layers_variance():
    features = fired_faintly_once(60, 200)
    query = features.mean(axis=0) + np.eye(200)[:1]
    expected = 1 / (0.05 * 0.8 * features.var(axis=0).mean())
    assert fit(features).distances(query) == pytest.approx([expected], rel=0.02)


def test_channels_that_stayed_dead_by_chance_among_sparse_ones_do_not_hide_ood_images():
    random = np.random.default_rng(0)
    features = random.exponential(size=(340, 200))
    features[:, :100] *= 3 * (random.random((340, 100)) < 0.02)
    gaussian, normal = fit(features[:40]), features[40:]
    shifted = normal + 5 * (np.arange(200) >= 100) * random.choice([-1, 1], normal.shape)
    assert np.quantile(gaussian.distances(normal), 0.99) < np.median(gaussian.distances(shifted))


def test_a_faint_channel_that_varies_on_all_images_keeps_its_own_scale():
    features = np.random.default_rng(0).normal(size=(60, 200))
    scales = np.r_[1e-4, np.ones(199)]
    np.testing.assert_allclose(
        fit(features * scales).distances(-features * scales), fit(features).distances(-features)
    )
