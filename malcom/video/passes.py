"""Run the network on chosen snippets of a site. Maps are too large to keep, so each use decodes anew."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom.video.footage import Recording
from malcom.video.frames import Size, read_frames
from malcom.video.network import Result, SnippetNetwork, each

STRETCHES = 5
NEARLY_ALL = 0.75


@dataclass(frozen=True)
class Passes:
    """Snippets are numbered through all the `videos`."""

    videos: Sequence[Recording]
    network: SnippetNetwork
    title: str
    progress: Progress
    cells: bool = False
    """Whether to read the stages that describe places, and not those of the rows."""

    @cached_property
    def size(self) -> Size:
        """The first video's frame size, to which all are brought."""
        return next(read_frames(self.videos[0].path)).shape

    @cached_property
    def key(self) -> str:
        """A hash of the videos, their cuts and the network."""
        return digest([video.features.key for video in self.videos], self.network.key)

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each video's first snippet, followed by the total."""
        return np.cumsum([0, *(len(video.features.rows) for video in self.videos)])

    def by_video(
        self, numbers: np.ndarray, work: Callable[[int, np.ndarray], Iterable[Result]]
    ) -> list[Result]:
        """Return all that `work` yields for each video's index and its own share of `numbers`, from 0."""
        own = np.split(numbers := np.unique(numbers), np.searchsorted(numbers, self.starts[1:-1]))

        def one_video(index: int) -> list[Result]:
            return [*work(index, own[index] - self.starts[index])] if len(own[index]) else []

        parts = each(one_video, range(len(self.videos)), self.title, self.progress)
        return [result for part in parts for result in part]

    def over(self, numbers: np.ndarray, reduce: Callable[[int, list[torch.Tensor]], Result]) -> list[Result]:
        """Return what `reduce` makes of these snippets' `numbers` and maps (1, C, h, w), lowest first."""
        size = self.size

        def one_video(index: int, own: np.ndarray) -> Iterator[Result]:
            video, stages = self.videos[index], self.network.stages(self.cells)
            snippets = video.features.cut.pictures(video.path, stages.frames, size, own)
            for number, snippet in zip(own + self.starts[index], snippets, strict=True):
                yield reduce(int(number), stages.maps(snippet[None]))

        return self.by_video(numbers, one_video)

    def folds(self, normal: np.ndarray) -> np.ndarray:
        """Return each snippet's fold, (snippets,). One is scored as if new against the others' `normal` ones.

        A fold is a video. If one video has nearly all the normal snippets, its folds are stretches of time.
        """
        owners = np.searchsorted(self.starts, normal, "right")
        own = np.sort(normal[owners == np.bincount(owners).argmax()])
        stretches = np.array_split(own, STRETCHES)[1:] if len(own) > NEARLY_ALL * len(normal) else []
        starts = np.union1d(self.starts, [stretch[0] for stretch in stretches if len(stretch)])
        return np.searchsorted(starts, np.arange(self.starts[-1]), "right")
