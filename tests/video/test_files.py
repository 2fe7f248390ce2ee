"""The video commands' tables, read back by heading, and the files that they may replace."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from malcom.support import outputs
from malcom.video.evaluation import evaluate
from malcom.video.footage import load_footage
from malcom.video.model import load_site
from malcom.video.settings import Reading, Training
from malcom.video.study import results_csv
from tests.read_back import csv_rows, text_rows

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
QUICK = ("--rounds", 1, "--steps", 2, "--clip-frames", 30)
RELEASED = Path(__file__).parents[1] / "released"


def test_the_figures_stand_under_their_headings(malcom, feature_sites):
    folder = feature_sites()
    judged = evaluate(load_footage(folder, Reading(clip_frames=30)), Training(rounds=1, steps=2)).verdicts()
    forms = zip(
        "ab",
        text_rows(malcom("evaluate", folder, *QUICK)[1], "Frame by frame"),
        json.loads(malcom("evaluate", folder, *QUICK, "--json")[1])["sites"],
        csv_rows(results_csv({"ssala": judged})),
        strict=True,
    )
    for site, text, plain, table in forms:
        scores, truth = np.concatenate(judged[site].scores), np.concatenate(judged[site].truths)
        flagged = scores > judged[site].threshold
        assert {text["site"], plain["site"], table["site"]} == {site}
        assert text["method"] == table["method"] == "ssala"
        assert float(table["threshold"]) == judged[site].threshold
        for heading, key, value in (
            ("AUC", "auc", roc_auc_score(truth, scores)),
            ("false alarms", "false_alarm_rate", flagged[~truth].mean()),
            ("recall", "recall", flagged[truth].mean()),
        ):
            assert [plain[key], float(table[key])] == pytest.approx([value] * 2)
            assert float(text[heading]) == pytest.approx(100 * value, abs=0.0501)


def test_a_stretchs_row_holds_its_frames_and_peak(malcom, feature_sites, tmp_path):
    folder = feature_sites()
    assert malcom("train", folder, "--out", tmp_path / "out", *QUICK)[0] == 0
    video = folder / "a" / "v2.npy"
    scores = np.repeat(load_site(tmp_path / "out", "a").model.scores(np.load(video))["fused"], 5)
    threshold = np.mean(np.unique(scores)[-9:-7])
    out = malcom("score", tmp_path / "out", "a", video, "--csv", "--threshold", threshold)[1]
    listed = []
    for row in csv_rows(out):
        frames = range(int(row["first_frame"]) - 1, int(row["last_frame"]))
        assert (row["site"], row["video"]) == ("a", str(video))
        assert float(row["peak_score"]) == pytest.approx(scores[frames].max(), abs=1e-3)
        listed += frames
    assert listed == np.flatnonzero(scores > threshold).tolist()


def test_train_replaces_a_site_of_any_version_and_nothing_else(malcom, feature_sites, tmp_path):
    folder, out = feature_sites(), tmp_path / "out"
    out.mkdir()
    weights = RELEASED / "format-1" / "toy.safetensors"
    shutil.copyfile(weights, out / "b.safetensors")
    status, _, err = malcom("train", folder, "--out", out, *QUICK)
    assert (status, "b.safetensors exists, and is not a video site" in err) == (2, True)
    assert [path.read_bytes() for path in out.iterdir()] == [weights.read_bytes()]

    for site, version in zip("ab", (1, 2), strict=True):
        shutil.copyfile(
            RELEASED / f"format-{version}" / "sites" / "gate.safetensors", out / f"{site}.safetensors"
        )
    assert malcom("train", folder, "--out", out, *QUICK)[0] == 0
    assert load_site(out, "b").model.centre.shape == (3, 12)


@pytest.mark.slow
def test_maps_replace_earlier_clips_and_nothing_else(malcom, tmp_path):
    sites = RELEASED / "format-2" / "sites"
    words = ("score", sites, "gate", sites / "new.mp4", "--threshold", 0, "--maps", tmp_path / "maps")
    assert [malcom(*words)[0] for _ in range(2)] == [0, 0]
    (clip,) = (tmp_path / "maps").iterdir()
    assert outputs.CLIP.matches(clip)
    clip.write_text("mine")
    status, _, err = malcom(*words)
    assert (status, "is left as it is" in err, clip.read_text()) == (1, True, "mine")
