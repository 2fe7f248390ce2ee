import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.integrate import trapezoid
from sklearn.metrics import roc_auc_score

from malcom.video import EXTRA_PACKAGES, demo
from malcom.video.evaluation import evaluate, evaluate_rivals
from malcom.video.folder import read_folder
from malcom.video.footage import load_footage
from malcom.video.settings import Reading, Training

QUICK = ("--rounds", 3, "--steps", 8, "--clip-frames", 30)


@pytest.fixture(scope="module")
def videos(tmp_path_factory, film):
    """Two sites of four videos; in the first two, frames 41 to 60 are anomalous."""
    folder = tmp_path_factory.mktemp("filmed")
    for shade, site in enumerate(("gate", "yard")):
        for number in range(1, 5):
            fast = range(41, 61) if number <= 2 else ()
            film(folder / site / f"{number}.mp4", 100, fast, seed=number, shade=30 + 40 * shade)
    rows = [f"{site},{number}.mp4,41,60" for site in ("gate", "yard") for number in (1, 2)]
    (folder / "anomalies.csv").write_text("\n".join(["site,video,first_frame,last_frame", *rows]))
    return folder


@pytest.fixture
def filmed_sites(videos, monkeypatch):
    """The same, with one cache of their features for all tests."""
    monkeypatch.setenv("MALCOM_CACHE", str(videos / ".cache"))
    return videos


@pytest.mark.parametrize(("shape", "detectors"), [((3, 12), ["caad", "csad", "fused"]), ((12,), ["caad"])])
def test_evaluate_learns_and_prints_the_contracts_json(malcom, feature_sites, shape, detectors):
    status, out, err = malcom("evaluate", feature_sites(shape=shape), *QUICK, "--json")
    sites = json.loads(out)["sites"]
    assert status == 0
    assert "taken for 5 frames" in err
    assert [site["site"] for site in sites] == ["a", "b"]
    for site in sites:
        assert list(site["detectors"]) == detectors
        assert site["auc"] == site["detectors"][detectors[-1]]["auc"] > 0.95
        assert site["false_alarm_rate"] < 0.25 < 0.8 < site["recall"]


@pytest.mark.filterwarnings("ignore:Each row")
def test_the_figures_are_over_frames_and_the_scored_videos_teach_nothing(feature_sites):
    folder, reading, training = feature_sites(), Reading(clip_frames=30), Training(rounds=1, steps=2)
    footage = load_footage(folder, reading)
    judged = evaluate(footage, training).verdicts()["a"]
    scores, truth = np.concatenate(judged.scores), np.concatenate(judged.truths)
    assert (len(scores), truth.sum()) == (800, 100)
    assert judged.auc == pytest.approx(roc_auc_score(truth, scores))
    assert judged.auc == pytest.approx(trapezoid(*judged.roc()[::-1]))
    assert judged.false_alarm_rate == np.mean(scores[~truth] > judged.threshold)
    assert judged.recall == np.mean(scores[truth] > judged.threshold)

    rival = evaluate_rivals(footage, training)["mahalanobis"]["a"]
    footage.sites["a"][3].features.rows[:] *= 7
    footage.sites["b"][1].truth[:] = True
    after = evaluate(footage, training).verdicts()["a"]
    assert after.threshold == judged.threshold
    assert np.array_equal(after.scores[0], judged.scores[0])
    footage.sites["a"][0].features.rows[10:20] += 50  # nor does an anomaly teach the rival
    rival_after = evaluate_rivals(footage, training)["mahalanobis"]["a"]
    assert rival_after.threshold == pytest.approx(rival.threshold)
    assert rival_after.scores[0] == pytest.approx(rival.scores[0])


