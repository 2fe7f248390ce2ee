# TEMPORARY
# ruff: noqa
from malcom_dashboard.components.cells import round_ticks
