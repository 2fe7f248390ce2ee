"""Near copies stay together in every split, so that the promised false-alarm rate holds."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import zoom
from torch import nn

import malcom
from malcom import MalcomError, splitting
from malcom.data.sets import ArraySet
from malcom.pairs import Pair, judging
from malcom.pairs.definition import Settings
from malcom.table import FeatureTable, Layer
from tests.core.toys import make_pair

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
ROLES = ("train", "calibration", "test")


def table_of(points, labels=None):
    count, width = points.shape
    labels = np.full(count, -1) if labels is None else labels
    return FeatureTable(
        (Layer("only", width, 1, 1),), None, points.astype(np.float32), labels, np.arange(count)
    )


def bursts(count, size, random, width=40, noise=0.1):
    """Points in shuffled order, and the true group of each."""
    truth = random.permutation(np.repeat(np.arange(count), size))
    return random.normal(size=(count, width))[truth] + random.normal(0, noise, (len(truth), width)), truth


def same_groups(found, truth):
    return len(set(found)) == len(set(truth)) == len(set(zip(found, truth, strict=True)))


@pytest.mark.parametrize(("count", "size"), [(100, 2), (60, 3), (30, 10), (12, 60), (1500, 3)])
def test_groups_are_found_in_any_order(count, size):
    points, truth = bursts(count, size, np.random.default_rng(size))
    assert same_groups(splitting.near_copy_groups(table_of(points)), truth)


def test_strongly_augmented_copies_are_joined_to_whole_groups():
    points, truth = bursts(70, 6, np.random.default_rng(0), noise=0.7)
    found = splitting.near_copy_groups(table_of(points))
    assert np.mean([len(set(found[truth == group])) == 1 for group in range(70)]) > 0.9
    assert len(set(found)) > 60


def test_one_burst_among_distinct_images_is_found():
    random = np.random.default_rng(0)
    points = random.normal(size=(200, 40))
    points[::20] = points[0] + random.normal(0, 0.05, (10, 40))
    assert same_groups(
        splitting.near_copy_groups(table_of(points)), np.arange(200) * (np.arange(200) % 20 > 0)
    )


@pytest.mark.parametrize("width", [1, 3, 10, 200])
@pytest.mark.parametrize("count", [40, 300])
def test_distinct_images_stay_apart(count, width):
    draws = np.random.default_rng(0).normal(size=(10, count, width))
    groups = [len(set(splitting.near_copy_groups(table_of(draw)))) for draw in draws]
    assert np.mean(groups) > 0.97 * count


def test_tight_classes_are_no_groups():
    points, classes = bursts(10, 15, np.random.default_rng(0), noise=0.2)
    assert len(set(splitting.near_copy_groups(table_of(points, classes)))) == 150


def test_a_networks_classes_are_no_groups_whatever_the_folders():
    points, classes = bursts(10, 15, np.random.default_rng(0), noise=0.2)
    table = replace(table_of(points, np.arange(150) % 2), logits=np.eye(10)[classes])
    assert len(set(splitting.near_copy_groups(table))) == 150


def test_identical_images_are_one_group_through_float_noise_and_under_any_label():
    random = np.random.default_rng(0)
    truth = random.integers(0, 3, 600)
    points = random.random((3, 20))[truth] * random.uniform(1 - 1e-7, 1 + 1e-7, (600, 20))
    assert same_groups(splitting.near_copy_groups(table_of(points, np.arange(600) % 2)), truth)


def test_slow_videos_are_grouped_by_their_order():
    random = np.random.default_rng(0)
    frames = random.normal(size=(20, 1, 40)) + random.normal(0, 0.35, (20, 40, 40)).cumsum(axis=1)
    found = splitting.near_copy_groups(table_of(frames.reshape(-1, 40)))
    assert same_groups(found, np.repeat(np.arange(20), 40))


def test_one_long_video_is_cut_into_enough_runs_to_calibrate():
    frames = np.random.default_rng(0).normal(size=(800, 40)).cumsum(axis=0)
    found = splitting.near_copy_groups(table_of(frames))
    assert 19 < len(set(found)) <= 40
    assert (np.diff(found) >= 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_no_split_cuts_a_group(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 50, 300)
    held = splitting.hold_out(groups, 11, random.permutation(300))
    assert len(set(groups[held])) == 11
    assert not set(groups[held]) & set(groups[~held])
    assert sorted(groups[splitting.one_of_each(groups)]) == sorted(set(groups))


def scenes(count, seed):
    return zoom(np.random.default_rng(seed).uniform(40, 215, (count, 4, 4, 3)), (1, 4, 4, 1), order=1)


def shots(pictures, copies=1, seed=0):
    """Noisy shots in shuffled order, and which picture each shows."""
    random = np.random.default_rng(seed)
    shown = random.permutation(np.repeat(np.arange(len(pictures)), copies))
    return (pictures[shown] + random.normal(0, 1, (len(shown), 16, 16, 3))).round().astype(np.uint8), shown


def pair_of(train, test=None, settings=None, **definition):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 48, 3, 2, 1), nn.ReLU()
        model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 2))
    sets = [
        None if each is None else ArraySet(each, source=role)
        for role, each in (("train", train), ("test", test))
    ]
    pixels = {"size": 16, "mean": 0.5, "std": 0.25}
    return make_pair(model, *sets, pretrained=True, settings=settings, pixels=pixels, **definition)


def rows_in_source(pair, name):
    return [pair.images(name).owner(index)[1] for index in range(len(pair.images(name)))]


@pytest.mark.parametrize("copies", [1, 5])
def test_the_rate_holds_whatever_the_copies(copies):
    pixels, shown = shots(scenes(200, 0), copies)
    pair = pair_of(pixels)
    seen = [set(shown[rows_in_source(pair, name)]) for name in ROLES]
    assert sum(map(len, seen)) == len(set.union(*seen)) >= 195
    assert judging.calibration_count(pair) == len(seen[1])
    assert pair.detector().assess(shots(scenes(400, 1))[0]).ood.mean() < 0.13
    assert any("groups of near copies" in note for note in pair.notes()) == (copies > 1)


def test_flipped_and_turned_copies_stay_together():
    turned = [np.rot90(scenes(100, 0), turns, (1, 2))[:, ::flip] for turns in range(4) for flip in (1, -1)]
    pixels, shown = shots(np.concatenate(turned))
    pair = pair_of(pixels)
    seen = [set(shown[rows_in_source(pair, name)] % 100) for name in ROLES]
    assert sum(map(len, seen)) == len(set.union(*seen)) == 100


def test_bursts_in_the_test_source_are_not_shared_with_calibration():
    pixels, shown = shots(scenes(60, 1), 5)
    pair = pair_of(shots(scenes(100, 0))[0], pixels)
    calibration, test = (shown[rows_in_source(pair, name)] for name in ROLES[1:])
    assert len(calibration) == len(set(calibration)) in (29, 30)  # two similar scenes may form one group
    assert len(test) == 5 * len(set(test)) == 150
    assert not set(calibration) & set(test)


def as_jpeg(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=98, subsampling=0)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize(("role", "change"), [("calibration", as_jpeg), ("test", as_jpeg), ("test", np.copy)])
def test_copies_of_fitting_images_neither_calibrate_nor_test(role, change):
    train = shots(scenes(150, 0))[0]
    sets = {name: shots(scenes(40, seed))[0] for seed, name in enumerate(ROLES[1:], 1)}
    sets[role] = np.concatenate([sets[role], [change(image) for image in train[:30]]])
    pair = pair_of(train, sets["test"], calibration=ArraySet(sets["calibration"]))
    assert rows_in_source(pair, role) == list(range(40))
    assert any(f"30 of the 70 {role} images" in note for note in pair.notes())


def test_a_single_fitting_image_among_many_sets_no_threshold():
    train, held_out = shots(scenes(150, 0))[0], shots(scenes(99, 1))[0]
    pair = pair_of(
        train, shots(scenes(40, 2))[0], calibration=ArraySet(np.concatenate([held_out, train[:1]]))
    )
    assert len(pair.detector("knn").calibrated_.held_out) == 99


def test_too_few_different_pictures_are_refused_with_the_cause():
    with pytest.raises(MalcomError, match=r"at least 19.*240 normal images show 12 different pictures"):
        pair_of(shots(scenes(12, 0), 20)[0]).detector()


@pytest.mark.parametrize("copies", [1, 4])
def test_a_division_is_cached_and_does_not_depend_on_the_limit(copies):
    pixels = shots(scenes(100, 0), copies)[0]
    first, second = pair_of(pixels), pair_of(pixels, settings=Settings(limit=5))
    assert not first.is_ready("train")
    first.prepare(ROLES)
    assert second.is_ready("train") and second.is_ready("calibration")
    assert rows_in_source(first, "calibration") == rows_in_source(second, "calibration")


def test_a_users_few_numbers_are_not_a_pretrained_networks_first_classes():
    pair = pair_of(shots(scenes(60, 0))[0])
    pair.definition.model[-1] = nn.Linear(48, 1000)
    train = ArraySet(shots(scenes(60, 0))[0], np.arange(60) % 2)
    assert judging.accuracy(Pair(replace(pair.definition, in_memory={"train": train}))) is None


def without_test_images(pair_file, line=""):
    pair_file.write_text(pair_file.read_text().replace('test = "test.npz"', line))
    return malcom.open_pair(pair_file)


def test_a_networks_own_training_images_give_curves_but_no_verdicts(pair_file):
    pair = without_test_images(pair_file)
    assert not pair.has_threshold
    assert pair.metrics("malcom", "Static").auroc > 0.99
    for verdicts in (
        pair.detector,
        lambda: judging.p_values(pair, "malcom", "test"),
        lambda: judging.false_alarms(pair, "knn"),
    ):
        with pytest.raises(MalcomError, match=r'add test = "FOLDER".*network_saw_train = false'):
            verdicts()


@pytest.mark.parametrize("line", ["network_saw_train = false", 'calibration = "test.npz"'])
def test_one_line_gives_such_a_pair_its_threshold(pair_file, line):
    assert without_test_images(pair_file, line).detector().false_alarm_rate_ == 0.05


def test_a_test_set_of_copies_gives_no_threshold_either(pair_file):
    np.savez(pair_file.parent / "some.npz", images=np.load(pair_file.parent / "train.npz")["images"][::3])
    with pytest.raises(MalcomError, match=r"100 of the 100 test images.*not trained on"):
        without_test_images(pair_file, 'test = "some.npz"').detector()
