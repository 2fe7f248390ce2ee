"""TEMPORARY"""

from malcom_dashboard.pages.compare.mistakes.figures import alarm_scene  # noqa: F401
