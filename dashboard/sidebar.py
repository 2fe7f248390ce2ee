"""The sidebar: where to go, which pair and OOD set, and the facts about them."""

import html
from itertools import groupby

import streamlit as st

from dashboard import navigation, registry, selection, server, url, words
from dashboard.selection import Selection


def draw_menu(current_path: str) -> None:
    with st.sidebar.container(key="menu", gap=None):
        for group, views in groupby(navigation.VIEWS.items(), key=lambda item: item[1].group):
            st.html(f'<p class="menu-group">{group}</p>')
            for path, view in views:
                with st.container(key=f"menu-{'here' if path == current_path else path}"):
                    navigation.link(path, view.title, icon=f":material/{view.icon}:", width="stretch")


class Pickers:
    """Filled in as things become known: the pair at once, its sets when open, its accuracy when run."""

    def __init__(self) -> None:
        entries = registry.visitors_entries(url.get("pair"))
        with st.sidebar:
            url.select(
                "Model and data",
                "pair",
                {id_: entry.name for id_, entry in entries.items()},
                clears=selection.OF_A_PAIR,
                help="A trained network together with the images that it was trained on.",
            )
            self._below = st.container(key="pair-facts")
        self._selection: Selection | None = None
        self._has_facts = False
        if url.get("pair") and url.get("pair") not in entries:
            st.toast("The pair in this link is not on offer here, so you see the first one.")

    def show(self, picked: Selection) -> None:
        if self._selection is not None:
            return
        self._selection = picked
        with self._below:
            url.select(
                "Out-of-distribution (OOD) set",
                "ood",
                {name: f"{name} · {kind}" for name, kind in picked.ood_sets.items()},
                clears=selection.OF_AN_OOD_SET,
                help="Images unlike the training images. *Near*: the same kind of picture, but other "
                "classes. *Far*: another kind of picture.",
            )
        self._show_facts()

    def _show_facts(self) -> None:
        picked = self._selection
        if self._has_facts or picked is None or not all(map(picked.pair.is_ready, registry.CORE_SETS)):
            return
        self._has_facts = True
        pair = picked.pair
        accuracy = pair.accuracy()
        sets = {"Fitting": "train", "Calibration": "calibration", "Test": "test", "OOD": picked.ood}
        facts = {"Test accuracy": "no labels" if accuracy is None else f"{accuracy:.1%}"} | {
            f"{title} images": f"{len(pair.images(name)):,}" for title, name in sets.items()
        }
        rows = "".join(f"<dt>{name}</dt><dd>{html.escape(value)}</dd>" for name, value in facts.items())
        self._below.html(f'<dl class="facts">{rows}</dl>')
        if picked.reference is not None:
            self._below.button(
                f"Drop adopted reference #{picked.reference}",
                icon=":material/undo:",
                type="tertiary",
                on_click=lambda: url.update(ref=None),
            )

    def finish(self) -> list[str]:
        """Add what the page's work has made known, and return the notes that are shown."""
        self._show_facts()
        notes = (
            list(dict.fromkeys(self._selection.pair.notes())) if self._has_facts and self._selection else []
        )
        if notes:
            with self._below.expander(
                words.count(len(notes), "note") + " on this pair", icon=":material/info:"
            ):
                for note in notes:
                    st.caption(words.markdown(note))
        if server.settings.read_only:
            self._below.caption(":material/lock: Read-only classroom")
        return notes
