"""Images in zip and tar archives. A member's name is only ever a name: nothing is written under it."""

import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Generic, TypeVar

import numpy as np

from malcom.data import limits
from malcom.data.fingerprints import check_unchanged, file_state, hash_files
from malcom.data.folders import Listing, arrange, is_clutter
from malcom.data.images import is_image_name
from malcom.data.locations import printable
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, EncodedSet
from malcom.data.stored import cached_copy
from malcom.errors import MalcomError
from malcom.storage import digest

Member = TypeVar("Member")
ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800


class NoImages(MalcomError):
    """The archive is whole, but has no image file in it."""


class ArchiveSet(EncodedSet, Generic[Member]):
    """`members` are (name, is a folder, whatever `read` needs), and lie in the file `store`."""

    def __init__(
        self,
        path: Path,
        store: Path,
        members: Iterable[tuple[str, bool, Member]],
        read: Callable[[Member], bytes],
        split: str | None,
    ) -> None:
        self._images, empty_folders = _contents(members)
        if not self._images:
            raise NoImages(
                f"{path} holds no image files. If it holds arrays or other archives, unpack it first."
            )
        self._names, labelling = arrange(
            Listing(sorted(self._images), empty_folders), path, split, wrapped=True
        )
        super().__init__(str(path), len(self._names), *labelling)
        self._path, self._read_member = path.absolute(), read
        self._store, self._state = store, file_state(store)

    def name(self, index: int) -> str:
        return printable(self._names[index])

    def location(self, index: int) -> str:
        return f"{self.source}/{self.name(index)}"

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        check_unchanged(self._store, self._state)
        return super()._read(indices, preprocessing)

    def _file(self, index: int) -> bytes:
        try:
            return self._read_member(self._images[self._names[index]])
        except Exception as error:  # Each decompressor has errors of its own.
            raise MalcomError(f"{self.location(index)} cannot be read: {error}.") from error

    def _hash_images(self) -> str:
        return digest(hash_files([str(self._path)]), self._names)


def open_zip(path: Path, split: str | None = None) -> ArchiveSet:
    archive = zipfile.ZipFile(path)  # Stays open as long as the set lives; it locks its own reads.
    entries = archive.infolist()
    limits.check_file_count(len(entries), path)
    images = [entry for entry in entries if is_image_name(entry.filename)]
    limits.check_unpacked_size(sum(entry.file_size for entry in images), path.stat().st_size, path)
    if any(entry.flag_bits & ENCRYPTED_FLAG for entry in images):
        raise MalcomError(f"{path} is protected by a password. Unpack it first.")

    def read(entry: zipfile.ZipInfo) -> bytes:
        _check_member_size(entry.file_size)
        # Opening and closing members counts references without a lock of its own.
        with opening:
            file = archive.open(entry)
        try:
            return file.read(entry.file_size)
        finally:
            with opening:
                file.close()

    opening = threading.Lock()
    members = ((_zip_name(entry), entry.filename.endswith(("/", "\\")), entry) for entry in entries)
    return ArchiveSet(path, path.absolute(), members, read, split)


def open_tar(path: Path, compressed: bool, split: str | None = None) -> ArchiveSet:
    """A compressed tar cannot be read out of order, so its images go once to a plain one in the cache."""
    store = cached_copy(path, "tar", lambda target: _repack(path, target)) if compressed else path.absolute()
    places: dict[str, tuple[int, int]] = {}
    members = []
    with tarfile.open(store, "r:") as archive:
        for member in _each_member(archive, path):
            if member.isreg() and not member.issparse():
                places[member.name] = member.offset_data, member.size
            # A hard link is how tar stores a file that it has already stored under another name.
            place = places.get(member.linkname if member.islnk() else member.name)
            members.append((member.name, member.isdir(), place))

    def read(place: tuple[int, int] | None) -> bytes:
        if place is None:
            raise MalcomError("it is a link, and links in archives are not followed")
        _check_member_size(place[1])
        with store.open("rb") as file:
            file.seek(place[0])
            return file.read(place[1])

    return ArchiveSet(path, store, members, read, split)


def _repack(path: Path, target: IO[bytes]) -> None:
    with tarfile.open(path, "r:*") as packed, tarfile.open(fileobj=target, mode="w") as plain:
        for member in _each_member(packed, path):
            if member.isreg() and is_image_name(member.name):
                plain.addfile(member, packed.extractfile(member))
            else:
                member.size, member.pax_headers = 0, {}
                plain.addfile(member)


def _each_member(archive: tarfile.TarFile, path: Path) -> Iterator[tarfile.TarInfo]:
    """Check the limits against each header, before its content is unpacked."""
    packed, total, count = path.stat().st_size, 0, 0
    while (member := archive.next()) is not None:
        archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
        total, count = total + member.size + tarfile.BLOCKSIZE, count + 1
        limits.check_unpacked_size(total, packed, path)
        limits.check_file_count(count, path)
        yield member
    # tarfile takes a cut or a damaged header for the end, and would lose the rest in silence.
    file = archive.fileobj
    file.seek(archive.offset)
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it ends before its last entry")


def _check_member_size(size: int) -> None:
    if size > limits.MAX_IMAGE_BYTES:
        raise MalcomError(f"it is over the limit of {limits.MAX_IMAGE_BYTES:,} bytes for an image")


def _zip_name(entry: zipfile.ZipInfo) -> str:
    if not entry.flag_bits & UTF8_FLAG:  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _contents(members: Iterable[tuple[str, bool, Member]]) -> tuple[dict[str, Member], list[str]]:
    """The image files by name, and the empty folders. Of two files with one name, the later counts."""
    images, folders, parents = {}, set[str](), set[str]()
    for raw_name, is_folder, member in members:
        parts = [part for part in raw_name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        if not parts or any(map(is_clutter, parts)):
            continue
        name = "/".join(parts)
        parents.update("/".join(parts[:depth]) for depth in range(1, len(parts)))
        if is_folder:
            folders.add(name)
        elif is_image_name(name):
            images[name] = member
    return images, sorted(folders - parents)
