# TEMPORARY
# ruff: noqa
from malcom_dashboard.components.cells import (
    KIND_COLOURS,
    KIND_TITLES,
    Cell,
    Column,
    Row,
    Table,
    number,
    text,
    badge,
    bar,
    symbol_stack,
    usual_range,
    measured_bars,
    measured_dot,
)
