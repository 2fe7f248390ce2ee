import numpy as np
import pytest

from malcom.data.labels import checked_labels, class_orders
from malcom.data.sets import ArraySet
from malcom.data.sources import open_images
from malcom.pairs.network_classes import match_labels
from malcom.support.errors import MalcomError


def labelled(labels, classes=None):
    return ArraySet(np.zeros((len(labels), 8, 8), np.uint8), labels, classes)


def test_a_test_folder_that_lacks_a_class_matches_by_name(tmp_path, write_files, pixels):
    write_files(tmp_path, {f"train/{name}/1.png": pixels[0] for name in ("bird", "cat", "dog")})
    write_files(tmp_path, {f"test/{name}/1.png": pixels[0] for name in ("cat", "dog", "zebra")})
    write_files(tmp_path, {"single/dog/1.png": pixels[0]})
    classes = open_images(tmp_path / "train").classes
    assert match_labels(open_images(tmp_path / "test"), classes).tolist() == [1, 2, -1]
    assert match_labels(open_images(tmp_path / "single"), classes).tolist() == [2]


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["Ankle_Boot", "t-shirt_top", "cafe\u0301"], ["café", "T-shirt/top", "ankle boot"], [2, 1, 0]),
        (["a", "A"], ["A", "b", "a"], [2, 0]),
        (["tench", "Crane"], ["crane", "tench, Tinca tinca", "crane, wader"], [1, -1]),
        (["crane", "crane"], ["crane", "crane"], [0, 1]),
        (["02", "10"], ["0", "1", "10", "2"], [3, 2]),
        (["0", "2"], ["cat", "dog", "bird"], [0, 2]),
        (["1", "2", "3"], ["cat", "dog", "bird"], [-1, -1, -1]),
        (["0", "1"], ["1", "2"], [-1, 0]),
    ],
)
def test_names_match(names, classes, expected):
    assert match_labels(labelled(range(len(names)), names), classes).tolist() == expected


def test_numbers_without_names_stay():
    assert match_labels(labelled([2, 0, -1, 3]), ["a", "b", "c"]).tolist() == [2, 0, -1, -1]
    assert match_labels(labelled([0, -1], ["b"]), ["a", "b"]).tolist() == [1, -1]
    assert match_labels(ArraySet(np.zeros((2, 8, 8), np.uint8)), ["a"]).tolist() == [-1, -1]


def test_numbered_folders_are_in_numeric_order(tmp_path, write_files, pixels):
    images = open_images(write_files(tmp_path, {f"{number}/1.png": pixels[0] for number in range(11)}))
    assert [images.name(i) for i in np.argsort(images.labels)] == [f"{n}/1.png" for n in range(11)]
    assert [order[:4] for order in class_orders(images.classes)] == [tuple("0123"), ("0", "1", "10", "2")]
    assert class_orders(["dog", "cat"]) == [("dog", "cat")]


@pytest.mark.parametrize(
    "labels",
    [
        [1, 0, 1],
        [[1], [0], [1]],
        [[1, 0, 1]],
        [1.0, 0, 1],
        [[0, 1], [1, 0], [0, 1]],
        ["b", "a", "b"],
        [b"b", b"a", b"b"],
    ],
)
def test_labels_in_any_form(labels):
    numbers, _ = checked_labels(labels, None, 3, "x")
    assert (numbers.tolist(), numbers.dtype) == ([1, 0, 1], np.int64)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 1], "3 images, but labels of shape"),
        ([[1, 1], [0, 1], [0, 0]], "labels of shape"),
        ([0, 0.5, 1], "whole numbers"),
        ([0, np.nan, 1], "whole numbers"),
        ([0, 1, 2], "label 2, but names only 2 classes"),
    ],
)
def test_wrong_labels_are_refused(labels, cause):
    with pytest.raises(MalcomError, match=cause):
        checked_labels(labels, ["a", "b"], 3, "x")
