"""The pairs on offer, and the few of them that are open."""

import gc
import os
import re
import secrets
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from malcom.collection.collection import Collection
from malcom.collection.marks import changed_verdicts
from malcom.data import downloads
from malcom.data.sets import ImageSet
from malcom.data.sources import open_images
from malcom.data.splits import WHOLE
from malcom.data.uploads import UploadFolder, safe_name
from malcom.pairs import IN_DISTRIBUTION, Pair, builtin_pairs, debugging, judging, kept, open_pair, saved
from malcom.pairs.bare import DEFAULT_BACKBONE, bare_pair_file, fetch_notice, holds_images
from malcom.pairs.marked import with_marks, without_marks
from malcom.pairs.marks_file import Marks
from malcom.pairs.opening import find_pair_file, named_marks
from malcom.pairs.pair_file import PairFile
from malcom.scorers.registry import Choice, registered
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.paths import data_folder, user_path
from malcom.support.progress import Progress, listening, silent
from malcom.support.storage import atomic_write, digest
from malcom_dashboard import attempts, fitted_files, jobs, server, visitor
from malcom_dashboard.visitor import Visitor

MAX_OPEN = 3
MAX_OWN = 4
"""How many pairs a remote visitor may hold in the server's memory."""


@dataclass(frozen=True, eq=False)
class OfferedPair:
    """A pair that the sidebar lists, whether or not it is open."""

    id: str
    name: str
    source: str | PairFile | Pair
    """What `open_pair` takes, or a pair that exists only in memory."""
    marks: Marks
    """They apply when the pair opens, and on `apply_marks`."""
    file: PairFile | None = None
    saved: bool = False
    """Whether it was made in the dashboard and lies in the user's data folder."""
    images: ImageSet | None = None
    """Those of a bare folder, archive or list. They can be shown before the backbone is there."""
    uploads: UploadFolder | None = None
    """Holds `images` if they were dropped on the page."""
    confine: Path | None = None
    """The folder outside of which a remote visitor's `uploads` may name nothing."""

    def missing_downloads(self) -> dict[str, downloads.Download]:
        """By source, the data sets that must be fetched before the pair can open."""
        if (file := self.file) is None:
            return {}
        sources = [file.train, file.test, file.calibration, *file.near.values(), *file.far.values()]
        return {source: needed for source in sources if source and (needed := downloads.missing(source))}


_lock = threading.RLock()
_shared: dict[str, OfferedPair] | None = None
_saved: dict[str, OfferedPair] = {}
_open = Memo(MAX_OPEN)
"""The open pairs, by entry and reference image."""


def entry_for(source: str | Path | Pair) -> OfferedPair:
    """An entry for a built-in pair's name, a pair file, images or an open pair. A bad one is refused here."""
    if not isinstance(source, str | Path):
        return OfferedPair(_slug(source.name), source.name, source, _marks_in_memory(source))
    if isinstance(source, str) and source in builtin_pairs():
        return _built_in(source, find_pair_file(source))
    if holds_images(source):
        file = bare_pair_file(source)
        marks = Marks(_marks_path(file.name, file.train))
        return OfferedPair(_slug(file.name), file.name, file, marks, file, images=open_images(file.train))
    if not os.path.lexists(path := user_path(source)):
        names = ", ".join(builtin_pairs())
        raise MalcomError(f"{source} is neither a folder, a file nor a built-in pair ({names}).")
    file = find_pair_file(source)
    marks = named_marks(file) or Marks(_marks_path(path.stem, str(path.resolve())))
    return OfferedPair(_slug(path.stem), file.name, str(path.resolve()), marks, file)


def _built_in(id_: str, file: PairFile) -> OfferedPair:
    return OfferedPair(id_, file.name, id_, Marks(_marks_path(id_, id_), file.folder), file)


def _marks_path(name: str, identity: object) -> Path:
    """Where the marks of a pair lie that names no file for them: never among the user's images."""
    return data_folder() / "marks" / f"{_slug(name)[:40]}-{digest(identity)[:8]}.csv"


