"""What the visitor has picked in the sidebar, opened and ready for a page to use."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import streamlit as st

from malcom.data import downloads
from malcom.detectors.calibration import lowest_rate
from malcom.pairs import IN_DISTRIBUTION, Pair, judging, kept
from malcom.pairs.bare import DEFAULT_BACKBONE, fetch_notice
from malcom.pairs.sets import SPARE_SETS
from malcom.scorers.registry import (
    DEFECT_DETECTOR,
    FUSION_PARTS,
    detector_names,
    registered,
    runs_network,
    title_of,
)
from malcom.support.errors import MalcomError, ScorerError
from malcom.support.memo import Memo, memoized
from malcom.support.progress import Progress
from malcom.support.storage import digest
from malcom_dashboard import changed_pair, jobs, navigation, registry, server, ui, uploads, url, words
from malcom_dashboard.attempts import failures
from malcom_dashboard.dropped_images import Drop, Scored

T = TypeVar("T")

MAX_REMEMBERED = 96
_PER_MILLE = (1, 2, 3, 5, 7, 10, 15, 20, 25, *range(30, 100, 10), *range(100, 200, 20), *range(200, 501, 50))
RATES = tuple(value / 1000 for value in _PER_MILLE)
"""The false-alarm rates that a visitor can choose."""
NO_VERDICTS = "For verdicts, this pair needs test images that the network was not trained on."
OF_AN_OOD_SET = ("set", "image", "page", "place")
"""Parameters that lose their meaning with another OOD set."""
OF_A_PAIR = (
    *OF_AN_OOD_SET,
    "layer",
    "channel",
    "at",
    "ref",
    "preview",
    "layers",
    "weights",
    "checkpoint",
    "row",
    "lasso",
    "select",
    "from",
    "with",
)

on_open: "ContextVar[Callable[[Selection], None] | None]" = ContextVar("on_open", default=None)
"""Lets the sidebar show a pair as soon as a page has opened it, before the page's long work."""


@dataclass(frozen=True)
class Selection:
    """The open pair, OOD set and reference that the visitor has picked."""

    id: str
    pair: Pair
    ood: str
    reference: int | None
    """The adopted reference image, or None for the pair's own."""

    @property
    def key(self) -> tuple[str, int | None, bool, str]:
        """Names this pair, its reference, its tables' columns and its marks, as part of a job's key."""
        marks = self.remember("digest of the marks", lambda: digest(self.pair.sets.marks))
        return (self.id, self.reference, self.pair.tables.has_patches, marks)

    @property
    def ood_sets(self) -> dict[str, str]:
        """The kind of each OOD set on offer, by name."""
        return _offered_ood_sets(self.pair)

    @property
    def rates(self) -> list[float]:
        """The false-alarm rates on offer. Call `prepare` first."""
        return possible_rates(self.pair, self._least_calibrated)

    @property
    def rate(self) -> float:
        """The false-alarm rate of every verdict: the URL's, or the pair's usual one. Call `prepare` first."""
        return url.get_choice("rate", self.rates, judging.usual_rate(self.pair, self._least_calibrated))

    @property
    def _least_calibrated(self) -> str | None:
        """The URL's detector that has fewer calibration images than `patch-knn`, if there is one."""
        others = _detectors_in_url() & self.detectors.keys() if self.pair.sets.leaves_one_out else set()
        return min(others - {DEFECT_DETECTOR}, default=None)

    @property
    def spare_defects(self) -> list[str]:
        """The generated defects that can be picked as the OOD set, and count as one only then."""
        return [] if server.settings.read_only else self.pair.sets.spare_defects

    @property
    def detectors(self) -> dict[str, str]:
        """The title of each detector on offer, by name. The fusion's parts need the URL to name them."""
        names = [
            *detector_names(everything=True, network=True),
            *sorted(_detectors_in_url() & FUSION_PARTS.keys()),
        ]
        if self.has_bank_on_offer:
            names.insert(len(detector_names()), DEFECT_DETECTOR)

        def titles() -> dict[str, str]:
            shown = ["calibration", "test", *self.ood_sets]
            allowed = (name for name in names if self._may_score(name, shown))
            return {name: title_of(name) for name in allowed if judging.applies(self.pair, name)}

        return self.remember(("titles", *names), titles)

    def _may_score(self, detector: str, sets: Sequence[str]) -> bool:
        """On a read-only server, a detector that runs the network has only the scores that are stored."""
        is_refused = server.settings.read_only and runs_network(detector)
        return not is_refused or judging.is_stored(self.pair, detector, sets)

    @property
    def has_bank_on_offer(self) -> bool:
        """Whether `patch-knn` is fitted already, or may be fitted on request."""
        return self.pair.tables.has_patches or not server.settings.read_only

    def fit(self, detectors: Sequence[str], *sets: str) -> dict[str, ScorerError]:
        """Fit `detectors` and score `sets`, once. Return the error of each that fails, by name."""

        def work(progress: Progress) -> dict[str, ScorerError]:
            refused = [name for name in detectors if not self._may_score(name, sets)]
            failed = failures(self.pair, [name for name in detectors if name not in refused], sets, progress)
            why = "has not scored these images."
            return failed | {name: ScorerError(f"{name} {why} {jobs.READ_ONLY}") for name in refused}

        return self.computed(("fit", tuple(detectors), sets), "Fitting the detectors", work)

    def require(self, detectors: Sequence[str], *sets: str) -> None:
        """`fit`, for a page that cannot go on without these detectors."""
        if failed := self.fit(detectors, *sets):
            ui.failures(failed.values(), "Pick another detector.")
            raise ui.Halt

    def check_threshold(self) -> bool:
        """Whether the pair gives verdicts. If it does not, a notice says why, and what to add."""
        if self.pair.has_threshold:
            return True
        if self.id in registry.own_entries():
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                st.info(NO_VERDICTS, icon=":material/rule:")
                navigation.link("your-data", "Add test images", icon=":material/add:")
        else:
            advice = "Give them as `test`, or set `network_saw_train` to false if it never saw `train`."
            st.info(f"{NO_VERDICTS} {advice}", icon=":material/rule:")
        return False

    def prepare(self, *sets: str) -> None:
        """Pass the fitting, calibration and test images, and `sets`, through the network if need be."""
        pair = self.pair
        needed = [name for name in dict.fromkeys([*IN_DISTRIBUTION, *sets]) if not pair.is_ready(name)]
        key, title = ("prepare", self.key, *needed), "Running the network, once for each image"
        jobs.wait(jobs.start(key, title, partial(pair.prepare, needed), keep=False) if needed else None)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Share a small result between reruns and tabs, for as long as the pair is open."""
        return _results(self.pair).get(key, compute)

    def computed(self, key: Hashable, title: str, work: Callable[[Progress], T], *, keep: bool = True) -> T:
        """`remember`, as a job with a progress bar. Call `prepare` first for the sets that it reads.

        `keep=False` is for a result that is large, or one visitor's own.
        """

        def remembered(report: Progress) -> T:
            return self.remember(key, partial(work, report))

        return jobs.run_unless(
            _results(self.pair).peek(key), (self.key, key), title, remembered if keep else work
        )

    def scored_uploads(self) -> dict[Drop, Scored]:
        """The features of this visitor's dropped pictures."""
        drops = list(uploads.tray().drops)
        return self.computed(("pictures", *drops), "Scoring", partial(self.score, drops), keep=False)

    def score(self, drops: list[Drop], progress: Progress) -> dict[Drop, Scored]:
        """Return the features of `drops`, in a job. Marks change none but the distances to the bank."""
        key = self.key if self.pair.tables.has_patches else (self.id, self.reference)
        return {drop: drop.score(self.pair.tables.extractor(), key, progress) for drop in drops}


