from dataclasses import replace

import numpy as np
import pytest
import torch

from malcom.federated.rules import STRATEGIES
from malcom.federated.sharing import Blend
from malcom.support.errors import MalcomError, MalcomWarning
from malcom.video import heads
from malcom.video.footage import load_footage
from malcom.video.settings import Reading, Training
from malcom.video.site import Site
from malcom.video.training import project_paths, train
from malcom.video.weights import flatten, initial_weights

pytestmark = pytest.mark.filterwarnings("ignore:Each row of an .npy")
QUICK = Training(rounds=3, steps=3, learning_rate=0.01)


@pytest.fixture
def footage(feature_sites):
    return load_footage(feature_sites(), Reading(clip_frames=30))


def final(footage, **changes):
    models = train(footage, replace(QUICK, **changes)).models
    return np.stack([flatten(model.weights) for model in models.values()])


def test_the_gradients_of_w_and_a_match_autograd():
    torch.manual_seed(0)
    blends = {}
    for name, array in initial_weights(3, 6, 0).items():
        local, shared = 0.2 * torch.randn(2, *array.shape).double()
        mix, gain = torch.rand(array.shape).double(), 2 * torch.rand(array.shape).double()
        blends[name] = Blend(local, shared, mix.requires_grad_(), gain.requires_grad_())
    theta = {name: b.gain * (b.local + b.mix * (b.shared - b.local)) for name, b in blends.items()}
    for array in theta.values():
        array.retain_grad()
    outputs = heads.predict(theta, torch.randn(10, 3, 6).double())
    heads.loss(outputs, [4, 6], torch.tensor([True, False])).backward()

    for name, blend in blends.items():
        by_mix, by_gain = blend.gradients(theta[name].grad)
        torch.testing.assert_close(blend.theta(), theta[name])
        torch.testing.assert_close(by_mix, blend.mix.grad)
        torch.testing.assert_close(by_gain, blend.gain.grad)
    assert blends["caad.hidden.weight"].mix.grad.abs().max() > 0.01


def test_a_step_has_known_values_and_is_clipped():
    local, shared, mix, gain = (torch.full((3,), value) for value in (1.0, 3.0, 0.5, 1.5))
    stepped = Blend(local, shared, mix, gain).step(torch.tensor([1.0, 100.0, -100.0]), eta=0.1, mu=0.01)
    assert stepped.mix.tolist() == pytest.approx([0.5 - 0.1 * 1.5 * 2, 0, 1])
    assert stepped.gain.tolist() == pytest.approx([1.5 - 0.01 * 2, 0, 2])


def test_mu_0_is_fedala_and_eta_0_besides_is_plain_averaging(footage):
    ssala, fedala, averaged = (final(footage, sharing=kind) for kind in ("ssala", "fedala", "global"))
    assert np.array_equal(final(footage, mu=0), fedala)
    assert np.array_equal(final(footage, mu=0, eta=0), averaged)
    assert not np.array_equal(ssala, fedala)
    assert not np.array_equal(fedala, averaged)


def test_a_blend_with_no_rates_is_the_mean_of_the_uploads_by_their_clips(footage):
    footage.sites["b"].pop()
    training = replace(QUICK, eta=0, mu=0)
    shared = initial_weights(3, 12, 0)
    for number in (1, 2, 3):  # fresh sites remember nothing, so each starts from the mean
        uploads = [Site(name, footage.clips(name), training).train(number, shared) for name in "ab"]
        counts = [upload.examples for upload in uploads]
        shared = {
            name: np.average([u.weights[name] for u in uploads], axis=0, weights=counts).astype(np.float32)
            for name in shared
        }
    assert counts[0] > counts[1]
    np.testing.assert_allclose(final(footage, eta=0, mu=0), [flatten(shared)] * 2, atol=1e-3)


def test_fedala_learns_w_and_leaves_a_at_1(footage):
    site = Site("a", footage.clips("a"), replace(QUICK, sharing="fedala"))
    site.train(1, initial_weights(3, 12, 0))
    site.train(2, initial_weights(3, 12, 1))
    assert (flatten(site.memory["gain"]) == 1).all()
    assert 0 <= flatten(site.memory["mix"]).min() < 1


def test_local_training_owes_nothing_to_other_sites(footage):
    alone = replace(footage, sites={"a": footage.sites["a"]})
    assert np.array_equal(final(footage, sharing="local")[0], final(alone, sharing="local")[0])
    assert not np.array_equal(final(footage)[0], final(alone)[0])


def test_the_seed_alone_decides(footage):
    first = final(footage, rounds=2)
    torch.manual_seed(5)
    assert np.array_equal(final(footage, rounds=2), first)
    assert not np.array_equal(final(footage, rounds=2, seed=1), first)


def test_frame_numbers_within_a_clip_do_not_reach_the_training(feature_sites):
    folder = feature_sites()
    before = final(load_footage(folder, Reading(clip_frames=30)))
    table = folder / "anomalies.csv"
    table.write_text(table.read_text().replace("51,100", "60,91"))  # the same three clips
    assert np.array_equal(final(load_footage(folder, Reading(clip_frames=30))), before)


def test_every_rule_trains_to_weights_of_its_own(feature_sites):
    footage = load_footage(feature_sites("abc"), Reading(clip_frames=30))
    footage.sites["b"].pop()
    weights = {
        name: final(footage, strategy=name, rounds=2, steps=2, sharing="global") for name in STRATEGIES
    }
    averaged = weights.pop("fedavg")
    for name, own in weights.items():
        assert np.isfinite(own).all() and not np.array_equal(own, averaged), name


def test_a_site_that_was_sent_nan_recovers_in_the_next_round(footage):
    site, start = Site("a", footage.clips("a"), QUICK), initial_weights(3, 12, 0)
    poisoned = {name: array * np.nan for name, array in start.items()}
    assert np.isnan(flatten(site.train(1, poisoned).weights)).any()
    assert np.isfinite(flatten(site.train(2, start).weights)).all()


def test_held_out_clips_set_the_threshold_and_touch_no_weight(footage):
    def finished(clips):
        site = Site("a", clips, QUICK)
        return site, site.finish(site.train(1, initial_weights(3, 12, 0)).weights)

    site, model = finished(clips := footage.clips("a"))
    assert len(site.held_out) == 8
    clips.rows[clips.snippets(site.held_out)] += 2
    _, changed = finished(clips)
    assert np.array_equal(flatten(changed.weights), flatten(model.weights))
    assert changed.thresholds != model.thresholds


def test_sites_that_cannot_learn_are_named(footage):
    for video in footage.sites["b"]:
        video.truth[:] = False
    with pytest.warns(MalcomWarning, match="site b has no anomalous clip"):
        final(footage, sharing="local")
    with pytest.raises(MalcomError, match="No training video holds an anomaly"):
        final(replace(footage, sites={"b": footage.sites["b"]}))


def test_paths_in_a_plane_keep_their_distances():
    a, b = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 2)))[0].T
    points, explained = project_paths({"x": {0: 0 * a, 1: 3 * a}, "y": {0: 0 * a, 1: 4 * b, 2: 8 * b}})
    assert explained.sum() == pytest.approx(1)
    assert points["y"][0] == pytest.approx([0, 0])
    assert np.linalg.norm(points["x"][1] - points["y"][1]) == pytest.approx(5)
