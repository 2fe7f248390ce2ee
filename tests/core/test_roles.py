"""Which images fit, calibrate, test or count as OOD, and how their classes are named."""

import numpy as np
import pytest
import torch
from PIL import Image

import malcom
from malcom import MalcomError, MalcomWarning
from malcom.data.labels import find_classes
from malcom.data.sets import ArraySet
from malcom.pairs import judging
from malcom.pairs.in_memory import pair_from_memory
from tests.core.toys import make_pair, stripes

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")
CLASSES = ["flat", "upright", "checked"]
ROLES = ("train", "calibration", "test")


def pixels(count, seed):
    return (255 * stripes(count, seed)[0].permute(0, 2, 3, 1)).round().to(torch.uint8).numpy()


def named(names, count, seed, source="images"):
    """Stripes, labelled with `names` in turn."""
    return ArraySet(pixels(count, seed), np.resize(names, count), source=source)


def places(pair, name):
    return {pair.images(name).location(index) for index in range(len(pair.images(name)))}


def sizes(pair, names=ROLES):
    return [len(pair.images(name)) for name in names]


def near(pair):
    return {name: len(pair.images(name)) for name, kind in pair.ood_sets.items() if kind == "near"}


@pytest.mark.parametrize(
    "data",
    [
        'train = "part"',
        'train = "part/train"\ntest = "part/test"',
        'train = "part/train/good"\ntest = "part/test"',
    ],
)
def test_defects_are_ood_sets_and_never_set_the_threshold(pair_file, data):
    images = pixels(160, 0)
    images[120:145, 3:9, 3:9], images[145:, 5:7] = 255, 0
    folders = ["train/good"] * 100 + ["test/good"] * 20 + ["test/spot"] * 25 + ["test/crack"] * 15
    for number, (folder, image) in enumerate(zip(folders, images, strict=True)):
        (pair_file.parent / "part" / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(pair_file.parent / "part" / folder / f"{number}.png")
    pair_file.write_text(pair_file.read_text().split("[data]")[0] + f"[data]\n{data}\n")
    pair = malcom.open_pair(pair_file)
    assert near(pair) == {"all defects": 40, "crack": 15, "spot": 25}
    assert sizes(pair) == [61, 39, 20]
    assert all("/good/" in place for role in ROLES for place in places(pair, role))
    assert len(set.union(*(places(pair, role) for role in ROLES))) == 120
    assert (judging.p_values(pair, "malcom", "all defects") <= 0.05).mean() > 0.9
    assert any("crack, spot" in note for note in pair.notes())


def test_new_classes_leave_a_named_calibration_set_too(model):
    train, test = named(CLASSES, 90, 0), named([*CLASSES, "zebra", "test"], 100, 1)
    pair = make_pair(model, train, test, calibration=named([*CLASSES, "zebra"], 40, 2), classes=CLASSES)
    assert near(pair) == {"all new classes": 50, "test (class)": 20, "zebra": 30}
    assert sizes(pair) == [90, 30, 60]


def test_a_misspelt_test_class_is_no_new_class_in_silence(model):
    pair = make_pair(model, named(["crab", "eel", "fish"], 90, 0), named(["cra", "Eel", "fish"], 90, 1))
    with pytest.warns(MalcomWarning, match="If 'cra' is the training images' 'crab'"):
        assert near(pair) == {"cra": 30}


def test_numbers_and_names_are_not_taken_for_different_classes(model):
    pair = make_pair(model, named([0, 1, 2], 90, 0), named(CLASSES, 90, 1))
    assert (near(pair), sizes(pair)) == ({}, [90, 45, 45])


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        (209, 20, [130, 79, 20]),
        (600, 20, [401, 199, 20]),
        (40, 20, [21, 19, 20]),
        (40, 0, [17, 19, 4]),
        (20, 20, [16, 19, 5]),
        (30, 10, [16, 19, 5]),
        (10, 30, [10, 19, 11]),
        (209, 38, [209, 19, 19]),
        (120, 0, [61, 39, 20]),
        (300, 0, [191, 79, 30]),
        (1000, 0, [800, 100, 100]),
    ],
)
def test_a_pretrained_network_calibrates_on_training_images_when_it_must(model, train, test, expected):
    sets = [named(["good"], count, seed, str(seed)) for seed, count in enumerate((train, test)) if count]
    pair = make_pair(model, *sets, pretrained=True)
    assert sizes(pair) == expected
    assert len(set.union(*(places(pair, role) for role in ROLES))) == train + test
    assert pair.folder_labels("calibration").tolist() == [0] * expected[1]