@memoized
def _results(pair: Pair) -> Memo:
    return Memo(MAX_REMEMBERED)


def possible_rates(pair: Pair, detector: str | None = None) -> list[float]:
    """The pair's usual rate, and those of `RATES` for which its `detector` has enough calibration images."""
    lowest = lowest_rate(judging.calibration_count(pair, detector))
    return sorted({judging.usual_rate(pair, detector), *(rate for rate in RATES if rate >= lowest)})


def _offered_ood_sets(pair: Pair) -> dict[str, str]:
    """Names with "near" or "far"; in a classroom, only those that are prepared."""
    read_only = server.settings.read_only
    return {name: kind for name, kind in pair.ood_sets.items() if not read_only or pair.is_ready(name)}


def picked_entry() -> registry.OfferedPair:
    """Return the pair that the URL names. If it is not on offer, say so and return the default."""
    entries = registry.visitors_entries()
    entry = entries.get(url.get("pair")) or entries[registry.default_id()]
    if url.get("pair") not in ("", entry.id):
        notice = f"The pair in this link is not on offer here, so you see {entry.name}."
        url.drop(notice, "pair", "ood", *OF_A_PAIR)
    return entry


def peek() -> Selection | None:
    """The selection, if its pair is open already."""
    entry = picked_entry()
    pair = registry.already_open(entry)
    try:
        if pair is None or (_names_normal_image() and not pair.is_ready("train")):
            return None
        return _select(entry, pair)
    except MalcomError:  # for `current` to raise, on the pages that need the pair
        return None


