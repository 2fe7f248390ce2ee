"""Which images are normal, faulty or masks, in the layouts that people have."""

import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from malcom import MalcomError, MalcomWarning
from malcom.analysis.leaderboard import leaderboard
from malcom.pairs.roles import UnclearRoles
from tests.core.toys import make_pair

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")
MARKED, BLANK = "marked", "blank"


def picture(rng, look=None):
    pixels = np.zeros((12, 12, 3), np.uint8) if look else rng.integers(0, 256, (12, 12, 3), np.uint8)
    pixels[3:6, 3:6] = 0 if look == BLANK else 255
    return pixels


@pytest.fixture
def pair_of(tmp_path, model):
    """Write `ds/`, as {folder or pattern: count or (count, look of a mask)}, and open a pair on it."""

    def make(layout, train="ds", pretrained=True, **definition):
        rng = np.random.default_rng(0)
        for pattern, what in layout.items():
            count, look = what if isinstance(what, tuple) else (what, None)
            for number in range(count):
                path = (
                    tmp_path / "ds" / (pattern if "{}" in pattern else f"./{pattern}/{{}}.png").format(number)
                )
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(picture(rng, look)).save(path)
        return make_pair(model, train, folder=tmp_path, pretrained=pretrained, **definition)

    return make


def sizes(pair):
    return {name: len(images) for name, images in (pair.roles.normal | pair.roles.near).items()}


@pytest.mark.parametrize("kind", ["ds", "ds.zip", "ds.csv", "ds.npz", "shards"])
def test_a_source_brings_its_own_splits(pair_of, tmp_path, kind):
    counts = {"train": 6, "valid": 20, "test": 4}
    pair = pair_of({f"{split}/{name}": count for split, count in counts.items() for name in "ab"}, kind)
    shutil.make_archive(tmp_path / "ds", "zip", tmp_path / "ds")
    files = {split: sorted((tmp_path / "ds" / split).glob("*/*")) for split in counts}
    rows = [f"{path},{path.parent.name},{split}" for split in counts for path in files[split]]
    (tmp_path / "ds.csv").write_text("\n".join(["path,label,split", *rows]))
    contents = {split: [path.read_bytes() for path in paths] for split, paths in files.items()}
    np.savez(
        tmp_path / "ds.npz",
        **{
            f"x_{split}": [np.array(Image.open(io.BytesIO(each))) for each in contents[split]]
            for split in counts
        },
    )
    (tmp_path / "shards").mkdir()
    for split in counts:
        pq.write_table(pa.table({"image": contents[split]}), tmp_path / f"shards/{split}-0.parquet")
    assert sizes(pair) == {"train": 12, "calibration": 40, "test": 8}


SPLITS = {"train": 6, "val": 20, "test": 4}


@pytest.mark.parametrize(
    ("layout", "definition", "expected"),
    [
        ({"train": 6, "val": 20}, {}, {"train": 6, "test": 20}),
        ({"train": 6, "val": 3, "test": 4}, {}, {"train": 6, "test": 7}),
        ({"train_images": 6, "test_images": 4}, {}, {"train": 6, "test": 4}),
        ({"cat/train": 6, "cat/test": 4, "dog/train": 5, "dog/test": 1}, {}, {"train": 11, "test": 5}),
        ({"bullet_train": 6, "test_tube": 4}, {}, {"train": 10}),
        (SPLITS, {"train": "ds#train"}, {"train": 6}),
        (SPLITS, {"test": "ds/val"}, {"train": 6, "test": 20}),
        (SPLITS, {"calibration": "ds/test"}, {"train": 6, "test": 20, "calibration": 4}),
        (SPLITS, {"near": {"Odd": "ds/test"}}, {"train": 6, "test": 20}),
    ],
)
def test_no_split_is_lost_or_used_twice(pair_of, layout, definition, expected):
    assert sizes(pair_of(layout, **definition)) == expected


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        *(("good", "crack"), ("OK", "NG"), ("normal", "abnormal"), ("pass", "fail"), ("ok", "ko")),
        *(("defect_free", "defective"), ("NoDefect", "Defects"), ("ok", "not ok"), ("ok_front", "def_front")),
        *(("NORMAL", "PNEUMONIA"), ("undamaged", "damaged"), ("nodefects", "notok"), ("clean", "dirty")),
        *(("iO", "niO"), ("i.O.", "n.i.O"), ("cam1_OK", "cam1_nOK"), ("conforme", "non_conforme")),
    ],
)
def test_only_the_good_one_of_two_folders_is_normal(pair_of, good, bad):
    pair = pair_of({good: 5, bad: 3})
    assert sizes(pair) == {"train": 5, "all defects": 3, bad: 3}
    assert (pair.folder_classes, pair.default_detector) == ([good], "patch-knn")


