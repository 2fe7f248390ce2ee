# TEMPORARY
# ruff: noqa
from malcom_dashboard.dropped_images import Drop, Scored, example_files, example_masks
