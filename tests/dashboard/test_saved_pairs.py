"""Pairs saved from the dashboard: whole or absent, free of code, and for the machine's own user alone."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import malcom
from malcom.cli import main
from malcom.data.uploads import UploadFolder
from malcom.pairs import IN_DISTRIBUTION, kept, saved
from malcom.pairs.opening import named_marks
from malcom.pairs.pair_file import PairFile, read_pair_file
from malcom.support.errors import MalcomError
from malcom_dashboard import registry, visitor
from malcom_dashboard.pages.your_data.compute import drafts
from malcom_dashboard.pages.your_data.compute.answers import PRESETS, Answers
from tests.dashboard.own_files import uploaded, write_own_files

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    yield
    registry.clear()


@pytest.fixture
def file():
    uploads = UploadFolder()
    for name in ("best.pt", "photos/a.png", "net.py", "photos/other.toml"):
        uploads.add(name, name.encode())
    yield PairFile("Mine", uploads.path, "resnet-8", "best.pt", train="photos#train")
    uploads.remove()


def save(file, *more):
    return saved.save(file, file.folder, *more)


def files():
    found = (path for path in saved.folder().rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(saved.folder()).as_posix(): path.read_bytes() for path in found}


def become(monkeypatch, remote):
    who = visitor.Visitor(remote)
    monkeypatch.setattr(visitor, "current", lambda: who)


def test_uploads_are_saved_but_no_code_and_no_other_pair_file(file):
    id_ = save(file)
    assert set(files()) == {f"{id_}/{name}" for name in ("pair.toml", "best.pt", "photos/a.png")}
    assert replace(read_pair_file(saved.pair_path(id_)), folder=file.folder) == file
    with pytest.raises(MalcomError, match="never saved"):
        save(replace(file, architecture="net.py:build"))
    assert saved.ids() == [id_]


def test_the_commands_apply_the_marks_that_the_dashboard_sets(file, monkeypatch):
    path = saved.pair_path(id_ := save(file))
    become(monkeypatch, remote=False)
    assert named_marks(saved.read(path)) is None
    registry.own_entries()[id_].marks.set([image := str(path.parent / "photos" / "a.png")], "ignored")
    assert named_marks(saved.read(path)).of([image]) == ["ignored"]


def test_the_dashboard_runs_no_code_from_a_saved_pair(file, tmp_path, monkeypatch):
    path = saved.pair_path(id_ := save(file))
    path.write_text(replace(file, architecture="net.py:build").to_toml())
    path.with_name("net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    become(monkeypatch, remote=False)
    with pytest.raises(MalcomError, match="runs Python code"):
        registry.open_entry(registry.own_entries()[id_])
    assert not (tmp_path / "ran").exists()


def test_removal_spares_what_a_pair_only_points_to(file, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "a.png").touch()
    kept, id_ = save(file), save(replace(file, test=str(mine)))
    assert read_pair_file(saved.pair_path(id_)).test == mine.as_posix()
    saved.pair_path(id_).with_name("link").symlink_to(mine)
    saved.remove(id_)
    assert saved.ids() == [kept] and len(files()) == 3 and (mine / "a.png").exists()
    with pytest.raises(MalcomError, match="not the id"):
        saved.remove("../../mine")


def test_renaming_changes_the_name_alone(file):
    saved.rename(id_ := save(file), 'Één "pair"')
    assert replace(read_pair_file(saved.pair_path(id_)), folder=file.folder) == replace(
        file, name='Één "pair"'
    )


def test_a_full_disk_is_a_sentence_and_leaves_nothing(file, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(MalcomError, match="Mine cannot be saved: No space left"):
        save(file)
    assert not saved.ids() and not list(saved.folder().glob(f"{saved.UNFINISHED}*"))


@pytest.mark.slow
def test_a_kill_while_saving_leaves_the_old_state_whole(file):
    first, before = save(file), files()
    code = (
        "import os, sys, pathlib; from malcom.pairs import saved\n"
        "file = saved.read_pair_file(saved.pair_path(sys.argv[1]))\n"
        "saved.save(file, file.folder.resolve(), lambda what, done, total: done > 1 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code, first]).returncode == 9
    assert saved.ids() == [first] and before.items() < files().items()
    saved.remove(save(file))
    assert files() == before


def test_a_remote_visitor_neither_sees_nor_changes_saved_pairs(file, monkeypatch):
    ids = {save(file) for _ in range(registry.MAX_OWN + 2)}
    before = files()
    become(monkeypatch, remote=True)
    assert not ids & set(registry.visitors_entries())
    registry.remove_own(min(ids))
    with pytest.raises(MalcomError):
        registry.rename_own(min(ids), "Theirs")
    become(monkeypatch, remote=False)
    assert files() == before and ids < set(registry.visitors_entries())


def test_a_damaged_pair_file_costs_only_itself_and_can_be_removed(file, monkeypatch):
    good, bad = save(file), save(file)
    saved.pair_path(bad).write_text("[model")
    become(monkeypatch, remote=False)
    assert list(registry.own_entries()) == [good] and "not valid TOML" in registry.unreadable_saved()[bad]
    registry.remove_own(bad)
    assert saved.ids() == [good]


@pytest.mark.slow
def test_an_uploaded_project_folder_opens_the_same_images_once_saved(tmp_path):
    (tmp_path / "project/meta/lists").mkdir(parents=True)
    home = write_own_files(tmp_path / "project")
    lines = (f"{path.relative_to(home).as_posix()} {path.parent.name}\n" for path in home.glob("digits/*/*"))
    (home / "meta/lists/train.txt").write_text("".join(lines))
    (home / "mine.toml").write_text(
        '[model]\narchitecture = "resnet-8"\nweights = "best.pt"\nsize = 28\nmean = 0.13\nstd = 0.31\n'
        '[data]\ntrain = "meta/lists/train.txt"\ntest = "held.zip"\n'
    )
    draft = drafts.check(uploaded(home), shared=False, device="cpu")
    expected = [draft.pair.images(name).fingerprint() for name in IN_DISTRIBUTION]
    id_ = saved.save(draft.file, draft.uploads.path)
    draft.uploads.remove()
    pair = malcom.open_pair(saved.pair_path(id_))
    assert [pair.images(name).fingerprint() for name in IN_DISTRIBUTION] == expected


@pytest.fixture
def from_paths(tmp_path, monkeypatch):
    """A fitted and saved pair that names its files by their paths: its id, their folder, and its scores."""
    become(monkeypatch, remote=False)
    (tmp_path / "home").mkdir()
    home = write_own_files(tmp_path / "home")
    paths = (str(home / name) for name in ("digits", "best.pt", "held"))
    draft = drafts.check(
        Answers("resnet-8", *paths, preprocessing=PRESETS["MNIST"]), shared=False, device="cpu"
    )
    id_ = saved.save(draft.file, draft.uploads.path, fit=drafts.fit(draft).fit)
    return id_, home, draft.pair.detector().score_files(home / "held").score


def reopened(id_):
    """The pair, as after a restart."""
    registry.clear()
    return registry.open_entry(registry.own_entries()[id_])


@pytest.mark.slow
def test_a_changed_folder_refits_nothing_until_asked(from_paths):
    id_, home, scores = from_paths
    (home / "digits/notes.txt").write_text("No image.")
    np.testing.assert_array_equal(reopened(id_).detector().score_files(home / "held").score, scores)

    for path in sorted((home / "digits").glob("*/*"))[::3]:
        path.unlink()
    with pytest.raises(kept.SourcesChanged, match="digits has changed since the fit"):
        reopened(id_)
    np.testing.assert_allclose(kept.load_detector(id_, "cpu").score_files(home / "held").score, scores)

    registry.refit(registry.own_entries()[id_], lambda *_: None)
    refitted = reopened(id_).detector().score_files(home / "held").score
    assert not np.allclose(refitted, scores)
    np.testing.assert_allclose(kept.load_detector(id_, "cpu").score_files(home / "held").score, refitted)


@pytest.mark.slow
def test_one_new_path_finds_all_the_files_that_moved_together(from_paths):
    id_, home, scores = from_paths
    moved = home.rename(home.with_name("moved"))
    with pytest.raises(kept.SourcesChanged) as refusal:
        reopened(id_)
    assert [change.is_missing for change in refusal.value.changes] == [True] * 3
    with pytest.raises(MalcomError, match="nowhere does not exist"):
        registry.relocate(id_, str(home / "digits"), str(moved / "nowhere"))

    before = saved.pair_path(id_).read_bytes()
    with pytest.raises(kept.OtherFiles, match="not the fitted images"):
        registry.relocate(id_, str(home / "digits"), str(moved / "pictures"))
    with pytest.raises(kept.OtherFiles, match="not the fitted network"):
        registry.relocate(id_, str(home / "best.pt"), str(moved / "held.zip"))
    assert saved.pair_path(id_).read_bytes() == before

    registry.relocate(id_, str(home / "digits"), f' "{moved / "pictures"}" ', even_if_changed=True)
    with pytest.raises(kept.SourcesChanged):  # other images are not taken for the fitted ones
        reopened(id_)
    registry.relocate(id_, str(moved / "pictures"), str(moved / "digits"))
    np.testing.assert_array_equal(reopened(id_).detector().score_files(moved / "held").score, scores)


FORMAT_1 = """name = "digits · resnet-8"

[model]
architecture = "resnet-8"
weights = "best.pt"
size = 28
mean = [0.1307]
std = [0.3081]

[data]
train = "digits"
"""


@pytest.mark.slow
def test_a_pair_saved_in_format_1_keeps_its_verdicts(tmp_path, monkeypatch):
    become(monkeypatch, remote=False)
    path = saved.pair_path(id_ := "digits-resnet-8-5cf8cf83")
    path.parent.mkdir(parents=True)
    home = write_own_files(path.parent)
    path.write_text(FORMAT_1, encoding="utf-8")

    def flagged(detector):
        rows = detector.score_files(home / "held")
        return [name[-7:] for name in rows.path[rows.ood]]

    as_released = ["009.png", "033.png"]
    assert main(["fit", str(path), "--out", str(tmp_path / "out")]) == 0
    assert flagged(malcom.load(tmp_path / "out")) == flagged(reopened(id_).detector()) == as_released
    registry.refit(registry.own_entries()[id_], lambda *_: None)
    registry.rename_own(id_, "Renamed")
    assert flagged(kept.load_detector(id_, "cpu")) == flagged(reopened(id_).detector()) == as_released
    assert not malcom.open_pair(shutil.copy(path, home / "mine.toml")).has_threshold