@pytest.mark.slow
def test_compare_sets_all_methods_side_by_side(malcom, filmed_sites):
    words = ("--network", "fashion", "--clip-frames", 20, "--rounds", 2, "--steps", 8, "--similarity", "ncc")
    status, out, _ = malcom("evaluate", filmed_sites, *words, "--compare")
    rows = [line.split() for line in out.splitlines() if line.startswith("gate  ")]
    assert status == 0
    assert [row[1] for row in rows] == ["local", "global", "fedala", "ssala", "mahalanobis", "malcom"]
    assert all(float(row[2]) > 90 for row in rows), out
    assert "gate averages with yard." in out


@pytest.mark.slow
def test_train_saves_sites_and_score_lists_the_flagged_stretches(malcom, filmed_sites, film, tmp_path):
    out_folder, new, broken = tmp_path / "trained", tmp_path / "new.mp4", tmp_path / "broken.mp4"
    words = ("--network", "fashion", "--clip-frames", 20, "--rounds", 2, "--steps", 10)
    assert malcom("train", filmed_sites, "--out", out_folder, *words)[0] == 0
    assert load_file(out_folder / "yard.safetensors")["caad.hidden.weight"].shape == (128, 32)
    film(new, 103, range(71, 91), seed=1)
    broken.write_text("no video")

    status, out, err = malcom("score", out_folder, "gate", broken, new, "--csv")
    strongest = max(csv.DictReader(io.StringIO(out)), key=lambda row: float(row["peak_score"]))
    assert status == 1
    assert "broken.mp4 cannot be read" in err
    assert 56 <= int(strongest["first_frame"]) <= 71 < 90 <= int(strongest["last_frame"]) <= 103

    assert malcom("score", out_folder, "gate", new, "--threshold", 1)[:2] == (
        0,
        f"{new}: nothing flagged above 1.000\n",
    )
    assert (
        "frames 1 to 103 (0:00.0 to 0:10.3)" in malcom("score", out_folder, "gate", new, "--threshold", 0)[1]
    )
    assert malcom("score", out_folder, "gate", broken)[0] == 2
    assert "no site 'roof'. Its sites: gate, yard" in malcom("score", out_folder, "roof", new)[2]
    saved = out_folder / "gate.safetensors"
    saved.write_bytes(saved.read_bytes()[:-9])
    assert "gate.safetensors is cut off" in malcom("score", out_folder, "gate", new)[2]


def test_a_site_trained_on_features_takes_only_such_features(malcom, feature_sites, film, tmp_path):
    folder, out = feature_sites(shape=(12,)), tmp_path / "trained"
    malcom("train", folder, "--out", out, "--rounds", 1, "--steps", 1)
    np.save(tmp_path / "narrow.npy", np.zeros((9, 5)))
    film(tmp_path / "v.mp4")
    assert malcom("score", out, "a", folder / "a/v1.npy")[0] == 0
    assert "has only caad" in malcom("score", out, "a", folder / "a/v1.npy", "--detector", "csad")[2]
    assert "narrow.npy has features of shape (1, 5)" in malcom("score", out, "a", tmp_path / "narrow.npy")[2]
    assert "trained on .npy features" in malcom("score", out, "a", tmp_path / "v.mp4")[2]


def test_videos_labelled_only_as_a_whole_train_but_give_no_auc(malcom, feature_sites):
    table = feature_sites() / "anomalies.csv"
    table.write_text(table.read_text().replace("51,100", ","))
    status, out, err = malcom("evaluate", table.parent, "--rounds", 1, "--steps", 1, "--json")
    site = json.loads(out)["sites"][0]
    assert (status, site["auc"], site["recall"]) == (0, None, None)
    assert 0 <= site["false_alarm_rate"] <= 1
    assert "count in no figure: v2.npy, v4.npy" in err


def test_a_site_with_one_video_has_no_figures(malcom, feature_sites):
    folder = feature_sites()
    (folder / "c").mkdir()
    (folder / "a/v8.npy").rename(folder / "c/v8.npy")
    status, out, err = malcom("evaluate", folder, "--rounds", 1, "--steps", 1, "--compare")
    assert status == 0
    assert out.splitlines()[-1].split() == ["c", "mahalanobis", "n/a", "n/a", "n/a"]
    assert "site c has no AUC: it learns from its only video" in err


