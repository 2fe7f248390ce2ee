"""Run the network on chosen snippets of a site. Maps are too large to keep, so each use decodes anew."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from malcom.support.progress import Progress
from malcom.video.footage import Recording
from malcom.video.frames import Size, read_frames
from malcom.video.network import Result, SnippetNetwork, each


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
    def starts(self) -> np.ndarray:
        """The number of each video's first snippet, followed by the total."""
        return np.cumsum([0, *(len(video.features.rows) for video in self.videos)])

    def over(self, numbers: np.ndarray, reduce: Callable[[int, list[torch.Tensor]], Result]) -> list[Result]:
        """Return what `reduce` makes of these snippets' `numbers` and maps (1, C, h, w), lowest first."""
        starts, size = self.starts, self.size

        def one_video(index: int) -> Iterator[Result]:
            picked = {int(n) for n in numbers[(starts[index] <= numbers) & (numbers < starts[index + 1])]}
            frames = read_frames(self.videos[index].path, size=size) if picked else ()
            for number, snippet in enumerate(self.network.snippets(frames), start=int(starts[index])):
                if number in picked:
                    yield reduce(number, self.network.stages(self.cells).maps(snippet[None]))

        parts = each(lambda index: list(one_video(index)), range(len(self.videos)), self.title, self.progress)
        return [result for part in parts for result in part]