def _marks_in_memory(pair: Pair) -> Marks:
    """Arrays have no path to tell them apart, so their content does."""
    definition, file = pair.definition, pair.definition.file
    arrays = [images.fingerprint() for images in definition.in_memory.values()]
    path = _marks_path(pair.name, [str(file.folder), file.train, arrays])
    if definition.confine:  # A remote visitor's marks go with the uploads.
        path = definition.confine / saved.MARKS
    return named_marks(file) or Marks(path, file.folder)


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-") or "pair"


def shared_entries() -> dict[str, OfferedPair]:
    """By id, what every visitor is offered: the pairs given at launch, then the built-in ones."""
    global _shared
    with _lock:
        if _shared is None:
            _shared = {id_: _built_in(id_, file) for id_, file in builtin_pairs().items()}
        return _shared


def default_id() -> str:
    """Return the id of the first pair that all visitors are offered."""
    return next(iter(shared_entries()))


def offer(pairs: Sequence[str | Pair]) -> str:
    """Offer `pairs` to everyone, and return the id of the pair that the dashboard opens on."""
    ids = put_first([entry_for(pair) for pair in pairs])
    if server.settings.read_only:
        _prepare_classroom(ids or [default_id()])
    return default_id()


def first_page(id_: str) -> str:
    """Return the path of the page to open the shared pair `id_` on: Collection for bare images."""
    return "" if shared_entries()[id_].images is None else "collection"


def put_first(entries: list[OfferedPair]) -> list[str]:
    """Offer these to everyone, ahead of the others. Returns their ids, made unique."""
    global _shared
    with _lock:
        first: dict[str, OfferedPair] = {}
        for entry in entries:
            taken = shared_entries() | first
            id_, number = entry.id, 1
            while id_ in taken and taken[id_].source != entry.source:
                number += 1
                id_ = f"{entry.id}-{number}"
            first[id_] = taken.get(id_) or replace(entry, id=id_)
        _shared = first | shared_entries()
        return list(first)


def _prepare_classroom(ids: list[str]) -> None:
    """Do the long work that visitors may not start for the pairs `ids`, and withdraw unprepared pairs."""
    global _shared
    _open.resize(max(MAX_OPEN, len(shared_entries())))  # a class spreads over all, and can add no others
    for entry in (shared_entries()[id_] for id_ in ids):
        print(f"Preparing {entry.name} for visitors...", file=sys.stderr, flush=True)
        pair = open_entry(entry).variant(detectors=registered)
        pair.prepare(progress=_print_progress)
        Collection.of_pair(without_marks(pair)).table(_print_progress)
        debugging.search_patches(pair.tables, _print_progress)
        detectors, sets = judging.detector_names(pair, network=True), ["test", *pair.ood_sets, "calibration"]
        with listening(_print_progress):
            for error in attempts.failures(pair, detectors, sets).values():
                print(f"  {error}", file=sys.stderr)
    _shared = {id_: entry for id_, entry in shared_entries().items() if id_ in ids or is_cached(entry)}


