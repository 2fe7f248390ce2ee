"""The sidebar: where to go, which pair and OOD set, and the facts about them."""

import contextlib
import html
from pathlib import Path

import streamlit as st

from malcom.support.errors import MalcomError
from malcom.support.notes import Detail, Urgent
from malcom_dashboard import navigation, registry, selection, server, sharing, url, visitor, words
from malcom_dashboard.selection import Selection

SCRIPT = Path(__file__).with_name("shell.js").read_text(encoding="utf-8")
FORMS_IN_THE_URL = ("video",)
"""Pages that the menu reopens with the parameters that they were left with."""


def draw_menu(current_path: str) -> None:
    """Draw the links to all pages, with `current_path` marked."""
    left_with = visitor.current().state.setdefault("left-with", {})
    if current_path in FORMS_IN_THE_URL and (params := navigation.url_params()):
        left_with[current_path] = params
    with st.sidebar.container(key="menu", gap=None):
        for path, page in navigation.PAGES.items():
            with st.container(key=f"menu-{'here' if path == current_path else path}"):
                icon = f":material/{page.icon}:"
                navigation.link(path, page.title, left_with.get(path), icon=icon, width="stretch")
        st.html(f"<script>{SCRIPT}</script>", unsafe_allow_javascript=True)


class Pickers:
    """Filled in as things become known: the pair at once, its sets when open, its accuracy when run."""

    def __init__(self) -> None:
        names = {id_: entry.name for id_, entry in registry.visitors_entries().items()}
        if st.session_state.setdefault("pair-names", names) != names:
            # The browser shows a renamed pair's old name until it is sent the value again.
            picked = url.get_choice("pair", names, registry.default_id())
            st.session_state.update({"pair-names": names, "url-pair": picked})
        with st.sidebar:
            url.select(
                "Model and data",
                "pair",
                names,
                clears=selection.OF_A_PAIR,
                help="A trained network together with the images that it was trained on.",
            )
            self._below = st.container(key="pair-facts")
        self._picked: Selection | None = None

    def show(self, picked: Selection) -> None:
        """Draw the choice of OOD set, and any adopted reference, for `picked`. Later calls do nothing."""
        if self._picked is not None:
            return
        self._picked, spare = picked, dict.fromkeys(picked.spare_defects, "generated")
        listed = {name: kind for name, kind in picked.ood_sets.items() if name not in spare}
        with self._below:
            url.select(
                "Out-of-distribution (OOD) set",
                "ood",
                {name: f"{name} · {kind}" for name, kind in (listed | spare).items()},
                clears=selection.OF_AN_OOD_SET,
                help="Images unlike the training images. *Near*: the same kind of picture, but other "
                "classes. *Far*: another kind of picture. *Generated*: a small defect, drawn on each test "
                "image.",
            )
            if picked.reference is not None:
                st.caption(f"You have adopted fitting image #{picked.reference} as the reference.")
                st.button(
                    "Use the pair's own", icon=":material/undo:", on_click=url.update, kwargs={"ref": None}
                )

    def finish(self) -> list[str]:
        """Add what the page's work has made known, and return the notes that are shown here."""
        picked, notes = self._picked, []
        with self._below:
            if picked is not None:
                st.html(_facts(picked))
                if notes := [note for note in picked.pair.notes() if not isinstance(note, Urgent)]:
                    notes.sort(key=lambda note: isinstance(note, Detail))
                    title = f"{words.count(len(notes), 'note')} on this pair"
                    with st.expander(title, expanded=not isinstance(notes[0], Detail)):
                        for note in notes:
                            st.caption(words.markdown(note))
            if server.settings.read_only:
                st.caption(":material/lock: Read-only classroom")
            elif picked is not None:
                sharing.offer(picked)
        return notes

    def urgent_notes(self) -> list[str]:
        """The notes that belong above the page, since nothing on it can be trusted."""
        notes = self._picked.pair.notes() if self._picked else []
        return [note for note in notes if isinstance(note, Urgent)]


def _facts(picked: Selection) -> str:
    pair, facts = picked.pair, {}
    with contextlib.suppress(MalcomError):  # a page that needs the sets says what is wrong with them
        if not all(map(pair.is_ready, words.SET_TITLES)):  # only the pass tells how they are divided
            facts["Normal images"] = f"{sum(map(len, pair.roles.normal.values())):,}"
        else:
            if (accuracy := pair.accuracy()) is not None and pair.has_threshold:
                facts[pair.accuracy_title] = f"{accuracy:.1%}"
            for name, title in (words.SET_TITLES | {picked.ood: "OOD images"}).items():
                counted = pair.features if pair.is_ready(name) else pair.images  # less unreadable files
                facts[title] = f"{len(counted(name)):,}"
    rows = "".join(f"<dt>{name}</dt><dd>{value}</dd>" for name, value in facts.items())
    about = f'<p class="about">{html.escape(pair.description)}</p>' if pair.description else ""
    return f'<dl class="facts">{rows}</dl>{about}'
