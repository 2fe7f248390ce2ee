"""`malcom score --maps`: a picture with its heat map for each flagged image."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path, PurePath

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from malcom.analysis.heat_maps import Picture, heat_map
from malcom.data.folders import is_heat_map
from malcom.data.sets import ImageSet
from malcom.detectors import Detector
from malcom.support import outputs
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom.support.storage import atomic_write

MAX_NAME_BYTES = 200


def write_maps(
    detector: Detector, images: ImageSet, flagged: Iterable[int], folder: Path, progress: Progress
) -> int:
    """Write a PNG into `folder` for each of `images` whose index is `flagged`. Returns how many."""
    scored = [images.name(index) for index in range(len(images))]
    places = {scored[index]: index for index in flagged}
    targets = _targets(list(places), scored, folder)
    signature = PngInfo()
    signature.add_text("Software", "malcom")
    for done, (index, path) in enumerate(zip(places.values(), targets, strict=True)):
        picture = Picture.read(images, index, detector.preprocessing_)
        with atomic_write(path, outputs.HEAT_MAP) as scratch:
            Image.fromarray(heat_map(detector, picture).overlay()).save(scratch, "PNG", pnginfo=signature)
        progress("Drawing heat maps", done + 1, len(places))
    return len(places)


def _targets(names: Sequence[str], scored: Sequence[str], folder: Path) -> Iterator[Path]:
    """Each is named by its image's path below the folder that all share, and replaces only a heat map."""
    taken = {os.path.realpath(name).casefold() for name in scored}
    levels = zip(*(PurePath(name).parent.parts for name in scored), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    for name in names:
        stem = re.sub(r"[^\w.\[\]-]+", "_", "_".join(PurePath(name).parts[shared:])).lstrip("._")
        stem = stem.encode()[-MAX_NAME_BYTES:].decode(errors="ignore")
        stem += "" if is_heat_map(f"{stem}.map.png") else ".png"  # or a later run would score it
        choices = (folder / f"{stem}{f'-{number}' * (number > 1)}.map.png" for number in count(1))
        path = next(
            path for path in choices if os.path.realpath(path).casefold() not in taken and _is_free(path)
        )
        taken.add(os.path.realpath(path).casefold())
        yield path


def _is_free(path: Path) -> bool:
    try:
        outputs.check_replaceable(path, outputs.HEAT_MAP)
    except MalcomError:
        return False
    except OSError:
        return not os.path.lexists(path)
    return True
