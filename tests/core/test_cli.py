import csv
import io
import json
import os
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import malcom
from malcom import cli
from malcom.cli import main
from malcom.pairs import judging
from malcom.scorers.registry import USUAL
from tests.core.toys import stripes
from tests.read_back import text_rows

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
ROOT = Path(malcom.__file__).parents[1]


@pytest.fixture
def run(capsys):
    def call(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call


def test_evaluate_prints_what_the_pair_computes(run, pair_file, tmp_path):
    status, out, _ = run("evaluate", pair_file, "--json", "--limit", 40, "--scores", tmp_path / "scores.csv")
    report, pair = json.loads(out), malcom.open_pair(pair_file, limit=40)
    assert (status, report["accuracy"]) == (0, judging.accuracy(pair))
    assert len(report["results"]) == len(USUAL) * 3
    scores = pd.read_csv(tmp_path / "scores.csv").set_index("set")
    for result in report["results"]:
        column = scores[result["detector"]]
        assert malcom.evaluate(column["test"], column[result["ood"]]).to_dict().items() <= result.items()

    text = run("evaluate", pair_file, "--limit", 40, "--detectors", "baseline")[1]
    assert "In-distribution is the positive class" in text
    assert f"baseline {100 * pair.metrics('baseline', 'Static').auroc:.1f}" in " ".join(text.split())


def test_repeats_give_the_mean_and_spread_over_references(run, pair_file):
    pair_file.write_text(pair_file.read_text() + 'Flipped = "generated:upside-down"')
    report = json.loads(run("evaluate", pair_file, "--json", "--repeats", 3, "--detectors", "malcom,knn")[1])
    assert len(set(report["references"])) == 3
    pairs = [malcom.open_pair(pair_file, reference=index) for index in report["references"]]
    aurocs = [pair.metrics("malcom", "Flipped").auroc for pair in pairs]
    ours, knn = (result for result in report["results"] if result["ood"] == "Flipped")
    assert (ours["auroc"], ours["auroc_std"]) == pytest.approx((np.mean(aurocs), np.std(aurocs, ddof=1)))
    assert ours["auroc_std"] > knn["auroc_std"] == 0


LISTING_IMPORTS = """
import runpy, sys
try:
    runpy.run_module("malcom", run_name="__main__")
finally:
    import malcom.cli.commands
    from malcom import *
    print(*sys.modules, file=sys.stderr)
"""


@pytest.mark.slow
def test_fit_then_score_in_a_new_process_that_imports_neither_the_dashboard_nor_video_libraries(
    run, pair_file, tmp_path
):
    saved, folder = tmp_path / "saved", pair_file.parent / "noise"
    assert run("fit", pair_file, "--out", saved)[0] == 0
    shutil.copy(folder / "00.png", tmp_path / "=1+1 é.png")
    (tmp_path / "cut.png").write_bytes((folder / "00.png").read_bytes()[:80])
    words = ["score", saved, folder, tmp_path / "cut.png", "--csv"]
    command = [sys.executable, "-c", LISTING_IMPORTS, *words]
    done = subprocess.run([*command, "--allow-code"], capture_output=True, text=True, cwd=ROOT, timeout=300)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert (done.returncode, list(rows[0])) == (
        1,
        ["path", "prediction", "score", "p_value", "ood", "confidence"],
    )
    assert "cut.png" in done.stderr
    imported = set(done.stderr.splitlines()[-1].split())
    assert "malcom.cli.commands" in imported
    assert not imported & {
        "streamlit",
        "plotly",
        "malcom_dashboard",
        "matplotlib",
        "malcom.video.model",
        "cv2",
        "flwr",
        "av",
    }
    assert [row["path"] for row in rows] == [str(path) for path in sorted(folder.iterdir())]
    assert {row["ood"] for row in rows} == {"true"}
    expected = malcom.open_pair(pair_file).scores("malcom-fused", "Static")
    np.testing.assert_allclose([float(row["score"]) for row in rows], expected, rtol=1e-3)


def test_score_keeps_names_as_text(run, pair_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("fit", pair_file, "--out", "saved", "--detector", "malcom")
    shutil.copy(pair_file.parent / "noise" / "00.png", "=1+1 é.png")
    assert "\n'=1+1 é.png," in run("score", "saved", "=1+1 é.png", "--csv", "--allow-code")[1]
    status, out, _ = run("score", "saved", "--allow-code", "=1+1 é.png")
    assert (status, out.split()[0]) == (0, "OOD")
    assert "more unusual than 99% of normal images" in out


def test_score_refuses_a_detector_without_preprocessing(run, model, pair_file, tmp_path):
    malcom.Energy(model).fit(*stripes(30, seed=0)).calibrate(stripes(30, seed=1)[0]).save(tmp_path / "saved")
    status, _, err = run("score", tmp_path / "saved", pair_file.parent / "noise")
    assert status == 2
    assert "without preprocessing" in err
    assert "malcom fit" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["evaluate", "nowhere.toml"], "nowhere.toml"),
        (["evaluate", "toy.toml", "--detectors", "wotan"], "wotan"),
        (["evaluate", "toy.toml", "--scores", "train.npz"], "own files"),
        (["evaluate", "toy.toml", "--device", "abacus"], "abacus"),
        (["evaluate", "cifar10"], "CIFAR-10"),
        (["fit", "toy.toml", "--out", "net.safetensors"], "not a detector that malcom wrote"),
        (["fit", "toy.toml", "--out", "noise"], "noise"),
        (["fit", "toy.toml", "--out", "saved", "--false-alarm-rate", "0.001"], "at least 999"),
        (["score", "toy.toml", "noise"], "toy.toml"),
    ],
)
def test_bad_input_exits_2_with_a_sentence(run, pair_file, monkeypatch, words, message):
    monkeypatch.chdir(pair_file.parent)
    status, out, err = run(*words)
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert "Running the network" not in err


