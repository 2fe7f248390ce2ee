"""What lies behind Your data and Collection, without a browser."""

import gc
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import malcom
from malcom.data.uploads import UploadFolder
from malcom.pairs import judging
from malcom.pairs.roles import UnclearRoles
from malcom.support.errors import MalcomError
from malcom_dashboard.dropped_images import Drop
from malcom_dashboard.fitted_files import passes_to_fit
from malcom_dashboard.pages.collection.new.compute import Judge, examples, unreadable_files, verdict_frame
from malcom_dashboard.pages.your_data.compute import drafts
from malcom_dashboard.pages.your_data.compute.answers import (
    PRESETS,
    Answers,
    pair_file_from_answers,
    typed_preprocessing,
)
from malcom_dashboard.pages.your_data.compute.preview import preview
from malcom_dashboard.pages.your_data.figures import describe
from tests.dashboard.own_files import uploaded, write_own_files

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
MODEL = '[model]\narchitecture = "resnet-8"\nweights = "runs/best.pt"\nsize = 28\nmean = 0.13\nstd = 0.31\n'


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_own_files(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.fixture
def answers(home):
    weights, train, test = (uploaded(home / name) for name in ("best.pt", "digits", "held.zip"))
    return Answers("resnet-8", train, weights, test, preprocessing=PRESETS["MNIST"])


def check(request, shared=True):
    return drafts.check(request, shared=shared, device="cpu")


def pair_upload(text):
    return [("mine.toml", text.encode())]


def test_the_preview_tells_the_accuracy_and_caches_no_features(answers):
    draft = check(answers)
    pair, seen = draft.pair, draft.preview
    assert not pair.is_ready("test")
    assert (seen.judged, seen.faults, seen.pixels.shape) == (60, [], (12, 28, 28, 1))
    both = [pair.features(name) for name in ("calibration", "test")]
    assert seen.accuracy == np.concatenate([each.predictions == each.labels for each in both]).mean() > 0.9
    assert [name.split("/")[0] for name in seen.names] == [pair.classes[label] for label in seen.labels]
    assert set(pair.layers) < set(seen.all_layers)


def test_without_a_head_the_preview_judges_by_the_nearest_class(answers):
    pair = check(answers).pair
    headless = malcom.Pair(
        replace(pair.definition, file=replace(pair.definition.file, head=False, classes=None))
    )
    assert headless.headless and preview(headless).accuracy > 0.9


def test_a_wrong_class_order_shows_before_fitting(answers):
    draft = check(replace(answers, classes="1, 2, 3, 4, 5, 6, 7, 0"))
    assert "near chance" in draft.preview.faults[0]


def test_progress_counts_up_once_to_the_estimate(answers):
    draft, counts = check(answers), []
    drafts.fit(draft, lambda _, done, total: total and counts.append((done, total)))
    assert counts == sorted(counts) and counts[-1] == (380, 380) and passes_to_fit(draft.pair) == 380


def test_what_is_taken_home_works_there_and_names_no_server_path(answers, home, tmp_path, scratch):
    cut = [("digits/3/cut.png", b"\x89PNG")]
    draft = drafts.revise(check(replace(answers, train=answers.train + cut)), ["layer2", "layer3"], None)
    done = drafts.fit(draft)
    assert done.uploaded == ["best.pt", "digits", "held.zip"]
    assert any("digits/3/cut.png" in note for note in draft.pair.notes())
    for text in (done.detector, done.file.to_toml().encode(), str(draft.pair.notes()).encode()):
        assert str(scratch).encode() not in text and b"malcom-uploads" not in text
    expected = draft.pair.detector().score_files(home / "held").score
    del draft
    gc.collect()
    assert not list(scratch.iterdir())

    mine = shutil.copytree(home, tmp_path / "mine")
    (mine / "digits/3/cut.png").write_bytes(cut[0][1])
    (mine / "saved").write_bytes(done.detector)
    (mine / "pair.toml").write_text(done.file.to_toml(), encoding="utf-8")
    reopened = malcom.open_pair(mine / "pair.toml")
    assert [layer.name for layer in reopened.layers] == ["layer2", "layer3"]
    for detector in (malcom.load(mine / "saved"), reopened.detector()):
        np.testing.assert_allclose(detector.score_files(home / "held").score, expected)


def test_typed_paths_work_from_any_folder_but_not_on_a_shared_server(answers, home, tmp_path, monkeypatch):
    monkeypatch.chdir(home)
    typed = replace(answers, weights=' "best.pt" ', train="digits", test="held")
    with pytest.raises(MalcomError, match="reads no paths"):
        check(typed)
    done = drafts.fit(check(typed, shared=False))
    assert (done.file.train, done.uploaded) == ((home / "digits").as_posix(), [])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved").write_bytes(done.detector)
    assert str(home).encode() not in done.detector
    assert len(malcom.load("saved", weights=home / "best.pt").score_files(home / "held")) == 60


def test_a_folder_of_train_and_test_brings_its_test_images(answers, home):
    held = [(f"all/val/{name.partition('/')[2]}", content) for name, content in uploaded(home / "held")]
    train = [(f"all/train/{name.partition('/')[2]}", content) for name, content in answers.train]
    draft = check(replace(answers, train=train + held, test=""))
    assert draft.pair.planned_counts() == {"train": 160, "calibration": 30, "test": 30}


def test_uploads_of_one_name_stay_apart(answers, home):
    same = [("digits.zip", (home / "held.zip").read_bytes())]
    draft = check(replace(answers, train=uploaded(home / "digits.zip"), test=same))
    assert (draft.file.train, draft.file.test) == ("digits.zip", "test-files/digits.zip")
    assert len(draft.pair.images("test")) == 30


def test_an_uploaded_pair_file_finds_its_files_by_name(home):
    text = "\ufeff" + (MODEL + '[data]\ntrain = "data\\digits"\ntest = "held.zip"\n').replace("\n", "\r\n")
    draft = check(pair_upload(text) + uploaded(home / "best.pt", home / "digits.zip", home / "held.zip"))
    assert (draft.file.weights, draft.file.train) == ("best.pt", "digits.zip")
    assert draft.preview.accuracy > 0.9


def test_one_upload_does_not_stand_in_for_two_sets(home):
    text = MODEL + '[data]\ntrain = "a/digits.zip"\ntest = "b/digits.zip"\n'
    with pytest.raises(MalcomError, match=r"names b/digits\.zip, which is not among"):
        check(pair_upload(text) + uploaded(home / "best.pt", home / "digits.zip"))


def test_a_shared_server_reads_nothing_outside_the_uploads(home, scratch):
    weights = uploaded(home / "best.pt")
    outside = pair_upload(MODEL + f"[data]\ntrain = '{home / 'digits'}'\n") + weights
    assert len(check(outside, shared=False).pair.images("train")) == 120
    with pytest.raises(MalcomError, match="not among the uploads"):
        check(outside)
    lines = "".join(f"{path} 0\n" for path in (home / "digits").rglob("*.png"))
    listed = [*pair_upload(MODEL + '[data]\ntrain = "list.txt"\n'), ("list.txt", lines.encode()), *weights]
    with pytest.raises(MalcomError, match="leads outside") as refusal:
        check(listed)
    assert str(scratch) not in str(refusal.value)


@pytest.mark.parametrize("shared", [False, True])
def test_python_code_never_runs(answers, home, tmp_path, shared):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    (tmp_path / "net.py").write_text(code)
    text = MODEL.replace("resnet-8", "net.py:build") + '[data]\ntrain = "digits.zip"\n'
    files = [*pair_upload(text), ("net.py", code.encode()), *uploaded(home / "best.pt", home / "digits.zip")]
    for request in (files, replace(answers, architecture=f"{tmp_path / 'net.py'}:build")):
        with pytest.raises(MalcomError, match="is Python code"):
            check(request, shared)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architecture": " "}, "Choose the architecture of your checkpoint"),
        ({"train": ""}, "Add your normal images"),
        ({"weights": ""}, "Add your checkpoint"),
        ({"weights": [("best.pt", b"nonsense")]}, r": best\.pt "),
        ({"architecture": "resnet-20"}, r": best\.pt "),
        ({"ood": [("other.zip", b"PK\3\4")]}, r"^other\.zip is cut off"),
        ({"preprocessing": {}}, "network takes 1. Choose another preprocessing"),
        ({"preprocessing": {"size": 28, "mean": 33, "std": 78}}, "Divide them by 255"),
    ],
)
def test_a_refusal_says_why_and_leaves_no_uploads(answers, scratch, change, message):
    with pytest.raises(MalcomError, match=message):
        check(replace(answers, **change))
    assert not list(scratch.iterdir())


