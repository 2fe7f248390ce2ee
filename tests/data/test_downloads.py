"""The downloader is always a stand-in here: nothing uses the network."""

import pickle
import threading

import numpy as np
import pytest
from scipy.io import savemat
from torchvision import datasets

from malcom.data import downloads
from malcom.data.sources import open_images
from malcom.support.errors import MalcomError
from malcom.support.paths import data_folder

CIFAR = "torchvision:cifar10-train"


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    def use(fetch):
        for name in ("CIFAR10", "CIFAR100", "SVHN", "Imagenette"):
            monkeypatch.setattr(datasets, name, fetch)

    use(lambda *_, **__: pytest.fail("a download started by itself"))
    return use


@pytest.fixture
def write_cifar(write_files, pixels):
    def write(root, **_):
        names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
        rows = pixels.transpose(0, 3, 1, 2).reshape(6, 1, -1)
        files = {
            name: pickle.dumps({"data": row, "labels": [0]}) for name, row in zip(names, rows, strict=True)
        }
        files["batches.meta"] = pickle.dumps({"label_names": ["airplane"]})
        write_files(data_folder() / root / "cifar-10-batches-py", files)

    return write


def data_files():
    return [path.name for path in data_folder().iterdir() if path.suffix != ".lock"]


def test_an_absent_set_is_announced_not_fetched():
    assert (downloads.missing(CIFAR).title, downloads.missing(CIFAR).megabytes) == ("CIFAR-10", 170)
    assert downloads.missing("photos/") is None
    with pytest.raises(downloads.NeedsDownload, match="170 MB"):
        open_images(CIFAR)
    with pytest.raises(MalcomError, match="Choose from torchvision:cifar10-train"):
        open_images("torchvision:imagenet")


def test_files_already_there_are_used(write_cifar, pixels, read_all):
    write_cifar(data_folder())
    np.savez(data_folder() / "cifar100-test.npz", images=pixels[:2])
    savemat(data_folder() / "test_32x32.mat", {"X": pixels[:4].transpose(1, 2, 3, 0)})
    expected = {
        "cifar10-train": pixels[:5],
        "cifar10-test": pixels[5:],
        "cifar100-test": pixels[:2],
        "svhn-test": pixels[:4],
    }
    for name, images in expected.items():
        downloads.download(f"torchvision:{name}")
        np.testing.assert_array_equal(read_all(open_images(f"torchvision:{name}")), images)


def test_a_download_reports_progress_and_serves_both_splits(stand_in, write_cifar, monkeypatch):
    monkeypatch.setattr(downloads, "POLL_SECONDS", 0.01)
    reports, seen = [], threading.Event()

    def fetch(root, download, train):
        assert download and train
        (data_folder() / root / "cifar-10-python.tar.gz").write_bytes(bytes(3_000_000))
        seen.wait(10)
        write_cifar(root)

    def progress(what, done, total):
        reports.append((what, done, total))
        if done == 3:
            seen.set()

    stand_in(fetch)
    downloads.download(CIFAR, progress)
    assert ("Downloading CIFAR-10", 3, 170) in reports
    assert reports[-1][1:] == (170, 170)
    assert data_files() == ["cifar-10-batches-py"]
    assert len(open_images("torchvision:cifar10-test")) == 1


def test_a_failure_leaves_nothing_and_says_where_the_files_go(stand_in):
    def fetch(root, download, split):
        (data_folder() / root / f"{split}_32x32.mat").write_bytes(b"half")
        raise OSError("connection reset")

    stand_in(fetch)
    with pytest.raises(MalcomError) as failure:
        downloads.download("torchvision:svhn-test")
    for part in ("connection reset", "test_32x32.mat", "svhn-test.npz", str(data_folder())):
        assert part in str(failure.value)
    assert data_files() == []


def test_a_silent_host_is_given_up(stand_in, monkeypatch):
    monkeypatch.setattr(downloads, "STALL_SECONDS", 0)
    release = threading.Event()
    stand_in(lambda *_, **__: release.wait(10))
    with pytest.raises(MalcomError, match="nothing arrived"):
        downloads.download(CIFAR)
    release.set()


def test_a_folder_that_lacks_a_batch_is_not_taken_for_the_set(stand_in, write_cifar):
    write_cifar(data_folder())
    (data_folder() / "cifar-10-batches-py/data_batch_3").unlink()
    assert downloads.missing(CIFAR)
    stand_in(write_cifar)
    downloads.download(CIFAR)
    assert len(open_images(CIFAR)) == 5


def test_an_interrupted_caller_does_not_cause_a_second_download(stand_in, write_cifar):
    calls, release = [], threading.Event()

    def fetch(root, **_):
        calls.append(root)
        release.wait(10)
        write_cifar(root)

    def interrupt(*_):
        raise InterruptedError

    stand_in(fetch)
    with pytest.raises(InterruptedError):
        downloads.download(CIFAR, interrupt)
    downloads.download(CIFAR, lambda *_: release.set())
    assert (len(calls), downloads.missing(CIFAR)) == (1, None)


def test_file_names_are_torchvisions_own():
    from torchvision.datasets import cifar, imagenette, svhn

    for wanted in downloads.DOWNLOADS.values():
        if wanted.dataset == "SVHN":
            assert wanted.published == wanted.entry == svhn.SVHN.split_list[wanted.split][1]
        elif wanted.dataset == "Imagenette":
            assert imagenette.Imagenette._ARCHIVES["160px"][0].endswith(f"/{wanted.published}")
            assert wanted.published == f"{wanted.entry}.tgz"
        else:
            theirs = getattr(cifar, wanted.dataset)
            batches = [name for name, _ in getattr(theirs, f"{wanted.split}_list")]
            assert (wanted.published, wanted.entry) == (theirs.filename, theirs.base_folder)
            assert wanted.batches == (*batches, theirs.meta["filename"])
