"""The list of a visitor's pictures, and the card with one picture's verdict."""

import numpy as np
import pandas as pd

from malcom_dashboard import look, pixels, ui, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.shared.verdicts import Verdict

SEEN_SIDE = 160


def pictures_table(frame: pd.DataFrame, has_verdicts: bool, has_classes: bool, order: str) -> Table:
    """Return the rows of a `verdict_frame`. `order` is the column that sorts them, after "-" if downwards."""

    def column(title: str, width: str | None, name: str, right: bool = False) -> Column:
        return Column(title, width, name, {name: "ascending", f"-{name}": "descending"}.get(order), right)

    columns = [column("Picture", None, "path"), column("Score", "5.5rem", "score", right=True)]
    if has_verdicts:
        columns += [Column("Verdict", "5rem"), Column("More unusual than", "6.5rem", right=True)]
    if has_classes:
        columns.append(column("Taken for", "22%", "prediction"))
    rows = []
    for id_, each in frame.iterrows():
        row = [cells.text(each.path, picture=each.thumbnail), cells.text(cells.number(each.score))]
        if has_verdicts:
            verdict = (
                (words.say("OOD"), look.OOD_COLOUR) if each.ood else (words.say("normal"), look.IN_COLOUR)
            )
            verdict = ("fitted on", look.NEUTRAL) if each.fitted_on and not each.ood else verdict
            row += [cells.badge(*verdict), cells.text(words.percent(1 - each.p_value))]
        rows.append(Row(row + [cells.text(each.prediction)] * has_classes, str(id_)))
    return Table("Your pictures", columns, rows)


def verdict_card(
    name: str, verdict: Verdict, remarks: list[Html], seen: np.ndarray | None, reason: Html
) -> Html:
    """Return the `verdict` on the picture `name`, with `remarks`, the input `seen` and a `reason`."""
    figure = ""
    if seen is not None:
        title, small = "As the network sees it", pixels.shrink(seen[None], SEEN_SIDE)[0]
        figure = ui.captioned(small, title, alt=title, crisp=not pixels.is_photograph(seen))
    lines = [
        tag("p.name", name),
        tag(f"h2.{verdict.kind}", verdict.heading),
        tag("p", tag("b", verdict.claim), verdict.reason),
        (tag("p", remark) for remark in remarks),
    ]
    return tag("div.verdict-card", figure, lines, reason, role="status")
