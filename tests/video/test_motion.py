"""The motion detector, its join with the look, and thresholds that hold at other frame rates."""

import csv
import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from malcom import MalcomWarning
from malcom.video import demo, join
from malcom.video.flow import in_between, velocities
from malcom.video.footage import load_footage
from malcom.video.frames import read_frames, write_video
from malcom.video.model import SavedSite
from malcom.video.motion import Motion, arrow_lines
from malcom.video.scoring import Scorer, flagged_stretches
from malcom.video.settings import Training
from malcom.video.snippets import video_features
from malcom.video.training import train

TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 250, (48, 96)), 2).clip(0, 255)


def shifted(right, down=0):
    return np.roll(TEXTURE, (down, right), (0, 1)).astype(np.uint8)


def moving(row, right, down=0, column=slice(None)):
    flows = np.zeros((1, 20, 30, 2), np.float32)
    flows[0, row, column] = right, down
    return flows


def test_the_flow_and_the_pictures_between_frames_have_known_answers():
    found = velocities([shifted(2 * step, -step) for step in range(3)], ticks=4)
    assert found.shape == (7, 15, 2)
    np.testing.assert_allclose(np.median(found, axis=(0, 1)), [1, -0.5], atol=0.05)
    made = in_between(shifted(0), shifted(4))(0.25)
    assert np.abs(made.astype(int) - shifted(1))[:, 8:-8].mean() < 2
    assert velocities([np.zeros((1, 3), np.uint8)] * 2, 1).tolist() == [[[0, 0]]]


def test_a_place_has_its_own_speed_and_direction_and_else_the_scenes():
    far, near = slice(0, 5), slice(15, 20)
    flows = np.concatenate([moving(far, 1) + moving(near, 3)] * 300 + [moving(0, 0)] * 900)
    motion = Motion.of(flows)
    tried = [moving(1, 1), moving(18, 3), moving(1, 3), moving(18, -3)]
    np.testing.assert_allclose(motion.scores(np.concatenate(tried)), [1, 1, 3, 2], rtol=0.1)

    glimpse = Motion.of(np.concatenate([moving(near, 3)] * 300 + [moving(1, 1, column=4)]))
    assert glimpse.scores(moving(1, -3, column=4)) == pytest.approx(1, rel=0.1)
    assert np.isfinite(Motion.of(np.zeros((2, 20, 30, 2))).scores(flows[:1])).all()


def test_an_arrow_lies_where_the_motion_is_and_points_its_way():
    motion = Motion(np.ones((20, 30, 8), np.float32))
    (arrows,) = motion.arrows(moving(3, 0, 4, column=25) + moving(15, -1, column=5))
    usual, odd = arrow_lines(arrows, limit=2)
    assert (usual[4], odd[4]) == (0, 1)
    assert usual[2] < usual[0] and odd[0] == odd[2] and odd[3] - odd[1] == pytest.approx(20 / 126, abs=0.01)
    np.testing.assert_allclose((odd[:2] + odd[2:4]) / 2, [25.5 / 30, 3.5 / 20], atol=0.04)


@pytest.mark.parametrize(("good", "noisy"), [("look", "motion"), ("motion", "look")])
def test_the_part_that_tells_a_sites_clips_apart_gets_the_greater_weight(good, noisy):
    random, is_odd = np.random.default_rng(0), np.arange(1200) >= 600
    parts = {good: random.normal(2, 0.05, 1200) + 0.3 * is_odd, noisy: random.lognormal(0.3, 0.3, 1200)}
    weights = join.learn_weights(parts, np.arange(1200) // 6, is_odd)
    usual = {name: weights[name] * np.percentile(parts[name][:600], 90) for name in parts}
    assert usual[good] > 0.95 and 0.4 < usual[noisy] < 0.86


def test_motion_counts_less_at_a_site_with_little_footage():
    def weight(count):
        parts = {"look": np.ones(count), "motion": np.ones(count)}
        return join.learn_weights(parts, np.arange(count), np.zeros(count, bool))["motion"]

    assert weight(5) < weight(20) == 0.5 < 0.95 < weight(1000)


def test_a_stretch_has_its_reason_and_its_times():
    parts = {"look": np.array([9, 0, 0, 0, 9, 0]), "motion": np.array([0, 0, 9, 0, 0, 9])}
    found = flagged_stretches(np.array([2, 0, 3, 0, 4, 5]), 1, parts, np.array([0, 0.5, 1, 1.5, 7, 7.5]))
    assert [stretch.reason for stretch in found] == ["look", "motion", "look and motion"]
    by_chance = {"look": np.array([0, 9, 0]), "motion": np.array([9, 9, 9])}
    assert flagged_stretches(np.full(3, 9), 1, by_chance, None)[0].reason == "motion"
    assert str(found[2]) == "frames 5 to 6 (0:07.0 to 0:08.0), peak 5.000, for its look and motion"


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    """The demo's south-yard, which has learned from its normal videos 3, 5 and 7."""
    folder = tmp_path_factory.mktemp("yard")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(folder / "cache"))
        demo.write_demo(folder / "demo")
        (site := folder / "sites" / "yard").mkdir(parents=True)
        for number in (3, 5, 7):
            (folder / "demo" / "south-yard" / f"synthetic-{number}.mp4").rename(site / f"{number}.mp4")
        return trained(site), folder / "demo" / "south-yard"


