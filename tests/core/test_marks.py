import zipfile

import numpy as np
import pytest
from PIL import Image

import malcom
from malcom.collection.marks import changed_verdicts, image_list, places
from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_images
from malcom.features.inputs import SetSource
from malcom.pairs import IN_DISTRIBUTION, judging
from malcom.pairs.bare import bare_pair_file, holds_images
from malcom.pairs.marked import with_marks
from malcom.pairs.marks_file import Marks
from malcom.pairs.pair_file import parse_pair_file, read_pair_file
from malcom.support.errors import MalcomError, MalcomWarning

ODD_NAMES = ["=1+1", "<b>", "-x", "a, b", "#1", "é ü", "'q", 'say "hi"']


def paths(images, indices=None):
    return [images.location(int(index)) for index in (range(len(images)) if indices is None else indices)]


def save_pictures(folder, names, seed=0):
    random = np.random.default_rng(seed)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).save(folder / name)
    return [str(folder / name) for name in names]


def label_names(images):
    return [images.classes[label] if label >= 0 else "" for label in images.labels]


@pytest.fixture
def marks(pair_file):
    pair_file.write_text(pair_file.read_text().replace("[data]\n", '[data]\nmarks = "marks.csv"\n'))
    (pair_file.parent / "marks.csv").touch()
    return Marks(pair_file.parent / "marks.csv")


@pytest.fixture
def sent(monkeypatch):
    """The locations of the images that are read for the network."""
    sent, read = [], SetSource._read

    def counted(source, indices):
        sent.extend(paths(source._images, indices))
        return read(source, indices)

    monkeypatch.setattr(SetSource, "_read", counted)
    return sent


def test_marks_last_and_are_undone_step_by_step(tmp_path):
    marks, (a, b) = Marks(tmp_path / "marks.csv"), (str(tmp_path / name) for name in ("a.png", "b.png"))
    marks.set([a, b, "generated:blur[3]"], "ignored")
    marks.set([b], "cat")
    marks.set([b], "cat")
    assert marks.path.read_text() == "path,mark\na.png,ignored\nb.png,cat\n"
    marks.set([a], None)
    assert Marks(marks.path).of([a, b]) == ["", "cat"]
    for expected in (["ignored", "cat"], ["ignored", "ignored"], ["", ""]):
        assert marks.can_undo
        marks.undo()
        assert marks.of([a, b]) == expected
    assert not marks.can_undo


def test_odd_names_stay_text(tmp_path):
    marks = Marks(tmp_path / "marks.csv")
    for name in ODD_NAMES:
        marks.set([str(tmp_path / f"{name}.png")], name)
    assert Marks(marks.path).of(str(tmp_path / f"{name}.png") for name in ODD_NAMES) == ODD_NAMES
    assert "./=1+1.png,'=1+1\n" in marks.path.read_text("utf-8-sig")


def test_a_file_that_a_spreadsheet_saved_is_read_and_keeps_its_notes(tmp_path):
    marks, images = Marks(tmp_path / "marks.csv"), [str(tmp_path / "é" / f"{n}.png") for n in "abc"]
    text = "My marks;;\r\nMark ;Path;Why\r\n;;\r\nIgnored;é\\a.png;dark\r\n NORMAL ;./é/b.png\r\n"
    marks.path.write_bytes(text.encode("cp1252"))
    marks.set(images[2:], "cat")
    assert marks.of(images) == ["ignored", "normal", "cat"]
    assert "dark" in marks.path.read_text("utf-8-sig")


def test_another_file_is_not_replaced(tmp_path):
    (path := tmp_path / "labels.csv").write_text("path,label\na.png,cat\n")
    with pytest.raises(MalcomError, match=r"labels\.csv needs a header row with the columns path and mark"):
        Marks(path).set(["a.png"], "ignored")
    assert path.read_text() == "path,label\na.png,cat\n"


