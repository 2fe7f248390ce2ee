"""A table whose cells may be bars and pictures, whose rows can be picked and whose columns sorted."""

from collections.abc import Callable

import streamlit as st

from dashboard.charts.cells import Table
from dashboard.components import declare

_mount = declare(__file__, "sketch.js")


def ledger(
    table: Table,
    *,
    key: str,
    selected: str | None = None,
    on_pick: Callable[[str], None] | None = None,
    on_sort: Callable[[str], None] | None = None,
) -> str | None:
    """Return the id of the row just picked, if any. The callbacks run before the page does."""
    ids = {"pick": [row.id for row in table.rows], "sort": [column.id for column in table.columns]}

    def relay(event: str, callback: Callable[[str], None] | None) -> Callable[[], None]:
        def call() -> None:
            id_ = st.session_state[key].get(event)
            if callback and id_ is not None and id_ in ids[event]:
                callback(id_)

        return call

    data = {
        "label": table.label,
        "columns": [column._asdict() for column in table.columns],
        "rows": [row._asdict() for row in table.rows],
        "selected": selected,
    }
    events = _mount(
        key=key, data=data, on_pick_change=relay("pick", on_pick), on_sort_change=relay("sort", on_sort)
    )
    return events.pick if events.pick in ids["pick"] else None
