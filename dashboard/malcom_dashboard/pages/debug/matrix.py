"""A confusion matrix whose cells can be picked."""

from collections.abc import Callable

from malcom_dashboard.components import declare
from malcom_dashboard.pages.debug.confusion import Confusion

_mount = declare(__file__)


def matrix(confusion: Confusion, *, key: str, selected: str, on_pick: Callable[[str], None]) -> None:
    """Draw `confusion`. A cell's id, as `selected` and for `on_pick`, is "row-column"."""
    data = {
        "rows": confusion.rows,
        "columns": confusion.columns,
        "counts": confusion.count().tolist(),
        "right": confusion.count(confusion.is_right).tolist(),
        "wrong": confusion.count(confusion.is_wrong).tolist(),
        "selected": selected,
    }
    _mount(key, data, pick=lambda id_: on_pick(str(id_)))