def current(*, check_files: bool = False) -> Selection:
    """The selection, opening its pair if need be. Call it once, near the top of a page.

    A saved pair's files are compared with those of its fit when it opens, or with `check_files`.
    """
    entry = picked_entry()
    pair = registry.already_open(entry)
    if pair is None and (missing := entry.missing_downloads()):
        _download(entry, missing)

    def open_entry(report: Progress) -> Pair:
        opened = registry.open_entry(entry)
        if entry.saved and not kept.is_kept(entry.id):
            with suppress(MalcomError):  # the pages that need the detector say why it cannot be fitted
                registry.keep_fit(entry, opened, report)
        return opened

    try:
        if pair and entry.saved:
            kept.check(entry.id, content=check_files)
        fetching = fetch_notice(DEFAULT_BACKBONE) if entry.images and not pair else None
        pair = jobs.run_unless(pair, ("open", entry), fetching or f"Opening {entry.name}", open_entry)
    except kept.SourcesChanged as error:
        if pair:
            registry.close(entry.id)
        changed_pair.draw(picked_entry(), error)
        raise ui.Halt from None
    if _names_normal_image() and not pair.is_ready("train"):  # the split needs the network's features
        Selection(entry.id, pair, "", None).prepare()
    selection = _select(entry, pair)
    if draw_sidebar := on_open.get():
        draw_sidebar(selection)
    with st.empty():  # always one place, so that what follows stays put
        if notices := url.notices():
            st.warning(words.markdown(" ".join(notices)), icon=":material/link_off:")
    return selection


def _names_normal_image() -> bool:
    """Whether the URL names a reference or an image. Generated OOD sets are made of test images."""
    return bool(url.get("ref") or (url.get("image") and url.get("set") != uploads.SET))


def _select(entry: registry.OfferedPair, pair: Pair) -> Selection:
    reference = url.get_int("ref", 0, len(pair.images("train")) - 1) if url.get("ref") else None
    if reference is not None and not server.settings.read_only:
        pair = registry.open_entry(entry, reference)
    else:
        reference = None
        if url.get("ref"):
            url.drop("The reference in this link cannot be used here, so you see the pair's own.", "ref")
    pair = _as_asked(pair)
    with suppress(MalcomError):  # a page that needs the images says what is wrong with them
        words.about_defects.set(pair.sets.finds_defects)
    sets = _offered_ood_sets(pair)
    ood = url.get_choice("ood", sets, next(iter(sets)))
    if url.get("ood") not in ("", ood):
        if url.get("ood") == st.session_state.get("last OOD set"):  # the visitor has picked another pair
            url.update(ood=None)
        else:
            notice = f"The OOD set in this link is not on offer here, so you see {ood}."
            url.drop(notice, "ood", *(() if url.get("set") else OF_AN_OOD_SET))
    st.session_state["last OOD set"] = ood
    selection = Selection(entry.id, pair, ood, reference)
    _check_linked_image(selection)
    return selection


def _detectors_in_url() -> set[str]:
    return {*st.query_params.get_all("detector"), url.get("against")}


def _as_asked(pair: Pair) -> Pair:
    """`pair` with what registered detectors need, and with `patch-knn` or a spare set if the URL names it."""
    detectors, ood = [*registered], None
    if not server.settings.read_only:  # each costs a pass
        detectors += _detectors_in_url() & {DEFECT_DETECTOR}
        if (asked := url.get("ood")) in (*SPARE_SETS, *SPARE_SETS.values()):
            ood = [*pair.ood_sets, asked]
    return pair.variant(detectors=detectors, ood=ood) if detectors or ood else pair


def _check_linked_image(picked: Selection) -> None:
    """If the URL names an image that is not here, say so before a page shows another."""
    name, image = url.get("set", picked.ood), url.get("image")
    if name in picked.ood_sets or name in words.SET_TITLES:
        if image and url.get_int("image", 0, len(picked.pair.images(name)) - 1) is None:
            url.drop("The image in this link is not in its set, so you see another.", "image")
    elif name != uploads.SET:
        url.drop("The set in this link is not on offer here, so you see another.", *OF_AN_OOD_SET)
    elif not (uploads.tray().find(image) if image else uploads.tray().drops):
        notice = (
            "The uploaded picture in this link is not here, so you see one of the pair's own. "
            "Drop it again under What is new, on the page Collection."
        )
        url.drop(notice, *OF_AN_OOD_SET)


def _download(entry: registry.OfferedPair, missing: dict[str, downloads.Download]) -> None:
    if server.settings.read_only:
        raise MalcomError(jobs.READ_ONLY)

    def fetch(report: Progress) -> None:
        for source in missing:
            if downloads.missing(source):  # one archive may hold two sets
                downloads.download(source, report)

    key = ("download", entry.id)
    if jobs.find(key) is None:
        sizes = {needed.title: needed.megabytes for needed in missing.values()}
        listed = ", ".join(f"{title} ({size:,.0f} MB)" for title, size in sizes.items())
        st.info(
            f"The images of **{words.markdown(entry.name)}** are not on this machine yet: {listed}. "
            "They are fetched once, from their publishers"
            + (", as are the network's weights." if entry.file and entry.file.weights is None else "."),
            icon=":material/cloud_download:",
        )
        if not st.button(f"Download {sum(sizes.values()):,.0f} MB", type="primary"):
            raise ui.Halt
    jobs.run(key, "Downloading", fetch, keep=False)
    st.rerun()
