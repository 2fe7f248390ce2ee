import os
import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from malcom.support.errors import MalcomError
from malcom.video.clock import Cut
from malcom.video.frames import read_frames
from malcom.video.network import SnippetNetwork
from malcom.video.settings import Reading
from malcom.video.snippets import smoothed, trimmed, video_features
from malcom.video.stages import Stages, timm_stages


@pytest.fixture(scope="module")
def network():
    return SnippetNetwork(Reading(network="fashion"))


def test_a_video_and_its_frames_give_the_same_features(tmp_path, film, network):
    pictures = film(tmp_path / "v.mp4", frames=23, fast=range(11, 16))
    decoded = np.stack(list(read_frames(tmp_path / "v.mp4")))
    assert np.abs(decoded.astype(int) - pictures).mean() < 2
    (tmp_path / "frames").mkdir()
    for number, picture in enumerate(decoded, start=1):
        Image.fromarray(picture).save(tmp_path / "frames" / f"frame{number}.PNG")
    (tmp_path / "frames" / "Thumbs.db").touch()

    video, frames = (video_features(tmp_path / name, network) for name in ("v.mp4", "frames"))
    assert video.rows.shape == (5, 3, 32)
    assert video.frames == frames.frames == 23
    assert np.array_equal(video.rows, frames.rows)
    assert video.scene.shape == (64, 64)


def test_snippets_take_five_frames_and_the_last_reaches_back(tmp_path):
    for number in range(12):
        Image.new("L", (1, 1), number).save(tmp_path / f"{number}.png")

    def picked(frames, length):
        return [snippet[:, 0, 0].tolist() for snippet in Cut.plain(frames, length).pictures(tmp_path, 5)]

    assert picked(12, 5) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [7, 8, 9, 10, 11]]
    assert picked(9, 9) == [[0, 2, 4, 6, 8]]
    assert picked(1, 5) == [[0, 0, 0, 0, 0]]
    assert Cut.plain(7, 5).owners.tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert (16 * smoothed(np.eye(7)[3])).tolist() == [0, 1, 4, 6, 4, 1, 0]
    assert smoothed(np.array([0.5])).tolist() == [0.5]


def test_trimming_cuts_each_smoothed_stretch_back_to_its_own_high_scores():
    assert np.flatnonzero(trimmed(np.array([0, 0, 0, 90, 0, 90, 0, 0, 0.0])) > 1).tolist() == [3, 4, 5]
    random = np.random.default_rng(0)
    for scores, threshold in zip(
        random.exponential(size=(100, 30)), random.uniform(0.3, 2, 100), strict=True
    ):
        expected = np.zeros(30, bool)
        for (run,) in ndimage.find_objects(ndimage.label(smoothed(scores) > threshold)[0]):
            if len(own := run.start + np.flatnonzero(scores[run] > threshold)):
                expected[own[0] : own[-1] + 1] = True
        assert np.array_equal(trimmed(scores) > threshold, expected)


def test_the_rows_are_mean_deviation_and_maximum_of_what_each_view_shows():
    snippets = np.random.default_rng(0).integers(0, 256, (2, 5, 4, 6), dtype=np.uint8)
    frames = snippets / 255
    shown = {
        "frames": (frames[:, [0, 2, 4]] - 0.5) / 0.25,
        "motion": 8 * (frames[:, :3] - 2 * frames[:, 1:4] + frames[:, 2:]),
    }
    for view, pictures in shown.items():
        rows = Stages(lambda batch: [batch], view, [0.5] * 3, [0.25] * 3).rows(snippets)
        expected = np.stack([pool(pictures, axis=(2, 3)) for pool in (np.mean, np.std, np.max)], axis=1)
        np.testing.assert_allclose(rows, expected, atol=1e-5)


@pytest.mark.parametrize(("view", "width"), [("motion", 128), ("frames", 384)])
def test_a_timm_network_is_read_at_the_views_stages(monkeypatch, view, width):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **more))
    assert timm_stages("resnet18.a1_in1k", view).rows(np.zeros((1, 5, 32, 40), np.uint8)).shape == (
        1,
        3,
        width,
    )
    with pytest.raises(MalcomError, match="timm:no_such_net could not be loaded"):
        timm_stages("no_such_net", view)


