"""Footage is read by its timestamps, at the frame rate of its site.

A tick is one frame's time at that rate. It shows the file's own frame where there is one, and else a picture
made from the frames on either side. Repeated frames count as lost ones. Snippets never span a long gap.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from malcom.support.errors import MalcomError
from malcom.video.flow import in_between
from malcom.video.frames import Size, read_frames

ON_TIME = 0.1
"""A frame within this share of a tick is taken as it is."""
GAP_SECONDS, GAP_TICKS = 0.55, 2.5
"""Frames that lie farther apart than both have too little in common to make pictures between them."""
FREEZE_SECONDS = 2
REPEAT_LEVELS, REPEAT_SHARE = 8, 0.3
"""A repeated frame changes by fewer grey levels than this, and by at most this share of the frames around."""


@dataclass(frozen=True)
class Cut:
    """How a file's frames, which are counted from 0 here, make T snippets of L ticks."""

    before: np.ndarray
    after: np.ndarray
    """Both (T, L): the frames on either side of each tick. They are the same where one is on time."""
    share: np.ndarray
    """(T, L): how far the tick lies from `before` to `after`."""
    ticks: np.ndarray
    """(frames,): each frame's time, in ticks."""
    owners: np.ndarray
    """(frames,): the snippet whose score each frame gets."""

    @classmethod
    def plain(cls, frames: int, length: int) -> "Cut":
        """Return the cut of so many `frames`, taken as they come, into snippets of `length`."""
        numbers = np.arange(frames)
        windows = _windows(frames, length)
        return cls(windows, windows, np.zeros(windows.shape), numbers, numbers // length)

    @classmethod
    def timed(cls, path: Path, times: np.ndarray, changes: np.ndarray, rate: float, length: int) -> "Cut":
        """Return the cut of the video `path` into snippets of `length` ticks, `rate` to a second.

        Its frames have these `times` (frames,) in seconds, and `changes` (frames,) as `repeats` takes them.
        """
        own_rate, gap = rate_of(times) or rate, max(GAP_SECONDS * rate, GAP_TICKS)
        if rate / own_rate > gap:
            raise MalcomError(
                f"{path} has {own_rate:.3g} frames a second, too few to compare with its site's {rate:.3g}. "
                f"It needs at least {rate / gap:.2g}, or a site trained at its own rate."
            )
        ticks = (times - times[0]) * rate
        is_new = ~repeats(changes, own_rate) & (np.diff(ticks, prepend=-1) > 0)
        new = np.flatnonzero(is_new)
        runs = np.split(new, np.flatnonzero(np.diff(ticks[new]) > gap) + 1)
        places = [
            np.interp(_ticks(ticks[run].tolist()), ticks[run], np.searchsorted(new, run)) for run in runs
        ]
        whole = [each for each in places if len(each) >= length] or places
        # Each tick's place among the new frames: 2.5 is halfway from the third to the fourth.
        windows = np.concatenate([each[_windows(len(each), length)] for each in whole]).round(6)
        starts = np.interp(np.concatenate([each[::length] for each in whole]), range(len(new)), ticks[new])
        owners = np.searchsorted(starts, ticks + ON_TIME, "right").clip(1) - 1
        return cls(new[windows.astype(int)], new[np.ceil(windows).astype(int)], windows % 1, ticks, owners)

    def frames_of(self, start: int, stop: int) -> slice:
        """The frames that the snippets from `start` to before `stop` show or give their score to."""
        first, end = np.searchsorted(self.owners, [start, stop])
        return slice(min(first, self.before[start, 0]), max(end, self.after[stop - 1, -1] + 1))

    def pictures(
        self, path: Path, picked: int, size: Size | None = None, numbers: Iterable[int] | None = None
    ) -> Iterator[np.ndarray]:
        """Yield `picked` evenly spaced pictures (picked, H, W) of each snippet of `path`, or of `numbers`."""
        for number, columns, frames in self._read(path, picked, size, numbers):
            between = cache(lambda one, other, frames=frames: in_between(frames[one], frames[other]))
            ticks = zip(
                *(part[number, columns] for part in (self.before, self.after, self.share)), strict=True
            )
            yield np.stack(
                [between(one, other)(share) if share else frames[one] for one, other, share in ticks]
            )

    def own_frames(
        self, path: Path, size: Size, numbers: Iterable[int]
    ) -> Iterator[tuple[list[np.ndarray], float]]:
        """Yield the frames of `path` behind each of the snippets `numbers`, and the ticks they span."""
        for _, _, frames in self._read(path, self.before.shape[1], size, numbers):
            yield [*frames.values()], float(self.ticks[max(frames)] - self.ticks[min(frames)])

    def _read(
        self, path: Path, picked: int, size: Size | None, numbers: Iterable[int] | None
    ) -> Iterator[tuple[int, np.ndarray, dict[int, np.ndarray]]]:
        """Each snippet's number, its picked ticks, and the frames that those need. `numbers` must rise."""
        length = self.before.shape[1]
        columns = np.linspace(0, length - 1, picked).round().astype(int)
        source, held = enumerate(read_frames(path, size=size)), dict[int, np.ndarray]()
        for number in range(len(self.before)) if numbers is None else numbers:
            needed = np.union1d(self.before[number, columns], self.after[number, columns]).tolist()
            held = {index: frame for index, frame in held.items() if index >= needed[0]}
            while needed[-1] not in held:
                index, frame = next(source, (None, None))
                if index is None or frame is None:
                    raise MalcomError(f"{path} has changed while it was being read.")
                if index >= needed[0]:
                    held[index] = frame
            yield number, columns, {index: held[index] for index in needed}


def rate_of(times: np.ndarray | None) -> float | None:
    """Return the usual frames a second at these `times` (frames,), which lost frames do not lower."""
    pauses = np.diff([] if times is None else np.unique(times))
    if not len(pauses):
        return None
    # Files round their times, so the median alone would make 30.3 of 30.
    usual = np.sort(pauses)[(len(pauses) - 1) // 2]
    return float(f"{1 / pauses[np.abs(pauses - usual) < usual / 4].mean():.4g}")


def site_rate(rates: Sequence[float | None]) -> float | None:
    """Return the commonest of a site's videos' `rates`, or the first of several. None if no video has one."""
    known = [rate for rate in rates if rate]
    counts = Counter(round(20 * np.log(rate)) for rate in known)
    return max(known, key=lambda rate: counts[round(20 * np.log(rate))], default=None)


def repeats(changes: np.ndarray, rate: float) -> np.ndarray:
    """Return which frames only repeat the one before, in a video of `rate` frames a second.

    `changes` (frames,) is each frame's largest local difference from the one before. Compression keeps that
    of a repeat above 0, so a repeat is told by the motion that stops dead before it and goes on after it.
    """
    bridged, longest = GAP_SECONDS * rate - 1, round(FREEZE_SECONDS * rate)
    steps, found = changes.tolist(), np.zeros(len(changes), bool)
    steps[0], start = max(steps[1 : longest + 1], default=0), 1
    while start < len(steps):
        limit, stop = min(REPEAT_LEVELS, REPEAT_SHARE * steps[start - 1]), start
        while stop < len(steps) and stop - start <= longest and steps[stop] < limit:
            stop += 1
        goes_on = stop == len(steps) or max(steps[start:stop], default=0) < REPEAT_SHARE * steps[stop]
        # A freeze interrupts steady motion. An empty scene, too, changes at every key frame.
        was_moving = start > 1 and steps[start - 2] > REPEAT_SHARE * steps[start - 1]
        found[start:stop] = is_repeat = goes_on and stop - start <= (longest if was_moving else bridged)
        start = stop + 1 if is_repeat else start + 1
    return found


def _ticks(frames: list[float]) -> list[float]:
    """Ticks from the first of these times to the last. They keep step with frames that are nearly on time."""
    ticks = [frames[0]]
    while (due := ticks[-1] + 1) <= frames[-1] + ON_TIME:
        place = bisect_left(frames, due)
        nearest = min(frames[place - 1 : place + 1], key=lambda time: abs(time - due))
        ticks.append(nearest if abs(nearest - due) <= ON_TIME else due)
    return ticks


def _windows(count: int, length: int) -> np.ndarray:
    """(T, length) of `count` ticks. The last window reaches back, so that motion keeps its speed."""
    if count < length:
        return np.linspace(0, count - 1, length).round().astype(int)[None]
    return np.arange(0, count, length).clip(max=count - length)[:, None] + np.arange(length)
