"""CIFAR-10, CIFAR-100, SVHN and Imagenette: in the data folder, or fetched with pooch when asked."""

import shutil
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from filelock import FileLock

from malcom.support.errors import MalcomError
from malcom.support.paths import data_folder
from malcom.support.progress import Progress, silent

PREFIX = "torchvision:"
STALL_SECONDS = 120


class NeedsDownload(MalcomError):
    """A data set is not on this machine yet. Nothing is fetched until `download` is called."""


@dataclass(frozen=True)
class Download:
    """A published data set."""

    title: str
    """The same for two splits that come in one file."""
    megabytes: int
    url: str
    md5: str
    entry: str
    """The folder that the published file unpacks to, or that file's own name."""
    split: str = "train"
    batches: tuple[str, ...] = ()
    """What a whole `entry` holds for this split, if it is a folder."""

    @property
    def published(self) -> str:
        """The name of the file as its authors publish it."""
        return self.url.rpartition("/")[2]


_CIFAR, _SVHN = "https://www.cs.toronto.edu/~kriz", "http://ufldl.stanford.edu/housenumbers"
_CIFAR10 = Download(
    "CIFAR-10",
    170,
    f"{_CIFAR}/cifar-10-python.tar.gz",
    "c58f30108f718f92721af3b95e74349a",
    "cifar-10-batches-py",
)
_CIFAR100 = Download(
    "CIFAR-100",
    169,
    f"{_CIFAR}/cifar-100-python.tar.gz",
    "eb9058c3a382ffc7106e4002c42a8d85",
    "cifar-100-python",
)
_IMAGENETTE = Download(
    "Imagenette",
    99,
    "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz",
    "e793b78cc4c9e9a4ccc0c1155377a412",
    "imagenette2-160",
)


def _svhn(title: str, split: str, megabytes: int, md5: str) -> Download:
    return Download(title, megabytes, f"{_SVHN}/{split}_32x32.mat", md5, f"{split}_32x32.mat", split)


DOWNLOADS = {
    "cifar10-train": replace(_CIFAR10, batches=(*(f"data_batch_{n}" for n in range(1, 6)), "batches.meta")),
    "cifar10-test": replace(_CIFAR10, split="test", batches=("test_batch", "batches.meta")),
    "cifar100-train": replace(_CIFAR100, batches=("train", "meta")),
    "cifar100-test": replace(_CIFAR100, split="test", batches=("test", "meta")),
    "svhn-train": _svhn("SVHN's training set", "train", 182, "e26dedcc434d2e4c54c9b2d4a06d8373"),
    "svhn-test": _svhn("SVHN's test set", "test", 64, "eb5a983be6a315427106f1b164d9cef3"),
    "imagenette-train": replace(_IMAGENETTE, batches=("train", "val")),
    "imagenette-test": replace(_IMAGENETTE, split="test", batches=("train", "val")),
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
    if (wanted := missing(source)) is None:
        return
    folder = data_folder()
    staging = folder / f".{wanted.entry}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(staging.with_suffix(".lock")):
            shutil.rmtree(staging, ignore_errors=True)  # left by a download that was killed
            try:
                if missing(source):  # another process may have fetched it meanwhile
                    fetch(wanted, staging, progress)
                    # An incomplete folder of that name is the user's, so the archive serves instead.
                    kept = wanted.published if (folder / wanted.entry).exists() else wanted.entry
                    (staging / kept).replace(folder / kept)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum
        raise MalcomError(
            f"{wanted.title} could not be downloaded ({error}). {_by_hand(_name(source))}"
        ) from error


def fetch(wanted: Download, folder: Path, progress: Progress) -> None:
    """Download, verify and unpack `wanted` into `folder`, and tell `progress` of each megabyte."""
    import pooch

    def report(done: int) -> None:
        progress(f"Downloading {wanted.title}", min(done, wanted.megabytes), wanted.megabytes)

    report(0)
    pooch.get_logger().setLevel("WARNING")
    arrived = count(1)
    bar = SimpleNamespace(
        update=lambda _: report(next(arrived)), reset=lambda: None, close=lambda: report(wanted.megabytes)
    )
    downloader = pooch.HTTPDownloader(bar, chunk_size=10**6, timeout=STALL_SECONDS)
    unpack = pooch.Untar(extract_dir=".") if wanted.batches else None
    pooch.retrieve(wanted.url, f"md5:{wanted.md5}", wanted.published, folder, unpack, downloader)


def _name(source: str) -> str:
    name = source.removeprefix(PREFIX).strip().lower().replace("cifar-", "cifar")
    if name not in DOWNLOADS:
        known = ", ".join(PREFIX + name for name in DOWNLOADS)
        raise MalcomError(f"There is no data set {source!r}. Choose from {known}.")
    return name


def _find(name: str) -> Path | None:
    folder, wanted = data_folder(), DOWNLOADS[name]
    entry = folder / wanted.entry
    if (arrays := folder / f"{name}.npz").is_file():
        return arrays
    if wanted.batches and all((entry / batch).exists() for batch in wanted.batches):
        return entry
    return folder / wanted.published if (folder / wanted.published).is_file() else None


def _by_hand(name: str) -> str:
    wanted = DOWNLOADS[name]
    unpacked = f" (or its unpacked folder, {wanted.entry})" if wanted.batches else ""
    return (
        f"To supply it yourself, put {wanted.published}{unpacked} or {name}.npz in {data_folder()}, "
        "or set MALCOM_DATA to the folder that has it."
    )
