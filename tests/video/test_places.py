"""patch-knn on snippets: its heat, its place in a saved site, and VideoMAE."""

import json

import numpy as np
import pytest
import torch

from malcom import MalcomError, MalcomWarning
from malcom.video.evaluation import evaluate
from malcom.video.footage import load_footage
from malcom.video.frames import read_frames, write_video
from malcom.video.model import load_site
from malcom.video.network import SnippetNetwork
from malcom.video.places import Places
from malcom.video.scoring import Scorer
from malcom.video.settings import Reading, Training
from malcom.video.snippets import video_features
from malcom.video.training import train

BRIEF = ("--clip-frames", 20, "--rounds", 1, "--steps", 1)
READING, TRAINING = Reading("fashion", clip_frames=20), Training(rounds=1, steps=1)


@pytest.fixture
def quiet_site(tmp_path, film):
    """One site with three normal videos, and a table without rows."""
    for number in (1, 2, 3):
        film(tmp_path / "sites" / "gate" / f"{number}.mp4", 100, seed=number)
    (tmp_path / "sites" / "anomalies.csv").write_text("site,video,first_frame,last_frame\n")
    return tmp_path / "sites"


@pytest.fixture
def flicker(tmp_path, film):
    """A normal video, but for a spot that flickers at the top right in frames 41 to 60."""
    pictures = film(tmp_path / "odd.mp4", 100, seed=1)
    pictures[40:60:2, :6, 38:46] = 255
    write_video(tmp_path / "odd.mp4", pictures)
    return tmp_path / "odd.mp4"


@pytest.mark.slow
def test_a_site_without_anomalies_flags_a_stretch_and_shows_where(malcom, quiet_site, flicker, tmp_path):
    out, maps = tmp_path / "out", tmp_path / "maps"
    status, _, err = malcom("train", quiet_site, "--out", out, "--network", "fashion", *BRIEF)
    assert status == 0 and "goes without caad, csad, fused" in err
    assert (
        "has only patch-knn, motion, joined"
        in malcom("score", out, "gate", flicker, "--detector", "fused")[2]
    )
    assert malcom("score", out, "gate", flicker, "--maps", maps)[0] == 0

    stretch = max(Scorer(load_site(out, "gate")).flagged(flicker), key=lambda each: each.peak)
    first, last = stretch.first_frame, stretch.last_frame
    assert (first, last) == (41, 60) and "look" in stretch.reason
    frames = np.stack(list(read_frames(maps / f"odd.mp4.{first}-{last}.mp4", colour=True))).astype(int)
    assert len(frames) == last - first + 1
    redness = (frames[..., 0] - frames[..., 2])[50 - first]
    spot = np.percentile(redness[:6, 38:46], 90)  # arrows cover much of it
    assert spot > 60 > 15 > redness[20:, :16].mean()


@pytest.mark.slow
def test_anomalous_clips_stay_out_of_the_bank(quiet_site, flicker):
    flicker.rename(quiet_site / "gate" / "4.mp4")
    with (quiet_site / "anomalies.csv").open("a") as table:
        table.write("gate,4.mp4,41,60")
    footage = load_footage(quiet_site, READING)
    model, clips = train(footage, TRAINING).models["gate"], footage.clips("gate")
    assert clips.anomalous.any()
    assert set(model.places.bank.origins[:, 0]) <= set(clips.snippets(np.flatnonzero(~clips.anomalous)))
    assert (model.detector, list(model.thresholds)) == (
        "joined",
        ["caad", "csad", "fused", "patch-knn", "motion", "joined"],
    )


