"""Scorers on fitting images that hold near copies or a rare class. No network runs."""

from dataclasses import replace

import numpy as np
import pytest

import malcom
from malcom.detectors.calibrated import fit_scorer
from malcom.scorers.fused import FusedScorer
from malcom.scorers.gaussian import Shrunk
from malcom.scorers.kernel_probe import KernelProbeScorer
from malcom.scorers.mahalanobis import MahalanobisScorer
from malcom.scorers.malcom_scaled import MalcomScaledScorer
from malcom.scorers.metrics import evaluate
from malcom.scorers.own_classes import own_outputs
from malcom.table import FeatureTable, Layer

WIDTH, CLASSES = 48, 6
CENTRES = 1.2 * np.random.default_rng(0).normal(size=(CLASSES + 1, WIDTH))
MIXES = np.random.default_rng(1).normal(size=(CLASSES + 1, 10, WIDTH)) / 4


def images(classes, seed, head=False):
    """Each class varies mostly in ten directions of its own. The last centre is no class of the head."""
    random, count = np.random.default_rng(seed), len(classes)
    gap = 2 + CENTRES[classes] + np.einsum("nk,nkd->nd", random.normal(size=(count, 10)), MIXES[classes])
    gap = (gap + random.normal(0, 0.6, gap.shape)).astype(np.float32)
    logits = (gap - 2) @ CENTRES[:CLASSES].T - np.square(CENTRES[:CLASSES]).sum(axis=1) / 2
    return FeatureTable(
        (Layer("maps", WIDTH, 8, 8),),
        (logits / 8).astype(np.float32) if head else None,
        gap,
        classes if head else np.full(count, -1),
        np.arange(count),
        lengths=(random.integers(0, 9, (count, 3, WIDTH)) + np.array([[20], [40], [40]])).astype(np.uint16),
        reference_lengths=np.full(WIDTH, 24),
        folder_labels=classes,
    )


def balanced(count, seed, head=False):
    return images(np.arange(count) % CLASSES, seed, head)


def bursts(table, frames):
    """Each image `frames` times with a little noise, in no order."""
    random = np.random.default_rng(frames)
    copies = table.take(random.permutation(np.repeat(np.arange(len(table)), frames)))
    gap = copies.gap + random.normal(0, 0.02, copies.gap.shape).astype(np.float32)
    return replace(copies, gap=gap, embedding=None)


def test_the_fusion_is_as_surprised_by_new_images_whether_or_not_it_was_fitted_on_bursts():
    scenes, new = balanced(300, seed=2), balanced(200, seed=3)
    plain, copied = (FusedScorer().fit(table).shares(new) for table in (scenes, bursts(scenes, 4)))
    assert np.median(sum(copied.values())) == pytest.approx(np.median(sum(plain.values())), rel=0.3)


@pytest.mark.parametrize("frames", [3, 20])
def test_near_copies_do_not_narrow_the_probe(frames):
    scenes = balanced(60, seed=2)
    plain, copied = (KernelProbeScorer(k=8).fit(table) for table in (scenes, bursts(scenes, frames)))
    assert copied.width_ == pytest.approx(plain.width_, rel=0.05)


def test_near_copies_do_not_count_as_enough_images_for_a_plain_covariance():
    scenes, new = balanced(42, seed=2), balanced(50, seed=3)
    plain, copied = (fit_scorer(MahalanobisScorer(), table).scorer for table in (scenes, bursts(scenes, 5)))
    assert [(type(note), "there are 42" in note) for note in copied.notes_] == [(Shrunk, True)]
    np.testing.assert_allclose(copied.score_table(new), plain.score_table(new), rtol=0.1)


def test_near_copies_do_not_outvote_the_prior_on_a_classs_spread():
    scenes = balanced(60, seed=2)
    plain, copied = (MalcomScaledScorer().fit(table) for table in (scenes, bursts(scenes, 10)))
    assert np.ptp(copied.spreads_) == pytest.approx(np.ptp(plain.spreads_), rel=0.2)


def test_copies_of_one_image_are_no_evidence_that_the_network_knows_its_class():
    scenes = replace(balanced(6, seed=2), logits=np.eye(20, dtype=np.float32)[:6])
    copied = replace(scenes.take(np.repeat(np.arange(6), 3)), groups=np.repeat(np.arange(6), 3))
    assert own_outputs(copied).tolist() == []
    assert own_outputs(replace(copied, groups=np.arange(18))).tolist() == list(range(6))


def with_rare_class(count, rare, seed, head):
    classes = np.delete(np.arange(CLASSES), rare)[np.arange(count) % (CLASSES - 1)]
    classes[:: round(1 / 0.007)] = rare
    return images(classes, seed, head)


@pytest.mark.slow
@pytest.mark.parametrize(("rare", "head"), [(0, True), (4, False)], ids=["own classifier", "backbone"])
def test_a_rare_class_keeps_the_false_alarm_rate(rare, head):
    held_out, test = (with_rare_class(400, rare, seed, head) for seed in (5, 6))
    fitted = fit_scorer(FusedScorer(), with_rare_class(1500, rare, 4, head), held_out).scorer
    fused = FusedScorer()
    fused.restore(*fitted.state())
    threshold = np.quantile(fused.score_table(held_out), 0.95)
    members = images(np.full(200, rare), 7, head)
    scores = fused.score_table(members)
    uneven = fused.join({name: part.score_table(members) for name, part in fused.parts_.items()})
    assert np.mean(uneven > threshold) > 0.25
    assert np.mean(scores > threshold) <= 0.12
    np.testing.assert_allclose(sum(fused.shares(members).values()), scores)
    unseen = images(np.full(200, CLASSES), 8, head)
    assert evaluate(fused.score_table(test), fused.score_table(unseen)).auroc > 0.99


def test_only_a_class_that_is_too_small_to_measure_is_warned_of():
    def notes(size):
        fused = fit_scorer(
            FusedScorer(), images(np.repeat([0, 1, 2], [110, 110, size]), 2), balanced(200, 3)
        ).scorer
        return [note for note in fused.notes_ if "Rare classes" in note]

    assert ["the smallest has 2" in note for note in notes(2)] == [True]
    assert notes(12) == []


def test_classes_of_like_size_are_left_alone():
    fused, new = FusedScorer().fit(balanced(300, seed=2)), balanced(50, seed=3)
    joined = fused.join({name: part.score_table(new) for name, part in fused.parts_.items()})
    np.testing.assert_allclose(fused.score_table(new), joined, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_a_rare_kind_of_garment_keeps_the_false_alarm_rate_with_a_threshold_for_each_class():
    pair, garment = malcom.open_pair("fashion", fit_size=2000, limit=1200), 3

    def tensors(name, keep):
        labels = pair.labels(name)
        rows = np.flatnonzero(keep(labels == garment))
        return pair.preprocessing.normalize(pair.pixels(name, rows)), labels[rows]

    def thinned(rare):
        return ~rare | (np.cumsum(rare) <= 0.007 * np.sum(~rare))

    detector = malcom.MalcomFused(pair.definition.model).fit(*tensors("train", thinned))
    held_out, members = tensors("calibration", thinned)[0], tensors("test", lambda rare: rare)[0]
    for per_class in (False, True):
        assert detector.calibrate(held_out, per_class=per_class).predict(members).mean() <= 0.12
