"""Is the input right? The BatchNorm layers' statistics against other ways to prepare the images."""

from functools import partial

import numpy as np
import streamlit as st

from malcom_dashboard import look, ui, url, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.debug.figures import headline
from malcom_dashboard.pages.debug.preprocessing.compute import MUCH_BETTER, Trial, check_input, settings
from malcom_dashboard.selection import Selection

SETS = {name: words.SET_TITLES[name] for name in ("test", "train")}
NO_FINDING = "No fault found: no other scaling or colour order fits the network much better."


def show(picked: Selection) -> None:
    """Draw the check of `picked`'s preprocessing."""
    pair, answer = picked.pair, st.container()
    name = url.select("Images", "set", SETS, clears=("image",), width=190, label_visibility="collapsed")
    check = picked.computed(("input check", name), "Checking the input", partial(check_input, pair, name))
    if not check.layers:
        st.info("This network has no BatchNorm layer, so it keeps no statistics to check the input against.")
        return
    findings = [headline(each, is_fault=True) for each in check.findings]
    answer.html(tag("div", findings or headline(NO_FINDING, is_fault=False)))
    with st.container(width=860, gap="xsmall"):
        ui.caption(f"The images are now scaled with {settings(pair.preprocessing)}.")
        ledger(_trials_table(check.trials), key="trials")
        ui.caption(
            "A BatchNorm layer stores the mean and variance that the training images gave it. Those of the "
            f"first {words.count(len(check.layers), 'layer')} are compared with what "
            f"{words.count(check.images, 'image')} give now. A fault is named if a change fits at least "
            f"{MUCH_BETTER} times better. If the scaling is wrong, colours are tried with the better one."
        )
        ui.caption(
            "This check cannot see a wrong size, crop or class order, nor a slightly wrong mean or std. "
            "Images whose colours differ much from the training images' can hide a swap, or look like one."
        )


def _trials_table(trials: list[Trial]) -> Table:
    """Return a bar for each of `trials`, best first: to the right if it fits better than the present way."""
    rows = []
    for trial in sorted(trials, key=lambda trial: -trial.times_better):
        times = trial.times_better
        end = 0.5 + np.clip(np.log10(times), -1, 1) / 2
        colour = look.OOD_COLOUR if trial.is_much_better else look.NEUTRAL
        verdict = f"{max(times, 1 / times):,.1f}× {'better' if times > 1 else 'worse'}"
        note = settings(trial.preprocessing) if trial.kind == "scaling" else None
        rows.append(Row([cells.text(trial.title, note), cells.bar(0.5, end, colour, verdict)]))
    return Table("Other preprocessings", [Column("If it were", "54%"), Column("It would fit")], rows)