def test_features_are_cached_by_content_network_and_snippet(tmp_path, film, network, monkeypatch):
    path, passes = tmp_path / "v.mp4", []
    rows = Stages.rows
    monkeypatch.setattr(Stages, "rows", lambda *arguments: passes.append(1) or rows(*arguments))

    def is_computed(path, network=network, rate=None):
        passes.clear()
        video_features(path, network, rate)
        return bool(passes)

    film(path, frames=10)
    assert is_computed(path)
    path = path.rename(tmp_path / "renamed.mp4")
    assert not is_computed(path)
    assert is_computed(path, rate=5)
    assert is_computed(path, SnippetNetwork(Reading(network="fashion", snippet_frames=10)))
    assert is_computed(path, SnippetNetwork(Reading(network="fashion", view="frames")))
    assert is_computed(path, SnippetNetwork(Reading(network="mnist")))
    before = path.stat()
    film(path, frames=10, seed=4)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert is_computed(path)


def test_frames_are_not_kept(tmp_path, film, network, monkeypatch):
    monkeypatch.setattr(Stages, "rows", lambda _, snippets: np.zeros((len(snippets), 3, 1), np.float32))
    film(tmp_path / "short.mp4")
    video_features(tmp_path / "short.mp4", network, 10)
    pictures = film(tmp_path / "long.mp4", frames=1500)
    tracemalloc.start()
    video_features(tmp_path / "long.mp4", network, 10)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < pictures.nbytes / 3


def test_a_rotated_video_is_upright_and_a_large_one_shrunk(tmp_path, film):
    pictures = film(tmp_path / "v.mp4", frames=2)
    content = bytearray((tmp_path / "v.mp4").read_bytes())
    matrix = content.index(b"tkhd") + 44  # a phone held upright turns its track a quarter clockwise
    content[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    (tmp_path / "turned.mp4").write_bytes(content)
    turned = next(read_frames(tmp_path / "turned.mp4"))
    assert np.abs(turned.astype(int) - np.rot90(pictures[0], -1)).mean() < 2
    assert next(read_frames(tmp_path / "v.mp4", colour=True, max_side=24)).shape == (16, 24, 3)


@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv"])
def test_a_cut_off_video_is_refused_by_name(tmp_path, film, suffix):
    path = tmp_path / f"cut.{suffix}"
    film(path, frames=200, fast=range(200))
    assert len(list(read_frames(path))) == 200
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(MalcomError, match=f"cut.{suffix} (is cut off|is damaged|cannot be read)"):
        list(read_frames(path))


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_a_title_that_is_not_utf_8_does_not_matter(tmp_path, suffix):
    path = tmp_path / f"gate{suffix}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=32, height=16)
        container.metadata["title"] = stream.metadata["title"] = "Entr_e"
        for shade in (0, 100, 200):
            frame = av.VideoFrame.from_ndarray(np.full((16, 32), shade, np.uint8), format="gray")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert b"Entr_e" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Entr_e", "Entrée".encode("latin-1")))
    assert [frame.mean() for frame in read_frames(path)] == pytest.approx([0, 100, 200], abs=3)


def test_what_is_no_video_is_refused_by_name(tmp_path, network):
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "empty.avi").touch()
    (tmp_path / "bare").mkdir()
    with av.open(str(tmp_path / "sound.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), format="s16", layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    for name in ("text.mp4", "empty.avi", "bare", "sound.mkv", "absent.mp4"):
        with pytest.raises(MalcomError, match=name):
            video_features(tmp_path / name, network)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(7), r"has the shape \(7,\)"),
        (np.zeros((7, 10, 4)), r"has the shape \(7, 10, 4\)"),
        (np.zeros((0, 4)), r"has the shape \(0, 4\)|cannot be read"),
        (np.full((2, 4), np.nan), "holds NaN"),
        (np.array([[{}]]), "cannot be read as an array of numbers"),
        (np.array([["a"]]), "not numbers"),
    ],
)
def test_bad_features_are_refused_by_name(tmp_path, network, array, message):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(MalcomError, match=rf"bad\.npy .*({message})"):
        video_features(tmp_path / "bad.npy", network)


def test_ready_made_features_of_any_number_type_and_order(tmp_path):
    values = np.arange(12).reshape(4, 3)
    np.save(tmp_path / "v.npy", np.asfortranarray(values, dtype=">f2"))
    features = video_features(tmp_path / "v.npy", SnippetNetwork(Reading(snippet_frames=16)))
    assert features.frames == 64
    assert np.array_equal(features.rows, values[:, None])
