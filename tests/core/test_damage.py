"""Damaged cache entries, saved files with impossible values, and what a killed writer leaves."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

import malcom
from malcom import MalcomError
from malcom.support import cache
from malcom.support.paths import cache_folder
from malcom.support.storage import atomic_write, checksum, load_arrays, save_arrays
from tests.core.toys import Toy

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
RELEASED = Path(__file__).parents[1] / "released" / "format-1"


def load_altered(folder, name, header_change=None, array_changes=None):
    """A saved detector as a faulty writer would leave it: without the header's optional checksum."""
    arrays, header = load_arrays(RELEASED / f"toy-{name}.detector")
    arrays |= {key: change(arrays[key]) for key, change in (array_changes or {}).items()}
    header.pop("header_checksum", None)
    save_arrays(
        folder / "odd.detector", arrays, header | {"checksum": checksum(arrays)} | (header_change or {})
    )
    model = Toy()
    model.load_state_dict(load_file(RELEASED / "toy.safetensors"))
    return malcom.load(folder / "odd.detector", model)


def test_a_header_without_its_checksum_opens(tmp_path):
    assert load_altered(tmp_path, "knn").name == "knn"


@pytest.mark.parametrize(
    "change",
    [
        *({"false_alarm_rate": rate} for rate in (5, 5.0, 0.0, -0.1, 1e-9, float("nan"), "0.05", None)),
        *({"input_shape": shape} for shape in ([3, 10**6, 10**6], [3, 8000, 8000], [3, -1, 12], [12], "abc")),
        {"layers": []},
        {"layers": [["early", 5, 10**9, "12"]]},
        {"levels": 10**9},
        {"seed": "x"},
        {"scan": "spiral"},
        {"scan": None},
        {"notes": "text"},
        {"classes": ["only one"]},
        {"classes": "abc"},
        {"network": "net.py"},
        {"fingerprint": 7},
        {"preprocessing": {"size": [4000, 4000], "mean": [0, 0, 0], "std": [1, 1, 1]}},
        {"preprocessing": []},
        {"recipe": None},
        {"recipe": {"kinds": ["gap"], "layers": ["nowhere"]}},
    ],
    ids=str,
)
def test_an_impossible_header_value_is_refused(tmp_path, change):
    with pytest.raises(MalcomError, match=r"odd\.detector is damaged"):
        load_altered(tmp_path, "malcom", change)


@pytest.mark.parametrize("neighbour", [0, -3, 10**9, 2.5, "20"])
def test_an_impossible_neighbour_is_refused(tmp_path, neighbour):
    with pytest.raises(MalcomError, match=r"odd\.detector is damaged"):
        load_altered(tmp_path, "knn", {"recipe": {"neighbour": neighbour}})


@pytest.mark.parametrize(
    ("name", "key", "change"),
    [
        ("malcom", "state/means", lambda values: values[:, :-1]),
        ("malcom", "state/means", lambda values: values * np.nan),
        ("malcom", "state/classes", lambda values: values[:1]),
        ("malcom", "encoder/reference.0", lambda values: values[:, :-1]),
        ("malcom", "constant_gap", lambda values: values[:-1]),
        ("knn", "state/bank", lambda values: values[:, :-1]),
        ("energy", "held_out_scores", lambda values: values[::-1]),
        ("energy", "held_out_scores", lambda values: values[:0]),
        ("energy", "held_out_scores", lambda values: values * np.nan),
        ("malcom-fused", "state/scales/knn", lambda values: values[:0]),
    ],
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, name, key, change):
    with pytest.raises(MalcomError, match=r"odd\.detector is damaged"):
        load_altered(tmp_path, name, array_changes={key: change})


def test_a_missing_python_file_is_named_and_not_the_checkpoint(pair_file, tmp_path):
    malcom.open_pair(pair_file).detector("energy").save(pair_file.parent / "saved")
    moved = Path(shutil.move(pair_file.parent, tmp_path / "moved"))
    (moved / "net.py").rename(tmp_path / "net.py")
    with pytest.raises(MalcomError, match=r"net\.py does not exist") as refusal:
        malcom.load(moved / "saved", allow_code=True)
    assert "checkpoint" not in str(refusal.value)
    (tmp_path / "net.py").rename(moved / "net.py")
    (moved / "net.safetensors").unlink()
    with pytest.raises(MalcomError, match=r"net\.safetensors.*--weights"):
        malcom.load(moved / "saved", allow_code=True)


def test_damaged_cache_entries_are_computed_again(pair_file):
    expected = malcom.open_pair(pair_file).scores("malcom", "test")
    entries = list(cache_folder().glob("features/*.safetensors"))
    assert len(entries) >= 4
    for entry in entries:
        arrays, header = load_arrays(entry)
        save_arrays(entry, {name: values[::-1] for name, values in arrays.items()}, header)
        assert cache.load(entry.stem) is None
    np.testing.assert_array_equal(malcom.open_pair(pair_file).scores("malcom", "test"), expected)
    assert all(cache.load(entry.stem) for entry in entries)


def test_a_changed_cache_header_is_noticed():
    cache.store("key", {"values": np.arange(3)}, {"skipped": ("a.png",)})
    assert cache.load("key")[1] == {"skipped": ["a.png"]}
    (entry,) = cache_folder().glob("features/*.safetensors")
    entry.write_bytes(entry.read_bytes().replace(b"a.png", b"b.png"))
    assert cache.load("key") is None


WRITER = """
import sys
from pathlib import Path
from malcom.support.storage import atomic_write
with atomic_write(Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def write(path):
    with atomic_write(path) as scratch:
        scratch.write_text("whole")


@pytest.mark.slow
def test_a_killed_writer_is_cleared_up_after_and_a_live_one_is_not(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "theirs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        (partial,) = tmp_path.glob(".*.partial")
        os.utime(partial, (0, 0))
        write(tmp_path / "ours")
        assert partial.exists()
        writer.kill()
    os.utime(partial)
    write(tmp_path / "ours")
    assert [path.name for path in tmp_path.iterdir()] == ["ours"]


def test_only_our_own_old_partial_folders_are_cleared(tmp_path):
    old, recent, foreign = (tmp_path / f".{name}.partial" for name in ("a" * 32, "b" * 32, "notes"))
    for path in (old, recent, foreign):
        path.mkdir()
    for path in (old, foreign):
        os.utime(path, (0, 0))
    with atomic_write(tmp_path / "outer") as scratch:
        write(tmp_path / "inner")
        scratch.write_text("outer")
    assert {path.name for path in tmp_path.iterdir()} == {recent.name, foreign.name, "inner", "outer"}
