"""Commands whose reader leaves early, or whose output goes to a full disk."""

import errno
import io
import os
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

import malcom
from malcom.cli import main
from tests.released.observing import write_sites

pytestmark = [
    pytest.mark.filterwarnings("ignore::malcom.MalcomWarning"),
    pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full"),
]


def stream(target, buffered):
    """As Python makes stdout, without and with -u."""
    raw = io.FileIO(target, "w")
    return io.TextIOWrapper(io.BufferedWriter(raw) if buffered else raw, "utf-8", write_through=not buffered)


def run_unread(*words):
    """As in `malcom ... 2>&1 | head -1`, once head has left."""
    reader, writer = os.pipe()
    os.close(reader)
    with stream(writer, buffered=False) as pipe, redirect_stdout(pipe), redirect_stderr(pipe):
        return main([str(word) for word in words])


def test_files_are_saved_though_nobody_reads(pair_file, tmp_path):
    assert run_unread("fit", pair_file, "--out", tmp_path / "saved") == 0
    assert malcom.load(tmp_path / "saved", allow_code=True).name == "malcom-fused"
    assert run_unread("evaluate", pair_file, "--detectors", "knn", "--scores", tmp_path / "scores.csv") == 0
    assert (tmp_path / "scores.csv").read_text().count("\nStatic,") == 50


def test_sites_are_saved_though_nobody_reads(tmp_path):
    sites, out = write_sites(tmp_path / "sites"), tmp_path / "trained"
    assert run_unread("video", "train", sites, "--out", out, "--rounds", 1, "--steps", 1) == 0
    assert sorted(path.stem for path in out.iterdir()) == ["a", "b"]


def test_the_status_holds_though_nobody_reads(pair_file, tmp_path):
    assert run_unread("fit", tmp_path / "nowhere.toml", "--out", tmp_path / "saved") == 2
    malcom.open_pair(pair_file).detector("energy").save(tmp_path / "saved")
    (pair_file.parent / "noise" / "0 cut.png").write_bytes(b"\x89PNG")
    assert run_unread("score", tmp_path / "saved", pair_file.parent / "noise", "--allow-code") == 1


@pytest.mark.parametrize("buffered", [True, False])
def test_results_onto_a_full_disk_fail_with_a_sentence(pair_file, tmp_path, capsys, buffered):
    for words in (
        ["fit", pair_file, "--detector", "energy", "--out", tmp_path / "saved"],
        ["score", tmp_path / "saved", pair_file.parent / "noise", "--csv", "--allow-code"],
        ["evaluate", pair_file, "--detectors", "energy", "--json"],
        *[["video", "--help"]] * buffered,  # argparse hides the failure of an unbuffered write
    ):
        with stream("/dev/full", buffered) as full, redirect_stdout(full):
            assert main([str(word) for word in words]) == 2
        assert capsys.readouterr().err.endswith("it cannot be written (No space left on device).\n")


def test_a_disk_that_fills_within_one_unbuffered_write(pair_file, tmp_path, capsys):
    class Small(io.FileIO):
        def write(self, data):
            if self.tell() == 100:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[: 100 - self.tell()])

    malcom.open_pair(pair_file).detector("energy").save(tmp_path / "saved")
    score = ["score", str(tmp_path / "saved"), str(pair_file.parent / "noise"), "--allow-code"]
    for words in ["detectors"], score:
        with (
            io.TextIOWrapper(Small(tmp_path / "out", "w"), "utf-8", write_through=True) as out,
            redirect_stdout(out),
        ):
            assert main(words) == 2
        assert (tmp_path / "out").stat().st_size == 100
        assert capsys.readouterr().err.endswith("it cannot be written (No space left on device).\n")


def test_a_name_that_the_terminal_cannot_encode_is_escaped(pair_file, tmp_path):
    with (tmp_path / "out").open("w", encoding="ascii") as out, redirect_stdout(out):
        assert main(["fit", str(pair_file), "--detector", "energy", "--out", str(tmp_path / "猫")]) == 0
    assert "\\u732b" in (tmp_path / "out").read_text()


def test_score_warns_of_the_images_on_stderr_and_keeps_its_status(pair_file, tmp_path, capsys):
    malcom.open_pair(pair_file).detector("energy").save(tmp_path / "saved")
    np.save(tmp_path / "wide.npy", np.random.default_rng(0).integers(0, 256, (20, 12, 60, 3), np.uint8))
    assert main(["score", str(tmp_path / "saved"), str(tmp_path / "wide.npy"), "--csv", "--allow-code"]) == 0
    out, err = capsys.readouterr()
    assert (out.count("\n"), err.count("framing")) == (21, 1)
