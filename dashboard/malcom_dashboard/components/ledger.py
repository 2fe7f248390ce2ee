"""A table whose cells may be bars and pictures, whose rows can be picked and whose columns sorted."""

from collections.abc import Callable
from typing import Any

from malcom_dashboard.components import declare
from malcom_dashboard.components.cells import Table

COMPONENT = declare(__file__)


def view(table: Table, selected: str | None = None) -> dict[str, Any]:
    """Return what the script draws for `table`, with the row `selected`."""
    return {
        "label": table.label,
        "columns": [column._asdict() for column in table.columns],
        "rows": [row._asdict() for row in table.rows],
        "selected": selected,
    }


def ledger(
    table: Table,
    *,
    key: str,
    selected: str | None = None,
    on_pick: Callable[[str], None] = lambda _: None,
    on_sort: Callable[[str], None] = lambda _: None,
) -> str | None:
    """Draw `table` with the row `selected`, and return the id of the row just picked, if any.

    `on_pick` gets a row's id and `on_sort` a column's, before the page runs.
    """
    rows, columns = [row.id for row in table.rows], [column.id for column in table.columns]
    pick = COMPONENT(
        key,
        view(table, selected),
        pick=lambda id_: on_pick(id_) if id_ in rows else None,
        sort=lambda id_: on_sort(id_) if id_ in columns else None,
    ).pick
    return pick if pick in rows else None
