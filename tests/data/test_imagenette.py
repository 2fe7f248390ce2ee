"""The built-in pair `imagenette`, with a stand-in archive on a local server and random weights."""

import hashlib
import io
import sys
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import Imagenette

import malcom
from malcom.data import downloads
from malcom.support.paths import data_folder
from malcom_dashboard import registry

SOURCE = "torchvision:imagenette-train"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves an archive in Imagenette's layout. Call it to point torchvision there, with a checksum."""
    random, archive = np.random.default_rng(0), tmp_path / "imagenette2-160.tgz"
    files = {"noisy_imagenette.csv": b"path,noisy_labels_0,is_valid\n"}
    for name in [f"{split}/{id_}" for split in ("train", "val") for id_ in Imagenette._WNID_TO_CLASS]:
        for number in range(6 if name.startswith("val") else 3):
            buffer = io.BytesIO()
            Image.fromarray(random.integers(0, 255, (16, 20, 3), np.uint8)).save(buffer, "JPEG")
            files[f"{name}/{number}.JPEG"] = buffer.getvalue()
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"imagenette2-160/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = f"http://127.0.0.1:{server.server_port}/{archive.name}"
    right = hashlib.md5(archive.read_bytes()).hexdigest()
    yield lambda checksum=right: monkeypatch.setitem(Imagenette._ARCHIVES, "160px", (address, checksum))
    server.shutdown()
    server.server_close()


@pytest.mark.slow
@pytest.mark.filterwarnings("error::malcom.MalcomWarning")
def test_it_downloads_when_asked_and_keeps_two_classes_unseen(host, monkeypatch):
    timm = pytest.importorskip("timm")
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create(name, pretrained=False))
    host()
    pair = malcom.open_pair("imagenette")
    assert {each.title for each in pair.missing_downloads().values()} == {"Imagenette"}

    downloads.download(SOURCE)
    pair = malcom.open_pair("imagenette")
    assert not pair.missing_downloads()
    assert next(iter(pair.ood_sets.items())) == ("unseen classes", "near")
    sizes = [len(pair.images(name)) for name in ("train", "calibration", "test", "unseen classes")]
    assert sizes == [24, 24, 24, 18]
    normal = {pair.classes[label] for label in pair.labels("train")}
    assert len(normal) == 8 and "tench" in normal and not normal & {"French horn", "gas pump"}


def test_an_archive_with_another_checksum_is_not_kept(host):
    host("0" * 32)
    with pytest.raises(malcom.MalcomError, match=r"put imagenette2-160\.tgz"):
        downloads.download(SOURCE)
    assert downloads.missing(SOURCE)


def test_a_classroom_does_not_open_it_unasked(monkeypatch):
    for split in ("train", "val"):
        (data_folder() / "imagenette2-160" / split).mkdir(parents=True)
    monkeypatch.setattr(registry, "open_entry", lambda _: pytest.fail("its weights would be fetched"))
    entry = registry.entry_for("imagenette")
    assert not entry.missing_downloads() and not registry.is_cached(entry)


def test_without_timm_it_says_so_before_any_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert not registry.entry_for("imagenette").missing_downloads()
    with pytest.raises(malcom.MalcomError, match="pip install timm"):
        malcom.open_pair("imagenette")
