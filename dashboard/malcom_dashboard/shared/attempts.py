# TEMPORARY
# ruff: noqa
from malcom_dashboard.attempts import failures, scores_by_detector