def test_ignored_images_leave_every_set_and_a_class_mark_relabels(pair_file, marks):
    before = malcom.open_pair(pair_file)
    names = [*IN_DISTRIBUTION, "Static"]
    ignored = [path for name in names for path in paths(before.images(name), [1, 2])]
    marks.set(ignored, "ignored")
    relabelled = paths(before.images("train"), np.flatnonzero(before.labels("train") == 0)[-2:])
    marks.set(relabelled[:1], "Checked")
    marks.set(relabelled[1:], "dotted")
    after = malcom.open_pair(pair_file)
    for name in names:
        assert paths(after.images(name)) == [
            each for each in paths(before.images(name)) if each not in ignored
        ]
        np.testing.assert_array_equal(
            after.features(name).gap, np.delete(before.features(name).gap, [1, 2], 0)
        )
    assert after.classes == before.classes
    rows, table = [places(after)[path][1] for path in relabelled], after.features("train")
    assert table.labels[rows].tolist() == [2, -1]
    assert [after.folder_classes[label] for label in table.folder_labels[rows]] == ["checked", "dotted"]
    assert parse_pair_file(read_pair_file(pair_file).to_toml(), pair_file.parent) == read_pair_file(pair_file)


def test_images_marked_normal_fit_or_calibrate_with_no_new_pass(pair_file, marks, sent):
    before = malcom.open_pair(pair_file)
    before.prepare()
    marked = paths(before.images("Static"))[:30]
    marks.set(marked, "normal")
    sent.clear()
    after = malcom.open_pair(pair_file)
    after.prepare()
    changed = changed_verdicts(before, after)
    assert set(sent) <= set(paths(before.images("train"), [before.tables.reference_index]))

    sets = [places(after)[path][0] for path in marked]
    assert set(sets) == {"train", "calibration"} and sets.count("train") > sets.count("calibration")
    assert set(marked).isdisjoint(paths(after.images("Static")))
    assert set(paths(after.images("train"))).isdisjoint(paths(after.images("calibration")))
    assert judging.calibration_count(after) == judging.calibration_count(before) + sets.count("calibration")
    others = changed[changed["path"].isin(paths(after.images("Static")))]
    assert len(others) >= 10 and set(zip(others["before"], others["after"], strict=True)) == {
        ("flagged", "normal")
    }
    assert (changed["after"] == "fitted").sum() == sets.count("train")

    # The rows that were reused are those that the detector itself computes.
    detector, pixels = (
        after.detector(),
        after.pixels("calibration", np.arange(len(after.images("calibration")))),
    )
    np.testing.assert_allclose(detector.score(pixels), after.scores("malcom-fused", "calibration"), rtol=1e-3)


def test_files_of_new_folders_join_and_are_run_once(pair_file, marks, sent, tmp_path):
    new = save_pictures(tmp_path / "new", [f"{number}.png" for number in range(12)])
    for count in (8, 12):
        marks.set(new[:count], "normal")
        pair = malcom.open_pair(pair_file)
        assert {places(pair)[path][0] for path in new[:count]} == {"train", "calibration"}
        pair.prepare(IN_DISTRIBUTION)
    assert sorted(path for path in sent if path in new) == sorted(new)
    with pytest.warns(MalcomWarning, match="No image was found for 12 of the marks"):
        assert len(malcom.open_pair(pair_file, confine=pair_file.parent).images("train")) == 300


def test_copies_of_images_marked_normal_stay_in_one_set(pair_file, marks, tmp_path):
    pair = malcom.open_pair(pair_file)
    names = [f"{number}.png" for number in range(12)]
    copies = list(zip(*(save_pictures(tmp_path / folder, names) for folder in "ab"), strict=True))
    Image.fromarray(pair.pixels("test", [0])[0]).save(of_test := tmp_path / "of-test.png")
    marks.set([*np.ravel(copies), str(of_test)], "normal")
    found = places(with_marks(pair, marks.read()))
    sets = [sorted(found[path][0] for path in group if path in found) for group in copies]
    assert {*map(tuple, sets)} == {("train", "train"), ("calibration",)}
    assert str(of_test) not in found


def test_an_ignored_reference_is_replaced_and_an_emptied_set_goes(pair_file, marks):
    before = malcom.open_pair(pair_file)
    first, second = paths(before.images("train"), before.tables.draw_references(2))
    marks.set([first, *paths(before.images("Static"))], "ignored")
    after = malcom.open_pair(pair_file)
    index, table = after.tables.reference_index, after.features("train")
    assert paths(after.images("train"), [index]) == [second]
    np.testing.assert_array_equal(table.c_x[index], table.c_y)
    assert "Static" not in after.ood_sets
    other = after.variant(reference=5, levels=3).features("train")
    np.testing.assert_array_equal(other.c_x[5], other.c_y)


