"""Check and fit a visitor's own pair, and prepare the files that they download."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from malcom.data import downloads
from malcom.data.locations import check_inside, resolve
from malcom.data.preprocessing import ChannelMismatch
from malcom.data.sources import open_images
from malcom.data.uploads import UploadedSet, UploadFolder
from malcom.detectors import DEFECT_DETECTOR
from malcom.networks.loading import names_code
from malcom.networks.origin import Origin
from malcom.pairs import Pair, form_answers, open_pair
from malcom.pairs.form_answers import Answers, Given, likely_preset
from malcom.pairs.pair_file import PairFile
from malcom.pairs.preview import Preview, prepare_with_one_count, preview
from malcom.pairs.saved import is_path, with_paths
from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.support.paths import cache_folder, data_folder
from malcom.support.progress import Progress, silent


@dataclass(frozen=True, eq=False)
class Draft:
    """A pair that has been checked, but not fitted."""

    file: PairFile
    """As its owner can use it: uploads go by their names, and all else by its full path."""
    pair: Pair
    preview: Preview
    warnings: list[str]
    uploads: UploadFolder


@dataclass(frozen=True)
class DetectorDownload:
    """A pair file, and the content of its saved detector."""

    file: PairFile
    detector: bytes

    @property
    def stem(self) -> str:
        """A file name that needs no quotes in a command."""
        return re.sub(r"[\W_]+", "-", self.file.name.lower()).strip("-")[:60] or "pair"

    @property
    def uploaded(self) -> list[str]:
        """What must lie beside the pair file."""
        paths: list[str] = []
        with_paths(self.file, lambda path: paths.append(path) or path)  # type: ignore[func-returns-value]
        relative = (re.sub(r"#\w+$", "", path) for path in paths if not Path(path).is_absolute())
        return list(dict.fromkeys(relative))


def check(request: Answers | Given, *, shared: bool, device: str, progress: Progress = silent) -> Draft:
    """Open and preview the pair that `request`, a form's answers or a pair file, describes, on `device`.

    On a `shared` server only uploads are read. A form's images of one class get patch-knn.
    """
    folder = UploadFolder()
    try:
        with _messages(folder, shared) as warnings:
            if isinstance(request, Answers):
                file = form_answers.pair_file_from_answers(request, folder, not shared)
                if request.weights and not request.preprocessing:
                    warnings.append(
                        "A checkpoint does not say how its images were prepared, so the usual "
                        f"preprocessing for {likely_preset(file.architecture)} is assumed."
                    )
            else:
                file = form_answers.pair_file_from_given(request, folder, not shared)
            try:
                pair = _open(file, folder, shared, device, progress)
            except MalcomError as error:
                if isinstance(request, Answers) and isinstance(error.__cause__, ChannelMismatch):
                    raise MalcomError(f"{error} Choose another preprocessing.") from None
                raise
            if isinstance(request, Answers) and pair.is_one_class and not pair.has_patches:
                file = replace(file, detector=DEFECT_DETECTOR)
                pair = Pair(replace(pair.definition, detector=DEFECT_DETECTOR), pair.settings)
            seen = preview(pair, progress)
    except BaseException:
        folder.remove()
        raise

    def portable(source: str) -> str:
        path = resolve(source, file.folder)
        return source if folder.holds(path) else path.absolute().as_posix()

    return Draft(with_paths(file, portable), pair, seen, warnings, folder)


def revise(
    draft: Draft,
    layers: Sequence[str],
    fit_size: int | None,
    progress: Progress = silent,
    detector: str | None = None,
) -> Draft:
    """Return `draft` with other `layers` (none means automatic), `fit_size` and, if named, `detector`."""
    file = replace(draft.file, layers=tuple(layers) or None, fit_size=fit_size)
    if detector and detector != draft.pair.default_detector:
        file = replace(file, detector=detector)
    with notes.collecting(lambda _: None):  # the pair keeps its own notes
        definition = replace(draft.pair.definition, layers=file.layers, detector=file.detector)
        pair = Pair(definition, replace(draft.pair.settings, fit_size=fit_size))
        return replace(draft, file=file, pair=pair, preview=preview(pair, progress))


def fit(draft: Draft, progress: Progress = silent) -> DetectorDownload:
    """Run the network on the sets of `draft`, and return its fitted default detector as a file."""
    with notes.collecting(lambda _: None):
        prepare_with_one_count(draft.pair, progress)
        progress("Fitting and calibrating the detector", 0, 0)
        draft.pair.accuracy()
        return detector_download(draft.pair, draft.file)


def detector_download(pair: Pair, file: PairFile) -> DetectorDownload:
    """The pair's default detector as a file, which looks for its checkpoint where `file` says."""
    detector = pair.detector()
    weights = Path(file.weights) if file.weights else None
    origin = replace(_Beside(**vars(pair.definition.origin)), architecture=file.architecture, weights=weights)
    detector.attach(replace(detector.fitted_extractor(), origin=origin))
    with tempfile.TemporaryDirectory() as scratch:
        detector.save(saved := Path(scratch, "detector.safetensors"))
        return DetectorDownload(file, saved.read_bytes())


class _Beside(Origin):
    """Sends a detector to look for its checkpoint beside itself, rather than in the upload folder."""

    def to_dict(self, beside: Path) -> dict[str, Any]:
        place = "absolute" if self.weights and self.weights.is_absolute() else "relative"
        weights = self.weights and {place: self.weights.as_posix()}
        return super().to_dict(beside) | {"folder": {"relative": "."}, "weights": weights}


def _open(file: PairFile, folder: UploadFolder, shared: bool, device: str, progress: Progress) -> Pair:
    if names_code(file.architecture):
        raise MalcomError(
            f"{file.architecture} is Python code, and nothing entered in a browser is ever run. If you trust "
            "it, name it in a pair file and start the dashboard on that: malcom my-pair.toml"
        )
    confine = folder.path if shared else None
    library, _, model = file.architecture.partition(":")
    if library == "hf":
        check_inside(resolve(model.strip(), file.folder), confine, file.architecture)

    def opened(source: str | None, split: str = "test") -> Any:
        if source and (needed := downloads.missing(source)):
            raise MalcomError(
                f"{needed.title} is not on this machine yet. `malcom fit PAIR --download` fetches it."
            )
        if source is None or not is_path(source):
            return source
        progress(f"Reading {Path(source).name}", 0, 0)
        return UploadedSet(open_images(source, file.folder, split=split, confine=confine), folder)

    sets = {
        "train": opened(file.train, "train"),
        "test": opened(file.test),
        "calibration": opened(file.calibration, "validation"),
        "near": {name: opened(source) for name, source in file.near.items()},
        "far": {name: opened(source) for name, source in file.far.items()},
    }
    progress("Loading the network" if file.weights else "Fetching the pretrained network", 0, 0)
    pair = open_pair(file, device=device, allow_code=False, confine=confine)
    return Pair(replace(pair.definition, **sets), pair.settings)


@contextmanager
def _messages(folder: UploadFolder, shared: bool) -> Iterator[list[str]]:
    """Gather warnings, and keep the server's folders out of them and out of errors."""

    def discreet(text: str) -> str:
        text = folder.unnamed(text)
        for private in (cache_folder(), data_folder(), Path.home()) if shared else ():
            if private.name:
                text = text.replace(str(private), "…")
        return text

    warnings: list[str] = []
    try:
        with notes.collecting(lambda text: warnings.append(discreet(text))):
            yield warnings
    except MalcomError as error:
        raise MalcomError(discreet(str(error))) from None
