"""Downloads, from a server on 127.0.0.1 that has small files in the published layouts."""

import hashlib
import pickle
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scipy.io import savemat
from torchvision.datasets import CIFAR10, CIFAR100, SVHN, Imagenette

import malcom
from malcom.data import downloads
from malcom.data.sources import open_images
from malcom.support.errors import MalcomError
from malcom.support.paths import data_folder
from malcom_dashboard import registry

CIFAR = "torchvision:cifar10-train"
PUBLISHED = dict(downloads.DOWNLOADS)


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    """Points every download at a local server of `tmp_path`, and gives the paths that were asked for."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, each in PUBLISHED.items():
            url = f"http://127.0.0.1:{server.server_port}/{each.published}"
            monkeypatch.setitem(downloads.DOWNLOADS, name, replace(each, url=url))
        yield requests
        server.shutdown()


@pytest.fixture
def publish(tmp_path, write_files):
    """Put {name: content} on the server as the archive of the set `name`, with its right checksum."""

    def serve(name, files):
        wanted = downloads.DOWNLOADS[name]
        write_files(tmp_path / "unpacked" / wanted.entry, files)
        packed = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "unpacked", wanted.entry)
        content = (tmp_path / packed).rename(tmp_path / wanted.published).read_bytes()
        downloads.DOWNLOADS[name] = replace(wanted, md5=hashlib.md5(content).hexdigest())

    return serve


@pytest.fixture
def batches(pixels):
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    rows = pixels.transpose(0, 3, 1, 2).reshape(6, 1, -1)
    files = {name: pickle.dumps({"data": row, "labels": [0]}) for name, row in zip(names, rows, strict=True)}
    return files | {"batches.meta": pickle.dumps({"label_names": ["airplane"]})}


def data_files():
    return sorted(path.name for path in data_folder().iterdir() if path.suffix != ".lock")


def test_an_absent_set_is_announced_not_fetched(host):
    assert (downloads.missing(CIFAR).title, downloads.missing(CIFAR).megabytes) == ("CIFAR-10", 170)
    assert downloads.missing("photos/") is None
    with pytest.raises(downloads.NeedsDownload, match="170 MB"):
        open_images(CIFAR)
    with pytest.raises(MalcomError, match="Choose from torchvision:cifar10-train"):
        open_images("torchvision:imagenet")
    assert host == []


def test_files_already_there_are_used(host, write_files, batches, pixels, read_all):
    write_files(data_folder() / "cifar-10-batches-py", batches)
    np.savez(data_folder() / "cifar100-test.npz", images=pixels[:2])
    savemat(data_folder() / "test_32x32.mat", {"X": pixels[:4].transpose(1, 2, 3, 0)})
    expected = {"cifar10-train": pixels[:5], "cifar10-test": pixels[5:]}
    for name, images in (expected | {"cifar100-test": pixels[:2], "svhn-test": pixels[:4]}).items():
        downloads.download(f"torchvision:{name}")
        np.testing.assert_array_equal(read_all(open_images(f"torchvision:{name}")), images)
    assert host == []


def test_one_download_reports_progress_and_serves_both_splits_and_all_callers(host, publish, batches, capfd):
    publish("cifar10-train", batches | {"filler": np.random.default_rng(0).bytes(2_500_000)})
    (data_folder() / ".cifar-10-batches-py.partial" / "of a killed download").mkdir(parents=True)
    reports = []
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda source: downloads.download(source, lambda *r: reports.append(r)), [CIFAR] * 2))
    assert [done for _, done, _ in reports][:3] == [0, 1, 2]
    assert reports[-1] == ("Downloading CIFAR-10", 170, 170)
    assert (host, data_files()) == (["/cifar-10-python.tar.gz"], ["cifar-10-batches-py"])
    assert len(open_images("torchvision:cifar10-test")) == 1
    assert capfd.readouterr() == ("", "")


def test_a_file_that_is_no_archive_is_kept_as_it_is(tmp_path, pixels, read_all):
    savemat(file := tmp_path / "test_32x32.mat", {"X": pixels.transpose(1, 2, 3, 0)})
    md5 = hashlib.md5(file.read_bytes()).hexdigest()
    downloads.DOWNLOADS["svhn-test"] = replace(downloads.DOWNLOADS["svhn-test"], md5=md5)
    downloads.download("torchvision:svhn-test")
    np.testing.assert_array_equal(read_all(open_images("torchvision:svhn-test")), pixels)


@pytest.mark.parametrize("cause", ["404", "does not match the known hash", "timed out"])
def test_a_failure_leaves_nothing_and_says_where_the_files_go(tmp_path, monkeypatch, cause):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if cause == "timed out":
            url = f"http://127.0.0.1:{silent.getsockname()[1]}/test_32x32.mat"
            downloads.DOWNLOADS["svhn-test"] = replace(PUBLISHED["svhn-test"], url=url)
            monkeypatch.setattr(downloads, "STALL_SECONDS", 0.05)
        elif cause != "404":
            (tmp_path / "test_32x32.mat").write_bytes(b"half")
        with pytest.raises(MalcomError) as failure:
            downloads.download("torchvision:svhn-test")
    for part in (cause, "put test_32x32.mat or svhn-test.npz", str(data_folder())):
        assert part in str(failure.value)
    assert data_files() == []


def test_a_folder_that_lacks_a_batch_is_neither_used_nor_touched(publish, write_files, batches):
    own = write_files(data_folder() / "cifar-10-batches-py", {"data_batch_1": b"mine"})
    assert downloads.missing(CIFAR)
    publish("cifar10-train", batches)
    downloads.download(CIFAR)
    assert len(open_images(CIFAR)) == 5
    assert [path.read_bytes() for path in own.iterdir()] == [b"mine"]


def test_addresses_and_checksums_are_torchvisions():
    for name, wanted in PUBLISHED.items():
        if name.startswith("svhn"):
            assert [wanted.url, wanted.entry, wanted.md5] == SVHN.split_list[wanted.split]
        elif name.startswith("imagenette"):
            assert (wanted.url, wanted.md5) == Imagenette._ARCHIVES["160px"]
        else:
            theirs = CIFAR100 if name.startswith("cifar100") else CIFAR10
            names = [name for name, _ in getattr(theirs, f"{wanted.split}_list")]
            assert (wanted.url, wanted.md5, wanted.entry) == (theirs.url, theirs.tgz_md5, theirs.base_folder)
            assert wanted.batches == (*names, theirs.meta["filename"])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::malcom.MalcomWarning")
def test_the_pair_imagenette_downloads_when_asked_and_keeps_two_classes_unseen(publish, monkeypatch):
    timm = pytest.importorskip("timm")
    create, random = timm.create_model, np.random.default_rng(0)
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create(name, pretrained=False))
    files = {
        f"{split}/{wordnet_id}/{number}.png": random.integers(0, 255, (16, 20, 3), np.uint8)
        for split, count in (("train", 3), ("val", 6))
        for wordnet_id in Imagenette._WNID_TO_CLASS
        for number in range(count)
    }
    publish("imagenette-train", files | {"noisy_imagenette.csv": b"path,noisy_labels_0,is_valid\n"})
    assert {each.title for each in malcom.open_pair("imagenette").sets.missing_downloads().values()} == {
        "Imagenette"
    }

    downloads.download("torchvision:imagenette-train")
    pair = malcom.open_pair("imagenette")
    assert not pair.sets.missing_downloads()
    assert next(iter(pair.ood_sets.items())) == ("unseen classes", "near")
    sizes = [len(pair.images(name)) for name in ("train", "calibration", "test", "unseen classes")]
    assert sizes == [24, 24, 24, 18]
    normal = {pair.classes[label] for label in pair.labels("train")}
    assert len(normal) == 8 and "tench" in normal and not normal & {"French horn", "gas pump"}


def test_a_classroom_does_not_open_imagenette_unasked(monkeypatch):
    for split in ("train", "val"):
        (data_folder() / "imagenette2-160" / split).mkdir(parents=True)
    monkeypatch.setattr(registry, "open_entry", lambda _: pytest.fail("its weights would be fetched"))
    entry = registry.entry_for("imagenette")
    assert not entry.missing_downloads() and not registry.is_cached(entry)