CRACKS = {"train": 6, "all defects": 3, "crack": 3}
TESTED = CRACKS | {"test": 4}
LAYOUTS = {
    "masks beside": ({"good": 6, "crack": 3, "mask/crack": (3, MARKED)}, CRACKS),
    "flat masks": ({"good": 6, "crack": 3, "masks": (3, MARKED)}, CRACKS),
    "masks by suffix": ({"good": 6, "crack": 3, "crack/{}_mask.png": (3, MARKED)}, CRACKS),
    "masks alone tell": (
        {"a": 6, "b": 3, "gt/b": (2, MARKED)},
        {"train": 6, "all defects": 3, "b": 3},
    ),
    "VisA": (
        {"Data/Images/Normal": 6, "Data/Images/Anomaly": 3, "Data/Masks/Anomaly": (3, MARKED)},
        {"train": 6, "all defects": 3, "Anomaly": 3},
    ),
    "BTAD": (
        {"train/ok": 6, "test/ok": 4, "test/ko": 3, "ground_truth/ko": (3, MARKED)},
        {"train": 6, "test": 4, "all defects": 3, "ko": 3},
    ),
    "magnetic tiles": (
        {
            "MT_Free/Imgs/{}.jpg": 6,
            "MT_Free/Imgs": (6, BLANK),
            "MT_Fray/Imgs/{}.jpg": 3,
            "MT_Fray/Imgs": (3, MARKED),
        },
        {"train": 6, "all defects": 3, "MT_Fray": 3},
    ),
    "Kolektor": (
        {
            "kos01/a{}.png": 6,
            "kos01/a{}_GT.png": (6, BLANK),
            "kos01/b{}.png": 3,
            "kos01/b{}_GT.png": (3, MARKED),
        },
        {"train": 6, "all defects": 3, "kos01": 3},
    ),
    "a flat train": ({"train": 6, "test/good": 4, "test/crack": 3}, TESTED),
    "another word for good": ({"train/bottles": 6, "test/OK": 4, "test/crack": 3}, TESTED),
    "only faults to test": ({"train": 6, "test/crack": 3}, CRACKS),
    "loose images beside faults": ({"": 6, "crack": 3}, CRACKS),
    "faults in every split": ({"train/good": 6, "train/crack": 2, "test/good": 4, "test/crack": 1}, TESTED),
    "faults within good": (
        {"good/a": 4, "good/b": 2, "good/b/rejected": 2, "crack": 3},
        CRACKS | {"all defects": 5, "rejected": 2},
    ),
    "faults within a product's good": ({"a/good": 4, "b/good": 2, "b/good/crack": 3}, CRACKS),
    "faults within the good test images": (
        {"train/good": 6, "test/good": 4, "test/good/bad": 2, "test/crack": 3},
        TESTED | {"all defects": 5, "bad": 2},
    ),
    "named files": ({"good_{}.png": 6, "crack_{}.png": 3}, CRACKS),
    "a few files with telling names": ({"IMG_{}.png": 6, "ok_{}.png": 1, "bad_{}.png": 1}, {"train": 8}),
    "masks without leading zeros": (
        {"images/00{}.jpg": 9, "masks": (3, MARKED)},
        {"train": 6, "all defects": 3},
    ),
    "masks that keep their zeros apart": (
        {"images/0{}.jpg": 3, "images/{}.jpg": 6, "masks/0{}.png": (3, MARKED)},
        {"train": 6, "all defects": 3},
    ),
    "spare masks where names tell": (
        {"train": 6, "test/good": 4, "test/crack": 3, "ground_truth/crack": (5, MARKED)},
        TESTED,
    ),
    "a name and its negation": ({"cat": 6, "not_cat": 3}, {"train": 9}),
    "several products": ({"a/good": 4, "a/crack": 1, "b/good": 2, "b/crack": 2}, CRACKS),
    "MVTec's root": (
        {
            "a/train/good": 4,
            "b/train/good": 2,
            "a/test/good": 4,
            "b/test/crack": 3,
            "b/ground_truth/crack": (3, MARKED),
        },
        TESTED,
    ),
    "an unsorted test split": ({"train/good": 6, "train/crack": 3, "test": 4}, CRACKS),
    "an unsorted test split with masks": (
        {"train/good": 6, "test": 7, "ground_truth": (3, MARKED)},
        {"train": 6, "test": 4, "all defects": 3},
    ),
    "plain classes": ({"cat": 6, "nook": 1, "kos": 1, "3def41a": 1, "mountain_pass": 1}, {"train": 10}),
    "drawings in folders named label": (
        {"train/label_0": (3, MARKED), "train/label_1": (3, MARKED), "test": (4, BLANK)},
        {"train": 6, "test": 4},
    ),
    "classes to test only": ({"train": 6, "test/cat": 2, "test/dog": 2}, {"train": 6, "test": 4}),
    "masks of objects": ({"images": 6, "masks": (6, MARKED)}, {"train": 6}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(pair_of, name):
    layout, expected = LAYOUTS[name]
    pair = pair_of(layout)
    assert sizes(pair) == expected
    files = sum(what[0] if isinstance(what, tuple) else what for what in layout.values())
    assert sum(row.count for row in pair.roles.counts) == files


def test_a_flat_train_takes_the_name_of_the_good_test_images(pair_of):
    pair = pair_of({"train": 6, "test/good": 4, "test/crack": 3}, "ds/train", test="ds/test")
    assert (sizes(pair), pair.folder_classes) == (TESTED, ["good"])
    assert pair.roles.classes.labels(pair.roles.normal["train"].take([0, 5])).tolist() == [0, 0]


def test_a_classifier_keeps_the_classes_that_it_knows(pair_of):
    layout, names = {"good": 5, "bad": 3, "ugly": 2}, ["bad", "good", "ugly"]
    assert sizes(pair_of(layout, pretrained=False)) == {"train": 10}
    assert sizes(pair_of({}, pretrained=False, classes=names)) == {"train": 10}
    assert sizes(pair_of({}, pretrained=False, classes=names, detector="patch-knn"))["train"] == 5
    with pytest.raises(UnclearRoles, match="knows these classes, but masks"):
        sizes(pair_of({"masks/bad": (3, MARKED)}, pretrained=False, classes=names))


@pytest.mark.parametrize(
    ("layout", "cause", "answer"),
    [
        ({"bottles": 5, "broken": 3}, "broken sounds faulty", "bottles"),
        ({"ok": 5, "fist": 2, "palm": 1}, "nothing says what fist, palm may be", "ok"),
        ({"good": 5, "test": 3}, "nothing says what test may be", "good"),
        ({"good": 5, "bad": 3, "masks/good": (1, MARKED)}, "masks mark defects in good", "good"),
        ({"a": 5, "b": 3, "masks": (3, MARKED)}, "do not tell whose", "a"),
        ({"Negative": 5, "Positive": 3}, "opposites", "Negative"),
        ({"no": 5, "yes": 3}, "opposites", "no"),
    ],
)
def test_an_unclear_layout_asks_and_takes_the_answer(pair_of, layout, cause, answer):
    with pytest.raises(UnclearRoles, match=rf'{cause}.*normal = \["{answer}"\]'):
        sizes(pair_of(layout))
    answered = sizes(pair_of({}, normal=[answer]))
    assert (answered["train"], answered["all defects"]) == (5, 3)
    assert sizes(pair_of({}, normal=["*"])) == {"train": 8}


@pytest.mark.parametrize("names", [("0", "1"), ("fissure", "non_fissure"), ("no", "yes")])
def test_opposite_classes_ask_where_defects_are_sought(pair_of, names):
    with pytest.raises(UnclearRoles, match="opposites"):
        sizes(pair_of(dict.fromkeys(names, 3), detector="patch-knn"))
    assert sizes(pair_of({}, detector="knn")) == {"train": 6}


def test_ordinary_classes_are_all_normal_where_defects_are_sought(pair_of):
    assert sizes(pair_of({"bottles": 5, "caps": 3}, detector="patch-knn")) == {"train": 8}


def test_naming_good_leaves_the_faults_within_it_faulty(pair_of):
    assert sizes(pair_of({"good": 5, "good/rejected": 2, "odd": 3}, normal=["good"]))["train"] == 5


@pytest.mark.parametrize(
    "layout",
    [
        {"images": 9, "masks/m{}.png": (3, MARKED)},
        {"images": 9, "masks": (2, MARKED), "masks/m{}.png": (1, MARKED)},
        {"images/m0{}.jpg": 4, "images/m00{}.jpg": 5, "masks/m{}.png": (3, MARKED)},
        {"train/good": 6, "test": 7, "masks/m{}.png": (3, MARKED)},
    ],
)
def test_a_mask_that_matches_no_image_is_named(pair_of, layout):
    with pytest.raises(UnclearRoles, match=r"masks/m0\.png"):
        sizes(pair_of(layout))


def write_list(folder, header, good, bad):
    rows = [f"ds/{number}.png,{good if number < 6 else bad}" for number in range(9)]
    (folder / "ds.csv").write_text("\n".join([f"file,{header}", *rows]))


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        *(("defective", 0, 1), ("anomaly", "0.0", "1.0"), ("is_anomaly", False, True)),
        *(("defect", "no", "yes"), ("Is OK", 1, 0), ("passed", "Y", "N"), ("defective", "", 1)),
        *(("label,status", "cap,OK", "cap,NG"), ("label,has_defect", "cap,0", "cap,1")),
        *(("label,result", "cap,pass", "cap,fail"), ("crack,stain", "0,0", "0,1")),
    ],
)
def test_a_lists_column_says_which_images_are_faulty(pair_of, tmp_path, header, good, bad):
    write_list(tmp_path, header, good, bad)
    roles = pair_of({"": 9}, "ds.csv").roles
    faulty = roles.near["all defects"]
    assert [faulty.name(index) for index in range(len(faulty))] == ["ds/6.png", "ds/7.png", "ds/8.png"]
    assert len(roles.normal["train"]) == 6


