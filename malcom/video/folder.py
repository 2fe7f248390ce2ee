"""A folder of sites, and its anomalies.csv."""

import difflib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.spreadsheet import parse_sheet, whole_numbers
from malcom.support.text import read_text
from malcom.video.files import NOTE_SUFFIXES, PICTURE_SUFFIXES, VIDEO_SUFFIXES, visible

TABLE = "anomalies.csv"
COLUMNS = ("site", "video", "first_frame", "last_frame")
ALIASES = {
    "firstframe": "first_frame",
    "start_frame": "first_frame",
    "lastframe": "last_frame",
    "end_frame": "last_frame",
}
MAX_TABLE_BYTES = 16 << 20
LAYOUT = f"The folder holds one subfolder of videos for each site, and {TABLE}."
# UCSD's scenes keep each video's masks beside it, under a name with this ending.
MASKS_ENDING = "_gt"
NEAR_NAMES = 0.7
# Sites whose names differ by such a word are siblings.
SIDES = {
    "north",
    "south",
    "east",
    "west",
    "left",
    "right",
    "front",
    "rear",
    "back",
    "upper",
    "lower",
    "in",
    "out",
}


@dataclass(frozen=True)
class Mark:
    """A row of the table. Without frames it means "somewhere in this video"."""

    origin: str
    frames: tuple[int, int] | None


@dataclass(frozen=True)
class Video:
    """A video's path, with the rows of anomalies.csv that name it."""

    path: Path
    marks: list[Mark] = field(default_factory=list)

    def truth(self, frames: int, slack: int = 0) -> np.ndarray | None:
        """Which of its frames are anomalous; None if the table does not say which.

        A row may end `slack` frames late, for features whose maker dropped the left-over frames.
        """
        anomalous = np.zeros(frames, bool)
        for mark in self.marks:
            first, last = mark.frames or (1, 0)
            if last > frames + slack:
                raise MalcomError(
                    f"{mark.origin}: frames {first} to {last} are out of range, "
                    f"as {self.path.parent.name}/{self.path.name} has {frames}."
                )
            anomalous[first - 1 : last] = True
        return anomalous if all(mark.frames for mark in self.marks) else None


def read_folder(folder: Path, only: str | None = None) -> dict[str, list[Video]]:
    """Return each site's videos in `folder`, in name order. With `only`, read just that site."""
    if not os.path.isdir(folder):  # noqa: PTH112 (pathlib raises on an overlong name)
        cause = "is not a folder" if os.path.exists(folder) else "does not exist"  # noqa: PTH110
        raise MalcomError(f"{folder} {cause}. {LAYOUT}")
    entries = visible(folder)
    table = next((path for path in entries if path.name.casefold() == TABLE), None)
    if table is None:
        raise MalcomError(f"{folder} has no {TABLE}. {LAYOUT} Its columns are {','.join(COLUMNS)}.")
    found = {path.name: _videos(path) for path in entries if path.is_dir() and only in (None, path.name)}
    sites = {name: videos for name, videos in found.items() if videos}
    if not sites:
        raise MalcomError(f"{folder} has no site {f'{only!r} ' if only else ''}with videos in it. {LAYOUT}")
    if empty := [name for name in found if name not in sites]:
        warn(f"Folders of {folder} that hold no videos are not sites: {', '.join(empty)}.")

    find_site = _finder([path.name for path in entries if path.is_dir()])
    find_video = {site: _finder(videos) for site, videos in sites.items()}
    text, names = read_text(table, MAX_TABLE_BYTES), {name: name for name in COLUMNS} | ALIASES
    sheet = parse_sheet(text, str(table), set(COLUMNS).issubset, names, f"the columns {', '.join(COLUMNS)}")
    places = [sheet.header.index(column) for column in COLUMNS]
    absent: dict[str, list[tuple[str, str]]] = {}
    for line, cells in sheet.rows:
        origin = f"{table}, line {line}"
        site_cell, video_cell, first, last = (cells[place] for place in places)
        if not site_cell or not video_cell:
            raise MalcomError(f"{origin}: the {'video' if site_cell else 'site'} is missing.")
        site = find_site(site_cell)
        if only and site != only:
            if site is None:
                absent.setdefault(site_cell, []).append((origin, video_cell))
            continue
        if site is None or site not in sites:
            raise MalcomError(f"{origin}: there is no site {site_cell!r}. The sites: {', '.join(sites)}.")
        video = find_video[site](_without_site(video_cell, site))
        if video is None:
            raise MalcomError(f"{origin}: the site {site} has no video {video_cell!r}.")
        sites[site][video].marks.append(Mark(origin, _frames(first, last, origin)))
    if only and not any(video.marks for video in sites[only].values()):
        for name, rows in absent.items():
            is_its_video = (find_video[only](_without_site(cell, name, only)) for _, cell in rows)
            if _is_misspelling(name, only) and any(is_its_video):
                raise MalcomError(
                    f"{rows[0][0]}: no row names the site {only}, but the rows of {name!r} name its videos, "
                    f"whose anomalies would be learned as normal. Correct the name, or if {name!r} is "
                    "another site, leave out its rows."
                )
    if absent:
        warn(f"{table} has rows for sites that are not here, which are passed over: {', '.join(absent)}.")
    return {site: list(videos.values()) for site, videos in sites.items()}


