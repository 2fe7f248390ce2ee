"""What the commands replace and what they leave, and `score --out` among files that change."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy.stats import beta

import malcom
from malcom.cli import main, results_file
from malcom.support import outputs
from tests.core.toys import stripes
from tests.read_back import csv_file, csv_rows

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def run(pair_file, monkeypatch, capsys):
    monkeypatch.chdir(pair_file.parent)

    def call(line):
        return main([*line.split(), *["--allow-code"] * line.startswith("score")]), *capsys.readouterr()

    return call


@pytest.fixture
def new(run):
    """A folder of 12 normal pictures, and a detector `saved` to score them with."""
    assert run("fit toy.toml --out saved --detector mahalanobis")[0] == 0
    Path("new").mkdir()
    for number, image in enumerate(stripes(12, 3)[0]):
        Image.fromarray((255 * image.permute(1, 2, 0)).round().byte().numpy()).save(f"new/{number:02}.png")
    return Path("new")


def assert_rows_are_the_detectors(path, *sources):
    rows = csv_file(Path(path))
    wanted = malcom.load("saved", allow_code=True).score_files(sources)
    assert [(row["path"], row["prediction"], row["ood"] == "true") for row in rows] == list(
        wanted[["path", "prediction", "ood"]].itertuples(index=False, name=None)
    )
    np.testing.assert_allclose([float(row["score"]) for row in rows], wanted["score"], rtol=1e-3)
    np.testing.assert_allclose([float(row["p_value"]) for row in rows], wanted["p_value"], atol=0.011)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("fit toy.toml --detector energy --out theirs.safetensors", "theirs.safetensors"),
        ("score saved new --out theirs.csv", "theirs.csv"),
        ("score saved new --out theirs.csv --resume", "theirs.csv"),
        ("score saved new --out ours.csv", "ours.csv.resume.json"),
        ("evaluate toy.toml --detectors energy --scores theirs.csv", "theirs.csv"),
        ("evaluate toy.toml --detectors energy --latex paper.tex", "paper.tex"),
        ("evaluate toy.toml --detectors energy --plots .", "leaderboard.svg"),
        pytest.param("export toy.toml --images 1 --out index.html", "index.html", marks=pytest.mark.slow),
    ],
)
def test_a_users_file_stays_and_an_earlier_result_is_replaced(run, new, line, name):
    path = Path(name)
    if path.suffix == ".safetensors":
        save_file({"weight": np.ones(3)}, path, {"format": "pt"})
    else:
        texts = {".csv": "path,label\n00.png,cat\n", ".json": '{"detector": "mine"}', ".svg": "<svg></svg>"}
        path.write_text(texts.get(path.suffix, "<!doctype html>\n% Mine.\n"))
    theirs = path.read_bytes()
    status, out, err = run(line)
    assert (status, out, path.read_bytes()) == (2, "", theirs)
    assert f"{name} exists, and is not" in err and "Running the network" not in err

    path.unlink()
    assert run(line)[0] == 0
    os.utime(path, (0, 0))
    assert (run(line)[0], path.stat().st_mtime > 0) == (0, True)


def test_one_kind_of_result_does_not_replace_another(run, new):
    detector = Path("saved").read_bytes()
    assert run("evaluate toy.toml --detectors energy --scores saved")[0] == 2
    assert Path("saved").read_bytes() == detector


def test_save_replaces_any_released_detector_but_no_weights(pair_file, tmp_path):
    detector, weights = malcom.open_pair(pair_file).detector("energy"), tmp_path / "other.safetensors"
    shutil.copy(pair_file.with_name("net.safetensors"), weights)
    (tmp_path / "link").symlink_to(weights)
    for path in weights, tmp_path / "link":
        with pytest.raises(malcom.MalcomError, match="is not a detector that malcom wrote"):
            detector.save(path)
    assert weights.read_bytes() == pair_file.with_name("net.safetensors").read_bytes()

    assert all(map(outputs.DETECTOR.matches, RELEASED.glob("*/*.detector")))
    (tmp_path / "cut").write_bytes((RELEASED / "format-1" / "toy-knn.detector").read_bytes()[:500])
    detector.save(tmp_path / "cut")
    assert malcom.load(tmp_path / "cut", allow_code=True).name == "energy"


def test_resume_scores_again_only_what_was_replaced_mended_or_added(run, new, monkeypatch):
    whole = (new / "05.png").read_bytes()
    (new / "05.png").write_bytes(whole[:60])
    np.save("more.npy", np.zeros((2, 12, 12, 3), np.uint8))
    assert run("score saved new more.npy --out v.csv")[0] == 1

    (new / "05.png").write_bytes(whole)
    shutil.copy("noise/00.png", new / "02.png")
    shutil.copy("noise/01.png", new / "07 b.png")
    np.save("more.npy", np.full((2, 12, 12, 3), 255, np.uint8))
    scored, add = [], results_file.ResultsFile.add
    monkeypatch.setattr(
        results_file.ResultsFile, "add", lambda *given: (scored.extend(given[-1]["path"]), add(*given))
    )
    status, summary, _ = run("score saved new more.npy --out v.csv --resume")
    assert (status, scored) == (0, ["new/02.png", "new/05.png", "new/07 b.png", "more.npy[0]", "more.npy[1]"])
    assert_rows_are_the_detectors("v.csv", new, "more.npy")
    assert summary == run("score saved new more.npy --out fresh.csv")[1]


def test_resume_drops_the_verdict_of_a_file_that_is_now_broken(run, new):
    run("score saved new --out v.csv")
    (new / "03.png").write_bytes(b"")
    status, _, err = run("score saved new --out v.csv --resume")
    assert (status, "03.png" in err, len(csv_file(Path("v.csv")))) == (1, True, 11)


def test_resume_makes_all_rows_again_where_the_note_has_no_states(run, new):
    run("score saved new --out v.csv")
    note = Path("v.csv.resume.json")
    detector = json.loads(note.read_text())["detector"]
    note.write_text(json.dumps({"detector": detector, "images": "0" * 32, "finished": False}))
    shutil.copy("noise/00.png", new / "02.png")
    assert run("score saved new --out v.csv --resume")[0] == 0
    assert_rows_are_the_detectors("v.csv", new)


def test_score_says_how_many_were_fitted_on_also_after_a_resume(run, new):
    _, summary, _ = run("score saved train.npz new --out v.csv")
    assert "fitted on 300 of 312 images" in summary and " of 12 " in summary
    Path("v.csv").write_bytes(Path("v.csv").read_bytes()[:9000])
    assert run("score saved train.npz new --out v.csv --resume")[1] == summary


def test_fit_and_score_give_the_rate_with_its_interval(run, new):
    low, high = 100 * beta.ppf([0.025, 0.975], 5, 96)  # the threshold is the fifth highest of 100 scores
    for text in run("fit toy.toml --out saved --detector energy")[1], run("score saved new")[2]:
        ends = re.search(r"false-alarm rate of 5% \(95% interval: (.*)% to (.*)%\)", text).groups()
        assert list(map(float, ends)) == pytest.approx([low, high], abs=0.06)


def test_a_verdict_says_what_the_crop_hid_and_patch_knn_sees_all(run, new):
    Image.open(new / "00.png").resize((24, 12)).save(new / "00.png")
    _, out, err = run("score saved new")
    assert ["; not seen: 50% of the picture" in line for line in out.splitlines()] == [True] + [False] * 11
    assert "Not seen in 1 of 12 pictures" in err
    assert run("fit toy.toml --out saved --detector patch-knn")[0] == 0
    assert "not seen" not in "".join(run("score saved new")[1:]).lower()


def test_line_breaks_in_names_stay_in_their_cells(run, new, pair_file):
    pair_file.write_text(
        pair_file.read_text().replace("[data]", 'classes = ["a\\r", "b\\rc", "d\\n"]\n[data]')
    )
    with np.load("train.npz") as train, np.load("test.npz") as test:
        unnamed = {
            name: {key: each[key] for key in ("images", "labels")}
            for name, each in (("train", train), ("test", test))
        }
    for name, arrays in unnamed.items():
        np.savez(f"{name}.npz", **arrays)
    assert run("fit toy.toml --out saved --detector mahalanobis")[0] == 0
    (new / "01.png").rename(new / "01\r.png")
    assert run("score saved new --out v.csv")[0] == 0
    Path("v.csv").write_bytes(Path("v.csv").read_bytes()[:-90])
    assert run("score saved new --out v.csv --resume")[0] == 0
    assert_rows_are_the_detectors("v.csv", new)
    assert "b\rc" in {row["prediction"] for row in csv_rows(run("score saved new --csv")[1])}
    assert len(run("score saved new")[1].splitlines()) == 12


def during_the_run(monkeypatch, act):
    """Call `act` once, after the first rows are written."""
    add, acts = results_file.ResultsFile.add, [act]
    monkeypatch.setattr(results_file.ResultsFile, "add", lambda *given: (add(*given), acts and acts.pop()()))
    np.save("many.npy", np.random.default_rng(0).integers(0, 256, (3000, 12, 12, 3), np.uint8))


@pytest.mark.parametrize(("link", "status"), [(os.symlink, 2), (os.link, 0)])
def test_a_second_run_through_a_link_adds_no_row(run, new, monkeypatch, link, status):
    second = []
    during_the_run(
        monkeypatch, lambda: (link("v.csv", "w.csv"), second.extend(run("score saved new --out w.csv")))
    )
    assert (run("score saved many.npy --out v.csv")[0], second[0]) == (0, status)
    assert ("Another malcom score is writing" in second[2]) == bool(status)
    assert_rows_are_the_detectors("v.csv", "many.npy")


def test_a_file_moved_during_the_run_is_whole_in_both_places(run, new, monkeypatch):
    during_the_run(monkeypatch, lambda: Path("v.csv").rename("moved.csv"))
    assert run("score saved many.npy --out v.csv")[0] == 0
    assert_rows_are_the_detectors("v.csv", "many.npy")
    assert Path("moved.csv").read_bytes() == Path("v.csv").read_bytes()


def test_a_file_that_the_user_writes_during_the_run_gets_no_rows(run, new, monkeypatch):
    during_the_run(monkeypatch, lambda: Path("v.csv").write_text("mine\n"))
    status, _, err = run("score saved many.npy --out v.csv")
    assert (status, "Another program changed v.csv" in err, Path("v.csv").read_text()) == (2, True, "mine\n")


def test_heat_maps_are_not_scored_and_replace_only_heat_maps(run, new):
    assert run("fit toy.toml --out saved --detector patch-knn")[0] == 0
    for name in "a.png", "b.png", "city.map.png":
        shutil.copy("noise/00.png", new / name)
    (new / "maps").mkdir()
    theirs = Path(shutil.copy("noise/01.png", new / "maps" / "b.png.map.png"))
    for _ in range(2):
        assert run("score saved new --maps new/maps --out v.csv")[0] == 0
        assert len(csv_file(Path("v.csv"))) == 15
    drawn = {path.name for path in (new / "maps").glob("[a-c]*")}
    assert drawn == {"a.png.map.png", "b.png.map.png", "b.png-2.map.png", "city.map.png.map.png"}
    assert theirs.read_bytes() == Path("noise/01.png").read_bytes()


def test_the_map_of_an_image_that_is_no_longer_flagged_is_deleted(run, new):
    assert run("fit toy.toml --out saved --detector patch-knn")[0] == 0
    for name in "a.png", "b.png", "c.png":
        shutil.copy("noise/00.png", new / name)
    run("score saved new --maps maps --out v.csv")
    normal = next(row["path"] for row in csv_file(Path("v.csv")) if row["ood"] == "false")
    shutil.copy(normal, new / "a.png")
    shutil.copy("noise/01.png", "maps/a.png-2.map.png")  # the user's own
    (new / "c.png").unlink()  # not in this run, so its map stays
    assert run("score saved new --maps maps")[0] == 0
    left = {path.name for path in Path("maps").glob("[a-c]*")}
    assert left == {"a.png-2.map.png", "b.png.map.png", "c.png.map.png"}


def test_evaluate_keeps_a_result_that_the_user_added_to(run):
    line = "evaluate toy.toml --scores s.csv --latex t.tex --detectors"
    assert (run(f"{line} energy,knn")[0], run(f"{line} baseline")[0]) == (0, 0)
    table, latex = Path("s.csv").read_text(), Path("t.tex").read_text()
    for name, ours, edited in [
        ("s.csv", table, table.replace("\n", ",checked\n")),
        ("t.tex", latex, f"{latex}\nAs the table shows, it works.\n"),
        ("t.tex", latex, latex.replace("\\clearpage", "Next, the ranks.")),
    ]:
        Path(name).write_text(edited)
        status, _, err = run(f"{line} baseline")
        assert (status, f"{name} exists" in err, Path(name).read_text()) == (2, True, edited)
        Path(name).write_text(ours)


@pytest.mark.parametrize("pages_left", [1, 2])
def test_resume_drops_only_the_rows_of_images_that_are_gone(run, new, pages_left):
    pages = [Image.fromarray(np.full((12, 12, 3), level, np.uint8)) for level in (0, 99, 255)]
    pages[0].save(new / "05.tif", save_all=True, append_images=pages[1:])
    shutil.make_archive("more", "zip", "noise")
    run("score saved new more.zip --out v.csv")
    (new / "03.png").unlink()
    pages[0].save(new / "05.tif", save_all=True, append_images=pages[1:pages_left])
    assert "begun on other images" in run("score saved new --out v.csv --resume")[2]
    status, _, err = run("score saved new more.zip --out v.csv --resume")
    assert (status, "rows are dropped: new/03.png" in err) == (0, True)
    assert_rows_are_the_detectors("v.csv", new, "more.zip")


def test_a_file_that_is_named_beside_its_folder_is_not_called_ignored(run, new):
    np.save(new / "more.npy", np.zeros((2, 12, 12, 3), np.uint8))
    assert "1 .npy" in run("score saved new")[2]
    assert "ignored" not in run("score saved new new/more.npy")[2]
