"""CIFAR-10, CIFAR-100, SVHN and Imagenette: in the data folder, or fetched by torchvision when asked."""

import os
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from malcom.support.errors import MalcomError
from malcom.support.paths import data_folder
from malcom.support.progress import Progress, silent

PREFIX = "torchvision:"
POLL_SECONDS = 0.2
STALL_SECONDS = 120  # torchvision itself would wait for ever on a silent host


class NeedsDownload(MalcomError):
    """A data set is not on this machine yet. Nothing is fetched until `download` is called."""


@dataclass(frozen=True)
class Download:
    """A published data set that torchvision can fetch."""

    title: str
    """The same for two splits that come in one file."""
    megabytes: int
    dataset: str
    """torchvision's class."""
    split: str
    published: str
    """The file as its authors publish it."""
    entry: str
    """The file or folder that torchvision makes of it."""
    batches: tuple[str, ...] = ()
    """What a whole `entry` holds, if it is a folder."""


def _cifar10(split: str, *batches: str) -> Download:
    names = ("cifar-10-python.tar.gz", "cifar-10-batches-py")
    return Download("CIFAR-10", 170, "CIFAR10", split, *names, (*batches, "batches.meta"))


def _cifar100(split: str) -> Download:
    names = ("cifar-100-python.tar.gz", "cifar-100-python")
    return Download("CIFAR-100", 169, "CIFAR100", split, *names, (split, "meta"))


def _imagenette(split: str) -> Download:
    names = ("imagenette2-160.tgz", "imagenette2-160")
    return Download("Imagenette", 99, "Imagenette", split, *names, ("train", "val"))


DOWNLOADS = {
    "cifar10-train": _cifar10("train", *(f"data_batch_{number}" for number in range(1, 6))),
    "cifar10-test": _cifar10("test", "test_batch"),
    "cifar100-train": _cifar100("train"),
    "cifar100-test": _cifar100("test"),
    "svhn-train": Download("SVHN's training set", 182, "SVHN", "train", "train_32x32.mat", "train_32x32.mat"),
    "svhn-test": Download("SVHN's test set", 64, "SVHN", "test", "test_32x32.mat", "test_32x32.mat"),
    "imagenette-train": _imagenette("train"),
    "imagenette-test": _imagenette("test"),
}


def missing(source: str | Path) -> Download | None:
    """What must be downloaded before `source` can be opened; None for any source that needs nothing."""
    if not str(source).startswith(PREFIX):
        return None
    name = _name(str(source))
    return None if _find(name) else DOWNLOADS[name]


def locate(source: str) -> tuple[Path, str]:
    """Return the file or folder that holds the `torchvision:` set `source`, and its split.

    Raises `NeedsDownload` if it is not on this machine.
    """
    name = _name(source)
    wanted = DOWNLOADS[name]
    _clear_leftovers()
    if found := _find(name):
        return found, wanted.split
    raise NeedsDownload(f"{wanted.title} ({wanted.megabytes} MB) has not been downloaded. {_by_hand(name)}")


def download(source: str, progress: Progress = silent) -> None:
    """Fetch a built-in set into the data folder (`MALCOM_DATA`), unless it is there.

    Args:
        source: such as `torchvision:cifar10-train`. Any other kind of source needs nothing.
        progress: called with a title, the megabytes that have arrived, and their total.

    Raises:
        MalcomError: if it fails. The message says which file to put where.
    """
    _clear_leftovers()
    wanted = missing(source)
    if wanted is None:
        return
    name, folder = _name(source), data_folder()
    staging = _staging(wanted)
    failures: list[Exception] = []

    def work() -> None:
        try:
            _fetch_and_install(name, folder, staging)
        except Exception as error:  # Reported below, in the caller's thread.
            failures.append(error)

    # torchvision has no progress hook, so it runs aside while its file is watched. If the caller is
    # interrupted it carries on, and the next call waits for it.
    worker = threading.Thread(target=work, name=f"download {name}", daemon=True)
    worker.start()
    what, arrived, last_arrival = f"Downloading {wanted.title}", 0, time.monotonic()
    while worker.is_alive() and not failures:
        with suppress(OSError):
            if (size := (staging / wanted.published).stat().st_size) != arrived:
                arrived, last_arrival = size, time.monotonic()
        if time.monotonic() - last_arrival > STALL_SECONDS:
            failures.append(TimeoutError(f"nothing arrived for {STALL_SECONDS} seconds"))
        progress(what, min(arrived // 10**6, wanted.megabytes - 1), wanted.megabytes)
        worker.join(POLL_SECONDS)
    if failures:
        message = f"{wanted.title} could not be downloaded ({failures[0]}). {_by_hand(name)}"
        raise MalcomError(message) from failures[0]
    progress(what, wanted.megabytes, wanted.megabytes)


def fetch_with_torchvision(wanted: Download, folder: Path) -> None:
    """Download, verify and unpack `wanted` into `folder`. No other code here uses the network."""
    from torchvision import datasets

    special = {"SVHN": {"split": wanted.split}, "Imagenette": {"size": "160px"}}
    options = special.get(wanted.dataset, {"train": wanted.split == "train"})
    getattr(datasets, wanted.dataset)(str(folder), download=True, **options)


def _fetch_and_install(name: str, folder: Path, staging: Path) -> None:
    wanted = DOWNLOADS[name]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(staging.with_suffix(".lock")):
        if _find(name):
            return
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            fetch_with_torchvision(wanted, staging)
            if not _is_whole(staging / wanted.entry, wanted):
                raise MalcomError(f"{wanted.entry} did not arrive whole")
            fetched = staging / wanted.entry
            if (folder / wanted.entry).is_dir():  # Mend it, and keep what else the user has there.
                for file in fetched.iterdir():
                    if not (target := folder / wanted.entry / file.name).is_dir():
                        file.replace(target)
            else:
                fetched.replace(folder / wanted.entry)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _staging(wanted: Download) -> Path:
    return data_folder() / f".{wanted.entry}.partial"


def _clear_leftovers() -> None:
    """Remove what a killed download left. One that is running holds its lock."""
    for staging in filter(os.path.isdir, map(_staging, DOWNLOADS.values())):
        with suppress(OSError, NotImplementedError), FileLock(staging.with_suffix(".lock"), timeout=0):
            shutil.rmtree(staging)


def _name(source: str) -> str:
    name = source.removeprefix(PREFIX).strip().lower().replace("cifar-", "cifar")
    if name not in DOWNLOADS:
        known = ", ".join(PREFIX + name for name in DOWNLOADS)
        raise MalcomError(f"There is no data set {source!r}. Choose from {known}.")
    return name


def _find(name: str) -> Path | None:
    folder, wanted = data_folder(), DOWNLOADS[name]
    if (arrays := folder / f"{name}.npz").is_file():
        return arrays
    if _is_whole(folder / wanted.entry, wanted):
        return folder / wanted.entry
    return folder / wanted.published if (folder / wanted.published).is_file() else None


def _is_whole(entry: Path, wanted: Download) -> bool:
    return all((entry / batch).exists() for batch in wanted.batches) if wanted.batches else entry.is_file()


def _by_hand(name: str) -> str:
    wanted = DOWNLOADS[name]
    unpacked = f" (or its unpacked folder, {wanted.entry})" if wanted.batches else ""
    return (
        f"To supply it yourself, put {wanted.published}{unpacked} or {name}.npz in {data_folder()}, "
        "or set MALCOM_DATA to the folder that has it."
    )
