"""Footage that is not quite what it seems."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from malcom.support.errors import MalcomError
from malcom.video.files import frame_files, warnings_about_frames
from malcom.video.frames import read_frames
from malcom.video.network import SnippetNetwork
from malcom.video.settings import Reading
from malcom.video.snippets import video_features

CODECS = {"mkv": ("mpeg4", "aac"), "mp4": ("mpeg4", "aac"), "flv": ("flv", "aac"), "wmv": ("wmv2", "aac")}


def record(path, tenths, seconds_of_sound=0):
    """Noise, with a frame at each of these tenths of a second."""
    random = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        picture_codec, sound_codec = CODECS[path.suffix[1:]]
        pictures = container.add_stream(picture_codec, rate=10, width=48, height=32)
        sound = container.add_stream(sound_codec, rate=44100, layout="mono") if seconds_of_sound else None
        for tenth in tenths:
            frame = av.VideoFrame.from_ndarray(random.integers(0, 256, (32, 48), np.uint8), format="gray")
            frame.pts, frame.time_base = tenth, Fraction(1, 10)
            container.mux(pictures.encode(frame))
        container.mux(pictures.encode())
        if sound:
            silence = np.zeros((1, 44100 * seconds_of_sound), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, format="fltp", layout="mono")
            frame.sample_rate, frame.pts = 44100, 0
            container.mux([*sound.encode(frame), *sound.encode()])
    return path


def features(path):
    return video_features(path, SnippetNetwork(Reading(network="fashion")), rate=10)


def folder_of(tmp_path, names):
    (folder := tmp_path / "frames").mkdir()
    for name in names:
        (folder / name).touch()
    return folder


@pytest.mark.parametrize("suffix", CODECS)
def test_sound_may_outlast_the_picture(tmp_path, suffix):
    found = features(record(tmp_path / f"v.{suffix}", range(40), seconds_of_sound=7))
    assert (found.frames, found.warnings) == (40, ())
    np.testing.assert_allclose(found.times, np.arange(40) / 10, atol=0.05)


@pytest.mark.parametrize("suffix", ["mkv", "flv"])
def test_a_cut_is_found_beside_sound(tmp_path, suffix):
    path = record(tmp_path / f"v.{suffix}", range(80), seconds_of_sound=8)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(MalcomError, match=rf"v\.{suffix} is (cut off|damaged)"):
        list(read_frames(path))


@pytest.mark.parametrize(
    ("tenths", "warning"),
    [([*range(10), *range(30, 40)], "2.1 s before frame 11"), (range(150, 170), "15.0 s before frame 1:")],
)
def test_a_jump_in_time_is_named_and_times_follow_it(tmp_path, tenths, warning):
    path = record(tmp_path / "v.mkv", tenths)
    for found in (features(path), features(path)):  # the second comes from the cache
        assert warning in found.warnings[0]
        np.testing.assert_allclose(found.times, np.array(tenths) / 10)


@pytest.mark.parametrize(
    "names",
    [
        ["0.0.png", "0.05.png", "0.1.png", "0.15.png", "2.png", "10.0.png"],
        ["cam1.9.png", "cam1.10.png", "cam1.11.png"],
        ["t0.05.png", "t0.10.png", "t1.00.png"],
        ["cam2_0.png", "cam2_5.png", "cam2_10.png"],
        ["0.png", "33.png", "67.png", "100.png"],
    ],
)
def test_frames_come_in_the_order_of_their_numbers(tmp_path, names):
    folder = folder_of(tmp_path, names)
    assert [path.name for path in frame_files(folder)] == names
    assert warnings_about_frames(folder) == []


@pytest.mark.parametrize(
    ("name", "warning"),
    [("1_mask.png", "1.png and 1_mask.png"), ("background.png", "background.png"), ("5.png", "after 3.png")],
)
def test_an_odd_picture_among_the_frames_is_named(tmp_path, name, warning):
    assert warning in warnings_about_frames(folder_of(tmp_path, ["1.png", "2.png", "3.png", name]))[0]


@pytest.mark.parametrize(("name", "message"), [("1.jpg", "one frame twice"), ("a.mp4", r"the video a\.mp4")])
def test_a_folder_that_is_not_one_video_is_refused(tmp_path, name, message):
    with pytest.raises(MalcomError, match=message):
        frame_files(folder_of(tmp_path, ["1.png", "2.png", name]))


def test_pictures_text_and_overlong_names_are_no_videos(tmp_path):
    Image.new("L", (32, 32)).save(tmp_path / "still.png")
    (tmp_path / "notes.txt").write_text("Nothing happened today.\n" * 200)
    (tmp_path / "open.npy").write_bytes(b"\x93NUMPY\1\0\x08\0{'a': ( ")
    for name in ("still.png", "notes.txt", "open.npy", "x" * 300, "x" * 300 + ".npy"):
        with pytest.raises(MalcomError, match=name):
            features(tmp_path / name)
