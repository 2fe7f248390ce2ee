"""Images in zip and tar archives. A member's name is only ever a name: nothing is written under it."""

import copy
import io
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import numpy as np

from malcom.data import cautions, limits
from malcom.data.fingerprints import check_unchanged, file_state, hash_files
from malcom.data.folders import Listing, arrange, count_ignored, is_clutter, own_masks
from malcom.data.images import Encoded, is_image_name
from malcom.data.locations import printable
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, EncodedSet
from malcom.data.stored import COPY_BYTES, cached_copy
from malcom.support.errors import MalcomError
from malcom.support.storage import digest

Member = TypeVar("Member")
ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800
# A larger member is decoded as it is unpacked, so that one that is no image is known by its first bytes.
WHOLE_BYTES = 16 << 20


class NoImages(MalcomError):
    """The archive is whole, but has no image file in it."""


class ArchiveSet(EncodedSet, Generic[Member]):
    """`members` are (name, is a folder, whatever `read` needs), and lie in the file `store`.

    `read` opens a member, and gives it with its size.
    """

    def __init__(
        self,
        path: Path,
        store: Path,
        members: Iterable[tuple[str, bool, Member]],
        read: Callable[[Member], AbstractContextManager[tuple[IO[bytes], int]]],
        split: str | None,
    ) -> None:
        self._images, empty_folders, others = _contents(members)
        if not self._images:
            advice = " If it holds arrays or other archives, unpack it first."
            raise NoImages(cautions.about_no_images(path, count_ignored(others, []), advice))
        self.source, self._path, self._read_member = str(path), path.absolute(), read
        self._store, self._state = store, file_state(store)
        listing = Listing(sorted(self._images), empty_folders)
        self._names, labelling, self.layout = arrange(listing, path, split, True, self._part)
        super().__init__(str(path), len(self._names), *labelling)
        self.ignored = count_ignored(others, self._names)
        self.masks = own_masks(self._names, self.layout)

    def _part(self, names: Sequence[str]) -> EncodedSet:
        files = copy.copy(self)
        files._names = list(names)
        EncodedSet.__init__(files, self.source, len(names))
        return files

    def name(self, index: int) -> str:
        return printable(self._names[index])

    def location(self, index: int) -> str:
        return f"{self.source}/{self.name(index)}"

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        check_unchanged(self._store, self._state)
        return super()._read(indices, preprocessing)

    @contextmanager
    def _open(self, index: int) -> Iterator[Encoded]:
        with ExitStack() as stack:
            with self._naming(index):
                file, size = stack.enter_context(self._read_member(self._images[self._names[index]]))
                if size > limits.MAX_IMAGE_BYTES:
                    raise MalcomError(f"it is over the limit of {limits.MAX_IMAGE_BYTES:,} bytes an image")
                content = file.read(size) if size <= WHOLE_BYTES else file
            yield content
            with self._naming(index):
                while file.read(COPY_BYTES):  # A zip's checksum is tested at the end.
                    pass

    @contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each decompressor has errors of its own.
            raise MalcomError(f"{self.location(index)} cannot be read: {error}.") from error

    def _hash_images(self) -> str:
        return digest(hash_files([str(self._path)]), self._names)


def open_zip(path: Path, split: str | None = None) -> ArchiveSet:
    """Open the zip file `path` like the folder that it holds, and return the images of `split`."""
    archive = zipfile.ZipFile(path)  # Stays open as long as the set lives; it locks its own reads.
    entries = archive.infolist()
    limits.check_file_count(len(entries), path)
    images = [entry for entry in entries if is_image_name(entry.filename)]
    limits.check_unpacked_size(sum(entry.file_size for entry in images), path.stat().st_size, path)
    if any(entry.flag_bits & ENCRYPTED_FLAG for entry in images):
        raise MalcomError(f"{path} is protected by a password. Unpack it first.")

    @contextmanager
    def read(entry: zipfile.ZipInfo) -> Iterator[tuple[IO[bytes], int]]:
        # Opening and closing members counts references without a lock of its own.
        with opening:
            file = archive.open(entry)
        try:
            yield file, entry.file_size
        finally:
            with opening:
                file.close()

    opening = threading.Lock()
    members = ((_zip_name(entry), entry.filename.endswith(("/", "\\")), entry) for entry in entries)
    return ArchiveSet(path, path.absolute(), members, read, split)


def open_tar(path: Path, compressed: bool, split: str | None = None) -> ArchiveSet:
    """Open the tar file `path` like the folder that it holds, and return the images of `split`.

    A `compressed` tar cannot be read out of order, so its images are copied once to a plain one in the cache.
    """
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

    @contextmanager
    def read(place: tuple[int, int] | None) -> Iterator[tuple[IO[bytes], int]]:
        if place is None:
            raise MalcomError("it is a link, and links in archives are not followed")
        with store.open("rb") as file:
            yield io.BufferedReader(_Window(file, *place)), place[1]

    return ArchiveSet(path, store, members, read, split)


class _Window(io.RawIOBase):
    """A part of a file, as a file. With tarfile's own, Pillow cannot read a compressed TIFF."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        content = self._file.read(max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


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


def _zip_name(entry: zipfile.ZipInfo) -> str:
    if not entry.flag_bits & UTF8_FLAG:  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _contents(members: Iterable[tuple[str, bool, Member]]) -> tuple[dict[str, Member], list[str], list[str]]:
    """The image files by name (the last of each name), the empty folders and the other files."""
    others = []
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
        else:
            others.append(name)
    return images, sorted(folders - parents), others