def _print_progress(what: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K  {what}: {done:,} of {total:,}", end="\r\033[K" * (done >= total), file=sys.stderr)


def warm_up() -> None:
    """Open the first pair while the browser is still starting."""
    with suppress(MalcomError):  # the page will meet the same error, and show it
        if not (entry := shared_entries()[default_id()]).missing_downloads():
            if entry.images and (notice := fetch_notice(DEFAULT_BACKBONE)):
                print(f"{notice}.", file=sys.stderr, flush=True)
            open_entry(entry)


def clear() -> None:
    """Forget every offered and open pair."""
    global _shared, _open
    with _lock:
        _shared, _open = None, Memo(MAX_OPEN)
        _saved.clear()


def add_own(source: Path | Pair, owner: Visitor | None = None) -> str:
    """Add a pair to one visitor's picker alone, by default this visitor's, and return its id."""
    entry = replace(entry_for(source), id=f"own-{secrets.token_hex(12)}")
    _held_by(owner or visitor.current())[entry.id] = entry
    return entry.id


def add_images(files: Iterable[tuple[str, bytes]]) -> str:
    """Make a pair of dropped `files`, by name and content, for this visitor alone, and return its id.

    They are one archive, or a folder's files. This machine's user finds the marks again on dropping the same.
    """
    if server.settings.read_only:
        raise MalcomError(jobs.READ_ONLY)
    who, folder = visitor.current(), UploadFolder()
    if who.remote and len(_held_by(who)) >= MAX_OWN:
        raise MalcomError(f"You have {MAX_OWN} pairs on this server. Remove one under Your data first.")
    contents = sorted((folder.add(name, content), digest(content)) for name, content in files)
    tops = list(folder.path.iterdir())
    name, source = (tops[0].name, f"./{tops[0].name}") if len(tops) == 1 else ("Dropped images", ".")
    file = replace(bare_pair_file(folder.path), name=name, folder=folder.path, train=source + WHOLE)
    id_, confine = f"own-{secrets.token_hex(12)}", folder.path if who.remote else None
    with folder.unnamed_in_errors():
        images = open_images(file.train, folder.path, confine=confine)
    marks = Marks(confine / saved.MARKS if confine else _marks_path(file.name, contents), folder.path)
    _held_by(who)[id_] = OfferedPair(id_, file.name, file, marks, file, False, images, folder, confine)
    return id_


def keep_pictures(files: Iterable[tuple[str, bytes]]) -> list[str]:
    """Copy dropped pictures, by name and content, to the data folder, and return paths that can be marked."""
    if server.settings.read_only or visitor.current().remote:
        raise MalcomError("Only this machine's own user can keep dropped pictures.")
    paths = []
    for name, content in files:
        path = data_folder().absolute() / "marks" / "pictures" / digest(content)[:8] / safe_name(name).name
        with atomic_write(path) as scratch:
            scratch.write_bytes(content)
        paths.append(str(path))
    return paths


def apply_marks(
    entry: OfferedPair, progress: Progress = silent, detector: Choice | None = None, rate: float | None = None
) -> pd.DataFrame:
    """Refit the pair of `entry` with its present marks, and return `changed_verdicts`. All tabs follow."""
    before = open_entry(entry)
    after = with_marks(before, entry.marks.read())
    for pair in (before, after):
        pair = pair.variant(detectors=[detector] if detector else [])
        pair.prepare([*IN_DISTRIBUTION, *pair.sets.stored_ood_sets()], progress)
    progress("Fitting the detector", 0, 0)
    changed = (
        changed_verdicts(before, after, detector, rate)
        if before.has_threshold
        else pd.DataFrame(columns=["path", "before", "after"])
    )
    if entry.saved:
        keep_fit(entry, after, progress)
    with _lock:
        _open.forget(lambda key: key[0] is entry)
        _open.get((entry, None), lambda: after)
    return changed


def _held_by(owner: Visitor) -> dict[str, OfferedPair]:
    return owner.state.setdefault("own-pairs", {})


def _saved_entries() -> tuple[dict[str, OfferedPair], dict[str, str]]:
    """By id: the saved pairs, and what is wrong with those whose file cannot be read."""
    entries, unreadable = {}, {}
    with _lock:
        for id_ in [] if visitor.current().remote else saved.ids():
            try:
                if id_ not in _saved:
                    file = saved.read(path := saved.pair_path(id_))
                    marks = named_marks(file) or Marks(path.with_name(saved.MARKS))
                    _saved[id_] = OfferedPair(id_, file.name, str(path), marks, file, saved=True)
                entries[id_] = _saved[id_]
            except MalcomError as error:
                unreadable[id_] = str(error)
    return entries, unreadable


def own_entries() -> dict[str, OfferedPair]:
    """The pairs that this visitor has made: in memory and, for the machine's own user, on disk."""
    entries = _saved_entries()[0] | _held_by(visitor.current())
    return {entry.id: entry for entry in sorted(entries.values(), key=lambda entry: entry.name.casefold())}


def unreadable_saved() -> dict[str, str]:
    """By id, what is wrong with each saved pair that is not on offer."""
    return _saved_entries()[1]


def rename_own(id_: str, name: str) -> None:
    """Rename one of `own_entries`."""
    if not (name := name.strip()):
        raise MalcomError("A pair needs a name.")
    if (entry := own_entries().get(id_)) is None:
        raise MalcomError("This pair has been removed.")
    if entry.saved:
        saved.rename(id_, name)
    else:
        _held_by(visitor.current())[id_] = replace(entry, name=name)
        if isinstance(entry.source, Pair):
            entry.source.name = name
    close(id_)


def remove_own(id_: str) -> None:
    """Remove one of `own_entries` or `unreadable_saved`, with its uploads."""
    if _held_by(visitor.current()).pop(id_, None) is None and any(id_ in ids for ids in _saved_entries()):
        saved.remove(id_)
    close(id_)


def relocate(id_: str, old: str, typed: str, *, even_if_changed: bool = False) -> None:
    """Make the saved pair `id_` look at the path `typed` for its source `old`."""
    kept.relocate(id_, old, typed, even_if_changed=even_if_changed)
    close(id_)


def refit(entry: OfferedPair, progress: Progress) -> None:
    """Fit a saved pair on its files as they are now. If that fails, its earlier detector stays."""
    keep_fit(entry, _opened(entry), progress)
    close(entry.id)


def keep_fit(entry: OfferedPair, pair: Pair, progress: Progress) -> None:
    """Fit the default detector of `pair`, and keep it in the folder of the saved pair `entry`."""
    assert entry.file is not None
    saved.keep(entry.id, fitted_files.fit_pair(pair, entry.file, progress).fit)


def close(id_: str) -> None:
    """Forget what was read of the pair `id_`, so that it is opened anew."""
    with _lock:
        _saved.pop(id_, None)
        _open.forget(lambda key: key[0].id == id_)


def visitors_entries() -> dict[str, OfferedPair]:
    """The pairs that this visitor may pick."""
    shared = shared_entries()
    return shared if server.settings.read_only else shared | own_entries()


def already_open(entry: OfferedPair, reference: int | None = None) -> Pair | None:
    """Return the pair of `entry` with this `reference` if it is open, or None. It never waits."""
    return _open.peek((entry, reference))


def open_entry(entry: OfferedPair, reference: int | None = None) -> Pair:
    """The one open pair that all tabs share for this entry and reference image.

    Raises `SourcesChanged` for a saved pair that would be fitted on other files than before.
    """

    def opened() -> Pair:
        if reference is not None:
            return open_entry(entry).variant(reference=reference)
        if entry.saved:
            kept.check(entry.id)
        return _opened(entry)

    if (pair := already_open(entry, reference)) is None:
        pair = _open.get((entry, reference), opened)
        gc.collect()  # frees the pair that was closed for this one; it has too few objects to trigger that
    return pair


def _opened(entry: OfferedPair) -> Pair:
    pair = entry.source
    if not isinstance(pair, Pair):
        pair = open_pair(
            pair, device=server.settings.device, allow_code=not entry.saved, confine=entry.confine
        )
    if entry.images is None:  # A bare folder may have too few images to split, and can still be seen.
        pair.planned_counts()  # reading a large folder's list is part of opening
    return with_marks(pair, entry.marks.read())


def is_cached(entry: OfferedPair) -> bool:
    """Whether the pair can be shown with no pass through its network."""
    try:
        may_fetch_weights = entry.file and entry.file.weights is None and not already_open(entry)
        if may_fetch_weights or entry.missing_downloads():
            return False
        pair = open_entry(entry).variant(detectors=registered)
        return all(map(pair.is_ready, IN_DISTRIBUTION)) and any(map(pair.is_ready, pair.ood_sets))
    except MalcomError:
        return False