def test_the_least_number_of_images_is_as_the_refusal_says(answers, home):
    held = uploaded(home / "held")
    assert check(replace(answers, test=held[:38])).pair.planned_counts()["calibration"] == 19
    with pytest.raises(MalcomError, match="at least 38 test images"):
        check(replace(answers, test=held[:37]))


def test_a_checkpoint_without_test_images_gets_a_threshold_only_if_it_never_saw_them(answers):
    draft = check(replace(answers, test=""))
    assert drafts.fit(drafts.with_training_answer(draft, True)).detector is None
    done = drafts.fit(drafts.with_training_answer(draft, False))
    assert done.detector and "network_saw_train = false" in done.file.to_toml()


def in_folders(files, *names):
    """The same files, dealt out to folders of these `names` in turn."""
    return [
        (f"parts/{names[number % len(names)]}/{number}.png", content)
        for number, (_, content) in enumerate(files)
    ]


def test_unclear_roles_are_asked_and_the_answer_is_kept(answers):
    mixed = replace(answers, train=in_folders(answers.train, "red", "red", "blue", "crack"), test="")
    with pytest.raises(UnclearRoles) as asked:
        check(mixed)
    assert sorted(asked.value.classes) == ["blue", "crack", "red"]
    draft = drafts.check(mixed, shared=True, device="cpu", normal=["red", "blue"])
    assert draft.file.normal == ("red", "blue")
    assert [(row.role, row.count) for row in draft.pair.roles.counts] == [
        ("good (train)", 120),
        ("faulty", 40),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 27, 54])