def test_an_ignored_file_that_is_damaged_is_no_longer_reported(pair_file, marks):
    (broken := pair_file.parent / "noise" / "broken.png").write_text("x")
    before = malcom.open_pair(pair_file)
    with pytest.warns(MalcomWarning, match="Skipped 1"):
        before.features("Static")
    marks.set([str(broken)], "ignored")
    after = with_marks(before, marks.read())
    assert len(after.features("Static")) == 50 and "Skipped" not in " ".join(after.notes())


def test_the_bank_of_normal_cells_is_learned_from_the_marked_sets(pair_file, marks):
    before = malcom.open_pair(pair_file, fit_size=40, limit=30)
    marks.set(paths(before.images("Static"))[:20], "normal")
    after = with_marks(before, marks.read())
    assert after.scores("patch-knn", "Static").mean() < 0.9 * before.scores("patch-knn", "Static")[20:].mean()


def test_the_marks_of_one_split_leave_the_other_alone(tmp_path):
    random = np.random.default_rng(0)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        (tmp_path / name).write_bytes(random.integers(0, 10, (3, 3073), np.uint8).tobytes())
    assert set(paths(open_images(tmp_path, split="train"))).isdisjoint(
        paths(open_images(tmp_path, split="test"))
    )


@pytest.mark.parametrize("kind", ["folder", "zip", "npz", "pages"])
def test_a_cleaned_list_opens_with_the_same_images_and_labels(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "photos"
    save_pictures(source, [f"{name}/{name}.png" for name in ODD_NAMES])
    if kind == "pages":
        pages = [Image.new("RGB", (12, 12), colour) for colour in ("red", "blue")]
        pages[0].save(source / "é ü" / "scan.tif", save_all=True, append_images=pages[1:])
    elif kind == "zip":
        with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
            for path in source.glob("*/*"):
                archive.write(path, path.relative_to(tmp_path))
        source = tmp_path / "photos.zip"
    elif kind == "npz":
        pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 12, 3), np.uint8)
        np.savez(
            source := tmp_path / "a.npz",
            x_train=pixels[:5],
            y_train=ODD_NAMES[:5],
            x_test=pixels[5:],
            y_test=ODD_NAMES[5:],
        )
    images, marks = open_images(f"{source}#all"), Marks(tmp_path / "marks.csv")
    marks.set(paths(images, [0]), "ignored")
    marks.set(paths(images, [1]), "=2")
    marks.set(paths(images, [2]), "normal")
    (tmp_path / "list.csv").write_text(image_list(paths(images), label_names(images), marks), "utf-8")
    listed, reading = open_images("list.csv", split="train"), Preprocessing((12, 12), 0, 1)
    assert label_names(listed) == ["=2", *label_names(images)[2:]]
    np.testing.assert_array_equal(
        listed.read(range(len(listed)), reading).pixels, images.read(range(1, len(images)), reading).pixels
    )


def test_a_pair_file_names_the_cleaned_list_as_train(pair_file):
    pair = malcom.open_pair(pair_file)
    train = pair.images("train")
    (pair_file.parent / "clean.csv").write_text(image_list(paths(train)[:200], label_names(train)[:200]))
    pair_file.write_text(
        pair_file.read_text()
        .replace("[data]", 'classes = ["flat", "upright", "checked"]\n[data]')
        .replace("train.npz", "clean.csv")
    )
    table = malcom.open_pair(pair_file).features("train")
    np.testing.assert_array_equal(table.labels, pair.labels("train")[:200])
    np.testing.assert_allclose(table.gap, pair.features("train").gap[:200], atol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        {"a.png": ""},
        {"good/a.png": "good", "cats/b.png": "cats", "dogs/c.png": "dogs", "d.png": ""},
        {"train/cat/a.png": "cat", "train/dog/b.png": "dog", "test/eel/c.png": "eel", "stray/d.png": ""},
        {"test/yes/a.png": "yes", "val/no/b.png": "no"},
    ],
)
def test_a_messy_folder_is_a_pair_of_all_its_images(tmp_path, pair_file, monkeypatch, labels):
    folder = tmp_path / "my photos"
    expected = dict(zip(save_pictures(folder, labels), labels.values(), strict=True))
    assert holds_images(folder) and not holds_images(pair_file) and not holds_images(tmp_path / "none")
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create("test_resnet"))

    pair = malcom.open_pair(bare_pair_file(folder))
    (images,) = pair.roles.normal.values()
    found = [""] * len(images) if images.labels is None else label_names(images)
    assert dict(zip(paths(images), found, strict=True)) == expected