@pytest.mark.parametrize("command", [[], ["dashboard"]])
def test_the_dashboard_is_the_default_command(run, monkeypatch, command):
    calls = []
    monkeypatch.setattr(cli, "serve", lambda pairs, **options: calls.append({"pairs": pairs} | options))
    run(*command)
    run(*command, "mnist", "--port", 9000, "a.toml", "--read-only", "--no-browser")
    defaults = {
        "pairs": [],
        "host": "127.0.0.1",
        "port": None,
        "read_only": False,
        "open_browser": True,
        "device": "auto",
    }
    changed = {"pairs": ["mnist", "a.toml"], "port": 9000, "read_only": True, "open_browser": False}
    assert calls == [defaults, defaults | changed]


@pytest.mark.parametrize("command", ["evaluate --detectors energy", "fit --detector energy --out saved"])
def test_the_counts_come_before_the_network_runs(run, pair_file, monkeypatch, command):
    monkeypatch.chdir(pair_file.parent)
    status, _, err = run(*command.split(), "toy.toml")
    table = "\n".join(takewhile(lambda line: line.startswith("  "), err.splitlines()))
    rows = text_rows(f"Counts\n{table}", "Counts")
    assert (status, [row["Images"] for row in rows if "normal" in row["Role"]]) == (0, ["300", "200"])


def test_a_pair_without_a_threshold_gives_metrics_and_names_the_line_to_add(
    run, pair_file, model, monkeypatch
):
    monkeypatch.chdir(pair_file.parent)
    pair_file.write_text(pair_file.read_text().replace('test = "test.npz"\n', ""))
    line = "network_saw_train = false"
    status, _, err = run("fit", pair_file, "--out", "saved")
    assert (status, line in err, Path("saved").exists()) == (2, True, False)
    assert len([each for each in err.splitlines() if not each.startswith("  ")]) == 1  # no pass began

    status, text, _ = run("evaluate", pair_file, "--detectors", "knn", "--latex", "t.tex")
    assert (status, line in " ".join(text.split()), "flagged" in text) == (0, True, False)
    report = json.loads(run("evaluate", pair_file, "--detectors", "knn", "--json")[1])
    assert (report["false_alarm_rates"], line in " ".join(report["notes"])) == ({"knn": None}, True)
    assert report["results"][0]["auroc"] > 0.9 and Path("t.tex").exists()

    torch.save(model.state_dict() | {"head.bias": torch.tensor([99.0, 0, 0])}, "other.pt")
    status, text, err = run("diff", pair_file, "--weights", "other.pt")
    assert (status, line in err, "verdict" in text) == (0, True, False)
    assert list(text_rows(text, "Test images that flip")[0]) == ["image", "prediction"]


def test_what_a_network_prints_stays_out_of_the_results(run, pair_file):
    code = pair_file.parent / "net.py"
    code.write_text(code.read_text() + "\nprint('Building the model')")
    _, out, err = run("evaluate", pair_file, "--json", "--detectors", "baseline")
    assert json.loads(out)["accuracy"] > 0.9
    assert "Building the model" in err


def test_a_source_with_a_chosen_split_is_not_overwritten(run, pair_file):
    both = pair_file.parent / "both.npz"
    np.savez(both, x_train=np.load(pair_file.parent / "train.npz")["images"])
    pair_file.write_text(pair_file.read_text().replace("train.npz", "both.npz#train"))
    before = both.read_bytes()
    status, _, err = run("fit", pair_file, "--out", both)
    assert (status, both.read_bytes()) == (2, before)
    assert "one of the pair's own files" in err


def test_the_file_that_takes_the_output_is_not_replaced(run, pair_file, tmp_path):
    log, stdout = tmp_path / "log.txt", os.dup(1)
    with log.open("w") as out:
        os.dup2(out.fileno(), 1)
    try:
        status, _, err = run("evaluate", pair_file, "--detectors=baseline", "--scores", log)
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    assert (status, "output goes there" in err, log.read_text()) == (2, True, "")