def test_forty_good_images_give_a_detector_and_no_warning(model):
    assert make_pair(model, ArraySet(pixels(40, 0)), pretrained=True).detector().false_alarm_rate_ == 0.05


def test_images_that_the_network_may_have_learnt_calibrate_only_with_a_warning(model):
    assert sizes(make_pair(model, named(CLASSES, 200, 0), named(CLASSES, 20, 1))) == [200, 10, 10]
    with pytest.warns(MalcomWarning, match=r"79 of the training images.*If the network was trained on them"):
        assert sizes(make_pair(model, ArraySet(pixels(200, 0)), ArraySet(pixels(20, 1)))) == [121, 79, 20]


@pytest.mark.parametrize("test_count", [0, 80])
def test_unseen_classes_form_a_near_set_and_play_no_other_part(model, test_count):
    names = ["daisies", "roses", "tulips", "violets"]
    test = named(names, test_count, 1, "test") if test_count else None
    pair = make_pair(model, named(names, 200, 0, "train"), test, unseen=["Tulips"], pretrained=True)
    assert near(pair) == {"unseen classes": 50 + test_count // 4}
    assert pair.ood_sets["Blurred"] == "far"
    assert pair.folder_classes == ["daisies", "roses", "violets"]
    assert sum(sizes(pair)) == 150 + 3 * test_count // 4
    for role in ROLES:
        assert not places(pair, role) & places(pair, "unseen classes")
        images = pair.images(role)
        found = [pair.folder_classes[label] for label in pair.folder_labels(role)]
        assert found == [images.classes[label] for label in images.labels]
    assert (pair.folder_labels("unseen classes") == -1).all()


@pytest.mark.parametrize("unseen", [[2], "checked"])
def test_a_pair_in_memory_takes_unseen_classes(model, unseen):
    classes = CLASSES if unseen == "checked" else None
    pair = pair_from_memory(model, stripes(90, 0), stripes(90, 1), unseen=unseen, classes=classes)
    assert near(pair) == {"unseen classes": 60}
    assert set(pair.labels("train")) == set(pair.labels("test")) == {0, 1}
    assert pair.metrics("knn", "unseen classes").auroc > 0.9


@pytest.mark.parametrize(
    ("labels", "unseen", "message"),
    [
        (CLASSES, ["chekced"], "no such class. Did you mean 'checked'"),
        (CLASSES, ["zebra"], "They have: checked, flat, upright"),
        (CLASSES, CLASSES, "every class"),
        ([-1], ["flat"], "have none"),
    ],
)
def test_unseen_classes_that_cannot_be_used_get_a_sentence(model, labels, unseen, message):
    with pytest.raises(MalcomError, match=message):
        make_pair(model, named(labels, 90, 0), unseen=unseen).images("train")


def test_folder_labels_agree_across_sets_whatever_the_network_knows(model):
    pair = make_pair(model, named(["a", "b", "c", "d"], 80, 0), named(["D", "b"], 80, 1), pretrained=True)
    assert set(pair.folder_labels("test")) == {1, 3}
    assert (pair.labels("test") == -1).all()
    bare = make_pair(model, ArraySet(pixels(80, 0)), ArraySet(pixels(80, 1)))
    assert (bare.folder_classes, set(bare.folder_labels("train"))) == ([], {-1})


def test_a_second_spelling_is_the_same_class(model):
    names = np.resize(["bird", "cat", "dog"], 90)
    names[1] = "Cat"
    pair = make_pair(model, named(names, 90, 0), named(["bird", "cat", "dog"], 90, 1))
    assert pair.classes == pair.folder_classes == ["bird", "cat", "dog"]
    assert pair.labels("train").tolist() == [0, 1, 2] * 30


@pytest.mark.parametrize("classes", [None, ["bird", "crab", "dog"]])
def test_a_class_that_does_not_match_is_named_and_costs_only_itself(model, classes):
    names = np.resize(["bird", "crab", "dog"], 90)
    names[1] = "cra"
    pair = make_pair(model, named(names, 90, 0), named(["bird", "crab", "dog"], 90, 1), classes=classes)
    with pytest.warns(MalcomWarning, match="no class 'cra', but has 'crab'"):
        assert pair.labels("train").tolist() == [0, -1, 2] + [0, 1, 2] * 29
    assert judging.accuracy(pair) > 0.9


def test_other_classes_are_a_detail_with_pretrained_weights(model):
    names = ["flat", "roses", "tulips"]
    pair = make_pair(model, named(names, 90, 0), named(names, 90, 1), classes=CLASSES, pretrained=True)
    assert pair.labels("train").tolist() == [0, -1, -1] * 30
    assert any("roses, tulips" in note for note in pair.notes())


@pytest.mark.parametrize(("names", "has_threshold"), [(CLASSES, False), (["flat", "roses", "tulips"], True)])
def test_a_library_model_with_the_classes_of_train_was_trained_on_it(model, names, has_threshold):
    assert (
        make_pair(model, named(names, 90, 0), classes=CLASSES, pretrained=True).has_threshold is has_threshold
    )


def test_lists_of_names_and_wordnet_ids_match():
    assert find_classes(["tench, Tinca tinca", "eel"], ["goldfish", "tench"]) == [1, -1]
    info = pytest.importorskip("timm.data").ImageNetInfo()
    assert find_classes(["n01440764", "n02085620-Chihuahua", "n00000000"], ["chihuahua", "tench"]) == [
        1,
        0,
        -1,
    ]
    first_names = [text.split(",")[0] for text in info.label_descriptions()]
    assert find_classes(info.label_names(), first_names) == list(range(1000))


def test_a_pair_file_names_unseen_classes(pair_file):
    pair_file.write_text(pair_file.read_text().replace("[data]\n", '[data]\nunseen = ["flat"]\n'))
    pair = malcom.open_pair(pair_file)
    assert near(pair) == {"unseen classes": 167}
    assert pair.folder_classes == ["upright", "checked"]
    assert (pair.features("test").folder_labels + 1 == pair.features("test").labels).all()
    assert judging.accuracy(pair) > 0.9


def test_what_a_set_warns_of_is_said_once_by_the_pair(model):
    images = pixels(120, 0)
    pair = make_pair(model, ArraySet(np.concatenate([images, images[..., :1]], axis=3)), pretrained=True)
    with pytest.warns(MalcomWarning, match="fourth channel") as caught:
        sizes(pair)
    assert [str(caught.pop().message), *caught] == [note for note in pair.notes() if "fourth" in note]


def test_multi_label_training_images_are_warned_of(model, tmp_path):
    rows = np.tile([[1, 1, 0], [0, 1, 0]], (45, 1))
    np.savez(tmp_path / "tags.npz", images=pixels(90, 0), labels=rows)
    pair = make_pair(model, str(tmp_path / "tags.npz"), named(CLASSES, 90, 1))
    with pytest.warns(MalcomWarning, match="multi-label"):
        assert (pair.labels("train") == -1).all()
    images, labels = stripes(90, 0)
    with pytest.warns(MalcomWarning, match=r"train: .*multi-label"):
        pair_from_memory(model, torch.utils.data.TensorDataset(images, torch.tensor(rows)), (images, labels))


def test_the_sets_can_be_listed_before_their_sources_are_at_hand(pair_file):
    (pair_file.parent / "test.npz").unlink()
    pair = malcom.open_pair(pair_file)
    assert next(iter(pair.ood_sets)) == "Static"
    with pytest.raises(MalcomError, match="does not exist"):
        pair.images("test")


@pytest.mark.parametrize(
    "call",
    [
        lambda pair: pair.scores(["malcom"], "test"),
        lambda pair: pair.scores("malcom", ["test"]),
        lambda pair: judging.p_values(pair, ["malcom"], "test"),
        lambda pair: pair.metrics("malcom", {"Static"}),
        lambda pair: pair.detector(["malcom"]),
        lambda pair: pair.features(["test"]),
        lambda pair: pair.images(["test"]),
    ],
)
def test_a_list_in_place_of_a_name_gets_a_sentence(pair_file, call):
    with pytest.raises(MalcomError, match=r"one name.*not (as )?a (list|set)"):
        call(malcom.open_pair(pair_file))


def test_the_batch_size_is_used_and_is_in_no_cache_key(pair_file):
    pair, seen = malcom.open_pair(pair_file, batch_size=7), []
    pair.definition.model.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    pair.features("Static")
    assert max(seen) == 7
    assert malcom.open_pair(pair_file).is_ready("Static")
    with pytest.raises(MalcomError, match="batch_size must be"):
        malcom.open_pair(pair_file, batch_size=0)
