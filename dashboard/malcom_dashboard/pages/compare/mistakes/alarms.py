"""The false-alarm slider. All its steps are computed ahead, so the scene below it responds at once."""

from malcom_dashboard.components import declare

COMPONENT = declare(__file__, "stepped.js")