@pytest.mark.parametrize("columns", [("label,status", "a,new", "b,seen"), ("defect_type", 0, 1)])
def test_other_columns_mark_no_faults(pair_of, tmp_path, columns):
    write_list(tmp_path, *columns)
    assert sizes(pair_of({"": 9}, "ds.csv")) == {"train": 9}


def test_a_flagged_list_tests_a_good_folder(pair_of, tmp_path):
    write_list(tmp_path, "defect", "no", "yes")
    pair = pair_of({"": 9, "fit/good": 5}, "ds/fit", test="ds.csv")
    assert sizes(pair) == {"train": 5, "test": 6, "all defects": 3, "defective": 3}


@pytest.mark.slow
def test_the_leaderboard_counts_each_faulty_image_once(pair_of):
    pair = pair_of({"good": 60, "crack": 7, "stain": 3})
    (placing,) = leaderboard(pair, ["baseline"], ["all defects", "crack", "stain", "Blurred"]).placings
    aurocs = placing.aurocs
    assert placing.near.value == pytest.approx(aurocs["all defects"])
    assert placing.overall.value == pytest.approx((aurocs["all defects"] + aurocs["Blurred"]) / 2)
    (placing,) = leaderboard(pair, ["baseline"], ["crack", "stain"]).placings
    assert placing.overall.value == pytest.approx((aurocs["crack"] + aurocs["stain"]) / 2)


