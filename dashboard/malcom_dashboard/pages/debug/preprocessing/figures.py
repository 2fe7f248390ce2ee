"""The table of other preprocessings."""

from collections.abc import Sequence

import numpy as np

from malcom_dashboard import look
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.pages.debug.preprocessing.compute import Trial, settings


def trials_table(trials: Sequence[Trial]) -> Table:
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
