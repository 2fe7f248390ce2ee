"""The CSV of `malcom score --out`, which `--resume` can finish after an interruption at any moment.

The rows themselves say how far a run came, so no second record can disagree with them. A JSON note beside
the file records the detector, the state of each image's file, and whether the rows are complete.
"""

import base64
import hashlib
import heapq
import json
import os
import re
import shutil
import sys
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from malcom.data.fingerprints import file_state
from malcom.data.folders import FileSet
from malcom.data.sets import ImageSet
from malcom.detectors.verdicts import COLUMNS, csv_rows
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of, warn
from malcom.support.storage import atomic_write
from malcom.support.text import csv_cells, csv_line

HEADER = csv_line(COLUMNS).encode()
EARLIER_HEADER = HEADER.replace(b",confidence", b"")
TAIL_BYTES = 1 << 16
ROW_END = re.compile(rb",-?\d+(\.\d+)?(e[+-]\d+)?,[^,]+,(true|false),[^,]*\n\Z")
BEGIN_ANEW = "To begin anew, delete it or choose another name."
STALE = -1


class Tally:
    """What the closing summary needs of a run on `count` images: a few bytes for each."""

    def __init__(self, count: int) -> None:
        self.has_row, self.flagged, self.fitted_on = np.zeros((3, count), bool)
        self.scores, self.predictions = np.zeros(count), np.full(count, "", object)
        self.skipped = 0

    @property
    def rows(self) -> int:
        """How many images have a verdict."""
        return int(self.has_row.sum())

    def add(self, indices: np.ndarray, verdicts: pd.DataFrame, fitted_on: np.ndarray) -> None:
        """Count the `verdicts` on the images `indices`. `fitted_on` marks the detector's fitting images."""
        self.has_row[indices], self.fitted_on[indices] = True, fitted_on
        self.scores[indices], self.flagged[indices] = verdicts["score"], verdicts["ood"]
        self.predictions[indices] = [sys.intern(str(each)) for each in verdicts["prediction"]]


