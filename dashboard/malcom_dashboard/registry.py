"""The pairs on offer, and the few of them that are open.

The core is imported inside functions: torch takes seconds, and the page should be up before that.
"""

import gc
import importlib.util
import re
import secrets
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.progress import Progress
from malcom_dashboard import server, visitor
from malcom_dashboard.visitor import Visitor

if TYPE_CHECKING:
    from malcom.data.downloads import Download
    from malcom.pairs import Pair
    from malcom.pairs.pair_file import PairFile

CORE_SETS = ("train", "calibration", "test")
MAX_OPEN = 3
MAX_OWN = 4
"""How many pairs a stranger may hold in the server's memory."""


@dataclass(frozen=True, eq=False)
class OfferedPair:
    """A pair that the sidebar lists, whether or not it is open."""

    id: str
    name: str
    source: "str | Pair"
    """What `open_pair` takes, or a pair that exists only in memory."""
    file: "PairFile | None" = None
    saved: bool = False
    """Whether it was made in the dashboard and lies in the user's data folder."""

    def missing_downloads(self) -> "dict[str, Download]":
        """By source, the data sets that must be fetched before the pair can open."""
        from malcom.data import downloads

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


def entry_for(source: "str | Path | Pair") -> OfferedPair:
    """An entry for a built-in pair's name, a pair file or an open pair. A bad file is refused here."""
    if not isinstance(source, str | Path):
        return OfferedPair(_slug(source.name), source.name, source)
    from malcom.pairs.opening import builtin_pairs, find_pair_file

    file = find_pair_file(source)
    if isinstance(source, str) and source in builtin_pairs():
        return OfferedPair(source, file.name, source, file)
    path = Path(source).expanduser()
    return OfferedPair(_slug(path.stem), file.name, str(path.resolve()), file)


def _slug(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name.lower()).strip("-") or "pair"


def _shared_by_id() -> dict[str, OfferedPair]:
    global _shared
    with _lock:
        if _shared is None:
            from malcom.pairs import builtin_pairs

            _shared = {id_: OfferedPair(id_, file.name, id_, file) for id_, file in builtin_pairs().items()}
        return _shared


def is_listed() -> bool:
    """Until it is, asking for the pairs waits for torch to be imported."""
    return _shared is not None


def shared_entries() -> list[OfferedPair]:
    """What every visitor is offered: the pairs given at launch, then the built-in ones."""
    return list(_shared_by_id().values())


def default_id() -> str:
    """Return the id of the first pair that all visitors are offered."""
    return shared_entries()[0].id


def put_first(entries: list[OfferedPair]) -> list[str]:
    """Offer these to everyone, ahead of the others. Returns their ids, made unique."""
    global _shared
    if not entries:
        return []
    with _lock:
        first: dict[str, OfferedPair] = {}
        for entry in entries:
            taken = _shared_by_id() | first
            id_, number = entry.id, 1
            while id_ in taken and taken[id_].source != entry.source:
                number += 1
                id_ = f"{entry.id}-{number}"
            first[id_] = taken.get(id_) or replace(entry, id=id_)
        _shared = first | _shared_by_id()
        return list(first)


def withdraw(id_: str) -> None:
    """Stop offering the shared pair `id_`."""
    global _shared
    with _lock:
        _shared = {other: entry for other, entry in _shared_by_id().items() if other != id_}


def make_room_for_all() -> None:
    """Let every shared pair stay open: a class spreads over them, and its visitors can add no others."""
    _open.resize(max(MAX_OPEN, len(_shared_by_id())))


def clear() -> None:
    """Forget every offered and open pair."""
    global _shared, _open
    with _lock:
        _shared, _open = None, Memo(MAX_OPEN)
        _saved.clear()


def add_own(source: "Path | Pair", owner: Visitor | None = None) -> str:
    """Add a pair to one visitor's picker alone, by default this visitor's, and return its id."""
    entry = replace(entry_for(source), id=f"own-{secrets.token_hex(12)}")
    _held_by(owner or visitor.current())[entry.id] = entry
    return entry.id


def _held_by(owner: Visitor) -> dict[str, OfferedPair]:
    return owner.state.setdefault("own-pairs", {})


def _saved_entries() -> tuple[dict[str, OfferedPair], dict[str, str]]:
    """By id: the saved pairs, and what is wrong with those whose file cannot be read."""
    from malcom.pairs import saved

    entries, unreadable = {}, {}
    with _lock:
        for id_ in [] if visitor.current().stranger else saved.ids():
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
    from malcom.pairs import saved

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
    from malcom.pairs import saved

    if _held_by(visitor.current()).pop(id_, None) is None and any(id_ in ids for ids in _saved_entries()):
        saved.remove(id_)
    close(id_)


def relocate(id_: str, old: str, typed: str, *, even_if_changed: bool = False) -> None:
    """Make the saved pair `id_` look at the path `typed` for its source `old`."""
    from malcom.pairs import kept

    kept.relocate(id_, old, typed, even_if_changed=even_if_changed)
    close(id_)


def refit(entry: OfferedPair, progress: Progress) -> None:
    """Fit a saved pair on its files as they are now. If that fails, its earlier detector stays."""
    keep_fit(entry, _opened(entry), progress)
    close(entry.id)


def keep_fit(entry: OfferedPair, pair: "Pair", progress: Progress) -> None:
    """Fit the default detector of `pair`, and keep it in the folder of the saved pair `entry`."""
    from malcom.pairs import saved
    from malcom_dashboard.pages.your_data.compute import drafts

    assert entry.file is not None
    saved.keep(entry.id, drafts.fit_pair(pair, entry.file, progress).fit)


def close(id_: str) -> None:
    """Forget what was read of the pair `id_`, so that it is opened anew."""
    with _lock:
        _saved.pop(id_, None)
        _open.forget(lambda key: key[0].id == id_)


def visitors_entries() -> dict[str, OfferedPair]:
    """The pairs that this visitor may pick."""
    shared = _shared_by_id()
    return shared if server.settings.read_only else shared | own_entries()


def already_open(entry: OfferedPair, reference: int | None = None) -> "Pair | None":
    """Return the pair of `entry` with this `reference` if it is open, or None. It never waits."""
    return _open.peek((entry, reference))


def open_entry(entry: OfferedPair, reference: int | None = None) -> "Pair":
    """The one open pair that all tabs share for this entry and reference image.

    Raises `SourcesChanged` for a saved pair that would be fitted on other files than before.
    """
    from malcom.pairs import kept

    def opened() -> "Pair":
        if reference is not None:
            return open_entry(entry).variant(reference=reference)
        if entry.saved:
            kept.check(entry.id)
        return _opened(entry)

    if (pair := already_open(entry, reference)) is None:
        pair = _open.get((entry, reference), opened)
        gc.collect()  # a pair that made way has too few objects to set the collector off
    return pair


def _opened(entry: OfferedPair) -> "Pair":
    from malcom.pairs import open_pair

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
        pair = open_entry(entry)
        return all(map(pair.is_ready, CORE_SETS)) and any(map(pair.is_ready, pair.ood_sets))
    except MalcomError:
        return False
