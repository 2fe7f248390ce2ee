"""`malcom score --maps`: a picture with its heat map for each flagged image."""

import os
import re
from collections.abc import Iterable, Sequence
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
    """Write a PNG into `folder` for each of `images` whose index is `flagged`. Returns how many.

    An earlier map of any other of `images` is deleted, since it may show what the file no longer holds.
    """
    scored = [images.name(index) for index in range(len(images))]
    stems, taken = _stems(scored), set(map(_key, scored))
    places = {scored[index]: index for index in flagged}
    targets = [_free_path(folder, stems[name], taken) for name in places]
    _delete_maps(folder, set(stems.values()), taken)
    preprocessing, signature = detector.extractor_.preprocessing, PngInfo()
    assert preprocessing is not None
    signature.add_text("Software", "malcom")
    for done, (index, path) in enumerate(zip(places.values(), targets, strict=True)):
        picture = Picture.read(images, index, preprocessing)
        with atomic_write(path, outputs.HEAT_MAP) as scratch:
            Image.fromarray(heat_map(detector, picture).overlay()).save(scratch, "PNG", pnginfo=signature)
        progress("Drawing heat maps", done + 1, len(places))
    return len(places)


def _stems(scored: Sequence[str]) -> dict[str, str]:
    """Each image's map is named by its path below the folder that all share."""
    levels = zip(*(PurePath(name).parent.parts for name in scored), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    stems = {}
    for name in scored:
        stem = re.sub(r"[^\w.\[\]-]+", "_", "_".join(PurePath(name).parts[shared:])).lstrip("._")
        stem = stem.encode()[-MAX_NAME_BYTES:].decode(errors="ignore")
        stems[name] = stem if is_heat_map(f"{stem}.map.png") else f"{stem}.png"  # or it would be scored
    return stems


def _free_path(folder: Path, stem: str, taken: set[str]) -> Path:
    """A path that is unused, or holds an earlier heat map. It is added to `taken`."""
    choices = (folder / f"{stem}{f'-{number}' * (number > 1)}.map.png" for number in count(1))
    path = next(path for path in choices if _key(path) not in taken and _is_free(path))
    taken.add(_key(path))
    return path


def _delete_maps(folder: Path, stems: set[str], taken: set[str]) -> None:
    for path in list(folder.glob("*.map.png")):
        is_stale = re.sub(r"(-\d+)?\.map\.png$", "", path.name) in stems and _key(path) not in taken
        if is_stale and _is_free(path):
            try:
                path.unlink()
            except OSError as error:
                raise MalcomError(
                    f"{path} is out of date, and cannot be deleted: {error.strerror}."
                ) from error


def _key(path: str | Path) -> str:
    return os.path.realpath(path).casefold()


def _is_free(path: Path) -> bool:
    try:
        outputs.check_replaceable(path, outputs.HEAT_MAP)
    except MalcomError:
        return False
    except OSError:
        return not os.path.lexists(path)
    return True
