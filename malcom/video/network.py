"""The frozen network that looks at snippets, loaded only when a video is not in the cache."""

import os
import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from malcom.support.errors import MalcomError
from malcom.support.paths import assets_folder
from malcom.support.storage import digest
from malcom.video.settings import Reading

if TYPE_CHECKING:
    from malcom.pairs.pair_file import PairFile
    from malcom.video.stages import Stages


class SnippetNetwork:
    """`reading.network` is `timm:NAME`, a built-in pair or a pair file. Threads may share one."""

    def __init__(self, reading: Reading) -> None:
        self.name, self.view = reading.network, reading.view
        self._stages: Stages | None = None
        self._loading = threading.Lock()

    @cached_property
    def key(self) -> str:
        """A hash that is equal for networks that give equal features."""
        if self.name.startswith("timm:"):
            return digest(self.name, self.view)
        pair = self._pair_file()
        weights = pair.folder / pair.weights if pair.weights else None
        content = weights.read_bytes() if weights and weights.is_file() else b""
        return digest(pair.architecture, content, pair.preprocessing, pair.layers, self.view)

    def stages(self) -> "Stages":
        """Return the network's stages. The first call loads them."""
        from malcom.video.stages import pair_stages, timm_stages

        with self._loading:
            if self._stages is None and self.name.startswith("timm:"):
                self._stages = timm_stages(self.name.removeprefix("timm:"), self.view)
            elif self._stages is None:
                self._stages = pair_stages(self._pair_file(), self.view)
            return self._stages

    def _pair_file(self) -> "PairFile":
        from malcom.pairs.pair_file import read_pair_file

        built_in = {path.stem: path for path in assets_folder().glob("*.toml")}
        if self.name not in built_in and not os.path.isfile(self.name):  # noqa: PTH113
            raise MalcomError(
                f"The network {self.name!r} is not timm:NAME, a pair file or a built-in pair "
                f"({', '.join(sorted(built_in))})."
            )
        return read_pair_file(built_in.get(self.name, Path(self.name)))
