"""Two questions about the network's own errors: on the test images, and as those are corrupted."""

from collections.abc import Sequence

import streamlit as st

from malcom.analysis.network_errors import SOFTMAX, network_errors, why_no_errors
from malcom.analysis.severity import DEFINITIONS, Decline, decline, graded_sets
from malcom.data.corruptions import CORRUPTIONS
from malcom.pairs.sets import GRADED_SETS
from malcom.support.progress import Progress
from malcom_dashboard import look, server, ui, url
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.look import LineStyle
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.compare.network_errors import figures
from malcom_dashboard.pages.compare.ranking import pickers
from malcom_dashboard.selection import Selection


def show(picked: Selection) -> None:
    """Draw how well the URL's detectors warn of the errors of the `picked` pair's network."""
    with st.container(key="detectors", horizontal=True, gap="xsmall"):
        chosen = pickers.pick_detectors(picked)
    if not (detectors := pickers.usable(picked, chosen, ["test"])):
        st.info("Choose at least one detector.", icon=":material/info:")
        return
    with st.container(gap="xsmall"):
        st.subheader("Which predictions should you distrust?")
        drawn = _errors(picked, detectors)
    with st.container(gap="xsmall"):
        st.subheader("Does a detector speak up before the network fails?")
        _decline(picked, drawn)


def _errors(picked: Selection, detectors: Sequence[str]) -> list[str]:
    """Draw the first part, and return those of `detectors` that the charts show."""
    if reason := why_no_errors(picked.pair):
        st.html(tag("p.finding", reason))
        return pickers.pick_drawn(picked, detectors, detectors)
    errors = picked.computed(
        ("errors", *detectors), "Resampling", lambda _: network_errors(picked.pair, detectors)
    )
    styles = {name: look.line(name) for name in errors.standings}
    styles[SOFTMAX] = LineStyle(f"{styles[SOFTMAX].title} (softmax)", styles[SOFTMAX].colour)
    st.html(tag("p.finding", errors.finding({name: style.title for name, style in styles.items()})))
    drawn = pickers.pick_drawn(picked, detectors, errors.table()["detector"].tolist())
    with st.container(key="one-set", horizontal=True, gap="medium"):
        figure = figures.kept_figure(errors, {name: styles[name] for name in (SOFTMAX, *drawn)})
        sentence = "A detector sets aside the images that it scores highest. The flat line does so at random."
        ui.chart(figure, sentence, key="kept")
        with st.container(gap="xsmall"):
            ledger(figures.errors_table(errors, styles), key="errors")
            ui.caption(
                "The network is wrong on {:,} of {:,} labelled test images. The AUROC is the chance, in "
                "percent, that one of those scores higher than one that it gets right. “90% kept” is the "
                "accuracy on the most trusted 90%.".format(*errors.counts)
            )
    return drawn


def _decline(picked: Selection, detectors: Sequence[str]) -> None:
    pair, titles = picked.pair, {kind: each.title for kind, each in CORRUPTIONS.items()}
    in_sidebar, _ = GRADED_SETS.get(picked.ood, (None, None))
    corruption = url.select("Corruption of the test images", "corruption", titles, in_sidebar, width=260)
    sets = graded_sets([corruption])
    if server.settings.read_only and not all(map(pair.is_ready, sets)):
        ui.caption("Not offered in a read-only classroom, as it needs a new pass through the network.")
        return
    picked.prepare(*sets)
    failed = picked.fit(detectors, *sets)
    ui.failures(failed.values())
    styles = {name: look.line(name) for name in detectors if name not in failed}

    def work(_: Progress) -> Decline:
        return decline(pair, styles, corruption)

    found = picked.computed(("decline", corruption, *styles), "Scoring", work)
    st.html(tag("p.finding", found.finding({name: style.title for name, style in styles.items()})))
    with st.container(width=860):
        ui.chart(figures.decline_figure(found, styles), DEFINITIONS, key="severity")
