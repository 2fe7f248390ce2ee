"""The Lloyd-Max quantizer settling on one channel's values."""

import math

import numpy as np

from malcom.compression.quantizer import Step
from malcom_dashboard import look, pixels, words
from malcom_dashboard.markup import Html, join, tag
from malcom_dashboard.pages.learn.compute.maps import Settling, settling
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, ink, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Slide
from malcom_dashboard.shared.stage import Plot, figure, key, picture, readout, round_ticks, slot

TITLE = "From numbers to a few symbols"
NEEDS = Needs.NO_SET
MAX_FRAMES = 40


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair."""
    return draw(settling(course.pair))


def draw(fit: Settling) -> Slide:
    """Return the slide with a frame for each round of `fit`, up to `MAX_FRAMES`."""
    source = fit.source
    levels, last = len(fit.steps[0].centres), len(fit.steps) - 1
    heights = np.sqrt(fit.counts)  # after a ReLU, the bar at 0 would flatten all the others
    plot = Plot((fit.edges[0], fit.edges[-1]), (0, 1.12 * heights.max()))
    # The first rounds move the most, so a long fit skips later ones.
    rounds = np.arange(last + 1) if last < MAX_FRAMES else np.geomspace(1, last + 1, MAX_FRAMES).round() - 1
    frames = []
    for number in np.unique(rounds).astype(int):
        step = fit.steps[number]
        symbols = pixels.colour_symbols(source.symbols(step.thresholds), levels)
        slots = {
            "cells": _cells(plot, fit.edges, heights, step),
            "map": picture(symbols, "The map in symbols"),
            "error": readout("error", "Rounding error", f"{step.error:.3g}"),
        }
        frames.append(Frame(f"{number} of {last}", _finding(fit, number), slots))
    histogram = plot.axes(
        "How often the channel takes each value, split into symbols",
        (f"values of channel {source.channel}, layer “{source.layer}”", round_ticks(*plot.x, most=7)),
        ("how often (square root)", {}),
        slot("cells"),
    )
    legend = tag("p.legend", key("level", look.NEUTRAL), key("border", "inherit", "dash"))
    before, after = fit.steps[0].error, fit.steps[-1].error
    asked = question(
        "How much error is left at the end?",
        {"Under a third": after < before / 3, "Up to two thirds": after < 2 * before / 3, "More": True},
        f"It goes from {before:.3g} to {after:.3g}. The levels move to where the values are.",
        len(frames) - 1,
    )
    return Slide(
        join(
            f"A compressor needs exact repeats, so each value is rounded to one of {levels} levels, and "
            "written as that level’s ",
            strong("symbol"),
            ". The ",
            strong("Lloyd-Max"),
            " method finds the levels by taking turns: put each border midway between two levels, then move "
            "each level "
            "to the average of its values.",
        ),
        tag(
            "div.row.settling",
            tag("div.column.grow", tag("div.ends", slot("error"), legend), histogram),
            tag(
                "div.column.centred",
                figure("One of its maps", picture(pixels.colour_maps(source.map), "The feature map")),
                figure(strong(f"In {levels} symbols"), slot("map")),
            ),
        ),
        "Round",
        frames,
        asked,
        pace=350,
    )


def _cells(plot: Plot, edges: np.ndarray, heights: np.ndarray, step: Step) -> Html:
    colours = look.symbol_colours(len(step.centres))
    borders = [-math.inf, *step.thresholds, math.inf]
    return join(
        (
            plot.histogram(edges, heights, colour, between=(borders[symbol], borders[symbol + 1]))
            for symbol, colour in enumerate(colours)
        ),
        plot.histogram(edges, heights, look.NEUTRAL, "thin"),
        (plot.pin(border, plot.y[1], "post") for border in step.thresholds),
        (
            plot.pin(centre, plot.y[1], "level.glide", tag("b", str(symbol), style=ink(colours[symbol])))
            for symbol, centre in enumerate(step.centres)
        ),
    )


def _finding(fit: Settling, number: int) -> Html:
    first, step, last = fit.steps[0], fit.steps[number], len(fit.steps) - 1
    if not first.error:
        return join("The levels match the values exactly, so there is nothing to improve.")
    if not number:
        return join(
            "The levels start evenly spread, wherever the values lie. The rounding error is the average "
            "squared gap between a value and its level."
        )
    gain = strong(f"{words.percent(max(0, 1 - step.error / first.error))} below")
    if number < last:
        return join(f"After {words.count(number, 'round')}, the error is ", gain, " where it started.")
    return join(
        "Settled, with an error ", gain, " the start. MALCOM uses these very borders for this channel."
    )