@pytest.mark.parametrize(
    ("row", "words", "message"),
    [
        ("b,v5,1,9\nb,v7,1,9", (), "site b has no normal clips"),
        ("b,v5,190,300", (), "line 10: frames 190 to 300 are out of range, as b/v5.npy has 200"),
        ("b,v9.npy,1,2", (), "line 10: the site b has no video 'v9.npy'"),
        ("", ("--similarity", "ssim"), "site a has only .npy features"),
        ("", ("--clip-frames", 2), "shorter than one snippet"),
        ("", ("--clip-frames", 10**20), "frames of a clip must lie"),
        ("", ("--rounds", 0), "between 1 and 1,000, not 0"),
        ("", ("--seed", -1), "seed must lie"),
        ("", ("--mu", "nan"), "mu must lie"),
        ("", ("--threshold", 50), "between 0 and 1"),
    ],
)
def test_bad_input_exits_2_with_its_cause(malcom, feature_sites, row, words, message):
    table = feature_sites() / "anomalies.csv"
    table.write_text(f"{table.read_text()}\n{row}")
    status, out, err = malcom("evaluate", table.parent, *words)
    assert (status, out) == (2, "")
    assert message in err


def test_files_that_do_not_fit_the_rest_are_named(malcom, feature_sites):
    folder = feature_sites()
    np.save(folder / "b/v8.npy", np.zeros((4, 12)))
    assert "v8.npy has features of shape (1, 12)" in malcom("evaluate", folder)[2]
    (folder / "b/v9.mp4").touch()
    assert "v9.mp4 is footage" in malcom("evaluate", folder)[2]
    assert "cannot be written to as a folder" in malcom("train", folder, "--out", folder / "b/v9.mp4")[2]


@pytest.mark.slow
def test_the_demo_is_written_once_and_overwrites_nothing(malcom, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "SCENES", dict(list(demo.SCENES.items())[1:3]))
    assert malcom("demo", tmp_path / "demo")[0] == 0
    assert [len(videos) for videos in read_folder(tmp_path / "demo").values()] == [8, 8]
    assert "exists already" in malcom("demo", tmp_path / "demo")[2]


def test_without_the_extra_the_command_says_how_to_install_it(malcom, monkeypatch):
    monkeypatch.setitem(EXTRA_PACKAGES, "not_installed_anywhere", "some-package")
    status, _, err = malcom("evaluate", "anything")
    assert status == 2
    assert "some-package not found" in err
    assert 'pip install ".[video]"' in err


@pytest.mark.slow
def test_the_image_explorer_imports_nothing_of_video_and_no_model_library():
    code = (
        "import sys, malcom, malcom.cli.commands, malcom.networks.loading, malcom_dashboard.shell;"
        "[getattr(malcom, name) for name in malcom.__all__];"
        "print([*{'malcom.video', 'av', 'flwr', 'skimage', 'timm', 'torchvision'} & set(sys.modules)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_rivals_that_cannot_be_fitted_do_not_cost_the_other_results(malcom, feature_sites):
    folder = feature_sites()
    for number in range(5, 9):
        np.save(folder / "b" / f"v{number}.npy", np.ones((40, 3, 12)))
    status, out, err = malcom("evaluate", folder, "--compare", "--json", "--rounds", 1, "--steps", 2)
    assert status == 0
    assert "cannot be fitted at the site b" in err
    assert list(json.loads(out)["sites"][0]["methods"]) == ["local", "global", "fedala", "ssala"]


def test_an_overlong_name_of_a_network_gets_a_sentence(malcom, filmed_sites):
    status, _, err = malcom("evaluate", filmed_sites, "--network", "x" * 300)
    assert status == 2
    assert "is not timm:NAME" in err
