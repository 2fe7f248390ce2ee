# TEMPORARY
# ruff: noqa
from malcom_dashboard.pages.compare.alarms import COMPONENT, show


def stepped(scene, step, *, key, on_release, **_):
    show(scene, step, on_release)
