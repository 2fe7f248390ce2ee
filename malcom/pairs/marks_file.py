"""A user's corrections, in a CSV file with the columns `path` and `mark`."""

import os
import threading
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from malcom.data import generated, limits
from malcom.data.list_lines import written_path
from malcom.data.locations import printable
from malcom.support.errors import MalcomError
from malcom.support.spreadsheet import Sheet, parse_sheet
from malcom.support.storage import atomic_write
from malcom.support.text import csv_text, read_text, undefused

NORMAL, IGNORED = "normal", "ignored"
COLUMNS = {"path": "path", "mark": "mark"}
SPELLINGS = {NORMAL: NORMAL, IGNORED: IGNORED, "ignore": IGNORED}


class Marks:
    """The marks in the file `path`: `NORMAL`, `IGNORED` or a class's name. Threads may share it.

    The file is read at every use, so it may be edited meanwhile. Further columns in it are kept.

    Args:
        path: the CSV file. It is made when the first mark is set.
        folder: where its relative paths start; by default, and failing that, in its own folder.
    """

    def __init__(self, path: Path, folder: Path | None = None):
        self.path, self._folder = path, (folder or path.parent).absolute()
        self._shown_folder = printable(f"{self._folder}{os.sep}")
        self._real = cache(lambda name: Path(os.path.realpath(self._folder / name)).as_posix().rstrip("/"))
        self._known_key = cache(self.key)  # A page asks for all its images at every click.
        self._lock = threading.Lock()
        self._earlier: list[dict[str, str]] = []

    def key(self, path: str) -> str:
        """Return the one full path for all spellings of an image's `path`, as its set or the file has it."""
        folder, name = os.path.split(path.removeprefix(self._shown_folder).replace("\\", "/"))
        return unicodedata.normalize("NFC", f"{self._real(os.path.expanduser(folder))}/{name}")  # noqa: PTH111

    def read(self) -> dict[str, str]:
        """Return the marks by `key`."""
        return {key: row["mark"] for key, row in self._rows()[1].items() if row["mark"]}

    def of(self, paths: Iterable[str]) -> list[str]:
        """Return the mark of each image in `paths`, or ""."""
        marks = self.read()
        return [marks.get(self._known_key(path), "") if marks else "" for path in paths]

    def set(self, paths: Iterable[str], mark: str | None) -> None:
        """Give `mark` to the images in `paths`, other than generated ones. None removes their marks."""
        keys = (self.key(path) for path in paths if not path.startswith(generated.PREFIX))
        with self._lock:
            if replaced := self._write(dict.fromkeys(keys, _spelt(mark or ""))):
                self._earlier.append(replaced)

    @property
    def can_undo(self) -> bool:
        """Whether there is a `set` of this object's to take back."""
        return bool(self._earlier)

    def undo(self) -> None:
        """Take back the last `set` that changed a mark."""
        with self._lock:
            if self._earlier:
                self._write(self._earlier[-1])
                self._earlier.pop()

    def _rows(self) -> tuple[list[str], dict[str, dict[str, str]]]:
        """The file's header, and its rows by `key`."""
        text = read_text(self.path, limits.MAX_LIST_BYTES) if os.path.lexists(self.path) else ""
        sheet, rows = Sheet(list(COLUMNS), [], ","), {}
        if text.strip():
            needed = "the columns path and mark"
            sheet = parse_sheet(text, str(self.path), set(COLUMNS).issubset, COLUMNS, needed)
        for line, cells in sheet.rows:
            row = dict(zip(sheet.header, map(undefused, cells), strict=True))
            if row["path"] and row["path"].lower() != "path":  # Files that were joined repeat their header.
                rows[self.key(self._found(row["path"]))] = row | {"mark": _spelt(row["mark"])}
            elif row["mark"] and not row["path"]:
                raise MalcomError(f"{self.path}, line {line}, has a mark but no path.")
        return sheet.header, rows

    def _found(self, path: str) -> str:
        """`path` from the file's own folder, if only that holds its first part."""
        first = path.replace("\\", "/").removeprefix("./").partition("/")[0]
        is_beside = not os.path.lexists(self._folder / first) and os.path.lexists(self.path.parent / first)
        return str(self.path.absolute().parent / path) if is_beside else path

    def _write(self, marks: dict[str, str]) -> dict[str, str]:
        """Write `marks`, by key, over the file's. Return what those that changed were before."""
        header, rows = self._rows()
        replaced = {}
        for key, mark in marks.items():
            path = written_path(key.removeprefix(f"{self._real('')}/"))
            row = rows.setdefault(key, dict.fromkeys(header, "") | {"path": path})
            if row["mark"] != mark:
                replaced[key], row["mark"] = row["mark"], mark
        if replaced:
            filled = (row for row in rows.values() if any(row[name] for name in header if name != "path"))
            text = csv_text(header, ([row[name] for name in header] for row in filled))
            with atomic_write(self.path) as scratch:
                # Without a byte order mark, Excel misreads accents.
                scratch.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))
        return replaced


def _spelt(mark: str) -> str:
    mark = " ".join(unicodedata.normalize("NFC", mark).split())
    return SPELLINGS.get(mark.casefold(), mark)