def test_too_few_normal_clips_give_no_threshold_and_say_what_is_lacking(malcom, feature_sites, tmp_path):
    folder = feature_sites("a")
    with (folder / "anomalies.csv").open("a") as table:
        table.write("\na,v1.npy,31,200\na,v3.npy,31,200\na,v5.npy,31,200\na,v7.npy,1,200")
    with pytest.warns(MalcomWarning, match="Each row"):
        footage = load_footage(folder, Reading(clip_frames=30))
    with pytest.warns(MalcomWarning, match="site a gets no threshold.*at least 150 more normal frames"):
        evaluation = evaluate(footage, TRAINING)
    judged = evaluation.verdicts()["a"]
    assert (judged.threshold, judged.false_alarm_rate, judged.recall) == (None, None, None)
    assert judged.auc is not None

    words = ("--out", tmp_path / "out", *BRIEF, "--false-alarm-rate", 0.001)
    assert malcom("train", folder, *words)[0] == 0
    scoring = ("score", tmp_path / "out", "a", folder / "a" / "v2.npy")
    assert "a has no threshold" in malcom(*scoring)[2]
    assert malcom(*scoring, "--threshold", 0.5)[0] == 0


@pytest.mark.slow
def test_videomae_gives_the_librarys_tokens_and_trains_a_site(malcom, quiet_site, flicker, tmp_path):
    from transformers import VideoMAEConfig, VideoMAEForPreTraining, VideoMAEImageProcessor

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    decoder = {f"decoder_{name}": value for name, value in sizes.items()}
    torch.manual_seed(0)
    model = VideoMAEForPreTraining(
        VideoMAEConfig(image_size=32, patch_size=8, use_mean_pooling=False, **sizes, **decoder)
    ).eval()
    processor = VideoMAEImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "mae")
    name = f"hf:{tmp_path / 'mae'}"

    snippet = np.random.default_rng(0).integers(0, 256, (16, 32, 32), np.uint8)
    given = processor([np.dstack([frame] * 3) for frame in snippet], return_tensors="pt")
    tokens = model.videomae(**given).last_hidden_state[0].detach().numpy()
    rows = SnippetNetwork(Reading(name)).stages().rows(snippet[None])[0]
    np.testing.assert_allclose(rows, [tokens.mean(0), tokens.std(0), tokens.max(0)], atol=1e-4)

    flicker.rename(quiet_site / "gate" / "2.mp4")
    with (quiet_site / "anomalies.csv").open("a") as table:
        table.write("gate,2.mp4,41,60")
    status, out, _ = malcom("evaluate", quiet_site, "--network", name, *BRIEF, "--json")
    report = json.loads(out)
    assert (status, report["snippet_frames"], report["detector"]) == (0, 16, "joined")
    assert report["sites"][0]["auc"] > 0.5

    with pytest.raises(MalcomError, match="neither a folder"):
        SnippetNetwork(Reading(f"hf:{tmp_path / 'absent'}")).stages()


@pytest.mark.slow
def test_grain_that_another_rate_or_size_smooths_is_not_odd(tmp_path):
    def shoot(path, seed, rate=10, zoom=1, spot=False):
        pictures = np.full((4 * rate, 64, 96), 100.0)
        for number, picture in enumerate(pictures):
            picture[4:12, (left := 20 * number // rate) : left + 8] = 140
            picture[44:52, 60:68] += 100 * (spot and number % 2)
        pictures = pictures.repeat(zoom, 1).repeat(zoom, 2)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, np.random.default_rng(seed).normal(pictures, 2).astype(np.uint8), rate)
        return path

    def warmth(*how, **more):
        """Of the lower part, where only the spot changes."""
        video = shoot(tmp_path / "new.mp4", 9, *how, **more)
        heat = places.heat(video, video_features(video, footage.network, 10), footage.network)
        return places.scale.warmth(heat)[:, heat.shape[1] * 2 // 3 :]

    shoot(tmp_path / "sites" / "gate" / "1.mp4", 0)
    (tmp_path / "sites" / "anomalies.csv").write_text("site,video,first_frame,last_frame\n")
    with pytest.warns(MalcomWarning):
        places = train(footage := load_footage(tmp_path / "sites", READING), TRAINING).models["gate"].places
    places = Places.from_arrays(places.to_arrays())
    assert warmth().max() > 0.01
    for rate, zoom in (5, 1), (10, 2):
        assert warmth(rate, zoom).max() < 0.01
        assert warmth(rate, zoom, spot=True).max() > 1
