"""The files that users name for results. A result replaces only an earlier result of its kind.

A kind is known by how its files begin. That holds for those of earlier versions too, and for files that
were moved or cut off.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from malcom.support.errors import MalcomError
from malcom.support.text import csv_line

START_BYTES = 1 << 20


class Kind(NamedTuple):
    """A kind of result: what messages call it, and a regular expression for its first bytes."""

    title: str
    start: bytes

    def matches(self, path: Path) -> bool:
        """Whether the file `path` is of this kind, or empty."""
        with path.open("rb") as file:
            start = file.read(START_BYTES)
        return not start or re.match(self.start, start, re.DOTALL) is not None


_ARRAYS = rb'.{8}\{"__metadata__":\{"malcom":"\{\\"format\\": '
DETECTOR = Kind("a detector", _ARRAYS + rb'\\"malcom-detector')
SITE = Kind("a video site", _ARRAYS + rb'\\"video-site-')
VERDICTS = Kind("a table of verdicts", rb"path,prediction,score,p_value,ood(,confidence)?\r?\n")
PAIRS_TABLE = Kind("a table of pairs", rb"pair,ood,tnr_at_tpr95 .*?,provenance\r?\n")
AUDIT = Kind("an audit", rb"path,label,odd,blurry,mislabelled,suggested_label,copy_group,findings,keep\r?\n")
RESUME_NOTE = Kind("a record for --resume", rb'\{"detector": "[0-9a-f]{32}"')
_TABLES = rb"(?>\\begin\{table\*\}.*?\\end\{table\*\}|\\clearpage|\s)*+"
LATEX = Kind(
    "a LaTeX table", rb'(% Needs \\usepackage\{booktabs\}\.(\r?\n% \{"pair": [^\n]*+)++' + _TABLES + rb")+\Z"
)
PLOT = Kind("a plot", rb'<svg [^>]*>\r?\n<metadata>\{"pair": ')
PAGE = Kind("an export", rb'<!doctype html>.*?<script type="text/plain" id="content">')
ONNX = Kind("an ONNX file", rb"\x08.\x12\x06malcom\x1a")
REGIONS = Kind("a file of regions", rb'\{"info": \{"description": "Defects outlined by malcom"')
HEAT_MAP = Kind("a heat map", rb"\x89PNG.{33}tEXtSoftware\0malcom")
CLIP = Kind("a heat-map clip", rb".{4}ftypisom.{4}isomiso2mp41.{4}free.{4}mdat\0\0\x01\xb3")


def scores_of(detectors: Iterable[str]) -> Kind:
    """Return the kind of a table of scores. A column that none of `detectors` names is the user's own."""
    columns = "|".join(re.escape(csv_line([name])[:-1]) for name in detectors)
    header = rf"set,index,image,label,prediction(,({columns}))+\r?\n"
    return Kind("a table of scores", header.encode(errors="backslashreplace"))


def check_replaceable(path: Path, kind: Kind | None = None) -> None:
    """Refuse a `path` that holds anything but a file of this `kind`. Without one, any plain file will do.

    Renaming a file over a pipe, a device or this program's log would destroy that too.
    """
    if not path.exists():
        return
    if not path.is_file():
        cause = "a folder" if path.is_dir() else "not a plain file"
        raise MalcomError(f"{path} cannot be written: it is {cause}.")
    with suppress(OSError):
        if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
            raise MalcomError(
                f"{path} cannot be written: this program's output goes there. Name another file."
            )
    if kind and not kind.matches(path):
        raise MalcomError(
            f"{path} exists, and is not {kind.title} that malcom wrote, or was edited since, so it is left "
            "as it is. Choose another name, or delete the file first."
        )


def check_outputs(*results: tuple[Path, Kind | None]) -> None:
    """Before the long work, refuse `results` that cannot be written."""
    targets: list[Path] = []
    for path, kind in results:
        target = Path(os.path.realpath(path))
        try:
            check_replaceable(path, kind)
            folder = next(parent for parent in target.parents if parent.exists())
        except OSError as error:
            raise MalcomError(f"{path} cannot be written: {error.strerror}.") from error
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise MalcomError(f"{path} cannot be written: {folder} is no folder to write in.")
        if target.exists() and not os.access(target, os.W_OK):
            raise MalcomError(f"{path} cannot be written: it is read-only.")
        if any(target.is_relative_to(other) or other.is_relative_to(target) for other in targets):
            raise MalcomError(f"{path} is in the way of another result. Give each a name of its own.")
        targets.append(target)
