"""Where a detector fails: its threshold, its mistakes, and its disagreements with another."""

from malcom_dashboard.pages.compare.mistakes.compute import (  # noqa: F401  # TEMPORARY
    RATES,
    hardest_rows,
    operating_point,
)
