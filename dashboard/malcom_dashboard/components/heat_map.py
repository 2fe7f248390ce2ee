"""A picture under its heat map, on which a place can be picked.

It draws a `frame` and a `legend` of `shared.heat`, with a `box` marked. Its event `place` gives "y,x".
"""

from malcom_dashboard.components import declare

COMPONENT = declare(__file__, "heat_figure.js")