def test_numbered_test_classes_beside_good_training_images_ask(pair_of):
    with pytest.raises(UnclearRoles, match=r'normal = \["good", "0"\]'):
        sizes(pair_of({"train/good": 6, "test/0": 4, "test/1": 3}))
    assert sizes(pair_of({}, normal=["good", "0"])) == {"train": 6, "test": 4, "all defects": 3, "class 1": 3}


def test_a_misspelt_normal_class_is_refused(pair_of):
    with pytest.raises(MalcomError, match=r"normal names 'botles'.*Did you mean 'bottles'"):
        sizes(pair_of({"bottles": 2, "broken": 1}, normal=["botles"]))


def test_the_table_says_what_each_folder_is_taken_for(pair_of):
    layout = {"train/good": 6, "test/good": 4, "test/crack": 3, "ground_truth/crack": (3, MARKED), "old": 2}
    with pytest.warns(MalcomWarning, match="2 of the images .* are left out"):
        lines = pair_of(layout).roles.summary().splitlines()
    assert [[cell.strip() for cell in line.split("  ") if cell] for line in lines] == [
        ["Source", "Role", "Images"],
        ["ds/train/good", "good (train)", "6"],
        ["ds/test/good", "good (test)", "4"],
        ["ds/test/crack", "faulty", "3"],
        ["ds/ground_truth", "masks", "3"],
        ["ds/old", "left out", "2"],
    ]
