"""The CSV of `malcom score --out`, which `--resume` can finish after a kill at any moment.

The rows themselves say how far a run came, so no second record can disagree with them. The note beside the
file says only which detector and images they are of, and whether they are complete.
"""

import hashlib
import json
import os
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.detectors.verdicts import COLUMNS, verdicts_csv
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.outputs import check_replaceable
from malcom.support.storage import atomic_write, digest
from malcom.support.text import csv_text

HEADER = csv_text(COLUMNS, []).encode()
SAMPLED_IMAGES = 16
TAIL_BYTES = 1 << 16
ROW_END = re.compile(rb",(?P<score>-?\d+(\.\d+)?(e[+-]\d+)?),[^,]+,(?P<ood>true|false)\n\Z")


class Tally:
    """What the closing summary needs of a run: 8 bytes an image."""

    def __init__(self) -> None:
        self.scores, self.flagged, self.skipped = array("d"), array("q"), 0

    def skip(self, why: str) -> None:
        """Count an image that has no row, and tell the user `why`."""
        self.skipped += 1
        warn(f"Skipped: {why}")


class ResultsFile:
    """Rows of verdicts at `path` on `images`, by the detector whose digest is `detector`."""

    def __init__(self, path: Path, detector: str, images: ImageSet, preprocessing: Preprocessing) -> None:
        self._path, self._note, self._images = path, path.with_name(f"{path.name}.resume.json"), images
        self._identity = {"detector": detector, "images": _digest_of(images, preprocessing)}
        self._is_begun = False

    @contextmanager
    def writing(self, resume: bool, tally: Tally) -> Iterator[int]:
        """Hold the file, and yield the index of the next image. Rows that it has already go into `tally`."""
        with self._reporting_failure():
            check_replaceable(self._path)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._path.with_name(f".{self._path.name}.lock"))
            lock.acquire(timeout=0)
        try:
            with self._reporting_failure():
                start = self._start(resume, tally)
            yield start
            if self._is_begun:
                with self._reporting_failure(), self._path.open("ab") as file:
                    os.fsync(file.fileno())
                self._write_note(finished=True)
        finally:
            lock.release()

    def add(self, verdicts: pd.DataFrame) -> None:
        """Append `verdicts`. Earlier results stay until there is a first row to replace them."""
        with self._reporting_failure(), self._path.open("ab") as file:
            if not self._is_begun:
                file.truncate(0)  # before the note changes, which must never vouch for another run's rows
                self._write_note(finished=False)
            file.write(verdicts_csv(verdicts, header=not self._is_begun).encode(errors="backslashreplace"))
            self._is_begun = True

    def _start(self, resume: bool, tally: Tally) -> int:
        path, note = self._path, {}
        if not path.exists() or not path.stat().st_size:
            return 0
        with suppress(OSError, ValueError, TypeError):
            note = dict(json.loads(self._note.read_bytes()))
        anew = "To begin anew, delete it or choose another name."
        if not resume:
            if note.get("finished") is False:
                raise MalcomError(f"{path} is unfinished. To finish it, add --resume. {anew}")
            return 0
        if not note:
            raise MalcomError(f"{path} cannot be resumed: {self._note.name} is missing or damaged. {anew}")
        if note.get("detector") != self._identity["detector"]:
            raise MalcomError(f"{path} was begun by another detector. {anew}")
        if note.get("images") != self._identity["images"]:
            raise MalcomError(f"{path} was begun on other images, or on other paths to them. {anew}")
        with path.open("r+b") as file:
            return self._take_up(file, tally)

    def _take_up(self, file: BinaryIO, tally: Tally) -> int:
        """Match each whole row with its image, and cut off what a kill left of another."""
        images, records, unread = self._images, _records(file), []
        edited = MalcomError(f"{self._path} was changed after malcom wrote it, so it cannot be resumed.")
        if (header := next(records, b"")) not in (HEADER, b""):
            raise edited
        index, end = 0, len(header)
        for record in records:
            while index < len(images) and not record.startswith(_first_cell(images.name(index))):
                unread.append(index)
                index += 1
            if index == len(images) or not (row := ROW_END.search(record)):
                raise edited
            tally.scores.append(float(row["score"]))
            tally.flagged.extend([index] * (row["ood"] == b"true"))
            index, end = index + 1, end + len(record)
        if file.tell() - end > TAIL_BYTES:
            raise edited
        for lacking in unread:
            tally.skip(f"{images.name(lacking)} got no row in the earlier run.")
        file.truncate(end)
        self._is_begun = end > 0
        return index

    def _write_note(self, finished: bool) -> None:
        with atomic_write(self._note) as scratch:
            scratch.write_text(json.dumps(self._identity | {"finished": finished}), "ascii")

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise MalcomError(f"Another malcom score is writing {self._path}.") from None
        except OSError as error:
            raise MalcomError(f"{self._path} cannot be written: {error.strerror}.") from error


def _records(file: BinaryIO) -> Iterator[bytes]:
    """The whole records of a CSV file. A quoted name may hold line breaks."""
    record = b""
    for line in file:
        record += line
        if record.endswith(b"\n") and record.count(b'"') % 2 == 0:
            yield record
            record = b""


def _first_cell(name: str) -> bytes:
    return csv_text([name, ""], []).removesuffix("\n").encode(errors="backslashreplace")


def _digest_of(images: ImageSet, preprocessing: Preprocessing) -> str:
    """All the names, and the pixels of a few: hashing a million files would take as long as scoring them."""
    names = hashlib.sha256()
    for index in range(len(images)):
        names.update(images.name(index).encode(errors="backslashreplace") + b"\0")
    sample = np.linspace(0, len(images) - 1, SAMPLED_IMAGES).astype(np.int64)
    return digest(names.digest(), images.read(np.unique(sample), preprocessing).pixels)