class ResultsFile:
    """Rows of verdicts at `path`, in the order of the images. Earlier rows stay until there are new ones."""

    def __init__(self, path: Path) -> None:
        self._path, self._target = path, Path(os.path.realpath(path))  # one lock and one note for all links
        self._note = self._target.with_name(f"{self._target.name}.resume.json")
        self._earlier = array("q")
        """The image of each row that the file has already, or STALE."""
        self._last_kept = -1
        self._waiting: list[tuple[int, bytes]] = []
        """New rows that belong among the earlier ones."""
        self._file: BinaryIO | None = None
        with self._reporting_failure():
            self._kind = None if self._is_cut_in_its_header() else outputs.VERDICTS
        outputs.check_outputs((path, self._kind), (self._note, outputs.RESUME_NOTE))

    @contextmanager
    def writing(self, detector: str, images: ImageSet, resume: bool, tally: Tally) -> Iterator[np.ndarray]:
        """Hold the file, and yield the indices of the `images` that need a row.

        `detector` is a digest of the one that scores. The rows that are kept go into `tally`.
        """
        with ExitStack() as self._stack:
            with self._reporting_failure():
                self._target.parent.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self._target.with_name(f".{self._target.name}.lock"), timeout=0)
                self._stack.enter_context(lock)
                self._detector, self._stamps, self._tally = detector, _stamps(images), tally
                self._read_earlier_rows(images, resume, tally)
            yield np.setdiff1d(np.arange(len(images)), self._earlier)
            if tally.rows:
                with self._reporting_failure():
                    self._finish(self._file or self._begin())

    def add(self, indices: np.ndarray, verdicts: pd.DataFrame) -> None:
        """Write the `verdicts` on the images `indices`, which rise, and are in the tally already."""
        rows = [row.encode(errors="backslashreplace") for row in csv_rows(verdicts)]
        with self._reporting_failure():
            if self._file:
                if self._tally.fitted_on[indices].any():
                    self._write_note(finished=False)
                self._append(self._file, b"".join(rows))
            else:
                self._waiting += zip(indices.tolist(), rows, strict=True)
                if indices[-1] > self._last_kept:
                    self._begin()

    def _begin(self) -> BinaryIO:
        """Copy the valid earlier rows to a new file, so that a hard link to the old one is left alone."""
        among = [row for row in self._waiting if row[0] < self._last_kept]
        with atomic_write(self._target, self._kind) as scratch, scratch.open("wb") as new:
            new.write(HEADER)
            new.writelines(row for _, row in heapq.merge(self._kept_rows(), among))
        self._file = self._stack.enter_context(self._target.open("a+b"))
        self._size = self._file.tell()
        self._write_note(finished=False)  # after the rows, so that it never describes another run's rows
        self._append(self._file, b"".join(row for _, row in self._waiting[len(among) :]))
        self._waiting.clear()
        return self._file

    def _append(self, file: BinaryIO, rows: bytes) -> None:
        if os.fstat(file.fileno()).st_size != self._size:
            raise MalcomError(f"Another program changed {self._path} while malcom wrote it. {BEGIN_ANEW}")
        file.write(rows)
        file.flush()
        self._size += len(rows)

    def _finish(self, file: BinaryIO) -> None:
        self._append(file, b"")
        os.fsync(file.fileno())
        if not (self._target.exists() and os.path.samestat(self._target.stat(), os.fstat(file.fileno()))):
            file.seek(0)  # it was moved or deleted meanwhile, and the rows went with it
            with atomic_write(self._target, outputs.VERDICTS) as scratch, scratch.open("wb") as copy:
                shutil.copyfileobj(file, copy)
        self._write_note(finished=True)

    def _kept_rows(self) -> Iterator[tuple[int, bytes]]:
        if self._last_kept < 0:
            return
        if file_state(self._target) != self._state:
            raise MalcomError(f"{self._path} was moved or changed while malcom resumed it. Resume it again.")
        with self._target.open("rb") as file:
            rows = _rows(file, file.readline())
            yield from (row for row in zip(self._earlier, rows, strict=False) if row[0] != STALE)

    def _read_earlier_rows(self, images: ImageSet, resume: bool, tally: Tally) -> None:
        path, note = self._path, self._read_note()
        self._state = file_state(self._target)
        if not path.exists() or path.stat().st_size <= len(HEADER):
            return
        if not resume:
            if note.get("finished") is False:
                raise MalcomError(f"{path} is unfinished. To finish it, add --resume. {BEGIN_ANEW}")
            return
        if not note:
            raise MalcomError(
                f"{path} cannot be resumed: {self._note.name} is missing or damaged. {BEGIN_ANEW}"
            )
        if note.get("detector") != self._detector:
            raise MalcomError(f"{path} was begun by another detector, or at another rate. {BEGIN_ANEW}")
        is_unchanged = np.isin(self._stamps, note["stamps"])
        was_fitted_on = np.isin(self._stamps, note["fitted_on"])
        with path.open("rb") as file:
            for index, row in self._matched(file, images):
                is_valid = index != STALE and is_unchanged[index]
                self._earlier.append(index if is_valid else STALE)
                if is_valid:
                    self._last_kept = index
                    tally.has_row[index], tally.fitted_on[index] = True, was_fitted_on[index]
                    tally.scores[index], tally.flagged[index] = float(row["score"]), row["ood"] == "true"
                    tally.predictions[index] = sys.intern(row["prediction"])

    def _matched(self, file: BinaryIO, images: ImageSet) -> Iterator[tuple[int, dict[str, str]]]:
        """Each whole row with its image, or STALE if that is gone. A cut-off last row is skipped."""
        edited = MalcomError(f"{self._path} was changed after malcom wrote it, so it cannot be resumed.")
        if (header := file.readline(len(HEADER))) not in (HEADER, EARLIER_HEADER):
            raise edited
        names = [
            images.name(index).encode(errors="backslashreplace").decode() for index in range(len(images))
        ]
        names = [csv_cells(csv_line([name]))[0] for name in names]
        listed, unmatched, gone, end = set(names), iter(range(len(names))), [], len(header)
        any_matched = False
        for record in _rows(file, header):
            cells = csv_cells(record.decode(errors="replace"))
            if len(cells) != len(COLUMNS) or not ROW_END.search(record):
                raise edited
            row = dict(zip(COLUMNS, cells, strict=True))
            if row["path"] not in listed:
                gone.append(row["path"])
                yield STALE, row
            elif (index := next((each for each in unmatched if names[each] == row["path"]), None)) is None:
                raise edited
            else:
                any_matched = True
                yield index, row
            end = file.tell()
        if file.tell() - end > TAIL_BYTES:
            raise edited
        # Where no row matches, the command was more likely run from another folder.
        if others := _still_there(gone, names) if gone and any_matched else gone:
            raise MalcomError(
                f"{self._path} was begun on other images, or on other paths to them: it has a row for "
                f"{others[0]}. {BEGIN_ANEW}"
            )
        if header == EARLIER_HEADER and any_matched:
            warn(f"The earlier rows of {self._path} are kept, with an empty confidence.")
        if gone:
            warn(f"These images no longer exist, so their rows are dropped: {some_of(gone)}.")

    def _is_cut_in_its_header(self) -> bool:
        is_short = self._target.is_file() and self._target.stat().st_size < len(HEADER)
        return is_short and self._note.exists() and HEADER.startswith(self._target.read_bytes())

    def _read_note(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            note = dict(json.loads(self._note.read_bytes()))
            packed = {key: base64.b64decode(note.get(key, "")) for key in ("stamps", "fitted_on")}
            return note | {key: np.frombuffer(stamps, np.uint64) for key, stamps in packed.items()}
        return {}

    def _write_note(self, finished: bool) -> None:
        note = {"detector": self._detector, "finished": finished}
        for key, stamps in (("stamps", self._stamps), ("fitted_on", self._stamps[self._tally.fitted_on])):
            note[key] = base64.b64encode(stamps.tobytes()).decode()
        with atomic_write(self._note, outputs.RESUME_NOTE) as scratch:
            scratch.write_text(json.dumps(note), "ascii")

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise MalcomError(f"Another malcom score is writing {self._path}.") from None
        except OSError as error:
            raise MalcomError(f"{self._path} cannot be written: {error.strerror}.") from error


def _rows(file: BinaryIO, header: bytes) -> Iterator[bytes]:
    """The whole rows after `header`, each with a cell for the confidence. A name may hold line breaks."""
    record = b""
    for line in file:
        record += line
        if record.endswith(b"\n") and record.count(b'"') % 2 == 0:
            yield record if header == HEADER else record[:-1] + b",\n"
            record = b""


def _still_there(unlisted: Iterable[str], listed: Iterable[str]) -> list[str]:
    """Those of the `unlisted` images whose file exists, and is not one that `listed` images are read from."""
    read = {None, *map(_file_of, listed)}
    return [name for name in unlisted if _file_of(name) not in read]


def _file_of(name: str) -> Path | None:
    """The file that holds the image `name`: its own, or that of its page, array or archive."""
    path = Path(re.sub(r"(#\w+)?\[\d+\]$", "", name))
    return next(filter(os.path.isfile, [path, *path.parents]), None)


def _stamps(images: ImageSet) -> np.ndarray:
    """(N,) numbers that change with an image's name or file. Hashing a million files would take too long."""
    stamps = bytearray()
    for index in range(len(images)):
        owner, place = images.owner(index)
        # Without the inode, which a network's file system may number anew at each mount.
        state = file_state(owner.path(place))[:3] if isinstance(owner, FileSet) else owner.fingerprint()
        stamps += hashlib.blake2b(ascii((images.name(index), state)).encode(), digest_size=8).digest()
    return np.frombuffer(stamps, np.uint64)
