"""A channel that never fired on the fitting images counts in the score when it does."""

import numpy as np
import pytest
import torch
from torch import nn

import malcom
from tests.core.toys import stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
DEAD = 2


class Switch(nn.Module):
    """Replaces one channel by a constant `level`."""

    level = 0.0

    def forward(self, maps):
        return maps.index_fill(1, torch.tensor([DEAD]), self.level)


def switched_network():
    torch.manual_seed(0)
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 3)
    pooled[2].weight.data[:, DEAD] = 0
    return nn.Sequential(nn.Conv2d(3, 12, 3), nn.ReLU(), Switch(), *pooled)


@pytest.mark.parametrize("count", [21, 300], ids=["shrunk", "plain"])
@pytest.mark.parametrize("name", ["mahalanobis", "mahalanobis-assemble", "malcom", "malcom-fused"])
def test_images_on_which_a_dead_channel_fires_are_flagged(name, count, tmp_path):
    model, images = switched_network(), stripes(40, seed=2)[0]
    fitted = malcom.Detector(model, scorer=name, layers=["2"]).fit(*stripes(count, seed=0))
    fitted.calibrate(stripes(99, seed=1)[0]).save(tmp_path / "saved")
    loaded = malcom.load(tmp_path / "saved", model)
    assert loaded.predict(images).mean() <= 0.2
    model[2].level = float(fitted.features(images).gap.mean())
    assert loaded.predict(images).all()


def test_the_explanation_blames_the_dead_channel():
    model = switched_network()
    detector = malcom.Detector(model, scorer="malcom", layers=["2"]).fit(*stripes(300, seed=0))
    model[2].level = 0.2
    explanation = detector.explain(stripes(3, seed=1)[0][0])
    shares = explanation.contributions
    assert explanation.woken_channels == [("2", DEAD)]
    assert shares.value[shares.channel == DEAD].sum() > 0.9 * explanation.score
    assert shares.value.sum() == pytest.approx(explanation.score)


def test_a_dead_channel_that_stays_dead_changes_no_score():
    model, images = switched_network(), stripes(40, seed=2)[0]
    model[1] = nn.LeakyReLU(0.1)  # no other channel is sparse, so the textbook formula holds
    detector = malcom.Detector(model, scorer="mahalanobis", layers=["2"]).fit(
        stripes(300, seed=0)[0], torch.zeros(300)
    )
    fitting, new = (
        np.delete(detector.features(each).gap, DEAD, axis=1).astype(float)
        for each in (stripes(300, seed=0)[0], images)
    )
    offsets = new - fitting.mean(axis=0)
    expected = np.einsum("nd,de,ne->n", offsets, np.linalg.pinv(np.cov(fitting.T, bias=True)), offsets)
    np.testing.assert_allclose(detector.score(images), expected, rtol=1e-3)