def test_one_empty_file_among_60_is_skipped(answers, place):
    train = in_folders(answers.train[:120:2], "good")
    train[place] = (train[place][0], b"")
    draft = check(replace(answers, train=train, test=""))
    assert drafts.fit(draft).detector and judging.calibration_count(draft.pair) >= 19


def test_an_uploaded_tar_is_unpacked_in_private_and_goes_with_the_upload(answers, home, tmp_path, scratch):
    packed = Path(shutil.make_archive(tmp_path / "digits", "gztar", home / "digits"))
    picture = answers.train[0][1]

    def holders():
        return [path for path in tmp_path.rglob("*") if path.is_file() and picture in path.read_bytes()]

    draft = check(replace(answers, train=uploaded(packed)))
    (copy,) = holders()
    assert copy.is_relative_to(scratch) and copy.parent.stat().st_mode & 0o077 == 0
    del draft
    gc.collect()
    assert not holders()


def test_typed_preprocessing():
    texts = {"size": " 32 x 48", "resize": "", "mean": "(0.5, .4;0.3)", "std": "[1e-1]"}
    assert typed_preprocessing(texts) == {"size": [32, 48], "mean": [0.5, 0.4, 0.3], "std": 0.1}
    with pytest.raises(MalcomError, match="size must be whole numbers"):
        typed_preprocessing({"size": "22.4"})


def test_a_drop_scores_as_score_files_does(answers, home):
    pair = check(answers).pair
    paths = [*sorted((home / "pictures").iterdir()), home / "held.zip"]
    drop = Drop(uploaded(*paths), limit=63)
    scored = drop.score(pair.tables.extractor(), "key")
    ours, theirs = (
        verdict_frame(Judge.of_pair(pair, "malcom", 0.05), {drop: scored}),
        pair.detector("malcom").score_files(paths),
    )
    for column in theirs.columns.drop("path"):
        assert ours[column].tolist() == theirs[column].tolist()
    assert ours.path[:2].tolist() == ["=a _noise_ [b] &amp;.jpg", "één.png"] and len(scored.thumbnails) == 62
    assert [name for name, _ in unreadable_files({drop: scored})] == ["cut.jpg"]
    assert [drop.picture(pair, i, 640).original.shape[:2] for i in (0, 5)] == [(180, 240), (224, 224)]
    with pytest.raises(MalcomError, match="63 images, and this page takes 62"):
        Drop(uploaded(*paths), limit=62)


def test_examples_are_the_images_that_they_are_named_for(answers):
    pair = check(answers).pair
    drop = Drop(examples(pair, "Blurred", seed=0)[0], limit=6)
    for place, name in ((0, "Blurred"), (5, "test")):
        index = int(drop.images.name(place).removesuffix(".png").split()[-1])
        assert np.array_equal(drop.seen(pair, place), pair.pixels(name, [index])[0])


@pytest.mark.slow
def test_framing_white_and_unseen_classes_reach_the_pair(answers):
    pair = check(replace(answers, framing="pad", white=" 4095", unseen="7, 6")).pair
    assert (pair.preprocessing.framing, pair.preprocessing.white) == ("pad", 4095)
    assert pair.ood_sets["unseen classes"] == "near"
    assert set(pair.labels("train")) == set(range(6))
    assert describe(pair.preprocessing.to_dict()).startswith("Padded to 28×28; white 4095; mean")


def test_a_hugging_face_folder_is_a_path_like_any_other(answers, tmp_path, monkeypatch):
    (tmp_path / "my-model").mkdir()
    monkeypatch.chdir(tmp_path)
    local = replace(answers, architecture="hf:my-model", weights="")
    file = pair_file_from_answers(local, UploadFolder(), paths_allowed=True)
    assert file.architecture == f"hf:{(tmp_path / 'my-model').as_posix()}"
    with pytest.raises(MalcomError, match="leads outside"):
        check(replace(local, architecture=file.architecture))