def trained(site, reading=demo.READING):
    (site.parent / "anomalies.csv").write_text("site,video,first_frame,last_frame\n")
    footage = load_footage(site.parent, reading)
    with pytest.warns(MalcomWarning, match="no anomalous clip"):
        model = train(footage, Training(rounds=1, steps=1)).models[site.name]
    return SavedSite(model, reading, footage.network_key)


def share_flagged(scorer, video):
    frames = sum(stretch.last_frame - stretch.first_frame + 1 for stretch in scorer.flagged(video))
    return frames / sum(1 for _ in read_frames(video))


def write_at(path, frames, twentieths):
    with av.open(str(path), "w") as container:
        options, (height, width) = {"qmin": "2", "qmax": "2"}, frames.shape[1:]
        stream = container.add_stream("mpeg4", rate=20, width=width, height=height, options=options)
        for time in twentieths:
            frame = av.VideoFrame.from_ndarray(frames[time // 2], format="gray")
            frame.pts, frame.time_base = time, Fraction(1, 20)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


CLOCKS = {
    "half": range(0, 240, 4),
    "twice": range(240),
    "variable": [*range(0, 120, 4), *range(120, 240)],
    "lost frames": [time for time in range(0, 240, 2) if time % 22 != 6 and not 200 < time < 220],
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no picture for")
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_normal_video_stays_normal_on_another_clock(yard, tmp_path, clock):
    frames = np.stack(list(read_frames(yard[1] / "synthetic-8.mp4")))
    assert share_flagged(Scorer(yard[0]), write_at(tmp_path / "copy.mkv", frames, CLOCKS[clock])) <= 0.1


@pytest.mark.slow
def test_a_runner_is_found_at_the_same_second_at_half_the_rate(yard, tmp_path):
    video = yard[1] / "synthetic-4.mp4"
    copy = write_at(tmp_path / "copy.mkv", np.stack(list(read_frames(video))), CLOCKS["half"])
    own, half = (max(Scorer(yard[0]).flagged(it), key=lambda each: each.peak) for it in (video, copy))
    assert half.seconds == pytest.approx(own.seconds, abs=0.65)
    assert "motion" in own.reason and "motion" in half.reason


@pytest.mark.slow
def test_the_usual_scene_at_three_times_the_speed_is_flagged_for_its_motion(yard, malcom, tmp_path):
    frames = np.stack(list(read_frames(yard[1] / "synthetic-8.mp4")))
    write_video(hurried := tmp_path / "hurried.mp4", [*frames[:20], *frames[20:80:3], *frames[80:100]])
    yard[0].save(tmp_path)
    out = malcom("score", tmp_path, "yard", hurried, "--detector", "motion", "--csv", "--maps", tmp_path)[1]
    (row,) = csv.DictReader(io.StringIO(out))
    assert (row["first_frame"], row["last_frame"], row["reason"]) == ("21", "40", "motion")
    red, _, blue = next(read_frames(tmp_path / "hurried.mp4.21-40.mp4", colour=True)).astype(int).T
    assert (blue - red > 60).any()

    (folder := tmp_path / "frames").mkdir()
    for number, frame in enumerate(frames[::3]):
        Image.fromarray(frame).save(folder / f"{number}.png")
    scoring = ("score", tmp_path, "yard", folder, "--detector", "motion")
    assert "frames 1 to 40, peak" in malcom(*scoring)[1]
    assert "nothing flagged" in malcom(*scoring, "--frame-rate", 3.333)[1]


@pytest.mark.slow
def test_one_training_video_gives_a_threshold_and_a_cool_heat_map(yard, tmp_path):
    (site := tmp_path / "sites" / "yard").mkdir(parents=True)
    (site / "only.mp4").write_bytes((yard[1] / "synthetic-8.mp4").read_bytes())
    scorer, video = Scorer(trained(site)), yard[1] / "synthetic-4.mp4"
    places = scorer.saved.model.places
    warmth = places.scale.warmth(
        places.heat(video, video_features(video, scorer.network, 10), scorer.network)
    )
    assert (warmth[12:] > 1).mean() < 0.02 < (warmth[6:10] > 1).mean()
    assert 0.2 <= share_flagged(scorer, video) <= 0.4  # a quarter of it is anomalous
