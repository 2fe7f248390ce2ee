"""The frozen network that looks at snippets, loaded only when a video is not in the cache."""

import os
import threading
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from malcom.support.errors import MalcomError
from malcom.support.paths import assets_folder
from malcom.support.progress import Progress, silent
from malcom.support.storage import digest
from malcom.video.settings import Reading

if TYPE_CHECKING:
    from malcom.pairs.pair_file import PairFile
    from malcom.video.stages import Stages

Item = TypeVar("Item")
Result = TypeVar("Result")


def each(
    work: Callable[[Item], Result],
    items: Collection[Item],
    what: str = "",
    progress: Progress = silent,
    workers: int = 8,
) -> list[Result]:
    """Return `work` of each of `items`, in order, and report `progress` under the title `what`.

    Each of the `workers` threads holds torch to one core: torch's own threads spin on a busy machine.
    """
    from malcom.features.sweep import one_core_each

    pool, _ = one_core_each(workers)
    results: list[Result] = []
    try:
        pending = pool.map(work, items)
        for done in range(len(items)):
            progress(what, done, len(items))
            results.append(next(pending))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return results


class SnippetNetwork:
    """`reading.network` is `timm:NAME`, `hf:NAME`, a built-in pair or a pair file. Threads may share one."""

    def __init__(self, reading: Reading) -> None:
        self.name, self.view, self.snippet_frames = reading.network, reading.view, reading.snippet_frames
        self.frame_rate = reading.frame_rate
        self._stages: dict[bool, Stages] = {}
        self._loading = threading.Lock()

    @cached_property
    def key(self) -> str:
        """A hash that is equal for networks that give equal features."""
        if self.name.startswith("timm:"):
            return digest(self.name, self.view)
        if self.name.startswith("hf:"):
            return digest(self.stages().fingerprint)
        pair = self._pair_file()
        weights = pair.folder / pair.weights if pair.weights else None
        content = weights.read_bytes() if weights and weights.is_file() else b""
        return digest(pair.architecture, content, pair.preprocessing, pair.layers, self.view)

    def stages(self, cells: bool = False) -> "Stages":
        """Return the stages that give the rows, or with `cells` the places. The first call loads them."""
        with self._loading:
            if cells not in self._stages:
                self._stages[cells] = self._load(cells)
            return self._stages[cells]

    def _load(self, cells: bool) -> "Stages":
        from malcom.video.stages import VideoMae, pair_stages, timm_stages

        kind, _, name = self.name.partition(":")
        if kind == "hf":
            return VideoMae(name, cells)
        if kind == "timm":
            return timm_stages(name, self.view, cells)
        return pair_stages(self._pair_file(), self.view, cells)

    def _pair_file(self) -> "PairFile":
        from malcom.pairs.pair_file import read_pair_file

        built_in = {path.stem: path for path in assets_folder().glob("*.toml")}
        if self.name not in built_in and not os.path.isfile(self.name):  # noqa: PTH113
            raise MalcomError(
                f"The network {self.name!r} is not timm:NAME, hf:NAME, a pair file or a built-in pair "
                f"({', '.join(sorted(built_in))})."
            )
        return read_pair_file(built_in.get(self.name, Path(self.name)))
