"""Check a visitor's own pair, revise it, and fit it."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from malcom.data import downloads
from malcom.data.locations import check_inside, resolve
from malcom.data.preprocessing import ChannelMismatch
from malcom.data.sources import open_images
from malcom.data.uploads import UploadFolder
from malcom.detectors.calibration import LEAST_CALIBRATION
from malcom.networks.loading import names_code
from malcom.pairs import Pair, open_pair
from malcom.pairs.marked import with_marks
from malcom.pairs.pair_file import PairFile
from malcom.pairs.roles import UnclearRoles
from malcom.pairs.saved import is_path, with_paths
from malcom.scorers.registry import DEFECT_DETECTOR
from malcom.support import notes
from malcom.support.errors import MalcomError
from malcom.support.paths import cache_folder, data_folder
from malcom.support.progress import Progress, silent
from malcom_dashboard.fitted_files import DetectorDownload, fit_pair
from malcom_dashboard.pages.your_data.compute.answers import (
    Answers,
    Given,
    pair_file_from_answers,
    pair_file_from_given,
)
from malcom_dashboard.pages.your_data.compute.preview import Preview, preview


@dataclass(frozen=True, eq=False)
class Draft:
    """A pair that has been checked, but not fitted."""

    file: PairFile
    """For download: it names uploads by their file names, and everything else by its full path."""
    pair: Pair
    preview: Preview
    warnings: list[str]
    uploads: UploadFolder

    @property
    def needs_purpose(self) -> bool:
        """Whether the visitor must choose the detector: one folder may hold photographs or good parts."""
        has_classes, has_faulty = len(self.pair.folder_classes) > 1, self.pair.sets.finds_defects
        return not (self.file.detector or has_classes or has_faulty)


def check(
    request: Answers | Given,
    *,
    shared: bool,
    device: str,
    progress: Progress = silent,
    normal: Sequence[str] = (),
) -> Draft:
    """Open and preview the pair that `request`, a form's answers or a pair file, describes, on `device`.

    If it raises `UnclearRoles`, call it again with the `normal` classes.
    On a `shared` server only uploads are read.
    """
    folder = UploadFolder()
    try:
        with _messages(folder, shared) as warnings:
            if isinstance(request, Answers):
                file = pair_file_from_answers(request, folder, not shared)
                if request.weights and not request.preprocessing:
                    warnings.append(
                        "A checkpoint does not say how its images were prepared, so the usual "
                        f"preprocessing for {file.architecture} is assumed."
                    )
            else:
                file = pair_file_from_given(request, folder, not shared)
            file = replace(file, normal=tuple(normal) or file.normal)
            try:
                pair = _open(file, folder, shared, device, progress)
            except MalcomError as error:
                if isinstance(request, Answers) and isinstance(error.__cause__, ChannelMismatch):
                    raise MalcomError(f"{error} Choose another preprocessing.") from None
                raise
            if _suits_only_defects(file, pair):
                pair = _with_choices(pair, file := replace(file, detector=DEFECT_DETECTOR))
            seen = preview(pair, progress)
    except BaseException:
        folder.remove()
        raise

    def portable(source: str) -> str:
        path = resolve(source, file.folder)
        return source if folder.holds(path) else path.absolute().as_posix()

    return Draft(with_paths(file, portable), pair, seen, warnings, folder)


def _suits_only_defects(file: PairFile, pair: Pair) -> bool:
    """Whether `pair` has one kind of image, and too few of them for any detector but patch-knn."""
    if file.detector or len(pair.folder_classes) > 1 or pair.roles.network_saw_train:
        return False
    return sum(map(len, pair.roles.normal.values())) < 2 * (LEAST_CALIBRATION + 1) and bool(
        pair.sets.tiling()
    )


def revise(
    draft: Draft,
    layers: Sequence[str],
    fit_size: int | None,
    progress: Progress = silent,
    detector: str | None = None,
) -> Draft:
    """Return `draft` with other `layers` (none means automatic), `fit_size` and, if named, `detector`."""
    file = replace(draft.file, layers=tuple(layers) or None, fit_size=fit_size)
    if detector and (draft.needs_purpose or detector != draft.pair.default_detector):
        file = replace(file, detector=detector)
    return _reopened(draft, file, progress)


def with_training_answer(draft: Draft, network_saw_train: bool, progress: Progress = silent) -> Draft:
    """Return `draft` with the answer to whether its network was trained on its training images."""
    return _reopened(draft, replace(draft.file, network_saw_train=network_saw_train), progress)


def _reopened(draft: Draft, file: PairFile, progress: Progress) -> Draft:
    with notes.collecting(lambda _: None):  # the pair keeps its own notes
        pair = _with_choices(draft.pair, file)
        return replace(draft, file=file, pair=pair, preview=preview(pair, progress))


def _with_choices(pair: Pair, file: PairFile) -> Pair:
    """Return a new pair with the choices made in `file`, without loading the network again."""
    choices: dict[str, Any] = {key: getattr(file, key) for key in ("layers", "detector", "network_saw_train")}
    definition = replace(pair.definition, file=replace(pair.definition.file, **choices))
    return with_marks(Pair(definition, replace(pair.settings, fit_size=file.fit_size)), pair.sets.marks)


def fit(draft: Draft, progress: Progress = silent) -> DetectorDownload:
    """Run the network on the sets of `draft`, and return its fitted default detector as a file."""
    with draft.uploads.unnamed_in_errors():
        return fit_pair(draft.pair, draft.file, progress)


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

    sources = [file.train, file.test, file.calibration, *file.near.values(), *file.far.values()]
    for source in filter(None, sources):
        if needed := downloads.missing(source):
            raise MalcomError(
                f"{needed.title} is not on this machine yet. `malcom fit PAIR --download` fetches it."
            )
        if is_path(source):  # A bad source is refused before any weights are fetched.
            progress(f"Reading {Path(source).name}", 0, 0)
            with notes.collecting(lambda _: None):
                open_images(source, file.folder, split="all", confine=confine)
    progress("Loading the network" if file.weights else "Fetching the pretrained network", 0, 0)
    pair = open_pair(file, device=device, allow_code=False, confine=confine)
    weakref.finalize(pair.definition.model, lambda _: None, folder)  # keeps the uploads as long as the model
    return pair


@contextmanager
def _messages(folder: UploadFolder, shared: bool) -> Iterator[list[str]]:
    """Gather warnings, and keep the server's folders out of them and out of errors."""

    def redacted(text: str) -> str:
        text = folder.unnamed(text)
        for private in (cache_folder(), data_folder(), Path.home()) if shared else ():
            if private.name:
                text = text.replace(str(private), "…")
        return text

    warnings: list[str] = []
    try:
        with notes.collecting(lambda text: warnings.append(redacted(text))):
            yield warnings
    except UnclearRoles as error:
        raise UnclearRoles(redacted(error.reason), error.classes, error.likely) from None
    except MalcomError as error:
        raise MalcomError(redacted(str(error))) from None
