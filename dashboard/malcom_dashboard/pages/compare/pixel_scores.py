"""Compare's pixel AUROC: how well each detector's heat maps find the defects that masks mark."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from malcom.analysis.inspection import calibrated
from malcom.analysis.pixel_metrics import needs_a_pass, pixel_aurocs
from malcom_dashboard import jobs, look, server, ui
from malcom_dashboard.pages.compare import results, score_tables
from malcom_dashboard.selection import Selection


def show(picked: Selection, detectors: Sequence[str], scored: Sequence[str]) -> None:
    """Draw the pixel AUROC of `detectors` on those of the `picked` pair's `scored` sets that have masks.

    What takes a pass through the network waits for a click.
    """
    pair = picked.pair
    if not detectors or not pair.sets.has_masks(picked.ood):
        return
    sets = {name: picked.ood_sets[name] for name in scored if pair.sets.has_masks(name)}
    locating = [name for name in detectors if calibrated(pair, name).locates()]
    waiting = [name for name in locating if needs_a_pass(pair, name, list(sets))]
    at_hand = [name for name in locating if name not in waiting]
    st.subheader("Pixel AUROC: do the heat maps find the defects?")
    work = partial(pixel_aurocs, pair, at_hand, list(sets))
    found = picked.computed(("pixel AUROC", tuple(at_hand), tuple(sets)), "Counting pixels", work)
    if locating:
        rows = [
            score_tables.Row(
                look.line(name).title,
                {ood: found[name, ood] for ood in sets if (name, ood) in found},
                look.line(name),
            )
            for name in locating
        ]
        results.table(
            score_tables.sets_table("Heat map", rows, sets, picked.ood, 0.5),
            "In percent: the chance that a defect's pixel is hotter than a normal one, test images included.",
        )
    if whole := [look.line(name).title for name in detectors if name not in locating]:
        ui.caption(f"No heat map: {', '.join(whole)}.")
    if waiting and not server.settings.read_only:
        key = ("pixel AUROC", picked.key, tuple(waiting), tuple(sets))
        label, hint = (
            "Fill in the missing ones",
            "Runs the network over these sets again.",
        )
        if jobs.find(key) or st.button(label, icon=":material/play_arrow:", help=hint):
            jobs.run(
                key, "Measuring pixel AUROC", partial(pixel_aurocs, pair, waiting, list(sets)), keep=False
            )
            st.rerun()
