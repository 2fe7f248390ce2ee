"""`malcom audit` finds what is planted in a folder, and little else."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter
from sklearn.linear_model import Ridge

import malcom
from malcom.cli import main
from malcom.collection import collection as collection_module
from malcom.collection import findings, scores
from malcom.collection.auditing import open_collection
from malcom.collection.collection import Collection
from malcom.collection.kinds import kinds
from malcom.collection.neighbours import nearest, search, unit
from tests.collection.backbone import use_small_backbone
from tests.core.toys import make_model, make_pair
from tests.read_back import csv_file, csv_rows

CLASSES = ("ant", "bee", "cat")
PLANTED = {
    "photos/ant/odd.png": "odd",
    "photos/ant/soft.png": "blurry",
    "photos/ant/wrong.png": "mislabelled",
    "photos/bee/0.png": "copy",
    "photos/bee/a small copy.jpg": "copy",
}


def picture(kind, number):
    """The coarse pattern of its kind, a coarse pattern of its own, and fine grain."""
    own = np.random.default_rng([kind, number])
    coarse = np.random.default_rng(kind).normal(128, 45, (4, 4, 3)) + own.normal(0, 25, (4, 4, 3))
    pixels = np.kron(coarse, np.ones((12, 12, 1))) + own.normal(0, 8, (48, 48, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=95)


def write_clean(folder="photos", counts=(30, 30, 30), first=0):
    for kind, count in enumerate(counts):
        for number in range(first, first + count):
            save(picture(kind, number), f"{folder}/{CLASSES[kind]}/{number}.png")


def found_in(report):
    return dict(report.loc[report["findings"] != "", ["path", "findings"]].to_numpy())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    use_small_backbone(monkeypatch)


@pytest.fixture
def messy():
    write_clean()
    save(picture(7, 0), "photos/ant/odd.png")
    save(picture(0, 100).filter(ImageFilter.GaussianBlur(3)), "photos/ant/soft.png")
    save(picture(2, 100), "photos/ant/wrong.png")
    save(picture(1, 0).resize((44, 44)), "photos/bee/a small copy.jpg")


def test_each_planted_fault_gets_its_finding_and_the_highest_score(messy):
    before = {path: path.read_bytes() for path in Path("photos").rglob("*.*")}
    report = malcom.audit("photos/")
    assert len(report) == 94 and found_in(report).items() >= PLANTED.items()
    assert len(found_in(report)) <= len(PLANTED) + 2
    rows = report.set_index("path")
    for path, kind in list(PLANTED.items())[:3]:
        assert rows[kind].idxmax() == path and rows[kind].dtype == np.float64
    assert rows["suggested_label"][rows["suggested_label"] != ""].to_dict() == {"photos/ant/wrong.png": "cat"}
    assert rows["copy_group"].dropna().to_dict() == {"photos/bee/0.png": 1, "photos/bee/a small copy.jpg": 1}
    assert set(rows.index[~rows["keep"]]) == set(found_in(report)) - {"photos/bee/0.png"}
    assert {path: path.read_bytes() for path in Path("photos").rglob("*.*")} == before


def test_findings_come_worst_first_with_their_evidence(messy):
    collection = open_collection("photos")
    listed, frame = findings.findings(collection), collection.frame
    assert listed["severity"].is_monotonic_decreasing and listed["severity"].min() >= 1
    shown = {
        kind: frame.loc[findings.evidence(collection, kind, row)[1]]
        for kind, row in listed.drop_duplicates("kind")[["kind", "row"]].to_numpy()
    }
    assert shown["copy"]["path"].tolist() == ["photos/bee/a small copy.jpg"]
    assert shown["mislabelled"]["label"].tolist() == ["cat"] * 4
    assert shown["blurry"]["label"].tolist() == ["ant"] * 4 and len(shown["odd"]) == 4
    assert nearest(collection, collection.table().embedding[5], 3).tolist() == [5, *nearest(collection, 5, 2)]


def test_a_clean_folder_gets_few_findings_even_in_a_rare_class():
    write_clean(counts=(80, 80, 8))
    report = malcom.audit("photos")
    assert report["keep"].mean() > 0.95 and report["keep"][report["label"] == "cat"].sum() >= 7


def test_a_folder_without_classes_works(messy):
    for path in list(Path("photos").glob("*/*")):
        path.rename(f"photos/{path.parent.name} {path.name}")
    report = malcom.audit("photos")
    assert (
        set(report["label"]) == set(report["suggested_label"]) == {""} and report["mislabelled"].isna().all()
    )
    assert {"odd", "blurry", "copy"} == set(found_in(report).values())


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_a_few_images_work_even_if_all_are_equal(count):
    write_clean("distinct", [count])
    assert malcom.audit("distinct")["copy_group"].isna().all()
    for number in range(count):
        save(Image.new("RGB", (9, 9)), f"blank/{number}.png")
    report = malcom.audit("blank")
    assert report["keep"].sum() == 1 and report["odd"].isna().all() and np.isfinite(report["blurry"]).all()


def test_copies_do_not_vouch_for_each_other(messy):
    for number in range(30):
        for name in ("odd", "wrong"):
            shutil.copy(f"photos/ant/{name}.png", f"photos/ant/{name}{number}.png")
    report = malcom.audit("photos")
    for name, expected in (("odd", "odd;copy"), ("wrong", "copy;mislabelled")):
        own = report[report["path"].str.contains(name)]
        assert (
            set(own["findings"]) == {expected} and own["copy_group"].nunique() == 1 and not own["keep"].any()
        )


@pytest.mark.parametrize("given", ["data", ["data/train", "data/test"], "pair"])
def test_a_copy_across_train_and_test_is_named_and_the_training_image_stays(given):
    write_clean("data/train")
    write_clean("data/test", (5, 5, 5), first=50)
    shutil.copy("data/train/bee/3.png", "data/test/bee/leak.png")
    if given == "pair":
        given = Path("pair.toml")
        network = f'architecture = "{Path(__file__).with_name("backbone.py").as_posix()}:build"'
        given.write_text(f'[model]\n{network}\nsize = 48\nmean = 0.5\nstd = 0.25\n[data]\ntrain = "data"')
    collection = open_collection(given)
    report = findings.report(collection)
    copies = report[report["copy_group"].notna()]
    assert {Path(row.path).name: row.keep for row in copies.itertuples()} == {
        "3.png": True,
        "leak.png": False,
    }
    assert "2 near copies, across train and test." in findings.findings(collection)["text"].tolist()
    assert report["label"].value_counts().to_dict() == {"ant": 35, "bee": 36, "cat": 35}


def test_the_commands_table_reads_back_as_the_functions(messy, capsys):
    Path("photos/cat").rename("photos/=1+1")
    save(picture(1, 200), 'photos/bee/<b>, "é".png')
    assert main(["audit", "photos", "--out", "audit.csv", "--csv"]) == 0
    rows, report = csv_file(Path("audit.csv")), malcom.audit("photos")
    assert rows == csv_rows(capsys.readouterr().out)
    header = "path,label,odd,blurry,mislabelled,suggested_label,copy_group,findings,keep"
    assert ",".join(rows[0]) == ",".join(report.columns) == header
    for row, (_, expected) in zip(rows, report.iterrows(), strict=True):
        for name in ("path", "label", "suggested_label", "findings"):
            assert row[name] == ("'=1+1" if expected[name] == "=1+1" else expected[name])
        for name in ("odd", "blurry", "mislabelled"):
            assert float(row[name]) == pytest.approx(expected[name])
        assert row["keep"] == str(expected["keep"]).lower()
        assert row["copy_group"] == ("1" if expected["findings"] == "copy" else "")
    assert main(["audit", "photos", "--out", "audit.csv"]) == 0
    assert main(["audit", "photos"]) == 0
    assert "photos/ant/wrong.png: Labelled ant, but looks like =1+1." in capsys.readouterr().out


def test_unreadable_files_are_reported_also_from_the_cache(messy, capsys, monkeypatch):
    Path("photos/ant/broken.png").write_bytes(b"no picture")
    assert main(["audit", "photos", "--out", "audit.csv"]) == 1
    assert "photos/ant/broken.png" in capsys.readouterr().err
    rows = {row["path"]: row["findings"] for row in csv_file(Path("audit.csv"))}
    assert len(rows) == 94 and rows.items() >= PLANTED.items()
    monkeypatch.delattr(collection_module, "sweep")
    with pytest.warns(malcom.MalcomWarning, match="broken.png"):
        assert len(malcom.audit("photos").attrs["skipped"]) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["broken"], "No image could be read"),
        (["broken", "--out", "mine.csv"], "is not an audit that malcom wrote"),
        (["broken", "--network", "resnet"], "is not an architecture"),
        (["mnist", "--network", "timm:resnet18"], "names its own network"),
    ],
)
def test_bad_input_is_refused(words, message, capsys):
    Path("broken").mkdir()
    Path("broken/a.png").write_bytes(b"no picture")
    Path("mine.csv").write_text("path,label\n")
    assert main(["audit", *words]) == 2
    assert message in capsys.readouterr().err and Path("mine.csv").read_text() == "path,label\n"


def test_a_pairs_ood_images_are_rows_without_findings():
    write_clean(counts=(10, 10, 10))
    write_clean("other", [4], first=50)
    collection = Collection.of_pair(pair := make_pair(make_model(), "photos", far={"Other": "other"}))
    assert not collection.is_ready() and collection.pixels([31, 0]).shape == (2, 12, 12, 3)
    assert collection.frame["set"][collection.frame["ood"]].tolist() == ["Other"] * 4
    assert collection.rows_of(pair.images("Other")).tolist() == [30, 31, 32, 33]
    assert findings.report(collection).index.tolist() == list(range(30))
    assert Collection.of_pair(pair).is_ready()


def test_a_label_is_judged_as_by_a_classifier_fitted_without_its_group(monkeypatch):
    labels = np.repeat([0, 1, 2], [20, 10, 6])
    points = unit(np.random.default_rng(0).normal(np.eye(8)[labels], 0.4))
    groups = np.r_[0, np.arange(35)]  # the first two are copies, and the first of them is fitted
    monkeypatch.setattr("scipy.optimize.minimize_scalar", lambda *_, **__: type("Found", (), {"x": 1.0}))
    log_odds, _ = scores.label_scores(points, groups, labels)
    inputs, weights = np.c_[points, np.ones(36)], np.sqrt(35 / 3 / np.array([19, 10, 6]))[labels]
    for row in (0, 1, 25, 35):
        others = (groups != groups[row]) & (np.arange(36) != 1)
        ridge = Ridge(scores.RIDGE, fit_intercept=False)
        outputs = ridge.fit(inputs[others], np.eye(3)[labels[others]], weights[others]).predict(inputs)[row]
        expected = np.delete(outputs, labels[row]).max() - outputs[labels[row]]
        assert log_odds[row] == pytest.approx(expected, abs=1e-5)


def test_classes_that_cannot_be_told_apart_give_no_suspect_labels():
    points = unit(np.random.default_rng(0).normal(1, 1, (300, 50)))
    assert scores.label_scores(points, np.arange(300), np.arange(300) % 3)[0].max() < findings.MISLABELLED


def test_images_that_differ_in_few_ways_are_no_copies():
    random = np.random.default_rng(0)
    points = unit(random.normal(5, 1, (500, 8)))
    points[1] = points[0] + 1e-3
    groups = scores.copy_groups(points, np.zeros((500, 72)), np.full(500, -1))
    assert groups[0] == groups[1] and len(np.unique(groups)) > 490


def test_the_search_gives_true_distances_in_many_dimensions():
    random = np.random.default_rng(0)
    points = unit(
        random.normal(size=(400, 20)) @ random.normal(size=(20, 300)) + random.normal(size=(400, 300))
    )
    exact = np.linalg.norm(points[:50, None] - points[::2], axis=2)
    distances, found = search(points, np.arange(0, 400, 2), 5)
    assert np.allclose(distances[:50], np.sort(exact)[:, :5], atol=1e-5)
    assert (found[:50] == 2 * exact.argsort()[:, :5]).all()


def test_kinds_are_pure_and_hold_each_image_once():
    truth = np.repeat([0, 1, 2], [40, 15, 5])
    found = kinds(np.random.default_rng(0).normal(np.eye(16)[truth], 0.1))
    assert sorted(np.concatenate(found)) == list(range(60)) and len(found) <= 6
    assert all(len(set(truth[kind])) == 1 for kind in found)
    assert list(map(len, found)) == sorted(map(len, found), reverse=True)
    assert kinds(np.zeros((0, 4))) == [] and list(map(len, kinds(np.ones((5, 4))))) == [5]


def test_of_equal_copies_the_one_with_the_right_label_and_the_plain_name_stays():
    write_clean()
    shutil.copy("photos/bee/3.png", "photos/ant/x.png")
    shutil.copy("photos/cat/3.png", "photos/cat/3 copy.png")
    collection = open_collection("photos")
    report = findings.report(collection).set_index("path")
    copies = report[report["copy_group"].notna()]
    assert sorted(copies.index[copies["keep"]]) == ["photos/bee/3.png", "photos/cat/3.png"]
    assert "2 near copies, with different labels: ant and bee." in set(findings.findings(collection)["text"])


def test_too_few_images_are_not_called_ordinary(capsys):
    write_clean(counts=(2, 1))
    assert malcom.audit("photos")["odd"].isna().all()
    assert main(["audit", "photos"]) == 0
    assert "Odd: too few different images to tell." in capsys.readouterr().err
