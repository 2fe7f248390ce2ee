"""The sidebar below the menu: which pair and OOD set, and the facts about them."""

import contextlib

import streamlit as st

from malcom.data.generated import SEVERITIES
from malcom.pairs import IN_DISTRIBUTION, judging
from malcom.pairs.good_images import good_images
from malcom.pairs.sets import GRADED_SETS, SPARE_SETS
from malcom.support.errors import MalcomError
from malcom.support.notes import Detail, Urgent
from malcom_dashboard import registry, selection, server, sharing, url, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.selection import Selection

ABOUT_OOD_SETS = (
    "Images unlike the training images. *Near*: the same kind of picture, but other classes. "
    "*Far*: another kind of picture. *Generated*: the test images with a small defect, attacked so as to "
    "fool the network, or corrupted at a severity from 1 to 5."
)
ABOUT_THE_SPLIT = (
    "Patch k-NN learns from all the good images. Only the other detectors split them into fitting and "
    "calibration images."
)


class Pickers:
    """Filled in as things become known: the pair at once, its sets when open, its accuracy when run."""

    def __init__(self) -> None:
        self._place = st.sidebar.container(key="pair-facts", gap="xsmall")
        self._picked: Selection | None = None
        selection.on_open.set(None)
        self._about_defects = False
        words.about_defects.set(False)

    def begin(self) -> None:
        """Draw the choice of pair. The choice of OOD set follows as soon as the pair is open."""
        names = {id_: entry.name for id_, entry in registry.visitors_entries().items()}
        if st.session_state.setdefault("pair-names", names) != names:
            # The browser shows a renamed pair's old name until it is sent the value again.
            picked_id = url.get_choice("pair", names, registry.default_id())
            st.session_state.update({"pair-names": names, "url-pair": picked_id})
        with self._place:
            about = "A pair: a trained network together with the images that it was trained on."
            url.select("Model and data", "pair", names, clears=selection.OF_A_PAIR, help=about)
        selection.on_open.set(self._show)
        if picked := selection.peek():
            self._show(picked)

    def _show(self, picked: Selection) -> None:
        if self._picked is not None:
            return
        self._picked, self._about_defects = picked, words.about_defects.get()
        with self._place:
            _pick_ood_set(picked)
            if picked.reference is not None:
                st.caption(f"You have adopted fitting image #{picked.reference} as the reference.")
                st.button("Use the pair's own", icon=":material/undo:", on_click=lambda: url.update(ref=None))

    def finish(self, warnings: list[str]) -> list[str]:
        """Add the pair's facts and notes. Return what belongs above the page: urgent notes and `warnings`."""
        picked = self._picked
        words.about_defects.set(self._about_defects)  # The page may have shown a saved detector.
        notes = picked.pair.notes() if picked else []
        minor = [note for note in notes if not isinstance(note, Urgent)]
        minor.sort(key=lambda note: isinstance(note, Detail))
        with self._place:
            if picked:
                st.html(_facts(picked))
            if minor:
                title = f"{words.count(len(minor), 'note')} on this pair"
                is_bare = selection.picked_entry().images is not None
                is_whole = self._about_defects and picked and picked.pair.sets.leaves_one_out
                with st.expander(title, expanded=not (is_bare or is_whole or isinstance(minor[0], Detail))):
                    if is_whole:
                        st.caption(ABOUT_THE_SPLIT)
                    for note in minor:
                        st.caption(words.markdown(note))
            if server.settings.read_only:
                st.caption(":material/lock: Read-only classroom")
            elif picked:
                sharing.offer(picked)
        return [text for text in dict.fromkeys([*warnings, *notes]) if text not in minor]


def _pick_ood_set(picked: Selection) -> None:
    """The list has each corruption once. Its severity is chosen below, when it is picked."""
    own = picked.pair.sets.ood_kinds()
    graded = {name: grade for name, grade in GRADED_SETS.items() if name not in own}
    corruption, severity = graded.get(picked.ood, (None, SEVERITIES[2]))
    spare = [name for name in SPARE_SETS if name not in graded or graded[name][1] == severity]
    listed = {name: kind for name, kind in picked.ood_sets.items() if name in own}
    offered = [] if server.settings.read_only else [*spare, picked.ood]
    sets = {name: f"{name} · {listed.get(name, 'generated')}" for name in [*listed, *offered]}
    url.select(
        words.say("Out-of-distribution (OOD) set"),
        "ood",
        sets,
        clears=selection.OF_AN_OOD_SET,
        help=ABOUT_OOD_SETS,
    )
    if corruption:
        st.session_state["severity-picker"] = picked.ood
        st.segmented_control(
            "Severity",
            [name for name, (kind, _) in graded.items() if kind == corruption],
            format_func=lambda name: str(graded[name][1]),
            key="severity-picker",
            required=True,
            on_change=lambda: url.update(ood=st.session_state["severity-picker"]),
            width="stretch",
        )


def _facts(picked: Selection) -> Html:
    pair, facts = picked.pair, {}
    with contextlib.suppress(MalcomError):  # a page that needs the sets says what is wrong with them
        if not all(map(pair.is_ready, IN_DISTRIBUTION)):  # the split needs the network's features
            facts[words.say("Normal images")] = f"{sum(map(len, pair.roles.normal.values())):,}"
        else:
            if (accuracy := judging.accuracy(pair)) is not None and pair.has_threshold:
                facts[judging.accuracy_title(pair)] = f"{accuracy:.1%}"
            for name, title in (words.SET_TITLES | {picked.ood: words.say("OOD images")}).items():
                counted = pair.features if pair.is_ready(name) else pair.images  # without unreadable files
                facts[title] = f"{len(counted(name)):,}"
            if pair.sets.leaves_one_out:
                names = good_images(pair.sets).names
                del facts[words.SET_TITLES["train"]], facts[words.SET_TITLES["calibration"]]
                facts = {"Good images": f"{sum(len(pair.features(name)) for name in names):,}"} | facts
    rows = ([tag("dt", name), tag("dd", value)] for name, value in facts.items())
    return join(tag("dl.facts", rows), tag("p.about", pair.description) if pair.description else "")
