import gc
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from PIL import Image

from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_files
from malcom.data.uploads import UploadFolder
from malcom.support.errors import MalcomError


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("cats/é 1.JPG", "cats/é 1.JPG"),
        ("../../up.png", "up.png"),
        ("/top/a.png", "top/a.png"),
        ("..\\..\\b.png", "b.png"),
        ("a\0b.png", "a_b.png"),
        ("..", "upload"),
        ("猫" * 200 + ".png", "猫" * 66 + ".png"),
    ],
)
def test_any_name_stays_inside(name, stored):
    folder = UploadFolder()
    assert folder.add(name, b"x") == stored
    assert (folder.path / stored).read_bytes() == b"x"


def test_namesakes_are_both_kept_and_a_clash_is_named():
    folder = UploadFolder()
    assert [folder.add("a.png", content) for content in (b"1", b"2")] == ["a.png", "a (2).png"]
    assert (folder.path / "a.png").read_bytes() == b"1"
    with pytest.raises(MalcomError, match=r"^The upload a\.png/b\.png cannot be kept"):
        folder.add("a.png/b.png", b"3")


def test_names_and_messages_hide_the_folder_and_it_goes_with_its_last_user(scratch):
    folder = UploadFolder()
    folder.add("pets/cat/bad.png", b"no picture")
    Image.new("L", (4, 4), 9).save(folder.path / "pets/cat/good.png")
    paths = ["pets", folder.add("list.txt", b"gone.png 1"), folder.add("a.npy", b"\x93NUMPY")]
    images = open_files([folder.path / path for path in paths], confine=folder.path)
    batch = images.read(range(4), Preprocessing((4, 4), (0,), (1,)))
    assert np.all(batch.pixels == 9) and batch.indices.tolist() == [1]
    assert batch.skipped[0][1].replace("\\", "/").startswith("pets/cat/bad.png ")
    assert str(scratch) not in str([batch.skipped, *map(images.name, range(4))])
    del folder
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_killed_process_leaves_nothing_for_long(scratch):
    code = "import os; from malcom.data.uploads import *; f = UploadFolder(); f.add('a', b''); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(scratch)}, check=True)
    (abandoned,) = scratch.iterdir()
    in_use = UploadFolder()
    for outer in (abandoned, in_use.path.parent):
        os.utime(outer, (0, 0))
    UploadFolder()
    assert not abandoned.exists() and in_use.path.is_dir()
