"""The pairs on offer, and the few of them that are open."""

import gc
import importlib.util
import re
import secrets
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from malcom.data import downloads
from malcom.pairs import IN_DISTRIBUTION, Pair, builtin_pairs, debugging, judging, kept, open_pair, saved
from malcom.pairs.opening import find_pair_file
from malcom.pairs.pair_file import PairFile
from malcom.scorers.registry import registered
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.progress import Progress
from malcom_dashboard import attempts, fitted_files, server, visitor
from malcom_dashboard.visitor import Visitor

MAX_OPEN = 3
MAX_OWN = 4
"""How many pairs a remote visitor may hold in the server's memory."""


@dataclass(frozen=True, eq=False)
class OfferedPair:
    """A pair that the sidebar lists, whether or not it is open."""

    id: str
    name: str
    source: str | Pair
    """What `open_pair` takes, or a pair that exists only in memory."""
    file: PairFile | None = None
    saved: bool = False
    """Whether it was made in the dashboard and lies in the user's data folder."""

    def missing_downloads(self) -> dict[str, downloads.Download]:
        """By source, the data sets that must be fetched before the pair can open."""
        if (file := self.file) is None:
            return {}
        if file.architecture.startswith("timm:") and not importlib.util.find_spec("timm"):
            return {}  # Opening says what to install, and no download is wasted.
        sources = [file.train, file.test, file.calibration, *file.near.values(), *file.far.values()]
        return {source: needed for source in sources if source and (needed := downloads.missing(source))}


_lock = threading.RLock()
_shared: dict[str, OfferedPair] | None = None
_saved: dict[str, OfferedPair] = {}
_open = Memo(MAX_OPEN)
"""The open pairs, by entry and reference image."""


def entry_for(source: str | Path | Pair) -> OfferedPair:
    """An entry for a built-in pair's name, a pair file or an open pair. A bad file is refused here."""
    if not isinstance(source, str | Path):
        return OfferedPair(_slug(source.name), source.name, source)
    file = find_pair_file(source)
    if isinstance(source, str) and source in builtin_pairs():
        return OfferedPair(source, file.name, source, file)
    path = Path(source).expanduser()
    return OfferedPair(_slug(path.stem), file.name, str(path.resolve()), file)


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-") or "pair"


def shared_entries() -> dict[str, OfferedPair]:
    """By id, what every visitor is offered: the pairs given at launch, then the built-in ones."""
    global _shared
    with _lock:
        if _shared is None:
            _shared = {id_: OfferedPair(id_, file.name, id_, file) for id_, file in builtin_pairs().items()}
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
        debugging.search_patches(pair.tables, _print_progress)
        for error in attempts.failures(pair, judging.detector_names(pair), ["test", *pair.ood_sets]).values():
            print(f"  {error}", file=sys.stderr)
    _shared = {id_: entry for id_, entry in shared_entries().items() if id_ in ids or is_cached(entry)}


def _print_progress(what: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K  {what}: {done:,} of {total:,}", end="\r\033[K" * (done >= total), file=sys.stderr)


def warm_up() -> None:
    """Open the first pair while the browser is still starting."""
    with suppress(MalcomError):  # the page will meet the same error, and show it
        if not (entry := shared_entries()[default_id()]).missing_downloads():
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
                    _saved[id_] = OfferedPair(id_, file.name, str(path), file, saved=True)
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
        if not isinstance(entry.source, str):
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
    if isinstance(pair, str):
        pair = open_pair(pair, device=server.settings.device, allow_code=not entry.saved)
    pair.planned_counts()  # reading a large folder's list is part of opening
    return pair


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