def _without_site(video: str, *sites: str) -> str:
    return re.sub(rf"(?i)^({'|'.join(map(re.escape, sites))})[/\\]", "", video)


def _is_misspelling(name: str, site: str) -> bool:
    """Whether `name` is near `site`, and is not its sibling, as ped2 is to ped1 and cam-b to cam-a."""
    words, site_words = (re.findall(r"[^\W\d_]+|\d+", _loosely(each)) for each in (name, site))
    if len(words) == len(site_words):
        for word, other in zip(words, site_words, strict=True):
            are_numbers, are_letters = word.isdecimal() and other.isdecimal(), len(word + other) == 2
            if word.lstrip("0") != other.lstrip("0") and (
                are_numbers or are_letters or {word, other} <= SIDES
            ):
                return False
    letters, site_letters = "".join(words), "".join(site_words)
    is_near = difflib.SequenceMatcher(None, letters, site_letters).ratio() >= NEAR_NAMES
    return is_near or sorted(letters) == sorted(site_letters)


def _videos(site: Path) -> dict[str, Video]:
    by_stem: dict[str, Path] = {}
    unknown = []
    for path in visible(site):
        if path.is_dir() or path.suffix.lower() in {*VIDEO_SUFFIXES, ".npy"}:
            stem = _stem(path.name)
            if stem in by_stem:  # one copy would have the row, and the other be learned as normal
                raise MalcomError(f"{by_stem[stem]} and {path.name} look like one video twice. Keep one.")
            by_stem[stem] = path
        elif path.suffix.lower() not in PICTURE_SUFFIXES | NOTE_SUFFIXES:
            unknown.append(path.name)
    if unknown:
        warn(f"{site}: files without a video's suffix are left out ({len(unknown):,}, such as {unknown[0]}).")
    masks = {stem + MASKS_ENDING for stem in by_stem}
    return {path.name: Video(path) for stem, path in by_stem.items() if stem not in masks}


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and f".{suffix.lower()}" in {*VIDEO_SUFFIXES, ".npy"} else name


def _loosely(name: str) -> str:
    """`name` without its suffix, case and leading zeros: a spreadsheet turns 007 into 7."""
    plain = unicodedata.normalize("NFKC", _stem(name)).casefold()
    return re.sub(r"^0*([0-9]+)(\.0+)?$", r"\1", plain)


def _finder(names: Iterable[str]) -> Callable[[str], str | None]:
    """Finds a name as it is written, or else the only one that is loosely the same."""
    exact = set(names)
    loose: dict[str, str | None] = {}
    for name in exact:
        loose[_loosely(name)] = None if _loosely(name) in loose else name
    return lambda cell: cell if cell in exact else loose.get(_loosely(cell))


def _frames(first_cell: str, last_cell: str, origin: str) -> tuple[int, int] | None:
    if not first_cell and not last_cell:
        return None
    if not first_cell or not last_cell:
        raise MalcomError(
            f"{origin}: give both first_frame and last_frame, or neither for “somewhere in it”."
        )
    first, last = _frame_number(first_cell, origin), _frame_number(last_cell, origin)
    if first < 1:
        raise MalcomError(f"{origin}: frame {first} is out of range, as frames are counted from 1.")
    if last < first:
        raise MalcomError(f"{origin}: the last frame, {last}, comes before the first, {first}.")
    return first, last


def _frame_number(cell: str, origin: str) -> int:
    numbers = whole_numbers(cell)
    if len(numbers) > 1:
        raise MalcomError(
            f"{origin}: {cell!r} could be {numbers[0]} or {numbers[1]}. Write it in digits alone."
        )
    scientific = re.fullmatch(r"\d[.,]?(\d*)[eE]\+?(\d+)", cell)
    is_rounded = scientific and int(scientific[2]) > len(scientific[1])  # 1.23E+04 has lost its last digits
    if not numbers or is_rounded or "%" in cell:
        raise MalcomError(f"{origin}: {cell!r} is not a frame number.")
    return numbers[0]
